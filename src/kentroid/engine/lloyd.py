"""Lloyd's algorithm: assign each row to its nearest center, move each center to the mean of its rows, and repeat."""

from collections.abc import Iterator

import numpy as np

from kentroid.core.dataset import ClusterStatistics, Dataset
from kentroid.core.errors import InputError
from kentroid.core.results import FitResult, IterationCallback, IterationState, Relocation
from kentroid.core.types import FloatArray
from kentroid.kernels.nearest.packed_centers import move_centers
from kentroid.kernels.reductions import normalize_means


def iterate_lloyd(dataset: Dataset, initial_centers: FloatArray, max_iter: int, tol: float) -> Iterator[IterationState]:
    """Yield each phase, until no center moves or the total squared shift is at most `tol` times the mean variance.

    As in scikit-learn, the assignment step in which no row moves counts as an iteration. After a stop by `tol` or
    `max_iter`, the last phase is an update, and the final labels are those of its centers.
    """
    centers = project_centers(dataset, initial_centers)
    shift_tolerance = tol * float(dataset.moments.variance.mean()) if tol else 0.0
    squared_shifts = np.empty(len(centers))
    is_spherical = dataset.geometry.is_spherical
    yield IterationState("start", 0, centers, moved_row_count=0)
    statistics = dataset.compute_cluster_statistics(centers)
    for iteration in range(1, max_iter + 1):
        moved_row_count = statistics.moved_row_count if iteration > 1 else dataset.row_count
        # Positional arguments, because keywords are measurably slower when an iteration takes 15 microseconds.
        yield IterationState("assign", iteration, centers, moved_row_count)
        means = statistics.means
        relocation = None
        if statistics.empty_cluster_count:
            means, relocation = _relocate_empty_clusters(dataset, centers, statistics)
        if is_spherical:
            means = project_centers(dataset, means, fallback=centers)
        total_squared_shift = move_centers(centers, means, squared_shifts)
        if total_squared_shift == 0:
            return
        yield IterationState("update", iteration, centers, moved_row_count, relocation)
        if iteration < max_iter:
            statistics = dataset.compute_cluster_statistics(centers)
            if total_squared_shift <= shift_tolerance and not statistics.empty_cluster_count:
                return


def run_lloyd(
    dataset: Dataset, initial_centers: FloatArray, max_iter: int, tol: float, callback: IterationCallback | None = None
) -> FitResult:
    """Run `iterate_lloyd` to completion, passing each state to `callback`."""
    for state in iterate_lloyd(dataset, initial_centers, max_iter, tol):
        if callback:
            callback(state)
    inertia = dataset.compute_inertia(state.centers)
    return FitResult(centers=state.centers, inertia=inertia, iteration_count=state.iteration)


def check_cluster_count(dataset: Dataset, k: int) -> None:
    """Raise `InputError` if `dataset` cannot be divided into `k` clusters."""
    if k > dataset.row_count:
        raise InputError(
            f"{k:,} clusters need at least as many rows, but there are {dataset.row_count:,}. Use fewer clusters."
        )
    if dataset.geometry.is_spherical and not dataset.moments.total_weight:
        raise InputError("Every row with a positive weight is all zeros, so cosine distances are undefined.")


def project_centers(dataset: Dataset, centers: FloatArray, fallback: FloatArray | None = None) -> FloatArray:
    """Return a float64 copy of `centers`, rounded to the dataset's precision, and normalized if it is spherical.

    A zero vector cannot be normalized. It is replaced by the same row of `fallback`, or else by the first unit vector.
    """
    if not dataset.geometry.is_spherical:
        return centers.astype(dataset.precision, copy=False).astype(np.float64, order="C")
    if fallback is None:
        fallback = np.eye(1, dataset.feature_count).repeat(len(centers), axis=0)
    normalized = np.empty(centers.shape)
    normalize_means(np.require(centers, np.float64, ("C", "W")), fallback, dataset.precision is np.float32, normalized)
    return normalized


def _relocate_empty_clusters(
    dataset: Dataset, centers: FloatArray, statistics: ClusterStatistics
) -> tuple[FloatArray, Relocation]:
    """Move one of the rows that are farthest from their centers into each empty cluster, and return the new means."""
    means = statistics.means.copy()
    weights = statistics.weights.copy()
    counts = statistics.counts.copy()
    empty_clusters = np.flatnonzero(counts == 0)
    # With fewer distinct rows than clusters, the surplus centers duplicate the first non-empty one.
    means[empty_clusters] = means[np.argmax(counts > 0)]
    farthest = dataset.find_farthest_rows(centers, len(empty_clusters))
    targets = empty_clusters[: len(farthest.row_indices)]
    for target, source, point, weight in zip(targets, farthest.labels, farthest.points, farthest.weights, strict=True):
        means[target] = point
        counts[source] -= 1
        weights[source] -= weight
        if counts[source] and weights[source] > 0:
            means[source] += (means[source] - point) * (weight / weights[source])
    relocation = Relocation(row_indices=farthest.row_indices, clusters=targets)
    return means.astype(dataset.precision).astype(np.float64), relocation
