"""Weighted cluster sums in double-double arithmetic, so that the means do not depend on the order of the updates.

Each cluster's sums are split over several shards, so that few clusters still occupy many programs:

- `partial_sums` has shape (shards, clusters, 2, features): the high parts, then the low parts.
- `partial_weights` has shape (shards, clusters, 3): the weight's high part, its low part, and the row count.

These kernels are compiled without fused multiply-add, which would invalidate the error-free transformations.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kentroid.kernels.gpu.distances import choose_tile_columns
from kentroid.kernels.gpu.launch import as_loop_bound, ceil_div, choose_tile_rows, compute_tile_indices, load_rows

# A sum that falls below this fraction of its peak magnitude may consist mostly of rounding error.
_CANCELLATION_RATIO = tl.constexpr(2.0**-36)
_TILE_SIZE = 512
_TARGET_PROGRAM_COUNT = 2048  # Enough to occupy a large GPU.
_MIN_ROWS_PER_SHARD = 2048
_MAX_SHARD_COUNT = 128


def choose_shard_count(row_count: int, feature_count: int, cluster_count: int) -> int:
    programs_per_shard = cluster_count * ceil_div(feature_count, choose_tile_columns(feature_count))
    shard_count = min(
        _TARGET_PROGRAM_COUNT // programs_per_shard,
        row_count // (_MIN_ROWS_PER_SHARD * cluster_count),
        _MAX_SHARD_COUNT,
    )
    return max(1, shard_count)


@triton.jit
def _add_compensated(high: tl.tensor, low: tl.tensor, term: tl.tensor) -> tuple:
    """Add `term` to the double-double (`high`, `low`) with Knuth's two-sum."""
    rounded_sum = high + term
    rounded_term = rounded_sum - high
    return rounded_sum, low + ((high - (rounded_sum - rounded_term)) + (term - rounded_term))


