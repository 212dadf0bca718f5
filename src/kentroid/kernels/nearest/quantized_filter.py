"""The int16 and int8 filters, for high-dimensional dense rows on x86 CPUs with AVX2 or later.

A vector x is quantized to a step size times integers, and r_x is the norm of the quantization residual. By the
Cauchy-Schwarz inequality, the dot product of a quantized row and center is within r_x (|c| + r_c) + |x| r_c of x.c. A
score is the lower end of the resulting interval.

A quantized row consists of 32-bit words: a header of three float32 values, and then the packed integers.

If memory allows, a row also has a lower bound for each group of centers, stored with the group's cumulative shift added
(Ding et al., "Yinyang K-Means", 2015). Two more words hold a reference center and an upper bound on the distance to it,
stored with that center's cumulative shift subtracted. A group is skipped if its lower bound exceeds the upper bound for
all 16 rows of a tile.

Late in a fit, most centers are static. A row whose center is static can change only to a center that moved (Kaukoranta
et al., "A fast exact GLA based on code vector activity detection", 2000), so it is first compared with those alone.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from kentroid.kernels.jit import inlined, overload_by_type
from kentroid.kernels.nearest.bounds import (
    MAX_SCORE,
    ROUND_DOWN,
    ROUND_UP,
    UNDERFLOW_ERROR,
    FilterResult,
    update_two_smallest,
)
from kentroid.kernels.nearest.buffers import AssignmentCache, ScratchBuffers
from kentroid.kernels.nearest.packed_centers import PackedCenters
from kentroid.kernels.row_formats import Array
from kentroid.kernels.simd import byte_products
from kentroid.kernels.simd.codegen import INT64, IntrinsicDefinition
from kentroid.kernels.simd.cpu_features import HAS_VNNI
from kentroid.kernels.simd.dot_products import CENTER_UNROLL, compute_tile_dot_products
from kentroid.kernels.simd.layout import ALL_LANES, LANE_COUNT
from kentroid.kernels.simd.memory import gather, load_unchecked, load_vector, prefetch, store_vector
from kentroid.kernels.simd.tiles import pack_float_tile, pack_word_tile, unpack_word_tile
from kentroid.kernels.simd.vector import (
    Vector,
    absolute,
    as_float32,
    as_int32,
    bitcast,
    fma,
    get_lane_indices,
    maximum,
    minimum,
    rint,
    splat,
    sqrt,
    to_bitmask,
    where,
)

# Values of `PackedCenters.filter_dtype`.
INT8_FILTER = np.int8(127 if HAS_VNNI else byte_products.MAX_MAGNITUDE)
INT16_FILTER = np.int16(32_000)

# The header of a quantized row.
_STEP_WORD = 0
_SQUARED_NORM_WORD = 1
_RESIDUAL_WORD = 2
HEADER_WORD_COUNT = 3

# The rows of `PackedCenters.score_coefficients`, named for the quantity of the row that they multiply.
_DOT_COEFFICIENT = 0  # -2 times the center's step size
_RESIDUAL_COEFFICIENT = 1  # -2 (|c| + r_c)
_NORM_COEFFICIENT = 2  # -2 r_c
COEFFICIENT_COUNT = 3

# The columns of `AssignmentCache.group_bounds`.
_REFERENCE_CENTER_WORD = 0
_UPPER_BOUND_WORD = 1
FIRST_GROUP_WORD = 2

MAX_FEATURE_COUNT = 32_768  # Up to this, `_NORM_SAFETY_FACTOR` is sufficient and int32 sums do not overflow.
_NORM_SAFETY_FACTOR = 1.003  # Converts a norm computed in float32 to an upper bound.
_MAX_SQUARED_NORM = 2.0**100  # A larger row could overflow, so it bypasses the filter. `scale` keeps centers below it.
# The int8 instructions require one unsigned operand, so a zero point is added to the rows or to the centers.
_INT8_ROW_ZERO_POINT = 128 if HAS_VNNI else 0
_INT8_CENTER_ZERO_POINT = 0 if HAS_VNNI else byte_products.MAX_MAGNITUDE


@intrinsic
def _get_bit_width(_: Any, filter_dtype: Any) -> IntrinsicDefinition:
    """Return the number of bits of an integer type, as a compile-time constant."""
    return types.intp(filter_dtype), lambda *_: INT64(filter_dtype.bitwidth)


def _overload_by_filter(int16: Callable[..., Any], vnni_int8: Callable[..., Any], int8: Callable[..., Any]) -> Any:
    """Return a function for compiled code that runs one implementation, by the type of its first argument."""
    return overload_by_type(
        lambda *argument_types: int16 if argument_types[0] == types.int16 else vnni_int8 if HAS_VNNI else int8
    )


def _get_norms(filter_dtype: Any, tile: Array, squared_norms: Vector, word_count: int) -> Vector:
    return sqrt(squared_norms)  # Scaling by the norm keeps the sum of int16 products within int32.


def _compute_max_magnitudes(filter_dtype: Any, tile: Array, squared_norms: Vector, word_count: int) -> Vector:
    magnitudes = splat(np.float32(0.0))
    for column in range(4 * word_count):
        magnitudes = maximum(absolute(load_vector(tile, column * LANE_COUNT)), magnitudes)
    return magnitudes


def _compute_block_magnitudes(filter_dtype: Any, tile: Array, squared_norms: Vector, word_count: int) -> Vector:
    """Apply both limits of `byte_products`."""
    max_squares = splat(np.float32(0.0))
    max_block_squares = max_squares
    for first_word in range(0, word_count, byte_products.BLOCK_WORD_COUNT):
        for first_field in (0, 2):
            block_squares = splat(np.float32(0.0))
            for word in range(first_word, min(first_word + byte_products.BLOCK_WORD_COUNT, word_count)):
                first = load_vector(tile, (4 * word + first_field) * LANE_COUNT)
                second = load_vector(tile, (4 * word + first_field + 1) * LANE_COUNT)
                max_squares = maximum(maximum(first * first, second * second), max_squares)
                block_squares += first * first + second * second
            max_block_squares = maximum(block_squares, max_block_squares)
    return maximum(sqrt(max_squares), sqrt(max_block_squares) * (filter_dtype / byte_products.MAX_BLOCK_NORM))


# Returns the value of each row that is quantized to `filter_dtype`, given the number of words of integers.
_compute_full_scales = _overload_by_filter(_get_norms, _compute_max_magnitudes, _compute_block_magnitudes)


@inlined
def _quantize_tile(
    filter_dtype: Any, tile: Array, squared_norms: Vector, zero_point: int, out: Array, out_index: int, word_count: int
) -> Vector:
    """Quantize a float32 `tile` to `word_count` words per row at `out[out_index]`. Return each row's integer sum."""
    bit_width = _get_bit_width(filter_dtype)
    values_per_word = 32 // bit_width
    squared_residuals = splat(np.float32(0.0))
    integer_sums = squared_residuals
    magnitudes = _compute_full_scales(filter_dtype, tile, squared_norms, word_count - HEADER_WORD_COUNT)
    is_in_range = squared_norms < _MAX_SQUARED_NORM
    steps = maximum(magnitudes, 1e-15) / filter_dtype
    inverse_steps = 1.0 / steps
    for word in range(word_count - HEADER_WORD_COUNT):
        words = get_lane_indices() * 0
        word_residuals = splat(np.float32(0.0))
        for field in range(values_per_word):
            values = where(is_in_range, load_vector(tile, (word * values_per_word + field) * LANE_COUNT), 0.0)
            quantized = rint(values * inverse_steps)
            errors = fma(quantized, 0.0 - steps, values)
            word_residuals = fma(errors, errors, word_residuals)
            integer_sums = integer_sums + quantized
            words += ((as_int32(quantized) + zero_point) & ((1 << bit_width) - 1)) << (bit_width * field)
        squared_residuals += word_residuals
        store_vector(out, out_index + (HEADER_WORD_COUNT + word) * LANE_COUNT, words)
    # The second term covers the rounding of x to float32. NaN makes a row that is out of range ambiguous.
    residuals = fma(sqrt(squared_residuals), _NORM_SAFETY_FACTOR, fma(sqrt(squared_norms), 2.0**-20, 1e-18))
    residuals = where(is_in_range, residuals, np.nan)
    store_vector(out, out_index + _STEP_WORD * LANE_COUNT, bitcast(steps))
    store_vector(out, out_index + _SQUARED_NORM_WORD * LANE_COUNT, bitcast(squared_norms))
    store_vector(out, out_index + _RESIDUAL_WORD * LANE_COUNT, bitcast(residuals))
    return integer_sums


