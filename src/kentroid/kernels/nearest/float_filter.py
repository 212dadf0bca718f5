"""The float32 and float64 filters, for dense and sparse rows on any CPU.

The float32 filter computes |x|^2 + |c|^2 - 2 x.c. For t terms, its error is at most e (|x| + |c|)^2, with
e = (t + 4) 2^-24. Because |c| <= |x| + D for the distance D, the error is below e (8 |x|^2 + 2 D^2), a bound that does
not depend on the norm of the center.

That bound is too loose for small clusters far from the origin, such as city districts in worldwide coordinates. The
float64 filter subtracts centers from dense rows directly, so its error is relative to the distance alone.
"""

from typing import Any

import numpy as np

from kentroid.kernels.compensated import compute_squared_norm
from kentroid.kernels.jit import inlined, overload_by_format
from kentroid.kernels.nearest.bounds import (
    MAX_SCORE,
    UNDERFLOW_ERROR,
    FilterResult,
    compute_margins,
    find_ambiguous_lanes,
    update_two_smallest,
)
from kentroid.kernels.nearest.buffers import AssignmentCache, ScratchBuffers
from kentroid.kernels.nearest.packed_centers import PackedCenters
from kentroid.kernels.row_formats import Array, CsrMatrix, Matrix, get_row_range
from kentroid.kernels.simd.dot_products import CENTER_UNROLL, compute_tile_distances, compute_tile_dot_products
from kentroid.kernels.simd.layout import LANE_COUNT
from kentroid.kernels.simd.memory import load_unchecked, load_vector, store_unchecked, store_vector
from kentroid.kernels.simd.tiles import pack_float_tile
from kentroid.kernels.simd.vector import (
    Vector,
    as_float32,
    count_trailing_zeros,
    extract_lane,
    fma,
    get_lane_indices,
    minimum,
    reduce_min,
    splat,
    to_bitmask,
    where,
)

# Values of `PackedCenters.filter_dtype`.
FLOAT32_FILTER = np.float32(1)
FLOAT64_FILTER = np.float64(1)

_ERROR_PER_TERM = 1.1 * 2.0**-24
_EXTRA_TERM_COUNT = 8  # Four for the bound, and four for the rounding errors in evaluating it.
_MAX_RELATIVE_ERROR = 0.05  # With a larger e, the bounds are NaN and the row is refined.


def pack_float32_centers(
    packed: PackedCenters, scratch: ScratchBuffers, center_indices: Array, first_center: int
) -> Vector:
    """Write -2 c to the tile that starts at `first_center`, and return the scaled squared norms of its centers."""
    tile_index = first_center * packed.tiles.shape[1]
    tile_squared_norms = pack_float_tile(
        packed.centers, 0, center_indices, 0, packed.origin, -2.0 * packed.scale, packed.tiles, tile_index
    )
    squared_norms = tile_squared_norms * 0.25  # The tile holds -2 c.
    if packed.squared_norms.size:
        # The error bound of a sparse row counts only its stored values, so it does not cover a float32 sum over all
        # columns.
        for lane in range(LANE_COUNT):
            center = load_unchecked(center_indices, lane)
            if center == first_center + lane and load_unchecked(packed.squared_shifts, center) != 0.0:
                high, low = compute_squared_norm(packed.centers, center)
                store_unchecked(packed.squared_norms, 2 * center, high)
                store_unchecked(packed.squared_norms, 2 * center + 1, low)
            scaled_norm = load_unchecked(packed.squared_norms, 2 * center) * packed.scale**2
            squared_norms = where(get_lane_indices() == lane, scaled_norm, squared_norms)
    return squared_norms


def pack_float64_centers(
    packed: PackedCenters, scratch: ScratchBuffers, center_indices: Array, first_center: int
) -> Vector:
    """Write the untransformed centers to the tile that starts at `first_center`, and return score offsets of zero."""
    feature_count = packed.centers.shape[1]
    tile_index = first_center * packed.tiles.shape[1]
    for lane in range(LANE_COUNT):
        for column in range(feature_count):
            value = load_unchecked(packed.centers, load_unchecked(center_indices, lane) * feature_count + column)
            store_unchecked(packed.tiles, tile_index + column * LANE_COUNT + lane, value)
    return splat(np.float32(0.0))


