"""Fit a feature matrix: k-means, imputation of missing values, and metric learning."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.backends.dispatch import open_dataset
from kentroid.core.errors import InputError
from kentroid.core.geometry import Geometry, normalize_rows
from kentroid.core.messages import Parameter
from kentroid.core.results import IterationCallback, IterationState
from kentroid.core.settings import FitSettings, SizeConstraints
from kentroid.core.types import FloatArray, Labels
from kentroid.engine.large_k import refine_large_k, uses_large_k_search
from kentroid.engine.lloyd import iterate_lloyd
from kentroid.engine.metric_learning import LearnedMetric, compute_cluster_means, learn_metric
from kentroid.engine.model import fit_model
from kentroid.engine.multistart import compute_refinement_tolerance
from kentroid.engine.sampling import sample_stratified
from kentroid.model_selection.mixture.structure import TableStructure
from kentroid.preprocessing.feature_matrix import FeatureMatrix
from kentroid.runtime.threads import map_row_blocks
from kentroid.segmentation.assignment import apply_whitening, assign_incomplete_points, impute_from_centers
from kentroid.segmentation.batched_dataset import open_batched_dataset
from kentroid.segmentation.feature_weighting import FeatureWeighting, create_weighting, restore_weighting
from kentroid.segmentation.inputs.base import PreparedData
from kentroid.segmentation.model import Model
from kentroid.segmentation.options import SegmentOptions

MAX_AUTO_METRIC_FEATURE_COUNT = 128
MAX_METRIC_FEATURE_COUNT = 1000

_MAX_STRICT_CELL_COUNT = 1_000_000  # Up to this size, the fit runs until no label changes.
_STRICT_MAX_ITER = 1000
_MAX_IMPUTATION_ROUNDS = 4
REFINEMENT_SAMPLE_SIZE = 2500
_MAX_REFINED_K = 20


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class FitMethod:
    """How a feature matrix is clustered."""

    settings: FitSettings
    geometry: Geometry  # Euclidean, or cosine for unit vectors
    learns_metric: bool
    weighting: FeatureWeighting | None  # It applies only together with a learned metric.
    constraints: SizeConstraints | None
    device: str | None

    @property
    def uses_default_search(self) -> bool:
        """Whether the options leave the choice of the initial clusters to the method."""
        settings = self.settings
        return (settings.init, settings.n_init, settings.search) == (
            "k-means++",
            "auto",
            "auto",
        ) and not self.constraints

    @property
    def refines_partition(self) -> bool:
        return self.uses_default_search and self.settings.n_clusters <= _MAX_REFINED_K


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class MatrixFit:
    centers: FloatArray  # shape (k, feature_count), before whitening
    labels: Labels  # of the rows of the matrix
    whitening: FloatArray | None = None


def select_weighting(
    prepared: PreparedData, metric: str | None, structure: TableStructure | None, previous_model: Model | None
) -> FeatureWeighting | None:
    """Return the weights of the features, or None if the options or the table's shape call for equal weights."""
    if metric == "euclidean" or not prepared.learns_metric_by_default:
        return None
    if previous_model:
        return restore_weighting(prepared, previous_model)
    if structure is None or structure.has_groups is None:
        return None
    feature_count = len(structure.feature_weights)
    used_count = np.count_nonzero(structure.feature_weights)
    # Whitening takes time quadratic in the feature count, which in a wide table only removing most features repays.
    if feature_count > MAX_AUTO_METRIC_FEATURE_COUNT and used_count > min(
        feature_count / 2, MAX_AUTO_METRIC_FEATURE_COUNT
    ):
        return None
    return create_weighting(prepared, structure)


def create_fit_method(
    prepared: PreparedData, options: SegmentOptions, metric: str | None, k: int, weighting: FeatureWeighting | None
) -> FitMethod:
    """`metric` is that of `options` or, in a warm start, of the previous model."""
    learns_metric = _should_learn_metric(metric, prepared, k, weighting)
    return FitMethod(
        settings=replace(options.fit_settings, n_clusters=k),
        geometry=prepared.feature_space.fit_geometry,
        learns_metric=learns_metric,
        weighting=weighting.restrict_to_k(k) if weighting and learns_metric else None,
        constraints=options.size_constraints,
        device=options.device,
    )


def _should_learn_metric(
    metric: str | None, prepared: PreparedData, k: int, weighting: FeatureWeighting | None
) -> bool:
    """Follow `metric`. Without it, learn one only if the rows suffice to estimate the within-cluster covariance."""
    row_count, feature_count = prepared.matrix.values.shape
    if metric == "mahalanobis" and feature_count > MAX_METRIC_FEATURE_COUNT:
        raise InputError(
            t"A metric can be learned for at most {MAX_METRIC_FEATURE_COUNT:,} features, but preprocessing gives "
            t"{feature_count:,}. Use {Parameter('metric', 'euclidean')}, or fewer {Parameter('columns')}."
        )
    if metric is not None:
        return metric == "mahalanobis"
    used_count = len(weighting.used_features) if weighting else feature_count
    covarying_count = np.count_nonzero(~weighting.is_indicator) if weighting else feature_count
    return (
        prepared.learns_metric_by_default
        and min(k, feature_count) > 1
        and used_count <= MAX_AUTO_METRIC_FEATURE_COUNT
        and row_count - k >= max(3 * int(covarying_count), 20)
    )


