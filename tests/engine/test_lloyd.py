import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster
from support import naive

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.engine.lloyd import iterate_lloyd, run_lloyd


def test_phases_alternate_and_inertia_never_increases():
    X = np.random.default_rng(0).random((200, 2))
    records = [
        (state.phase, state.moved_row_count, naive.compute_inertia(X, state.centers))
        for state in iterate_lloyd(CpuDataset(X), X[:5], max_iter=100, tol=0)
    ]
    phases, moved_row_counts, inertias = zip(*records, strict=True)
    assert phases == ("start", *("assign", "update") * (len(records) // 2 - 1), "assign")
    assert moved_row_counts[1] == 200
    assert moved_row_counts[-1] == 0
    assert (np.diff(inertias) <= 0).all()


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("max_iter", "tol"), [(1, 0), (4, 0), (300, 0), (300, 1e-4), (300, 0.05)])
@pytest.mark.parametrize("has_empty_cluster", [False, True])
def test_result_matches_scikit_learn_from_the_same_initial_centers(convert, max_iter, tol, has_empty_cluster):
    X = np.random.default_rng(1).normal(size=(2000, 5))
    initial_centers = np.vstack([X[:6], np.full((1, 5), 99.0 if has_empty_cluster else 1.0)])
    expected = cluster.KMeans(7, init=initial_centers, max_iter=max_iter, tol=tol).fit(convert(X))
    with CpuDataset(convert(X)) as dataset:
        result = run_lloyd(dataset, initial_centers, max_iter, tol)
        assert_array_equal(dataset.assign_labels(result.centers), expected.labels_)
    assert result.iteration_count == expected.n_iter_
    assert_allclose(result.centers, expected.cluster_centers_, atol=1e-10)


def test_tol_is_relative_to_the_weighted_variance():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(500, 2))
    repeat_counts = rng.integers(1, 4, 500)
    X[:50] *= 100
    repeat_counts[:50] = 0
    weighted = run_lloyd(CpuDataset(X, repeat_counts), X[-6:], max_iter=300, tol=1e-3)
    repeated = run_lloyd(CpuDataset(np.repeat(X, repeat_counts, axis=0)), X[-6:], max_iter=300, tol=1e-3)
    assert weighted.iteration_count == repeated.iteration_count > 2
    assert_allclose(weighted.centers, repeated.centers)


@pytest.mark.parametrize("seed", range(20))
def test_empty_clusters_are_relocated(seed):
    rng = np.random.default_rng(seed)
    dataset = CpuDataset(np.repeat(rng.normal(size=(7, 2)), rng.integers(1, 4, 7), axis=0))
    result = run_lloyd(dataset, rng.normal(size=(6, 2)) * 50, max_iter=300, tol=0.5)
    assert dataset.compute_cluster_statistics(result.centers).empty_cluster_count == 0


def test_update_step_reports_the_relocated_rows():
    X = np.array([[0.0], [-7.0], [1.0], [9.0]])
    start, assign, update = iterate_lloyd(CpuDataset(X), np.array([[100.0], [0.0], [200.0]]), max_iter=1, tol=0)
    assert start.relocation is None
    assert assign.relocation is None
    assert update.relocation.row_indices.tolist() == [3, 1]
    assert update.relocation.clusters.tolist() == [0, 2]
    assert_allclose(update.centers, [[9], [0.5], [-7]])


def test_surplus_centers_converge_to_duplicates_of_rows():
    X = np.repeat([[0.1, 0.7], [0.3, 0.9]], [49, 7], axis=0)
    result = run_lloyd(CpuDataset(X, np.linspace(0.1, 1, 56)), np.arange(8.0).reshape(4, 2), max_iter=300, tol=0)
    assert result.iteration_count < 10
    assert result.inertia == 0
    assert {tuple(center) for center in result.centers} == {(0.1, 0.7), (0.3, 0.9)}
