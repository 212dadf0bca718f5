"""The clusters that local search improves, and the copying of a neighborhood from and to them."""

from typing import NamedTuple

import numpy as np

from kentroid.kernels.compensated import compute_squared_distance
from kentroid.kernels.jit import inlined, kernel, subroutine
from kentroid.kernels.local_search.hartigan import (
    EMPTY_SLOT_DISTANCE,
    SLOT_DISTANCE,
    SLOT_SIZE,
    SLOT_WEIGHT,
    Neighborhood,
    compute_slot_distances,
    get_sum_index,
    set_slot_statistics,
)
from kentroid.kernels.row_formats import Array, Matrix, get_weight
from kentroid.kernels.simd.layout import LANE_COUNT
from kentroid.kernels.simd.memory import load_unchecked, store_unchecked

# The rows of `ClusterState.statistics`.
CLUSTER_WEIGHT = 0
CLUSTER_SIZE = 1  # The number of rows.
CLUSTER_INERTIA = 2
REMOVAL_COST = 3  # The increase in inertia if the center were removed.
NEEDS_REFINEMENT = 4  # Nonzero if the cluster has changed since it was last refined by Hartigan moves.
_SORT_KEY = 5  # A temporary buffer of `append_nearest_clusters`.
CLUSTER_STATISTIC_COUNT = 6


class ClusterState(NamedTuple):
    """A partition of the rows. The rows of each cluster form a singly linked list."""

    centers: Array  # (k, d) float64: the means
    statistics: Array  # (CLUSTER_STATISTIC_COUNT, k) float64
    first_rows: Array  # (k,) int32: the first row of each cluster, or -1
    next_rows: Array  # (n,) int32: the next row of the same cluster, or -1


@kernel
def link_rows(labels: Array, weights: Array, first_rows: Array, next_rows: Array) -> None:
    """Build the linked lists, in ascending order and without rows of weight zero. `first_rows` must start as -1."""
    for row in range(labels.size - 1, -1, -1):
        if get_weight(weights, row) > 0.0:
            store_unchecked(next_rows, row, load_unchecked(first_rows, load_unchecked(labels, row)))
            store_unchecked(first_rows, load_unchecked(labels, row), row)


@subroutine
def append_nearest_clusters(state: ClusterState, anchor: int, selected: Array, count: int, target_count: int) -> None:
    """Extend `selected[:count]` to `target_count` clusters with those nearest to `anchor`, starting with `anchor`.

    This is an insertion sort, and `selected` needs capacity for `target_count + 1` elements. If all clusters are
    requested, the others follow `anchor` in index order.
    """
    cluster_count = state.centers.shape[0]
    statistics = state.statistics
    keys = _SORT_KEY * cluster_count
    for cluster in range(cluster_count):
        key = 0.0
        if target_count < cluster_count:
            # The last argument is a placeholder: dense rows do not read `squared_norms`.
            key = compute_squared_distance(state.centers, anchor, state.centers, cluster, statistics)
        store_unchecked(statistics, keys + cluster, key if cluster != anchor else -1.0)
    for position in range(count):
        store_unchecked(statistics, keys + load_unchecked(selected, position), np.inf)
    selected_count = count
    for cluster in range(cluster_count):
        key = load_unchecked(statistics, keys + cluster)
        position = selected_count
        if key < np.inf:
            while position > count and key < load_unchecked(statistics, keys + load_unchecked(selected, position - 1)):
                store_unchecked(selected, position, load_unchecked(selected, position - 1))
                position -= 1
            store_unchecked(selected, position, cluster)
            selected_count += selected_count < target_count


