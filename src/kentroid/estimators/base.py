"""The base class of the estimators: input validation, and the methods that depend only on the fitted centers."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from kentroid.backends.dispatch import is_dask_collection, is_on_gpu, open_dataset
from kentroid.backends.top_n import find_nearest_centers
from kentroid.backends.validation import is_half_precision
from kentroid.core.errors import InputError
from kentroid.core.geometry import Geometry
from kentroid.core.messages import Parameter
from kentroid.core.settings import FitSettings, check_integer
from kentroid.core.types import FloatArray, Labels
from kentroid.engine.initialization import validate_centers
from kentroid.estimators.vector_column import convert_vector_column
from kentroid.runtime.blas import limit_blas_threads

# Warnings are attributed to the first caller outside this package.
WARNING_SKIP_PREFIXES = (os.path.dirname(__file__),)
# The types that the CPU back end reads without conversion.
_NATIVE_ARRAY_TYPES = (np.ndarray, csr_array, csr_matrix)
_FITTED_ATTRIBUTES = ("cluster_centers_", "whitening_", "labels_", "inertia_", "n_iter_", "n_clusters_", "_state")


class BaseKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """An estimator whose predictions depend only on `cluster_centers_` and, if it exists, `whitening_`."""

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Labels:
        """Fit the model, and return the cluster of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training data.
        y : ignored
            Accepted for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The same values as `labels_`.
        """
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit the model, and return the distance from each row to each center.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training data.
        y : ignored
            Accepted for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
            The distances in `metric`.
        """
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: Any) -> Labels:
        """Return the index of each row's nearest center.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to label.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Ties go to the lowest index. It is a lazy Dask array for Dask input, and on the GPU for GPU input.
        """
        # For a few rows, converting many float32 centers to float64 would take longer than the assignment.
        with self._limit_blas_threads():
            X, geometry, centers = self._prepare_inference(X, keep_float32=True)
            with open_dataset(X, None, geometry, self.device) as dataset:
                return dataset.assign_labels(centers)

    def find_nearest_centers(self, X: Any, n_centers: int = 1) -> tuple[Any, Any]:
        """Return each row's `n_centers` nearest centers exactly, without computing a table of all distances.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The query rows. The search runs on the CPU, so GPU input is copied to the host in batches.
        n_centers : int, default=1
            The number of centers for each row, at most the number of clusters.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_centers)
            The distances in `metric`, as `transform` gives them, in ascending order.
        labels : ndarray of shape (n_samples, n_centers)
            The indices of the centers. Ties go to the lowest index. Both results are lazy Dask arrays for Dask input,
            and on the GPU for GPU input.

        Examples
        --------
        >>> from kentroid import KMeans
        >>> kmeans = KMeans(3, random_state=0).fit([[0], [10], [20]])
        >>> distances, labels = kmeans.find_nearest_centers([[12], [5]], n_centers=2)
        >>> labels.tolist()
        [[1, 2], [0, 1]]
        >>> distances.tolist()
        [[2.0, 8.0], [5.0, 5.0]]
        """
        check_integer("n_centers", n_centers)
        with self._limit_blas_threads():
            X, geometry, centers = self._prepare_inference(X, keep_float32=True)
            if n_centers > len(centers):
                raise InputError(
                    Parameter("n_centers", n_centers), f" exceeds the number of clusters, {len(centers):,}."
                )
            distances, labels = find_nearest_centers(X, centers, int(n_centers), geometry)
        return self._convert_distances(distances, geometry), labels

    def transform(self, X: Any) -> Any:
        """Return the distance from each row to each center.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to transform.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
            The distances in `metric`. It is a lazy Dask array for Dask input, and on the GPU for GPU input.
        """
        with self._limit_blas_threads():
            X, geometry, centers = self._prepare_inference(X)
            with open_dataset(X, None, geometry, self.device) as dataset:
                return self._convert_distances(dataset.compute_distances(centers), geometry)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negative inertia of `X`, so that higher is better.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to score.
        y : ignored
            Accepted for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        score : float
            The negative weighted sum of the squared distances to the nearest centers, in the units of `inertia_`.
        """
        with self._limit_blas_threads():
            X, geometry, centers = self._prepare_inference(X)
            with open_dataset(X, sample_weight, geometry, self.device) as dataset:
                return -dataset.compute_inertia(centers) * geometry.inertia_scale

    def to_sklearn(self) -> Any:
        """Return a fitted scikit-learn estimator with the same centers, for ONNX, skops, MLflow or light serving.

        It predicts the same labels, except for rows within scikit-learn's rounding error of a tie.

        Returns
        -------
        estimator : sklearn.cluster.KMeans or sklearn.pipeline.Pipeline
            For "cosine" and "mahalanobis", a pipeline that first normalizes or whitens the rows. Its `transform` gives
            Euclidean distances between those rows and the centers. "haversine" raises `InputError`.
        """
        from kentroid.estimators.export import export_to_sklearn  # Importing `sklearn.cluster` is slow.

        check_is_fitted(self)
        geometry = self._get_geometry()
        centers = np.asarray(self.cluster_centers_)
        dtype = geometry.get_precision(centers.dtype == np.float32)
        with self._limit_blas_threads():
            centers = _embed_centers(validate_centers(centers, centers.shape[-1], "cluster centers"), geometry)
        return export_to_sklearn(centers.astype(dtype), geometry, self.__getstate__())

    def __sklearn_is_fitted__(self) -> bool:
        """An interrupted fit has already set `n_features_in_`, which scikit-learn would take as a sign of a fit."""
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.metric in ("euclidean", "cosine")
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Return a state that loads without a GPU or a Dask cluster."""
        state = dict(super().__getstate__())
        labels = state.get("labels_")
        if is_dask_collection(labels):
            del state["labels_"]  # Its task graph may contain the training data.
        elif labels is not None and is_on_gpu(labels):
            state["labels_"] = labels.cpu().numpy() if hasattr(labels, "cpu") else labels.get()
        if "cluster_centers_" in state:
            state["device"] = None
        return state

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    @contextmanager
    def _guard_fit(self) -> Iterator[None]:
        """Wrap a fit, so that an error restores the previous state and an interrupt leaves the estimator unfitted."""
        previous_state = vars(self).copy()
        try:
            yield
        except Exception:
            self.__dict__ = previous_state
            raise
        except BaseException:
            for name in _FITTED_ATTRIBUTES:
                self.__dict__.pop(name, None)
            raise

    def _get_geometry(self) -> Geometry:
        whitening = getattr(self, "whitening_", None)
        return Geometry(self.metric if whitening is None else "mahalanobis", whitening)

    def _limit_blas_threads(self) -> AbstractContextManager[None]:
        """Only whitening calls BLAS in inference, and the limit takes longer than predicting one row."""
        return limit_blas_threads() if hasattr(self, "whitening_") else nullcontext()

    def _convert_distances(self, embedded_distances: Any, geometry: Geometry) -> Any:
        """Return distances in `metric`. On the host, they are float32 only if the rows and the centers are."""
        distances = geometry.convert_distances(embedded_distances)
        if isinstance(distances, np.ndarray) and np.asarray(self.cluster_centers_).dtype != np.float32:
            return distances.astype(np.float64, copy=False)
        return distances

    def _prepare_inference(self, X: Any, *, keep_float32: bool = False) -> tuple[Any, Geometry, FloatArray]:
        """Return the validated `X`, the fitted geometry, and the centers embedded in it."""
        if not hasattr(self, "cluster_centers_"):  # `check_is_fitted` is slow compared with predicting one row.
            check_is_fitted(self, "cluster_centers_")
        X = self._validate_input(X, reset=False)
        geometry = self._get_geometry()
        keep_float32 = keep_float32 and geometry.is_identity and type(X) in _NATIVE_ARRAY_TYPES and self.device is None
        centers = validate_centers(self.cluster_centers_, X.shape[1], "cluster centers", keep_float32=keep_float32)
        return X, geometry, _embed_centers(centers, geometry)

    def _validate_input(self, X: Any, *, reset: bool) -> Any:
        """Validate `X`, and set (if `reset`) or check `n_features_in_` and `feature_names_in_`."""
        # scikit-learn's validation takes longer than a small fit. A numeric array of the expected shape skips it.
        is_numeric_array = type(X) in _NATIVE_ARRAY_TYPES and X.ndim == 2 and X.size and X.dtype.kind in "fiu"
        if is_numeric_array and not hasattr(self, "feature_names_in_"):
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == getattr(self, "n_features_in_", X.shape[1]):
                return X
        if not is_dask_collection(X):
            X = convert_vector_column(X)
        if is_dask_collection(X) or is_on_gpu(X) or isinstance(X, np.memmap) or is_half_precision(X):
            # These must not be copied to host memory or converted as a whole, so only their columns are validated here.
            if X.ndim != 2 or not X.shape[1] > 0:
                raise InputError(f"X must be two-dimensional with a known number of columns, but has shape {X.shape}.")
            empty_sample = X._meta if hasattr(X, "columns") else np.empty((0, X.shape[1]))
            validate_data(self, empty_sample, reset=reset, skip_check_array=True)
            return X
        # The kernels detect non-finite values without an extra pass.
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)

    def _build_settings(self, X: Any, n_clusters: Any, geometry: Geometry, search: str) -> FitSettings:
        """Validate the parameters, and embed a user-supplied `init` in `geometry`."""
        init = self.init
        if callable(init):
            compute_centers = partial(init, X, n_clusters, random_state=_create_random_state(self.random_state))
            init = partial(_call_init, compute_centers, X.shape[1], geometry)
        elif not isinstance(init, str):
            init = embed_initial_centers(init, X.shape[1], geometry)
        settings = FitSettings(
            n_clusters=n_clusters, init=init, n_init=self.n_init, max_iter=self.max_iter, tol=self.tol, search=search
        )
        if self.n_init != "auto" and self.n_init != settings.initialization_count:
            warnings.warn(
                f"Explicit initial center position passed: performing only one init instead of n_init={self.n_init}.",
                RuntimeWarning,
                skip_file_prefixes=WARNING_SKIP_PREFIXES,
            )
        return settings

    def _warn_if_clusters_are_empty(self, empty_cluster_count: int) -> None:
        if empty_cluster_count:
            n_clusters = len(self.cluster_centers_)
            warnings.warn(
                f"Number of distinct clusters ({n_clusters - empty_cluster_count}) found smaller than n_clusters "
                f"({n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                skip_file_prefixes=WARNING_SKIP_PREFIXES,
            )


def _embed_centers(centers: FloatArray, geometry: Geometry) -> FloatArray:
    """Map centers from the input space to the space in which `geometry` is Euclidean."""
    if geometry.name == "cosine" and not centers.any(axis=1).all():
        raise InputError(
            "A center of all zeros has no direction. With ", Parameter("metric", "cosine"), ", each must be nonzero."
        )
    return centers if geometry.is_identity else geometry.embed(centers)


def embed_initial_centers(centers: Any, feature_count: int, geometry: Geometry) -> Any:
    """Map an array `init` from the input space to the space in which `geometry` is Euclidean."""
    if is_on_gpu(centers):
        centers = centers.tolist()
    if geometry.is_identity:
        return centers  # The engine validates them.
    return _embed_centers(validate_centers(centers, feature_count, "initial centers"), geometry)


def _call_init(compute_centers: Callable[[], Any], feature_count: int, geometry: Geometry) -> FloatArray:
    return embed_initial_centers(compute_centers(), feature_count, geometry)


def _create_random_state(random_state: Any) -> np.random.RandomState:
    """Return the legacy `RandomState` that scikit-learn passes to a callable `init`."""
    if isinstance(random_state, np.random.Generator):
        random_state = random_state.integers(2**32)
    return check_random_state(random_state)
