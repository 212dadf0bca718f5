"""Hierarchical initialization: divide the rows into branches, and divide each branch's share of the centers again."""

import math
from dataclasses import dataclass

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.backends.cpu.thread_pool import ThreadPool
from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.engine.initialization import init_random_rows
from kentroid.engine.lloyd import iterate_lloyd

# Smaller branches take less time, but their boundaries separate more rows from their nearest centers.
_CLUSTERS_PER_BRANCH = 200
_MAX_LEAF_CLUSTERS = 2 * _CLUSTERS_PER_BRANCH  # A branch with at most this many centers is not divided again.
_MAX_BRANCH_COUNT = 256  # Labels are sorted as uint8.
_TRAINING_ROWS_PER_BRANCH = 512
_BRANCH_ITERATIONS = 8
_TRAINING_ROWS_PER_LEAF = 32
_LEAF_ITERATIONS = 2
_SHRINKAGE_SAMPLE_SIZE = 256


@dataclass(frozen=True, slots=True, eq=False)
class _Branch:
    """Rows that will get the labels from `first_label` to `first_label + cluster_count - 1`."""

    row_indices: IntArray
    first_label: int
    cluster_count: int


def partition_hierarchically(dataset: CpuDataset, k: int, rng: np.random.Generator) -> Labels:
    """Return a label in `range(k)` for each row. The labels of a branch are consecutive, and some may be unused.

    Every row must have a positive weight.
    """
    labels = np.empty(dataset.row_count, np.int32)
    branches = _divide_branch(dataset, _Branch(np.arange(dataset.row_count), 0, k), rng, labels)
    while branches:
        branches = _divide_branches(dataset, branches, rng, labels)
    return labels


def _divide_branches(
    dataset: CpuDataset, branches: list[_Branch], rng: np.random.Generator, labels: Labels
) -> list[_Branch]:
    """Apply `_divide_branch` to one level of the hierarchy in parallel, with a separate seed for each branch."""
    seeds = rng.integers(2**63, size=len(branches))
    weights = dataset.weights_or_none

    def divide_range(start: int, stop: int) -> list[_Branch]:
        children = []
        for branch, seed in zip(branches[start:stop], seeds[start:stop], strict=True):
            subset = CpuDataset(
                dataset.matrix.take_rows(branch.row_indices),
                None if weights is None else weights[branch.row_indices],
                shared_pool=ThreadPool(1),
            )
            children += _divide_branch(subset, branch, np.random.default_rng(seed), labels)
        return children

    results = dataset.thread_pool.map_ranges(divide_range, len(branches), estimated_seconds=dataset.value_count * 1e-8)
    return [child for children in results for child in children]


def _divide_branch(subset: CpuDataset, branch: _Branch, rng: np.random.Generator, labels: Labels) -> list[_Branch]:
    """Return the children of `branch`, whose rows are `subset`. If it has none, write its rows' `labels`."""
    k = branch.cluster_count
    if k <= _MAX_LEAF_CLUSTERS:
        leaf_labels = _cluster_rows(subset, k, _TRAINING_ROWS_PER_LEAF, _LEAF_ITERATIONS, rng)
        labels[branch.row_indices] = branch.first_label + leaf_labels
        return []
    branch_count = min(math.ceil(k / _CLUSTERS_PER_BRANCH), _MAX_BRANCH_COUNT)
    child_labels = _cluster_rows(subset, branch_count, _TRAINING_ROWS_PER_BRANCH, _BRANCH_ITERATIONS, rng)
    child_labels = np.unique(child_labels, return_inverse=True)[1].astype(np.int32)
    row_counts = np.bincount(child_labels)
    if len(row_counts) == 1:  # The sampled rows are identical.
        labels[branch.row_indices] = branch.first_label
        return []
    cluster_counts = _allocate_clusters(k, np.bincount(child_labels, subset.weights_or_ones), row_counts)
    first_labels = branch.first_label + np.cumsum(cluster_counts) - cluster_counts
    sorted_rows = branch.row_indices[np.argsort(child_labels.astype(np.uint8), kind="stable")]
    child_rows = np.split(sorted_rows, np.cumsum(row_counts)[:-1])
    return list(map(_Branch, child_rows, first_labels.tolist(), cluster_counts.tolist()))


def _cluster_rows(
    dataset: CpuDataset, k: int, rows_per_cluster: int, iteration_count: int, rng: np.random.Generator
) -> Labels:
    """Return the labels of all rows after a few iterations of Lloyd's algorithm on a sample."""
    sample = dataset.sample_rows(k * rows_per_cluster, rng)
    training = CpuDataset(sample.matrix, sample.weights, shared_pool=dataset.thread_pool)
    *_, state = iterate_lloyd(training, _init_shrunken_rows(training, k, rng), iteration_count, tol=0)
    return (training if training.row_count == dataset.row_count else dataset).assign_labels(state.centers)


def _init_shrunken_rows(dataset: CpuDataset, k: int, rng: np.random.Generator) -> FloatArray:
    """Return random rows, moved toward the mean by as much as the means of their clusters will be.

    In high dimensions, the few random rows that are nearest to the mean would attract most rows, and later iterations
    would not undo that. The factor is the slope of the regression of other rows on their nearest center, which is
    about 1 in low dimensions. The norms are equalized to the same degree.
    """
    points = np.asarray(dataset.sample_rows(_SHRINKAGE_SAMPLE_SIZE, rng).matrix, np.float64)
    origin = np.median(points, axis=0)
    centers = init_random_rows(dataset, k, rng)
    rows = CpuDataset(points.astype(dataset.matrix.array.dtype), shared_pool=dataset.thread_pool)
    nearest_centers = centers[rows.assign_labels(centers)]
    is_distinct = (points != nearest_centers).any(axis=1)
    center_offsets = nearest_centers[is_distinct] - origin
    covariance = np.einsum("nd,nd->", points[is_distinct] - origin, center_offsets)
    variance = np.einsum("nd,nd->", center_offsets, center_offsets)
    if not 0 < covariance < variance:
        return centers
    slope = covariance / variance
    offsets = centers - origin
    norms = np.linalg.norm(offsets, axis=1, keepdims=True)
    norm_ratios = np.divide(np.median(norms), norms, out=np.ones_like(norms), where=norms > 0)
    return origin + slope * norm_ratios ** (1 - slope) * offsets


def _allocate_clusters(k: int, weights: FloatArray, row_counts: IntArray) -> IntArray:
    """Divide `k` in proportion to `weights`, such that each branch has at least one cluster and at most one per row."""
    counts = np.ones(len(weights), np.int64)
    while remainder := k - int(counts.sum()):
        cumulative_weights = np.cumsum(np.where(counts < row_counts, weights, 0))
        boundaries = np.rint(remainder * (cumulative_weights / cumulative_weights[-1])).astype(np.int64)
        counts = np.minimum(counts + np.diff(boundaries, prepend=0), row_counts)
    return counts
