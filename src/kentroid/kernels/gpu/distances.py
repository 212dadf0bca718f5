"""Distances from coordinate differences, which stay accurate however far the rows are from the origin."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kentroid.kernels.gpu.launch import (
    as_loop_bound,
    ceil_div,
    choose_tile_rows,
    compute_tile_indices,
    load_rows,
    next_power_of_two,
)

_PAIRWISE_TILE_SIZE = 64


def choose_tile_columns(feature_count: int) -> int:
    return min(max(2, next_power_of_two(feature_count)), 128)


@triton.jit
def compute_paired_squared_distances(
    X: tl.tensor,
    rows: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    FEATURE_COUNT: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> tl.tensor:
    """Return the float64 squared distance from `X[rows[i]]` to `centers[labels[i]]`, for each i."""
    sums = tl.full((rows.shape[0], TILE_COLUMNS), 0, tl.float64)
    for first_column in range(0, FEATURE_COUNT, TILE_COLUMNS):
        columns = first_column + tl.arange(0, TILE_COLUMNS)
        values = load_rows(X, rows, columns, FEATURE_COUNT).to(tl.float64)
        differences = values - load_rows(centers, labels.to(tl.int64), columns, FEATURE_COUNT)
        sums += differences * differences
    return tl.sum(sums, 1)


@triton.jit(do_not_specialize=["row_count"])
def _squared_distances_kernel(
    X: tl.tensor,
    row_indices: tl.tensor,
    row_count: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    output: tl.tensor,
    FEATURE_COUNT: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    positions, row_mask, rows = compute_tile_indices(row_indices, row_count, TILE_ROWS)
    output += positions
    tile_labels = tl.load(labels + positions, row_mask, other=0)
    squared_distances = compute_paired_squared_distances(X, rows, centers, tile_labels, FEATURE_COUNT, TILE_COLUMNS)
    tl.store(output, squared_distances, row_mask)


def compute_squared_distances(X: Tensor, row_indices: Tensor | None, centers: Tensor, labels: Tensor) -> Tensor:
    """Return the squared distance from `X[row_indices[i]]` to `centers[labels[i]]`. None selects all rows."""
    row_count = len(labels)
    tile_columns = choose_tile_columns(X.shape[1])
    tile_rows = choose_tile_rows(1024 // tile_columns, row_count)
    output = centers.new_empty(row_count)
    _squared_distances_kernel[(ceil_div(row_count, tile_rows),)](
        X,
        row_indices,
        row_count,
        centers,
        labels,
        output,
        FEATURE_COUNT=X.shape[1],
        TILE_ROWS=tile_rows,
        TILE_COLUMNS=tile_columns,
        enable_fp_fusion=True,
    )
    return output


@triton.jit
def _compute_tile_squared_distances(
    X: tl.tensor,
    rows: tl.tensor,
    center_tile: tl.tensor,
    scale: tl.tensor,
    FEATURE_COUNT: tl.constexpr,
    TILE_CENTERS: tl.constexpr,
) -> tl.tensor:
    """Return the squared distances from `X[rows] * scale` to a column-major tile of centers, in the tile's dtype."""
    sums = tl.full((rows.shape[0], TILE_CENTERS), 0, center_tile.dtype.element_ty)
    row_pointers = X + rows * FEATURE_COUNT
    for column in range(FEATURE_COUNT):
        values = tl.load(row_pointers + column).to(sums.dtype) * scale
        center_values = tl.load(center_tile + column * TILE_CENTERS + tl.arange(0, TILE_CENTERS))
        differences = values[:, None] - center_values[None, :]
        sums += differences * differences
    return sums


def _transpose_into_tiles(centers: Tensor) -> Tensor:
    """Return `centers` with shape (tile count, feature count, centers per tile), padded with the last center."""
    tile_centers = min(max(16, next_power_of_two(len(centers))), _PAIRWISE_TILE_SIZE)
    padded_centers = torch.cat([centers, centers[-1:].expand(-len(centers) % tile_centers, -1)])
    return padded_centers.view(-1, tile_centers, centers.shape[1]).transpose(1, 2).contiguous()


