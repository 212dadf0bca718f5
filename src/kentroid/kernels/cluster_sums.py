"""Weighted per-cluster sums in double-double, so that the means do not depend on the order of additions and removals.

`partial_sums` has shape (chunks, k, record size), with one record for each chunk of rows and each cluster. A record is
the high parts of the feature sums, then their low parts, then `FIELD_COUNT` scalar fields. Both parts are padded to a
multiple of 8.

An update adds a row to a cluster or removes it. It is two int32 values: the row index minus `base_row`, and a code,
which is `2 * cluster` for an addition and `2 * cluster + 1` for a removal.
"""

import numpy as np

from kentroid.kernels.compensated import add_compensated
from kentroid.kernels.jit import inlined, kernel, overload_by_format, subroutine
from kentroid.kernels.row_formats import Array, CsrMatrix, Matrix, get_row_range, get_weight, prefetch_row
from kentroid.kernels.simd.layout import HALF_LANE_COUNT, LANE_COUNT
from kentroid.kernels.simd.memory import (
    allocate_on_stack,
    load_half,
    load_half_masked,
    load_unchecked,
    load_vector,
    prefetch,
    store_unchecked,
    store_vector,
)
from kentroid.kernels.simd.vector import (
    absolute,
    as_float32,
    as_float64,
    compute_product_error,
    count_trailing_zeros,
    extract_lane,
    maximum,
    reduce_max,
    to_bitmask,
)

# The scalar fields of a record.
_WEIGHT_HIGH = 0
_WEIGHT_LOW = 1
_ROW_COUNT = 2
_IS_MODIFIED = 3  # Set by every update, and cleared by `compute_means`.
FIELD_COUNT = HALF_LANE_COUNT  # Padded, so that every record starts on a cache line.

_BATCH_SIZE = 2048  # Rows
_UPDATE_BUFFER_SIZE = 4 * _BATCH_SIZE + 2  # Two updates for each row, and one that is written but not counted.
_MIN_FRACTION_OF_PEAK = 2.0**-36  # A sum that falls below this fraction of its peak may be mostly rounding error.


@inlined
def _add_product(sums: Array, index: int, low_offset: int, a: float, b: float) -> None:
    """Add `a * b` to the double-double at `sums[index]` and `sums[index + low_offset]`."""
    high = load_unchecked(sums, index)
    low = load_unchecked(sums, index + low_offset) + compute_product_error(a, b)
    high, low = add_compensated(high, low, a * b)
    store_unchecked(sums, index, high)
    store_unchecked(sums, index + low_offset, low)


@inlined
def _add_double_double(target: Array, target_index: int, source: Array, source_index: int, low_offset: int) -> None:
    """Add a double-double of `source` to one of `target`. Each low part is `low_offset` after its high part."""
    low = load_unchecked(target, target_index + low_offset) + load_unchecked(source, source_index + low_offset)
    high, low = add_compensated(load_unchecked(target, target_index), low, load_unchecked(source, source_index))
    store_unchecked(target, target_index, high)
    store_unchecked(target, target_index + low_offset, low)


def _add_dense_row(
    rows: Array, row: int, upcoming_row: int, weight: float, sums: Array, high_start: int, low_start: int
) -> None:
    feature_count = rows.shape[1]
    for column in range(0, feature_count, HALF_LANE_COUNT):
        prefetch(rows, upcoming_row * feature_count + column)
        values = as_float64(load_half_masked(rows, row * feature_count + column, feature_count - column))
        lows = load_half(sums, low_start + column) + compute_product_error(values, weight)
        highs, lows = add_compensated(load_half(sums, high_start + column), lows, values * weight)
        store_vector(sums, high_start + column, highs)
        store_vector(sums, low_start + column, lows)


def _add_sparse_row(
    rows: CsrMatrix, row: int, upcoming_row: int, weight: float, sums: Array, high_start: int, low_start: int
) -> None:
    prefetch_row(rows, upcoming_row)
    start, stop = get_row_range(rows, row)
    for index in range(start, stop):
        high_index = high_start + load_unchecked(rows.indices, index)
        _add_product(sums, high_index, low_start - high_start, load_unchecked(rows.data, index) * 1.0, weight)


