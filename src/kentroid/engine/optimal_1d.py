"""Exact k-means for a single feature.

The optimal clusters of sorted values are intervals, and the optimal inertia is convex in k. A dynamic program that
charges a suitable penalty per cluster therefore yields exactly k clusters, and a few trials find that penalty (Grønlund
et al., "Fast exact k-means, k-medians and Bregman divergence clustering in 1D", 2017). Memory is independent of k.
"""

from typing import NamedTuple

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.core.types import FloatArray, IntArray
from kentroid.kernels.optimal_1d import Workspace, compute_interval_means, solve_penalized

MAX_1D_ROWS = 2**31 - 2  # The dynamic program has int32 indices.


class _Solution(NamedTuple):
    cluster_count: int
    inertia: float
    boundaries: IntArray | None  # offsets into the sorted values; None for one cluster per distinct value


def solve_optimal_1d(dataset: CpuDataset, k: int) -> FloatArray:
    """Return the optimal centers in ascending order, with shape (k, 1). Surplus centers repeat the last one."""
    dataset.validate_finite()
    workspace = _create_workspace(dataset.matrix.get_dense_rows(slice(None)).ravel(), dataset.kernel_weights)
    boundaries = _get_boundaries(workspace, _search_penalty(workspace, k))
    means = np.empty(len(boundaries) - 1)
    compute_interval_means(workspace, boundaries, means)
    return np.pad(means, (0, k - len(means)), "edge")[:, None]


def _search_penalty(workspace: Workspace, k: int) -> _Solution:
    """Return the optimum with `k` clusters, by narrowing a bracket of optima with fewer and with more clusters."""
    values = workspace.values
    lower = _evaluate_boundaries(workspace, np.array([0, len(values)]))
    distinct_count = 1 + int(np.count_nonzero(values[1:] != values[:-1]))
    upper = _Solution(cluster_count=distinct_count, inertia=0.0, boundaries=None)
    penalty = 4 * lower.inertia / k**3  # For a smooth density, inertia is proportional to 1 / k^2.
    while lower.cluster_count < k < upper.cluster_count:
        # The secant slope either narrows the bracket, or proves that inertia is linear in k within it.
        secant_penalty = (lower.inertia - upper.inertia) / (upper.cluster_count - lower.cluster_count)
        penalty = penalty or secant_penalty
        boundary_count = solve_penalized(workspace, penalty)  # Leaves the boundaries in the queue, in reverse order.
        solution = _evaluate_boundaries(workspace, workspace.queue.ravel()[:boundary_count][::-1].astype(np.int64))
        if lower.cluster_count < solution.cluster_count < upper.cluster_count:
            if solution.cluster_count <= k:
                lower = solution
            else:
                upper = solution
            penalty *= (solution.cluster_count / k) ** 3
        elif penalty == secant_penalty:
            boundaries = _splice_boundaries(_get_boundaries(workspace, lower), _get_boundaries(workspace, upper), k)
            lower = _evaluate_boundaries(workspace, boundaries)
        else:
            penalty = 0.0  # Selects the secant slope in the next iteration.
    return lower if lower.cluster_count == k else upper


def _create_workspace(values: FloatArray, kernel_weights: FloatArray) -> Workspace:
    """Sort the values, drop those of zero weight, and allocate the arrays of the dynamic program."""
    if len(kernel_weights):
        order = np.argsort(values)
        order = order[kernel_weights[order] > 0]
        values = values[order]
        kernel_weights = kernel_weights[order] / kernel_weights.max()
    else:
        values = np.sort(values)
    prefix_count = len(values) + 1
    return Workspace(
        values=values,
        weights=kernel_weights,
        prefix_sums=np.empty(prefix_count),
        prefix_weights=np.empty(prefix_count if len(kernel_weights) else 0),
        min_costs=np.empty(prefix_count),
        predecessors=np.empty(prefix_count, np.int32),
        queue=np.empty((prefix_count, 2), np.int32),
    )


def _evaluate_boundaries(workspace: Workspace, boundaries: IntArray) -> _Solution:
    cluster_count = len(boundaries) - 1
    inertia = compute_interval_means(workspace, boundaries, np.empty(cluster_count))
    return _Solution(cluster_count=cluster_count, inertia=inertia, boundaries=boundaries)


def _get_boundaries(workspace: Workspace, solution: _Solution) -> IntArray:
    if solution.boundaries is not None:
        return solution.boundaries
    values = workspace.values
    return np.r_[0, 1 + np.flatnonzero(values[1:] != values[:-1]), len(values)]


def _splice_boundaries(lower: IntArray, upper: IntArray, k: int) -> IntArray:
    """Combine two solutions that are optimal for the same penalty into an optimal one with `k` clusters.

    It takes a prefix of `upper` and a suffix of `lower`, joined where an interval of `lower` contains one of `upper`.
    """
    missing_count = k - (len(lower) - 1)
    index = int(np.argmax(upper[missing_count + 1 : missing_count + len(lower)] <= lower[1:]))
    return np.concatenate([upper[: index + missing_count + 1], lower[index + 1 :]])
