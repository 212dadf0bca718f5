"""Hartigan moves to neighboring clusters: proposed in parallel, then applied in order."""

from typing import Any, NamedTuple

import numpy as np

from kentroid.kernels.jit import inlined, kernel, subroutine
from kentroid.kernels.neighbor_search.clusters import Clusters, blend_center, compute_merge_cost, compute_row_distance
from kentroid.kernels.row_formats import Array, prefetch_row
from kentroid.kernels.simd.dot_products import CENTER_UNROLL, compute_tile_dot_products
from kentroid.kernels.simd.layout import LANE_COUNT
from kentroid.kernels.simd.memory import gather, load_unchecked, load_vector, store_unchecked, store_vector
from kentroid.kernels.simd.tiles import pack_float_tile
from kentroid.kernels.simd.vector import (
    Vector,
    as_float32,
    extract_lane,
    maximum,
    minimum,
    splat,
    sqrt,
    where,
)

# Removing a row that has nearly all of its cluster's weight would leave a center that is mostly rounding error.
_MIN_REMAINING_WEIGHT_FRACTION = 1e-6


class TileBuffers(NamedTuple):
    """The temporary buffers of one thread. Tiles hold `(point - origin) * scale`, and d is padded."""

    origin: Array  # (d,) float64
    scale: float
    row_tile: Array  # (d, 16) float32
    center_tiles: Array  # (tiles, d, 16) float32
    center_offsets: Array  # (tiles * 16,) float32: -1/2 times the squared norms in `center_tiles`


@subroutine
def _pack_centers(centers: Array, indices: Array, position: int, count: int, buffers: TileBuffers) -> None:
    """Pack `centers[indices[position : position + count]]` into `buffers.center_tiles`."""
    for slot in range(0, count, LANE_COUNT):
        tile_index = slot * buffers.center_tiles.shape[1]
        squared_norms = pack_float_tile(
            centers, 0, indices, position + slot, buffers.origin, buffers.scale, buffers.center_tiles, tile_index
        )
        store_vector(buffers.center_offsets, slot, squared_norms * -0.5)


@inlined
def _compute_similarities(buffers: TileBuffers, feature_count: int, first_slot: int) -> Any:
    """Return `x.c - |c|^2 / 2` for the rows of `buffers.row_tile` and `CENTER_UNROLL` packed centers."""
    tiles = buffers.center_tiles
    index = (first_slot & -LANE_COUNT) * tiles.shape[1] + (first_slot & (LANE_COUNT - 1))
    offsets = buffers.center_offsets
    slot_stop = first_slot + CENTER_UNROLL
    return compute_tile_dot_products(
        np.float32(0.0), buffers.row_tile, 0, feature_count, tiles, index, offsets, first_slot, slot_stop
    )


@inlined
def _compute_unit_costs(weight_ratios: Vector, squared_distances: Vector, scale: float, is_spherical: bool) -> Vector:
    """Return `compute_merge_cost` per unit of row weight, from scaled distances and row weights over cluster weight."""
    totals = weight_ratios + 1.0
    if is_spherical:
        products = weight_ratios * squared_distances * (1.0 / (scale * scale))
        totals = (totals + sqrt(maximum(totals * totals - products, 0.0))) * 0.5
    return squared_distances / totals