@triton.jit
def _compute_product_error(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Return the rounding error of `a * b` by Dekker's algorithm. `tl.fma` rounds twice in Triton's interpreter."""
    a_high = ((a.to(tl.int64, bitcast=True) + 2**26) & -(2**27)).to(tl.float64, bitcast=True)
    b_high = ((b.to(tl.int64, bitcast=True) + 2**26) & -(2**27)).to(tl.float64, bitcast=True)
    a_low = a - a_high
    b_low = b - b_high
    return (((a_high * b_high - a * b) + a_high * b_low) + a_low * b_high) + a_low * b_low


@triton.jit
def _add_column_sums(
    pointers: tl.tensor, LOW_OFFSET: tl.constexpr, mask: tl.tensor, tile_high: tl.tensor, tile_low: tl.tensor
) -> None:
    """Add each column's sum to the double-double at `pointers` and `pointers + LOW_OFFSET`."""
    # The extracted leading bits are multiples of one power of two, so their sum is exact in any order.
    pivot = tl.max(tl.abs(tile_high), 0, keep_dims=True) * (4 * tile_high.shape[0])
    leading = (tile_high + pivot) - pivot
    low = tl.load(pointers + LOW_OFFSET, mask, other=0.0) + tl.sum((tile_high - leading) + tile_low, 0)
    high, low = _add_compensated(tl.load(pointers, mask, other=0.0), low, tl.sum(leading, 0))
    tl.debug_barrier()  # Several warps may load one element, and all must do so before it is stored.
    tl.store(pointers, high, mask)
    tl.store(pointers + LOW_OFFSET, low, mask)


@triton.jit(do_not_specialize=["cluster_count", "shard_count"])
def _accumulate_kernel(
    X: tl.tensor,
    sample_weight: tl.tensor,
    updates: tl.tensor,
    cluster_offsets: tl.tensor,
    cluster_count: tl.tensor,
    shard_count: tl.tensor,
    partial_sums: tl.tensor,
    partial_weights: tl.tensor,
    FEATURE_COUNT: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    slot = tl.program_id(0).to(tl.int64)  # shard index * cluster_count + cluster index
    start = tl.load(cluster_offsets + slot % cluster_count)
    end = tl.load(cluster_offsets + slot % cluster_count + 1)
    start += slot // cluster_count * TILE_ROWS
    if start < end:
        columns = tl.program_id(1) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
        sum_high = tl.full((TILE_ROWS, TILE_COLUMNS), 0, tl.float64)
        sum_low = tl.full((TILE_ROWS, TILE_COLUMNS), 0, tl.float64)
        weight_high = tl.full((TILE_ROWS,), 0, tl.float64)
        weight_low = tl.full((TILE_ROWS,), 0, tl.float64)
        count_changes = tl.full((TILE_ROWS,), 0, tl.float64)
        while start < end:
            positions = start + tl.arange(0, TILE_ROWS)
            update = tl.load(updates + tl.minimum(positions, end - 1))
            rows = tl.where(update < 0, -1 - update, update)
            signed_weight = tl.where(positions < end, tl.where(update < 0, -1, 1), 0).to(tl.float64)
            values = load_rows(X, rows, columns, FEATURE_COUNT).to(tl.float64)
            if sample_weight is None:
                count_changes += signed_weight
            else:
                row_weight = tl.load(sample_weight + rows)
                count_changes += tl.where(row_weight > 0, signed_weight, 0.0)
                signed_weight *= row_weight
                sum_low += _compute_product_error(values, signed_weight[:, None])
            sum_high, sum_low = _add_compensated(sum_high, sum_low, values * signed_weight[:, None])
            weight_high, weight_low = _add_compensated(weight_high, weight_low, signed_weight)
            start += shard_count * TILE_ROWS
        sum_pointers = partial_sums + slot * (2 * FEATURE_COUNT) + columns
        _add_column_sums(sum_pointers, FEATURE_COUNT, columns < FEATURE_COUNT, sum_high, sum_low)
        if tl.program_id(1) == 0:
            column = tl.arange(0, 1)
            weight_pointers = partial_weights + slot * 3 + column
            _add_column_sums(weight_pointers, 1, column == 0, weight_high[:, None], weight_low[:, None])
            row_count = tl.load(partial_weights + slot * 3 + 2) + tl.sum(count_changes)
            tl.debug_barrier()
            tl.store(partial_weights + slot * 3 + 2, row_count)


def accumulate_rows(
    X: Tensor,
    sample_weight: Tensor | None,
    updates: Tensor,
    cluster_offsets: Tensor,
    partial_sums: Tensor,
    partial_weights: Tensor,
) -> None:
    """Apply `updates[cluster_offsets[j] : cluster_offsets[j + 1]]` to each cluster j.

    An update is the index of a row to add, or the bitwise complement of the index of a row to subtract.
    """
    shard_count, cluster_count, _, feature_count = partial_sums.shape
    tile_columns = choose_tile_columns(feature_count)
    _accumulate_kernel[(shard_count * cluster_count, ceil_div(feature_count, tile_columns))](
        X,
        sample_weight,
        updates,
        cluster_offsets,
        cluster_count,
        shard_count,
        partial_sums,
        partial_weights,
        FEATURE_COUNT=feature_count,
        TILE_ROWS=choose_tile_rows(_TILE_SIZE // tile_columns, len(updates) // cluster_count),
        TILE_COLUMNS=tile_columns,
        enable_fp_fusion=False,
    )


@triton.jit
def _merge_shards(
    pointers: tl.tensor, LOW_OFFSET: tl.constexpr, mask: tl.tensor, shard_count: tl.tensor, shard_stride: tl.tensor
) -> tuple:
    """Return the normalized double-double sum over all shards."""
    high = tl.full(pointers.shape, 0, tl.float64)
    low = tl.full(pointers.shape, 0, tl.float64)
    for _ in range(shard_count):
        low += tl.load(pointers + LOW_OFFSET, mask, other=0.0)
        high, low = _add_compensated(high, low, tl.load(pointers, mask, other=0.0))
        pointers += shard_stride
    return _add_compensated(high, 0.0, low)


@triton.jit(do_not_specialize=["cluster_count", "shard_count"])
def _means_kernel(
    partial_sums: tl.tensor,
    partial_weights: tl.tensor,
    cluster_count: tl.tensor,
    shard_count: tl.tensor,
    peaks: tl.tensor,
    new_peaks: tl.tensor,
    output: tl.tensor,
    ROUND_TO_FLOAT32: tl.constexpr,
    FEATURE_COUNT: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    _positions, row_mask, clusters = compute_tile_indices(None, cluster_count, TILE_ROWS)
    shard_size = cluster_count.to(tl.int64)
    weight, weight_low = _merge_shards(partial_weights + clusters * 3, 1, row_mask, shard_count, shard_size * 3)
    row_count = tl.full((TILE_ROWS,), 0, tl.float64)
    for shard_index in range(shard_count):
        row_count += tl.load(partial_weights + (shard_index * shard_size + clusters) * 3 + 2)
    has_rows = row_count > 0
    divisor = tl.where(has_rows, weight, 1.0)[:, None]
    reciprocal = 1.0 / divisor

    max_magnitude = tl.full((TILE_ROWS,), 0, tl.float64)
    max_peak = tl.full((TILE_ROWS,), 0, tl.float64)
    is_valid = row_mask
    for first_column in range(0, FEATURE_COUNT, TILE_COLUMNS):
        columns = (first_column + tl.arange(0, TILE_COLUMNS))[None, :]
        mask = row_mask[:, None] & (columns < FEATURE_COUNT)
        sum_pointers = partial_sums + clusters[:, None] * (2 * FEATURE_COUNT) + columns
        high, low = _merge_shards(sum_pointers, FEATURE_COUNT, mask, shard_count, shard_size * (2 * FEATURE_COUNT))
        magnitude = tl.where(high == high, tl.abs(high), float("inf"))
        peak_offsets = clusters[:, None] * (FEATURE_COUNT + 1) + columns
        peak = tl.maximum(tl.load(peaks + peak_offsets, mask, other=0.0), magnitude)
        tl.store(new_peaks + peak_offsets, peak, mask)
        max_magnitude = tl.maximum(max_magnitude, tl.max(magnitude, 1))
        max_peak = tl.maximum(max_peak, tl.max(peak, 1))
        # A single sum that returns to exactly zero is valid. That is common with pixel data.
        is_valid &= tl.max(((magnitude > 0) & (magnitude < peak * _CANCELLATION_RATIO)).to(tl.int32), 1) == 0

        # One correction step with the residual gives the correctly rounded quotient.
        mean = high * reciprocal
        residual = (high - mean * divisor) - _compute_product_error(mean, divisor)
        mean += (residual + (low - mean * weight_low[:, None])) * reciprocal
        if ROUND_TO_FLOAT32:
            mean = mean.to(tl.float32).to(tl.float64)
        tl.store(output + clusters[:, None] * FEATURE_COUNT + columns, tl.where(has_rows[:, None], mean, 0.0), mask)

    peak_weight = tl.maximum(tl.load(peaks + clusters * (FEATURE_COUNT + 1) + FEATURE_COUNT), weight)
    tl.store(new_peaks + clusters * (FEATURE_COUNT + 1) + FEATURE_COUNT, peak_weight, row_mask)
    is_valid &= (max_magnitude >= max_peak * _CANCELLATION_RATIO) & (weight >= peak_weight * _CANCELLATION_RATIO)
    is_valid &= max_magnitude + weight < float("inf")
    output += shard_size * FEATURE_COUNT + clusters
    tl.store(output, tl.where(has_rows, weight, 0.0), row_mask)
    tl.store(output + shard_size, row_count, row_mask)
    tl.store(output + 2 * shard_size, (is_valid | ~has_rows).to(tl.float64), row_mask)


def compute_means(
    partial_sums: Tensor, partial_weights: Tensor, peaks: Tensor, *, round_to_float32: bool
) -> tuple[Tensor, Tensor]:
    """Return the cluster statistics and the updated `peaks`: the largest magnitudes of each cluster's sums and weight.

    The statistics are one flat tensor, for a single transfer to the host: the correctly rounded means, then the
    clusters' weights, their row counts, and whether their sums are free of overflow and catastrophic cancellation.
    """
    shard_count, cluster_count, _, feature_count = partial_sums.shape
    tile_columns = choose_tile_columns(feature_count)
    tile_rows = choose_tile_rows(max(1, 128 // tile_columns), cluster_count)
    output = partial_sums.new_empty(cluster_count * (feature_count + 3))
    new_peaks = torch.empty_like(peaks)
    _means_kernel[(ceil_div(cluster_count, tile_rows),)](
        partial_sums,
        partial_weights,
        cluster_count,
        as_loop_bound(shard_count),
        peaks,
        new_peaks,
        output,
        ROUND_TO_FLOAT32=round_to_float32,
        FEATURE_COUNT=feature_count,
        TILE_ROWS=tile_rows,
        TILE_COLUMNS=tile_columns,
        enable_fp_fusion=False,
    )
    return output, new_peaks
