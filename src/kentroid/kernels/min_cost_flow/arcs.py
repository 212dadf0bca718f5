"""The residual graph of a size-constrained assignment, reduced to the cheapest arc between each pair of clusters.

A row's cost in a cluster is its weight times its squared distance to the center. Each row of a source cluster defines
an arc to every target cluster, whose cost is the increase in that row's cost if it moves. Each cluster also has a
potential (a dual variable), and every row is in the cluster that minimizes its cost plus the potential.

Arrays over nodes have k + 1 elements, padded: the clusters, the padding, and last the sink of `shortest_paths`.
"""

from typing import NamedTuple

import numpy as np

from kentroid.kernels.compensated import compute_squared_distance
from kentroid.kernels.jit import inlined, kernel, subroutine
from kentroid.kernels.pairwise import BLOCK_ROW_COUNT, PackedPoints, compute_distance_block
from kentroid.kernels.row_formats import Array, Matrix, get_weight
from kentroid.kernels.simd.layout import ALL_LANES, LANE_COUNT
from kentroid.kernels.simd.memory import load_unchecked, load_vector, store_unchecked, store_vector
from kentroid.kernels.simd.vector import (
    as_float32,
    fma,
    get_lane_indices,
    maximum,
    minimum,
    reduce_min,
    splat,
    to_bitmask,
    where,
)

# The columns of `ResidualGraph.cluster_index`.
MEMBER_START = 0  # The start of the cluster in `members`. In row k, the number of rows.
_LAST_MOVE = 1  # The cluster's last entry in `moved_rows`, or -1. In row k, the number of entries.
_LIST_START = 2  # The start of the cluster's candidate lists in `candidate_costs` and `candidate_rows`.
_LIST_CAPACITY = 3  # The capacity of each of those lists.
_NEXT_EVICTION = 4  # The list that is reused next, in round-robin order.
INDEX_FIELD_COUNT = 5

# The last axis of `ResidualGraph.candidate_lists`.
_LIST_TARGET = 0  # The target cluster, or -1 if the list is unused.
_LIST_HEAD = 1  # The position of the first element. The list is empty if this equals its capacity.


class CheapestArcs(NamedTuple):
    """The cheapest arc from each node to each other. If its row has left the source, its cost is only a lower bound."""

    costs: Array  # (nodes, nodes) float64
    rows: Array  # (nodes, nodes) int32
    distance_blocks: Array  # (k padded / 16, DISTANCE_BLOCK_SIZE) float64: a buffer for squared distances


class ResidualGraph(NamedTuple):
    """The assignment, an index of the rows of each cluster, and cached lists of the next cheapest arcs.

    A candidate list belongs to one source and one target cluster. It is sorted by ascending cost, ends at the end of
    its storage, and omits no arc that is cheaper than its last element.
    """

    labels: Array  # (n padded,) int32
    margins: Array  # (n,) float64: the row's second-lowest minus lowest initial cost plus potential; -inf after a move
    initial_potentials: Array  # (nodes,) float64; infinite from index k on
    members: Array  # (n,) int32: the rows, sorted by their labels as of the last `rebuild_index`
    moved_rows: Array  # (capacity, 2) int32: a row that has moved since, and the previous entry of its new cluster
    cluster_index: Array  # (k + 1, INDEX_FIELD_COUNT) int64
    candidate_lists: Array  # (k, lists per cluster, 2) int32
    candidate_costs: Array  # float64, of size `compute_candidate_capacity(...)`
    candidate_rows: Array  # int32, of the same size


def compute_candidate_capacity(row_count: int, cluster_count: int, list_count: int) -> int:
    """Return the most candidate storage that `rebuild_index` can allocate, which occurs for clusters of equal size."""
    return 2 * list_count * cluster_count * (2 + int(np.sqrt(2 * row_count / cluster_count)))


