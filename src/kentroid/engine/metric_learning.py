"""Mahalanobis metric learning: a linear map that makes clusters spherical, so that elongated ones are not split.

It alternates between whitening by the pooled within-cluster covariance and Lloyd's algorithm on the whitened rows
(after Art, Gnanadesikan and Kettenring, 1982). The caller then clusters the whitened rows with Euclidean k-means.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kentroid.backends.cpu.dataset import CpuDataset, open_sample
from kentroid.core.dataset import Dataset
from kentroid.core.types import FloatArray, IntArray
from kentroid.engine.lloyd import run_lloyd
from kentroid.engine.sampling import sample_stratified
from kentroid.runtime.blas import limit_blas_threads

_MAX_ROUNDS = 12
# Ridge terms, as fractions of the mean within-cluster variance. A feature with few distinct values can be constant
# within every cluster, and would then dominate the metric, so it gets an additional one.
_RIDGE = 0.05
_DISCRETE_RIDGE = 0.5
_MAX_DISCRETE_VALUES = 10
_MIN_SAMPLE_ROWS = 20_000
_SAMPLE_ROWS_PER_CLUSTER = 200


@dataclass(frozen=True, slots=True, eq=False)
class LearnedMetric:
    """The result of metric learning: cluster `X @ whitening`, starting from `centers @ whitening`."""

    whitening: FloatArray  # (d, d), symmetric positive definite
    centers: FloatArray  # (k, d), in the space of X


@limit_blas_threads()
def learn_metric(
    X: NDArray[np.floating],
    weights: FloatArray | None,
    labels: IntArray,
    k: int,
    rng: np.random.Generator,
    *,
    level_counts: IntArray | None = None,
    max_rounds: int = _MAX_ROUNDS,
) -> LearnedMetric:
    """Learn a metric for the dense rows `X`, starting from `labels`. Large inputs are sampled by cluster.

    `level_counts` is the number of distinct values of each feature of a table, before imputation. A feature with two is
    then an indicator, which is independent of the others within a cluster, and has the mean variance. Its own variance
    would shrink whenever the clusters follow it, which would make them follow it further.
    """
    row_indices, sample_weights = sample_stratified(labels, weights, _get_sample_size(k), rng)
    has_weight = sample_weights > 0
    row_indices = row_indices[has_weight]
    sample_weights = sample_weights[has_weight]
    points = X[row_indices].astype(np.float64, copy=False)
    labels = labels[row_indices]

    mean = np.average(points, axis=0, weights=sample_weights)
    centered = points - mean
    is_indicator = None if level_counts is None else level_counts <= 2
    distinct_counts = count_distinct_values(centered) if level_counts is None else level_counts
    ridges = _RIDGE + _DISCRETE_RIDGE * (distinct_counts <= _MAX_DISCRETE_VALUES)
    rounding_variance = 1e-24 * float(np.average(np.square(centered).mean(axis=1), weights=sample_weights))
    tol = 0.0 if len(points) == len(X) else 1e-4

    for _ in range(max_rounds):
        centers = compute_cluster_means(centered, sample_weights, labels, k)
        whitening = _compute_whitening(
            centered - centers[labels], sample_weights, ridges, rounding_variance, is_indicator
        )
        previous_labels = labels
        with CpuDataset((centered @ whitening).astype(X.dtype, copy=False), sample_weights) as dataset:
            result = run_lloyd(dataset, centers @ whitening, max_iter=100, tol=tol)
            labels = dataset.assign_labels(result.centers)
        if np.array_equal(previous_labels, labels):
            break
    return LearnedMetric(whitening=whitening, centers=compute_cluster_means(centered, sample_weights, labels, k) + mean)


def learn_metric_from_dataset(dataset: Dataset, centers: FloatArray, rng: np.random.Generator) -> LearnedMetric:
    """Run `learn_metric` on an importance sample of any dataset, starting from the clusters of `centers`."""
    k = len(centers)
    with open_sample(dataset.sample_rows(_get_sample_size(k), rng, centers)) as sample:
        return learn_metric(sample.matrix.array, sample.weights_or_none, sample.assign_labels(centers), k, rng)


def compute_cluster_means(X: NDArray[np.floating], weights: FloatArray | None, labels: IntArray, k: int) -> FloatArray:
    """Return the weighted mean of each cluster's rows, or zeros for an empty cluster."""
    sums = [np.bincount(labels, column if weights is None else column * weights, k) for column in X.T]
    cluster_weights = np.bincount(labels, weights, k)
    return np.stack(sums, axis=1) / np.where(cluster_weights > 0, cluster_weights, 1)[:, None]


def count_distinct_values(X: NDArray[np.floating]) -> IntArray:
    """Return the number of distinct values in each column, apart from NaN."""
    return 1 + np.count_nonzero(np.diff(np.sort(X.T), axis=1) > 0, axis=1)


def _compute_whitening(
    residuals: FloatArray,
    weights: FloatArray,
    ridges: FloatArray,
    rounding_variance: float,
    is_indicator: NDArray[np.bool_] | None,
) -> FloatArray:
    """Return the inverse square root of the regularized covariance of `residuals`, which are overwritten."""
    residuals *= np.sqrt(weights / weights.sum())[:, None]
    covariance = residuals.T @ residuals
    mean_variance = np.trace(covariance) / len(covariance)
    if not mean_variance > rounding_variance:  # Every row equals its center.
        return np.eye(len(covariance))
    covariance += np.diag(mean_variance * ridges)
    if is_indicator is not None:
        covariance *= np.outer(~is_indicator, ~is_indicator)
        covariance += np.diag(mean_variance * is_indicator)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.T


def _get_sample_size(k: int) -> int:
    return max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * k)
