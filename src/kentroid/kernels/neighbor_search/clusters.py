"""The state of the search, and the operations on whole clusters: means, merge costs and trial splits."""

import math
from typing import NamedTuple

from kentroid.kernels.jit import inlined, kernel, subroutine
from kentroid.kernels.row_formats import Array, prefetch_row
from kentroid.kernels.simd.layout import LANE_COUNT
from kentroid.kernels.simd.memory import load_masked, load_unchecked, load_vector, store_unchecked
from kentroid.kernels.simd.vector import as_float64, fma, reduce_sum, splat

_SPLIT_ITERATIONS = 3


class Clusters(NamedTuple):
    """A partition of the rows. Every row has a positive weight."""

    row_weights: Array  # (n,) float64
    labels: Array  # (n,) int32
    centers: Array  # (k, d) float64: the weighted means, normalized if `is_spherical`
    weights: Array  # (k,) float64: the total weight or, if `is_spherical`, the norm of the weighted sum
    # The rows in the order of `labels`, as of `sort_members`. Valid indices follow, for `pack_float_tile`.
    members: Array  # (n,) int32
    member_offsets: Array  # (k + 1,) int64: the start of each cluster in `members`
    is_spherical: bool


@inlined
def compute_merge_cost(weight: float, other_weight: float, squared_distance: float, is_spherical: bool) -> float:
    """Return the increase of inertia from merging two clusters (Ward, 1963). A negative `other_weight` is a removal."""
    total_weight = weight + other_weight
    product = weight * other_weight * squared_distance
    if is_spherical:
        merged_norm = math.sqrt(max(total_weight * total_weight - product, 0.0))
        # The two expressions are equal, and each avoids cancellation.
        return 2.0 * (product / (total_weight + merged_norm) if total_weight > 0.0 else total_weight - merged_norm)
    return product / total_weight


@inlined
def compute_row_distance(rows: Array, row: int, centers: Array, center: int) -> float:
    """Return the squared distance between `rows[row]` and `centers[center]`."""
    feature_count = rows.shape[1]
    row_start = row * feature_count
    center_start = center * feature_count
    tail_start = feature_count & -LANE_COUNT
    sums = splat(0.0)
    for column in range(0, tail_start, LANE_COUNT):
        differences = as_float64(load_vector(rows, row_start + column)) - load_vector(centers, center_start + column)
        sums = fma(differences, differences, sums)
    if tail_start < feature_count:
        differences = as_float64(load_masked(rows, row_start + tail_start, feature_count - tail_start))
        differences -= load_masked(centers, center_start + tail_start, feature_count - tail_start)
        sums = fma(differences, differences, sums)
    return reduce_sum(sums)


@inlined
def blend_center(centers: Array, center: int, center_factor: float, rows: Array, row: int, row_factor: float) -> None:
    """Set `centers[center]` to `center_factor * centers[center] + row_factor * rows[row]`."""
    feature_count = rows.shape[1]
    for column in range(feature_count):
        value = center_factor * load_unchecked(centers, center * feature_count + column)
        value += row_factor * load_unchecked(rows, row * feature_count + column)
        store_unchecked(centers, center * feature_count + column, value)


@subroutine
def _normalize_sum(sums: Array, index: int, total_weight: float, is_spherical: bool) -> float:
    """Convert the weighted sum `sums[index]` to a center, and return its value for `Clusters.weights`."""
    feature_count = sums.shape[1]
    start = index * feature_count
    if is_spherical:
        squared_norm = 0.0
        for offset in range(start, start + feature_count):
            squared_norm += load_unchecked(sums, offset) * load_unchecked(sums, offset)
        total_weight = math.sqrt(squared_norm)
    factor = 1.0 / total_weight if total_weight > 0.0 else 0.0
    for offset in range(start, start + feature_count):
        store_unchecked(sums, offset, load_unchecked(sums, offset) * factor)
    return total_weight


@kernel
def sort_members(clusters: Clusters) -> None:
    """Rebuild `members` and `member_offsets` from `labels`, with a counting sort."""
    offsets = clusters.member_offsets
    for cluster in range(offsets.size):
        offsets[cluster] = 0
    for label in clusters.labels:
        offsets[label] += 1
    for cluster in range(1, offsets.size):
        offsets[cluster] += offsets[cluster - 1]
    for row in range(clusters.labels.size - 1, -1, -1):
        label = clusters.labels[row]
        offsets[label] -= 1
        clusters.members[offsets[label]] = row


