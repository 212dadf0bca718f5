"""The steps of the search for large k, against naive references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import naive

from kentroid.backends.cpu.dataset import CpuDataset, open_cpu_dataset
from kentroid.core.geometry import Geometry
from kentroid.engine.hierarchical import _allocate_clusters, partition_hierarchically
from kentroid.engine.neighbor_search import NeighborSearch


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("feature_count", "dtype"), [(3, "f8"), (37, "f4")])
def test_each_step_reduces_the_naive_inertia_by_its_gain(metric, feature_count, dtype):
    rng = np.random.default_rng(0)
    k = 130
    weights = rng.lognormal(size=900)
    weights /= weights.mean()
    labels = rng.permutation(np.arange(900, dtype=np.int32) % k)
    with open_cpu_dataset(rng.normal(size=(900, feature_count)).astype(dtype), weights, Geometry(metric)) as dataset:
        X = dataset.matrix.array.astype("f8")
        search = NeighborSearch(dataset, labels, k)
        search.update_neighbors()
        for step in [search.move_rows, search.relocate_centers, search.move_rows]:
            previous_inertia = search.inertia
            gain = step()
            expected_centers = np.array([weights[labels == label] @ X[labels == label] for label in range(k)])
            divisors = np.linalg.norm(expected_centers, axis=1) if metric == "cosine" else np.bincount(labels, weights)
            expected_centers /= divisors[:, None]
            expected_inertia = weights @ ((X - expected_centers[labels]) ** 2).sum(axis=1)
            assert gain > 0
            assert_allclose(search.centers, expected_centers, atol=1e-4)
            assert_allclose([search.inertia, previous_inertia - gain], expected_inertia, rtol=1e-5)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_neighbors_are_the_nearest_centers(offset):
    X = np.random.default_rng(1).normal(size=(601, 21)) + offset
    with CpuDataset(X) as dataset:
        search = NeighborSearch(dataset, np.arange(601, dtype=np.int32), 601)
        search.update_neighbors()
    expected = naive.compute_squared_distances(X, X).argsort(axis=1)[:, : search._neighbors.shape[1]]
    assert_array_equal(search._neighbors, expected)


def test_branches_get_centers_in_proportion_to_their_weight():
    X, groups = naive.make_blobs([[0, 0], [100, 0]], rows_per_cluster=4000)
    with CpuDataset(X, np.where(groups, 3.0, 1.0)) as dataset:
        labels = partition_hierarchically(dataset, 1200, np.random.default_rng(0))
    assert len(set(labels[groups == 0])) == pytest.approx(300, abs=10)
    assert len(set(labels[groups == 1])) == pytest.approx(900, abs=10)


def test_each_branch_gets_at_least_one_cluster_and_at_most_one_per_row():
    counts = _allocate_clusters(20, np.array([1e9, 1e-9, 1.0]), np.array([3, 50, 50]))
    assert counts.tolist() == [3, 1, 16]
