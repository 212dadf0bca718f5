"""Single-pass reductions over rows or centers: inertia, moments, extent, norms and a check for duplicate columns."""

import math

import numpy as np

from kentroid.kernels.compensated import compute_squared_distance
from kentroid.kernels.jit import kernel, overload_by_format
from kentroid.kernels.row_formats import Array, CsrMatrix, Matrix, get_row_range, get_weight
from kentroid.kernels.simd.layout import HALF_LANE_COUNT, LANE_COUNT
from kentroid.kernels.simd.memory import (
    load_half,
    load_half_masked,
    load_masked,
    load_unchecked,
    load_vector,
    store_unchecked,
    store_vector,
)
from kentroid.kernels.simd.vector import absolute, as_float64, fma, maximum, reduce_max, reduce_sum, splat


@kernel
def compute_inertia(
    rows: Matrix,
    weights: Array,
    centers: Array,
    squared_norms: Array,
    labels: Array,
    start: int,
    stop: int,
    squared_distances: Array,
) -> float:
    """Return the weighted inertia of `rows[start:stop]`.

    Unless `squared_distances` is empty, also write each row's squared distance to `squared_distances[row - start]`.
    """
    inertia = 0.0
    for row in range(start, stop):
        squared_distance = compute_squared_distance(rows, row, centers, load_unchecked(labels, row), squared_norms)
        inertia += get_weight(weights, row) * squared_distance
        if squared_distances.size:
            store_unchecked(squared_distances, row - start, squared_distance)
    return inertia


def _accumulate_dense_row_moments(rows: Array, row: int, weight: float, origin: Array, moments: Array) -> None:
    feature_count = rows.shape[1]
    stride = moments.shape[1]
    for column in range(0, feature_count, HALF_LANE_COUNT):
        values = as_float64(load_half_masked(rows, row * feature_count + column, feature_count - column))
        offsets = values - load_half(origin, column)
        store_vector(moments, column, fma(offsets, weight, load_half(moments, column)))
        store_vector(moments, stride + column, fma(offsets * weight, offsets, load_half(moments, stride + column)))


def _accumulate_sparse_row_moments(rows: CsrMatrix, row: int, weight: float, origin: Array, moments: Array) -> None:
    start, stop = get_row_range(rows, row)
    for index in range(start, stop):
        value = load_unchecked(rows.data, index) * 1.0
        column = load_unchecked(rows.indices, index)
        moments[0, column] += weight * value
        moments[1, column] += weight * value * value


_accumulate_row_moments = overload_by_format(_accumulate_dense_row_moments, _accumulate_sparse_row_moments)


@kernel
def accumulate_moments(rows: Matrix, weights: Array, origin: Array, start: int, stop: int, moments: Array) -> None:
    """Add the weighted sum of `row - origin` to `moments[0]`, and that of its squares to `moments[1]`.

    `origin` and both rows of `moments` are padded. For sparse rows, `origin` must be zero.
    """
    for row in range(start, stop):
        _accumulate_row_moments(rows, row, get_weight(weights, row), origin, moments)


@kernel
def compute_max_offset(points: Array, origin: Array) -> float:
    """Return the maximum of `abs(points - origin)`, or NaN if a value is not finite. `origin` is padded with zeros."""
    feature_count = points.shape[1]
    max_offsets = splat(0.0)
    finite_check = max_offsets  # Zero times NaN or infinity is NaN, which propagates.
    for point in range(points.shape[0]):
        for column in range(0, feature_count, LANE_COUNT):
            values = load_masked(points, point * feature_count + column, feature_count - column)
            offsets = as_float64(values) - load_vector(origin, column)
            max_offsets = maximum(absolute(offsets), max_offsets)
            finite_check = finite_check + offsets * 0.0
    return reduce_max(max_offsets) + reduce_sum(finite_check)


@kernel
def normalize_means(means: Array, fallback: Array, round_to_float32: bool, out: Array) -> None:
    """Write each row of `means`, scaled to unit norm, to `out`. If its norm is zero, copy the row of `fallback`."""
    cluster_count, feature_count = means.shape
    for cluster in range(cluster_count):
        start = cluster * feature_count
        squares = splat(0.0)
        for column in range(0, feature_count, LANE_COUNT):
            values = load_masked(means, start + column, feature_count - column)
            squares = fma(values, values, squares)
        norm = math.sqrt(reduce_sum(squares))
        if norm == 0.0:
            for index in range(start, start + feature_count):
                store_unchecked(out, index, load_unchecked(fallback, index))
        else:
            for index in range(start, start + feature_count):
                value = load_unchecked(means, index) / norm
                store_unchecked(out, index, np.float64(np.float32(value)) if round_to_float32 else value)


@kernel
def has_duplicate_columns(rows: CsrMatrix, last_row_by_column: Array) -> bool:
    """Return whether any row stores a column twice. `last_row_by_column` is a buffer of shape (d,), filled with -1."""
    for row in range(rows.shape[0]):
        start, stop = get_row_range(rows, row)
        for index in range(start, stop):
            column = load_unchecked(rows.indices, index)
            if last_row_by_column[column] == row:
                return True
            last_row_by_column[column] = row
    return False
