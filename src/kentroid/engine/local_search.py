"""Local search beyond Lloyd's fixed points, by center swaps and Hartigan moves. Its kernels run in host memory."""

import numpy as np

from kentroid.backends.cpu.matrix import Matrix
from kentroid.core.dataset import LocalDataset
from kentroid.core.results import FitResult
from kentroid.core.types import FloatArray
from kentroid.engine.lloyd import run_lloyd
from kentroid.kernels.jit import get_entry_point
from kentroid.kernels.local_search import swap
from kentroid.kernels.local_search.cluster_state import (
    CLUSTER_SIZE,
    CLUSTER_STATISTIC_COUNT,
    CLUSTER_WEIGHT,
    NEEDS_REFINEMENT,
    ClusterState,
    link_rows,
)
from kentroid.kernels.local_search.hartigan import SLOT_STATISTIC_COUNT, Neighborhood
from kentroid.kernels.sampling import create_rng_state
from kentroid.kernels.simd.layout import LANE_COUNT, allocate_aligned_zeros, round_up

_MAX_WORK_PER_CALL = 2e8  # Python handles Ctrl-C only between kernel calls.


def run_local_search(
    dataset: LocalDataset,
    initial_centers: FloatArray,
    rng: np.random.Generator,
    *,
    max_swaps: int,
    work_budget: float,
    min_swaps: int = 0,
) -> FloatArray:
    """Return centers that are at least as good as those of a short run of Lloyd's algorithm from `initial_centers`.

    There are three stages: Hartigan moves, at most `max_swaps` center swaps, and Hartigan moves again. Each uses at
    most about `work_budget`, except that the swap stage always has enough for `min_swaps`. Work is an operation count
    in units of about a nanosecond, so the result depends on the seed and never on the clock.
    """
    k = len(initial_centers)
    baseline = run_short_lloyd(dataset, initial_centers)
    if k == 1 or baseline.inertia == 0 or dataset.compute_cluster_statistics(baseline.centers).empty_cluster_count:
        return baseline.centers
    with dataset.open_on_host() as host_dataset:
        search = _LocalSearch(dataset, host_dataset.matrix, baseline.centers, rng)

    search.run_hartigan_moves(work_budget)
    # Even with very many features, leave enough work to recover a few missed clusters.
    min_swap_work = min_swaps * 6 * search.row_work * dataset.row_count * min(1, LANE_COUNT / k)
    search.run_swaps(max_swaps, max(work_budget, min_swap_work))
    search.run_hartigan_moves(work_budget / 4)

    # The kernels' sums are not compensated, so the improvement is verified on the dataset.
    centers = search.centers
    if not np.isfinite(centers).all():
        return baseline.centers
    if dataset.geometry.is_spherical:  # The kernels move unnormalized means, which lie inside the sphere.
        centers = run_short_lloyd(dataset, centers).centers
    return centers if dataset.compute_inertia(centers) < baseline.inertia else baseline.centers


def run_short_lloyd(dataset: LocalDataset, initial_centers: FloatArray) -> FitResult:
    """Run enough iterations of Lloyd's algorithm to approach a local optimum."""
    return run_lloyd(dataset, initial_centers, max_iter=10, tol=1e-3)


class _LocalSearch:
    """The state of the local search kernel, for the clusters of `centers`. `matrix` is `dataset` in host memory."""

    def __init__(self, dataset: LocalDataset, matrix: Matrix, centers: FloatArray, rng: np.random.Generator) -> None:
        k, feature_count = centers.shape
        statistics = dataset.compute_cluster_statistics(centers)
        labels = dataset.assign_labels(centers)
        state = ClusterState(
            centers=statistics.means.copy(),
            statistics=np.zeros((CLUSTER_STATISTIC_COUNT, k)),
            first_rows=np.full(k, -1, np.int32),
            next_rows=np.empty_like(labels),
        )
        state.statistics[CLUSTER_WEIGHT] = statistics.weights
        state.statistics[CLUSTER_SIZE] = statistics.counts
        state.statistics[NEEDS_REFINEMENT] = 1
        link_rows(labels, matrix.kernel_weights, state.first_rows, state.next_rows)
        dataset.clear_cache()

        self._swap_slot_count = min(k, LANE_COUNT)
        # Sparse clusters are nearly equidistant, so their Hartigan moves consider all clusters at once.
        self._hartigan_slot_count = k if matrix.is_sparse else self._swap_slot_count
        padded_slot_count = round_up(self._hartigan_slot_count)
        neighborhood = Neighborhood(
            clusters=np.empty(self._hartigan_slot_count + 1, np.int32),
            member_rows=labels,  # The labels are no longer needed, so their memory is reused.
            member_slots=np.empty_like(labels),
            active_members=np.empty_like(labels),
            is_centered=not matrix.is_sparse,
            origin=np.zeros(feature_count),
            sums=allocate_aligned_zeros((padded_slot_count // LANE_COUNT, feature_count, LANE_COUNT), np.float64),
            statistics=allocate_aligned_zeros((SLOT_STATISTIC_COUNT, padded_slot_count), np.float64),
        )

        self.centers: FloatArray = state.centers  # The kernel updates these in place.
        self.row_work = 2 + (1.5 if matrix.is_sparse else 0.5) * matrix.value_count / matrix.row_count
        self._rng_state = create_rng_state(rng)
        self._arguments = (matrix.kernel_rows, matrix.kernel_weights, state, neighborhood)
        self._kernel = get_entry_point(
            swap.run_local_search, matrix.dtypes, *self._arguments, k, 1.0, self._rng_state, 0, 1.0
        )

    def run_hartigan_moves(self, work_budget: float) -> None:
        """Refine the neighborhoods of the clusters that need it, until none is left or the budget is spent."""
        self._run_kernel(self._hartigan_slot_count, 0, work_budget)

    def run_swaps(self, max_swaps: int, work_budget: float) -> None:
        self._run_kernel(self._swap_slot_count, max_swaps, work_budget)

    def _run_kernel(self, slot_count: int, max_swaps: int, work_budget: float) -> None:
        """Spend `work_budget` in interruptible calls. With `max_swaps=0`, the kernel only makes Hartigan moves."""
        while work_budget > 0:
            call_budget = min(work_budget, _MAX_WORK_PER_CALL)
            neighborhood_count, work = self._kernel(
                *self._arguments, slot_count, self.row_work, self._rng_state, max_swaps, call_budget
            )
            if not neighborhood_count or 0 < max_swaps <= neighborhood_count:
                return
            if max_swaps:
                max_swaps -= neighborhood_count
            work_budget -= work
