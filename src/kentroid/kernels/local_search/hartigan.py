"""Hartigan moves within a neighborhood: a few clusters and their rows, optimized independently of the others.

Adding a row of weight w, at squared distance D from the mean of a cluster of weight W, increases the inertia by
w D W / (W + w). Removing it decreases the inertia by w D W / (W - w). Moving one row at a time by this rule (Hartigan,
"Clustering Algorithms", 1975) escapes many of Lloyd's fixed points.

The inertia of a neighborhood is a constant minus the objective, which is the sum of |sum|^2 / W over its clusters.
"""

from typing import NamedTuple

from kentroid.kernels.jit import inlined, overload_by_format, subroutine
from kentroid.kernels.row_formats import Array, CsrMatrix, Matrix, get_entry, get_row_range, get_weight
from kentroid.kernels.simd.layout import LANE_COUNT
from kentroid.kernels.simd.memory import load_unchecked, load_vector, store_unchecked, store_vector
from kentroid.kernels.simd.vector import Vector, count_trailing_zeros, fma, get_lane_indices, splat, to_bitmask

# The rows of `Neighborhood.statistics`.
SLOT_WEIGHT = 0
SLOT_SIZE = 1  # The number of rows.
SLOT_SUM_NORM = 2  # |sum|^2
_SLOT_DOT_FACTOR = 3  # -2 / weight
_SLOT_MEAN_NORM = 4  # |mean|^2, or `EMPTY_SLOT_DISTANCE`
SLOT_DISTANCE = 5  # The squared distance from the row last passed to `compute_slot_distances`.
SLOT_STATISTIC_COUNT = 6

EMPTY_SLOT_DISTANCE = 1e300  # Prevents moves into an empty slot.
_MAX_COST_RATIO = 1.0 - 1e-9  # A move must reduce the cost by this factor, so that rounding errors cannot cause cycles.


class Neighborhood(NamedTuple):
    """A working copy of some clusters, each in one slot. A member is an index into `member_rows`."""

    clusters: Array  # (slots + 1,) int32: the cluster in each slot
    member_rows: Array  # (n,) int32: the rows of those clusters
    member_slots: Array  # (n,) int32: the slot of each member
    active_members: Array  # (n,) int32: the members that are close to moving
    is_centered: bool  # Whether `origin` is set to a center of the neighborhood. This limits cancellation; dense only.
    origin: Array  # (d,) float64
    sums: Array  # (slots padded / 16, d, 16) float64: the weighted sums of `row - origin`
    statistics: Array  # (SLOT_STATISTIC_COUNT, slots padded) float64


def _compute_dense_dot_products(
    rows: Array, row: int, neighborhood: Neighborhood, tile_index: int
) -> tuple[Vector, float]:
    # Even and odd columns have separate accumulators, which halves the length of the dependency chains.
    feature_count = rows.shape[1]
    sums = neighborhood.sums
    origin = neighborhood.origin
    even_products = splat(0.0)
    odd_products = even_products
    even_norm = 0.0
    odd_norm = 0.0
    for column in range(0, feature_count - 1, 2):
        even_value = load_unchecked(rows, row * feature_count + column) - load_unchecked(origin, column)
        odd_value = load_unchecked(rows, row * feature_count + column + 1) - load_unchecked(origin, column + 1)
        even_products = fma(load_vector(sums, tile_index + column * LANE_COUNT), even_value, even_products)
        odd_products = fma(load_vector(sums, tile_index + (column + 1) * LANE_COUNT), odd_value, odd_products)
        even_norm = even_norm + even_value * even_value
        odd_norm = odd_norm + odd_value * odd_value
    if feature_count & 1:
        last_value = load_unchecked(rows, (row + 1) * feature_count - 1) - load_unchecked(origin, feature_count - 1)
        even_products = fma(load_vector(sums, tile_index + (feature_count - 1) * LANE_COUNT), last_value, even_products)
        even_norm = even_norm + last_value * last_value
    return even_products + odd_products, even_norm + odd_norm


