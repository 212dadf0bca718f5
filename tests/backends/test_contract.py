"""The contract of the `Dataset` protocol. To test a new back end, add it to `DATASET_FACTORIES`."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from support import naive

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.backends.dispatch import split_into_partitions
from kentroid.backends.partitioned.dataset import open_partitions
from kentroid.core.errors import InputError


def open_partitioned(X, weights=None, memory_budget_bytes=0):
    partitions = split_into_partitions(X, weights, rows_per_partition=1 + X.shape[0] // 3)
    return open_partitions(partitions, memory_budget_bytes=memory_budget_bytes)


DATASET_FACTORIES = {
    "dense": CpuDataset,
    "sparse": lambda X, weights=None: CpuDataset(sp.csr_array(X), weights),
    "cached partitions": lambda X, weights=None: open_partitioned(X, weights, 2**40),
    "cached sparse partitions": lambda X, weights=None: open_partitioned(sp.csr_array(X), weights, 2**40),
    "uncached partitions": open_partitioned,
}


@pytest.fixture(params=DATASET_FACTORIES, scope="module")
def open_dataset(request):
    return DATASET_FACTORIES[request.param]


@pytest.fixture(
    params=[(50, 3, 4), (30_000, 3, 5), (3000, 70, 40)], ids=["one chunk", "sums per chunk", "single set of sums"]
)
def case(request):
    """Return rows, weights and centers. Some values and some weights are zero."""
    row_count, feature_count, k = request.param
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, feature_count)) * (rng.random((row_count, feature_count)) < 0.7)
    weights = rng.integers(0, 4, row_count) * rng.random(row_count)
    return X, weights, rng.normal(size=(k, feature_count)) / 5


def test_moments_are_weighted(open_dataset, case):
    X, weights, _ = case
    mean = np.average(X, 0, weights)
    with open_dataset(X, weights) as dataset:
        assert (dataset.row_count, dataset.feature_count) == X.shape
        assert dataset.geometry.is_identity
        assert dataset.moments.total_weight == pytest.approx(weights.sum())
        assert_allclose(dataset.moments.mean, mean, atol=1e-12)
        assert_allclose(dataset.moments.variance, np.average((X - mean) ** 2, 0, weights))


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_validate_finite_rejects_non_finite_values(open_dataset, value, message):
    X = np.ones((60, 3))
    with open_dataset(X) as dataset:
        dataset.validate_finite()
    X[7, 2] = value
    with pytest.raises(InputError, match=f"{message}, first at row 7, column 2"), open_dataset(X) as dataset:
        dataset.validate_finite()


def test_cluster_statistics_and_inertia_match_the_reference(open_dataset, case):
    X, weights, centers = case
    previous_labels = np.full(len(X), -1)
    has_cache = open_dataset is not open_partitioned
    with open_dataset(X, weights) as dataset:
        for _ in range(4):
            statistics = dataset.compute_cluster_statistics(centers)
            labels = naive.assign_labels(X, centers)
            assert statistics.moved_row_count == ((labels != previous_labels).sum() if has_cache else len(X))
            assert_array_equal(statistics.counts, np.bincount(labels, weights > 0))
            assert_allclose(statistics.weights, np.bincount(labels, weights))
            assert_allclose(statistics.means, naive.compute_means(X, labels, weights), atol=1e-13)
            expected_inertia = naive.compute_inertia(X, centers, weights)
            assert dataset.compute_inertia(centers) == pytest.approx(expected_inertia, rel=1e-12)
            centers = statistics.means.copy()
            previous_labels = labels


def test_results_do_not_depend_on_earlier_calls(open_dataset, case):
    X, weights, centers = case
    with open_dataset(X, weights) as unused, open_dataset(X, weights) as used:
        for other_centers in (centers[:2], centers * 1e9, centers[::-1].copy(), centers * 1.1):
            used.compute_cluster_statistics(other_centers)
        expected_means = unused.compute_cluster_statistics(centers).means
        assert_array_equal(used.compute_cluster_statistics(centers).means, expected_means)
        assert used.compute_inertia(centers) == unused.compute_inertia(centers)


def test_mean_is_accurate_after_large_rows_leave_the_cluster(open_dataset):
    small_rows = np.random.default_rng(1).random((30, 2))
    X = np.vstack([small_rows, np.random.default_rng(2).uniform(1, 2, (20, 2)) * 1e40])
    with open_dataset(X) as dataset:
        statistics = dataset.compute_cluster_statistics(np.array([[1e40, 1e40], [-2e40, -2e40]]))
        assert statistics.counts.tolist() == [50, 0]
        statistics = dataset.compute_cluster_statistics(np.array([[0, 0], [1e40, 1e40]]))
        assert_allclose(statistics.means[0], small_rows.mean(axis=0), rtol=1e-14)


def test_means_are_correctly_rounded(open_dataset):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(500, 9))
    weights = rng.random(500)
    exact_sums = [sum(Fraction(x) * Fraction(w) for x, w in zip(column, weights, strict=True)) for column in X.T]
    means = open_dataset(X, weights).compute_cluster_statistics(np.zeros((1, 9))).means[0]
    assert means.tolist() == [float(exact_sum / sum(map(Fraction, weights))) for exact_sum in exact_sums]


def test_farthest_rows_are_sorted_and_exclude_zero_weights(open_dataset, case):
    X, weights, centers = case
    squared_distances = naive.compute_squared_distances(X, centers).min(axis=1) * (weights > 0)
    expected_indices = np.argsort(-squared_distances)[:3]
    with open_dataset(X, weights) as dataset:
        farthest = dataset.find_farthest_rows(centers, 3)
    assert_array_equal(farthest.row_indices, expected_indices)
    assert_array_equal(farthest.points, X[expected_indices])
    assert_array_equal(farthest.weights, weights[expected_indices])
    assert_array_equal(farthest.labels, naive.assign_labels(X[expected_indices], centers))


def test_distances_are_accurate_far_from_the_origin(open_dataset, case):
    X, _, centers = case
    X = X[:300] + 1e7
    centers = centers + 1e7
    expected = np.sqrt(naive.compute_squared_distances(X, centers))
    with open_dataset(X) as dataset:
        assert_allclose(dataset.compute_distances(centers), expected, rtol=1e-9)


def test_importance_sample_preserves_inertia_and_outliers(open_dataset):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(40_000, 2))
    weights = rng.integers(0, 3, 40_000) * 1.0
    X[:5] += 500
    weights[:5] = 1
    with open_dataset(X, weights) as dataset:
        sample = dataset.sample_rows(2000, rng, reference_centers=X[5:8].copy())
    points = naive.to_dense(sample.matrix)
    assert (points[:, 0] > 100).sum() == 5
    assert len(points) <= (2003 if isinstance(dataset, CpuDataset) else 2012)  # Each partition rounds up.
    assert sample.weights.sum() == pytest.approx(weights.sum(), rel=0.02)
    expected_inertia = naive.compute_inertia(X, X[:2], weights)
    assert naive.compute_inertia(points, X[:2], sample.weights) == pytest.approx(expected_inertia, rel=0.02)


def test_sample_without_reference_centers_is_proportional_to_weights(open_dataset):
    X = np.arange(3000.0)[:, None] % 3
    weights = np.tile([0.0, 1.0, 3.0], 1000)
    sample = open_dataset(X, weights).sample_rows(800, np.random.default_rng(5))
    assert_allclose(np.bincount(naive.to_dense(sample.matrix).ravel().astype(int)) / 800, [0, 0.25, 0.75], atol=0.05)


@pytest.mark.parametrize("size", [40, 500])
def test_subset_has_the_rows_of_the_sample_with_the_same_seed(open_dataset, size):
    X = np.random.default_rng(6).normal(size=(200, 3))
    with open_dataset(X) as dataset:
        expected = naive.to_dense(dataset.sample_rows(size, np.random.default_rng(0)).matrix)
        with dataset.open_subset(size, np.random.default_rng(0)) as subset, subset.open_on_host() as host_dataset:
            assert_array_equal(naive.to_dense(host_dataset.matrix.array), expected)
            assert_array_equal(subset.assign_labels(X[:4]), naive.assign_labels(expected, X[:4]))


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.integers(1, 9).flatmap(lambda d: arrays(float, (12, d), elements=st.floats(-1024, 1024, width=16))))
def test_labels_are_exact_for_any_small_matrix(open_dataset, points):
    X, centers = np.split(points, [8])
    assert_array_equal(open_dataset(X).assign_labels(centers), naive.assign_labels(X, centers))
