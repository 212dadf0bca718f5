"""Pairwise float64 distances between rows and points, and reductions of them that do not store the whole matrix.

The matrix is computed in blocks of `BLOCK_ROW_COUNT` rows by one tile of 16 points.
"""

from typing import NamedTuple

import numpy as np

from kentroid.kernels.compensated import CANCELLATION_THRESHOLD, compute_squared_distance
from kentroid.kernels.jit import kernel, overload_by_format
from kentroid.kernels.row_formats import Array, CsrMatrix, Matrix, get_row_range, get_weight
from kentroid.kernels.simd.dot_products import ROW_UNROLL, compute_tile_distances
from kentroid.kernels.simd.layout import ALL_LANES, LANE_COUNT
from kentroid.kernels.simd.memory import allocate_on_stack, load_unchecked, load_vector, store_unchecked, store_vector
from kentroid.kernels.simd.vector import (
    count_trailing_zeros,
    extract_lane,
    fma,
    maximum,
    reduce_min,
    reduce_sum,
    splat,
    sqrt,
    to_bitmask,
)

BLOCK_ROW_COUNT = 64  # The rows that are compared with one tile of points while it is in the CPU cache.
DISTANCE_BLOCK_SIZE = BLOCK_ROW_COUNT * LANE_COUNT


class PackedPoints(NamedTuple):
    """m points to compute distances to. The padding repeats the last point."""

    points: Array  # (m, d) float64
    squared_norms: Array  # (m padded, 2) float64; empty for dense rows
    tiles: Array  # (m padded / 16, d, 16) float64, written by `pack_points`


@kernel
def pack_points(points: Array, tiles: Array) -> None:
    """Transpose `points` into `tiles`, and fill the last tile with copies of the last point."""
    point_count, feature_count = points.shape
    for tile in range(tiles.shape[0]):
        for column in range(feature_count):
            for lane in range(LANE_COUNT):
                point = min(tile * LANE_COUNT + lane, point_count - 1)
                value = load_unchecked(points, point * feature_count + column)
                store_unchecked(tiles, (tile * feature_count + column) * LANE_COUNT + lane, value)


def _compute_dense_block(
    rows: Array, start: int, stop: int, points: PackedPoints, first_point: int, block: Array
) -> None:
    for row in range(start, stop, ROW_UNROLL):
        squared_distances = compute_tile_distances(rows, row, stop - 1, points.tiles, first_point * rows.shape[1])
        for row_offset in range(ROW_UNROLL):
            store_vector(block, (row - start + row_offset) * LANE_COUNT, squared_distances[row_offset])


def _compute_sparse_block(
    rows: CsrMatrix, start: int, stop: int, points: PackedPoints, first_point: int, block: Array
) -> None:
    # The start of `block` serves as a buffer, to gather the high parts of the norms into a vector.
    for lane in range(LANE_COUNT):
        store_unchecked(block, lane, points.squared_norms[first_point + lane, 0])
    point_norms = load_vector(block, 0)
    for row in range(start, stop):
        row_start, row_stop = get_row_range(rows, row)
        dot_products = splat(0.0)
        row_norm = 0.0
        for index in range(row_start, row_stop):
            value = load_unchecked(rows.data, index) * 1.0
            tile_index = first_point * rows.shape[1] + load_unchecked(rows.indices, index) * LANE_COUNT
            dot_products = fma(load_vector(points.tiles, tile_index), value, dot_products)
            row_norm += value * value
        squared_distances = fma(dot_products, -2.0, point_norms + row_norm)
        store_vector(block, (row - start) * LANE_COUNT, squared_distances)
        inaccurate_lanes = to_bitmask(squared_distances < (point_norms + row_norm) * CANCELLATION_THRESHOLD)
        while inaccurate_lanes:
            lane = count_trailing_zeros(inaccurate_lanes)
            inaccurate_lanes &= inaccurate_lanes - 1
            point = min(first_point + lane, points.points.shape[0] - 1)
            squared_distance = compute_squared_distance(rows, row, points.points, point, points.squared_norms)
            store_unchecked(block, (row - start) * LANE_COUNT + lane, squared_distance)


# compute_distance_block(rows, start, stop, points, first_point, block) writes one vector to `block` for each of at most
# `BLOCK_ROW_COUNT` rows: its squared distances to the tile of points that starts at `first_point`.
compute_distance_block = overload_by_format(_compute_dense_block, _compute_sparse_block, inline=False)