# Adds `weight * rows[row]` to a record, and prefetches `rows[upcoming_row]`.
_add_row = overload_by_format(_add_dense_row, _add_sparse_row)


@subroutine
def accumulate_rows(
    rows: Matrix, weights: Array, partial_sums: Array, chunk: int, base_row: int, updates: Array, update_count: int
) -> None:
    """Apply the first `update_count` updates to `partial_sums[chunk]`. Rows of weight zero are skipped."""
    cluster_count = partial_sums.shape[1]
    record_size = partial_sums.shape[2]
    part_size = (record_size - FIELD_COUNT) >> 1
    for update in range(update_count):
        upcoming_row = base_row + load_unchecked(updates, 2 * min(update + 2, update_count - 1))
        row = base_row + load_unchecked(updates, 2 * update)
        code = load_unchecked(updates, 2 * update + 1)
        weight = get_weight(weights, row)
        sign = 1.0 - 2.0 * (code & 1)
        if weight > 0.0:
            record = (chunk * cluster_count + (code >> 1)) * record_size
            fields = record + 2 * part_size
            _add_row(rows, row, upcoming_row, sign * weight, partial_sums, record, record + part_size)
            _add_product(partial_sums, fields + _WEIGHT_HIGH, _WEIGHT_LOW - _WEIGHT_HIGH, sign, weight)
            store_unchecked(partial_sums, fields + _ROW_COUNT, load_unchecked(partial_sums, fields + _ROW_COUNT) + sign)
            store_unchecked(partial_sums, fields + _IS_MODIFIED, 1.0)


@kernel
def apply_label_changes(
    rows: Matrix,
    weights: Array,
    partial_sums: Array,
    labels: Array,
    previous_labels: Array,
    cluster_start: int,
    cluster_stop: int,
) -> None:
    """Update `partial_sums[0, cluster_start:cluster_stop]` for the rows whose label differs from `previous_labels`.

    Both label arrays are padded. A previous label of -1 means that the row is not in the sums yet.
    """
    updates = allocate_on_stack(_UPDATE_BUFFER_SIZE, np.int32)
    for base_row in range(0, rows.shape[0], _BATCH_SIZE):
        update_count = 0
        for first_row in range(base_row, min(base_row + _BATCH_SIZE, rows.shape[0]), LANE_COUNT):
            new_labels = load_vector(labels, first_row)
            old_labels = load_vector(previous_labels, first_row)
            new_in_range = ~to_bitmask(new_labels < cluster_start) & to_bitmask(new_labels < cluster_stop)
            old_in_range = ~to_bitmask(old_labels < cluster_start) & to_bitmask(old_labels < cluster_stop)
            changed_lanes = new_in_range | old_in_range
            valid_lanes = (1 << min(rows.shape[0] - first_row, LANE_COUNT)) - 1
            changed_lanes &= ~to_bitmask(new_labels == old_labels) & valid_lanes
            while changed_lanes:
                row = first_row + count_trailing_zeros(changed_lanes)
                changed_lanes &= changed_lanes - 1
                for code in (2 * load_unchecked(previous_labels, row) + 1, 2 * load_unchecked(labels, row)):
                    store_unchecked(updates, 2 * update_count, row - base_row)
                    store_unchecked(updates, 2 * update_count + 1, code)
                    update_count += (2 * cluster_start <= code) & (code < 2 * cluster_stop)
        accumulate_rows(rows, weights, partial_sums, 0, base_row, updates, update_count)


