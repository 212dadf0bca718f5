"""Conversion of rows and centers to float16, with their rounding errors.

Points are first translated and scaled by an `origin_and_scale` vector, which holds an origin, padded with zeros to the
padded feature count, and then a power of two. It is float64 for float64 rows, and otherwise float32.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from kentroid.kernels.gpu.launch import ceil_div, choose_tile_rows, compute_tile_indices, load_rows, next_power_of_two

MIN_NORMAL_FLOAT16 = tl.constexpr(2.0**-14)
MAX_CENTER_NORM = tl.constexpr(2.0**15)  # Centers with a larger scaled norm are excluded from the filter.
EXCLUDED_SCORE = tl.constexpr(2.0**100)  # The score of excluded centers and of padding.
# Up to this feature count, a program converts its rows itself and reuses them for all centers.
MAX_RESIDENT_FEATURES = 128
HIGH_DIM_TILE_COLUMNS = 64
# Centers within both limits use the float32 filter.
LOW_DIM_MAX_FEATURES = 16
LOW_DIM_MAX_CENTER_VALUES = 384

# The rows of `PackedCenters.statistics`.
NORM = tl.constexpr(0)  # An upper bound on the scaled norm, before and after rounding.
RELATIVE_ERROR = tl.constexpr(1)  # The norm of the rounding error, as a fraction of the center's norm.
SHIFT = tl.constexpr(2)  # The scaled distance from the previous center.
CHANGED_COUNT = tl.constexpr(3)  # The number of coordinates that differ from the previous center's.
MAX_OFFSET = tl.constexpr(4)  # The largest coordinate difference from the origin, before scaling.
_STATISTIC_COUNT = 5


class PackedCenters(NamedTuple):
    """Centers in the formats that the filters read, for k centers and d features."""

    centers: Tensor  # (k, d) float64
    origin_and_scale: Tensor  # (padded d + 1,)
    negated_float16: Tensor  # (padded k, padded d)
    half_squared_norms: Tensor  # (padded k,) float32, of `negated_float16`
    scaled_float32: Tensor | None  # (padded k, padded d), only if the float32 filter applies
    statistics: Tensor  # (5, k) float64
    max_statistics: Tensor  # (5,) the maximum over all centers
    tile_centers: int  # The number of centers that are scored at once.


def pad_feature_count(feature_count: int) -> int:
    if feature_count <= MAX_RESIDENT_FEATURES:
        return max(16, next_power_of_two(feature_count))
    return ceil_div(feature_count, HIGH_DIM_TILE_COLUMNS) * HIGH_DIM_TILE_COLUMNS


def compute_flush_error(feature_count: int) -> float:
    """Return an upper bound on the norm of the subnormal values that `_round_to_float16` flushes to zero."""
    return 1.01 * MIN_NORMAL_FLOAT16.value * feature_count**0.5


@triton.jit
def _round_to_float16(values: tl.tensor) -> tl.tensor:
    """Tensor cores receive only normal numbers. Any other value becomes zero, and so counts as rounding error."""
    magnitudes = tl.abs(values)
    return tl.where((magnitudes >= MIN_NORMAL_FLOAT16) & (magnitudes <= MAX_CENTER_NORM), values, 0.0).to(tl.float16)


@triton.jit
def load_float16_rows(
    X: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    origin_and_scale: tl.tensor,
    FEATURE_COUNT: tl.constexpr,
    PADDED_FEATURE_COUNT: tl.constexpr,
) -> tuple:
    """Return a translated and scaled tile in float16, its squares, and the squares of its rounding errors."""
    origin = tl.load(origin_and_scale + columns)
    offsets = load_rows(X, rows, columns, FEATURE_COUNT).to(origin.dtype) - origin[None, :]
    values = (offsets * tl.load(origin_and_scale + PADDED_FEATURE_COUNT)).to(tl.float32)
    float16_values = _round_to_float16(values)
    rounded = float16_values.to(tl.float32)
    return float16_values, rounded * rounded, (values - rounded) * (values - rounded)


@triton.jit(do_not_specialize=["row_count"])
def _pack_rows_kernel(
    X: tl.tensor,
    row_indices: tl.tensor,
    row_count: tl.tensor,
    origin_and_scale: tl.tensor,
    packed_rows: tl.tensor,
    row_statistics: tl.tensor,
    FEATURE_COUNT: tl.constexpr,
    PADDED_FEATURE_COUNT: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    positions, row_mask, rows = compute_tile_indices(row_indices, row_count, TILE_ROWS)
    square_sums = tl.full((TILE_ROWS, TILE_COLUMNS), 0, tl.float32)
    squared_error_sums = tl.full((TILE_ROWS, TILE_COLUMNS), 0, tl.float32)
    for first_column in range(0, PADDED_FEATURE_COUNT, TILE_COLUMNS):
        columns = first_column + tl.arange(0, TILE_COLUMNS)
        values, squares, squared_errors = load_float16_rows(
            X, rows, columns, origin_and_scale, FEATURE_COUNT, PADDED_FEATURE_COUNT
        )
        tl.store(packed_rows + positions[:, None] * PADDED_FEATURE_COUNT + columns[None, :], values, row_mask[:, None])
        square_sums += squares
        squared_error_sums += squared_errors
    tl.store(row_statistics + 2 * positions, tl.sum(square_sums, 1), row_mask)
    tl.store(row_statistics + 2 * positions + 1, tl.sum(squared_error_sums, 1), row_mask)


def pack_rows(X: Tensor, row_indices: Tensor | None, row_count: int, origin_and_scale: Tensor) -> tuple[Tensor, Tensor]:
    """Return high-dimensional rows in float16, and each row's squared norm and squared rounding error."""
    padded_feature_count = len(origin_and_scale) - 1
    tile_rows = choose_tile_rows(32, row_count)
    packed_rows = X.new_empty((row_count, padded_feature_count), dtype=torch.float16)
    row_statistics = X.new_empty((row_count, 2), dtype=torch.float32)
    _pack_rows_kernel[(ceil_div(row_count, tile_rows),)](
        X,
        row_indices,
        row_count,
        origin_and_scale,
        packed_rows,
        row_statistics,
        FEATURE_COUNT=X.shape[1],
        PADDED_FEATURE_COUNT=padded_feature_count,
        TILE_ROWS=tile_rows,
        TILE_COLUMNS=HIGH_DIM_TILE_COLUMNS,
        enable_fp_fusion=True,
    )
    return packed_rows, row_statistics


