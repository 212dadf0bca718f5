"""Nearest-center labels: computed once, or updated incrementally with Hamerly bounds as the centers move."""

import math
from functools import partial
from typing import Any

import numpy as np

from kentroid.backends.cpu.accumulator import NO_PARTIAL_SUMS, ClusterAccumulator
from kentroid.backends.cpu.filter_selection import DistanceFilter, select_filter_dtypes
from kentroid.backends.cpu.matrix import Matrix
from kentroid.backends.cpu.thread_pool import MAX_CALL_SECONDS, ThreadPool
from kentroid.backends.validation import create_range_error
from kentroid.core.dataset import ClusterStatistics
from kentroid.core.types import FloatArray, Labels
from kentroid.kernels.jit import get_entry_point
from kentroid.kernels.nearest.assign import (
    ERROR_CODE,
    FILTERED_COUNT,
    IS_FIRST_PASS,
    MAX_REFINEMENTS,
    MOVED_COUNT,
    NOT_FINITE,
    assign_labels,
)
from kentroid.kernels.nearest.buffers import AssignmentCache
from kentroid.kernels.nearest.quantized_filter import FIRST_GROUP_WORD
from kentroid.kernels.nearest.refine import assign_labels_exactly
from kentroid.kernels.row_formats import Array
from kentroid.kernels.simd.layout import round_up
from kentroid.kernels.work_queue import QUEUE_SIZE

_BOUND_CHECK_SECONDS = 2e-10  # per row
_TARGET_CHUNK_COUNT = 256
_NO_BOUNDS = np.empty(0, np.float32)
_NO_WORDS = np.empty((0, 0), np.int32)


def compute_labels(matrix: Matrix, centers: Array, thread_pool: ThreadPool) -> Labels:
    """Return each row's nearest center, and cache nothing. `centers` may be float32."""
    if matrix.value_count + matrix.row_count > 2 * matrix.feature_count + 2:
        return create_assignment(matrix, centers.astype(np.float64, copy=False), thread_pool, keep_bounds=False).labels
    # For so few values, packing the centers would take longer than computing every distance in float64.
    k = len(centers)
    labels = np.empty(matrix.row_count, np.int32)
    center_norms = matrix.compute_center_norms(centers, thread_pool)
    task = partial(
        assign_labels_exactly, matrix.kernel_rows, centers, center_norms, np.arange(k, dtype=np.int32), labels
    )
    estimated_seconds = k * matrix.value_count * (2e-9 if matrix.is_sparse else 2e-10)
    thread_pool.map_ranges(task, matrix.row_count, estimated_seconds)
    if labels.min() < 0:
        raise create_range_error(matrix, centers)
    return labels


def create_assignment(
    matrix: Matrix, centers: FloatArray, thread_pool: ThreadPool, *, keep_bounds: bool
) -> "Assignment":
    """Label the rows with the coarsest filter that stays within its refinement budget."""
    filter_dtypes = select_filter_dtypes(matrix, len(centers), keep_bounds=keep_bounds)
    for filter_dtype in filter_dtypes:
        is_finest = filter_dtype is filter_dtypes[-1]
        assignment = Assignment(
            matrix, centers, filter_dtype, thread_pool, keep_bounds=keep_bounds, is_finest_filter=is_finest
        )
        if assignment.run_pass(is_first_pass=True):
            return assignment
        del assignment  # Frees its memory before the next one is allocated.
    raise AssertionError("The finest filter has no refinement budget, so its pass cannot fail.")