@subroutine
def load_neighborhood(state: ClusterState, neighborhood: Neighborhood, slot_count: int) -> int:
    """Copy the clusters `neighborhood.clusters[:slot_count]` into their slots, and return the number of members."""
    cluster_count, feature_count = state.centers.shape
    member_count = 0
    for column in range(feature_count if neighborhood.is_centered else 0):
        center_value = load_unchecked(state.centers, load_unchecked(neighborhood.clusters, 0) * feature_count + column)
        store_unchecked(neighborhood.origin, column, center_value)
    for slot in range((slot_count + LANE_COUNT - 1) & -LANE_COUNT):
        if slot >= slot_count:
            set_slot_statistics(neighborhood, slot, 1.0, 0.0, 0.0)  # Padding slots are empty.
            continue
        cluster = load_unchecked(neighborhood.clusters, slot)
        sum_start = get_sum_index(neighborhood, slot)
        sum_norm = 0.0
        weight = load_unchecked(state.statistics, CLUSTER_WEIGHT * cluster_count + cluster)
        for column in range(feature_count):
            center_value = load_unchecked(state.centers, cluster * feature_count + column)
            column_sum = weight * (center_value - load_unchecked(neighborhood.origin, column))
            store_unchecked(neighborhood.sums, sum_start + column * LANE_COUNT, column_sum)
            sum_norm += column_sum * column_sum
        size = load_unchecked(state.statistics, CLUSTER_SIZE * cluster_count + cluster)
        set_slot_statistics(neighborhood, slot, weight, size, sum_norm)
        row = load_unchecked(state.first_rows, cluster)
        while row >= 0:
            store_unchecked(neighborhood.member_rows, member_count, row)
            store_unchecked(neighborhood.member_slots, member_count, slot)
            row = load_unchecked(state.next_rows, row)
            member_count += 1
    return member_count


@inlined
def find_nearest_other_slot(neighborhood: Neighborhood, slot_count: int, excluded_slot: int) -> tuple[int, float]:
    """Return the slot with the smallest `SLOT_DISTANCE` other than `excluded_slot`, and that squared distance."""
    nearest_slot = excluded_slot
    nearest_distance = EMPTY_SLOT_DISTANCE
    for slot in range(slot_count):
        distance = load_unchecked(neighborhood.statistics, SLOT_DISTANCE * neighborhood.statistics.shape[1] + slot)
        if distance < nearest_distance and slot != excluded_slot:
            nearest_slot = slot
            nearest_distance = distance
    return nearest_slot, nearest_distance


@subroutine
def commit_neighborhood(
    rows: Matrix, weights: Array, state: ClusterState, neighborhood: Neighborhood, slot_count: int, member_count: int
) -> None:
    """Copy the neighborhood back to its clusters, and recompute their inertia and removal costs."""
    cluster_count, feature_count = state.centers.shape
    statistics = state.statistics
    slot_statistics = neighborhood.statistics
    stride = slot_statistics.shape[1]
    for slot in range(slot_count):
        cluster = load_unchecked(neighborhood.clusters, slot)
        sum_start = get_sum_index(neighborhood, slot)
        slot_weight = load_unchecked(slot_statistics, SLOT_WEIGHT * stride + slot)
        for column in range(feature_count):
            origin_value = load_unchecked(neighborhood.origin, column)
            mean = origin_value + load_unchecked(neighborhood.sums, sum_start + column * LANE_COUNT) / slot_weight
            store_unchecked(state.centers, cluster * feature_count + column, mean)
        store_unchecked(state.first_rows, cluster, -1)
        store_unchecked(statistics, CLUSTER_WEIGHT * cluster_count + cluster, slot_weight)
        size = load_unchecked(slot_statistics, SLOT_SIZE * stride + slot)
        store_unchecked(statistics, CLUSTER_SIZE * cluster_count + cluster, size)
        store_unchecked(statistics, CLUSTER_INERTIA * cluster_count + cluster, 0.0)
        store_unchecked(statistics, REMOVAL_COST * cluster_count + cluster, 0.0)

    for member in range(member_count - 1, -1, -1):
        row = load_unchecked(neighborhood.member_rows, member)
        slot = load_unchecked(neighborhood.member_slots, member)
        cluster = load_unchecked(neighborhood.clusters, slot)
        weight = get_weight(weights, row)
        store_unchecked(state.next_rows, row, load_unchecked(state.first_rows, cluster))
        store_unchecked(state.first_rows, cluster, row)
        compute_slot_distances(rows, row, neighborhood, slot_count)
        distance = load_unchecked(slot_statistics, SLOT_DISTANCE * stride + slot)
        other_distance = find_nearest_other_slot(neighborhood, slot_count, slot)[1]
        inertia_index = CLUSTER_INERTIA * cluster_count + cluster
        store_unchecked(statistics, inertia_index, load_unchecked(statistics, inertia_index) + weight * distance)
        cost_index = REMOVAL_COST * cluster_count + cluster
        removal_cost = load_unchecked(statistics, cost_index) + weight * (other_distance - distance)
        store_unchecked(statistics, cost_index, removal_cost)