@triton.jit(do_not_specialize=["cluster_count"])
def _pack_centers_kernel(
    centers: tl.tensor,
    previous_centers: tl.tensor,
    cluster_count: tl.tensor,
    origin_and_scale: tl.tensor,
    negated_float16: tl.tensor,
    half_squared_norms: tl.tensor,
    scaled_float32: tl.tensor,
    statistics: tl.tensor,
    FLUSH_ERROR: tl.constexpr,
    FEATURE_COUNT: tl.constexpr,
    PADDED_FEATURE_COUNT: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    positions, row_mask, rows = compute_tile_indices(None, cluster_count, TILE_ROWS)
    scale = tl.load(origin_and_scale + PADDED_FEATURE_COUNT).to(tl.float64)
    squared_norm = tl.full((TILE_ROWS,), 0, tl.float64)
    rounded_squared_norm = tl.full((TILE_ROWS,), 0, tl.float64)
    squared_error = tl.full((TILE_ROWS,), 0, tl.float64)
    squared_shift = tl.full((TILE_ROWS,), 0, tl.float64)
    changed_count = tl.full((TILE_ROWS,), 0, tl.float64)
    max_offset = tl.full((TILE_ROWS,), 0, tl.float64)
    for first_column in range(0, PADDED_FEATURE_COUNT, TILE_COLUMNS):
        columns = first_column + tl.arange(0, TILE_COLUMNS)
        current = load_rows(centers, rows, columns, FEATURE_COUNT)
        previous = load_rows(previous_centers, rows, columns, FEATURE_COUNT)
        offsets = current - tl.load(origin_and_scale + columns).to(tl.float64)[None, :]
        values = offsets * scale
        shifts = (current - previous) * scale
        float16_values = _round_to_float16((-values).to(tl.float32))
        tl.store(negated_float16 + positions[:, None] * PADDED_FEATURE_COUNT + columns[None, :], float16_values)
        if scaled_float32 is not None:
            pointers = scaled_float32 + positions[:, None] * PADDED_FEATURE_COUNT + columns[None, :]
            tl.store(pointers, values.to(tl.float32))
        negated = float16_values.to(tl.float32).to(tl.float64)
        squared_norm += tl.sum(values * values, 1)
        rounded_squared_norm += tl.sum(negated * negated, 1)
        squared_error += tl.sum((values + negated) * (values + negated), 1)
        squared_shift += tl.sum(shifts * shifts, 1)
        changed_count += tl.sum((current != previous).to(tl.float64), 1)
        # NaN counts as infinity, so that the caller's range check rejects it.
        max_offset = tl.maximum(max_offset, tl.max(tl.where(offsets == offsets, tl.abs(offsets), float("inf")), 1))
    norm = tl.sqrt(squared_norm)
    error = tl.sqrt(squared_error)
    is_included = row_mask & (norm < MAX_CENTER_NORM)
    half_squared_norm = tl.where(is_included, 0.5 * rounded_squared_norm, EXCLUDED_SCORE)
    tl.store(half_squared_norms + positions, half_squared_norm.to(tl.float32))
    tl.store(statistics + NORM * cluster_count + positions, tl.where(is_included, norm + error, 0.0), row_mask)
    relative_error = tl.where(is_included & (error > FLUSH_ERROR), (error - FLUSH_ERROR) / norm, 0.0)
    tl.store(statistics + RELATIVE_ERROR * cluster_count + positions, relative_error, row_mask)
    tl.store(statistics + SHIFT * cluster_count + positions, tl.sqrt(squared_shift), row_mask)
    tl.store(statistics + CHANGED_COUNT * cluster_count + positions, changed_count, row_mask)
    tl.store(statistics + MAX_OFFSET * cluster_count + positions, max_offset, row_mask)


def pack_centers(centers: Tensor, previous_centers: Tensor, origin_and_scale: Tensor) -> PackedCenters:
    """Convert `centers` for the filters, and measure their shifts from `previous_centers`."""
    cluster_count, feature_count = centers.shape
    padded_feature_count = len(origin_and_scale) - 1
    max_tile_centers = 64 if feature_count <= MAX_RESIDENT_FEATURES else 128
    tile_centers = min(max(16, next_power_of_two(cluster_count)), max_tile_centers)
    padded_cluster_count = ceil_div(cluster_count, tile_centers) * tile_centers
    padded_shape = (padded_cluster_count, padded_feature_count)
    is_low_dim = feature_count <= LOW_DIM_MAX_FEATURES and cluster_count * feature_count <= LOW_DIM_MAX_CENTER_VALUES

    negated_float16 = centers.new_empty(padded_shape, dtype=torch.float16)
    half_squared_norms = centers.new_empty(padded_cluster_count, dtype=torch.float32)
    scaled_float32 = centers.new_empty(padded_shape, dtype=torch.float32) if is_low_dim else None
    statistics = centers.new_empty((_STATISTIC_COUNT, cluster_count))
    tile_rows = min(tile_centers, choose_tile_rows(8, cluster_count))
    _pack_centers_kernel[(padded_cluster_count // tile_rows,)](
        centers,
        previous_centers,
        cluster_count,
        origin_and_scale,
        negated_float16,
        half_squared_norms,
        scaled_float32,
        statistics,
        FLUSH_ERROR=compute_flush_error(feature_count),
        FEATURE_COUNT=feature_count,
        PADDED_FEATURE_COUNT=padded_feature_count,
        TILE_ROWS=tile_rows,
        TILE_COLUMNS=min(padded_feature_count, HIGH_DIM_TILE_COLUMNS),
        enable_fp_fusion=True,
    )
    return PackedCenters(
        centers=centers,
        origin_and_scale=origin_and_scale,
        negated_float16=negated_float16,
        half_squared_norms=half_squared_norms,
        scaled_float32=scaled_float32,
        statistics=statistics,
        max_statistics=statistics.amax(1),
        tile_centers=tile_centers,
    )
