import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import cluster
from support import naive

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.engine.initialization import INITIALIZERS, init_kmeans_plus_plus


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", INITIALIZERS)
def test_initial_centers_have_the_distribution_of_their_method(name, convert):
    X = np.random.default_rng(3).random((3000, 3))
    centers = INITIALIZERS[name](CpuDataset(convert(X)), 40, np.random.default_rng(0))
    equals_a_row = naive.compute_squared_distances(centers, X).min(axis=1) == 0
    assert len(np.unique(centers, axis=0)) == 40
    assert ((X.min(axis=0) <= centers) & (centers <= X.max(axis=0))).all()
    assert equals_a_row.all() if name in ("k-means++", "random") else not equals_a_row.any()
    assert (centers.std() < 0.1) == (name == "random-partition")


@pytest.mark.parametrize("name", ["k-means++", "random", "random-partition"])
def test_initializers_ignore_rows_of_zero_weight(name):
    X = np.arange(100.0)[:, None] * [1, 1]
    assert INITIALIZERS[name](CpuDataset(X, X[:, 0] < 3), 5, np.random.default_rng(0)).max() <= 2


def test_batched_kmeans_plus_plus_is_as_good_as_sequential():
    X, _ = naive.make_blobs(np.random.default_rng(4).normal(size=(200, 8)) * 5, rows_per_cluster=20)
    batched_inertias = []
    sequential_inertias = []
    for seed in range(3):
        batched_centers = init_kmeans_plus_plus(CpuDataset(X), 200, np.random.default_rng(seed))
        batched_inertias.append(naive.compute_inertia(X, batched_centers))
        sequential_centers, _ = cluster.kmeans_plusplus(X, 200, random_state=seed)
        sequential_inertias.append(naive.compute_inertia(X, sequential_centers))
    assert np.mean(batched_inertias) <= np.mean(sequential_inertias)
