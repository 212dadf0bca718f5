"""Public calls run with one BLAS thread, and restore the thread count even if they overlap."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import threadpoolctl

import kentroid
from kentroid.core.geometry import Geometry
from kentroid.projection.planar import _MAX_FULL_SVD_SIZE, _compute_principal_components

ORIGINAL_COUNT = 2
X = np.random.default_rng(0).normal(size=(300, 3)) + 6 * np.eye(3)[np.arange(300) % 3]
FRAME = pl.DataFrame(X)


def get_thread_counts():
    libraries = threadpoolctl.get_cached_controller().select(user_api="blas").lib_controllers
    return {library.num_threads for library in libraries}


@pytest.fixture(autouse=True)
def _multithreaded_blas():
    pytest.importorskip("scipy.sparse.linalg")  # Loads SciPy's BLAS.
    with threadpoolctl.threadpool_limits(ORIGINAL_COUNT, "blas"):
        if get_thread_counts() != {ORIGINAL_COUNT}:
            pytest.skip("The thread count of this BLAS cannot be set.")
        yield


def record_thread_counts(monkeypatch, owner, name):
    """Return a set that receives the BLAS thread counts during each call of `owner.name`."""
    observed_counts = set()
    function = getattr(owner, name)

    def record_and_call(*args, **kwargs):
        observed_counts.update(get_thread_counts())
        return function(*args, **kwargs)

    monkeypatch.setattr(owner, name, record_and_call)
    return observed_counts


def test_concurrent_segmentations_are_equal_and_use_one_blas_thread(monkeypatch):
    observed_counts = record_thread_counts(monkeypatch, np.linalg, "inv")
    with ThreadPoolExecutor(8) as executor:
        results = list(executor.map(lambda _: kentroid.segment(FRAME, k=3, metric="mahalanobis"), range(8)))
    assert all(np.array_equal(result.distances, results[0].distances) for result in results)
    assert observed_counts == {1}
    assert get_thread_counts() == {ORIGINAL_COUNT}


@pytest.mark.parametrize("method_name", ["predict", "transform", "score"])
def test_estimator_whitens_with_one_blas_thread(monkeypatch, method_name):
    estimator = kentroid.KMeans(3, metric="mahalanobis", random_state=0).fit(X)
    observed_counts = record_thread_counts(monkeypatch, Geometry, "embed")
    getattr(estimator, method_name)(X)
    assert observed_counts == {1}
    assert get_thread_counts() == {ORIGINAL_COUNT}


def test_truncated_svd_uses_one_blas_thread(monkeypatch):
    observed_counts = record_thread_counts(monkeypatch, sys.modules["scipy.sparse.linalg"], "svds")
    _compute_principal_components(np.diag(np.arange(_MAX_FULL_SVD_SIZE + 1.0)))
    assert observed_counts == {1}
