"""The kernel that fits consecutive problems: seeding, a mini-batch search, and Lloyd's algorithm.

The search is stochastic gradient descent with a linearly decreasing step size. Its noise acts as annealing, so a few
epochs reach a lower inertia than dozens of Lloyd iterations.
"""

import math

import numpy as np

from kentroid.kernels.batched.lloyd import (
    assign_rows,
    copy_values,
    fill_zeros,
    measure_inertia,
    move_to_new_centers,
    run_lloyd,
)
from kentroid.kernels.batched.seeding import seed_centers, shuffle_rows
from kentroid.kernels.batched.workspace import BatchedSettings, Workspace
from kentroid.kernels.jit import inlined, kernel, subroutine
from kentroid.kernels.nearest.packed_centers import PackedCenters
from kentroid.kernels.reductions import compute_max_offset
from kentroid.kernels.row_formats import Array, get_weight
from kentroid.kernels.simd.layout import LANE_COUNT
from kentroid.kernels.simd.memory import load_masked, load_unchecked, store_unchecked, store_vector
from kentroid.kernels.simd.vector import as_float32, as_float64, maximum, minimum, splat

_MIN_SEARCH_ROW_COUNT = 512  # With fewer, Lloyd's algorithm converges in a few iterations.
_MIN_BATCH_FRACTION = 0.25  # of `Workspace.batch_size`; with smaller batches, the noise would empty clusters.
_MIN_BATCHES_PER_EPOCH = 8
_STEP_COUNT = 64
_FINAL_STEP_SIZE = 0.05
_MAX_STEP_SIZE = 1.5  # In units of the distance to the mean of the batch. A step above 2 would increase the inertia.
_WEIGHT_SMOOTHING = 0.2
_ORIGIN_SAMPLE_SIZE = 8

# Problems whose largest offset from the origin is outside this range are left to the caller.
_MIN_EXTENT = 1e-28
_MAX_EXTENT = 1e36