@kernel
def initialize_assignment(
    rows: Matrix, weights: Array, centers: PackedPoints, graph: ResidualGraph, arcs: CheapestArcs, start: int, stop: int
) -> bool:
    """Assign `rows[start:stop]` under `graph.initial_potentials`, and add their arcs to `arcs`.

    `arcs.costs` must start as infinity. Returns False if a cost is not finite.
    """
    blocks = arcs.distance_blocks
    tile_count = len(blocks)
    finite_check = splat(0.0)  # Zero times NaN or infinity is NaN, which propagates.
    for block_start in range(start, stop, BLOCK_ROW_COUNT):
        block_stop = min(block_start + BLOCK_ROW_COUNT, stop)
        for tile in range(tile_count):
            compute_distance_block(rows, block_start, block_stop, centers, tile * LANE_COUNT, blocks[tile])
        for row in range(block_start, block_stop):
            weight = get_weight(weights, row)
            block_index = (row - block_start) * LANE_COUNT
            best_costs = splat(np.inf)
            second_costs = best_costs
            best_clusters = get_lane_indices()
            for tile in range(tile_count):
                costs = load_vector(blocks, tile * blocks.shape[1] + block_index) * weight
                finite_check = fma(costs, 0.0, finite_check)
                costs += load_vector(graph.initial_potentials, tile * LANE_COUNT)
                best_clusters = where(costs < best_costs, get_lane_indices() + tile * LANE_COUNT, best_clusters)
                second_costs = minimum(maximum(costs, best_costs), second_costs)
                best_costs = minimum(costs, best_costs)
            best_cost = reduce_min(best_costs)
            tied_clusters = where(best_costs == best_cost, best_clusters, len(graph.initial_potentials))
            label = np.intp(reduce_min(as_float32(tied_clusters)))
            if label >= len(centers.points):
                return False
            store_unchecked(graph.labels, row, label)
            second_cost = reduce_min(where(best_clusters == label, second_costs, best_costs))
            store_unchecked(graph.margins, row, second_cost - best_cost)
            _add_row_arcs(arcs, row, label, weight, block_index, len(centers.points))
    return to_bitmask(finite_check == 0.0) == ALL_LANES


@inlined
def _get_squared_distance(arcs: CheapestArcs, block_index: int, cluster: int) -> float:
    """Return the squared distance to `cluster` of the row whose vectors start at `block_index` in each block."""
    tile_start = (cluster >> 4) * arcs.distance_blocks.shape[1]
    return load_unchecked(arcs.distance_blocks, tile_start + block_index + (cluster & (LANE_COUNT - 1)))


@inlined
def _add_row_arcs(
    arcs: CheapestArcs, row: int, source: int, weight: float, block_index: int, cluster_count: int
) -> None:
    """Replace each arc out of `source` with that of `row`, if that is cheaper."""
    blocks = arcs.distance_blocks
    source_distance = _get_squared_distance(arcs, block_index, source)
    for tile in range(len(blocks)):
        index = source * arcs.costs.shape[1] + tile * LANE_COUNT
        costs = (load_vector(blocks, tile * blocks.shape[1] + block_index) - source_distance) * weight
        is_cluster = get_lane_indices() < cluster_count - tile * LANE_COUNT
        is_cheaper = where(is_cluster, costs, np.inf) < load_vector(arcs.costs, index)
        if to_bitmask(is_cheaper):
            store_vector(arcs.costs, index, where(is_cheaper, costs, load_vector(arcs.costs, index)))
            store_vector(arcs.rows, index, where(is_cheaper, row, load_vector(arcs.rows, index)))


@subroutine
def rebuild_index(graph: ResidualGraph) -> None:
    """Counting-sort the rows by label into `members`, clear `moved_rows`, and allocate empty candidate lists."""
    index = graph.cluster_index
    row_count = len(graph.members)
    cluster_count = graph.candidate_lists.shape[0]
    list_count = graph.candidate_lists.shape[1]
    for cluster in range(cluster_count + 1):
        index[cluster, MEMBER_START] = 0
    for row in range(row_count):
        index[load_unchecked(graph.labels, row), MEMBER_START] += 1
    member_stop = 0
    list_start = 0
    for cluster in range(cluster_count):
        # At this capacity, sorting a list takes about as long as scanning the cluster.
        capacity = 2 * (1 + int(np.sqrt(index[cluster, MEMBER_START] + row_count / cluster_count)))
        member_stop += index[cluster, MEMBER_START]
        index[cluster, MEMBER_START] = member_stop
        index[cluster, _LAST_MOVE] = -1
        index[cluster, _LIST_START] = list_start
        index[cluster, _LIST_CAPACITY] = capacity
        index[cluster, _NEXT_EVICTION] = 0
        list_start += capacity * list_count
        for list_index in range(list_count):
            graph.candidate_lists[cluster, list_index, _LIST_TARGET] = -1
    index[cluster_count, MEMBER_START] = row_count
    index[cluster_count, _LAST_MOVE] = 0
    for row in range(row_count - 1, -1, -1):
        cluster = load_unchecked(graph.labels, row)
        index[cluster, MEMBER_START] -= 1
        store_unchecked(graph.members, index[cluster, MEMBER_START], row)


