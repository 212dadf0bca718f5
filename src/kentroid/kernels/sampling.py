"""Random sampling in kernels: a random number generator, coreset sampling and the selection steps of k-means++."""

import numpy as np

from kentroid.kernels.compensated import compute_squared_distance
from kentroid.kernels.jit import inlined, kernel
from kentroid.kernels.row_formats import Array, get_weight
from kentroid.kernels.simd.memory import load_unchecked, store_unchecked

# Knuth's MMIX linear congruential generator.
_LCG_MULTIPLIER = np.uint64(6364136223846793005)
_LCG_INCREMENT = np.uint64(1442695040888963407)


def create_rng_state(rng: np.random.Generator) -> Array:
    """Return a state for `sample_uniform`, seeded from `rng`."""
    return rng.integers(2**63, size=1, dtype=np.uint64)


def sample_stratified_quantiles(count: int, rng: np.random.Generator) -> Array:
    """Return ascending numbers in [0, 1), one drawn uniformly from each of `count` equal intervals."""
    return (np.arange(count) + rng.random(count)) / count


@inlined
def sample_uniform(rng_state: Array) -> float:
    """Advance `rng_state`, and return a number in [0, 1) from its 53 high bits."""
    state = load_unchecked(rng_state, 0) * _LCG_MULTIPLIER + _LCG_INCREMENT
    store_unchecked(rng_state, 0, state)
    return np.int64(state >> np.uint64(11)) * 2.0**-53


@kernel
def sum_inertia_and_weights(weights: Array, labels: Array, squared_distances: Array, cluster_weights: Array) -> float:
    """Add each row's weight to `cluster_weights[label]`, and return the inertia. Both are summed in row order."""
    inertia = 0.0
    for row in range(labels.size):
        weight = get_weight(weights, row)
        cluster = load_unchecked(labels, row)
        inertia += weight * load_unchecked(squared_distances, row)
        store_unchecked(cluster_weights, cluster, load_unchecked(cluster_weights, cluster) + weight)
    return inertia


@kernel
def sample_coreset(
    weights: Array,
    labels: Array,
    squared_distances: Array,
    inertia_rate: float,
    cluster_rates: Array,
    rng_state: Array,
    strata: Array,
    row_indices: Array,
    sample_weights: Array,
) -> int:
    """Write an importance sample to `row_indices` and `sample_weights`, and return its size.

    A row's expected number of draws is `weight * (squared_distance * inertia_rate + cluster_rates[label])`, and its
    sample weight is scaled by the inverse, so weighted sums are unbiased (Bachem, Lucic and Krause, "Practical coreset
    constructions for machine learning", 2017). A row with an expected count of at least 1 keeps its weight. The others
    are sampled by stratified sampling within each cluster: one random threshold in each unit interval of the cumulative
    expected count.

    `strata` is a buffer of zeros with shape (2, k), for each cluster's cumulative count and next threshold. Both
    outputs need capacity for the expected sample size plus k.
    """
    cluster_count = cluster_rates.size
    for cluster in range(cluster_count):
        store_unchecked(strata, cluster_count + cluster, sample_uniform(rng_state))
    sample_size = 0
    for row in range(labels.size):
        cluster = load_unchecked(labels, row)
        weight = get_weight(weights, row)
        rate = load_unchecked(squared_distances, row) * inertia_rate + load_unchecked(cluster_rates, cluster)
        expected_count = weight * rate
        if not expected_count > 0.0:
            continue
        draw_count = expected_count
        if expected_count < 1.0:
            cumulative_count = load_unchecked(strata, cluster) + expected_count
            store_unchecked(strata, cluster, cumulative_count)
            draw_count = 0.0
            threshold_index = cluster_count + cluster
            while load_unchecked(strata, threshold_index) < cumulative_count:
                next_interval = np.int64(load_unchecked(strata, threshold_index)) + 1.0
                store_unchecked(strata, threshold_index, next_interval + sample_uniform(rng_state))
                draw_count += 1.0
        if draw_count > 0.0 and sample_size < row_indices.size:
            store_unchecked(row_indices, sample_size, row)
            store_unchecked(sample_weights, sample_size, weight * draw_count / expected_count)
            sample_size += 1
    return sample_size


@kernel
def sample_by_potential(weights: Array, min_squared_distances: Array, quantiles: Array, row_indices: Array) -> None:
    """Write the rows at ascending `quantiles` of the k-means++ distribution (D^2 sampling) to `row_indices`.

    A row's probability is proportional to `weight * min_squared_distance`. If the sum of these, the potential, is zero
    or not below 1e308, it is proportional to the weight.
    """
    potential = 0.0
    total_weight = 0.0
    for row in range(min_squared_distances.size):
        weight = get_weight(weights, row)
        potential += weight * load_unchecked(min_squared_distances, row)
        total_weight += weight
    uses_potential = 0.0 < potential < 1e308
    total_mass = potential if uses_potential else total_weight
    cumulative_mass = 0.0
    row = 0
    last_positive_row = 0
    for index in range(row_indices.size):
        while cumulative_mass <= load_unchecked(quantiles, index) * total_mass and row < min_squared_distances.size:
            mass = get_weight(weights, row) * (load_unchecked(min_squared_distances, row) if uses_potential else 1.0)
            cumulative_mass += mass
            last_positive_row = row if mass > 0.0 else last_positive_row
            row += 1
        store_unchecked(row_indices, index, last_positive_row)


@kernel
def select_separated_candidates(candidates: Array, min_squared_distances: Array, order: Array, max_count: int) -> int:
    """Greedily select at most `max_count` candidates, move them to the front of `order`, and return their number.

    `order` lists the candidates from best to worst. A candidate is rejected if it is nearer to a selected one than to
    the existing centers, whose squared distance is in `min_squared_distances`.
    """
    selected_count = 1
    for position in range(1, order.size):
        candidate = load_unchecked(order, position)
        checked_count = 0
        while checked_count < selected_count < max_count:
            selected = load_unchecked(order, checked_count)
            # The last argument is a placeholder: dense rows do not read `squared_norms`.
            squared_distance = compute_squared_distance(candidates, candidate, candidates, selected, candidates)
            if squared_distance < load_unchecked(min_squared_distances, candidate):
                break
            checked_count += 1
        if checked_count == selected_count:
            store_unchecked(order, selected_count, candidate)
            selected_count += 1
    return selected_count
