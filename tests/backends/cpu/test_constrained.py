import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from support.constraints import (
    assert_optimal,
    compute_cost_matrix,
    compute_optimal_cost,
    make_degenerate_data,
    sample_feasible_sizes,
)

from kentroid.backends.cpu.constrained import ConstrainedDataset
from kentroid.backends.cpu.dataset import CpuDataset


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_inertia_matches_the_hungarian_method(convert):
    rng = np.random.default_rng(0)
    for _ in range(150):
        k = int(rng.choice([1, 2, 3, 7, 15, 16, 17]))
        feature_count = int(rng.choice([1, 2, 20]))
        row_count = int(rng.integers(k, 50))
        X, weights = make_degenerate_data(rng, row_count, feature_count)
        sizes = sample_feasible_sizes(rng, row_count, k)
        with CpuDataset(convert(X), weights) as dataset:
            constrained = ConstrainedDataset(dataset, k, *sizes)
            for _ in range(3):  # Later solves are warm-started from the potentials of unrelated centers.
                centers = X[rng.integers(row_count, size=k)] + rng.integers(2) * rng.normal(size=(k, feature_count))
                costs = compute_cost_matrix(X, centers, weights)
                assert_optimal(costs, constrained.assign_labels(centers), *sizes)
                expected_inertia = compute_optimal_cost(costs, *sizes)
                assert_allclose(constrained.compute_inertia(centers), expected_inertia, rtol=1e-9, atol=1e-12)


def test_large_assignments_are_optimal():
    rng = np.random.default_rng(1)
    for row_count, k in [(20_000, 2), (20_000, 33), (3000, 100), (600, 200), (5000, 8)] * 4:
        X, weights = make_degenerate_data(rng, row_count, 3)
        sizes = sample_feasible_sizes(rng, row_count, k)
        with CpuDataset(X, weights) as dataset:
            constrained = ConstrainedDataset(dataset, k, *sizes)
            centers = X[rng.integers(row_count, size=k)]
            for shift in (0, 0.01, 1):
                centers = centers + shift * rng.normal(size=centers.shape)
                assert_optimal(compute_cost_matrix(X, centers, weights), constrained.assign_labels(centers), *sizes)


@pytest.mark.parametrize("sizes", [(50, 50), (45, 60), (45, 300)])
def test_assignment_is_optimal_after_warm_start_with_large_potentials(sizes):
    X = np.random.default_rng(2).normal(size=(300, 2))
    with CpuDataset(X) as dataset:
        constrained = ConstrainedDataset(dataset, 6, *sizes)
        constrained.assign_labels(np.vstack([X[:5], [1e9, 0]]))
        assert_optimal(compute_cost_matrix(X, X[:6]), constrained.assign_labels(X[:6]), *sizes)


def test_peak_memory_is_far_below_the_distance_matrix():
    X = np.random.default_rng(9).random((50_000, 2))
    k = 200
    with CpuDataset(X) as dataset:
        ConstrainedDataset(dataset, 2, 0, 25_000).assign_labels(X[:2])  # Compiles the kernels.
        tracemalloc.start()
        ConstrainedDataset(dataset, k, 250, 250).assign_labels(X[:k])
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak_bytes < 2 * len(X) * k