class Assignment:
    """The labels of `matrix` for some centers.

    With `keep_bounds`, it also keeps distance bounds and cluster sums, so that an update only processes the rows whose
    bounds no longer prove their label. Without it, only `labels` may be used after the first pass.
    """

    def __init__(
        self,
        matrix: Matrix,
        centers: FloatArray,
        filter_dtype: Any,
        thread_pool: ThreadPool,
        *,
        keep_bounds: bool,
        is_finest_filter: bool,
    ) -> None:
        self._matrix = matrix
        self._thread_pool = thread_pool
        self._moved_row_count = 0
        self.cluster_count = len(centers)
        self.distance_filter = DistanceFilter(matrix, centers, filter_dtype, thread_pool, keep_bounds=keep_bounds)
        self._worst_case_seconds = matrix.row_count * self.distance_filter.seconds_per_row
        self._estimated_seconds = self._worst_case_seconds
        # Zero means unlimited.
        self._max_refinements = (
            0 if is_finest_filter else math.ceil(matrix.row_count * self.distance_filter.max_refinements_per_row)
        )
        self._cache = self._allocate_cache(keep_bounds)
        self._chunk_count = math.ceil(matrix.row_count / self._cache.chunk_size)
        self._queue = np.zeros(QUEUE_SIZE, np.int64)
        self._queue_outputs = self._queue[MOVED_COUNT : ERROR_CODE + 1]  # the counters and the error code
        self._kernel = get_entry_point(
            assign_labels, (matrix.dtypes, filter_dtype.dtype), *self._get_kernel_arguments(), 0, 0
        )

    @property
    def labels(self) -> Labels:
        return self._cache.labels[: self._matrix.row_count]

    def update(self, centers: FloatArray) -> bool:
        """Update the labels for new centers. Returns False if that requires a new assignment."""
        if not self.distance_filter.update_centers(centers):
            return True
        return not self.distance_filter.needs_rebuild and self.run_pass(is_first_pass=False)

    def compute_statistics(self) -> ClusterStatistics | None:
        """Return the statistics of the current labels, or None if the sums are inaccurate."""
        moved_row_count = self._moved_row_count
        self._moved_row_count = 0
        return self.accumulator.compute_statistics(self._cache.labels, moved_row_count)

    def run_pass(self, *, is_first_pass: bool) -> bool:
        """Run one assignment pass. Returns False if the filter exceeds its refinement budget."""
        queue = self._queue
        queue[IS_FIRST_PASS] = is_first_pass
        queue[MAX_REFINEMENTS] = self._max_refinements
        self._queue_outputs.fill(0)
        self._thread_pool.run_work_queue(
            self._process_chunks,
            queue,
            self._chunk_count,
            estimated_seconds=self._estimated_seconds,
            worst_case_seconds=self._worst_case_seconds,
        )
        error_code = queue.item(ERROR_CODE)
        if error_code == NOT_FINITE:
            raise create_range_error(self._matrix)
        self._moved_row_count += queue.item(MOVED_COUNT)
        row_count = self._matrix.row_count
        filtered_fraction = queue.item(FILTERED_COUNT) / row_count
        self._estimated_seconds = filtered_fraction * self._worst_case_seconds + row_count * _BOUND_CHECK_SECONDS
        return not error_code

    def _process_chunks(self, start: int, stop: int) -> None:
        self._kernel(*self._get_kernel_arguments(), start, stop)

    def _get_kernel_arguments(self) -> tuple[Any, ...]:
        distance_filter = self.distance_filter
        scratch = distance_filter.get_scratch()
        return self._matrix.kernel_rows, distance_filter.packed_centers, scratch, self._cache, self._queue

    def _allocate_cache(self, keep_bounds: bool) -> AssignmentCache:
        """Allocate the per-row state and, with `keep_bounds`, `self.accumulator`."""
        row_count = self._matrix.row_count
        distance_filter = self.distance_filter
        packed = distance_filter.packed_centers
        labels = np.empty(round_up(row_count), np.int32)
        labels[row_count:] = 0
        chunk_size = _choose_chunk_size(self._worst_case_seconds, distance_filter.seconds_per_row)
        bounds = _NO_BOUNDS
        quantized_rows = _NO_WORDS
        group_bounds = _NO_WORDS
        partial_sums = NO_PARTIAL_SUMS
        if keep_bounds:
            bounds = np.empty(round_up(row_count), np.float32)
            max_chunk_size = MAX_CALL_SECONDS / distance_filter.seconds_per_row
            if distance_filter.is_quantized:
                quantized_rows = np.empty((row_count, packed.tiles.shape[1]), np.int32)
            if distance_filter.has_group_bounds:
                group_bounds = np.empty((row_count, FIRST_GROUP_WORD + len(packed.group_cumulative_shifts)), np.int32)
                # A larger chunk has more rows of the same cluster to put into one tile.
                chunk_size = max(chunk_size, round_up(min(row_count // 16, 2048, int(max_chunk_size))))
            self.accumulator = ClusterAccumulator(
                self._matrix,
                self.cluster_count,
                self._thread_pool,
                min_chunk_size=chunk_size,
                max_chunk_size=max_chunk_size,
            )
            chunk_size = self.accumulator.chunk_size
            partial_sums = self.accumulator.chunk_sums
        return AssignmentCache(
            labels=labels,
            bounds=bounds,
            quantized_rows=quantized_rows,
            group_bounds=group_bounds,
            weights=self._matrix.kernel_weights,
            partial_sums=partial_sums,
            chunk_size=chunk_size,
        )


def _choose_chunk_size(total_seconds: float, seconds_per_row: float) -> int:
    """Return a chunk size that balances the load, amortizes dequeuing, and keeps kernel calls interruptible."""
    chunk_seconds = total_seconds
    if total_seconds > 40e-6:
        chunk_seconds = min(max(total_seconds / _TARGET_CHUNK_COUNT, math.sqrt(total_seconds * 2e-6)), 2e-3)
    return round_up(math.ceil(chunk_seconds / seconds_per_row))
