"""Greedy k-means++ (Arthur and Vassilvitskii, 2007) on a sample that stays in float32 tiles."""

import numpy as np

from kentroid.kernels.batched.workspace import TRIAL_COUNT, Workspace
from kentroid.kernels.jit import inlined, subroutine
from kentroid.kernels.nearest.active_rows import pad_row_list
from kentroid.kernels.nearest.packed_centers import PackedCenters
from kentroid.kernels.row_formats import Array, get_weight
from kentroid.kernels.sampling import sample_uniform
from kentroid.kernels.simd.layout import LANE_COUNT
from kentroid.kernels.simd.memory import allocate_on_stack, load_unchecked, load_vector, store_unchecked, store_vector
from kentroid.kernels.simd.tiles import pack_float_tile
from kentroid.kernels.simd.vector import absolute, fma, minimum, reduce_sum, splat


@subroutine
def shuffle_rows(row_count: int, weights: Array, row_order: Array, rng_state: Array) -> int:
    """Write the rows of positive weight to `row_order` in random order (Fisher-Yates), and return their number."""
    count = 0
    for row in range(row_count):
        if get_weight(weights, row) > 0.0:
            position = np.int64(sample_uniform(rng_state) * (count + 1))
            store_unchecked(row_order, count, load_unchecked(row_order, position))
            store_unchecked(row_order, position, row)
            count += 1
    pad_row_list(row_order, count)
    return count


@subroutine
def _sample_position(weights: Array, squared_distances: Array, count: int, target_mass: float) -> int:
    """Return the position at which the cumulative sum of `weights * squared_distances` exceeds `target_mass`."""
    position = 0
    while position + LANE_COUNT < count:
        tile_mass = reduce_sum(load_vector(weights, position) * load_vector(squared_distances, position))
        if target_mass < tile_mass:
            break
        target_mass -= tile_mass
        position += LANE_COUNT
    while position + 1 < count:
        target_mass -= load_unchecked(weights, position) * load_unchecked(squared_distances, position)
        if target_mass < 0.0:
            break
        position += 1
    return position


@inlined
def _score_trials(workspace: Workspace, sample_size: int, feature_count: int, trials: Array) -> None:
    """Write the squared distances from the sample to its four rows `trials`, to the rows of `sample_distances`.

    They are |x|^2 + |c|^2 - 2 x.c. Where that cancels, the rounding errors make the sampling uniform.
    """
    tiles = workspace.sample_tiles
    tile_length = tiles.shape[1]
    distances = workspace.sample_distances
    stride = distances.shape[1]
    points = workspace.trial_points
    for trial in range(TRIAL_COUNT):
        position = load_unchecked(trials, trial)
        start = (position & -LANE_COUNT) * tile_length + (position & (LANE_COUNT - 1))
        for column in range(feature_count):
            store_unchecked(points, column * TRIAL_COUNT + trial, load_unchecked(tiles, start + column * LANE_COUNT))
    for position in range(0, sample_size, LANE_COUNT):
        zeros = splat(np.float32(0.0))
        products = (zeros, zeros, zeros, zeros)
        for column in range(feature_count):
            values = load_vector(tiles, position * tile_length + column * LANE_COUNT)
            products = (
                fma(values, load_unchecked(points, column * TRIAL_COUNT), products[0]),
                fma(values, load_unchecked(points, column * TRIAL_COUNT + 1), products[1]),
                fma(values, load_unchecked(points, column * TRIAL_COUNT + 2), products[2]),
                fma(values, load_unchecked(points, column * TRIAL_COUNT + 3), products[3]),
            )
        for trial in range(TRIAL_COUNT):
            trial_norm = load_unchecked(workspace.sample_norms, load_unchecked(trials, trial))
            squares = fma(products[trial], -2.0, load_vector(workspace.sample_norms, position) + trial_norm)
            store_vector(distances, (trial + 1) * stride + position, absolute(squares))
    for trial in range(TRIAL_COUNT):
        store_unchecked(distances, (trial + 1) * stride + load_unchecked(trials, trial), 0.0)


@subroutine
def seed_centers(
    rows: Array, weights: Array, active_count: int, total_weight: float, packed: PackedCenters, workspace: Workspace
) -> None:
    """Write k of the first `active_count` rows of `workspace.row_order` to `workspace.new_centers`."""
    cluster_count, feature_count = workspace.new_centers.shape
    tiles = workspace.sample_tiles
    sample_weights = workspace.sample_weights
    distances = workspace.sample_distances
    stride = distances.shape[1]
    sample_size = min(active_count, stride)
    potential = 0.0
    for position in range(0, sample_size, LANE_COUNT):
        tile_index = position * tiles.shape[1]
        norms = pack_float_tile(rows, 0, workspace.row_order, position, packed.origin, packed.scale, tiles, tile_index)
        store_vector(workspace.sample_norms, position, norms)
        store_vector(sample_weights, position, splat(0.0))
        store_vector(distances, position, splat(1.0))  # The first center is sampled by weight alone.
    for position in range(sample_size):
        weight = get_weight(weights, load_unchecked(workspace.row_order, position)) / total_weight
        store_unchecked(sample_weights, position, weight)
        potential += weight

    trials = allocate_on_stack(TRIAL_COUNT, np.int64)
    for cluster in range(cluster_count):
        for trial in range(TRIAL_COUNT):
            target_mass = sample_uniform(workspace.rng_state) * potential
            store_unchecked(trials, trial, _sample_position(sample_weights, distances, sample_size, target_mass))
        _score_trials(workspace, sample_size, feature_count, trials)
        best_trial = 0
        best_cost = np.inf
        for trial in range(TRIAL_COUNT):
            sums = splat(np.float32(0.0))
            for position in range(0, sample_size, LANE_COUNT):
                trial_distances = load_vector(distances, (trial + 1) * stride + position)
                if cluster:
                    trial_distances = minimum(load_vector(distances, position), trial_distances)
                    store_vector(distances, (trial + 1) * stride + position, trial_distances)
                sums = fma(load_vector(sample_weights, position), trial_distances, sums)
            # A trial's own row stands for no unsampled rows. Counting it in full would favor isolated rows.
            position = load_unchecked(trials, trial)
            own_gain = load_unchecked(sample_weights, position) * load_unchecked(distances, position)
            cost = reduce_sum(sums) + own_gain * (1.0 - sample_size / active_count)
            if cost < best_cost:
                best_cost = cost
                best_trial = trial
                potential = reduce_sum(sums)
        for position in range(0, sample_size, LANE_COUNT):
            store_vector(distances, position, load_vector(distances, (best_trial + 1) * stride + position))
        row = load_unchecked(workspace.row_order, load_unchecked(trials, best_trial))
        for column in range(feature_count):
            value = load_unchecked(rows, row * feature_count + column)
            store_unchecked(workspace.new_centers, cluster * feature_count + column, value)
