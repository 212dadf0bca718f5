"""Swap-based local search: move a center with a low removal cost into a cluster with a high inertia.

The selection follows Fritzke, "Breathing k-means" (2020). Each swap is repaired by Hartigan moves in the neighborhood
of the removed center and the split cluster, and is accepted only if the inertia of that neighborhood decreases. Work is
estimated from operation counts, in units of about one nanosecond.
"""

import math

import numpy as np

from kentroid.kernels.jit import inlined, kernel, subroutine
from kentroid.kernels.local_search.cluster_state import (
    CLUSTER_INERTIA,
    CLUSTER_WEIGHT,
    NEEDS_REFINEMENT,
    REMOVAL_COST,
    ClusterState,
    append_nearest_clusters,
    commit_neighborhood,
    find_nearest_other_slot,
    load_neighborhood,
)
from kentroid.kernels.local_search.hartigan import (
    SLOT_DISTANCE,
    SLOT_SIZE,
    SLOT_SUM_NORM,
    SLOT_WEIGHT,
    Neighborhood,
    add_row,
    compute_objective,
    compute_slot_distances,
    get_sum_index,
    run_hartigan_pass,
    set_slot_statistics,
)
from kentroid.kernels.row_formats import Array, Matrix, get_row_range, get_weight
from kentroid.kernels.sampling import sample_uniform
from kentroid.kernels.simd.layout import LANE_COUNT
from kentroid.kernels.simd.memory import load_unchecked, store_unchecked

# A local swap splits one of the nearest neighbors of the removed center, which finds smaller improvements.
_LOCAL_SWAP_PROBABILITY = 0.3
_LOCAL_NEIGHBOR_COUNT = 6
# Rows within this fraction of the neighborhood's mean margin of moving are revisited between full passes.
_ACTIVE_MARGIN_FRACTION = 0.2
_MAX_PARTIAL_PASSES = 8  # After each full pass.
# A swap is abandoned if this many more gains as large as the last one would not restore the objective.
_EXTRAPOLATION_FACTOR = 3.0


@subroutine
def _copy_to_first_slot(neighborhood: Neighborhood, slot: int, factor: float) -> None:
    """Set the sum and the weight of slot 0 to `factor` times those of `slot`, and its number of rows to zero."""
    sum_start = get_sum_index(neighborhood, slot)
    stride = neighborhood.statistics.shape[1]
    weight = load_unchecked(neighborhood.statistics, SLOT_WEIGHT * stride + slot)
    sum_norm = load_unchecked(neighborhood.statistics, SLOT_SUM_NORM * stride + slot)
    for column in range(neighborhood.sums.shape[1]):
        column_sum = load_unchecked(neighborhood.sums, sum_start + column * LANE_COUNT)
        store_unchecked(neighborhood.sums, column * LANE_COUNT, factor * column_sum)
    set_slot_statistics(neighborhood, 0, factor * weight, 0.0, factor * factor * sum_norm)


