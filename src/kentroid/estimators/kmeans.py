"""k-means as a scikit-learn estimator."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

from kentroid.backends.dispatch import open_dataset
from kentroid.core.dataset import Dataset
from kentroid.core.errors import InputError
from kentroid.core.geometry import Geometry
from kentroid.core.messages import Parameter
from kentroid.core.results import FittedModel, IterationState
from kentroid.core.sampling import create_rng
from kentroid.core.settings import FitSettings, SizeConstraints, check_choice
from kentroid.core.types import Precision
from kentroid.engine.constrained import clip_cluster_count
from kentroid.engine.model import check_constraints_supported, fit_metric, fit_model
from kentroid.engine.progress import print_progress, report_progress
from kentroid.estimators.base import BaseKMeans
from kentroid.model_selection.select_k import select_k
from kentroid.runtime.blas import limit_blas_threads


class KMeans(BaseKMeans):
    """k-means clustering, as a drop-in replacement for `sklearn.cluster.KMeans`.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        The number of clusters. "auto" uses the recommendation of `choose_k`, which is 1 for data without groups.
    init : {"k-means++", "random", "random-partition", "random-location"}, array or callable, default="k-means++"
        The initialization: k-means++ seeding, random rows, the means of a random partition, uniform points in the
        bounding box, an array of shape (n_clusters, n_features), or `init(X, n_clusters, random_state=...)`.
    n_init : int or "auto", default="auto"
        The number of initializations. "auto" is 1 for k-means++ or an array, and 10 otherwise.
    max_iter : int, default=300
        The maximum number of iterations in one run of Lloyd's algorithm.
    tol : float, default=1e-4
        Stop when the sum of the squared center shifts is at most `tol` times the mean weighted feature variance.
        The search for large k (see `search`) instead stops when the work of one assignment of all rows (or about half
        a second, if more) would reduce the inertia by less than `200 * tol`, which is 2% by default. 0 runs it to
        convergence.
    verbose : int, default=0
        If nonzero, print each phase of the fit, and the inertia at each iteration. The logger "kentroid" receives the
        phases and iterations at level INFO in any case.
    random_state : int, RandomState, Generator or None, default=None
        The seed. An int gives the same result for any number of threads.
    copy_x : bool, default=True
        Has no effect: `X` is never modified.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: both give the same result, and distance bounds are always used.
    search : {"auto", "none", "thorough"}, default="auto"
        "auto" improves the best initialization by local search, unless `init` is an array or a callable. "none" runs
        only Lloyd's algorithm. "thorough" searches with a much larger budget, for any `init`. If the search runs,
        data with one feature is solved exactly. For 512 or more clusters (8,192 below 8 features) of dense data that
        is neither small nor on a GPU, "auto" replaces k-means++ with a hierarchical initialization, and searches among
        neighboring clusters. The labels are still exact, but the centers are only close to the means of their clusters.
    metric : {"euclidean", "cosine", "haversine", "mahalanobis"}, default="euclidean"
        The distance between rows. "haversine" and "mahalanobis" require dense data.

        - "cosine" ignores the row norms. Centers have unit norm, and distances and inertia are in 1 - cosine
          similarity. An all-zero row does not affect the centers or the inertia, and has label 0.
        - "haversine" takes latitude and longitude in degrees. Distances are great-circle distances in km, and inertia
          is the sum of the squared chord lengths in km.
        - "mahalanobis" learns a whitening transform from the within-cluster covariance, which suits elongated
          clusters. Distances and inertia are those of `X @ whitening_`.
    size_min, size_max : int, default=None
        The minimum and maximum number of rows per cluster. They constrain `labels_` but not `predict`, and require
        the data in host memory.
    device : {"cpu", "cuda"}, default=None
        "cuda" copies host data to a GPU. Otherwise the computation runs on the device that holds `X`.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centers: float32 for float32 input, and otherwise float64. `predict`, `transform` and `score` depend only
        on these and on `whitening_`.
    labels_ : ndarray of shape (n_samples,)
        The index of each row's nearest center; ties go to the lowest index. With size constraints, the feasible
        assignment with the lowest inertia. It is a lazy Dask array for Dask input, and on the GPU for GPU input.
    inertia_ : float
        The weighted sum of the squared distances from the rows to their assigned centers.
    n_iter_ : int
        The number of iterations in the run of Lloyd's algorithm that gave the result.
    n_clusters_ : int
        The number of clusters, which differs from `n_clusters` if that is "auto".
    whitening_ : ndarray of shape (n_features, n_features)
        The learned linear transform. Defined only if `metric` is "mahalanobis".
    n_features_in_ : int
        The number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The feature names seen during `fit`. Defined only if all column names of `X` are strings.

    Examples
    --------
    >>> from kentroid import KMeans
    >>> X = [[1, 2], [1, 4], [1, 0], [10, 2], [10, 4], [10, 0]]
    >>> kmeans = KMeans(2, random_state=0).fit(X)
    >>> kmeans.labels_.tolist()
    [0, 0, 0, 1, 1, 1]
    >>> kmeans.cluster_centers_.tolist()
    [[1.0, 2.0], [10.0, 2.0]]
    >>> kmeans.predict([[0, 0], [12, 3]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        init: Any = "k-means++",
        n_init: Any = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        search: str = "auto",
        metric: str = "euclidean",
        size_min: int | None = None,
        size_max: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.search = search
        self.metric = metric
        self.size_min = size_min
        self.size_max = size_max
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the clusters of `X`.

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
        self : KMeans
            The fitted estimator.
        """
        with self._guard_fit(), limit_blas_threads(), print_progress(bool(self.verbose)):
            model, geometry = self._fit_rows(self._validate_input(X, reset=True), sample_weight)
            self._set_fitted_attributes(model, geometry)
        self._warn_if_clusters_are_empty(model.empty_cluster_count)
        return self

    def _fit_rows(self, X: Any, sample_weight: Any) -> tuple[FittedModel, Geometry]:
        geometry = Geometry(self.metric)
        constraints = SizeConstraints(size_min=self.size_min, size_max=self.size_max)
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        with open_dataset(X, sample_weight, geometry, self.device) as dataset:
            check_constraints_supported(dataset, constraints)
            settings = self._build_settings(X, self._resolve_n_clusters(dataset, constraints), geometry, self.search)
            precision = dataset.precision
            if geometry.name != "mahalanobis":
                return self._fit_dataset(dataset, settings, constraints, precision), geometry
            metric = fit_metric(dataset, settings, create_rng(self.random_state))
        # The final fit continues from the metric's centers, on the whitened rows.
        geometry = replace(geometry, whitening=metric.whitening)
        settings = settings.with_initial_centers(geometry.embed(metric.centers))
        with open_dataset(X, sample_weight, geometry, self.device) as dataset:
            return self._fit_dataset(dataset, settings, constraints, precision), geometry

    def _resolve_n_clusters(self, dataset: Dataset, constraints: SizeConstraints) -> Any:
        """Return `n_clusters`, which is not yet validated, or the recommended feasible value if it is "auto"."""
        if not (isinstance(self.n_clusters, str) and self.n_clusters == "auto"):
            return self.n_clusters
        if not isinstance(self.init, str) and not callable(self.init):
            raise InputError(
                "An array for ",
                Parameter("init"),
                " fixes the number of clusters. Set ",
                Parameter("n_clusters"),
                " to that number, not 'auto'.",
            )
        report_progress("Selecting the number of clusters.")
        selection = select_k(dataset, None, create_rng(self.random_state), exact=False)
        return clip_cluster_count(selection.k, dataset.row_count, constraints)

    def _fit_dataset(
        self, dataset: Dataset, settings: FitSettings, constraints: SizeConstraints, precision: Precision
    ) -> FittedModel:
        model = fit_model(
            dataset,
            settings,
            constraints=constraints,
            random_state=self.random_state,
            callback=partial(_print_iteration, dataset) if self.verbose else None,
            output_precision=precision,
        )
        if self.verbose and model.iteration_count < settings.max_iter:
            criterion = "center shift was within tolerance" if settings.tol else "strict convergence"
            print(f"Converged at iteration {model.iteration_count - 1}: {criterion}.")
        return model

    def _set_fitted_attributes(self, model: FittedModel, geometry: Geometry) -> None:
        self.cluster_centers_ = model.output_centers
        self.labels_ = model.labels
        self.inertia_ = model.inertia * geometry.inertia_scale
        self.n_iter_ = model.iteration_count
        self.n_clusters_ = len(model.centers)
        if geometry.whitening is None:
            self.__dict__.pop("whitening_", None)
        else:
            self.whitening_ = geometry.whitening


def _print_iteration(dataset: Dataset, state: IterationState) -> None:
    """Print progress in scikit-learn's format."""
    if state.phase == "start":
        print("Initialization complete")
    elif state.phase == "assign":
        inertia = dataset.compute_inertia(state.centers) * dataset.geometry.inertia_scale
        print(f"Iteration {state.iteration - 1}, inertia {inertia}.")