@triton.jit(do_not_specialize=["row_count", "tile_count", "cluster_count"])
def _pairwise_distances_kernel(
    X: tl.tensor,
    row_count: tl.tensor,
    center_tiles: tl.tensor,
    tile_count: tl.tensor,
    cluster_count: tl.tensor,
    output: tl.tensor,
    FEATURE_COUNT: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_CENTERS: tl.constexpr,
) -> None:
    positions, row_mask, rows = compute_tile_indices(None, row_count, TILE_ROWS)
    for tile_index in range(tile_count):
        distances = tl.sqrt(_compute_tile_squared_distances(X, rows, center_tiles, 1.0, FEATURE_COUNT, TILE_CENTERS))
        center_indices = (tile_index * TILE_CENTERS + tl.arange(0, TILE_CENTERS))[None, :]
        tl.store(
            output + positions[:, None] * cluster_count + center_indices,
            distances.to(output.dtype.element_ty),
            row_mask[:, None] & (center_indices < cluster_count),
        )
        center_tiles += FEATURE_COUNT * TILE_CENTERS


def compute_pairwise_distances(X: Tensor, centers: Tensor, output: Tensor) -> None:
    """Write the distance from each row to each center into `output`."""
    center_tiles = _transpose_into_tiles(centers)
    tile_count, feature_count, tile_centers = center_tiles.shape
    tile_rows = choose_tile_rows(_PAIRWISE_TILE_SIZE, len(X))
    _pairwise_distances_kernel[(ceil_div(len(X), tile_rows),)](
        X,
        len(X),
        center_tiles,
        as_loop_bound(tile_count),
        len(centers),
        output,
        FEATURE_COUNT=feature_count,
        TILE_ROWS=tile_rows,
        TILE_CENTERS=tile_centers,
        num_warps=8,
        enable_fp_fusion=True,
    )


@triton.jit(do_not_specialize=["row_count", "tile_count"])
def _potential_reductions_kernel(
    X: tl.tensor,
    sample_weight: tl.tensor,
    min_squared_distances: tl.tensor,
    row_count: tl.tensor,
    candidate_tiles: tl.tensor,
    tile_count: tl.tensor,
    scale_pointer: tl.tensor,
    partial_sums: tl.tensor,
    FEATURE_COUNT: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_CENTERS: tl.constexpr,
) -> None:
    _positions, row_mask, rows = compute_tile_indices(None, row_count, TILE_ROWS)
    scale = tl.load(scale_pointer)
    potentials = tl.load(min_squared_distances + rows) * scale.to(tl.float64) * scale.to(tl.float64)
    weights = row_mask.to(tl.float64)
    if sample_weight is not None:
        weights *= tl.load(sample_weight + rows)
    partial_sums += tl.program_id(0).to(tl.int64) * tile_count * TILE_CENTERS
    for tile_index in range(tile_count):
        new_potentials = _compute_tile_squared_distances(X, rows, candidate_tiles, scale, FEATURE_COUNT, TILE_CENTERS)
        reductions = potentials[:, None] - new_potentials.to(tl.float64)
        tl.store(
            partial_sums + tile_index * TILE_CENTERS + tl.arange(0, TILE_CENTERS),
            tl.sum(tl.where(reductions > 0, reductions * weights[:, None], 0.0), 0),
        )
        candidate_tiles += FEATURE_COUNT * TILE_CENTERS


def compute_potential_reductions(
    X: Tensor, sample_weight: Tensor | None, min_squared_distances: Tensor, candidates: Tensor, scale: Tensor
) -> Tensor:
    """Return how much each candidate center would reduce the k-means++ potential, multiplied by `scale` squared.

    Distances are computed in the dtype of `scale`, a power of two that keeps their squares in that dtype's range.
    """
    candidate_tiles = _transpose_into_tiles((candidates * scale).to(scale.dtype))
    tile_count, feature_count, tile_centers = candidate_tiles.shape
    tile_rows = choose_tile_rows(_PAIRWISE_TILE_SIZE, len(X))
    program_count = ceil_div(len(X), tile_rows)
    partial_sums = min_squared_distances.new_empty((program_count, tile_count * tile_centers))
    _potential_reductions_kernel[(program_count,)](
        X,
        sample_weight,
        min_squared_distances,
        len(X),
        candidate_tiles,
        as_loop_bound(tile_count),
        scale,
        partial_sums,
        FEATURE_COUNT=feature_count,
        TILE_ROWS=tile_rows,
        TILE_CENTERS=tile_centers,
        num_warps=8,
        enable_fp_fusion=True,
    )
    return partial_sums.sum(0)[: len(candidates)]
