"""Size-constrained assignment, solved as a minimum-cost flow by successive shortest paths.

Each cluster has a potential (a dual variable), which is added to the cost of every row in it. A solve first assigns
each row to its cheapest cluster under the initial potentials, and then moves rows along shortest paths until all sizes
are feasible. The closer the initial potentials are to the optimal ones, the fewer rows have to move.
"""

import math
import threading
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from kentroid.backends.cpu.accumulator import ClusterAccumulator
from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.backends.cpu.thread_pool import MAX_CALL_SECONDS
from kentroid.backends.validation import create_range_error
from kentroid.core.dataset import ClusterStatistics
from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.kernels.jit import get_entry_point
from kentroid.kernels.min_cost_flow.arcs import (
    INDEX_FIELD_COUNT,
    CheapestArcs,
    ResidualGraph,
    compute_candidate_capacity,
    initialize_assignment,
)
from kentroid.kernels.min_cost_flow.shortest_paths import BUDGET_EXHAUSTED, OVERFLOWED, FlowState, augment_flow
from kentroid.kernels.pairwise import DISTANCE_BLOCK_SIZE, PackedPoints
from kentroid.kernels.simd.layout import LANE_COUNT, allocate_aligned_zeros, round_up

_MAX_PARALLEL_CLUSTERS = 1000  # With more clusters, a k x k arc table per thread would use too much memory.
_PYTHON_OVERHEAD_WORK = 25_000  # per solve
_SUBSAMPLING_FACTOR = 4  # A warm start estimates the potentials from one row in this many.
_CANCELLATION_RATIO = 2.0**-16  # Potentials that fall to this fraction of their peak have lost too much precision.