@kernel
def merge_sums(partial_sums: Array, total: Array) -> None:
    """Add all chunks of `partial_sums` to `total`, which has one chunk."""
    chunk_count, cluster_count, record_size = partial_sums.shape
    part_size = (record_size - FIELD_COUNT) >> 1
    for record in range(chunk_count * cluster_count):
        source = record * record_size
        target = record % cluster_count * record_size
        # An empty record can still hold the rounding errors of rows that were added and removed.
        if load_unchecked(partial_sums, source + 2 * part_size + _ROW_COUNT) == 0.0:
            continue
        for column in range(part_size):
            _add_double_double(total, target + column, partial_sums, source + column, part_size)
        source_fields = source + 2 * part_size
        target_fields = target + 2 * part_size
        _add_double_double(
            total, target_fields + _WEIGHT_HIGH, partial_sums, source_fields + _WEIGHT_HIGH, _WEIGHT_LOW - _WEIGHT_HIGH
        )
        row_count = load_unchecked(total, target_fields + _ROW_COUNT)
        row_count += load_unchecked(partial_sums, source_fields + _ROW_COUNT)
        store_unchecked(total, target_fields + _ROW_COUNT, row_count)
        store_unchecked(total, target_fields + _IS_MODIFIED, 1.0)


@kernel
def compute_means(
    partial_sums: Array, round_to_float32: bool, means: Array, cluster_weights: Array, counts: Array, peaks: Array
) -> tuple[bool, int]:
    """Write the weight and row count of every cluster, and the correctly rounded mean of each one that was modified.

    `peaks` has shape (k, 2), starts as zeros, and tracks each cluster's largest absolute sum and largest weight.

    Returns whether the sums are accurate, and the number of empty clusters. They are not accurate if a sum or a weight
    has overflowed or has fallen below `_MIN_FRACTION_OF_PEAK` of its peak.
    """
    chunk_count, cluster_count, record_size = partial_sums.shape
    part_size = (record_size - FIELD_COUNT) >> 1
    feature_count = means.shape[1]
    is_accurate = True
    empty_count = 0
    for cluster in range(cluster_count):
        weight = 0.0
        weight_low = 0.0
        row_count = 0.0
        modified_count = 0.0
        for chunk in range(chunk_count):
            fields = (chunk * cluster_count + cluster) * record_size + 2 * part_size
            weight_low = weight_low + load_unchecked(partial_sums, fields + _WEIGHT_LOW)
            chunk_weight = load_unchecked(partial_sums, fields + _WEIGHT_HIGH)
            weight, weight_low = add_compensated(weight, weight_low, chunk_weight)
            row_count += load_unchecked(partial_sums, fields + _ROW_COUNT)
            modified_count += load_unchecked(partial_sums, fields + _IS_MODIFIED)
            store_unchecked(partial_sums, fields + _IS_MODIFIED, 0.0)
        weight, weight_low = add_compensated(weight, 0.0, weight_low)
        store_unchecked(counts, cluster, row_count)
        store_unchecked(cluster_weights, cluster, weight if row_count else 0.0)
        empty_count += row_count == 0.0
        if row_count == 0.0 or modified_count == 0.0:
            continue

        zeros = load_half_masked(partial_sums, 0, 0)
        max_sums = zeros
        inverse_weight = 1.0 / weight
        for column in range(0, part_size, HALF_LANE_COUNT):
            highs = zeros
            lows = zeros
            for chunk in range(chunk_count):
                index = (chunk * cluster_count + cluster) * record_size + column
                lows = lows + load_half(partial_sums, index + part_size)
                highs, lows = add_compensated(highs, lows, load_half(partial_sums, index))
            max_sums = maximum(absolute(highs + lows), max_sums)
            # Double-double division: an approximate quotient, then one correction from its remainder.
            mean = (highs + lows) * inverse_weight
            remainder = ((highs - mean * weight) - compute_product_error(mean, weight)) + (lows - mean * weight_low)
            mean += remainder * inverse_weight
            if round_to_float32:
                mean = as_float64(as_float32(mean))
            if column + HALF_LANE_COUNT <= feature_count:
                store_vector(means, cluster * feature_count + column, mean)
            else:
                for lane in range(feature_count - column):
                    store_unchecked(means, cluster * feature_count + column + lane, extract_lane(mean, lane))

        for peak_index, magnitude in ((2 * cluster, reduce_max(max_sums)), (2 * cluster + 1, weight)):
            is_accurate &= _MIN_FRACTION_OF_PEAK * load_unchecked(peaks, peak_index) <= magnitude < np.inf
            if magnitude > load_unchecked(peaks, peak_index):
                store_unchecked(peaks, peak_index, magnitude)
    return is_accurate, empty_count