@kernel
def update_centers(rows: Array, clusters: Clusters, start: int, stop: int) -> float:
    """Compute the centers and weights of a range of clusters from their members, and return their inertia.

    An empty cluster keeps its center.
    """
    inertia = 0.0
    for cluster in range(start, stop):
        first_member = clusters.member_offsets[cluster]
        member_stop = clusters.member_offsets[cluster + 1]
        total_weight = 0.0
        for member in range(first_member, member_stop):
            row = load_unchecked(clusters.members, member)
            prefetch_row(rows, load_unchecked(clusters.members, member + 4))
            weight = load_unchecked(clusters.row_weights, row)
            blend_center(clusters.centers, cluster, 1.0 if member > first_member else 0.0, rows, row, weight)
            total_weight += weight
        if first_member < member_stop:
            total_weight = _normalize_sum(clusters.centers, cluster, total_weight, clusters.is_spherical)
        clusters.weights[cluster] = total_weight
        for member in range(first_member, member_stop):
            row = load_unchecked(clusters.members, member)
            squared_distance = compute_row_distance(rows, row, clusters.centers, cluster)
            inertia += load_unchecked(clusters.row_weights, row) * squared_distance
    return inertia


@kernel
def find_cheapest_merges(clusters: Clusters, neighbors: Array, partners: Array, costs: Array) -> None:
    """Write the neighbor with which each cluster merges at the lowest cost, and that cost.

    A cluster of zero weight is its own partner, at no cost.
    """
    for cluster in range(neighbors.shape[0]):
        weight = clusters.weights[cluster]
        partners[cluster] = cluster
        costs[cluster] = math.inf if weight > 0.0 else 0.0
        for slot in range(neighbors.shape[1]):
            other = neighbors[cluster, slot]
            if other != cluster and clusters.weights[other] > 0.0:
                squared_distance = compute_row_distance(clusters.centers, cluster, clusters.centers, other)
                cost = compute_merge_cost(weight, clusters.weights[other], squared_distance, clusters.is_spherical)
                if cost < costs[cluster]:
                    partners[cluster] = other
                    costs[cluster] = cost


@kernel
def evaluate_splits(
    rows: Array, clusters: Clusters, halves: Array, sides: Array, gains: Array, start: int, stop: int
) -> None:
    """Split each cluster in a range by 2-means. Write each row's half to `sides`, and the inertia saved to `gains`.

    The first boundary passes through the center, perpendicular to the farthest row. `halves` is a float64 buffer of
    shape (4, d), for the two centers and the two sums.
    """
    for cluster in range(start, stop):
        first_member = clusters.member_offsets[cluster]
        member_stop = clusters.member_offsets[cluster + 1]
        gains[cluster] = 0.0
        farthest_row = -1
        max_inertia = 0.0
        for member in range(first_member, member_stop):
            row = load_unchecked(clusters.members, member)
            prefetch_row(rows, load_unchecked(clusters.members, member + 4))
            inertia = load_unchecked(clusters.row_weights, row) * compute_row_distance(
                rows, row, clusters.centers, cluster
            )
            if inertia > max_inertia:
                max_inertia = inertia
                farthest_row = row
        if farthest_row < 0:
            continue
        for column in range(rows.shape[1]):
            halves[0, column] = 2.0 * clusters.centers[cluster, column] - rows[farthest_row, column]
            halves[1, column] = rows[farthest_row, column]
        for _ in range(_SPLIT_ITERATIONS):
            for column in range(rows.shape[1]):
                halves[2, column] = 0.0
                halves[3, column] = 0.0
            first_weight = 0.0
            second_weight = 0.0
            for member in range(first_member, member_stop):
                row = load_unchecked(clusters.members, member)
                weight = load_unchecked(clusters.row_weights, row)
                side = int(compute_row_distance(rows, row, halves, 1) < compute_row_distance(rows, row, halves, 0))
                sides[row] = side
                blend_center(halves, 2 + side, 1.0, rows, row, weight)
                first_weight += weight * (1 - side)
                second_weight += weight * side
            first_weight = _normalize_sum(halves, 2, first_weight, clusters.is_spherical)
            second_weight = _normalize_sum(halves, 3, second_weight, clusters.is_spherical)
            if first_weight == 0.0 or second_weight == 0.0:
                gains[cluster] = 0.0
                break
            for column in range(rows.shape[1]):
                halves[0, column] = halves[2, column]
                halves[1, column] = halves[3, column]
            squared_distance = compute_row_distance(halves, 0, halves, 1)
            gains[cluster] = compute_merge_cost(first_weight, second_weight, squared_distance, clusters.is_spherical)
