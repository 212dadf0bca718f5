"""The criteria that are reported for each k: silhouette, Calinski-Harabasz, Davies-Bouldin and the gap statistic.

They do not decide k, so they are estimated from small samples and few reference datasets.
"""

import math
from dataclasses import dataclass

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset, compute_pairwise_distances
from kentroid.core.results import FitResult
from kentroid.core.types import FloatArray, IntArray
from kentroid.engine.initialization import init_kmeans_plus_plus
from kentroid.engine.lloyd import run_lloyd
from kentroid.metrics.silhouette import estimate_silhouette

_SILHOUETTE_SAMPLE_SIZE = 2000
_REFERENCE_COUNT = 4
_REFERENCE_ROW_COUNT = 1500
_REFERENCE_ROWS_PER_CLUSTER = 20
_MAX_REFERENCE_FEATURE_COUNT = 15
_MAX_PCA_FEATURE_COUNT = 100
_PCA_SAMPLE_SIZE = 1500


@dataclass(frozen=True, slots=True, kw_only=True)
class CriterionScores:
    """The criteria for one number of clusters. A criterion that is undefined is None.

    Attributes
    ----------
    k : int
        The number of clusters.
    wcss : float
        The within-cluster sum of squares (inertia) of all rows.
    silhouette : float or None
        The mean silhouette coefficient. Higher is better.
    calinski_harabasz : float or None
        The Calinski-Harabasz index. Higher is better.
    davies_bouldin : float or None
        The Davies-Bouldin index. Lower is better.
    gap : float or None
        The gap statistic. Higher is better.
    gap_error : float or None
        The standard error of `gap`.
    """

    k: int
    wcss: float
    silhouette: float | None
    calinski_harabasz: float | None
    davies_bouldin: float | None
    gap: float | None
    gap_error: float | None


def compute_criteria(
    fits: dict[int, FitResult],
    sample: CpuDataset,
    rng: np.random.Generator,
    *,
    total_sum_of_squares: float,
    row_count: int,
    total_weight: float,
) -> list[CriterionScores]:
    """Score the fit for each k, in ascending order. `fits` and the keyword arguments describe the full dataset."""
    reference_log_inertias = _compute_reference_log_inertias(sample, list(fits), rng) + math.log(total_weight)
    weights = sample.weights_or_ones
    scores = []
    for (k, fit), log_inertias in zip(fits.items(), reference_log_inertias.T, strict=True):
        silhouette = None
        davies_bouldin = None
        labels = sample.assign_labels(fit.centers).astype(np.int64)
        if 1 < len(np.unique(labels)) < sample.row_count:
            silhouette = estimate_silhouette(sample.matrix.array, labels, weights, rng, _SILHOUETTE_SAMPLE_SIZE).mean
            davies_bouldin = _compute_davies_bouldin(sample, fit.centers, labels, weights)
        gap, gap_error = _compute_gap_statistic(fit.inertia, log_inertias)
        scores.append(
            CriterionScores(
                k=k,
                wcss=fit.inertia,
                silhouette=silhouette,
                calinski_harabasz=_compute_calinski_harabasz(fit.inertia, total_sum_of_squares, k, row_count),
                davies_bouldin=davies_bouldin,
                gap=gap,
                gap_error=gap_error,
            )
        )
    return scores


def compute_principal_axes(dataset: CpuDataset) -> tuple[FloatArray, FloatArray]:
    """Return the principal variances in ascending order, and the axes as columns, from a sample of dense rows."""
    stride = 1 + dataset.row_count // _PCA_SAMPLE_SIZE
    centered = dataset.matrix.array[::stride] - dataset.moments.mean
    weights = dataset.kernel_weights[::stride]
    if not weights.any():  # The dataset is unweighted, or the sample has no weight.
        weights = np.ones(len(centered))
    # einsum avoids BLAS, whose threads would spin beside the thread pool and whose rounding depends on their count.
    covariance = np.einsum("ni,nj->ij", centered * (weights / weights.sum())[:, None], centered)
    return np.linalg.eigh(covariance)


def _compute_calinski_harabasz(inertia: float, total_sum_of_squares: float, k: int, row_count: int) -> float | None:
    if inertia <= 0 or k == 1:
        return None
    return (total_sum_of_squares - inertia) / (k - 1) / (inertia / max(row_count - k, 1))


def _compute_davies_bouldin(dataset: CpuDataset, centers: FloatArray, labels: IntArray, weights: FloatArray) -> float:
    cluster_weights = np.bincount(labels, weights, len(centers))
    is_nonempty = cluster_weights > 0
    distances = np.sqrt(dataset.compute_squared_distances(centers, labels.astype(np.int32)))
    mean_distances = np.bincount(labels, weights * distances, len(centers))[is_nonempty] / cluster_weights[is_nonempty]
    separations = compute_pairwise_distances(centers[is_nonempty])
    ratios = np.add.outer(mean_distances, mean_distances) / np.where(separations > 0, separations, np.inf)
    return float(ratios.max(axis=1).mean())


def _compute_gap_statistic(inertia: float, reference_log_inertias: FloatArray) -> tuple[float | None, float | None]:
    """Return the gap statistic and its standard error (Tibshirani, Walther and Hastie, 2001)."""
    if inertia <= 0 or not np.isfinite(reference_log_inertias).all():
        return None, None
    gap = reference_log_inertias.mean() - math.log(inertia)
    standard_error = reference_log_inertias.std() * math.sqrt(1 + 1 / len(reference_log_inertias))
    return float(gap), float(standard_error)


def _compute_reference_log_inertias(dataset: CpuDataset, k_values: list[int], rng: np.random.Generator) -> FloatArray:
    """Return the log inertia per row for each reference dataset and each of the ascending `k_values`.

    References are uniform in the bounding box along the principal axes. Only the longest sides are sampled. k-means
    hardly splits the others, so their variance is added as a constant.
    """
    extents = np.sort(_compute_box_extents(dataset))[::-1]
    sampled_extents = extents[:_MAX_REFERENCE_FEATURE_COUNT]
    residual_variance = (extents[_MAX_REFERENCE_FEATURE_COUNT:] ** 2).sum() / 12
    row_count = min(dataset.row_count, max(_REFERENCE_ROW_COUNT, _REFERENCE_ROWS_PER_CLUSTER * k_values[-1]))
    inertias = np.zeros((_REFERENCE_COUNT, len(k_values)))
    for reference_index in range(_REFERENCE_COUNT):
        with CpuDataset(rng.random((row_count, len(sampled_extents))) * sampled_extents) as reference:
            centers = None
            for k_index, k in enumerate(k_values):
                fit = run_lloyd(reference, init_kmeans_plus_plus(reference, k, rng, centers), max_iter=30, tol=1e-4)
                centers = fit.centers
                inertias[reference_index, k_index] = fit.inertia / row_count + residual_variance
    with np.errstate(divide="ignore"):
        return np.log(inertias)


def _compute_box_extents(dataset: CpuDataset) -> FloatArray:
    """Return the range along each principal axis, or along each feature for sparse or high-dimensional data."""
    if dataset.matrix.is_sparse or dataset.feature_count > _MAX_PCA_FEATURE_COUNT:
        lower, upper = dataset.matrix.compute_bounding_box()
        return upper.astype(np.float64) - lower
    _, axes = compute_principal_axes(dataset)
    return np.ptp(np.einsum("ni,ij->nj", dataset.matrix.array - dataset.moments.mean, axes), axis=0)
