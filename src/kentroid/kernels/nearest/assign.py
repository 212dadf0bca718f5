"""The kernels of the assignment step: packing the centers, and the pass that prunes, filters and refines the rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from kentroid.kernels.cluster_sums import accumulate_rows
from kentroid.kernels.jit import inlined, kernel, overload_by_type
from kentroid.kernels.nearest.active_rows import (
    ACTIVE_LIST_CAPACITY,
    collect_active_rows,
    pad_row_list,
    prune_static_rows,
    sort_by_label,
)
from kentroid.kernels.nearest.bounds import MAX_SCORE, ROUND_DOWN, ROUND_UP, compute_margins, find_ambiguous_lanes
from kentroid.kernels.nearest.buffers import AssignmentCache, ScratchBuffers
from kentroid.kernels.nearest.float_filter import (
    filter_float32_tile,
    filter_row_by_row,
    pack_float32_centers,
    pack_float64_centers,
)
from kentroid.kernels.nearest.packed_centers import PackedCenters, accumulate_shifts, move_center_range
from kentroid.kernels.nearest.quantized_filter import filter_quantized_tile, pack_quantized_centers
from kentroid.kernels.nearest.refine import refine_label
from kentroid.kernels.row_formats import Array, Matrix, prefetch_row
from kentroid.kernels.simd.layout import LANE_COUNT
from kentroid.kernels.simd.memory import allocate_on_stack, load_unchecked, load_vector, store_unchecked, store_vector
from kentroid.kernels.simd.permute import look_up_values
from kentroid.kernels.simd.tiles import PREFETCH_DISTANCE
from kentroid.kernels.simd.vector import (
    Vector,
    count_trailing_zeros,
    extract_lane,
    get_lane_indices,
    minimum,
    sqrt,
    to_bitmask,
    where,
)
from kentroid.kernels.work_queue import COMPLETED_COUNT, FIRST_USER_SLOT, dequeue_chunk, enqueue_chunks, fetch_and_add

# Slots of the work queue. Before a pass, the caller sets the first two and zeroes the others.
IS_FIRST_PASS = FIRST_USER_SLOT
MAX_REFINEMENTS = FIRST_USER_SLOT + 1  # The limit on `REFINEMENT_COUNT`, or 0 for no limit.
MOVED_COUNT = FIRST_USER_SLOT + 2  # Rows whose label changed.
FILTERED_COUNT = FIRST_USER_SLOT + 3  # Rows that were not pruned.
REFINEMENT_COUNT = FIRST_USER_SLOT + 4  # Distances that were computed in float64.
ERROR_CODE = FIRST_USER_SLOT + 5  # Nonzero if the pass was aborted.

# Error codes
NOT_FINITE = 1  # A distance is NaN or infinite.
TOO_COARSE = 2  # The filter exceeded `MAX_REFINEMENTS`.

_UPDATE_BUFFER_SIZE = 4 * ACTIVE_LIST_CAPACITY  # Two updates of the cluster sums for each row.


def _select_packer(*argument_types: Any) -> Callable[..., Any]:
    filter_type = argument_types[0][0]
    if isinstance(filter_type, types.Integer):
        return pack_quantized_centers
    return pack_float32_centers if filter_type == types.float32 else pack_float64_centers


def _select_filter(*argument_types: Any) -> Callable[..., Any]:
    is_dense = isinstance(argument_types[0], types.Array)
    filter_type = argument_types[4][0]
    if isinstance(filter_type, types.Integer):
        return filter_quantized_tile
    return filter_float32_tile if is_dense and filter_type == types.float32 else filter_row_by_row


# Packs one tile of centers for the filter that `packed.filter_dtype` selects, and returns their score offsets.
_pack_center_tile = overload_by_type(_select_packer)

# Scores the rows `base_row + active_rows[position : position + 16]` against all centers, and returns a `FilterResult`.
filter_tile = overload_by_type(_select_filter)


@kernel
def pack_centers(
    packed: PackedCenters, scratch: ScratchBuffers, new_centers: Array, tile_start: int, tile_stop: int
) -> float:
    """Update a range of tiles to `new_centers`, repack those that changed, and return the sum of the squared shifts.

    If `new_centers` is empty, pack every tile in the range from `packed.centers`. If the range covers all tiles and a
    center moved, this also calls `accumulate_shifts`. Otherwise the caller must do so, after the last range.
    """
    center_count = packed.centers.shape[0]
    center_indices = allocate_on_stack(ACTIVE_LIST_CAPACITY, np.int32)
    total_squared_shift = 0.0
    for tile in range(tile_start, tile_stop):
        first_center = tile * LANE_COUNT
        tile_shift = 1.0  # Any nonzero value causes packing.
        if new_centers.size:
            center_stop = min(first_center + LANE_COUNT, center_count)
            tile_shift = move_center_range(
                packed.centers, new_centers, packed.squared_shifts, first_center, center_stop
            )
            total_squared_shift += tile_shift
        if tile_shift != 0.0:
            for offset in range(0, LANE_COUNT + PREFETCH_DISTANCE, LANE_COUNT):
                indices = minimum(get_lane_indices() + (first_center + offset), center_count - 1)
                store_vector(center_indices, offset, indices)
            score_offsets = _pack_center_tile(packed, scratch, center_indices, first_center)
            is_center = get_lane_indices() < center_count - first_center
            store_vector(packed.score_offsets, first_center, where(is_center, score_offsets, MAX_SCORE))
    if total_squared_shift != 0.0 and (tile_stop - tile_start) * LANE_COUNT >= center_count:
        accumulate_shifts(packed)
    return total_squared_shift


@inlined
def collect_candidates(
    scratch: ScratchBuffers, center_count: int, score_thresholds: Vector, ambiguous_lanes: int, candidate_counts: Array
) -> None:
    """For each ambiguous lane, list in `scratch.candidates[lane]` the centers that are not above its threshold."""
    union_start = LANE_COUNT * (center_count + 1)
    union_size = 0
    for center in range(center_count):
        lanes = ~to_bitmask(score_thresholds < load_vector(scratch.scores, center * LANE_COUNT)) & ambiguous_lanes
        store_unchecked(scratch.candidates, union_start + union_size, center)
        store_unchecked(scratch.candidate_masks, union_size, lanes)
        union_size += lanes != 0
    store_vector(candidate_counts, 0, get_lane_indices() * 0)
    for index in range(union_size):
        lanes = load_unchecked(scratch.candidate_masks, index)
        while lanes:
            lane = count_trailing_zeros(lanes)
            lanes &= lanes - 1
            list_end = lane * (center_count + 1) + load_unchecked(candidate_counts, lane)
            store_unchecked(scratch.candidates, list_end, load_unchecked(scratch.candidates, union_start + index))
            store_unchecked(candidate_counts, lane, load_unchecked(candidate_counts, lane) + 1)


@inlined
def _refine_tile(
    rows: Matrix,
    packed: PackedCenters,
    scratch: ScratchBuffers,
    base_row: int,
    active_rows: Array,
    position: int,
    ambiguous_lanes: int,
    score_thresholds: Vector,
    excluded_distances: Vector,
    new_labels: Array,
    new_bounds: Array,
) -> int:
    """Refine the ambiguous rows of a tile, and overwrite their `new_labels` and `new_bounds`.

    `excluded_distances` are lower bounds on the distances to the centers above `score_thresholds`. Returns the number
    of distances computed, or -1 if one is not finite.
    """
    center_count = packed.centers.shape[0]
    candidate_counts = allocate_on_stack(LANE_COUNT, np.int32)
    refinement_count = 0
    prefetch_lanes = ambiguous_lanes
    while prefetch_lanes:
        prefetch_row(rows, base_row + load_unchecked(active_rows, position + count_trailing_zeros(prefetch_lanes)))
        prefetch_lanes &= prefetch_lanes - 1
    collect_candidates(scratch, center_count, score_thresholds, ambiguous_lanes, candidate_counts)
    while ambiguous_lanes:
        lane = count_trailing_zeros(ambiguous_lanes)
        ambiguous_lanes &= ambiguous_lanes - 1
        row = base_row + load_unchecked(active_rows, position + lane)
        list_start = lane * (center_count + 1)
        candidate_count = load_unchecked(candidate_counts, lane)
        label, nearest_squared, second_squared = refine_label(
            rows, row, packed.centers, packed.squared_norms, scratch.candidates, list_start, candidate_count
        )
        if label < 0:
            return -1
        second_distance = math.sqrt(second_squared) * packed.scale
        excluded_distance = extract_lane(excluded_distances, lane)
        second_distance = excluded_distance if excluded_distance < second_distance else second_distance
        margin = second_distance * ROUND_DOWN - math.sqrt(nearest_squared) * packed.scale * ROUND_UP
        store_unchecked(new_labels, position + lane, label)
        bound = (margin + load_unchecked(packed.margin_decay, label)) * ROUND_DOWN if margin < MAX_SCORE else 0.0
        store_unchecked(new_bounds, position + lane, bound)
        refinement_count += candidate_count
    return refinement_count


@inlined
def _store_batch(
    cache: AssignmentCache,
    base_row: int,
    active_rows: Array,
    count: int,
    is_first_pass: bool,
    new_labels: Array,
    new_bounds: Array,
    updates: Array,
) -> int:
    """Store a batch's labels and bounds in `cache`, list the `updates` of the cluster sums, and return their number.

    In the first pass, each row is one addition. In later passes, each changed label is an addition and a removal.
    """
    if is_first_pass:
        for position in range(0, count, LANE_COUNT):
            store_vector(cache.labels, base_row + position, load_vector(new_labels, position))
            if cache.bounds.size:
                store_vector(cache.bounds, base_row + position, load_vector(new_bounds, position))
        for position in range(count if cache.partial_sums.size else 0):
            store_unchecked(updates, 2 * position, position)
            store_unchecked(updates, 2 * position + 1, 2 * load_unchecked(new_labels, position))
        return count

    # The first loop is branchless. It leaves the position of each moved row where the second loop writes its updates.
    moved_count = 0
    for position in range(count):
        row = base_row + load_unchecked(active_rows, position)
        store_unchecked(cache.bounds, row, load_unchecked(new_bounds, position))
        store_unchecked(updates, 4 * moved_count, position)
        moved_count += load_unchecked(new_labels, position) != load_unchecked(cache.labels, row)
    for move in range(moved_count):
        position = load_unchecked(updates, 4 * move)
        row_offset = load_unchecked(active_rows, position)
        label = load_unchecked(new_labels, position)
        store_unchecked(updates, 4 * move, row_offset)
        store_unchecked(updates, 4 * move + 1, 2 * label)
        store_unchecked(updates, 4 * move + 2, row_offset)
        store_unchecked(updates, 4 * move + 3, 2 * load_unchecked(cache.labels, base_row + row_offset) + 1)
        store_unchecked(cache.labels, base_row + row_offset, label)
    return 2 * moved_count


@kernel
def assign_labels(
    rows: Matrix,
    packed: PackedCenters,
    scratch: ScratchBuffers,
    cache: AssignmentCache,
    queue: Array,
    chunk_start: int,
    chunk_stop: int,
) -> None:
    """Assign the active rows of some chunks to their nearest centers, and update the bounds and sums in `cache`.

    The main thread passes the range of chunks, and returns when all are completed. Workers pass an empty range, and
    take chunks from `queue`. Counts and errors are reported in the slots of `queue`.
    """
    active_rows = allocate_on_stack(ACTIVE_LIST_CAPACITY, np.int32)
    updates = allocate_on_stack(_UPDATE_BUFFER_SIZE, np.int32)
    new_labels = allocate_on_stack(ACTIVE_LIST_CAPACITY, np.int32)
    new_bounds = allocate_on_stack(ACTIVE_LIST_CAPACITY, np.float32)
    is_main_thread = chunk_start < chunk_stop
    if is_main_thread:
        enqueue_chunks(queue, chunk_start, chunk_stop)
    chunk = dequeue_chunk(queue, is_main_thread)
    while chunk >= 0:
        is_first_pass = load_unchecked(queue, IS_FIRST_PASS) != 0
        moved_count = 0
        filtered_count = 0
        base_row = chunk * cache.chunk_size
        stop = min((chunk + 1) * cache.chunk_size, rows.shape[0])
        while base_row < stop and not load_unchecked(queue, ERROR_CODE):
            # Prune. `new_labels` and `updates` are not in use yet, and serve as temporary buffers.
            active_count, next_base_row = collect_active_rows(
                cache, base_row, stop, packed.margin_decay, is_first_pass, active_rows
            )
            if cache.group_bounds.size and not is_first_pass:
                if packed.moved_center_count[0]:
                    active_count = prune_static_rows(
                        packed, base_row, active_rows, active_count, scratch, cache, new_labels
                    )
                sort_by_label(cache.labels, base_row, active_rows, active_count, scratch.candidate_masks, updates)
            refinement_count = 0
            pad_row_list(active_rows, active_count)

            # Filter and refine, one tile at a time.
            for position in range(0, active_count, LANE_COUNT):
                labels, (nearest_upper, others_lower, score_thresholds, excluded_lower) = filter_tile(
                    rows, base_row, active_rows, position, packed, scratch, cache, is_first_pass
                )
                labels = minimum(labels, packed.centers.shape[0] - 1)
                excluded_distances = sqrt(excluded_lower)
                margins = compute_margins(nearest_upper, others_lower)
                row_count = min(LANE_COUNT, active_count - position)
                store_vector(new_labels, position, labels)
                store_vector(new_bounds, position, (margins + look_up_values(packed.margin_decay, labels)) * ROUND_DOWN)
                ambiguous_lanes = find_ambiguous_lanes(margins) & ((1 << row_count) - 1)
                if ambiguous_lanes:
                    distance_count = _refine_tile(
                        rows,
                        packed,
                        scratch,
                        base_row,
                        active_rows,
                        position,
                        ambiguous_lanes,
                        score_thresholds,
                        excluded_distances,
                        new_labels,
                        new_bounds,
                    )
                    refinement_count += distance_count
                    if distance_count < 0:
                        store_unchecked(queue, ERROR_CODE, NOT_FINITE)
                        active_count = 0
                        break

            update_count = _store_batch(
                cache, base_row, active_rows, active_count, is_first_pass, new_labels, new_bounds, updates
            )
            moved_count += update_count if is_first_pass else update_count >> 1
            if cache.partial_sums.size:
                accumulate_rows(rows, cache.weights, cache.partial_sums, chunk, base_row, updates, update_count)

            # A first pass aborts early if it uses its refinements about twice as fast as it advances through the rows.
            limit = load_unchecked(queue, MAX_REFINEMENTS) * (
                min(1.0, 0.03 + 2.0 * next_base_row / rows.shape[0]) if is_first_pass else 1.0
            )
            if refinement_count:
                total_refinements = fetch_and_add(queue, REFINEMENT_COUNT, refinement_count) + refinement_count
                if total_refinements > limit > 0:
                    store_unchecked(queue, ERROR_CODE, TOO_COARSE)
            filtered_count += active_count
            base_row = next_base_row
        fetch_and_add(queue, MOVED_COUNT, moved_count)
        fetch_and_add(queue, FILTERED_COUNT, filtered_count)
        fetch_and_add(queue, COMPLETED_COUNT, 1)
        chunk = dequeue_chunk(queue, is_main_thread)
