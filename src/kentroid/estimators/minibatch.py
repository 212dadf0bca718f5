"""Mini-batch k-means as a scikit-learn estimator."""

import math
import sys
import warnings
from dataclasses import replace
from typing import Any, Self

from kentroid.backends.dispatch import open_dataset
from kentroid.core.dataset import Dataset
from kentroid.core.geometry import Geometry
from kentroid.core.sampling import create_rng
from kentroid.core.settings import MiniBatchSettings, check_choice
from kentroid.engine.lloyd import iterate_lloyd
from kentroid.engine.minibatch import MiniBatchState, compute_batch_size, initialize_state, run_minibatch_steps
from kentroid.engine.model import round_centers
from kentroid.estimators.base import WARNING_SKIP_PREFIXES, BaseKMeans
from kentroid.runtime.blas import limit_blas_threads


class MiniBatchKMeans(BaseKMeans):
    """Mini-batch k-means clustering, as a drop-in replacement for `sklearn.cluster.MiniBatchKMeans`.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    init : {"k-means++", "random", "random-partition", "random-location"}, array or callable, default="k-means++"
        The initialization, as in `KMeans`. One that is specified by name is improved by a short local search.
    max_iter : int, default=100
        The maximum number of epochs: `fit` samples at most `max_iter * n_samples` rows.
    batch_size : int, default=1024
        The number of rows in each batch of `fit`. It is increased if a batch would have fewer values than the centers.
    verbose : int, default=0
        If nonzero, print the smoothed inertia after each batch.
    compute_labels : bool, default=True
        Whether to compute `labels_`. If True, `fit` ends with a full-batch update, which leaves no cluster empty.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the initialization and of the batches.
    tol : float, default=0.0
        Stop when the sum of the squared center shifts is at most `tol` times the mean feature variance. 0 disables
        this criterion.
    max_no_improvement : int or None, default=10
        Stop after `max_no_improvement * batch_size` rows in which the smoothed inertia has not decreased by 0.1%.
        None disables this criterion.
    init_size : int, default=None
        The number of rows sampled for the initialization. The default is `max(3 * batch_size, 10 * n_clusters)`.
    n_init : int or "auto", default="auto"
        The number of initializations to compare. "auto" is 1 for k-means++ or an array, and 3 otherwise.
    reassignment_ratio : float, default=0.01
        Centers may be reassigned if a cluster has less than this fraction of the largest cluster weight, or if a batch
        differs from the previous ones. A center moves only if that reduces the inertia of all rows seen. 0 disables
        reassignment.
    metric : {"euclidean", "cosine", "haversine"}, default="euclidean"
        The distance between rows, as in `KMeans`.
    device : {"cpu", "cuda"}, default=None
        The device of the computation, as in `KMeans`.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centers: float32 for float32 input, and otherwise float64.
    labels_ : ndarray of shape (n_samples,)
        The labels of the rows of the last `fit` or `partial_fit`. Defined only if `compute_labels` is True.
    inertia_ : float
        The inertia of the same rows. If `compute_labels` is False, `fit` estimates it from the batches.
    n_iter_ : int
        The number of epochs in `fit`, rounded up.
    n_steps_ : int
        The number of batches processed.
    n_features_in_ : int
        The number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The feature names seen during `fit`. Defined only if all column names of `X` are strings.

    Examples
    --------
    >>> from kentroid import MiniBatchKMeans
    >>> kmeans = MiniBatchKMeans(2, random_state=0)
    >>> for batch in ([[1, 2], [1, 4], [10, 2], [10, 4]], [[1, 0], [10, 0]]):
    ...     kmeans = kmeans.partial_fit(batch)
    >>> sorted(kmeans.cluster_centers_.tolist())
    [[1.0, 2.0], [10.0, 2.0]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: Any = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the clusters of `X` from random batches.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training data. It may also be a memmap, a Dask collection, or a PyTorch or CuPy array on a GPU.
        y : ignored
            Accepted for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each row.

        Returns
        -------
        self : MiniBatchKMeans
            The fitted estimator.
        """
        with self._guard_fit():
            self._fit_batches(self._validate_input(X, reset=True), sample_weight)
        return self

    def _fit_batches(self, X: Any, sample_weight: Any) -> None:
        geometry = self._build_geometry()
        batch_settings = self._build_batch_settings()
        with limit_blas_threads(), open_dataset(X, sample_weight, geometry, self.device) as dataset:
            state = self._initialize_state(X, dataset, batch_settings)
            # Reading `moments` takes a pass over the data. It is skipped if the exact inertia is computed below.
            can_skip_moments = sample_weight is None and self.compute_labels
            total_weight = dataset.row_count if can_skip_moments else dataset.moments.total_weight
            mean_inertias = run_minibatch_steps(state, dataset, batch_settings, self.tol, self.max_iter, self._rng)
            for step_count, mean_inertia in enumerate(mean_inertias, 1):
                self.inertia_ = mean_inertia * total_weight * geometry.inertia_scale
                if self.verbose:
                    print(f"Minibatch step {step_count}: smoothed inertia {self.inertia_}")
            batch_size = compute_batch_size(dataset, self.n_clusters, batch_settings)
            self.n_steps_ = step_count
            self.n_iter_ = math.ceil(step_count * batch_size / dataset.row_count)
            # Sampled rows have a mean weight of 1. Rescale to the units of `sample_weight`, for a later `partial_fit`.
            state.weights *= total_weight / dataset.row_count
            if self.compute_labels:
                # Labeling all rows also gives their means. With this `tol`, the run ends once no cluster is empty.
                *_, last_iteration = iterate_lloyd(dataset, state.centers, max_iter=100, tol=sys.float_info.max)
                state.centers = last_iteration.centers
            self._set_fitted_attributes(state, dataset)
            if self.compute_labels:
                self._warn_if_clusters_are_empty(dataset.compute_cluster_statistics(state.centers).empty_cluster_count)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update the clusters with `X` as one batch.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The batch. The first batch must have at least `n_clusters` rows.
        y : ignored
            Accepted for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,), default=None
            The non-negative weight of each row.

        Returns
        -------
        self : MiniBatchKMeans
            The updated estimator.
        """
        geometry = self._build_geometry()
        batch_settings = self._build_batch_settings()
        state = getattr(self, "_state", None)
        if state is None:
            X = self._validate_input(X, reset=True)
        else:
            X, geometry, centers = self._prepare_inference(X)
            state = replace(state, centers=centers)
        with limit_blas_threads(), open_dataset(X, sample_weight, geometry, self.device) as dataset:
            if state is None:
                state = self._initialize_state(X, dataset, batch_settings)
            state.update(dataset, self.reassignment_ratio, self._rng)
            self._set_fitted_attributes(state, dataset)
        self.n_steps_ += 1
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle. Those of release 0.1.0 store `_state` as `_learner`."""
        super().__setstate__({"_state" if name == "_learner" else name: value for name, value in state.items()})

    def _build_geometry(self) -> Geometry:
        check_choice("metric", self.metric, ("euclidean", "cosine", "haversine"))
        return Geometry(self.metric)

    def _build_batch_settings(self) -> MiniBatchSettings:
        check_choice("compute_labels", str(self.compute_labels), ("True", "False"))
        return MiniBatchSettings(
            batch_size=self.batch_size,
            init_size=self.init_size,
            max_no_improvement=self.max_no_improvement,
            reassignment_ratio=self.reassignment_ratio,
        )

    def _initialize_state(self, X: Any, dataset: Dataset, batch_settings: MiniBatchSettings) -> MiniBatchState:
        """Reset the generator and the step count, and return the initial centers with zero weights."""
        settings = self._build_settings(X, self.n_clusters, dataset.geometry, search="auto")
        if self.n_init == "auto":
            settings = replace(settings, n_init=min(3, settings.initialization_count))
        n_clusters = settings.n_clusters
        init_size = batch_settings.init_size
        if init_size is None:
            init_size = max(3 * batch_settings.batch_size, 10 * n_clusters)
        elif init_size < n_clusters:
            warnings.warn(
                f"init_size={init_size} should be larger than n_clusters={n_clusters}. "
                "Setting it to min(3*n_clusters, n_samples)",
                RuntimeWarning,
                skip_file_prefixes=WARNING_SKIP_PREFIXES,
            )
            init_size = 3 * n_clusters
        self._rng = create_rng(self.random_state)
        self.n_steps_ = 0
        return initialize_state(dataset, settings, init_size, self._rng)

    def _set_fitted_attributes(self, state: MiniBatchState, dataset: Dataset) -> None:
        geometry = dataset.geometry
        # The labels use the rounded centers, so that they agree with `predict`.
        centers, output_centers = round_centers(state.centers, geometry, dataset.precision)
        if self.compute_labels:
            self.labels_ = dataset.assign_labels(centers)
            self.inertia_ = dataset.compute_inertia(centers) * geometry.inertia_scale
        else:
            self.__dict__.pop("labels_", None)
        self._state = state
        self.cluster_centers_ = output_centers  # Last, because it marks the estimator as fitted.