class ConstrainedDataset(CpuDataset):
    """The rows of `dataset`, assigned at minimum inertia to `k` clusters of `size_min` to `size_max` rows each.

    Each solve is warm-started from the potentials of the previous one, so which of several optimal assignments is found
    depends on earlier calls. With `row_indices`, only those rows are used, and the sizes are scaled in proportion.

    Attributes
    ----------
    potentials : ndarray of shape (k,)
        The dual solution of the latest solve.
    total_work : float
        The work counted so far, in units of about a nanosecond.
    """

    def __init__(
        self, dataset: CpuDataset, k: int, size_min: int, size_max: int, row_indices: IntArray | None = None
    ) -> None:
        X = dataset.matrix.array
        weights = dataset.weights_or_none
        if row_indices is not None:
            X = dataset.matrix.take_rows(row_indices)
            weights = None if weights is None else weights[row_indices]
            size_min = size_min * len(row_indices) // dataset.row_count
            size_max = -(-size_max * len(row_indices) // dataset.row_count)
        super().__init__(X, weights, geometry=dataset.geometry, shared_pool=dataset.thread_pool)
        self.precision = dataset.precision
        self.matrix.precision = dataset.precision
        self.cluster_count = k
        self.size_min = size_min
        self.size_max = size_max
        self.potentials = np.zeros(k)
        self.total_work = 0.0
        self._solved_centers: FloatArray | None = None
        self._accumulator: ClusterAccumulator | None = None
        self._previous_labels = np.full(round_up(self.row_count), -1, np.int32)
        self._warm_start_dataset: ConstrainedDataset | None = None
        self._needs_warm_start = True  # Whether augmentation was a large part of the latest solve's work.
        self._can_subsample = self.row_count >= _SUBSAMPLING_FACTOR * max(2 * k, 400)
        self._row_work = 0.5 + 0.25 * self.value_count / self.row_count
        self._initialization_work = self.row_count * (8 + 0.25 * round_up(k) * self._row_work) + 0.3 * k * k
        self._graph = _allocate_graph(self.row_count, k)
        self._flow = _allocate_flow_state(k, size_min, size_max)
        self._arcs = _allocate_arcs(k)

    def compute_cluster_statistics(self, centers: FloatArray) -> ClusterStatistics:
        self._get_labels(centers)
        padded_labels = self._graph.labels
        moved_row_count = int(np.count_nonzero((padded_labels != self._previous_labels)[: self.row_count]))
        self._previous_labels[:] = padded_labels
        if self._accumulator and (statistics := self._accumulator.compute_statistics(padded_labels, moved_row_count)):
            return statistics
        self._accumulator = ClusterAccumulator(self.matrix, self.cluster_count, self.thread_pool)
        if statistics := self._accumulator.compute_statistics(padded_labels, self.row_count):
            return statistics
        raise create_range_error(self.matrix)

    def assign_labels(self, centers: FloatArray) -> Labels:
        return self._get_labels(centers).copy()

    def subsample(self, size: int, rng: np.random.Generator) -> "ConstrainedDataset":
        """Return one random row from each of `size` equal ranges. Constraints count rows, so weights are ignored."""
        edges = np.arange(size + 1) * self.row_count // size
        row_indices = rng.integers(edges[:-1], edges[1:])
        return ConstrainedDataset(self, self.cluster_count, self.size_min, self.size_max, row_indices)

    def _get_labels(self, centers: FloatArray) -> Labels:
        if self._solved_centers is None or not np.array_equal(centers, self._solved_centers):
            previous_centers = self._solved_centers
            self._solved_centers = None  # An interrupted solve leaves the labels invalid.
            packed_centers = self.pack_points(centers)
            self._initialize_from_best(packed_centers, self._propose_potentials(previous_centers, centers))
            if not self._augment(packed_centers):
                self._initialize(packed_centers, self.potentials)
                self._augment(packed_centers)
            self._solved_centers = centers.copy()
        return self._graph.labels[: self.row_count]

    def _propose_potentials(self, previous_centers: FloatArray | None, centers: FloatArray) -> Iterator[FloatArray]:
        """Yield estimates of the optimal potentials for `centers`, computing each only when it is requested.

        Usually the previous potentials are close. After a small change of the centers, the potentials change as they
        do on a subsample. After a large change, the subsample's own potentials are the best estimate.
        """
        if not (self._needs_warm_start and self._can_subsample):
            yield self.potentials
        if self._warm_start_dataset is None:
            self._warm_start_dataset = self.subsample(self.row_count // _SUBSAMPLING_FACTOR, np.random.default_rng(0))
        subsample = self._warm_start_dataset
        subsample.total_work = 0.0
        if previous_centers is not None:
            subsample._get_labels(previous_centers)
        bias = self.potentials - subsample.potentials
        subsample._get_labels(centers)
        self.total_work += subsample.total_work
        if previous_centers is not None:
            is_binding = (subsample.potentials != 0) | (self.size_min == self.size_max)
            yield subsample.potentials + is_binding * bias
        yield subsample.potentials

    def _initialize_from_best(self, centers: PackedPoints, proposals: Iterator[FloatArray]) -> None:
        """Initialize from the first proposal whose violation is within the subsample's sampling error, or the best."""
        attempts = []
        for potentials in proposals:
            self._initialize(centers, potentials)
            if not self._can_subsample:
                return
            violation = self._compute_constraint_violation()
            if violation**2 <= _SUBSAMPLING_FACTOR * self.row_count * self.cluster_count:
                return
            attempts.append((violation, potentials))
        best_attempt = min(attempts, key=itemgetter(0))
        if best_attempt is not attempts[-1]:
            self._initialize(centers, best_attempt[1])

    def _compute_constraint_violation(self) -> int:
        """Return by how many rows the cluster sizes violate complementary slackness under the initial potentials."""
        sizes = np.bincount(self._graph.labels[: self.row_count], minlength=self.cluster_count)
        potentials = self._graph.initial_potentials[: self.cluster_count]
        min_sizes = np.where(potentials > 0, self.size_max, self.size_min)
        max_sizes = np.where(potentials < 0, self.size_min, self.size_max)
        return int(abs(sizes - sizes.clip(min_sizes, max_sizes)).sum())

    def _initialize(self, centers: PackedPoints, potentials: FloatArray) -> None:
        """Assign each row to its cheapest cluster under `potentials`, and find the cheapest arc for each pair.

        Each thread fills its own arc table. It processes its rows in order, so the lowest row index wins a tie.
        """
        work = self._initialization_work
        arguments = (self.matrix.kernel_rows, self.kernel_weights, centers, self._graph)
        kernel = get_entry_point(initialize_assignment, self.matrix.dtypes, *arguments, self._arcs, 0, 0)
        arcs_by_thread = {threading.get_ident(): self._arcs}
        self._arcs.costs.fill(np.inf)
        self._graph.initial_potentials[: self.cluster_count] = potentials
        self.total_work += work

        def initialize_range(start: int, stop: int) -> bool:
            thread_id = threading.get_ident()
            if thread_id not in arcs_by_thread:
                arcs_by_thread[thread_id] = _allocate_arcs(self.cluster_count)
            return kernel(*arguments, arcs_by_thread[thread_id], start, stop)

        if self.cluster_count <= _MAX_PARALLEL_CLUSTERS:
            is_finite = all(self.thread_pool.map_ranges(initialize_range, self.row_count, work * 1e-9))
        else:
            rows_per_call = 1 + int(self.row_count * MAX_CALL_SECONDS * 1e9 / work)
            starts = range(0, self.row_count, rows_per_call)
            is_finite = all(initialize_range(start, min(start + rows_per_call, self.row_count)) for start in starts)
        if not is_finite:
            raise create_range_error(self.matrix, centers.points)
        for arcs in arcs_by_thread.values():
            if arcs is not self._arcs:
                _merge_arcs(arcs, self._arcs)

    def _augment(self, centers: PackedPoints) -> bool:
        """Move rows along shortest paths until the assignment is feasible and optimal.

        Returns False if cancellation in the potentials may have misassigned rows, so that the solve must be repeated.
        """
        k = self.cluster_count
        arguments = (self.matrix.kernel_rows, self.kernel_weights, centers, self._graph, self._arcs, self._flow)
        kernel = get_entry_point(augment_flow, self.matrix.dtypes, *arguments, True, 1.0, 1.0)
        is_first_call = True
        status = BUDGET_EXHAUSTED
        augmentation_work = 0.0
        while status == BUDGET_EXHAUSTED:
            status, work = kernel(*arguments, is_first_call, self._row_work, MAX_CALL_SECONDS * 1e9)
            is_first_call = False
            augmentation_work += work
        self.total_work += _PYTHON_OVERHEAD_WORK + augmentation_work
        self._needs_warm_start = augmentation_work > 0.5 * self._initialization_work
        if status == OVERFLOWED:
            raise create_range_error(self.matrix, centers.points)
        self.potentials = self._flow.potentials[:k].copy()
        if self.size_min == self.size_max:  # Only differences matter then, so center them on the median.
            self.potentials -= np.partition(self.potentials, k // 2)[k // 2]
        peak = abs(self._graph.initial_potentials[:k]).max() + self._flow.potentials[-1]
        return bool(_CANCELLATION_RATIO * peak <= abs(self.potentials).max())


def _allocate_graph(row_count: int, k: int) -> ResidualGraph:
    list_count = min(k, 64, 1 + row_count // (4 * k))
    candidate_capacity = compute_candidate_capacity(row_count, k, list_count)
    return ResidualGraph(
        labels=np.zeros(round_up(row_count), np.int32),
        margins=np.empty(row_count),
        initial_potentials=np.full(round_up(k + 1), np.inf),
        members=np.empty(row_count, np.int32),
        moved_rows=np.empty((16 + row_count // 2, 2), np.int32),
        cluster_index=np.zeros((k + 1, INDEX_FIELD_COUNT), np.int64),
        candidate_lists=np.zeros((k, list_count, 2), np.int32),
        candidate_costs=np.empty(candidate_capacity),
        candidate_rows=np.empty(candidate_capacity, np.int32),
    )


def _allocate_flow_state(k: int, size_min: int, size_max: int) -> FlowState:
    shape = (round_up(k + 1),)
    return FlowState(
        size_min=size_min,
        size_max=size_max,
        potentials=allocate_aligned_zeros(shape, np.float64),
        quotas=allocate_aligned_zeros(shape, np.int64),
        excess=allocate_aligned_zeros(shape, np.int64),
        unvisited_potentials=allocate_aligned_zeros(shape, np.float64),
        path_lengths=allocate_aligned_zeros(shape, np.float64),
        predecessors=allocate_aligned_zeros(shape, np.int32),
        visited_nodes=allocate_aligned_zeros(shape, np.int32),
        visited_lengths=allocate_aligned_zeros(shape, np.float64),
    )


def _allocate_arcs(k: int) -> CheapestArcs:
    node_count = round_up(k + 1)
    costs = allocate_aligned_zeros((node_count, node_count), np.float64)
    costs.fill(np.inf)
    return CheapestArcs(
        costs=costs,
        rows=allocate_aligned_zeros((node_count, node_count), np.int32),
        distance_blocks=allocate_aligned_zeros((math.ceil(k / LANE_COUNT), DISTANCE_BLOCK_SIZE), np.float64),
    )


def _merge_arcs(source: CheapestArcs, target: CheapestArcs) -> None:
    """Keep the cheaper arc of each pair of clusters in `target`; the lowest row index wins a tie."""
    is_cheaper = (source.costs < target.costs) | ((source.costs == target.costs) & (source.rows < target.rows))
    np.copyto(target.costs, source.costs, where=is_cheaper)
    np.copyto(target.rows, source.rows, where=is_cheaper)
