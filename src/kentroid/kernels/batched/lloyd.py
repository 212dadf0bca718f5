"""The steps of Lloyd's algorithm for one problem. They give the same results as `engine.lloyd`."""

import numpy as np

from kentroid.kernels.batched.workspace import BatchedSettings, Workspace
from kentroid.kernels.cluster_sums import compute_means
from kentroid.kernels.jit import inlined, subroutine
from kentroid.kernels.nearest.assign import ERROR_CODE, IS_FIRST_PASS, assign_labels, pack_centers
from kentroid.kernels.nearest.buffers import AssignmentCache
from kentroid.kernels.nearest.packed_centers import PackedCenters
from kentroid.kernels.reductions import accumulate_moments, compute_inertia, normalize_means
from kentroid.kernels.row_formats import Array, get_weight
from kentroid.kernels.simd.memory import load_unchecked, store_unchecked


@inlined
def fill_zeros(array: Array) -> None:
    for index in range(array.size):
        store_unchecked(array, index, 0)


@inlined
def copy_values(source: Array, source_start: int, target: Array, target_start: int, count: int) -> None:
    """Copy `count` elements between flat indices."""
    for offset in range(count):
        store_unchecked(target, target_start + offset, load_unchecked(source, source_start + offset))


@subroutine
def assign_rows(
    rows: Array,
    weights: Array,
    packed: PackedCenters,
    workspace: Workspace,
    round_to_float32: bool,
    is_first_pass: bool,
) -> int:
    """Update the labels, means, cluster weights and counts in `workspace` for the centers in `packed`.

    Returns the number of empty clusters, or -1 if a distance is not finite or the sums are inaccurate.
    """
    buffers = workspace.cache
    cache = AssignmentCache(
        labels=buffers.labels,
        bounds=buffers.bounds,
        quantized_rows=buffers.quantized_rows,
        group_bounds=buffers.group_bounds,
        weights=weights,
        partial_sums=buffers.partial_sums,
        chunk_size=buffers.chunk_size,
    )
    if is_first_pass:
        fill_zeros(packed.margin_decay)
        fill_zeros(packed.cumulative_shifts)
        fill_zeros(packed.group_cumulative_shifts)
        fill_zeros(cache.partial_sums)
        fill_zeros(workspace.peaks)
    store_unchecked(workspace.queue, IS_FIRST_PASS, is_first_pass)
    store_unchecked(workspace.queue, ERROR_CODE, 0)
    assign_labels(rows, packed, workspace.scratch, cache, workspace.queue, np.int64(0), np.int64(1))
    is_accurate, empty_count = compute_means(
        cache.partial_sums,
        round_to_float32,
        workspace.means,
        workspace.cluster_weights,
        workspace.counts,
        workspace.peaks,
    )
    return empty_count if is_accurate and not load_unchecked(workspace.queue, ERROR_CODE) else -1


@subroutine
def measure_inertia(rows: Array, weights: Array, packed: PackedCenters, workspace: Workspace) -> float:
    """Return the inertia of the current labels, and write `workspace.squared_distances`."""
    return compute_inertia(
        rows,
        weights,
        packed.centers,
        packed.squared_norms,
        workspace.cache.labels,
        np.int64(0),
        rows.shape[0],
        workspace.squared_distances,
    )


@subroutine
def move_to_new_centers(
    packed: PackedCenters, workspace: Workspace, settings: BatchedSettings, is_initial: bool
) -> float:
    """Round or normalize `workspace.new_centers`, pack them, and return the sum of the squared shifts."""
    new_centers = workspace.new_centers
    if settings.is_spherical:
        normalize_means(new_centers, packed.centers, settings.round_to_float32, new_centers)
    elif settings.round_to_float32:
        for index in range(new_centers.size):
            store_unchecked(new_centers, index, np.float32(load_unchecked(new_centers, index)))
    if is_initial:  # The origin and the scale have changed, so every tile must be packed.
        copy_values(new_centers, 0, packed.centers, 0, new_centers.size)
        new_centers = new_centers[:0]
    return pack_centers(packed, workspace.scratch, new_centers, np.int64(0), packed.tiles.shape[0])


