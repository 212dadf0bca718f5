"""Successive shortest paths (Ahuja, Magnanti and Orlin, 1993, section 9.7) on the graph of clusters.

Each cluster has a quota between `size_min` and `size_max`, and its excess is its number of rows minus its quota. A
quota is the flow from the cluster to one more node, the sink: an arc into the sink increases a quota, and an arc out of
it decreases one. Each augmentation sends one unit along the shortest path from a node with an excess to a node with a
deficit, and raises the potentials so that every row stays in the cluster that minimizes its cost plus the potential.
When no excess remains, the assignment is therefore optimal.
"""

from typing import NamedTuple

import numpy as np

from kentroid.kernels.jit import inlined, kernel, subroutine
from kentroid.kernels.min_cost_flow.arcs import (
    MEMBER_START,
    CheapestArcs,
    ResidualGraph,
    move_row,
    rebuild_index,
    refresh_arc,
)
from kentroid.kernels.pairwise import PackedPoints
from kentroid.kernels.row_formats import Array, Matrix
from kentroid.kernels.simd.layout import LANE_COUNT
from kentroid.kernels.simd.memory import load_vector, store_vector
from kentroid.kernels.simd.vector import as_float32, get_lane_indices, maximum, minimum, reduce_min, splat, where

# The status that `augment_flow` returns.
OPTIMAL = 0
BUDGET_EXHAUSTED = 1
OVERFLOWED = 2  # No path has a finite length.


class FlowState(NamedTuple):
    """The flow, its potentials, and the buffers of Dijkstra's algorithm. Each array has one element for each node."""

    size_min: int
    size_max: int
    potentials: Array  # float64; above the sink's only if the quota is `size_max`, and below it only if `size_min`
    quotas: Array  # int64
    excess: Array  # int64
    unvisited_potentials: Array  # float64: `potentials`, but infinite for visited nodes and the padding
    path_lengths: Array  # float64: the tentative distance from the source; infinite for visited nodes
    predecessors: Array  # int32: the previous node on that path
    visited_nodes: Array  # int32: the visited nodes, in order
    visited_lengths: Array  # float64: their distances from the source


@kernel
def augment_flow(
    rows: Matrix,
    weights: Array,
    centers: PackedPoints,
    graph: ResidualGraph,
    arcs: CheapestArcs,
    flow: FlowState,
    is_first_call: bool,
    row_work: float,
    work_budget: float,
) -> tuple[int, float]:
    """Move rows until the size constraints hold or the work exceeds `work_budget`. Return the status and the work.

    Work is estimated in units of about one nanosecond, and `row_work` is that of one distance. After
    `BUDGET_EXHAUSTED`, a call with `is_first_call=False` resumes. After `OPTIMAL`, the potentials of the clusters are
    relative to that of the sink.
    """
    cluster_count = len(centers.points)
    sink = len(flow.potentials) - 1
    work = 0.0
    if is_first_call:
        rebuild_index(graph)
        _initialize_flow(graph, arcs, flow)
    source = 0
    skipped_count = 0
    while skipped_count <= cluster_count:
        # Sources are taken in round-robin order, so that potentials rise together and few rows have to move back.
        if source < cluster_count - 1:
            source += 1
        else:
            source = sink if source < sink else 0
        skipped_count += 1
        if flow.excess[source] <= 0:
            continue
        if work > work_budget:
            return BUDGET_EXHAUSTED, work
        node, visited_count, scanned_count = _find_shortest_path(rows, weights, centers, graph, arcs, flow, source)
        if node < 0:
            return OVERFLOWED, work
        skipped_count = 0
        work = work + visited_count * (20 + 0.2 * sink) + scanned_count * (2 + row_work)
        flow.excess[source] -= 1
        flow.excess[node] += 1
        while node != source:
            predecessor = np.intp(flow.predecessors[node])
            if node == sink:
                _set_quota(arcs, flow, predecessor, flow.quotas[predecessor] + 1)
            elif predecessor == sink:
                _set_quota(arcs, flow, node, flow.quotas[node] - 1)
            else:
                move_row(rows, weights, centers, graph, arcs, np.intp(arcs.rows[predecessor, node]), node)
                work += 50 + cluster_count * row_work
            node = predecessor

    for cluster in range(cluster_count):
        # Complementary slackness: rounding errors must not leave a nonzero potential on a constraint that is inactive.
        potential = flow.potentials[cluster] - flow.potentials[sink]
        is_binding = flow.quotas[cluster] == (flow.size_max if potential > 0 else flow.size_min)
        flow.potentials[cluster] = potential if is_binding else 0.0
    return OPTIMAL, work


