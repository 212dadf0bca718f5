"""The centers in the layout of a filter, and the cumulative shifts that keep distance bounds valid as they move."""

import math
from typing import Any, NamedTuple

from kentroid.kernels.jit import inlined, kernel, subroutine
from kentroid.kernels.nearest.bounds import ROUND_UP
from kentroid.kernels.row_formats import Array
from kentroid.kernels.simd.layout import HALF_LANE_COUNT, LANE_COUNT
from kentroid.kernels.simd.memory import load_half, load_half_masked, load_unchecked, store_unchecked, store_vector
from kentroid.kernels.simd.vector import fma, reduce_sum, to_bitmask

_ALL_HALF_LANES = (1 << HALF_LANE_COUNT) - 1


class PackedCenters(NamedTuple):
    """The centers, prepared for one filter. Filters transform rows and centers to `(x - origin) * scale`.

    There is a slot for each of the k padded centers. If groups of centers are pruned, extra slots follow, which hold
    copies of the centers that moved in the last update. Slot s is lane `s % 16` of tile `s // 16`.
    """

    filter_dtype: Any  # A scalar whose type selects the filter. For int16 and int8, the largest quantized magnitude.
    centers: Array  # (k, d) float64, as of the last update
    squared_norms: Array  # (k, 2) float64; empty for dense rows
    origin: Array  # (d padded,) float64
    scale: float
    tiles: Array  # (slots / 16, columns or words, 16), in the format of the filter
    score_offsets: Array  # (slots,) float32: the scaled squared norms, and `MAX_SCORE` in the padding
    score_coefficients: Array  # (3, slots) float32, for the quantized filter
    dot_offsets: Array  # (slots,) int32, for the quantized filter: the correction for the zero point of int8 rows
    squared_shifts: Array  # (k,) float64: the squared distance that each center moved in the last update
    margin_decay: Array  # (k padded,) float32: bounds the total decrease of the margin of a row in each cluster
    cumulative_shifts: Array  # (k padded,) float32: the total distance that each center has moved
    group_size: int  # Consecutive centers that share a lower bound in the quantized filter; a multiple of 8.
    group_cumulative_shifts: Array  # (groups,) float32: the sum over updates of the largest shift in each group
    moved_center_count: Array  # (1,) int64: the number of copies in the extra slots, or 0 if they do not all fit


@inlined
def _copy_row(target: Array, source: Array, row: int) -> float:
    """Copy `source[row]` to `target[row]`, and return the squared norm of the change."""
    index = row * source.shape[1]
    stop = (row + 1) * source.shape[1]
    vector_sums = load_half_masked(source, 0, 0)  # Zeros
    tail_sum = 0.0
    # Many centers do not move, and comparing them is faster than writing them.
    while (
        index + HALF_LANE_COUNT <= stop
        and to_bitmask(load_half(source, index) == load_half(target, index)) == _ALL_HALF_LANES
    ):
        index += HALF_LANE_COUNT
    while index + HALF_LANE_COUNT <= stop:
        values = load_half(source, index)
        differences = values - load_half(target, index)
        vector_sums = fma(differences, differences, vector_sums)
        store_vector(target, index, values)
        index += HALF_LANE_COUNT
    while index < stop:
        difference = load_unchecked(source, index) - load_unchecked(target, index)
        tail_sum += difference * difference
        store_unchecked(target, index, load_unchecked(source, index))
        index += 1
    return tail_sum + reduce_sum(vector_sums)


@subroutine
def move_center_range(centers: Array, new_centers: Array, squared_shifts: Array, start: int, stop: int) -> float:
    """Copy `new_centers[start:stop]` to `centers`, write their `squared_shifts`, and return the sum of those."""
    total_squared_shift = 0.0
    for center in range(start, stop):
        squared_shift = _copy_row(centers, new_centers, center)
        store_unchecked(squared_shifts, center, squared_shift)
        total_squared_shift += squared_shift
    return total_squared_shift