@subroutine
def move_row(
    rows: Matrix,
    weights: Array,
    centers: PackedPoints,
    graph: ResidualGraph,
    arcs: CheapestArcs,
    row: int,
    cluster: int,
) -> None:
    """Move `row` to `cluster`, and add its arcs out of that cluster to `arcs` and to the candidate lists."""
    index = graph.cluster_index
    lists = graph.candidate_lists
    cluster_count = len(lists)
    weight = get_weight(weights, row)
    if index[cluster_count, _LAST_MOVE] == len(graph.moved_rows):
        rebuild_index(graph)
    move = index[cluster_count, _LAST_MOVE]
    previous_move = index[cluster, _LAST_MOVE]
    graph.moved_rows[move, 0] = row
    graph.moved_rows[move, 1] = previous_move
    index[cluster, _LAST_MOVE] = move
    index[cluster_count, _LAST_MOVE] = move + 1
    graph.labels[row] = cluster
    graph.margins[row] = -np.inf

    for tile in range(len(arcs.distance_blocks)):
        compute_distance_block(rows, row, row + 1, centers, tile * LANE_COUNT, arcs.distance_blocks[tile])
    _add_row_arcs(arcs, row, cluster, weight, 0, cluster_count)

    source_distance = _get_squared_distance(arcs, 0, cluster)
    capacity = index[cluster, _LIST_CAPACITY]
    for list_index in range(lists.shape[1]):
        target = lists[cluster, list_index, _LIST_TARGET]
        head = lists[cluster, list_index, _LIST_HEAD]
        if target < 0:
            break
        cost = (_get_squared_distance(arcs, 0, target) - source_distance) * weight
        list_start = index[cluster, _LIST_START] + list_index * capacity
        if head == capacity or cost >= load_unchecked(graph.candidate_costs, list_start + capacity - 1):
            continue
        lists[cluster, list_index, _LIST_HEAD] = head - 1 if head else capacity  # A list that overflows is cleared.
        if head:
            position = list_start + head
            while load_unchecked(graph.candidate_costs, position) < cost:
                cheaper_cost = load_unchecked(graph.candidate_costs, position)
                _set_candidate(graph, position - 1, cheaper_cost, load_unchecked(graph.candidate_rows, position))
                position += 1
            _set_candidate(graph, position - 1, cost, row)


@subroutine
def refresh_arc(
    rows: Matrix,
    weights: Array,
    centers: PackedPoints,
    graph: ResidualGraph,
    arcs: CheapestArcs,
    source: int,
    target: int,
) -> int:
    """Replace the arc from `source` to `target`, whose row has left `source`. Return the number of rows scanned."""
    index = graph.cluster_index
    lists = graph.candidate_lists
    costs = graph.candidate_costs
    candidate_rows = graph.candidate_rows
    capacity = index[source, _LIST_CAPACITY]

    # Find the candidate list for `target`, or evict another.
    list_index = 0
    while list_index < lists.shape[1] and lists[source, list_index, _LIST_TARGET] != target:
        list_index += 1
    if list_index == lists.shape[1]:
        list_index = index[source, _NEXT_EVICTION]
        index[source, _NEXT_EVICTION] = (list_index + 1) % lists.shape[1]
        lists[source, list_index, _LIST_TARGET] = target
        lists[source, list_index, _LIST_HEAD] = capacity
    list_start = index[source, _LIST_START] + list_index * capacity
    head = np.intp(lists[source, list_index, _LIST_HEAD])
    scanned_count = 0

    # Skip the rows that have left. If none remains, select new ones in the first half of the storage, and heapsort
    # them into its end.
    while head < capacity and load_unchecked(graph.labels, load_unchecked(candidate_rows, list_start + head)) != source:
        head += 1
    if head == capacity:
        count, scanned_count = _select_cheapest_rows(
            rows, weights, centers, graph, source, target, arcs.costs[source, target], list_start, capacity // 2
        )
        for last in range(count - 1, -1, -1):
            position = list_start + capacity - count + last
            _set_candidate(
                graph, position, load_unchecked(costs, list_start), load_unchecked(candidate_rows, list_start)
            )
            last_cost = load_unchecked(costs, list_start + last)
            _replace_heap_root(graph, list_start, last, last_cost, load_unchecked(candidate_rows, list_start + last))
        head = capacity - count

    lists[source, list_index, _LIST_HEAD] = head
    arcs.costs[source, target] = load_unchecked(costs, list_start + head) if head < capacity else np.inf
    if head < capacity:
        arcs.rows[source, target] = load_unchecked(candidate_rows, list_start + head)
    return scanned_count