@inlined
def _compute_relative_error(packed: PackedCenters) -> float:
    """Return a bound on the float32 rounding error of a score, relative to |x|^2 + |c|^2."""
    return (packed.centers.shape[1] / 4 + 24) * 2.0**-23


def pack_quantized_centers(
    packed: PackedCenters, scratch: ScratchBuffers, center_indices: Array, first_center: int
) -> Vector:
    """Quantize the tile of centers that starts at `first_center`, and return lower bounds on their squared norms."""
    slot_count = packed.score_offsets.size
    word_count = packed.tiles.shape[1]
    tile_index = first_center * word_count
    tile = scratch.float_tile
    coefficients = packed.score_coefficients
    squared_norms = pack_float_tile(packed.centers, 0, center_indices, 0, packed.origin, packed.scale, tile, 0)
    is_int8 = _get_bit_width(packed.filter_dtype) == 8
    integer_sums = _quantize_tile(
        packed.filter_dtype,
        tile,
        squared_norms,
        is_int8 * _INT8_CENTER_ZERO_POINT,
        packed.tiles,
        tile_index,
        word_count,
    )
    residuals = bitcast(load_vector(packed.tiles, tile_index + _RESIDUAL_WORD * LANE_COUNT))
    steps = bitcast(load_vector(packed.tiles, tile_index + _STEP_WORD * LANE_COUNT))
    store_vector(coefficients, _DOT_COEFFICIENT * slot_count + first_center, steps * -2.0)
    quantized_norms = fma(sqrt(squared_norms), _NORM_SAFETY_FACTOR, residuals)
    store_vector(coefficients, _RESIDUAL_COEFFICIENT * slot_count + first_center, quantized_norms * -2.0)
    store_vector(coefficients, _NORM_COEFFICIENT * slot_count + first_center, residuals * -2.0)
    store_vector(packed.dot_offsets, first_center, as_int32(integer_sums) * (is_int8 * -_INT8_ROW_ZERO_POINT))
    return squared_norms * (1.0 - _compute_relative_error(packed))