def fit_matrix(
    matrix: FeatureMatrix,
    method: FitMethod,
    rng: np.random.Generator,
    initial_labels: Labels | None = None,
    callback: IterationCallback | None = None,
) -> MatrixFit:
    """Cluster `matrix`, starting from `initial_labels` if there are any. Its values are modified during the call."""
    X = matrix.values
    if matrix.usable_count * X.shape[1] <= _MAX_STRICT_CELL_COUNT:
        method = replace(method, settings=replace(method.settings, tol=0.0, max_iter=_STRICT_MAX_ITER))
    fitter = _MatrixFitter(matrix=matrix, method=method, rng=rng, initial_labels=initial_labels, callback=callback)

    column_means = _get_imputed_means(matrix)
    if method.learns_metric:
        fit = fitter.fit_with_learned_metric()
    else:
        fit = fitter.fit_with_imputation()
        if initial_labels is not None:
            fit = fitter.run_kmeans(normalize_rows(fit.centers) if method.geometry.is_spherical else fit.centers)
    # Restore the column means: values imputed from the centers would make even noise look like stable clusters.
    X[matrix.incomplete_rows] = np.where(matrix.missing_mask, column_means, X[matrix.incomplete_rows])

    k = method.settings.n_clusters
    if (nonempty_count := int(np.count_nonzero(np.bincount(fit.labels)))) < k:
        raise InputError(
            t"{k:,} clusters require at least as many distinct rows, but the inputs have only {nonempty_count:,}. "
            t"Use a {Parameter('k')} of at most {nonempty_count}, or more columns."
        )
    return fit


def _get_imputed_means(matrix: FeatureMatrix) -> NDArray[np.floating]:
    """Return the value that stands for a missing value in each column. It is arbitrary for a complete column."""
    feature_count = matrix.values.shape[1]
    if not len(matrix.incomplete_rows):
        return np.zeros(feature_count)
    first_missing_rows = matrix.incomplete_rows[matrix.missing_mask.argmax(axis=0)]
    return matrix.values[first_missing_rows, np.arange(feature_count)]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class _MatrixFitter:
    """The steps of `fit_matrix`, which share its arguments."""

    matrix: FeatureMatrix
    method: FitMethod
    rng: np.random.Generator
    initial_labels: Labels | None
    callback: IterationCallback | None

    def run_kmeans(self, initial_centers: FloatArray | None = None) -> MatrixFit:
        """Fit the current values of the matrix. With `initial_centers`, there is no local search."""
        matrix = self.matrix
        method = self.method
        settings = method.settings if initial_centers is None else method.settings.with_initial_centers(initial_centers)
        if method.device == "cuda":
            context = open_dataset(matrix.values, matrix.weights, method.geometry, method.device)
        else:
            context = CpuDataset(matrix.values, matrix.weights, geometry=method.geometry)
        with context as dataset:
            model = fit_model(
                dataset, settings, constraints=method.constraints, random_state=self.rng, callback=self.callback
            )
        return MatrixFit(centers=model.centers, labels=model.labels)

    def fit_with_imputation(self) -> MatrixFit:
        """Alternate between clustering and imputing each missing value from the center of its row (k-POD)."""
        X = self.matrix.values
        rows = self.matrix.incomplete_rows
        missing_mask = self.matrix.missing_mask
        fit = self._update_clusters(None)
        for _ in range(_MAX_IMPUTATION_ROUNDS if len(rows) else 0):
            if self.initial_labels is None:
                imputed = impute_from_centers(X[rows], missing_mask, fit.centers)
            else:
                imputed = np.where(missing_mask, fit.centers[self.initial_labels[rows]], X[rows])
            squared_change = np.square(imputed - X[rows]).sum()
            X[rows] = imputed
            if squared_change <= self.method.settings.tol * len(X) * np.var(fit.centers, axis=0).sum():
                break
            fit = self._update_clusters(fit.centers)
        return fit

    def _update_clusters(self, centers: FloatArray | None) -> MatrixFit:
        """Run k-means from `centers`. In a warm start, keep the initial labels and only recompute their means."""
        if self.initial_labels is None:
            return self.run_kmeans(centers)
        k = self.method.settings.n_clusters
        means = compute_cluster_means(self.matrix.values, self.matrix.weights, self.initial_labels, k)
        return MatrixFit(centers=means, labels=self.initial_labels)

    def fit_with_learned_metric(self) -> MatrixFit:
        """Cluster the weighted features, learn a whitening from those clusters, and run k-means under it."""
        matrix = self.matrix
        weighting = self.method.weighting
        k = self.method.settings.n_clusters
        fitter = replace(self, matrix=weighting.transform_matrix(matrix)) if weighting else self
        if weighting and weighting.group_metric:
            labels = fitter.label_with_group_metric(weighting.group_metric)
        else:
            labels = fitter.fit_with_imputation().labels
            if weighting and self.method.refines_partition and self.initial_labels is None:
                labels = fitter.refine_partition(weighting, labels)
        level_counts = weighting.level_counts if weighting else None
        metric = learn_metric(fitter.matrix.values, matrix.weights, labels, k, self.rng, level_counts=level_counts)
        del fitter
        if weighting and not weighting.is_identity:
            metric = weighting.expand_metric(metric, compute_cluster_means(matrix.values, matrix.weights, labels, k))
            self._impute_from_labels(metric.centers, labels[matrix.incomplete_rows])
        return self._run_whitened_kmeans(metric.whitening, metric.centers)

    def label_with_group_metric(self, metric: LearnedMetric) -> Labels:
        """Cluster under the metric of the detected groups, from their centers if k is their number."""
        matrix = self.matrix
        incomplete_points = matrix.values[matrix.incomplete_rows]
        labels, _ = assign_incomplete_points(incomplete_points, matrix.missing_mask, metric.centers, metric.whitening)
        self._impute_from_labels(metric.centers, labels)
        starts_from_groups = self.method.uses_default_search and self.method.settings.n_clusters == len(metric.centers)
        return self._run_whitened_kmeans(metric.whitening, metric.centers if starts_from_groups else None).labels

    def refine_partition(self, weighting: FeatureWeighting, labels: Labels) -> Labels:
        """Refine the labels of a sample by EM, and extend them to the other rows by discriminant analysis."""
        X = self.matrix.values
        k = self.method.settings.n_clusters
        rows, weights = sample_stratified(labels, self.matrix.weights, REFINEMENT_SAMPLE_SIZE, self.rng)
        sample_labels = labels[rows]
        refined_labels = weighting.create_refiner(X[rows]).refine_labels(sample_labels, weights, k)
        if refined_labels is sample_labels:
            return labels
        if len(rows) == len(X):
            return refined_labels.astype(np.int32)
        metric = learn_metric(X[rows], weights, refined_labels, k, self.rng, level_counts=weighting.level_counts)
        return assign_whitened(X, metric)

    def _impute_from_labels(self, centers: FloatArray, labels: Labels) -> None:
        """`labels` are those of the incomplete rows."""
        X = self.matrix.values
        rows = self.matrix.incomplete_rows
        X[rows] = np.where(self.matrix.missing_mask, centers[labels], X[rows])

    def _run_whitened_kmeans(self, whitening: FloatArray, initial_centers: FloatArray | None) -> MatrixFit:
        X = self.matrix.values
        inverse = np.linalg.inv(whitening)
        _multiply_in_place(X, whitening)
        fit = self.run_kmeans(None if initial_centers is None else initial_centers @ whitening)
        _multiply_in_place(X, inverse)
        return MatrixFit(centers=fit.centers @ inverse, labels=fit.labels, whitening=whitening)


