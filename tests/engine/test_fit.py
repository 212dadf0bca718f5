"""The quality of the optima that initialization, restarts and local search find together."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import cluster
from sklearn.datasets import load_iris
from support import naive

from kentroid import KMeans


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("seed", range(8))
def test_tiny_dataset_reaches_the_brute_force_optimum(seed, convert):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(8, 2))
    weights = rng.uniform(0.2, 3, 8)
    all_labelings = np.array(list(itertools.product(range(3), repeat=8)))
    memberships = np.eye(3)[all_labelings] * weights[:, None]
    cluster_sums = np.einsum("pnk,nd->pkd", memberships, X)
    explained_squares = (cluster_sums**2).sum(axis=2) / np.maximum(memberships.sum(axis=1), 1e-300)
    expected_inertia = weights @ (X**2).sum(axis=1) - explained_squares.sum(axis=1).max()
    model = KMeans(3, random_state=seed).fit(convert(X), sample_weight=weights)
    assert model.inertia_ == pytest.approx(expected_inertia)


@pytest.mark.parametrize(("k", "optimum"), [(4, 57.22847), (7, 34.29823), (9, 27.78609)])
@pytest.mark.parametrize("offset", [0, 1e7])
def test_iris_reaches_its_published_optimum(k, optimum, offset):
    assert KMeans(k, random_state=0).fit(load_iris().data + offset).inertia_ == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("init", ["k-means++", "random", "random-partition", "random-location"])
def test_grid_of_clusters_is_recovered_from_any_initialization(init):
    X, true_labels = naive.make_blobs(list(itertools.product(range(0, 80, 10), repeat=2)), rows_per_cluster=30)
    assert naive.is_same_partition(KMeans(64, init=init, n_init=1, random_state=0).fit(X).labels_, true_labels)


def test_each_search_level_lowers_inertia_and_ends_at_a_fixed_point():
    X = np.random.default_rng(0).random((1500, 2))
    models = [KMeans(60, search=search, tol=0, random_state=0).fit(X) for search in ("none", "auto", "thorough")]
    assert models[0].inertia_ > models[1].inertia_ > models[2].inertia_
    for model in models:
        assert_allclose(model.cluster_centers_, naive.compute_means(X, model.labels_), atol=1e-12)


def test_explicit_initial_centers_are_searched_only_if_thorough():
    X, true_labels = naive.make_blobs([[0, 0], [10, 0], [20, 0]])
    local_optimum = np.array([[0.0, -0.5], [0.0, 0.5], [15.0, 0.0]])
    default_model = KMeans(3, init=local_optimum).fit(X)
    thorough_model = KMeans(3, init=local_optimum, search="thorough", random_state=0).fit(X)
    assert not naive.is_same_partition(default_model.labels_, true_labels)
    assert naive.is_same_partition(thorough_model.labels_, true_labels)


@pytest.mark.parametrize("row_count", [40_000, 300_000])
@pytest.mark.parametrize("search", ["none", "auto"])
def test_five_outliers_get_their_own_cluster(row_count, search):
    X, true_labels = naive.make_blobs([[0, 0], [10, 0]], rows_per_cluster=row_count // 2)
    X[1234:1239] += 5000
    true_labels[1234:1239] = 2
    assert naive.is_same_partition(KMeans(3, search=search, random_state=0).fit(X).labels_, true_labels)


def test_very_sparse_data_escapes_the_initial_local_optimum():
    topics = np.repeat(np.arange(20), 40)
    terms = topics[:, None] * 100 + np.random.default_rng(1).integers(100, size=(800, 5))
    documents = np.repeat(np.arange(800), 5)
    X = sp.csr_array((np.ones(4000), (documents.astype(np.int32), terms.ravel().astype(np.int32))))
    true_inertia = naive.compute_inertia(X, naive.compute_means(X, topics))
    scikit_learn_inertia = cluster.KMeans(20, random_state=0).fit(X).inertia_
    assert KMeans(20, random_state=0).fit(X).inertia_ < 1.01 * true_inertia < scikit_learn_inertia


@pytest.mark.parametrize("seed", range(4))
def test_noisy_high_dimensional_clusters_are_recovered(seed):
    centers = np.random.default_rng(3).normal(size=(10, 400)) * 0.35
    X, true_labels = naive.make_blobs(centers, rows_per_cluster=300, std=1)
    true_inertia = naive.compute_inertia(X, naive.compute_means(X, true_labels))
    assert KMeans(10, random_state=seed).fit(X).inertia_ <= true_inertia * (1 + 1e-6)