@subroutine
def _apply_swap(
    rows: Matrix,
    weights: Array,
    neighborhood: Neighborhood,
    slot_count: int,
    member_count: int,
    split_slot: int,
    rng_state: Array,
) -> bool:
    """Move the center of slot 0 into the cluster of `split_slot`, and reassign the members to the nearest centers.

    Returns False if the swap is invalid, because no seed row exists or slot 0 receives no rows.
    """
    statistics = neighborhood.statistics
    stride = statistics.shape[1]

    # Sample a seed row in proportion to its inertia, by weighted reservoir sampling.
    cumulative_inertia = 0.0
    seed_row = -1
    for member in range(member_count):
        if load_unchecked(neighborhood.member_slots, member) == split_slot:
            row = load_unchecked(neighborhood.member_rows, member)
            compute_slot_distances(rows, row, neighborhood, slot_count)
            row_inertia = get_weight(weights, row) * load_unchecked(statistics, SLOT_DISTANCE * stride + split_slot)
            cumulative_inertia += row_inertia
            seed_row = row if sample_uniform(rng_state) * cumulative_inertia < row_inertia else seed_row
    if seed_row < 0:
        return False

    # In high dimensions, no other row is nearer to the seed row than to its own center. The new center is therefore
    # interpolated between the mean of the split cluster and the seed row.
    start, stop = get_row_range(rows, seed_row)
    seed_fraction = min(1.0, 2.0 / math.sqrt(stop - start + 1.0))
    split_weight = load_unchecked(statistics, SLOT_WEIGHT * stride + split_slot)
    _copy_to_first_slot(neighborhood, split_slot, (1.0 - seed_fraction) / split_weight)
    add_row(rows, seed_row, seed_fraction, neighborhood, 0)

    # Find every member's target before any mean changes. `active_members` serves as the buffer.
    for member in range(member_count):
        source = load_unchecked(neighborhood.member_slots, member)
        compute_slot_distances(rows, load_unchecked(neighborhood.member_rows, member), neighborhood, slot_count)
        if source == 0:
            other_slot, other_distance = find_nearest_other_slot(neighborhood, slot_count, source)
        else:
            other_slot = source
            other_distance = load_unchecked(statistics, SLOT_DISTANCE * stride + source)
        target = 0 if load_unchecked(statistics, SLOT_DISTANCE * stride) < other_distance else other_slot
        store_unchecked(neighborhood.active_members, member, target)

    _copy_to_first_slot(neighborhood, split_slot, 0.0)  # Empties slot 0.
    for member in range(member_count):
        row = load_unchecked(neighborhood.member_rows, member)
        source = load_unchecked(neighborhood.member_slots, member)
        target = load_unchecked(neighborhood.active_members, member)
        if source == 0 or (target != source and load_unchecked(statistics, SLOT_SIZE * stride + source) > 1.0):
            if source != 0:
                add_row(rows, row, -get_weight(weights, row), neighborhood, source)
            add_row(rows, row, get_weight(weights, row), neighborhood, target)
            store_unchecked(neighborhood.member_slots, member, target)
    return load_unchecked(statistics, SLOT_SIZE * stride) > 0.0


@inlined
def _select_by_tournament(
    state: ClusterState, statistic: int, sign: float, tournament_size: int, rng_state: Array
) -> int:
    """Sample `tournament_size` clusters with replacement, and return the one with the largest `sign * statistic`."""
    cluster_count = state.centers.shape[0]
    best_cluster = 0
    best_value = -np.inf
    for _ in range(tournament_size):
        cluster = int(sample_uniform(rng_state) * cluster_count)
        value = sign * load_unchecked(state.statistics, statistic * cluster_count + cluster)
        if value > best_value:
            best_cluster = cluster
            best_value = value
    return best_cluster


@inlined
def _select_swap(state: ClusterState, selected: Array, slot_count: int, is_greedy: bool, rng_state: Array) -> int:
    """Write a swap's neighborhood to `selected`, with the cluster to remove first. Return the slot to split."""
    cluster_count = state.centers.shape[0]
    # Unless `is_greedy`, the size is log-uniform, so that selection ranges from uniformly random to greedy.
    tournament_size = 5 * cluster_count if is_greedy else int((2.0 * cluster_count) ** sample_uniform(rng_state))
    removed_cluster = _select_by_tournament(state, REMOVAL_COST, -1.0, tournament_size, rng_state)
    split_cluster = _select_by_tournament(state, CLUSTER_INERTIA, 1.0, tournament_size, rng_state)
    is_local = slot_count < cluster_count and not is_greedy and sample_uniform(rng_state) < _LOCAL_SWAP_PROBABILITY
    removed_side_count = slot_count if is_local or slot_count == cluster_count else slot_count // 2
    append_nearest_clusters(state, removed_cluster, selected, 0, removed_side_count)
    if is_local:
        return int(1 + sample_uniform(rng_state) * _LOCAL_NEIGHBOR_COUNT)
    append_nearest_clusters(state, split_cluster, selected, removed_side_count, slot_count)
    split_slot = 0
    for slot in range(slot_count):
        split_slot = slot if load_unchecked(selected, slot) == split_cluster else split_slot
    return split_slot


