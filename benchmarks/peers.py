"""Each library's Lloyd iterations from the same initial centers, with its best settings.

A `prepare_*` function takes `X`, the indices of the initial centers and the iteration count. It does the untimed setup,
such as converting to a supported dtype, and returns the call to time, which returns the centers.
"""

import contextlib
import importlib
import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from kentroid.runtime.threads import get_thread_count

FitCall = Callable[[], Any]


def get_initial_centers(X: Any, initial_indices: Any) -> Any:
    # Most sparse rows are orthogonal to a single row, so each library's rounding would break the ties differently.
    return (
        (X[initial_indices].toarray() + X[initial_indices - 1].toarray()) / 2 if sp.issparse(X) else X[initial_indices]
    )


def prepare_estimator(module_name: str, X: Any, initial_indices: Any, iteration_count: int, **options: Any) -> FitCall:
    estimator_class = importlib.import_module(module_name).KMeans
    initial_centers = get_initial_centers(X, initial_indices)
    options |= {"init": initial_centers, "n_init": 1, "max_iter": iteration_count, "tol": 0}
    return lambda: estimator_class(len(initial_indices), **options).fit(X).cluster_centers_


def prepare_faiss(X: Any, initial_indices: Any, iteration_count: int) -> FitCall:
    import faiss

    X = X.astype(np.float32, copy=False)

    def fit() -> Any:
        options = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X), "check_input_data_for_NaNs": False}
        model = faiss.Kmeans(X.shape[1], len(initial_indices), niter=iteration_count, **options)
        model.train(X, init_centroids=X[initial_indices])
        return model.centroids

    return fit


def _reorder_rows(X: Any, initial_indices: Any, sampled_indices: Any) -> Any:
    """Reorder the rows for a library without an `init`, so that it samples the common initial centers."""
    order = np.empty(len(X), int)
    order[sampled_indices] = initial_indices
    order[np.setdiff1d(np.arange(len(X)), sampled_indices)] = np.setdiff1d(np.arange(len(X)), initial_indices)
    return X[order].astype(np.float32, copy=False)


def prepare_faiss_super(X: Any, initial_indices: Any, iteration_count: int) -> FitCall:
    import faiss

    def train(rows: Any, iteration_count: int) -> Any:
        options = faiss.SuperKMeansParameters()
        options.niter, options.seed, options.check_input_data_for_NaNs = iteration_count, 0, False
        options.min_points_per_centroid, options.max_points_per_centroid = 1, len(rows)
        model = faiss.SuperKMeans(rows.shape[1], len(initial_indices), options)
        model.train(rows)
        return faiss.vector_to_array(model.centroids).reshape(len(initial_indices), -1)

    return partial(train, _reorder_rows(X, initial_indices, _find_sampled_indices(train, len(X), 0)), iteration_count)


def prepare_superkmeans(X: Any, initial_indices: Any, iteration_count: int, quantizer: str) -> FitCall:
    from superkmeans import SuperKMeans

    def train(rows: Any, iteration_count: int, quantizer: str = "f32") -> Any:
        options = {"hierarchical": False, "sampling_fraction": 1.0, "max_points_per_cluster": len(rows), "tol": 1e-12}
        options |= {"quantizer": quantizer, "full_precision_final_centroids": True}
        return SuperKMeans(len(initial_indices), rows.shape[1], iters=iteration_count, **options).train(rows)

    return partial(
        train, _reorder_rows(X, initial_indices, _find_sampled_indices(train, len(X), 1)), iteration_count, quantizer
    )


def _find_sampled_indices(train: Callable[[Any, int], Any], row_count: int, iteration_count: int) -> Any:
    """Find the rows that a library samples as initial centers. Among random directions, each is nearest to its row."""
    probe = np.random.default_rng(0).standard_normal((row_count, 256), np.float32)
    probe /= np.linalg.norm(probe, axis=1, keepdims=True)
    centers = train(probe, iteration_count)
    is_used = np.zeros(row_count, bool)
    sampled_indices = []
    for offset in range(0, len(centers), 128):
        for similarities in centers[offset : offset + 128] @ probe.T:
            sampled_indices.append(np.argmax(np.where(is_used, -np.inf, similarities)))
            is_used[sampled_indices[-1]] = True
    return np.array(sampled_indices)


def prepare_sparsekmeans(X: Any, initial_indices: Any, iteration_count: int, method: str) -> FitCall:
    import graphblas
    import sparsekmeans

    initial_centers = sp.csr_matrix(get_initial_centers(X, initial_indices))

    class FixedInitialization(getattr(sparsekmeans, method)):
        def _initialize_centroids(self, X: Any) -> Any:
            return graphblas.io.from_scipy_sparse(initial_centers)

    def fit() -> Any:
        model = FixedInitialization(
            n_clusters=len(initial_indices), n_threads=get_thread_count(), max_iter=iteration_count, tol=0
        )
        with contextlib.redirect_stdout(io.StringIO()):
            model.fit(X)
        return model.centroids.to_dense(fill_value=0)

    return fit


def list_libraries(X: Any, k: int) -> dict[str, Callable[..., FitCall]]:
    """Return the `prepare_*` function of each library that supports `X`, kentroid first."""
    libraries: dict[str, Callable[..., FitCall]] = {
        "kentroid": partial(prepare_estimator, "kentroid"),
        "scikit-learn": partial(prepare_estimator, "sklearn.cluster"),
        "scikit-learn elkan": partial(prepare_estimator, "sklearn.cluster", algorithm="elkan"),
        "intelex": partial(prepare_estimator, "sklearnex.cluster"),
    }
    if sp.issparse(X):
        return libraries | {
            f"sparsekmeans {name}": partial(prepare_sparsekmeans, method=f"{name}Kmeans") for name in ("Lloyd", "Elkan")
        }
    libraries["faiss"] = prepare_faiss
    if X.shape[1] >= 32:  # They prune by blocks of columns, and are designed for embeddings.
        libraries["faiss SuperKMeans"] = prepare_faiss_super
        libraries |= {
            f"superkmeans {name}": partial(prepare_superkmeans, quantizer=name) for name in ("f32", "sq8", "rabitq")
        }
    return libraries