@subroutine
def relocate_empty_clusters(rows: Array, weights: Array, packed: PackedCenters, workspace: Workspace) -> None:
    """Move one of the rows that are farthest from their centers into each empty cluster, in `workspace.new_centers`."""
    centers = workspace.new_centers
    counts = workspace.counts
    cluster_count, feature_count = centers.shape
    measure_inertia(rows, weights, packed, workspace)
    first_nonempty = 0
    while not load_unchecked(counts, first_nonempty):
        first_nonempty += 1
    for target in range(cluster_count):
        if load_unchecked(counts, target):
            continue
        farthest_row = -1
        max_distance = 0.0
        for row in range(rows.shape[0]):
            if load_unchecked(workspace.squared_distances, row) > max_distance and get_weight(weights, row) > 0.0:
                farthest_row = row
                max_distance = load_unchecked(workspace.squared_distances, row)
        if farthest_row < 0:  # With fewer distinct rows than clusters, surplus centers duplicate the first one.
            copy_values(workspace.means, first_nonempty * feature_count, centers, target * feature_count, feature_count)
            continue
        store_unchecked(workspace.squared_distances, farthest_row, 0.0)
        copy_values(rows, farthest_row * feature_count, centers, target * feature_count, feature_count)
        source = load_unchecked(workspace.cache.labels, farthest_row)
        weight = get_weight(weights, farthest_row)
        remaining_weight = load_unchecked(workspace.cluster_weights, source) - weight
        store_unchecked(workspace.cluster_weights, source, remaining_weight)
        if load_unchecked(counts, source) > 1 and remaining_weight > 0.0:
            store_unchecked(counts, source, load_unchecked(counts, source) - 1)
            for column in range(feature_count):
                mean = load_unchecked(centers, source * feature_count + column)
                offset = mean - load_unchecked(rows, farthest_row * feature_count + column)
                store_unchecked(centers, source * feature_count + column, mean + offset * (weight / remaining_weight))


@inlined
def _compute_mean_variance(rows: Array, weights: Array, workspace: Workspace) -> float:
    """Return the mean weighted variance of the features."""
    feature_count = rows.shape[1]
    total_weight = 0.0
    heaviest_row = 0
    for row in range(rows.shape[0]):
        total_weight += get_weight(weights, row)
        heaviest_row = row if get_weight(weights, row) > get_weight(weights, heaviest_row) else heaviest_row
    # `packed.origin` can be near rows of weight zero, which would cause cancellation.
    copy_values(rows, heaviest_row * feature_count, workspace.moment_origin, 0, feature_count)
    moments = workspace.moments
    fill_zeros(moments)
    accumulate_moments(rows, weights, workspace.moment_origin, np.int64(0), rows.shape[0], moments)
    variance_sum = 0.0
    for column in range(feature_count):
        offset = load_unchecked(moments, column) / total_weight
        variance_sum += load_unchecked(moments, moments.shape[1] + column) / total_weight - offset * offset
    return variance_sum / feature_count


@subroutine
def run_lloyd(
    rows: Array,
    weights: Array,
    packed: PackedCenters,
    workspace: Workspace,
    settings: BatchedSettings,
    extent: float,
    min_relative_gain: float,
) -> tuple[int, int]:
    """Iterate from the centers in `packed`. The labels in `workspace` are then those of the final centers.

    `extent` bounds the offsets of the rows from `packed.origin`. Returns the number of iterations and the last result
    of `assign_rows`.
    """
    empty_count = assign_rows(rows, weights, packed, workspace, settings.round_to_float32, True)
    # These two are upper bounds, which are computed exactly only if they would stop the run.
    inertia = np.inf
    variance = extent * extent
    is_variance_exact = False
    iteration = 0
    while iteration < settings.max_iter and empty_count >= 0:
        iteration += 1
        copy_values(workspace.means, 0, workspace.new_centers, 0, workspace.means.size)
        if empty_count:
            relocate_empty_clusters(rows, weights, packed, workspace)
        total_squared_shift = move_to_new_centers(packed, workspace, settings, False)
        if total_squared_shift == 0.0:
            break
        gain = np.inf if empty_count else 0.0
        for cluster in range(packed.squared_shifts.size):
            gain += load_unchecked(workspace.cluster_weights, cluster) * load_unchecked(packed.squared_shifts, cluster)
        empty_count = assign_rows(rows, weights, packed, workspace, settings.round_to_float32, False)
        if not is_variance_exact and total_squared_shift <= settings.tol * variance:
            variance = _compute_mean_variance(rows, weights, workspace)
            is_variance_exact = True
        if empty_count == 0 and total_squared_shift <= settings.tol * variance:
            break
        if empty_count == 0 and gain < min_relative_gain * inertia:
            inertia = measure_inertia(rows, weights, packed, workspace)
            if gain < min_relative_gain * inertia:
                break
    return iteration, empty_count