@kernel
def run_local_search(
    rows: Matrix,
    weights: Array,
    state: ClusterState,
    neighborhood: Neighborhood,
    slot_count: int,
    row_work: float,
    rng_state: Array,
    max_swaps: int,
    work_budget: float,
) -> tuple[int, float]:
    """Try up to `max_swaps` swaps or, if `max_swaps` is 0, refine the clusters that have `NEEDS_REFINEMENT` set.

    Each neighborhood has `slot_count` clusters. `row_work` is the work of comparing one row with 16 centers. No
    neighborhood is started after the work reaches `work_budget`, and each one can use up to that budget itself.

    Returns the number of neighborhoods processed and the work done.
    """
    cluster_count, feature_count = state.centers.shape
    statistics = state.statistics
    visit_work = ((slot_count + LANE_COUNT - 1) // LANE_COUNT) * row_work
    move_work = 4.0 * (row_work + 1.0)
    neighborhood_count = 0
    work = 0.0
    next_cluster = 0
    is_greedy = True  # The first swap is greedy, and so is each one that follows an accepted swap.
    while work < work_budget and (neighborhood_count < max_swaps or not max_swaps):
        # Select and load a neighborhood.
        split_slot = 0
        if max_swaps:
            split_slot = _select_swap(state, neighborhood.clusters, slot_count, is_greedy, rng_state)
            is_greedy = False
        else:
            flags = NEEDS_REFINEMENT * cluster_count
            while next_cluster < cluster_count and not load_unchecked(statistics, flags + next_cluster):
                next_cluster += 1
            if next_cluster == cluster_count:
                break
            append_nearest_clusters(state, next_cluster, neighborhood.clusters, 0, slot_count)
        member_count = load_neighborhood(state, neighborhood, slot_count)
        total_weight = 0.0
        inertia = 0.0
        removal_cost = 0.0
        for slot in range(slot_count):
            cluster = load_unchecked(neighborhood.clusters, slot)
            total_weight += load_unchecked(statistics, CLUSTER_WEIGHT * cluster_count + cluster)
            inertia += load_unchecked(statistics, CLUSTER_INERTIA * cluster_count + cluster)
            removal_cost += load_unchecked(statistics, REMOVAL_COST * cluster_count + cluster)
        neighborhood_count += 1
        work_limit = work + work_budget
        load_work = 200.0 + 2.0 * slot_count * feature_count + 2.0 * member_count
        work += load_work + (cluster_count * (8.0 + 0.3 * feature_count) if slot_count < cluster_count else 0.0)

        initial_objective = compute_objective(neighborhood, slot_count)
        if max_swaps:
            work += 1.5 * member_count * visit_work
            if not _apply_swap(rows, weights, neighborhood, slot_count, member_count, split_slot, rng_state):
                continue

        # Run Hartigan moves until they converge, or are unlikely to restore the initial objective.
        objective = compute_objective(neighborhood, slot_count)
        margin = _ACTIVE_MARGIN_FRACTION * removal_cost / total_weight
        while work < work_limit:
            full_moves, active_count = run_hartigan_pass(
                rows, weights, neighborhood, slot_count, member_count, True, margin
            )
            work += member_count * visit_work + full_moves * move_work
            last_moves = full_moves
            partial_pass_count = 0
            while 32 * last_moves > full_moves and partial_pass_count < _MAX_PARTIAL_PASSES and margin > 0.0:
                last_moves = run_hartigan_pass(rows, weights, neighborhood, slot_count, active_count, False, margin)[0]
                work = work + active_count * visit_work + last_moves * move_work
                partial_pass_count += 1
            gain = compute_objective(neighborhood, slot_count) - objective
            objective += gain
            projected_objective = objective + _EXTRAPOLATION_FACTOR * gain
            if full_moves == 0 or not projected_objective >= initial_objective or gain <= 1e-6 * inertia:
                break

        if objective - initial_objective > 1e-9 * inertia or not max_swaps:
            commit_neighborhood(rows, weights, state, neighborhood, slot_count, member_count)
            work = work + member_count * (visit_work + slot_count) + slot_count * feature_count
            is_greedy = True
            # A swap sets the flag of every cluster. Refinement of a partial neighborhood clears it only for the
            # innermost quarter, because the other clusters have neighbors outside.
            for slot in range(slot_count if max_swaps or slot_count == cluster_count else slot_count // 4):
                flag_index = NEEDS_REFINEMENT * cluster_count + load_unchecked(neighborhood.clusters, slot)
                store_unchecked(statistics, flag_index, 1.0 if max_swaps else 0.0)
    return neighborhood_count, work
