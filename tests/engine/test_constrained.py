import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import naive
from support.constraints import assert_optimal, compute_cost_matrix, make_degenerate_data, sample_feasible_sizes

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.core.errors import InputError
from kentroid.core.geometry import COSINE
from kentroid.core.settings import FitSettings, SizeConstraints
from kentroid.engine.constrained import check_size_constraints, clip_cluster_count, fit_constrained
from kentroid.engine.fit import fit_centers


@pytest.mark.parametrize("search", ["none", "auto"])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, np.float32])
def test_fit_returns_optimal_labels_and_their_inertia(search, convert):
    rng = np.random.default_rng(3)
    for row_count, k, max_iter in [(12, 12, 300), (90, 4, 1), (400, 7, 300), (9000, 5, 300)] * 2:
        X, weights = make_degenerate_data(rng, row_count, 2)
        X = X.astype(np.float32).astype(float)
        sizes = sample_feasible_sizes(rng, row_count, k)
        settings = FitSettings(k, search=search, max_iter=max_iter)
        with CpuDataset(convert(X), weights) as dataset:
            result, labels = fit_constrained(dataset, settings, SizeConstraints(*sizes), random_state=0)
        expected_inertia = assert_optimal(compute_cost_matrix(X, result.centers, weights), labels, *sizes)
        assert_allclose(result.inertia, expected_inertia, atol=1e-12)


def test_converged_centers_are_the_cluster_means():
    rng = np.random.default_rng(4)
    X = rng.lognormal(size=(500, 3))
    weights = rng.random(500)
    with CpuDataset(X, weights) as dataset:
        result, labels = fit_constrained(dataset, FitSettings(5, tol=0), SizeConstraints(100, 100), random_state=0)
    assert_allclose(result.centers, naive.compute_means(X, labels, weights))


def test_spherical_centers_have_unit_norm():
    X = np.random.default_rng(5).lognormal(size=(600, 4))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    with CpuDataset(X, geometry=COSINE) as dataset:
        result, labels = fit_constrained(dataset, FitSettings(6), SizeConstraints(size_min=100), random_state=0)
    assert_allclose(np.linalg.norm(result.centers, axis=1), 1)
    assert_allclose(assert_optimal(compute_cost_matrix(X, result.centers), labels, 100, 600), result.inertia)


@pytest.mark.parametrize("search", ["none", "auto"])
def test_non_binding_constraints_give_the_unconstrained_fit(search):
    settings = FitSettings(4, search=search)
    with CpuDataset(np.random.default_rng(6).normal(size=(500, 2))) as dataset:
        unconstrained = fit_centers(dataset, settings, random_state=0)
        sizes = np.bincount(dataset.assign_labels(unconstrained.centers))
        result, labels = fit_constrained(dataset, settings, SizeConstraints(sizes.min(), sizes.max()), random_state=0)
        assert_array_equal(result.centers, unconstrained.centers)
        assert_array_equal(labels, dataset.assign_labels(unconstrained.centers))


def test_iterated_search_outperforms_ten_restarts_for_small_equal_clusters():
    constraints = SizeConstraints(5, 5)
    with CpuDataset(np.random.default_rng(8).normal(size=(200, 4))) as dataset:
        restarted, _ = fit_constrained(dataset, FitSettings(40, n_init=10, search="none"), constraints, random_state=0)
        searched, _ = fit_constrained(dataset, FitSettings(40), constraints, random_state=0)
    assert searched.inertia < 0.98 * restarted.inertia


def test_labels_do_not_depend_on_the_thread_count(monkeypatch):
    X = np.random.default_rng(7).integers(0, 30, (40_000, 2))
    settings = FitSettings(20, max_iter=5, search="none")
    labelings = []
    for thread_count in ("1", "2"):
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        with CpuDataset(X) as dataset:
            _, labels = fit_constrained(dataset, settings, SizeConstraints(2000, 2000), random_state=0)
        labelings.append(labels)
    assert_array_equal(*labelings)


@pytest.mark.parametrize(
    ("row_count", "k", "size_min", "size_max", "message"),
    [
        (5000, 10, None, 400, "cannot hold 5,000 rows. Allow 500 rows per cluster, or use at least 13 clusters"),
        (5000, 10, 300, 400, "or use 13 to 16 clusters"),
        (10, 4, 3, 3, r"need 12 rows, but there are 10. .* 2\.$"),
        (100, 4, 30, None, "need 120 rows, but there are 100. .* 25, or use at most 3 clusters"),
        (100, 4, 30, 20, r"`size_min` \(30\) is greater than `size_max` \(20\)"),
        (100, 4, 0.1, None, "integer of at least 0, not 0.1"),
        (100, 4, None, True, "`size_max` must be an integer"),
        (100, 4, None, 0, "at least 1, not 0"),
        (100, 4, "5", None, "not '5'"),
        (10**6, 20_000, 2, None, "up to 10,000 clusters"),
    ],
)
def test_invalid_constraints_are_rejected_with_a_remedy(row_count, k, size_min, size_max, message):
    with pytest.raises(InputError, match=message):
        check_size_constraints(SizeConstraints(size_min, size_max), row_count, k)


def test_cluster_count_is_clipped_to_the_feasible_range():
    assert [clip_cluster_count(k, 100, SizeConstraints(10, 30)) for k in (1, 4, 7, 10, 11)] == [4, 4, 7, 10, 10]
    assert clip_cluster_count(7, 100, SizeConstraints()) == 7


def test_clipping_fails_if_no_cluster_count_is_feasible():
    with pytest.raises(InputError, match="Lower the minimum to 25, or raise the maximum to 34"):
        clip_cluster_count(3, 100, SizeConstraints(30, 32))
    with pytest.raises(InputError, match="at least 101 rows cannot be formed from 100"):
        clip_cluster_count(3, 100, SizeConstraints(size_min=101))
