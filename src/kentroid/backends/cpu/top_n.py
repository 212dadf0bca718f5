"""The nearest few centers of each row, without a table of all distances."""

from typing import Any

import numpy as np

from kentroid.backends.cpu.accumulator import NO_PARTIAL_SUMS
from kentroid.backends.cpu.filter_selection import DistanceFilter, select_filter_dtypes
from kentroid.backends.cpu.matrix import Matrix
from kentroid.backends.cpu.thread_pool import ThreadPool
from kentroid.backends.validation import create_range_error
from kentroid.core.types import Labels
from kentroid.kernels.nearest.buffers import AssignmentCache
from kentroid.kernels.nearest.quantized_filter import INT8_FILTER
from kentroid.kernels.nearest.top_n import GROUPS_PER_RESULT, TopBuffers, find_top_centers
from kentroid.kernels.row_formats import Array
from kentroid.kernels.simd.layout import LANE_COUNT, allocate_aligned_zeros, round_up

_MIN_GROUP_COUNT = 8
_MIN_INT8_CENTERS_PER_RESULT = 24  # With fewer, the additional refinements cost more than int8 saves.
_EMPTY_CACHE = AssignmentCache(
    labels=np.empty(0, np.int32),
    bounds=np.empty(0, np.float32),
    quantized_rows=np.empty((0, 0), np.int32),
    group_bounds=np.empty((0, 0), np.int32),
    weights=np.empty(0),
    partial_sums=NO_PARTIAL_SUMS,
    chunk_size=0,
)


class _FilterTooCoarseError(Exception):
    """A filter left so many candidates that a finer one is faster."""


def compute_top_centers(matrix: Matrix, centers: Array, count: int, thread_pool: ThreadPool) -> tuple[Array, Labels]:
    """Return the Euclidean distances and the indices of each row's `count` nearest `centers`, which may be float32."""
    distances = np.empty((matrix.row_count, count), matrix.precision)
    labels = np.empty((matrix.row_count, count), np.int32)
    *coarse_dtypes, finest_dtype = (
        filter_dtype
        for filter_dtype in select_filter_dtypes(matrix, len(centers), keep_bounds=False)
        if filter_dtype is not INT8_FILTER or len(centers) >= _MIN_INT8_CENTERS_PER_RESULT * count
    )
    for filter_dtype in coarse_dtypes:
        try:
            _run_pass(matrix, centers, filter_dtype, thread_pool, distances, labels, is_finest_filter=False)
        except _FilterTooCoarseError:
            continue
        return distances, labels
    _run_pass(matrix, centers, finest_dtype, thread_pool, distances, labels, is_finest_filter=True)
    return distances, labels


def _run_pass(
    matrix: Matrix,
    centers: Array,
    filter_dtype: Any,
    thread_pool: ThreadPool,
    distances: Array,
    labels: Labels,
    *,
    is_finest_filter: bool,
) -> None:
    """Fill `distances` and `labels` with one filter."""
    k = len(centers)
    count = labels.shape[1]
    distance_filter = DistanceFilter(
        matrix, centers.astype(np.float64, copy=False), filter_dtype, thread_pool, keep_bounds=False
    )
    max_refinements_per_row = np.inf if is_finest_filter else 2 * count + distance_filter.max_refinements_per_row

    def process_tiles(first_tile: int, tile_stop: int) -> None:
        start = first_tile * LANE_COUNT
        stop = min(tile_stop * LANE_COUNT, matrix.row_count)
        refinement_count = find_top_centers(
            matrix.kernel_rows,
            centers,
            distance_filter.packed_centers,
            distance_filter.get_scratch(),
            _EMPTY_CACHE,
            _allocate_buffers(k, count),
            start,
            stop,
            distances,
            labels,
        )
        if refinement_count < 0:
            raise create_range_error(matrix, centers)
        if refinement_count > (stop - start) * max_refinements_per_row:
            raise _FilterTooCoarseError

    seconds_per_refinement = 2e-8 + 1.2e-10 * matrix.value_count / matrix.row_count
    estimated_seconds = matrix.row_count * (distance_filter.seconds_per_row + count * seconds_per_refinement)
    thread_pool.map_ranges(process_tiles, round_up(matrix.row_count) // LANE_COUNT, estimated_seconds)


def _allocate_buffers(k: int, count: int) -> TopBuffers:
    group_count = min(k, max(GROUPS_PER_RESULT * count, _MIN_GROUP_COUNT))
    groups = allocate_aligned_zeros((3, group_count, LANE_COUNT), np.int32)
    return TopBuffers(
        group_scores=groups[0].view(np.float32),
        group_labels=groups[1],
        group_keys=groups[2],
        squared_distances=np.empty((LANE_COUNT, count)),
        last_refined_rows=np.full(k, -1, np.int64),
    )