@subroutine
def _select_cheapest_rows(
    rows: Matrix,
    weights: Array,
    centers: PackedPoints,
    graph: ResidualGraph,
    source: int,
    target: int,
    min_cost: float,
    heap_start: int,
    heap_capacity: int,
) -> tuple[int, int]:
    """Collect the cheapest arcs from `source` to `target` in a max-heap. `min_cost` is a lower bound on their costs.

    Returns the size of the heap and the number of rows scanned.
    """
    position = graph.cluster_index[source, MEMBER_START]
    stop = graph.cluster_index[source + 1, MEMBER_START]
    move = graph.cluster_index[source, _LAST_MOVE]
    # A row's margin plus this difference is a lower bound on the cost of its arc.
    potential_difference = graph.initial_potentials[source] - graph.initial_potentials[target]
    heap_size = 0
    scanned_count = 0
    max_cost = np.inf
    while (position < stop or move >= 0) and max_cost > min_cost:
        if move >= 0:
            row = load_unchecked(graph.moved_rows, 2 * move)
            move = load_unchecked(graph.moved_rows, 2 * move + 1)
        else:
            row = load_unchecked(graph.members, position)
            position = position + 1
        scanned_count += 1
        cost_bound = load_unchecked(graph.margins, row) + potential_difference
        if cost_bound >= max_cost or load_unchecked(graph.labels, row) != source:
            continue
        target_distance = compute_squared_distance(rows, row, centers.points, target, centers.squared_norms)
        source_distance = compute_squared_distance(rows, row, centers.points, source, centers.squared_norms)
        cost = (target_distance - source_distance) * get_weight(weights, row)
        if heap_size < heap_capacity:
            node = heap_size  # Sift up.
            while node and load_unchecked(graph.candidate_costs, heap_start + (node - 1) // 2) < cost:
                parent = heap_start + (node - 1) // 2
                parent_cost = load_unchecked(graph.candidate_costs, parent)
                _set_candidate(graph, heap_start + node, parent_cost, load_unchecked(graph.candidate_rows, parent))
                node = parent - heap_start
            _set_candidate(graph, heap_start + node, cost, row)
            heap_size += 1
        elif cost < max_cost:
            _replace_heap_root(graph, heap_start, heap_size, cost, row)
        if heap_size == heap_capacity:
            max_cost = load_unchecked(graph.candidate_costs, heap_start)
    return heap_size, scanned_count


@subroutine
def _replace_heap_root(graph: ResidualGraph, heap_start: int, heap_size: int, cost: float, row: int) -> None:
    """Replace the root of a max-heap of candidates with `cost` and `row`, and sift it down."""
    costs = graph.candidate_costs
    node = 0
    child = 1
    while child < heap_size:
        if child + 1 < heap_size:
            child += load_unchecked(costs, heap_start + child + 1) > load_unchecked(costs, heap_start + child)
        child_cost = load_unchecked(costs, heap_start + child)
        if child_cost <= cost:
            break
        _set_candidate(graph, heap_start + node, child_cost, load_unchecked(graph.candidate_rows, heap_start + child))
        node = child
        child = 2 * child + 1
    _set_candidate(graph, heap_start + node, cost, row)


@inlined
def _set_candidate(graph: ResidualGraph, position: int, cost: float, row: int) -> None:
    store_unchecked(graph.candidate_costs, position, cost)
    store_unchecked(graph.candidate_rows, position, row)
