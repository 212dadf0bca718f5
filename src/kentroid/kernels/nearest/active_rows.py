"""Pruning: the list of the rows that a pass must filter.

Each row has one bound, a variant of Hamerly's ("Making k-means even faster", 2010): its margin plus the `margin_decay`
of its cluster, both as of the pass that last filtered it. The row is active when `margin_decay` has reached that sum.

`active_rows` is an int32 list of row indices relative to `base_row`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from kentroid.kernels.jit import inlined, overload_by_type
from kentroid.kernels.nearest.buffers import AssignmentCache, ScratchBuffers
from kentroid.kernels.nearest.packed_centers import PackedCenters
from kentroid.kernels.nearest.quantized_filter import find_unchanged_lanes
from kentroid.kernels.row_formats import Array
from kentroid.kernels.simd.layout import LANE_COUNT
from kentroid.kernels.simd.memory import load_unchecked, load_vector, store_unchecked, store_vector
from kentroid.kernels.simd.permute import append_lane_indices, look_up_values
from kentroid.kernels.simd.tiles import PREFETCH_DISTANCE
from kentroid.kernels.simd.vector import count_trailing_zeros, get_lane_indices, splat

_BATCH_SIZE = 2048  # A batch ends with the first vector of rows that brings the list to this length.
ACTIVE_LIST_CAPACITY = _BATCH_SIZE + 3 * LANE_COUNT + PREFETCH_DISTANCE


@inlined
def collect_active_rows(
    cache: AssignmentCache, base_row: int, stop: int, margin_decay: Array, is_first_pass: bool, active_rows: Array
) -> tuple[int, int]:
    """List one batch of the active rows from `base_row` to `stop`. In the first pass, every row is active.

    Returns their number, and the row at which the next batch starts.
    """
    count = 0
    first_row = base_row
    while first_row < stop and count < _BATCH_SIZE and first_row - base_row < 2**30:  # The offsets must fit in int32.
        if is_first_pass:
            store_vector(active_rows, count, get_lane_indices() + count)
            count += LANE_COUNT
        else:
            bounds = load_vector(cache.bounds, first_row)
            is_active = bounds <= look_up_values(margin_decay, load_vector(cache.labels, first_row))
            count = append_lane_indices(active_rows, count, is_active, first_row - base_row)
        first_row += LANE_COUNT
    while count and base_row + load_unchecked(active_rows, count - 1) >= stop:
        count -= 1
    return count, first_row


@inlined
def pad_row_list(row_offsets: Array, count: int) -> None:
    """Repeat the last element of `row_offsets[:count]`, to fill the last tile and the prefetch distance after it."""
    padding = splat(np.int32(load_unchecked(row_offsets, count - 1) if count else 0))
    for offset in range(0, LANE_COUNT + PREFETCH_DISTANCE, LANE_COUNT):
        store_vector(row_offsets, count + offset, padding)


@inlined
def sort_by_label(
    labels: Array, base_row: int, active_rows: Array, count: int, bucket_starts: Array, unsorted_rows: Array
) -> None:
    """Counting-sort `active_rows[:count]` by label, so that the rows of a tile can skip the same groups of centers.

    `bucket_starts`, of size k + 1, and `unsorted_rows` are temporary buffers.
    """
    for label in range(bucket_starts.size):
        store_unchecked(bucket_starts, label, 0)
    for position in range(count):
        next_label = load_unchecked(labels, base_row + load_unchecked(active_rows, position)) + 1
        store_unchecked(bucket_starts, next_label, load_unchecked(bucket_starts, next_label) + 1)
        store_unchecked(unsorted_rows, position, load_unchecked(active_rows, position))
    for label in range(1, bucket_starts.size):
        bucket_start = load_unchecked(bucket_starts, label) + load_unchecked(bucket_starts, label - 1)
        store_unchecked(bucket_starts, label, bucket_start)
    for position in range(count):
        row_offset = load_unchecked(unsorted_rows, position)
        label = load_unchecked(labels, base_row + row_offset)
        store_unchecked(active_rows, load_unchecked(bucket_starts, label), row_offset)
        store_unchecked(bucket_starts, label, load_unchecked(bucket_starts, label) + 1)


def _prune_with_quantized_filter(
    packed: PackedCenters,
    base_row: int,
    active_rows: Array,
    count: int,
    scratch: ScratchBuffers,
    cache: AssignmentCache,
    static_rows: Array,
) -> int:
    # Branchless partition: each row is written to both lists, and only one of the counts advances.
    active_count = 0
    static_count = 0
    for position in range(count):
        row_offset = load_unchecked(active_rows, position)
        label = load_unchecked(cache.labels, base_row + row_offset)
        has_moved = load_unchecked(packed.squared_shifts, label) != 0.0
        store_unchecked(active_rows, active_count, row_offset)
        store_unchecked(static_rows, static_count, row_offset)
        active_count = active_count + has_moved
        static_count = static_count + 1 - has_moved
    pad_row_list(static_rows, static_count)
    for position in range(0, static_count, LANE_COUNT):
        unchanged_lanes = find_unchanged_lanes(base_row, static_rows, position, packed, scratch, cache)
        active_lanes = ~unchanged_lanes & ((1 << min(LANE_COUNT, static_count - position)) - 1)
        while active_lanes:
            row_offset = load_unchecked(static_rows, position + count_trailing_zeros(active_lanes))
            store_unchecked(active_rows, active_count, row_offset)
            active_count += 1
            active_lanes &= active_lanes - 1
    return active_count


def _keep_all_rows(
    packed: PackedCenters,
    base_row: int,
    active_rows: Array,
    count: int,
    scratch: ScratchBuffers,
    cache: AssignmentCache,
    static_rows: Array,
) -> int:
    return count


def _select_static_pruning(*argument_types: Any) -> Callable[..., Any]:
    filter_type = argument_types[0][0]
    return _prune_with_quantized_filter if isinstance(filter_type, types.Integer) else _keep_all_rows


# Removes from `active_rows[:count]` the rows whose center is static and is provably nearer than every center that
# moved, and returns the new count. Their bounds are not updated, so they are active again in the next pass.
# `static_rows` is a temporary buffer. With a float filter, no row is removed.
prune_static_rows = overload_by_type(_select_static_pruning)
