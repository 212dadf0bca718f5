import numpy as np
import pytest
from numpy.testing import assert_allclose

from kentroid.core.errors import InputError
from kentroid.core.sampling import (
    allocate_to_partitions,
    compute_sampling_rates,
    compute_stratified_rates,
    compute_thresholded_probabilities,
    create_rng,
)


def test_expected_counts_sum_to_the_sample_size():
    rng = np.random.default_rng(0)
    weights, squared_distances = rng.random((2, 1000))
    labels = rng.integers(5, size=1000)
    rates = compute_sampling_rates(200, np.bincount(labels, weights), weights.sum(), weights @ squared_distances)
    assert weights @ (squared_distances * rates.inertia_rate) == pytest.approx(100)
    assert weights @ rates.cluster_rates[labels] == pytest.approx(100)


def test_rates_are_finite_for_an_empty_cluster_and_zero_inertia():
    rates = compute_sampling_rates(10, np.array([4.0, 0.0]), total_weight=4.0, inertia=0.0)
    assert rates.inertia_rate == 0
    assert np.isfinite(rates.cluster_rates).all()


@pytest.mark.parametrize(("inertias", "expected_sizes"), [([0.0, 7.0], [40, 60]), ([0.0, 0.0], [80, 20])])
def test_partitions_are_allocated_by_weight_and_inertia(inertias, expected_sizes):
    assert_allclose(allocate_to_partitions(100, np.array([0.8, 0.2]), np.array(inertias)), expected_sizes)


def test_stratified_rates_oversample_small_clusters():
    cluster_weights = np.array([9900.0, 100.0])
    assert_allclose(compute_stratified_rates(1000, cluster_weights) * cluster_weights, [867.5, 132.5])


def test_thresholded_probabilities_grow_only_above_the_threshold():
    squared_distances = np.array([0.0, 4.0, 8.0, 1e9])
    probabilities = compute_thresholded_probabilities(0.1, np.ones(4), squared_distances, threshold=4.0)
    assert_allclose(probabilities, [0.1, 0.1, 0.2, 1])


def test_integer_seed_is_reproducible_and_salted():
    assert create_rng(3).random() == create_rng(3).random() != np.random.default_rng(3).random()


@pytest.mark.parametrize("random_state", [-1, 0.5, "1"])
def test_invalid_seed_is_rejected(random_state):
    with pytest.raises(InputError, match="`random_state` must be an integer of at least 0"):
        create_rng(random_state)
