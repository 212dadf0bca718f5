"""Optimal k-means on sorted values, with a penalty for each cluster in place of a fixed k.

Optimal clusters are intervals, so this is the concave least-weight subsequence problem, which a dynamic program with a
monotone queue solves in O(n log n). A boundary is a position between values: boundary i is just before value i.
"""

from typing import NamedTuple

from kentroid.kernels.jit import inlined, kernel
from kentroid.kernels.row_formats import Array, get_weight
from kentroid.kernels.simd.memory import load_unchecked, store_unchecked


class Workspace(NamedTuple):
    """The input and the buffers of the dynamic program."""

    values: Array  # (n,) ascending
    weights: Array  # (n,) positive, or empty
    prefix_sums: Array  # (n + 1,) of the weighted values
    prefix_weights: Array  # (n + 1,), or empty if `weights` is
    min_costs: Array  # (n + 1,) the optimal cost up to each boundary, minus the sum of squares
    predecessors: Array  # (n + 1,) int32: the start of the last cluster of that solution
    queue: Array  # (n + 1, 2) int32: each start that can still be optimal, and the first end for which it is


@inlined
def _compute_cost(workspace: Workspace, start: int, end: int) -> float:
    """Return the cost up to `end` if the last cluster begins at `start`, without that cluster's penalty."""
    total = load_unchecked(workspace.prefix_sums, end) - load_unchecked(workspace.prefix_sums, start)
    weight = (
        load_unchecked(workspace.prefix_weights, end) - load_unchecked(workspace.prefix_weights, start)
        if workspace.prefix_weights.size
        else end - start
    )
    return load_unchecked(workspace.min_costs, start) - (total * total / weight if weight > 0.0 else 0.0)


@inlined
def _is_better_start(workspace: Workspace, later_start: int, earlier_start: int, end: int) -> bool:
    return _compute_cost(workspace, later_start, end) < _compute_cost(workspace, earlier_start, end)


@inlined
def _solve_segment(workspace: Workspace, first: int, last: int, penalty: float) -> None:
    """Fill `min_costs` and `predecessors` for the boundaries from `first` to `last`, inclusive.

    The costs have the Monge property: if a later start is better than an earlier one for some end, it is also better
    for every later end.
    """
    origin = load_unchecked(workspace.values, (first + last) >> 1)
    prefix_sum = 0.0
    prefix_weight = 0.0
    for index in range(first, last + 1):
        store_unchecked(workspace.prefix_sums, index, prefix_sum)
        if workspace.prefix_weights.size:
            store_unchecked(workspace.prefix_weights, index, prefix_weight)
        if index < last:
            weight = get_weight(workspace.weights, index)
            prefix_sum += weight * (load_unchecked(workspace.values, index) - origin)
            prefix_weight += weight

    store_unchecked(workspace.min_costs, first, 0.0)
    store_unchecked(workspace.queue, 0, first)
    store_unchecked(workspace.queue, 1, first + 1)
    head = 0
    tail = 0
    for end in range(first + 1, last + 1):
        if end < last and load_unchecked(workspace.values, end) == load_unchecked(workspace.values, end - 1):
            continue  # Equal values are never separated.
        while head < tail and load_unchecked(workspace.queue, 2 * head + 3) <= end:
            head += 1
        start = load_unchecked(workspace.queue, 2 * head)
        store_unchecked(workspace.min_costs, end, _compute_cost(workspace, start, end) + penalty)
        store_unchecked(workspace.predecessors, end, start)

        # `end` is a candidate start for later ends. Pop the starts that it dominates.
        low = end
        while end < last and tail >= head:
            low = max(load_unchecked(workspace.queue, 2 * tail + 1), end + 1)
            if not _is_better_start(workspace, end, load_unchecked(workspace.queue, 2 * tail), low):
                break
            tail -= 1

        # Find the first end, `high`, for which it is better than the tail: exponential search, then bisection.
        high = end + 1
        if tail >= head:
            tail_start = load_unchecked(workspace.queue, 2 * tail)
            stride = 1
            if end == last or not _is_better_start(workspace, end, tail_start, last):
                continue
            while low + stride < last and not _is_better_start(workspace, end, tail_start, low + stride):
                low = low + stride
                stride = 2 * stride
            high = min(low + stride, last)
            while high - low > 1:
                middle = (low + high) >> 1
                low, high = (low, middle) if _is_better_start(workspace, end, tail_start, middle) else (middle, high)
        tail += 1
        store_unchecked(workspace.queue, 2 * tail, end)
        store_unchecked(workspace.queue, 2 * tail + 1, high)


@kernel
def solve_penalized(workspace: Workspace, penalty: float) -> int:
    """Minimize `inertia + penalty * cluster_count`, and return the number of boundaries, including 0 and n.

    The boundaries are written to the start of the flattened `workspace.queue`, in descending order.
    """
    value_count = workspace.values.size
    segment_start = 0
    for index in range(1, value_count + 1):
        # No optimal cluster spans a gap whose two values alone cost more than `penalty`. Each segment between such gaps
        # is solved relative to its own origin, which limits cancellation.
        if index < value_count:
            gap = load_unchecked(workspace.values, index) - load_unchecked(workspace.values, index - 1)
            left_weight = get_weight(workspace.weights, index - 1)
            right_weight = get_weight(workspace.weights, index)
            if gap * gap * (left_weight / (left_weight + right_weight)) * right_weight <= penalty:
                continue
        _solve_segment(workspace, segment_start, index, penalty)
        segment_start = index

    cluster_count = 0
    boundary = value_count
    while boundary:
        store_unchecked(workspace.queue, cluster_count, boundary)
        cluster_count += 1
        boundary = load_unchecked(workspace.predecessors, boundary)
    store_unchecked(workspace.queue, cluster_count, 0)
    return cluster_count + 1


@kernel
def compute_interval_means(workspace: Workspace, boundaries: Array, means: Array) -> float:
    """Write the means of the clusters between ascending `boundaries` to `means`, and return their inertia."""
    inertia = 0.0
    for cluster in range(boundaries.size - 1):
        start = load_unchecked(boundaries, cluster)
        end = load_unchecked(boundaries, cluster + 1)
        origin = load_unchecked(workspace.values, (start + end) >> 1)
        total = 0.0
        total_weight = 0.0
        for index in range(start, end):
            weight = get_weight(workspace.weights, index)
            total += weight * (load_unchecked(workspace.values, index) - origin)
            total_weight += weight
        store_unchecked(means, cluster, origin + total / total_weight)
        for index in range(start, end):
            deviation = load_unchecked(workspace.values, index) - load_unchecked(means, cluster)
            inertia += get_weight(workspace.weights, index) * deviation * deviation
    return inertia