def _compute_sparse_dot_products(
    rows: CsrMatrix, row: int, neighborhood: Neighborhood, tile_index: int
) -> tuple[Vector, float]:
    dot_products = splat(0.0)
    squared_norm = 0.0
    start, stop = get_row_range(rows, row)
    for index in range(start, stop):
        value = load_unchecked(rows.data, index) * 1.0
        column_sums = load_vector(neighborhood.sums, tile_index + load_unchecked(rows.indices, index) * LANE_COUNT)
        dot_products = fma(column_sums, value, dot_products)
        squared_norm = squared_norm + value * value
    return dot_products, squared_norm


# Returns the dot products of `row - origin` with one tile of `sums`, and the squared norm of `row - origin`.
_compute_dot_products = overload_by_format(_compute_dense_dot_products, _compute_sparse_dot_products)


@inlined
def compute_slot_distances(rows: Matrix, row: int, neighborhood: Neighborhood, slot_count: int) -> None:
    """Write the squared distances from `rows[row]` to the means of all slots to `statistics[SLOT_DISTANCE]`."""
    statistics = neighborhood.statistics
    stride = statistics.shape[1]
    for first_slot in range(0, slot_count, LANE_COUNT):
        dot_products, squared_norm = _compute_dot_products(rows, row, neighborhood, first_slot * rows.shape[1])
        factors = load_vector(statistics, _SLOT_DOT_FACTOR * stride + first_slot)
        norm_sums = load_vector(statistics, _SLOT_MEAN_NORM * stride + first_slot) + squared_norm
        store_vector(statistics, SLOT_DISTANCE * stride + first_slot, fma(dot_products, factors, norm_sums))


@inlined
def set_slot_statistics(neighborhood: Neighborhood, slot: int, weight: float, size: float, sum_norm: float) -> None:
    """Store a slot's weight, number of rows and |sum|^2, and the statistics that are derived from them."""
    statistics = neighborhood.statistics
    stride = statistics.shape[1]
    inverse_weight = 1.0 / weight if size > 0.0 else 0.0
    store_unchecked(statistics, SLOT_WEIGHT * stride + slot, weight)
    store_unchecked(statistics, SLOT_SIZE * stride + slot, size)
    store_unchecked(statistics, SLOT_SUM_NORM * stride + slot, sum_norm)
    store_unchecked(statistics, _SLOT_DOT_FACTOR * stride + slot, -2.0 * inverse_weight)
    mean_norm = sum_norm * inverse_weight * inverse_weight if size > 0.0 else EMPTY_SLOT_DISTANCE
    store_unchecked(statistics, _SLOT_MEAN_NORM * stride + slot, mean_norm)


@inlined
def get_sum_index(neighborhood: Neighborhood, slot: int) -> int:
    """Return the flat index in `sums` of column 0 of `slot`. Its columns have a stride of `LANE_COUNT`."""
    return (slot & -LANE_COUNT) * neighborhood.sums.shape[1] + (slot & (LANE_COUNT - 1))


@subroutine
def add_row(rows: Matrix, row: int, weight: float, neighborhood: Neighborhood, slot: int) -> None:
    """Add `rows[row]` to the sum and the statistics of `slot`. A negative `weight` removes it."""
    sum_start = get_sum_index(neighborhood, slot)
    norm_change = 0.0
    start, stop = get_row_range(rows, row)
    for index in range(start, stop):
        column, value = get_entry(rows, start, index)
        sum_index = sum_start + column * LANE_COUNT
        old_sum = load_unchecked(neighborhood.sums, sum_index)
        change = weight * (value - load_unchecked(neighborhood.origin, column))
        store_unchecked(neighborhood.sums, sum_index, old_sum + change)
        norm_change += change * (old_sum + old_sum + change)
    statistics = neighborhood.statistics
    stride = statistics.shape[1]
    new_size = load_unchecked(statistics, SLOT_SIZE * stride + slot) + (1.0 if weight > 0.0 else -1.0)
    new_weight = load_unchecked(statistics, SLOT_WEIGHT * stride + slot) + weight
    new_norm = load_unchecked(statistics, SLOT_SUM_NORM * stride + slot) + norm_change
    set_slot_statistics(neighborhood, slot, new_weight, new_size, new_norm)


