"""Random sampling of rows on a GPU, with random numbers from the host's generator.

A floating-point cumulative sum on a GPU can differ between runs, so probabilities are first converted to fixed point.
"""

import numpy as np
import torch
from torch import Tensor

from kentroid.backends.gpu.assignment import Assignment, choose_origin_and_scale
from kentroid.backends.gpu.device import run_on_device, upload_float64
from kentroid.backends.gpu.matrix import DeviceMatrix
from kentroid.core.types import FloatArray
from kentroid.kernels.gpu.distances import compute_potential_reductions
from kentroid.kernels.gpu.launch import ceil_div

_FIXED_POINT_TOTAL = 2.0**61  # Represents the sum of all weights.
_FIXED_POINT_ONE = 2**36  # Represents a probability of 1, so that the sum over a batch fits in 64 bits.


def sample_at_quantiles(weights: Tensor, quantiles: FloatArray) -> Tensor:
    """Return the row indices at `quantiles`, in [0, 1), of the cumulative `weights`. No such row has zero weight."""
    cumulative_weights = (weights / weights.sum() * _FIXED_POINT_TOTAL).long().cumsum(0)
    total_weight = cumulative_weights[-1]
    targets = (upload_float64(quantiles, weights.device) * total_weight).long()
    return torch.searchsorted(cumulative_weights, torch.minimum(targets, total_weight - 1), right=True)


def sample_stratified(probabilities: Tensor, labels: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Sample rows with the given inclusion `probabilities`, and return their indices and inverse-probability weights.

    Rows with a probability of at least 1 are always included. The others are ordered by cluster, and one is drawn from
    each unit interval of their cumulative probability.
    """
    order = labels.sort(stable=True).indices
    is_certain = probabilities >= 1
    cumulative = (torch.where(is_certain, 0, probabilities)[order] * _FIXED_POINT_ONE).long().cumsum(0)
    total = int(cumulative[-1])
    offsets = rng.integers(_FIXED_POINT_ONE, size=ceil_div(total, _FIXED_POINT_ONE))
    targets = np.arange(0, total, _FIXED_POINT_ONE) + offsets
    device_targets = torch.from_numpy(targets[targets < total]).to(cumulative.device)
    positions = torch.searchsorted(cumulative, device_targets, right=True)
    positions, multiplicities = positions.unique_consecutive(return_counts=True)
    certain_rows = is_certain.nonzero()[:, 0]
    random_rows = order[positions]
    weights = torch.cat([probabilities.new_ones(len(certain_rows)), multiplicities / probabilities[random_rows]])
    return torch.cat([certain_rows, random_rows]), weights


class GpuMinDistances:
    """The `MinDistances` protocol of k-means++ on a GPU."""

    def __init__(self, matrix: DeviceMatrix) -> None:
        self._matrix = matrix
        self.device = matrix.device
        self._squared_distances = torch.full((matrix.row_count,), torch.inf, dtype=torch.float64, device=self.device)

    @run_on_device
    def sample_candidates(self, quantiles: FloatArray) -> tuple[FloatArray, FloatArray]:
        matrix = self._matrix
        potentials = matrix.apply_weights(slice(None), self._squared_distances)
        if not 0 < float(potentials.sum()) < 1e308:
            potentials = torch.ones_like(potentials) if matrix.weights is None else matrix.weights
        row_indices = sample_at_quantiles(potentials, quantiles)
        return matrix.take_rows(row_indices).double().cpu().numpy(), self._squared_distances[row_indices].cpu().numpy()

    @run_on_device
    def compute_potential_reductions(self, candidates: FloatArray) -> FloatArray:
        matrix = self._matrix
        device_candidates = upload_float64(candidates, self.device)
        scale = choose_origin_and_scale(matrix, device_candidates)[-1:].clone()
        batch_reductions = [
            compute_potential_reductions(
                batch, matrix.get_weights(row_range), self._squared_distances[row_range], device_candidates, scale
            )
            for row_range, batch in matrix.iterate_batches()
        ]
        return torch.stack(batch_reductions).sum(0).cpu().numpy()

    @run_on_device
    def add_centers(self, centers: FloatArray) -> None:
        assignment = Assignment(self._matrix, upload_float64(centers, self.device), keep_bounds=False)
        for row_range, _labels, squared_distances in assignment.iterate_squared_distances():
            self._squared_distances[row_range].clamp_(max=squared_distances)