@kernel
def compute_distances(rows: Matrix, points: PackedPoints, start: int, stop: int, out: Array) -> bool:
    """Write the Euclidean distances from `rows[start:stop]` to `out[start:stop]`, and return whether all are finite."""
    block = allocate_on_stack(DISTANCE_BLOCK_SIZE, np.float64)
    point_count = out.shape[1]
    finite_check = splat(0.0)  # Zero times NaN or infinity is NaN, which propagates.
    for block_start in range(start, stop, BLOCK_ROW_COUNT):
        block_stop = min(block_start + BLOCK_ROW_COUNT, stop)
        for first_point in range(0, point_count, LANE_COUNT):
            compute_distance_block(rows, block_start, block_stop, points, first_point, block)
            for row in range(block_start, block_stop):
                distances = sqrt(load_vector(block, (row - block_start) * LANE_COUNT))
                finite_check += distances * 0.0
                if row * point_count + first_point + LANE_COUNT <= (row + 1) * point_count:
                    store_vector(out, row * point_count + first_point, distances)
                else:
                    for lane in range(point_count - first_point):
                        store_unchecked(out, row * point_count + first_point + lane, extract_lane(distances, lane))
    return to_bitmask(finite_check == 0.0) == ALL_LANES


@kernel
def scan_candidates(
    rows: Matrix,
    weights: Array,
    candidates: PackedPoints,
    start: int,
    stop: int,
    min_squared_distances: Array,
    potential_reductions: Array,
) -> None:
    """Run one of the two passes of greedy k-means++ over `rows[start:stop]`. They share a kernel to compile once.

    `min_squared_distances` holds each row's squared distance to its nearest center. If `potential_reductions` (padded)
    is not empty, add to it the decrease in inertia that each candidate would give as a new center. If it is empty,
    accept all candidates as centers and update `min_squared_distances`.
    """
    block = allocate_on_stack(DISTANCE_BLOCK_SIZE, np.float64)
    for block_start in range(start, stop, BLOCK_ROW_COUNT):
        block_stop = min(block_start + BLOCK_ROW_COUNT, stop)
        for first_candidate in range(0, candidates.points.shape[0], LANE_COUNT):
            compute_distance_block(rows, block_start, block_stop, candidates, first_candidate, block)
            if potential_reductions.size:
                reductions = load_vector(potential_reductions, first_candidate)
                for row in range(block_start, block_stop):
                    current_min = load_unchecked(min_squared_distances, row)
                    row_reductions = maximum(current_min - load_vector(block, (row - block_start) * LANE_COUNT), 0.0)
                    reductions = fma(row_reductions, get_weight(weights, row), reductions)
                store_vector(potential_reductions, first_candidate, reductions)
            else:
                for row in range(block_start, block_stop):
                    tile_min = reduce_min(load_vector(block, (row - block_start) * LANE_COUNT))
                    current_min = load_unchecked(min_squared_distances, row)
                    store_unchecked(min_squared_distances, row, tile_min if tile_min < current_min else current_min)


@kernel
def accumulate_mean_distances(
    rows: Matrix,
    labels: Array,
    row_fractions: Array,
    points: PackedPoints,
    point_fractions: Array,
    start: int,
    stop: int,
    row_means: Array,
    point_means: Array,
) -> None:
    """Accumulate the mean distances of the silhouette, using each distance in both directions.

    The rows are sorted by label, and all `points` belong to one cluster. `row_fractions` and `point_fractions` (padded
    with zeros) are weights divided by the weight of their cluster. `row_means[row]` receives the points' contribution
    to the row's mean distance to their cluster. `point_means[label - labels[start], point]` receives the rows'
    contribution to the point's mean distance to the cluster `label`.
    """
    block = allocate_on_stack(DISTANCE_BLOCK_SIZE, np.float64)
    row_sums = allocate_on_stack(DISTANCE_BLOCK_SIZE, np.float64)
    for block_start in range(start, stop, BLOCK_ROW_COUNT):
        row_count = min(BLOCK_ROW_COUNT, stop - block_start)
        for offset in range(row_count):
            store_vector(row_sums, offset * LANE_COUNT, splat(0.0))
        for first_point in range(0, point_fractions.size, LANE_COUNT):
            compute_distance_block(rows, block_start, block_start + row_count, points, first_point, block)
            for offset in range(row_count):
                block_index = offset * LANE_COUNT
                distances = sqrt(load_vector(block, block_index))
                sums = fma(distances, load_vector(point_fractions, first_point), load_vector(row_sums, block_index))
                store_vector(row_sums, block_index, sums)
                label_offset = load_unchecked(labels, block_start + offset) - load_unchecked(labels, start)
                index = label_offset * point_fractions.size + first_point
                row_fraction = load_unchecked(row_fractions, block_start + offset)
                store_vector(point_means, index, fma(distances, row_fraction, load_vector(point_means, index)))
        for offset in range(row_count):
            row = block_start + offset
            row_mean = load_unchecked(row_means, row) + reduce_sum(load_vector(row_sums, offset * LANE_COUNT))
            store_unchecked(row_means, row, row_mean)