@kernel
def propose_moves(
    rows: Array, clusters: Clusters, neighbors: Array, buffers: TileBuffers, targets: Array, start: int, stop: int
) -> None:
    """For each member of the clusters in a range, write the best neighboring cluster to `targets`, or -1 to stay.

    `targets` is indexed like `clusters.members`. `neighbors` has a multiple of 16 columns, and is followed by valid
    indices for the prefetches of `pack_float_tile`.
    """
    feature_count = rows.shape[1]
    neighbor_count = neighbors.shape[1]
    scale = buffers.scale
    for cluster in range(start, stop):
        first_member = clusters.member_offsets[cluster]
        member_stop = clusters.member_offsets[cluster + 1]
        if member_stop - first_member < 2:  # The last row of a cluster cannot leave it.
            for position in range(first_member, member_stop):
                store_unchecked(targets, position, -1)
            continue
        for column in range(feature_count):
            value = clusters.centers[cluster, column]
            buffers.origin[column] = np.float32(value) if rows.itemsize == 4 else value
        first_neighbor = cluster * neighbor_count
        _pack_centers(clusters.centers, neighbors, first_neighbor, neighbor_count, buffers)
        for position in range(first_member, member_stop, LANE_COUNT):
            squared_norms = pack_float_tile(
                rows, 0, clusters.members, position, buffers.origin, scale, buffers.row_tile, 0
            )
            row_weights = as_float32(gather(clusters.row_weights, load_vector(clusters.members, position)))
            removal_ratios = row_weights * (-1.0 / clusters.weights[cluster])
            best_costs = _compute_unit_costs(removal_ratios, squared_norms, scale, clusters.is_spherical)
            best_targets = splat(np.int32(-1))
            for first_slot in range(0, neighbor_count, CENTER_UNROLL):
                similarities = _compute_similarities(buffers, feature_count, first_slot)
                for offset in range(CENTER_UNROLL):
                    target = load_unchecked(neighbors, first_neighbor + first_slot + offset)
                    if target != cluster:
                        ratios = row_weights * (1.0 / load_unchecked(clusters.weights, target))
                        squared_distances = squared_norms - similarities[offset] * 2.0
                        costs = _compute_unit_costs(ratios, squared_distances, scale, clusters.is_spherical)
                        best_targets = where(costs < best_costs, target, best_targets)
                        best_costs = minimum(costs, best_costs)
            for lane in range(min(LANE_COUNT, member_stop - position)):
                store_unchecked(targets, position + lane, extract_lane(best_targets, lane))


@inlined
def _add_row(rows: Array, row: int, weight: float, cost: float, clusters: Clusters, cluster: int) -> None:
    """Update a cluster for a row whose `compute_merge_cost` is `cost`. A negative `weight` removes the row."""
    old_weight = clusters.weights[cluster]
    new_weight = old_weight + weight - (0.5 * cost if clusters.is_spherical else 0.0)
    blend_center(clusters.centers, cluster, old_weight / new_weight, rows, row, weight / new_weight)
    clusters.weights[cluster] = new_weight


@kernel
def apply_moves(rows: Array, clusters: Clusters, targets: Array, start: int, stop: int) -> float:
    """Apply each move of `targets[start:stop]` that still reduces the inertia, and return the total reduction."""
    is_spherical = clusters.is_spherical
    total_gain = 0.0
    for position in range(start, stop):
        if position + 4 < stop and load_unchecked(targets, position + 4) >= 0:
            prefetch_row(rows, load_unchecked(clusters.members, position + 4))
        target = load_unchecked(targets, position)
        if target < 0:
            continue
        row = load_unchecked(clusters.members, position)
        source = load_unchecked(clusters.labels, row)
        weight = load_unchecked(clusters.row_weights, row)
        source_weight = clusters.weights[source]
        source_distance = compute_row_distance(rows, row, clusters.centers, source)
        removal_cost = compute_merge_cost(source_weight, -weight, source_distance, is_spherical)
        remaining_weight = source_weight - weight - (0.5 * removal_cost if is_spherical else 0.0)
        if not remaining_weight > _MIN_REMAINING_WEIGHT_FRACTION * source_weight:
            continue
        target_distance = compute_row_distance(rows, row, clusters.centers, target)
        addition_cost = compute_merge_cost(clusters.weights[target], weight, target_distance, is_spherical)
        if addition_cost + removal_cost < 0.0:
            _add_row(rows, row, -weight, removal_cost, clusters, source)
            _add_row(rows, row, weight, addition_cost, clusters, target)
            store_unchecked(clusters.labels, row, target)
            total_gain -= addition_cost + removal_cost
    return total_gain