@inlined
def _load_row_tile(
    rows: Array,
    base_row: int,
    active_rows: Array,
    position: int,
    packed: PackedCenters,
    scratch: ScratchBuffers,
    cache: AssignmentCache,
    is_first_pass: bool,
) -> None:
    """Load 16 quantized rows and their group bounds into `scratch`. The first pass quantizes and caches the rows."""
    if is_first_pass:
        tile = scratch.float_tile
        squared_norms = pack_float_tile(rows, base_row, active_rows, position, packed.origin, packed.scale, tile, 0)
        zero_point = _INT8_ROW_ZERO_POINT * (_get_bit_width(packed.filter_dtype) == 8)
        word_count = packed.tiles.shape[1]
        _quantize_tile(packed.filter_dtype, tile, squared_norms, zero_point, scratch.quantized_tile, 0, word_count)
        if cache.quantized_rows.size:
            unpack_word_tile(cache.quantized_rows, base_row, active_rows, position, scratch.quantized_tile)
    else:
        pack_word_tile(cache.quantized_rows, base_row, active_rows, position, scratch.quantized_tile)
        if cache.group_bounds.size:
            pack_word_tile(cache.group_bounds, base_row, active_rows, position, scratch.bounds_tile)


@inlined
def _read_headers(packed: PackedCenters, tile: Array) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the rows' step sizes, residual norms, upper bounds on their norms, and row terms.

    A score plus the row term is a lower bound on the squared distance.
    """
    steps = bitcast(load_vector(tile, _STEP_WORD * LANE_COUNT))
    squared_norms = bitcast(load_vector(tile, _SQUARED_NORM_WORD * LANE_COUNT))
    row_terms = squared_norms * (1.0 - _compute_relative_error(packed)) - UNDERFLOW_ERROR
    residuals = bitcast(load_vector(tile, _RESIDUAL_WORD * LANE_COUNT))
    return steps, residuals, sqrt(squared_norms) * _NORM_SAFETY_FACTOR, row_terms


def _skip_corrections(filter_dtype: Any, scratch: ScratchBuffers) -> None:
    pass


def _store_corrections(filter_dtype: Any, scratch: ScratchBuffers) -> None:
    tile = scratch.quantized_tile
    byte_products.store_zero_point_corrections(tile, HEADER_WORD_COUNT, tile.shape[0], scratch.float_tile)


# Runs once for each `scratch.quantized_tile`, before `_compute_dot_products`. It may overwrite `scratch.float_tile`.
_prepare_dot_products = _overload_by_filter(_skip_corrections, _skip_corrections, _store_corrections)


@inlined
def _get_slot_index(packed: PackedCenters, slot: int) -> int:
    """Return the flat index in `packed.tiles` of word 0 of `slot`."""
    return (slot & -LANE_COUNT) * packed.tiles.shape[1] + (slot & (LANE_COUNT - 1))


def _compute_int32_products(
    filter_dtype: Any, packed: PackedCenters, scratch: ScratchBuffers, first_slot: int, slot_stop: int
) -> Any:
    return compute_tile_dot_products(
        filter_dtype,
        scratch.quantized_tile,
        HEADER_WORD_COUNT,
        packed.tiles.shape[1],
        packed.tiles,
        _get_slot_index(packed, first_slot),
        packed.dot_offsets,
        first_slot,
        slot_stop,
    )


def _compute_byte_products(
    filter_dtype: Any, packed: PackedCenters, scratch: ScratchBuffers, first_slot: int, slot_stop: int
) -> Any:
    word_count = packed.tiles.shape[1]
    # The first slots of a tile read all of its cache lines, so each call prefetches a part of the next tile.
    for offset in range(0, CENTER_UNROLL * word_count, LANE_COUNT):
        prefetch(packed.tiles, (first_slot + LANE_COUNT) * word_count + offset)
    center_index = _get_slot_index(packed, first_slot)
    return byte_products.compute_tile_byte_products(
        scratch.quantized_tile, HEADER_WORD_COUNT, word_count, packed.tiles, center_index, scratch.float_tile
    )


# Returns the integer dot products of `scratch.quantized_tile` with `CENTER_UNROLL` slots, starting at `first_slot`.
_compute_dot_products = _overload_by_filter(_compute_int32_products, _compute_int32_products, _compute_byte_products)


@inlined
def _compute_scores(
    packed: PackedCenters, slot: int, dot_products: Vector, steps: Vector, residuals: Vector, norms: Vector
) -> Vector:
    """Return lower bounds on |c|^2 - 2 x.c for 16 rows and the center in `slot`."""
    slot_count = packed.score_offsets.size
    coefficients = packed.score_coefficients
    residual_coefficient = load_unchecked(coefficients, _RESIDUAL_COEFFICIENT * slot_count + slot)
    scores = fma(residuals, residual_coefficient, load_unchecked(packed.score_offsets, slot))
    scores = fma(norms, load_unchecked(coefficients, _NORM_COEFFICIENT * slot_count + slot), scores)
    scaled_products = as_float32(dot_products) * steps
    return fma(scaled_products, load_unchecked(coefficients, _DOT_COEFFICIENT * slot_count + slot), scores)


@inlined
def _compute_upper_bounds(packed: PackedCenters, bounds_tile: Array) -> Vector:
    """Return upper bounds on the current distances from 16 rows to their reference centers."""
    shifts = gather(packed.cumulative_shifts, load_vector(bounds_tile, _REFERENCE_CENTER_WORD * LANE_COUNT))
    return fma(shifts, ROUND_UP, bitcast(load_vector(bounds_tile, _UPPER_BOUND_WORD * LANE_COUNT)))


@inlined
def find_unchanged_lanes(
    base_row: int,
    static_rows: Array,
    position: int,
    packed: PackedCenters,
    scratch: ScratchBuffers,
    cache: AssignmentCache,
) -> int:
    """Of 16 rows whose centers are static, return the bitmask of those that provably do not change to a moved one."""
    pack_word_tile(cache.quantized_rows, base_row, static_rows, position, scratch.quantized_tile)
    pack_word_tile(cache.group_bounds, base_row, static_rows, position, scratch.bounds_tile)
    _prepare_dot_products(packed.filter_dtype, scratch)
    steps, residuals, norms, row_terms = _read_headers(packed, scratch.quantized_tile)
    best_scores = splat(np.float32(MAX_SCORE))
    upper_bounds = _compute_upper_bounds(packed, scratch.bounds_tile)
    first_extra_slot = packed.margin_decay.size
    for first_slot in range(first_extra_slot, first_extra_slot + packed.moved_center_count[0], CENTER_UNROLL):
        dot_products = _compute_dot_products(
            packed.filter_dtype, packed, scratch, first_slot, first_slot + CENTER_UNROLL
        )
        for offset in range(CENTER_UNROLL):
            scores = _compute_scores(packed, first_slot + offset, dot_products[offset], steps, residuals, norms)
            best_scores = minimum(scores, best_scores)
    unchanged_lanes = to_bitmask(upper_bounds * ROUND_UP < sqrt(best_scores + row_terms) * ROUND_DOWN)
    return unchanged_lanes & to_bitmask(residuals < MAX_SCORE)


def filter_quantized_tile(
    rows: Array,
    base_row: int,
    active_rows: Array,
    position: int,
    packed: PackedCenters,
    scratch: ScratchBuffers,
    cache: AssignmentCache,
    is_first_pass: bool,
) -> FilterResult:
    """Filter 16 dense rows in int16 or int8, with one row in each lane, and update their group bounds."""
    _load_row_tile(rows, base_row, active_rows, position, packed, scratch, cache, is_first_pass)
    _prepare_dot_products(packed.filter_dtype, scratch)
    center_count = packed.centers.shape[0]
    slot_count = packed.score_offsets.size
    tile = scratch.quantized_tile
    bounds_tile = scratch.bounds_tile
    relative_error = _compute_relative_error(packed)
    squared_norms = bitcast(load_vector(tile, _SQUARED_NORM_WORD * LANE_COUNT))
    steps, residuals, norms, row_terms = _read_headers(packed, tile)
    max_scores = splat(np.float32(MAX_SCORE))
    best_scores = max_scores
    second_scores = max_scores
    skipped_lower = max_scores  # A lower bound on the squared distance to the centers of the skipped groups.
    labels = get_lane_indices() * 0
    can_skip_groups = cache.group_bounds.size > 0 and not is_first_pass
    upper_bounds = _compute_upper_bounds(packed, bounds_tile) if can_skip_groups else max_scores

    for group in range(packed.group_cumulative_shifts.size):
        group_start = group * packed.group_size
        group_stop = min((group + 1) * packed.group_size, center_count)
        group_shift = load_unchecked(packed.group_cumulative_shifts, group)
        bound_index = (FIRST_GROUP_WORD + group) * LANE_COUNT
        lower_bounds = bitcast(load_vector(bounds_tile, bound_index)) * ROUND_DOWN - group_shift
        if can_skip_groups and to_bitmask(upper_bounds * ROUND_UP < lower_bounds) == ALL_LANES:
            skipped_lower = minimum(lower_bounds * lower_bounds * ROUND_DOWN, skipped_lower)
            for center in range(group_start, group_stop):
                store_vector(scratch.scores, center * LANE_COUNT, max_scores)
            continue
        group_best = max_scores
        group_second = max_scores
        group_labels = labels
        for first_center in range(group_start, group_stop, CENTER_UNROLL):
            dot_products = _compute_dot_products(packed.filter_dtype, packed, scratch, first_center, center_count)
            for offset in range(CENTER_UNROLL):
                center = first_center + offset
                scores = _compute_scores(packed, center, dot_products[offset], steps, residuals, norms)
                store_vector(scratch.scores, center * LANE_COUNT, scores)
                group_best, group_second, group_labels = update_two_smallest(
                    group_best, group_second, group_labels, scores, center
                )
        best_scores, second_scores, labels = update_two_smallest(
            best_scores, minimum(group_second, second_scores), labels, group_best, group_labels
        )
        lower_bounds = where(group_best < MAX_SCORE, sqrt(maximum(group_best + row_terms, 0.0)), 0.0)
        store_vector(bounds_tile, bound_index, bitcast((lower_bounds + group_shift) * ROUND_DOWN))

    # Convert the best score from the lower end of its interval to the upper end.
    residual_coefficients = gather(packed.score_coefficients, labels + _RESIDUAL_COEFFICIENT * slot_count)
    norm_coefficients = gather(packed.score_coefficients, labels + _NORM_COEFFICIENT * slot_count)
    nearest_upper = fma(residuals * residual_coefficients + norms * norm_coefficients, -2.0, best_scores + row_terms)
    norm_sums = squared_norms + gather(packed.score_offsets, labels)
    nearest_upper += fma(norm_sums, 2.5 * relative_error, 2 * UNDERFLOW_ERROR)
    if cache.group_bounds.size:
        store_vector(bounds_tile, _REFERENCE_CENTER_WORD * LANE_COUNT, labels)
        stored_upper = sqrt(nearest_upper) * ROUND_UP - gather(packed.cumulative_shifts, labels) * ROUND_DOWN
        store_vector(bounds_tile, _UPPER_BOUND_WORD * LANE_COUNT, bitcast(stored_upper))
        unpack_word_tile(cache.group_bounds, base_row, active_rows, position, bounds_tile)
    others_lower = minimum(skipped_lower, second_scores + row_terms)
    score_thresholds = fma(squared_norms, relative_error, nearest_upper - row_terms)
    return labels, (nearest_upper, others_lower, score_thresholds, minimum(skipped_lower, nearest_upper))
