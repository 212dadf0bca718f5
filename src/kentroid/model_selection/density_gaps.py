"""A test for density minima between neighboring clusters, which separate groups have and unimodal data has not.

The rows near the line through two centers are projected onto it and binned. Kernel density estimates at the centers
and between them are then compared, in standard errors.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset, compute_pairwise_distances
from kentroid.core.types import FloatArray
from kentroid.kernels.density_profile import compute_density_profile

type _ClusterPair = tuple[int, int]  # ascending indices

_NEIGHBOR_COUNT = 3
_MAX_DENSITY_RATIO = 0.85  # A minimum counts only below this fraction of the density at the centers, for any row count.
_DISCONNECTED_Z_SCORE = 2.5  # Two clusters are connected unless their gap is at least this significant.
_JITTER_SAMPLE_SIZE = 2000

# Positions are on the line through two centers, which are at 0 and 1. The bins cover -1 to 2.
_BIN_POSITIONS = (np.arange(60) + 0.5) / 20 - 1
_MINIMUM_POSITIONS = (0.3, 0.4, 0.5, 0.6, 0.7)
_BANDWIDTH = 0.3


def _compute_epanechnikov_weights(position: float) -> FloatArray:
    return np.maximum(0, 1 - ((_BIN_POSITIONS - position) / _BANDWIDTH) ** 2)


# (minimum position, center, bin): the linear contrast between the density at each center and at each position.
_CONTRASTS = np.array(
    [
        [
            _MAX_DENSITY_RATIO * _compute_epanechnikov_weights(center) - _compute_epanechnikov_weights(position)
            for center in (0, 1)
        ]
        for position in _MINIMUM_POSITIONS
    ]
)


class DensityGaps(NamedTuple):
    """The significance of the density minima between neighboring centers."""

    min_z_score: float
    median_z_score: float
    component_count: int  # connected components of the clusters, where only significant gaps disconnect


def jitter_discrete_features(dataset: CpuDataset, rng: np.random.Generator) -> CpuDataset:
    """Return a copy with explicit weights, and uniform noise as wide as the quantization step of each feature.

    Without the noise, the spaces between ratings or counts would be detected as density gaps. Binary features and
    sparse data get no noise.
    """
    X = dataset.matrix.array
    if not dataset.matrix.is_sparse and dataset.row_count > 2:
        sample = X[:: 1 + dataset.row_count // _JITTER_SAMPLE_SIZE]
        differences = np.diff(np.sort(sample, axis=0), axis=0)
        min_differences = np.where(differences > 0, differences, np.inf).min(axis=0)
        step_sizes = np.where((differences > 0).sum(axis=0) > 1, min_differences, 0)
        X = X + ((rng.random(X.shape, np.float32) - 0.5) * step_sizes).astype(X.dtype)
    return CpuDataset(X, dataset.weights_or_ones)


def measure_density_gaps(dataset: CpuDataset, centers: FloatArray) -> DensityGaps:
    """Test each pair of neighboring centers for a density minimum. `dataset` must have explicit weights."""
    squared_separations = compute_pairwise_distances(centers) ** 2
    neighbor_pairs = _find_neighbor_pairs(squared_separations)
    if not neighbor_pairs:
        return DensityGaps(min_z_score=-np.inf, median_z_score=-np.inf, component_count=1)
    pairs = sorted(neighbor_pairs | _find_minimum_spanning_tree(squared_separations))
    z_scores = _compute_gap_z_scores(dataset, centers, pairs, squared_separations)
    component_labels = np.arange(len(centers))
    for first, second in compress(pairs, z_scores < _DISCONNECTED_Z_SCORE):
        component_labels[component_labels == component_labels[first]] = component_labels[second]
    neighbor_z_scores = z_scores[[pair in neighbor_pairs for pair in pairs]]
    return DensityGaps(
        min_z_score=float(neighbor_z_scores.min()),
        median_z_score=float(np.median(neighbor_z_scores)),
        component_count=len(set(component_labels)),
    )


def _compute_gap_z_scores(
    dataset: CpuDataset, centers: FloatArray, pairs: list[_ClusterPair], squared_separations: FloatArray
) -> FloatArray:
    """Return each pair's z-score: for the less dense of its centers, at the best position of the minimum."""
    distances = dataset.compute_distances(centers)
    labels = distances.argmin(axis=1)
    distances = np.ascontiguousarray(distances.T, np.float64)
    weights = dataset.kernel_weights
    weights = weights / np.median(weights[weights > 0])
    histograms = np.zeros((len(pairs), 2, len(_BIN_POSITIONS)))  # sums of weights, and of squared weights
    for (first, second), histogram in zip(pairs, histograms, strict=True):
        compute_density_profile(
            distances, labels, weights, first, second, squared_separations[first, second], histogram
        )
    contrasts = np.einsum("pb,mcb->pmc", histograms[:, 0], _CONTRASTS)
    standard_errors = np.sqrt(np.einsum("pb,mcb->pmc", histograms[:, 1], _CONTRASTS**2) + 1)
    return (contrasts / standard_errors).min(axis=2).max(axis=1)


def _find_minimum_spanning_tree(squared_separations: FloatArray) -> set[_ClusterPair]:
    """Return the edges by Prim's algorithm. Importing SciPy's implementation would take longer than the selection."""
    edge_lengths = squared_separations[0].copy()
    parents = np.zeros(len(squared_separations), int)
    is_in_tree = edge_lengths == 0
    edges = set()
    while not is_in_tree.all():
        node = int(np.argmin(np.where(is_in_tree, np.inf, edge_lengths)))
        parent = int(parents[node])
        edges.add((min(node, parent), max(node, parent)))
        parents[squared_separations[node] < edge_lengths] = node
        edge_lengths = np.minimum(edge_lengths, squared_separations[node])
        is_in_tree |= squared_separations[node] == 0
    return edges


def _find_neighbor_pairs(squared_separations: FloatArray) -> set[_ClusterPair]:
    """Return the nearest-neighbor pairs that are Gabriel graph edges, so that no third center lies between them."""
    center_count = len(squared_separations)
    nearest_indices = np.argsort(squared_separations, axis=1)[:, 1 : 1 + _NEIGHBOR_COUNT]
    pairs = np.column_stack([np.repeat(np.arange(center_count), nearest_indices.shape[1]), nearest_indices.ravel()])
    first, second = np.unique(np.sort(pairs, axis=1), axis=0).T
    direct_lengths = squared_separations[first, second]
    indirect_lengths = (squared_separations[first] + squared_separations[second]).min(axis=1)
    is_edge = (indirect_lengths >= direct_lengths * (1 - 1e-9)) & (direct_lengths > 0)
    return set(compress(zip(first.tolist(), second.tolist(), strict=True), is_edge))
