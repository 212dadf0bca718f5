"""The `LocalDataset` protocol on a GPU."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from kentroid.backends.cpu.dataset import CpuDataset, open_sample
from kentroid.backends.gpu.accumulator import ClusterAccumulator
from kentroid.backends.gpu.assignment import Assignment
from kentroid.backends.gpu.device import run_on_device, upload_float64
from kentroid.backends.gpu.matrix import DeviceMatrix
from kentroid.backends.gpu.sampling import GpuMinDistances, sample_at_quantiles, sample_stratified
from kentroid.backends.validation import create_range_error
from kentroid.core.dataset import ClusterStatistics, FarthestRows, Moments, Sample, SampleLimits
from kentroid.core.geometry import Geometry
from kentroid.core.sampling import compute_sampling_rates
from kentroid.core.types import FloatArray
from kentroid.kernels.gpu.distances import compute_pairwise_distances
from kentroid.kernels.sampling import sample_stratified_quantiles

_MAX_TEMPORARY_SIZE = 2**25  # Elements in one float64 temporary.


class GpuDataset:
    """The rows of a `DeviceMatrix`, which are already embedded in `geometry`.

    `convert_output` maps a device tensor of labels or distances to the user's array type. If it is None, they are
    returned as NumPy arrays.
    """

    # The local search runs on the host, where its default budget would cost far more than a whole fit on the GPU.
    sample_limits = SampleLimits(
        max_search_values=2**24, max_search_work=2e8, extra_search_work_fraction=0.01, allows_large_k_search=False
    )
    supports_size_constraints = False

    def __init__(
        self, matrix: DeviceMatrix, geometry: Geometry, convert_output: Callable[[Tensor], Any] | None = None
    ) -> None:
        self._matrix = matrix
        self._convert_output = convert_output
        self.geometry = geometry
        self.row_count = matrix.row_count
        self.feature_count = matrix.feature_count
        self.value_count = matrix.row_count * matrix.feature_count
        self.precision = matrix.precision
        self.device = matrix.device
        self._assignment: Assignment | None = None
        self._accumulator: ClusterAccumulator | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.clear_cache()

    def clear_cache(self) -> None:
        self._assignment = None
        self._accumulator = None

    @cached_property
    @run_on_device
    def moments(self) -> Moments:
        matrix = self._matrix
        chunk_rows = max(1, _MAX_TEMPORARY_SIZE // self.feature_count)
        origin, _radius = matrix.median_and_radius
        power_sums = origin.new_zeros((2, self.feature_count))
        for row_range, batch in matrix.iterate_batches():
            weights = matrix.get_weights(row_range)
            for start in range(0, len(batch), chunk_rows):
                chunk = slice(start, start + chunk_rows)
                offsets = batch[chunk] - origin
                weighted_offsets = offsets if weights is None else offsets * weights[chunk, None]
                power_sums += torch.stack([weighted_offsets.sum(0), (weighted_offsets * offsets).sum(0)])
        total_weight = float(self.row_count if matrix.weights is None else matrix.weights.sum())
        mean_offset, mean_squared_offset = power_sums.cpu().numpy() / (total_weight or 1)
        variance = np.maximum(mean_squared_offset - mean_offset * mean_offset, 0)
        if not np.isfinite(variance).all():
            raise create_range_error(matrix)
        return Moments(total_weight=total_weight, mean=origin.cpu().numpy() + mean_offset, variance=variance)

    def validate_finite(self) -> None:
        _ = self.moments  # Any non-finite value makes the variance non-finite.

    @run_on_device
    def compute_cluster_statistics(self, centers: FloatArray) -> ClusterStatistics:
        assignment = self._get_assignment(centers, keep_bounds=True)
        accumulator = self._accumulator
        self._accumulator = None  # An interrupted pass leaves the accumulator inconsistent.
        if accumulator is None or accumulator.cluster_count != len(centers):
            accumulator = ClusterAccumulator(self._matrix, len(centers))
        statistics, is_valid = accumulator.compute_statistics(assignment)
        if not is_valid:
            # Summing from zero removes the rounding errors that subtracted rows have left.
            moved_row_count = statistics.moved_row_count
            accumulator = ClusterAccumulator(self._matrix, len(centers))
            statistics, is_valid = accumulator.compute_statistics(assignment)
            statistics.moved_row_count = moved_row_count
        if not is_valid:
            raise create_range_error(self._matrix)
        self._accumulator = accumulator
        return statistics

    @run_on_device
    def compute_inertia(self, centers: FloatArray) -> float:
        batch_inertias = (
            self._matrix.apply_weights(row_range, squared_distances).sum()
            for row_range, _labels, squared_distances in self._get_assignment(centers).iterate_squared_distances()
        )
        inertia = float(sum(batch_inertias))
        if not math.isfinite(inertia):
            raise create_range_error(self._matrix)
        return inertia

    @run_on_device
    def find_farthest_rows(self, centers: FloatArray, count: int) -> FarthestRows:
        matrix = self._matrix
        batch_results = []
        for row_range, labels, squared_distances in self._get_assignment(centers).iterate_squared_distances():
            if (weights := matrix.get_weights(row_range)) is not None:
                squared_distances.masked_fill_(weights == 0, 0)
            top_indices = _find_largest_positive(squared_distances, count)
            batch_results.append((row_range.start + top_indices, labels[top_indices], squared_distances[top_indices]))
        row_indices, labels, squared_distances = map(torch.cat, zip(*batch_results, strict=True))
        top_indices = _find_largest_positive(squared_distances, count)
        row_indices = row_indices[top_indices]
        return FarthestRows(
            row_indices=row_indices.cpu().numpy(),
            points=matrix.take_rows(row_indices).double().cpu().numpy(),
            weights=matrix.apply_weights(row_indices, squared_distances.new_ones(len(row_indices))).cpu().numpy(),
            labels=labels[top_indices].cpu().numpy(),
            squared_distances=squared_distances[top_indices].cpu().numpy(),
        )

    @run_on_device
    def assign_labels(self, centers: FloatArray) -> Any:
        labels = self._get_assignment(centers).compute_labels()
        if self._convert_output is None:
            return labels.to("cpu", copy=True).numpy()
        return self._convert_output(labels if self._assignment is None else labels.clone())

    @run_on_device
    def compute_distances(self, centers: FloatArray) -> Any:
        matrix = self._matrix
        device_centers = upload_float64(centers, self.device)
        is_host_output = self._convert_output is None
        output_shape = (self.row_count, len(centers))
        output = torch.empty(output_shape, dtype=matrix.output_dtype, device="cpu" if is_host_output else self.device)
        chunk_rows = 16 * max(1, _MAX_TEMPORARY_SIZE // (16 * len(centers)))
        for row_range, batch in matrix.iterate_batches():
            for chunk, output_chunk in zip(batch.split(chunk_rows), output[row_range].split(chunk_rows), strict=True):
                distances = torch.empty_like(output_chunk, device=self.device) if is_host_output else output_chunk
                compute_pairwise_distances(chunk, device_centers, distances)
                if not distances.max() < torch.inf:
                    raise create_range_error(matrix, centers)
                if is_host_output:
                    output_chunk.copy_(distances)
        if matrix.zero_row_mask is not None:
            # A row without a direction counts as orthogonal to every center.
            output.masked_fill_(matrix.zero_row_mask.to(output.device)[:, None], math.sqrt(2))
        return output.numpy() if self._convert_output is None else self._convert_output(output)

    @run_on_device
    def sample_rows(self, size: int, rng: np.random.Generator, reference_centers: FloatArray | None = None) -> Sample:
        row_indices, weights = self._sample_indices(size, rng, reference_centers)
        return self._download_sample(row_indices, weights)

    @run_on_device
    def open_subset(
        self, size: int, rng: np.random.Generator, reference_centers: FloatArray | None = None
    ) -> "GpuDataset":
        row_indices, weights = self._sample_indices(size, rng, reference_centers)
        if row_indices is None:
            return GpuDataset(self._matrix, self.geometry)
        subset = DeviceMatrix(self._matrix.take_rows(row_indices), weights, self.precision, self.device)
        return GpuDataset(subset, self.geometry)

    @run_on_device
    def create_min_distances(self) -> GpuMinDistances:
        return GpuMinDistances(self._matrix)

    @run_on_device
    def open_on_host(self) -> CpuDataset:
        return open_sample(self._download_sample(None, self._matrix.weights))

    def _get_assignment(self, centers: FloatArray, *, keep_bounds: bool = False) -> Assignment:
        """Return the cached assignment, updated to `centers`, or else a new one, which is cached if `keep_bounds`."""
        device_centers = upload_float64(centers, self.device)
        assignment = self._assignment
        self._assignment = None  # An update that raises leaves the assignment inconsistent.
        if assignment is not None and assignment.update_centers(device_centers):
            self._assignment = assignment
            return assignment
        del assignment  # Frees its memory before the next is allocated.
        assignment = Assignment(self._matrix, device_centers, keep_bounds=keep_bounds)
        if keep_bounds:
            self._assignment = assignment
        return assignment

    def _sample_indices(
        self, size: int, rng: np.random.Generator, reference_centers: FloatArray | None
    ) -> tuple[Tensor | None, Tensor | None]:
        """Return a sample's row indices, or None for all rows, and its weights, or None for all ones."""
        weights = self._matrix.weights
        if size >= self.row_count:
            return None, weights
        if reference_centers is not None:
            return self._sample_by_importance(size, rng, reference_centers)
        quantiles = sample_stratified_quantiles(int(size), rng)
        if weights is None:
            return (upload_float64(quantiles, self.device) * self.row_count).long(), None
        return sample_at_quantiles(weights, quantiles), None

    def _sample_by_importance(self, size: int, rng: np.random.Generator, centers: FloatArray) -> tuple[Tensor, Tensor]:
        matrix = self._matrix
        cluster_weights = self.compute_cluster_statistics(centers).weights.copy()
        rates = compute_sampling_rates(size, cluster_weights, cluster_weights.sum(), self.compute_inertia(centers))
        cluster_rates = upload_float64(rates.cluster_rates, self.device)
        batch_samples = []
        for row_range, labels, squared_distances in self._get_assignment(centers).iterate_squared_distances():
            row_rates = squared_distances * rates.inertia_rate + cluster_rates[labels]
            batch_rows, inverse_probabilities = sample_stratified(
                matrix.apply_weights(row_range, row_rates), labels, rng
            )
            row_indices = row_range.start + batch_rows
            batch_samples.append((row_indices, matrix.apply_weights(row_indices, inverse_probabilities)))
        self.clear_cache()
        row_indices, weights = map(torch.cat, zip(*batch_samples, strict=True))
        return row_indices, weights

    def _download_sample(self, row_indices: Tensor | None, weights: Tensor | None) -> Sample:
        return Sample(
            matrix=self._matrix.copy_to_host(row_indices),
            weights=None if weights is None else weights.cpu().numpy(),
            geometry=self.geometry,
        )


def _find_largest_positive(values: Tensor, count: int) -> Tensor:
    """Return the indices of the `count` largest positive values, in descending order, with ties in index order."""
    threshold = values.topk(count).values[-1] if 0 < count < len(values) else 0
    indices = ((values >= threshold) & (values > 0)).nonzero()[:, 0]
    return indices[values[indices].sort(descending=True, stable=True).indices[:count]]