@subroutine
def _initialize_flow(graph: ResidualGraph, arcs: CheapestArcs, flow: FlowState) -> None:
    """Copy the initial potentials, and set each quota to the value that the sign of its potential requires."""
    sink = len(flow.potentials) - 1
    flow.potentials[sink] = 0.0
    flow.excess[sink] = 0
    for cluster in range(len(graph.candidate_lists)):
        size = graph.cluster_index[cluster + 1, MEMBER_START] - graph.cluster_index[cluster, MEMBER_START]
        potential = graph.initial_potentials[cluster]
        flow.potentials[cluster] = potential
        if potential > 0:
            quota = flow.size_max
        elif potential < 0:
            quota = flow.size_min
        else:
            quota = size
        _set_quota(arcs, flow, cluster, min(max(quota, flow.size_min), flow.size_max))
        flow.excess[cluster] = size - flow.quotas[cluster]
        flow.excess[sink] -= flow.excess[cluster]


@inlined
def _set_quota(arcs: CheapestArcs, flow: FlowState, cluster: int, quota: int) -> None:
    """Set a cluster's quota and its arcs to and from the sink. An arc without residual capacity costs infinity."""
    sink = len(flow.potentials) - 1
    flow.quotas[cluster] = quota
    arcs.costs[cluster, sink] = 0.0 if quota < flow.size_max else np.inf
    arcs.costs[sink, cluster] = 0.0 if quota > flow.size_min else np.inf


@subroutine
def _find_shortest_path(
    rows: Matrix,
    weights: Array,
    centers: PackedPoints,
    graph: ResidualGraph,
    arcs: CheapestArcs,
    flow: FlowState,
    source: int,
) -> tuple[int, int, int]:
    """Run Dijkstra's algorithm on the reduced costs, from `source` to the nearest node with a deficit.

    Then raise the potentials, so that the reduced cost of the path is zero. Returns that node, or -1 if none is
    reachable, the number of nodes visited, and the number of rows scanned.
    """
    cluster_count = len(centers.points)
    sink = len(flow.potentials) - 1
    for first_node in range(0, sink, LANE_COUNT):
        is_cluster = get_lane_indices() + first_node < cluster_count
        potentials = where(is_cluster, load_vector(flow.potentials, first_node), np.inf)
        store_vector(flow.unvisited_potentials, first_node, potentials)
        store_vector(flow.path_lengths, first_node, splat(np.inf))
    flow.unvisited_potentials[sink] = flow.potentials[sink]

    node = source
    length = 0.0
    visited_count = 0
    scanned_count = 0
    while flow.excess[node] >= 0:
        flow.visited_nodes[visited_count] = node
        flow.visited_lengths[visited_count] = length
        flow.unvisited_potentials[node] = np.inf
        flow.path_lengths[node] = np.inf
        visited_count += 1
        node, length = _relax_arcs(arcs, flow, node, length)

        # Arcs are refreshed lazily. While the arc into the nearest node is stale, refresh it, recompute the path to
        # that node, and select the nearest node again.
        while length < np.inf:
            predecessor = np.intp(flow.predecessors[node])
            if node == sink or predecessor == sink or graph.labels[arcs.rows[predecessor, node]] == predecessor:
                break
            scanned_count += refresh_arc(rows, weights, centers, graph, arcs, predecessor, node)
            flow.path_lengths[node] = np.inf
            for index in range(visited_count):
                visited = np.intp(flow.visited_nodes[index])
                reduced_cost = arcs.costs[visited, node] + (flow.potentials[node] - flow.potentials[visited])
                new_length = flow.visited_lengths[index] + reduced_cost
                if new_length < flow.path_lengths[node]:
                    flow.path_lengths[node] = new_length
                    flow.predecessors[node] = visited
            flow.path_lengths[node] = max(flow.path_lengths[node], length)
            node, length = _relax_arcs(arcs, flow, sink, np.inf)  # An infinite length relaxes no arc.
        if not length < np.inf:
            return -1, visited_count, scanned_count

    for index in range(visited_count):
        flow.potentials[flow.visited_nodes[index]] += length - flow.visited_lengths[index]
    return node, visited_count, scanned_count


@inlined
def _relax_arcs(arcs: CheapestArcs, flow: FlowState, node: int, length: float) -> tuple[int, float]:
    """Relax the arcs out of `node`, which is at distance `length`. Return the nearest unvisited node and its length."""
    potential = flow.potentials[node]
    node_count = len(flow.potentials)
    min_lengths = splat(np.inf)
    nearest_nodes = get_lane_indices()
    for first_node in range(0, node_count, LANE_COUNT):
        costs = load_vector(arcs.costs, node * node_count + first_node)
        reduced_costs = costs + (load_vector(flow.unvisited_potentials, first_node) - potential)
        old_lengths = load_vector(flow.path_lengths, first_node)
        lengths = maximum(0.0, reduced_costs) + length
        predecessors = where(lengths < old_lengths, node, load_vector(flow.predecessors, first_node))
        store_vector(flow.predecessors, first_node, predecessors)
        lengths = minimum(lengths, old_lengths)
        store_vector(flow.path_lengths, first_node, lengths)
        nearest_nodes = where(lengths < min_lengths, get_lane_indices() + first_node, nearest_nodes)
        min_lengths = minimum(lengths, min_lengths)
    min_length = reduce_min(min_lengths)
    tied_nodes = where(min_lengths == min_length, nearest_nodes, node_count)
    return int(reduce_min(as_float32(tied_nodes))), min_length
