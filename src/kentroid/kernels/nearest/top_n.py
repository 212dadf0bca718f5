"""The exact nearest `n_centers` centers of each row, by filtering and refinement.

The filter scores 16 rows against all centers. The centers are divided into interleaved groups, and the best centers of
the `n_centers` best groups are refined first. The largest of their distances bounds that of the last result, so only
the few other centers whose scores are within that bound are refined too (Seidl and Kriegel, "Optimal multi-step
k-nearest neighbor search", 1998).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from kentroid.kernels.compensated import DISTANCE_RELATIVE_ERROR, compute_squared_distance
from kentroid.kernels.jit import inlined, kernel, overload_by_type, subroutine
from kentroid.kernels.nearest.assign import collect_candidates, filter_tile
from kentroid.kernels.nearest.bounds import ROUND_UP, UNDERFLOW_ERROR
from kentroid.kernels.nearest.buffers import AssignmentCache, ScratchBuffers
from kentroid.kernels.nearest.packed_centers import PackedCenters
from kentroid.kernels.nearest.refine import is_strictly_nearer
from kentroid.kernels.row_formats import Array, Matrix, prefetch_row
from kentroid.kernels.simd.layout import LANE_COUNT
from kentroid.kernels.simd.memory import allocate_on_stack, load_unchecked, load_vector, store_unchecked, store_vector
from kentroid.kernels.simd.tiles import PREFETCH_DISTANCE
from kentroid.kernels.simd.vector import (
    Vector,
    absolute,
    as_float64,
    bitcast,
    fma,
    get_lane_indices,
    maximum,
    minimum,
    reduce_sum,
    splat,
    where,
)

GROUPS_PER_RESULT = 3  # With this many groups, about 1.2 centers are refined for each result.
_ROW_LIST_SIZE = LANE_COUNT + PREFETCH_DISTANCE
_PREFETCH_CANDIDATE_COUNT = 2
_SWEEP_LENGTH = 16  # The centers of one group that are visited together, so that the scores are read almost in order.


class TopBuffers(NamedTuple):
    """The temporary buffers of one thread, for one tile of 16 rows."""

    group_scores: Array  # (groups, 16) float32: the best score of each group; `n_centers <= groups <= k`
    group_labels: Array  # (groups, 16) int32: the center that has that score
    group_keys: Array  # (groups, 16) int32: sort keys, with the group index in the low bits
    squared_distances: Array  # (16, n_centers) float64: the sorted results of each row
    last_refined_rows: Array  # (k,) int64: the last row that refined each center; initially -1


@inlined
def _find_group_minima(scores: Array, center_count: int, buffers: TopBuffers) -> None:
    """Write the best score and center of each group. Center c belongs to group `c % groups`."""
    group_count = buffers.group_scores.shape[0]
    for group in range(group_count):
        store_vector(buffers.group_scores, group * LANE_COUNT, load_vector(scores, group * LANE_COUNT))
        store_vector(buffers.group_labels, group * LANE_COUNT, get_lane_indices() * 0 + group)
    for sweep_start in range(group_count, center_count, _SWEEP_LENGTH * group_count):
        sweep_stop = min(sweep_start + _SWEEP_LENGTH * group_count, center_count)
        for group in range(group_count):
            best_scores = load_vector(buffers.group_scores, group * LANE_COUNT)
            labels = load_vector(buffers.group_labels, group * LANE_COUNT)
            center = sweep_start + group
            while center < sweep_stop:
                center_scores = load_vector(scores, center * LANE_COUNT)
                labels = where(center_scores < best_scores, center, labels)
                best_scores = minimum(center_scores, best_scores)
                center += group_count
            store_vector(buffers.group_scores, group * LANE_COUNT, best_scores)
            store_vector(buffers.group_labels, group * LANE_COUNT, labels)


@inlined
def _sort_groups(buffers: TopBuffers) -> int:
    """Sort each lane's groups approximately by score into `group_keys`, and return the bitmask of a key's group.

    This is Batcher's merge exchange (Knuth, Algorithm 5.2.2M), a sorting network for any number of keys.
    """
    keys = buffers.group_keys
    group_count = keys.shape[0]
    index_range = 1
    best_scores = load_vector(buffers.group_scores, 0)
    for group in range(group_count):
        best_scores = minimum(load_vector(buffers.group_scores, group * LANE_COUNT), best_scores)
        index_range <<= group >= index_range
    for group in range(group_count):
        # Non-negative floats have the order of their bit patterns.
        bits = bitcast(load_vector(buffers.group_scores, group * LANE_COUNT) - best_scores)
        store_vector(keys, group * LANE_COUNT, (bits & -index_range) + group)

    run_length = index_range >> 1
    while run_length:
        merge_length = index_range >> 1
        first_run = 0
        stride = run_length
        while stride:
            for rank in range(group_count >> 1):
                low = 2 * rank - (rank & (run_length - 1)) + first_run
                if low + stride >= group_count:
                    break
                low_keys = load_vector(keys, low * LANE_COUNT)
                high_keys = load_vector(keys, (low + stride) * LANE_COUNT)
                store_vector(keys, low * LANE_COUNT, minimum(low_keys, high_keys))
                store_vector(keys, (low + stride) * LANE_COUNT, maximum(low_keys, high_keys))
            stride = merge_length - run_length
            merge_length >>= 1
            first_run = run_length
        run_length >>= 1
    return index_range - 1


def _compare_in_float32(rows: Array, row: int, centers: Array, center: int, squared_limit: float) -> bool:
    feature_count = rows.shape[1]
    even_sums = splat(np.float32(0.0))
    odd_sums = even_sums
    for column in range(0, feature_count - (LANE_COUNT - 1), LANE_COUNT):  # Omitting the last columns keeps a bound.
        values = load_vector(rows, row * feature_count + column)
        differences = values - load_vector(centers, center * feature_count + column)
        even_sums, odd_sums = odd_sums, fma(differences, differences, even_sums)
    relative_error = (feature_count / LANE_COUNT + 16) * 2.0**-23
    return squared_limit < reduce_sum(even_sums + odd_sums) * (1.0 - relative_error) - UNDERFLOW_ERROR < np.inf


def _skip_comparison(rows: Matrix, row: int, centers: Array, center: int, squared_limit: float) -> bool:
    return False


def _select_comparison(*argument_types: Any) -> Callable[..., bool]:
    is_float32 = all(getattr(argument_types[index], "dtype", None) == types.float32 for index in (0, 2))
    return _compare_in_float32 if is_float32 else _skip_comparison


# Returns whether a test that is several times faster than refinement proves that a squared distance exceeds a limit.
_is_beyond_limit = overload_by_type(_select_comparison)


@subroutine
def _insert_candidates(
    rows: Matrix,
    row: int,
    centers: Array,
    squared_norms: Array,
    candidates: Array,
    start: int,
    stop: int,
    result_count: int,
    squared_distances: Array,
    lane: int,
    labels: Array,
) -> bool:
    """Insert `candidates[start:stop]` into the `result_count` sorted results in `labels[row]`, dropping any excess.

    Returns whether all distances are finite.
    """
    capacity = labels.shape[1]
    first_label = row * capacity
    first_distance = lane * capacity
    for index in range(start, stop):
        candidate = load_unchecked(candidates, index)
        prefetch_row(centers, load_unchecked(candidates, min(index + _PREFETCH_CANDIDATE_COUNT, stop - 1)))
        squared_limit = load_unchecked(squared_distances, first_distance + capacity - 1)
        if result_count == capacity and _is_beyond_limit(rows, row, centers, candidate, squared_limit):
            continue
        squared_distance = compute_squared_distance(rows, row, centers, candidate, squared_norms)
        if not squared_distance < np.inf:
            return False
        tolerance = 4.0 * DISTANCE_RELATIVE_ERROR * squared_distance
        position = result_count
        while position > 0:
            other_distance = load_unchecked(squared_distances, first_distance + position - 1)
            if other_distance < squared_distance - tolerance:
                break
            other = load_unchecked(labels, first_label + position - 1)
            if other_distance <= squared_distance + tolerance:
                high = max(candidate, other)
                low = min(candidate, other)
                nearer = high if is_strictly_nearer(rows, row, centers, squared_norms, high, low) else low
                if nearer == other:
                    break
            if position < capacity:
                store_unchecked(squared_distances, first_distance + position, other_distance)
                store_unchecked(labels, first_label + position, other)
            position -= 1
        if position < capacity:
            store_unchecked(squared_distances, first_distance + position, squared_distance)
            store_unchecked(labels, first_label + position, candidate)
        result_count += result_count < capacity
    return True


@inlined
def _raise_thresholds(thresholds: Vector, nearest_upper: Vector, squared_limits: Vector, feature_count: int) -> Vector:
    """Convert the score thresholds of a `FilterResult` to those for the larger scaled distances `squared_limits`.

    Each filter's threshold is affine in the squared distance. `slope` exceeds its slope by more than the rounding.
    """
    slope = 1.0 + (feature_count + 16) * 2.0**-21
    increases = maximum(squared_limits * ROUND_UP - as_float64(nearest_upper), 0.0)
    return fma(increases, slope, as_float64(thresholds)) + as_float64(absolute(thresholds)) * 2.0**-22


@kernel
def find_top_centers(
    rows: Matrix,
    centers: Array,
    packed: PackedCenters,
    scratch: ScratchBuffers,
    empty_cache: AssignmentCache,
    buffers: TopBuffers,
    start: int,
    stop: int,
    distances: Array,
    labels: Array,
) -> int:
    """Write the nearest centers of `rows[start:stop]` to `labels` (n, n_centers), and their `distances`.

    `centers` equals `packed.centers`, but can be float32. Ties go to the lowest index. Returns the number of distances
    computed, or -1 if one is not finite.
    """
    center_count, feature_count = centers.shape
    result_count = labels.shape[1]
    row_offsets = allocate_on_stack(_ROW_LIST_SIZE, np.int32)
    candidate_counts = allocate_on_stack(LANE_COUNT, np.int32)
    squared_limits = allocate_on_stack(LANE_COUNT, np.float64)
    thresholds = allocate_on_stack(LANE_COUNT, np.float32)
    candidates = scratch.candidates
    norms = packed.squared_norms
    results = buffers.squared_distances
    refinement_count = 0
    for base_row in range(start, stop, LANE_COUNT):
        row_count = min(LANE_COUNT, stop - base_row)
        for offset in range(0, _ROW_LIST_SIZE, LANE_COUNT):
            store_vector(row_offsets, offset, minimum(get_lane_indices() + offset, stop - 1 - base_row))
        bounds = filter_tile(rows, base_row, row_offsets, 0, packed, scratch, empty_cache, True)[1]

        # Refine the best center of each of the best groups.
        _find_group_minima(scratch.scores, center_count, buffers)
        group_mask = _sort_groups(buffers)
        store_vector(squared_limits, 0, get_lane_indices() * 0)
        for lane in range(row_count):
            for rank in range(result_count):
                group = load_unchecked(buffers.group_keys, rank * LANE_COUNT + lane) & group_mask
                store_unchecked(candidates, rank, load_unchecked(buffers.group_labels, group * LANE_COUNT + lane))
            row = base_row + lane
            if not _insert_candidates(rows, row, centers, norms, candidates, 0, result_count, 0, results, lane, labels):
                return -1
            squared_limit = load_unchecked(results, (lane + 1) * result_count - 1)
            store_unchecked(squared_limits, lane, squared_limit * packed.scale * packed.scale)

        # Refine the other centers that can be as near as the last of those.
        store_vector(
            thresholds, 0, _raise_thresholds(bounds[2], bounds[0], load_vector(squared_limits, 0), feature_count)
        )
        collect_candidates(scratch, center_count, load_vector(thresholds, 0), (1 << row_count) - 1, candidate_counts)
        for lane in range(row_count):
            row = base_row + lane
            for index in range(row * result_count, (row + 1) * result_count):
                store_unchecked(buffers.last_refined_rows, load_unchecked(labels, index), row)
            list_start = lane * (center_count + 1)
            list_stop = list_start
            for index in range(list_start, list_start + load_unchecked(candidate_counts, lane)):
                candidate = load_unchecked(candidates, index)
                store_unchecked(candidates, list_stop, candidate)
                list_stop += load_unchecked(buffers.last_refined_rows, candidate) != row
            if not _insert_candidates(
                rows, row, centers, norms, candidates, list_start, list_stop, result_count, results, lane, labels
            ):
                return -1
            refinement_count += result_count + list_stop - list_start

            # The order of near-ties is exact, so their rounded distances could otherwise decrease.
            squared_distance = 0.0
            for rank in range(result_count):
                squared_distance = max(squared_distance, load_unchecked(results, lane * result_count + rank))
                store_unchecked(distances, row * result_count + rank, math.sqrt(squared_distance))
    return refinement_count
