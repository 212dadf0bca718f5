"""The default fit for large k."""

import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from support import naive

from kentroid import KMeans
from kentroid.backends.cpu import thread_pool
from kentroid.engine import large_k

K = 512
X = np.random.default_rng(0).normal(size=(6000, 12))


@pytest.fixture(autouse=True)
def allow_small_inputs(monkeypatch):
    monkeypatch.setattr(large_k, "_MIN_ASSIGNMENT_SECONDS", 0)
    monkeypatch.setattr(large_k, "_MIN_LOW_DIMENSIONAL_CLUSTER_COUNT", K)


def fit_kmeans(X, sample_weight=None, **parameters):
    return KMeans(K, random_state=0, **parameters).fit(X, sample_weight=sample_weight)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_labels_are_exact_and_inertia_is_below_that_of_lloyd(metric):
    weights = np.random.default_rng(1).integers(4, size=len(X))
    model = fit_kmeans(X, weights, metric=metric)
    distances = cdist(X, model.cluster_centers_, "sqeuclidean" if metric == "euclidean" else metric)
    assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx(weights @ distances.min(axis=1))
    assert np.bincount(model.labels_, weights, K).all()
    assert model.inertia_ < fit_kmeans(X, weights, metric=metric, search="none").inertia_


@pytest.mark.parametrize("feature_count", [4, 40])
def test_separated_groups_of_unequal_size_are_all_found(feature_count):
    rng = np.random.default_rng(2)
    groups = np.repeat(np.arange(K), rng.choice([2, 10, 100], K))
    rows = 1000 * rng.normal(size=(K, feature_count))[groups] + rng.normal(size=(len(groups), feature_count))
    assert naive.is_same_partition(fit_kmeans(rows).labels_, groups)


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e9)])
def test_inertia_does_not_depend_on_scale_or_offset(scale, offset):
    assert fit_kmeans(X * scale + offset).inertia_ / scale**2 == pytest.approx(fit_kmeans(X).inertia_, rel=0.02)


def test_outlier_gets_its_own_cluster():
    model = fit_kmeans(np.vstack([X, np.full(12, 1e12)]))
    assert np.count_nonzero(model.labels_ == model.labels_[-1]) == 1
    assert model.inertia_ == pytest.approx(fit_kmeans(X).inertia_, rel=0.02)


def test_duplicates_of_one_row_use_one_center():
    model = fit_kmeans(np.vstack([X, np.tile(X[0], (60_000, 1))]))
    assert model.inertia_ == pytest.approx(fit_kmeans(X).inertia_, rel=0.03)


@pytest.mark.parametrize("distinct_count", [1, 300])
def test_fewer_distinct_rows_than_clusters(distinct_count):
    with pytest.warns(ConvergenceWarning, match=rf"distinct clusters \({distinct_count}\)"):
        assert fit_kmeans(np.resize(X[:distinct_count], X.shape)).inertia_ == pytest.approx(0)


def test_fewer_rows_of_positive_weight_than_clusters():
    with pytest.warns(ConvergenceWarning):
        assert fit_kmeans(X, np.arange(len(X)) < 100).inertia_ == pytest.approx(0)


def test_one_cluster_per_row():
    assert sorted(fit_kmeans(X[:K]).labels_) == list(range(K))


def test_zero_tolerance_converges_to_the_means():
    model = fit_kmeans(X, tol=0)
    assert_allclose(model.cluster_centers_, naive.compute_means(X, model.labels_), atol=1e-12)
    assert model.inertia_ <= fit_kmeans(X).inertia_


def test_centers_from_a_coreset_are_refined_on_all_rows(monkeypatch):
    expected_inertia = fit_kmeans(X[:, :3], search="none").inertia_
    monkeypatch.setattr(large_k, "_SAMPLE_ROWS_PER_CLUSTER", 3)
    model = fit_kmeans(X[:, :3])
    assert model.n_iter_ > 1
    assert model.inertia_ < 1.05 * expected_inertia


def test_result_does_not_depend_on_thread_count_or_partitions(monkeypatch):
    dask_array = pytest.importorskip("dask.array")
    results = set()
    for thread_count in (1, 2, 5):
        monkeypatch.setattr(thread_pool, "get_thread_count", lambda thread_count=thread_count: thread_count)
        model = fit_kmeans(X)
        results.add((model.cluster_centers_.tobytes(), model.inertia_))
    assert len(results) == 1
    assert_array_equal(fit_kmeans(dask_array.from_array(X, chunks=(1700, 12))).labels_, model.labels_)


@pytest.mark.parametrize("parameters", [{"init": X[:K]}, {"search": "none"}, {"init": "random", "n_init": 1}])
def test_other_settings_do_not_use_the_hierarchy(parameters, caplog):
    with caplog.at_level(logging.INFO, logger="kentroid"):
        fit_kmeans(X[:1000], max_iter=2, **parameters)
    assert "Iteration 0" in caplog.text
    assert "hierarchical" not in caplog.text


@pytest.mark.parametrize("k", [5, K])
def test_every_phase_is_logged_and_printed_in_order(k, caplog, capsys):
    with caplog.at_level(logging.INFO, logger="kentroid"):
        KMeans(k, random_state=0, verbose=1).fit(X)
    for lines in (caplog.messages, capsys.readouterr().out.splitlines()):
        phases = list(dict.fromkeys(line.split()[0].rstrip(":") for line in lines))
        assert phases[:3] == ["Initialization", "Search", "Iteration"]
    KMeans(k, random_state=0).fit(X)
    assert not capsys.readouterr().out


def test_few_features_keep_the_swap_search(caplog, monkeypatch):
    monkeypatch.setattr(large_k, "_MIN_LOW_DIMENSIONAL_CLUSTER_COUNT", K + 1)
    with caplog.at_level(logging.INFO, "kentroid"):
        KMeans(K, random_state=0).fit(X[:, :2])
    assert "center swaps" in caplog.text
    assert "hierarchical" not in caplog.text
