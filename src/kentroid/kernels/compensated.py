"""Compensated summation, and squared distances in float64 or, where that loses accuracy, in double-double.

A double-double is the unevaluated sum of a high and a low float64.
"""

from typing import Any

from kentroid.kernels.jit import inlined, kernel, overload_by_format, subroutine
from kentroid.kernels.row_formats import Array, CsrMatrix, get_row_range
from kentroid.kernels.simd.layout import HALF_LANE_COUNT, LANE_COUNT
from kentroid.kernels.simd.memory import load_half_masked, load_masked, load_unchecked, load_vector
from kentroid.kernels.simd.vector import as_float64, compute_product_error, extract_lane, fma, reduce_sum, splat

# Bounds the relative error of `compute_squared_distance`, for rows of up to 100,000 stored values.
DISTANCE_RELATIVE_ERROR = 2.0**-27
# A sparse squared distance below this fraction of |x|^2 + |c|^2 has lost too many digits to cancellation.
CANCELLATION_THRESHOLD = 2.0**-8
# Double-double sums within this relative difference may be equal.
DOUBLE_DOUBLE_RELATIVE_ERROR = 2.0**-96


@inlined
def add_compensated(high: Any, low: Any, term: Any) -> tuple[Any, Any]:
    """Return the double-double `high + low` plus `term` (Knuth's TwoSum), for scalars or vectors."""
    rounded_sum = high + term
    rounded_term = rounded_sum - high
    return rounded_sum, low + ((high - (rounded_sum - rounded_term)) + (term - rounded_term))


def _compute_dense_squared_distance(rows: Array, row: int, centers: Array, center: int, squared_norms: Array) -> float:
    feature_count = rows.shape[1]
    row_start = row * feature_count
    center_start = center * feature_count
    if feature_count <= HALF_LANE_COUNT:
        half_row = as_float64(load_half_masked(rows, row_start, feature_count))
        half_difference = half_row - as_float64(load_half_masked(centers, center_start, feature_count))
        return reduce_sum(half_difference * half_difference)
    tail_start = (feature_count - 1) & -LANE_COUNT
    sums = splat(0.0)
    for column in range(0, tail_start, LANE_COUNT):
        values = as_float64(load_vector(rows, row_start + column))
        difference = values - as_float64(load_vector(centers, center_start + column))
        sums = fma(difference, difference, sums)
    tail_size = feature_count - tail_start
    tail = as_float64(load_masked(rows, row_start + tail_start, tail_size))
    tail_difference = tail - as_float64(load_masked(centers, center_start + tail_start, tail_size))
    return reduce_sum(fma(tail_difference, tail_difference, sums))


def _compute_sparse_squared_distance(
    rows: CsrMatrix, row: int, centers: Array, center: int, squared_norms: Array
) -> float:
    """Compute |x|^2 + |c|^2 - 2 x.c in float64, and again in double-double if it cancels."""
    norm_sum = load_unchecked(squared_norms, 2 * center)
    dot_product = 0.0
    start, stop = get_row_range(rows, row)
    for index in range(start, stop):
        value = load_unchecked(rows.data, index) * 1.0
        norm_sum += value * value
        dot_product += value * load_unchecked(centers, center * rows.shape[1] + load_unchecked(rows.indices, index))
    if not norm_sum - 2.0 * dot_product < CANCELLATION_THRESHOLD * norm_sum:
        return norm_sum - 2.0 * dot_product

    # Add x (x - 2 c) to |c|^2 for each stored value.
    high = load_unchecked(squared_norms, 2 * center)
    low = load_unchecked(squared_norms, 2 * center + 1)
    for index in range(start, stop):
        value = load_unchecked(rows.data, index) * 1.0
        center_value = load_unchecked(centers, center * rows.shape[1] + load_unchecked(rows.indices, index))
        factor, factor_low = add_compensated(value, 0.0, -2.0 * center_value)
        product_low = compute_product_error(value, factor) + value * factor_low
        high, low = add_compensated(high, low + product_low, value * factor)
    return high + low if high + low > DOUBLE_DOUBLE_RELATIVE_ERROR * norm_sum else 0.0


# compute_squared_distance(rows, row, centers, center, squared_norms) returns |rows[row] - centers[center]|^2.
# `squared_norms` is read only for sparse rows.
compute_squared_distance = overload_by_format(_compute_dense_squared_distance, _compute_sparse_squared_distance)


@subroutine
def compute_squared_norm(points: Array, point: int) -> tuple[float, float]:
    """Return the squared norm of `points[point]` as a double-double."""
    feature_count = points.shape[1]
    highs = splat(0.0)
    lows = highs
    for column in range(0, feature_count, LANE_COUNT):
        index = point * feature_count + column
        is_full = column + LANE_COUNT <= feature_count
        values = as_float64(
            load_vector(points, index) if is_full else load_masked(points, index, feature_count - column)
        )
        highs, errors = add_compensated(highs, compute_product_error(values, values), values * values)
        lows += errors
    high = 0.0
    low = reduce_sum(lows)
    for lane in range(LANE_COUNT):
        high, low = add_compensated(high, low, extract_lane(highs, lane))
    return add_compensated(high, 0.0, low)


@kernel
def compute_squared_norms(centers: Array, squared_norms: Array, start: int, stop: int) -> None:
    """Write the double-double squared norms of `centers[start:stop]` to `squared_norms[start:stop]`."""
    for center in range(start, stop):
        squared_norms[center, 0], squared_norms[center, 1] = compute_squared_norm(centers, center)
