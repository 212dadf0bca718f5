"""The default fit for large k: hierarchical initialization, a search among neighbors, and an exact assignment.

Each stage ends when its gain per unit of work is too low. The gain is the relative reduction of inertia, and the unit
of work is one comparison of every row with every center. Work is estimated from shapes, never measured with a clock.
"""

from operator import attrgetter

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset, open_sample
from kentroid.core.dataset import Dataset, Sample
from kentroid.core.results import FitResult, IterationCallback
from kentroid.core.settings import FitSettings
from kentroid.core.types import FloatArray
from kentroid.engine.hierarchical import partition_hierarchically
from kentroid.engine.lloyd import iterate_lloyd
from kentroid.engine.neighbor_search import NeighborSearch
from kentroid.engine.progress import report_progress
from kentroid.engine.sampling import sample_coreset

MIN_CLUSTER_COUNT = 512
_MIN_ASSIGNMENT_SECONDS = 5e-3  # Below this, the search of `engine.multistart` is affordable, and finds better optima.
# With fewer features, that search reaches a few percent less inertia, and its seeding is affordable for larger k.
_MIN_FEATURE_COUNT = 8
_MIN_LOW_DIMENSIONAL_CLUSTER_COUNT = 8192
_SAMPLE_ROWS_PER_CLUSTER = 256
_MIN_SAMPLE_ROWS_PER_CLUSTER = 128
_REFERENCE_CENTER_COUNT = 64  # for importance sampling
_GAIN_RATE_PER_TOL = 200  # The default `tol` of 1e-4 requires a gain of 2% per unit of work.
_MIN_WORK_UNIT_SECONDS = 0.5  # A fit that is fast anyway continues for smaller gains.
# Reassignment about doubles the gain of Lloyd's update step, and pruning about halves the work of an iteration.
_UPDATE_GAIN_FRACTION = 0.25
_PASSES_PER_ROUND = 3


def uses_large_k_search(dataset: Dataset, settings: FitSettings) -> bool:
    """Return whether a fit takes this path: the default search and `init`, large k, and enough dense rows."""
    is_low_dimensional = dataset.feature_count < _MIN_FEATURE_COUNT
    return (
        settings.n_clusters >= (_MIN_LOW_DIMENSIONAL_CLUSTER_COUNT if is_low_dimensional else MIN_CLUSTER_COUNT)
        and settings.search == "auto"
        and isinstance(settings.init, str)
        and settings.init == "k-means++"
        and dataset.sample_limits.allows_large_k_search
        and dataset.feature_count > 1
        and dataset.value_count == dataset.row_count * dataset.feature_count
        and _estimate_assignment_seconds(dataset, settings.n_clusters) >= _MIN_ASSIGNMENT_SECONDS
    )


def search_large_k(dataset: Dataset, settings: FitSettings, rng: np.random.Generator) -> FloatArray:
    """Return the best centers of `n_init` searches, on all rows or on a coreset in host memory."""
    k = int(settings.n_clusters)
    size = _SAMPLE_ROWS_PER_CLUSTER * k
    if (max_values := dataset.sample_limits.max_subset_values) is not None:
        size = min(size, max(_MIN_SAMPLE_ROWS_PER_CLUSTER * k, max_values // dataset.feature_count))
    report_progress("Initialization: hierarchical, for %d centers.", k)
    min_gain_per_second = _compute_min_gain_per_second(dataset, settings)
    with _open_positive_rows(sample_coreset(dataset, _REFERENCE_CENTER_COUNT, size, rng)) as sample:
        searches = (
            _run_search(sample, k, min_gain_per_second, settings.max_iter, rng)
            for _ in range(settings.initialization_count)
        )
        return min(searches, key=attrgetter("inertia")).centers


def refine_large_k(
    dataset: Dataset, initial_centers: FloatArray, settings: FitSettings, callback: IterationCallback | None
) -> FitResult:
    """Run Lloyd's algorithm on all rows, until no cluster is empty and the next update would not repay its assignment.

    The gain of an update is known before its assignment, so usually there is only one assignment.
    """
    assignment_seconds = _estimate_assignment_seconds(dataset, settings.n_clusters)
    min_gain = _UPDATE_GAIN_FRACTION * _compute_min_gain_per_second(dataset, settings) * assignment_seconds
    for state in iterate_lloyd(dataset, initial_centers, settings.max_iter, tol=0):
        if callback:
            callback(state)
        if state.phase == "assign":
            inertia = dataset.compute_inertia(state.centers)
            statistics = dataset.compute_cluster_statistics(state.centers)
            if not statistics.empty_cluster_count:
                means = statistics.means
                if dataset.geometry.is_spherical:  # Only the tangential part of a shift remains after normalization.
                    shifts = means - np.einsum("kd,kd->k", means, state.centers)[:, None] * state.centers
                else:
                    shifts = means - state.centers
                if np.einsum("k,kd,kd->", statistics.weights, shifts, shifts) < min_gain * inertia:
                    return FitResult(centers=state.centers, inertia=inertia, iteration_count=state.iteration)
    inertia = dataset.compute_inertia(state.centers)
    return FitResult(centers=state.centers, inertia=inertia, iteration_count=state.iteration)


def _run_search(
    dataset: CpuDataset, k: int, min_gain_per_second: float, max_round_count: int, rng: np.random.Generator
) -> NeighborSearch:
    """Alternate between relocating centers and moving rows, until neither gains enough."""
    search = NeighborSearch(dataset, partition_hierarchically(dataset, min(k, dataset.row_count), rng), k)
    report_progress("Search: %d rows, mean squared distance %.6g.", dataset.row_count, search.mean_inertia)
    search.update_neighbors()
    search.move_rows()
    should_relocate = True
    for round_number in range(1, max_round_count + 1):
        if should_relocate:
            gain = search.relocate_centers()
            should_relocate = gain > min_gain_per_second * search.relocation_seconds * search.inertia
        search.update_neighbors()
        pass_seconds = search.pass_seconds + search.graph_seconds / _PASSES_PER_ROUND
        min_pass_gain = min_gain_per_second * pass_seconds * search.inertia
        is_improving = all(search.move_rows() > min_pass_gain for _ in range(_PASSES_PER_ROUND))
        report_progress("Search: round %d, mean squared distance %.6g.", round_number, search.mean_inertia)
        if not search.inertia or not (should_relocate or is_improving):
            break
    return search


def _open_positive_rows(sample: Sample) -> CpuDataset:
    """Return the rows of `sample` that have a positive weight, in dense format."""
    X = sample.matrix.toarray() if hasattr(sample.matrix, "toarray") else sample.matrix
    weights = sample.weights
    if weights is not None and not weights.all():
        X = X[weights > 0]
        weights = weights[weights > 0]
    return open_sample(Sample(matrix=X, weights=weights, geometry=sample.geometry))


def _compute_min_gain_per_second(dataset: Dataset, settings: FitSettings) -> float:
    unit_seconds = max(_estimate_assignment_seconds(dataset, settings.n_clusters), _MIN_WORK_UNIT_SECONDS)
    return _GAIN_RATE_PER_TOL * settings.tol / unit_seconds


def _estimate_assignment_seconds(dataset: Dataset, k: int) -> float:
    return dataset.row_count * float(k) * (dataset.feature_count + 48) * 8e-12