def _multiply_in_place(X: NDArray[np.floating], matrix: FloatArray) -> None:
    def multiply_block(rows: slice) -> None:
        X[rows] = X[rows] @ matrix

    map_row_blocks(multiply_block, *X.shape)


def refine_on_all_rows(
    prepared: PreparedData, method: FitMethod, fit: MatrixFit, report_progress: Callable[[str], None]
) -> FloatArray:
    """Run Lloyd's algorithm on all rows of a large table, from the centers that were fitted on its sample."""

    def report_iteration(state: IterationState) -> None:
        report_progress(f"Fitting all rows: iteration {state.iteration}")

    matrix = prepared.matrix
    whitening = fit.whitening
    initial_centers = apply_whitening(fit.centers, whitening)
    with CpuDataset(apply_whitening(matrix.values, whitening), matrix.weights, geometry=method.geometry) as sample:
        tol = min(method.settings.tol, compute_refinement_tolerance(sample, initial_centers))
    transform = partial(_impute_and_whiten, fit.centers, whitening)
    with open_batched_dataset(prepared.encoder, prepared.weights, transform, method.geometry, method.device) as dataset:
        if uses_large_k_search(dataset, method.settings):
            centers = refine_large_k(dataset, initial_centers, method.settings, report_iteration).centers
        else:
            for state in iterate_lloyd(dataset, initial_centers, method.settings.max_iter, tol):
                report_iteration(state)
            centers = state.centers
    return centers if whitening is None else centers @ np.linalg.inv(whitening)


def _impute_and_whiten(centers: FloatArray, whitening: FloatArray | None, points: FloatArray) -> FloatArray:
    rows = np.flatnonzero(np.isnan(points).any(axis=1))
    if len(rows):
        points[rows] = impute_from_centers(points[rows], np.isnan(points[rows]), centers)
    return apply_whitening(points, whitening)


def assign_whitened(X: NDArray[np.floating], metric: LearnedMetric) -> Labels:
    with CpuDataset(X @ metric.whitening.astype(X.dtype)) as dataset:
        return dataset.assign_labels(metric.centers @ metric.whitening)
