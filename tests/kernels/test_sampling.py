"""The coreset sampling kernels, for sampling rates that the caller provides."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kentroid.kernels.sampling import create_rng_state, sample_coreset, sum_inertia_and_weights

ROW_COUNT = 3000
CLUSTER_COUNT = 3
LABELS = np.arange(ROW_COUNT, dtype=np.int32) % CLUSTER_COUNT
UNIT_WEIGHTS = np.empty(0)


def sample_rows(squared_distances, inertia_rate, cluster_rates):
    """Return the row indices and the weights of a sample of unweighted rows."""
    rng_state = create_rng_state(np.random.default_rng(0))
    strata = np.zeros((2, CLUSTER_COUNT))
    row_indices = np.empty(ROW_COUNT, np.int64)
    weights = np.empty(ROW_COUNT)
    sample_size = sample_coreset(
        UNIT_WEIGHTS, LABELS, squared_distances, inertia_rate, cluster_rates, rng_state, strata, row_indices, weights
    )
    return row_indices[:sample_size], weights[:sample_size]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_inertia_and_cluster_weights_are_summed_in_row_order(is_weighted):
    rng = np.random.default_rng(0)
    squared_distances = rng.random(ROW_COUNT)
    weights = rng.random(ROW_COUNT) if is_weighted else np.ones(ROW_COUNT)
    kernel_weights = weights if is_weighted else UNIT_WEIGHTS
    cluster_weights = np.zeros(CLUSTER_COUNT)
    inertia = sum_inertia_and_weights(kernel_weights, LABELS, squared_distances, cluster_weights)
    assert inertia == np.cumsum(weights * squared_distances)[-1]
    assert_array_equal(cluster_weights, np.bincount(LABELS, weights))


def test_each_cluster_is_sampled_at_its_rate():
    cluster_rates = np.array([0.01, 0.1, 0.0])
    row_indices, weights = sample_rows(np.ones(ROW_COUNT), 0.0, cluster_rates)
    draw_counts = np.bincount(LABELS[row_indices], weights, minlength=CLUSTER_COUNT) * cluster_rates
    assert_allclose(draw_counts, [10, 100, 0])
    assert 2 not in LABELS[row_indices]


def test_row_with_expected_count_above_one_is_included_with_its_weight():
    squared_distances = np.zeros(ROW_COUNT)
    squared_distances[1234] = 50
    row_indices, weights = sample_rows(squared_distances, 0.1, np.full(CLUSTER_COUNT, 0.01))
    assert weights[row_indices == 1234].tolist() == [1.0]
