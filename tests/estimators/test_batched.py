"""`fit_batched` against separate fits."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning
from support import naive

from kentroid import InputError, KMeans, fit_batched
from kentroid.backends.cpu import thread_pool


def assert_equals_separate_fits(X, init, sample_weight=None, **parameters):
    result = fit_batched(X, init.shape[1], init=init, sample_weight=sample_weight, **parameters)
    for index, rows in enumerate(X):
        model = KMeans(init.shape[1], init=init[index], **parameters)
        model.fit(rows, sample_weight=None if sample_weight is None else sample_weight[index])
        assert_array_equal(result.labels[index], model.labels_)
        assert_allclose(result.cluster_centers[index], model.cluster_centers_, rtol=1e-6, atol=1e-9, strict=True)
        assert result.inertia[index] == pytest.approx(model.inertia_, rel=1e-5)
        assert result.n_iter[index] == model.n_iter_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(24))
def test_array_init_equals_separate_fits(seed):
    rng = np.random.default_rng(seed)
    feature_count = rng.choice([2, 3, 8, 21, 70])
    k = rng.choice([1, 3, 20, 50])
    X = [rng.normal(5, size=(rng.integers(60, 400), feature_count)).astype("f4") for _ in range(6)]
    weights = [rng.integers(0, 4, len(rows)) for rows in X] if seed % 3 == 0 else None
    init = rng.normal(5, rng.choice([0.5, 3]), (6, k, feature_count))  # Distant centers start empty.
    assert_equals_separate_fits(X, init, weights, tol=rng.choice([0, 1e-4, 0.1]), max_iter=rng.choice([1, 4, 300]))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine", "mahalanobis"])
def test_each_metric_equals_separate_fits(metric):
    X = np.random.default_rng(0).uniform(-80, 80, (3, 200, 2))
    X[1, 50] = 0
    assert_equals_separate_fits(X, X[:, :5], metric=metric, random_state=0)


@pytest.mark.parametrize("scale", [1e-100, 1e-20, 1e30, 1e100])
def test_extreme_scales_equal_separate_fits(scale):
    X = np.random.default_rng(0).normal(size=(3, 100, 3))
    X[1] *= scale
    assert_equals_separate_fits(X, X[:, :4])


def test_duplicate_rows_equal_separate_fits_and_warn():
    X = np.random.default_rng(0).integers(0, 2, (8, 40, 2)).astype("f4")
    X[3] = 7
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assert_equals_separate_fits(X, X[:, :6])
    with pytest.warns(ConvergenceWarning, match="in 8 problems"):
        assert not fit_batched(X, 6, random_state=0).inertia.any()


@pytest.mark.parametrize("row_count", [150, 5000])
@pytest.mark.parametrize("init", ["k-means++", "random", "random-partition", "random-location"])
def test_labels_and_inertia_belong_to_centers(row_count, init):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 4, 5)).astype("f4").transpose(1, 0, 2)
    weights = rng.integers(0, 3, (4, row_count))
    result = fit_batched(X, 12, init=init, n_init=2, sample_weight=weights, random_state=0)
    assert result.labels.shape == (4, row_count)
    for index, centers in enumerate(result.cluster_centers):
        assert_array_equal(result.labels[index], naive.assign_labels(X[index], centers))
        assert result.inertia[index] == pytest.approx(naive.compute_inertia(X[index], centers, weights[index]))


@pytest.mark.parametrize("rows_per_cluster", [15, 600])
def test_default_finds_separated_clusters(rows_per_cluster):
    centers = 100 * np.eye(10, dtype="f4")
    labels = np.arange(10).repeat(rows_per_cluster)
    X = centers[labels] + np.random.default_rng(0).standard_normal((20, len(labels), 10), "f4")
    assert all(naive.is_same_partition(row_labels, labels) for row_labels in fit_batched(X, 10, random_state=0).labels)


@pytest.mark.parametrize("outlier_row", [0, 75, 149])
def test_distant_outlier_does_not_degrade_seeding(outlier_row):
    labels = np.arange(150) % 5
    X = 100 * np.eye(5, dtype="f4")[labels] + np.random.default_rng(0).standard_normal((20, 150, 5), "f4")
    X[:, outlier_row] = 1e9
    labels[outlier_row] = 5
    assert all(naive.is_same_partition(row_labels, labels) for row_labels in fit_batched(X, 6, random_state=0).labels)


def test_search_and_restarts_reduce_inertia():
    X = np.random.default_rng(0).standard_normal((6, 16_384, 8), "f4")
    lloyd = fit_batched(X, 64, search="none", max_iter=20, random_state=0)
    assert fit_batched(X, 64, random_state=0).inertia.sum() < lloyd.inertia.sum()
    single, repeated = (fit_batched(X[:, :100], 8, n_init=n_init, random_state=0).inertia for n_init in (1, 8))
    assert (repeated <= single).all()
    assert repeated.sum() < single.sum()


def test_result_is_independent_of_thread_count_and_other_problems(monkeypatch):
    X = np.random.default_rng(0).standard_normal((40, 900, 6), "f4")
    monkeypatch.setattr(thread_pool, "get_thread_count", lambda: 1)
    expected = fit_batched(X, 7, random_state=0).cluster_centers
    monkeypatch.setattr(thread_pool, "get_thread_count", lambda: 3)
    assert_array_equal(fit_batched(X, 7, random_state=0).cluster_centers, expected)
    assert_array_equal(fit_batched([X[9, :50], *X[1:5]], 7, random_state=0).cluster_centers[1:], expected[1:5])


def test_sparse_problems_and_size_constraints_are_supported():
    X = np.random.default_rng(0).normal(size=(3, 60, 4))
    assert_equals_separate_fits([csr_array(rows) for rows in X], X[:, :4])
    assert all(np.bincount(labels).tolist() == [15] * 4 for labels in fit_batched(X, 4, size_max=15).labels)


@pytest.mark.parametrize(
    ("X", "parameters", "message"),
    [
        (np.ones((5, 2)), {}, r"has shape \(5, 2\)"),
        ([], {}, "is empty"),
        ([np.eye(3), np.eye(4)], {}, "Problem 1 .* 4 features"),
        ([np.eye(3), np.eye(3)[:1]], {}, "Problem 1 .*n_clusters"),
        ([np.eye(2), [["a", "b"]] * 2], {}, "Problem 1 .* real numbers"),
        ([np.eye(2), [[0, 1], [np.nan, 2]]], {}, "Problem 1 .* NaN, first at row 1, column 0"),
        ([np.eye(2), [[0, 1], [np.nan, 2]]], {"init": "random-location"}, "Problem 1 .* NaN"),
        ([np.eye(2), [[0, 1], [99, 2]]], {"metric": "haversine"}, "Problem 1 .* row 1 "),
        ([np.eye(2)] * 2, {"sample_weight": [[1, 1], [0, 0]]}, "Problem 1 .* weights are zero"),
        ([np.eye(2)] * 2, {"sample_weight": [[1, 1]]}, "sample_weight"),
        ([np.eye(2)] * 2, {"init": np.ones((3, 2, 2))}, "init"),
        ([np.eye(2)] * 2, {"init": np.full((2, 2), np.nan)}, "NaN"),
        ([np.eye(2)] * 2, {"max_iter": 0}, "max_iter"),
    ],
)
def test_invalid_input_names_its_cause(X, parameters, message):
    with pytest.raises(InputError, match=message):
        fit_batched(X, 2, **parameters)