@inlined
def _compute_bounds(
    best_scores: Vector, second_scores: Vector, squared_norms: Vector, term_counts: Vector
) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the four bounds of a `FilterResult`, from the two smallest scores and the squared norm of each row."""
    relative_error = (term_counts + _EXTRA_TERM_COUNT) * _ERROR_PER_TERM
    relative_error = where(relative_error < _MAX_RELATIVE_ERROR, relative_error, np.nan)
    absolute_error = fma(squared_norms * 8.0, relative_error, UNDERFLOW_ERROR)
    nearest_upper = (best_scores + squared_norms + absolute_error) * fma(relative_error, 3.0, 1.0)
    others_lower = (second_scores + squared_norms) * fma(relative_error, -2.5, 1.0) - absolute_error
    score_thresholds = (nearest_upper + absolute_error) * fma(relative_error, 4.0, 1.0) - squared_norms
    return nearest_upper, others_lower, score_thresholds, nearest_upper


def filter_float32_tile(
    rows: Array,
    base_row: int,
    active_rows: Array,
    position: int,
    packed: PackedCenters,
    scratch: ScratchBuffers,
    cache: AssignmentCache,
    is_first_pass: bool,
) -> FilterResult:
    """Filter 16 dense rows in float32, with one row in each lane."""
    center_count, feature_count = packed.centers.shape
    tile = scratch.float_tile
    squared_norms = pack_float_tile(rows, base_row, active_rows, position, packed.origin, packed.scale, tile, 0)
    best_scores = splat(np.float32(MAX_SCORE))
    second_scores = best_scores
    labels = get_lane_indices() * 0
    for first_center in range(0, center_count, CENTER_UNROLL):
        center_index = (first_center & -LANE_COUNT) * packed.tiles.shape[1] + (first_center & (LANE_COUNT - 1))
        block_scores = compute_tile_dot_products(
            packed.filter_dtype,
            tile,
            0,
            feature_count,
            packed.tiles,
            center_index,
            packed.score_offsets,
            first_center,
            center_count,
        )
        for offset in range(CENTER_UNROLL):
            center = first_center + offset
            scores = block_scores[offset]
            store_vector(scratch.scores, center * LANE_COUNT, scores)
            best_scores, second_scores, labels = update_two_smallest(best_scores, second_scores, labels, scores, center)
    # The score offsets are float32 sums too. They use four accumulators, which adds feature_count / 4 + 3 terms.
    term_counts = splat(np.float32(feature_count * 1.25 + 3))
    return labels, _compute_bounds(best_scores, second_scores, squared_norms, term_counts)


def _score_dense_row(rows: Array, row: int, packed: PackedCenters, first_center: int) -> tuple[Vector, Any, int]:
    squared_distances = compute_tile_distances(rows, row, row, packed.tiles, first_center * packed.tiles.shape[1])[0]
    scores = as_float32(squared_distances * packed.scale**2)
    clamped_scores = where(scores < MAX_SCORE, scores, MAX_SCORE)
    return clamped_scores + load_vector(packed.score_offsets, first_center), np.float32(0.0), 0


def _score_sparse_row(rows: CsrMatrix, row: int, packed: PackedCenters, first_center: int) -> tuple[Vector, Any, int]:
    scores = load_vector(packed.score_offsets, first_center)
    squared_norm = np.float32(0.0)
    tile_index = first_center * packed.tiles.shape[1]
    start, stop = get_row_range(rows, row)
    for index in range(start, stop):
        value = np.float32(load_unchecked(rows.data, index) * packed.scale)
        center_values = load_vector(packed.tiles, tile_index + load_unchecked(rows.indices, index) * LANE_COUNT)
        scores = fma(center_values, value, scores)
        squared_norm += value * value
    return scores, squared_norm, stop - start + 1


# Returns a row's scores for one tile of centers, the squared norm that they omit, and their number of float32 terms.
_score_row = overload_by_format(_score_dense_row, _score_sparse_row)


def filter_row_by_row(
    rows: Matrix,
    base_row: int,
    active_rows: Array,
    position: int,
    packed: PackedCenters,
    scratch: ScratchBuffers,
    cache: AssignmentCache,
    is_first_pass: bool,
) -> FilterResult:
    """Filter 16 rows one at a time, with one center in each lane: sparse rows in float32, or dense rows in float64."""
    max_scores = splat(np.float32(MAX_SCORE))
    lanes = get_lane_indices()
    # These five vectors have a lane for each row, and the loop overwrites every lane.
    best_scores = max_scores
    second_scores = max_scores
    squared_norms = max_scores
    term_counts = max_scores
    labels = lanes
    for row_lane in range(LANE_COUNT):
        row_best = max_scores
        row_second = max_scores
        row_labels = lanes
        squared_norm = np.float32(0.0)
        term_count = 0
        for first_center in range(0, packed.score_offsets.size, LANE_COUNT):
            row = base_row + load_unchecked(active_rows, position + row_lane)
            scores, squared_norm, term_count = _score_row(rows, row, packed, first_center)
            store_vector(scratch.scores, (first_center + row_lane) * LANE_COUNT, scores)
            row_best, row_second, row_labels = update_two_smallest(
                row_best, row_second, row_labels, scores, lanes + first_center
            )
        best_score = reduce_min(row_best)
        best_lane = count_trailing_zeros(to_bitmask(row_best == best_score))
        is_row_lane = lanes == row_lane
        best_scores = where(is_row_lane, best_score, best_scores)
        labels = where(is_row_lane, extract_lane(row_labels, best_lane), labels)
        second_score = reduce_min(minimum(where(lanes == best_lane, row_second, row_best), max_scores))
        second_scores = where(is_row_lane, second_score, second_scores)
        squared_norms = where(is_row_lane, squared_norm, squared_norms)
        term_counts = where(is_row_lane, term_count, term_counts)

    bounds = _compute_bounds(best_scores, second_scores, squared_norms, term_counts)
    if not cache.labels.size or find_ambiguous_lanes(compute_margins(bounds[0], bounds[1])):
        # Only refinement and `top_n` read the scores. They expect one row in each lane, so transpose each block.
        for block_start in range(0, packed.score_offsets.size * LANE_COUNT, LANE_COUNT * LANE_COUNT):
            for row_lane in range(LANE_COUNT):
                for center_lane in range(row_lane):
                    lower_index = block_start + row_lane * LANE_COUNT + center_lane
                    upper_index = block_start + center_lane * LANE_COUNT + row_lane
                    lower_score = load_unchecked(scratch.scores, lower_index)
                    store_unchecked(scratch.scores, lower_index, load_unchecked(scratch.scores, upper_index))
                    store_unchecked(scratch.scores, upper_index, lower_score)
    return labels, bounds
