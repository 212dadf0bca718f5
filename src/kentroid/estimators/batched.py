"""Independent k-means fits of many matrices in one call."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from kentroid.backends.dispatch import is_dask_collection, is_on_gpu
from kentroid.backends.validation import check_shape, create_dtype_error, is_half_precision, validate_weights
from kentroid.core.errors import InputError
from kentroid.core.geometry import Geometry
from kentroid.core.messages import Parameter
from kentroid.core.sampling import create_rng
from kentroid.core.settings import FitSettings, check_choice
from kentroid.core.types import FloatArray, IntArray, Precision
from kentroid.engine.batched import BatchedResult, Problems, estimate_pass_seconds, fit_problems
from kentroid.estimators.base import WARNING_SKIP_PREFIXES, embed_initial_centers
from kentroid.estimators.kmeans import KMeans
from kentroid.estimators.vector_column import convert_vector_column
from kentroid.runtime.blas import limit_blas_threads

# A compiled fit uses one thread and cannot be interrupted, so a larger problem is left to `KMeans`.
_MAX_PASS_SECONDS = 0.25


def fit_batched(X: Any, n_clusters: int = 8, *, sample_weight: Any = None, **parameters: Any) -> BatchedResult:
    """Cluster each of many matrices independently, such as the subspaces of a product quantizer or groups of rows.

    The fits run in compiled code, in parallel. From an array `init`, each gives the result of `KMeans`. Otherwise,
    `search="auto"` is much shorter than the local search of `KMeans`. It is a mini-batch search for problems with
    many rows per cluster and feature, after which Lloyd's algorithm stops once an update reduces the inertia
    by less than 0.1%, unless `tol` is 0.

    `KMeans` itself is called for each problem if the problems are large, sparse or on a GPU, and for
    `search="thorough"`, `metric="mahalanobis"`, size constraints, `verbose` or a callable `init`.

    Parameters
    ----------
    X : array of shape (n_problems, n_samples, n_features), or sequence of array-like
        The problems. Those in a sequence may have different numbers of rows.
    n_clusters : int, default=8
        The number of clusters in each problem.
    sample_weight : array of shape (n_problems, n_samples), or sequence of array-like, default=None
        The non-negative weight of each row of each problem.
    **parameters
        Any other parameter of `KMeans`. An array `init` has the shape (n_problems, n_clusters, n_features), or
        (n_clusters, n_features) to start every problem from the same centers.

    Returns
    -------
    result : BatchedResult
        `cluster_centers`, `labels`, `inertia` and `n_iter`, each indexed by problem.

    Examples
    --------
    >>> from kentroid import fit_batched
    >>> groups = [[[0], [1], [10], [11]], [[5], [6], [50]]]
    >>> result = fit_batched(groups, 2, random_state=0)
    >>> result.cluster_centers.shape
    (2, 2, 1)
    >>> result.inertia.tolist()
    [1.0, 0.5]
    """
    template = KMeans(n_clusters, **parameters)
    geometry = Geometry(template.metric)
    check_choice("algorithm", template.algorithm, ("lloyd", "elkan"))
    settings = FitSettings(
        n_clusters=n_clusters,
        init=template.init,
        n_init=template.n_init,
        max_iter=template.max_iter,
        tol=template.tol,
        search=template.search,
    )
    matrices = _validate_problems(X, n_clusters)
    row_counts = np.array([matrix.shape[0] for matrix in matrices])
    feature_count = matrices[0].shape[1]
    weights = _validate_problem_weights(sample_weight, row_counts)
    initial_centers = _broadcast_initial_centers(template.init, (len(matrices), n_clusters, feature_count))
    is_float32 = all(str(dtype).endswith("float32") for dtype in {matrix.dtype for matrix in matrices})
    precision: Precision = np.float32 if is_float32 else np.float64
    rng = create_rng(template.random_state)

    result = BatchedResult(
        cluster_centers=np.empty((len(matrices), n_clusters, feature_count), precision),
        labels=[None] * len(matrices),
        inertia=np.full(len(matrices), np.nan),
        n_iter=np.zeros(len(matrices), np.int64),
    )
    with limit_blas_threads():
        is_small = estimate_pass_seconds(row_counts.max(), feature_count, n_clusters) <= _MAX_PASS_SECONDS
        if is_small and _supports_compiled_fit(template, matrices):
            embedded_centers = None
            if initial_centers is not None:
                centers = embed_initial_centers(initial_centers.reshape(-1, feature_count), feature_count, geometry)
                embedded_centers = centers.reshape(len(matrices), n_clusters, -1)
            problems = Problems(
                matrices=matrices,
                row_counts=row_counts,
                weights=weights,
                initial_centers=embedded_centers,
                geometry=geometry,
                precision=precision,
            )
            _warn_if_clusters_are_empty(fit_problems(problems, settings, rng, result), n_clusters)
        # This includes the problems that the compiled fit rejected. `KMeans` solves them, or names their fault.
        for index in np.flatnonzero(~np.isfinite(result.inertia)).tolist():
            template.set_params(
                random_state=rng, init=template.init if initial_centers is None else initial_centers[index]
            )
            with _name_problem(index):
                template.fit(matrices[index], sample_weight=None if weights is None else weights[index])
            result.cluster_centers[index] = template.cluster_centers_
            result.labels[index] = template.__getstate__()["labels_"]  # on the host
            result.inertia[index] = template.inertia_
            result.n_iter[index] = template.n_iter_
    return replace(result, labels=np.stack(result.labels)) if getattr(X, "ndim", None) == 3 else result


@contextmanager
def _name_problem(index: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Problem {index:,} (counted from 0): ", error) from None


def _validate_problems(X: Any, n_clusters: int) -> Sequence[Any]:
    """Return the problems as matrices with the same number of features, and with at least `n_clusters` rows."""
    is_array = getattr(X, "ndim", 1) != 1
    if (is_array and X.ndim != 3) or is_dask_collection(X) or not hasattr(X, "__len__") or not len(X):
        description = f"has shape {tuple(X.shape)}" if hasattr(X, "shape") else "is empty or not a sequence"
        raise InputError(
            Parameter("X"),
            " must be an in-memory array of shape (n_problems, n_samples, n_features), or a sequence of matrices, "
            f"but {description}.",
        )
    is_uniform = isinstance(X, np.ndarray) and is_array
    matrices = X if is_uniform else [_convert_problem(matrix) for matrix in X]
    for index, matrix in enumerate(matrices[:1] if is_uniform else matrices):
        with _name_problem(index):
            check_shape(matrix.shape)
            if isinstance(matrix, np.ndarray) and matrix.dtype.kind not in "biuf" and not is_half_precision(matrix):
                raise create_dtype_error(matrix.dtype)
            if matrix.shape[1] != matrices[0].shape[1]:
                raise InputError(f"It has {matrix.shape[1]:,} features, but the first has {matrices[0].shape[1]:,}.")
            if matrix.shape[0] < n_clusters:
                raise InputError(
                    Parameter("n_clusters", n_clusters),
                    f" needs at least as many rows, but it has {matrix.shape[0]:,}.",
                )
    return matrices


def _convert_problem(matrix: Any) -> Any:
    if type(matrix) is np.ndarray and matrix.ndim == 2:
        return matrix
    if hasattr(matrix, "tocsr") or is_on_gpu(matrix):
        return matrix
    if hasattr(matrix, "detach"):  # NumPy cannot view a bfloat16 tensor.
        return np.asarray(matrix.detach().double() if is_half_precision(matrix) else matrix.detach())
    return np.asarray(convert_vector_column(matrix))


def _validate_problem_weights(sample_weight: Any, row_counts: IntArray) -> list[FloatArray] | None:
    if sample_weight is None:
        return None
    if not hasattr(sample_weight, "__len__") or len(sample_weight) != len(row_counts):
        raise InputError(
            Parameter("sample_weight"), f" must have one array of weights for each of the {len(row_counts):,} problems."
        )
    weights = []
    for index, problem_weights in enumerate(sample_weight):
        with _name_problem(index):
            weights.append(validate_weights(problem_weights, row_counts[index]))
    return weights


def _broadcast_initial_centers(init: Any, shape: tuple[int, int, int]) -> FloatArray | None:
    """Return an array `init` with one set of centers for each problem, and None for any other `init`."""
    if isinstance(init, str) or callable(init):
        return None
    centers = np.asarray(init.tolist() if is_on_gpu(init) else init)
    if centers.shape not in (shape, shape[1:]) or centers.dtype.kind in "cOSU":
        raise InputError(
            Parameter("init"),
            f" must be real numbers of shape {shape} or {shape[1:]}, but has dtype {centers.dtype} and shape "
            f"{centers.shape}.",
        )
    return np.broadcast_to(centers.astype(np.float64), shape)


def _supports_compiled_fit(template: KMeans, matrices: Sequence[Any]) -> bool:
    return (
        template.search != "thorough"
        and template.metric != "mahalanobis"
        and template.size_min is None
        and template.size_max is None
        and template.device in (None, "cpu")
        and not template.verbose
        and not callable(template.init)
        and all(isinstance(matrix, np.ndarray) for matrix in matrices)
    )


def _warn_if_clusters_are_empty(empty_cluster_counts: IntArray, n_clusters: int) -> None:
    if len(indices := np.flatnonzero(empty_cluster_counts)):
        warnings.warn(
            f"Number of distinct clusters found smaller than n_clusters ({n_clusters}) in "
            f"{len(indices):,} problems, first in problem {indices[0]:,}. Possibly due to duplicate points in X.",
            ConvergenceWarning,
            skip_file_prefixes=WARNING_SKIP_PREFIXES,
        )
