"""The silhouette and the bootstrap stability of a fit."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.engine.metric_learning import learn_metric
from kentroid.engine.sampling import sample_stratified
from kentroid.metrics.silhouette import SilhouetteResult, estimate_silhouette
from kentroid.metrics.stability import cluster_resample, estimate_stability
from kentroid.model_selection.mixture.refinement import PartitionRefiner
from kentroid.preprocessing.feature_matrix import FeatureMatrix
from kentroid.segmentation.assignment import apply_whitening
from kentroid.segmentation.fit import REFINEMENT_SAMPLE_SIZE, FitMethod, MatrixFit, assign_whitened
from kentroid.segmentation.size_constraints import cluster_constrained_resample

# With a smaller budget, refits of high-dimensional data miss the optimum, and stability is underestimated.
_RESAMPLE_BUDGET_MULTIPLIER = 5
_RESAMPLE_METRIC_ROUNDS = 3


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class FitQuality:
    silhouette: float
    cluster_silhouettes: FloatArray
    silhouette_samples: list[FloatArray]
    cluster_stabilities: FloatArray


def measure_silhouette(
    matrix: FeatureMatrix, method: FitMethod, fit: MatrixFit, rng: np.random.Generator
) -> SilhouetteResult:
    """Estimate the silhouette in the weighted features, before whitening, which would inflate it."""
    X = method.weighting.transform_points(matrix.values) if method.weighting else matrix.values
    return estimate_silhouette(X, fit.labels, matrix.weights, rng)


def evaluate_fit(matrix: FeatureMatrix, method: FitMethod, fit: MatrixFit, rng: np.random.Generator) -> FitQuality:
    """Estimate the silhouette and the bootstrap stability of each cluster."""
    X = matrix.values
    k = len(fit.centers)
    weighting = method.weighting
    labels = fit.labels
    weights = matrix.weights
    silhouette = measure_silhouette(matrix, method, fit, rng)
    sample_labels = fit.labels[silhouette.row_indices]

    refit = None
    if method.constraints:
        X = apply_whitening(X, fit.whitening)
        refit = partial(
            cluster_constrained_resample,
            k=k,
            constraints=method.constraints,
            row_count=len(X),
            geometry=method.geometry,
        )
    elif weighting and weighting.group_metric:
        # As in the fit, the metric of the detected groups precedes k-means.
        X = weighting.transform_points(X) @ weighting.group_metric.whitening.astype(X.dtype)
    elif method.learns_metric:
        X = weighting.transform_points(X) if weighting else X
        refiner = None
        if weighting and method.refines_partition:
            rows, weights = sample_stratified(labels, weights, REFINEMENT_SAMPLE_SIZE, rng)
            X = X[rows]
            labels = labels[rows]
            refiner = weighting.create_refiner(X)
        refit = partial(
            _cluster_resample_with_metric,
            k=k,
            level_counts=weighting.level_counts if weighting else None,
            refiner=refiner,
        )
    stabilities = estimate_stability(
        X, labels, weights, rng, refit, geometry=method.geometry, is_quick=weighting is not None
    )
    return FitQuality(
        silhouette=silhouette.mean,
        cluster_silhouettes=silhouette.cluster_means,
        silhouette_samples=[silhouette.values[sample_labels == cluster] for cluster in range(k)],
        cluster_stabilities=stabilities,
    )


def _cluster_resample_with_metric(
    X: NDArray[np.floating],
    weights: FloatArray,
    rng: np.random.Generator,
    *,
    k: int,
    level_counts: IntArray | None,
    refiner: PartitionRefiner | None,
) -> Labels:
    """Cluster a bootstrap resample from scratch, including metric learning."""
    labels = cluster_resample(X, weights, rng, n_clusters=k, budget_multiplier=_RESAMPLE_BUDGET_MULTIPLIER)
    if refiner:
        labels = refiner.refine_labels(labels, weights, k).astype(np.int32)
    metric = learn_metric(X, weights, labels, k, rng, level_counts=level_counts, max_rounds=_RESAMPLE_METRIC_ROUNDS)
    return assign_whitened(X, metric)