@subroutine
def _run_search(
    rows: Array,
    weights: Array,
    active_count: int,
    packed: PackedCenters,
    workspace: Workspace,
    settings: BatchedSettings,
) -> bool:
    """Improve the centers in `packed` with batches of the first `active_count` rows of `workspace.row_order`.

    Returns whether the search was completed.
    """
    cluster_count, feature_count = packed.centers.shape
    batch_size = min(active_count // _MIN_BATCHES_PER_EPOCH, workspace.batch_size)
    if batch_size < _MIN_BATCH_FRACTION * workspace.batch_size or active_count < _MIN_SEARCH_ROW_COUNT:
        return False
    initial_step_size = math.sqrt(batch_size / workspace.batch_size)
    batch_rows = workspace.batch_rows[:batch_size]
    batch_weights = workspace.batch_weights[: batch_size if weights.size else 0]
    position = 0
    for step in range(_STEP_COUNT):
        for batch_row in range(batch_size):
            row = load_unchecked(workspace.row_order, position)
            position = position + 1 if position + 1 < active_count else 0
            copy_values(rows, row * feature_count, workspace.batch_buffer, batch_row * feature_count, feature_count)
            store_unchecked(workspace.batch_weights, batch_row, get_weight(weights, row))
        if assign_rows(batch_rows, batch_weights, packed, workspace, False, True) < 0:
            return False
        step_size = initial_step_size + (_FINAL_STEP_SIZE - initial_step_size) * step / _STEP_COUNT
        for cluster in range(cluster_count):
            weight = load_unchecked(workspace.cluster_weights, cluster)
            smoothed_weight = load_unchecked(workspace.smoothed_weights, cluster) if step else weight
            smoothed_weight += _WEIGHT_SMOOTHING * (weight - smoothed_weight)
            store_unchecked(workspace.smoothed_weights, cluster, smoothed_weight)
            fraction = min(step_size * weight / smoothed_weight, _MAX_STEP_SIZE) if weight > 0.0 else 0.0
            for index in range(cluster * feature_count, (cluster + 1) * feature_count):
                value = load_unchecked(packed.centers, index)
                change = fraction * (load_unchecked(workspace.means, index) - value)
                store_unchecked(workspace.new_centers, index, value + change)
        move_to_new_centers(packed, workspace, settings, False)
    return True


@inlined
def _estimate_origin(rows: Array, origin: Array) -> None:
    """Set `origin` to the trimmed mean of a few evenly spaced rows, in the precision of `rows`."""
    row_count, feature_count = rows.shape
    for column in range(0, feature_count, LANE_COUNT):
        lowest = as_float64(load_masked(rows, column, feature_count - column))
        highest = lowest
        sums = splat(0.0)
        for sample in range(1, _ORIGIN_SAMPLE_SIZE):
            start = sample * row_count // _ORIGIN_SAMPLE_SIZE * feature_count
            values = as_float64(load_masked(rows, start + column, feature_count - column))
            if sample > 1:
                sums += minimum(maximum(values, lowest), highest)
            lowest = minimum(values, lowest)
            highest = maximum(values, highest)
        means = sums / (_ORIGIN_SAMPLE_SIZE - 2)
        store_vector(origin, column, as_float64(as_float32(means)) if rows.itemsize == 4 else means)


@inlined
def _replace_scale(packed: PackedCenters, scale: float) -> PackedCenters:
    return PackedCenters(
        filter_dtype=packed.filter_dtype,
        centers=packed.centers,
        squared_norms=packed.squared_norms,
        origin=packed.origin,
        scale=scale,
        tiles=packed.tiles,
        score_offsets=packed.score_offsets,
        score_coefficients=packed.score_coefficients,
        dot_offsets=packed.dot_offsets,
        squared_shifts=packed.squared_shifts,
        margin_decay=packed.margin_decay,
        cumulative_shifts=packed.cumulative_shifts,
        group_size=packed.group_size,
        group_cumulative_shifts=packed.group_cumulative_shifts,
        moved_center_count=packed.moved_center_count,
    )


@kernel
def fit_problems(
    all_rows: Array,
    all_weights: Array,
    row_starts: Array,
    seeds: Array,
    packed_buffers: PackedCenters,
    workspace: Workspace,
    settings: BatchedSettings,
    centers: Array,
    labels: Array,
    inertias: Array,
    iteration_counts: Array,
    empty_cluster_counts: Array,
) -> None:
    """Fit each problem `all_rows[row_starts[b] : row_starts[b + 1]]`, and write its results at index b.

    `centers` (problems, k, d) holds the initial centers, unless k-means++ is used. `labels` has one element for each of
    `all_rows`. `inertias` must start as NaN, which remains for a problem whose values or weights are out of range.
    """
    value_count = workspace.new_centers.size
    for problem in range(seeds.size):
        start = load_unchecked(row_starts, problem)
        stop = load_unchecked(row_starts, problem + 1)
        rows = all_rows[start:stop]
        weights = all_weights[start:stop]
        total_weight = 0.0
        for row in range(stop - start):
            total_weight += get_weight(weights, row)
        if not 0.0 < total_weight < np.inf:
            continue

        origin = packed_buffers.origin
        _estimate_origin(rows, origin)
        extent = compute_max_offset(rows, origin)
        if not settings.uses_kmeans_plus_plus:
            copy_values(centers, problem * value_count, workspace.new_centers, 0, value_count)
            center_extent = compute_max_offset(workspace.new_centers, origin)
            extent = extent if center_extent < extent else center_extent + extent * 0.0  # Keeps a NaN.
        if not (_MIN_EXTENT < extent < _MAX_EXTENT or extent == 0.0):
            continue
        packed = _replace_scale(packed_buffers, math.ldexp(1.0, 20 - math.frexp(extent)[1]))

        active_count = 0
        if settings.uses_kmeans_plus_plus or settings.uses_search:
            store_unchecked(workspace.rng_state, 0, load_unchecked(seeds, problem))
            active_count = shuffle_rows(stop - start, weights, workspace.row_order, workspace.rng_state)
        if settings.uses_kmeans_plus_plus:
            seed_centers(rows, weights, active_count, total_weight, packed, workspace)
        fill_zeros(packed.centers)  # A zero center has no direction, and falls back on these.
        for cluster in range(packed.centers.shape[0]):
            store_unchecked(packed.centers, cluster * rows.shape[1], 1.0)
        move_to_new_centers(packed, workspace, settings, True)
        is_searched = settings.uses_search and _run_search(rows, weights, active_count, packed, workspace, settings)
        min_relative_gain = settings.min_relative_gain if is_searched else 0.0
        iteration_count, empty_count = run_lloyd(rows, weights, packed, workspace, settings, extent, min_relative_gain)
        if empty_count < 0:
            continue

        copy_values(packed.centers, 0, centers, problem * value_count, value_count)
        copy_values(workspace.cache.labels, 0, labels, start, stop - start)
        store_unchecked(inertias, problem, measure_inertia(rows, weights, packed, workspace))
        store_unchecked(iteration_counts, problem, iteration_count)
        store_unchecked(empty_cluster_counts, problem, empty_count)