@kernel
def move_centers(centers: Array, new_centers: Array, squared_shifts: Array) -> float:
    """Copy `new_centers` to `centers`, write `squared_shifts`, and return their sum."""
    return move_center_range(centers, new_centers, squared_shifts, 0, centers.shape[0])


@kernel
def accumulate_shifts(packed: PackedCenters) -> None:
    """Add the shifts of the last update to the cumulative shifts, and copy the moved centers to the extra slots.

    By the triangle inequality, a row's margin decreases by at most the shift of its own center plus the largest shift
    of any other center.
    """
    squared_shifts = packed.squared_shifts
    scale = packed.scale
    margin_decay = packed.margin_decay
    cumulative_shifts = packed.cumulative_shifts
    group_size = packed.group_size
    group_shifts = packed.group_cumulative_shifts

    largest = 0.0
    second_largest = 0.0
    for center in range(squared_shifts.size):
        squared_shift = load_unchecked(squared_shifts, center)
        if squared_shift > largest:
            second_largest = largest
            largest = squared_shift
        elif squared_shift > second_largest:
            second_largest = squared_shift

    for center in range(squared_shifts.size):
        squared_shift = load_unchecked(squared_shifts, center)
        shift = math.sqrt(squared_shift) * scale
        max_other_shift = math.sqrt(second_largest if squared_shift == largest else largest) * scale
        decay = load_unchecked(margin_decay, center) + shift + max_other_shift
        store_unchecked(margin_decay, center, decay * ROUND_UP)
        store_unchecked(cumulative_shifts, center, (load_unchecked(cumulative_shifts, center) + shift) * ROUND_UP)

    for group in range(group_shifts.size):
        group_largest = 0.0
        for center in range(group * group_size, min((group + 1) * group_size, squared_shifts.size)):
            squared_shift = load_unchecked(squared_shifts, center)
            group_largest = squared_shift if squared_shift > group_largest else group_largest
        group_shift = load_unchecked(group_shifts, group) + math.sqrt(group_largest) * scale
        store_unchecked(group_shifts, group, group_shift * ROUND_UP)

    _copy_moved_centers(packed)


@inlined
def _copy_moved_centers(packed: PackedCenters) -> None:
    """Copy the centers that moved to consecutive extra slots, if all fit. The last one is repeated to fill its tile."""
    first_extra_slot = packed.margin_decay.size
    slot_count = packed.score_offsets.size
    word_count = packed.tiles.shape[1]
    moved_count = 0
    for center in range(packed.squared_shifts.size):
        moved_count += load_unchecked(packed.squared_shifts, center) != 0.0
    moved_count = moved_count if moved_count <= slot_count - first_extra_slot else 0
    store_unchecked(packed.moved_center_count, 0, moved_count)

    center = -1
    for slot in range(first_extra_slot, first_extra_slot + ((moved_count + LANE_COUNT - 1) & -LANE_COUNT)):
        center += slot < first_extra_slot + moved_count
        while load_unchecked(packed.squared_shifts, center) == 0.0:
            center += 1
        source = (center & -LANE_COUNT) * word_count + center % LANE_COUNT
        target = (slot & -LANE_COUNT) * word_count + slot % LANE_COUNT
        for offset in range(0, word_count * LANE_COUNT, LANE_COUNT):
            store_unchecked(packed.tiles, target + offset, load_unchecked(packed.tiles, source + offset))
        for coefficient in range(packed.score_coefficients.shape[0]):
            value = load_unchecked(packed.score_coefficients, coefficient * slot_count + center)
            store_unchecked(packed.score_coefficients, coefficient * slot_count + slot, value)
        store_unchecked(packed.score_offsets, slot, load_unchecked(packed.score_offsets, center))
        store_unchecked(packed.dot_offsets, slot, load_unchecked(packed.dot_offsets, center))