@inlined
def compute_objective(neighborhood: Neighborhood, slot_count: int) -> float:
    """Return the sum of |sum|^2 / weight over the slots. It increases by as much as the inertia decreases."""
    statistics = neighborhood.statistics
    stride = statistics.shape[1]
    objective = 0.0
    for slot in range(slot_count):
        sum_norm = load_unchecked(statistics, SLOT_SUM_NORM * stride + slot)
        objective -= 0.5 * sum_norm * load_unchecked(statistics, _SLOT_DOT_FACTOR * stride + slot)
    return objective


@subroutine
def run_hartigan_pass(
    rows: Matrix,
    weights: Array,
    neighborhood: Neighborhood,
    slot_count: int,
    member_count: int,
    is_full_pass: bool,
    margin: float,
) -> tuple[int, int]:
    """Visit `member_count` members, and move each to the slot that reduces the inertia most, if there is one.

    A full pass visits the first members, and lists those within `margin` of moving in `active_members`. A partial pass
    visits that list and does not change it. No move empties a slot.

    Returns the number of moves and the length of the list.
    """
    statistics = neighborhood.statistics
    stride = statistics.shape[1]
    move_count = 0
    active_count = 0
    for position in range(member_count):
        member = position if is_full_pass else load_unchecked(neighborhood.active_members, position)
        row = load_unchecked(neighborhood.member_rows, member)
        source = load_unchecked(neighborhood.member_slots, member)
        compute_slot_distances(rows, row, neighborhood, slot_count)
        weight = get_weight(weights, row)
        source_weight = load_unchecked(statistics, SLOT_WEIGHT * stride + source)
        source_distance = load_unchecked(statistics, SLOT_DISTANCE * stride + source)

        # Costs are per unit of the row's weight. The vector comparisons are cross-multiplied to avoid a division.
        best_cost = source_distance * source_weight / (source_weight - weight) * _MAX_COST_RATIO
        target = source
        close_lanes = 0
        close_cost = best_cost + margin
        for first_slot in range(0, slot_count, LANE_COUNT):
            slot_weights = load_vector(statistics, SLOT_WEIGHT * stride + first_slot)
            numerators = load_vector(statistics, SLOT_DISTANCE * stride + first_slot) * slot_weights
            other_lanes = ~to_bitmask(get_lane_indices() == source - first_slot)
            close_lanes |= to_bitmask(numerators < (slot_weights + weight) * close_cost) & other_lanes
            better_lanes = to_bitmask(numerators < (slot_weights + weight) * best_cost) & other_lanes
            while better_lanes:
                slot = first_slot + count_trailing_zeros(better_lanes)
                better_lanes &= better_lanes - 1
                slot_weight = load_unchecked(statistics, SLOT_WEIGHT * stride + slot)
                cost = load_unchecked(statistics, SLOT_DISTANCE * stride + slot) * slot_weight / (slot_weight + weight)
                if cost < best_cost and slot_weight > 0.0:
                    target = slot
                    best_cost = cost

        store_unchecked(neighborhood.active_members, active_count, member)
        active_count += (close_lanes != 0) | (not is_full_pass)
        if (
            target != source
            and load_unchecked(statistics, SLOT_SIZE * stride + source) > 1.0
            and source_weight > weight * (1.0 + 1e-6)
        ):
            add_row(rows, row, -weight, neighborhood, source)
            add_row(rows, row, weight, neighborhood, target)
            store_unchecked(neighborhood.member_slots, member, target)
            move_count += 1
    return move_count, active_count
