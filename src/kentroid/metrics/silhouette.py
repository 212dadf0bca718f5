"""The silhouette coefficient (Rousseeuw, 1987).

Let a be a row's mean distance to the other rows of its cluster, and b its smallest mean distance to another cluster.
Its silhouette is (b - a) / max(a, b), or 0 in a singleton cluster. All means are weighted.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.backends.validation import create_range_error
from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.core.sampling import create_rng
from kentroid.core.settings import check_integer
from kentroid.core.types import FloatArray, IntArray
from kentroid.engine.sampling import sample_stratified
from kentroid.kernels.pairwise import accumulate_mean_distances
from kentroid.kernels.simd.layout import round_up

_DEFAULT_SAMPLE_SIZE = 3000
_MAX_NARROW_FEATURE_COUNT = 128
_CHUNK_VALUE_COUNT = 2**17  # A chunk with this many values stays in cache while all rows are compared with it.


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class SilhouetteResult:
    """The silhouettes of a sample of rows, and their weighted means."""

    mean: float
    cluster_means: FloatArray  # (k,); 0 for an empty cluster
    row_indices: IntArray  # (sample_size,)
    values: FloatArray  # (sample_size,)


def silhouette_samples(X: Any, labels: Any, *, sample_weight: Any = None) -> FloatArray:
    """Compute the exact Euclidean silhouette coefficient of each row.

    Time is quadratic in the number of rows, and memory is linear.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows.
    labels : array-like of shape (n_samples,)
        The cluster of each row. There must be from 2 to `n_samples - 1` distinct labels.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row in the mean distances.

    Returns
    -------
    silhouettes : ndarray of shape (n_samples,)
        Values from -1 to 1, where higher is better. A row in a singleton cluster scores 0.

    Examples
    --------
    >>> from kentroid import silhouette_samples
    >>> silhouette_samples([[0.0], [1.0], [9.0], [11.0]], [0, 0, 1, 1]).round(2).tolist()
    [0.9, 0.89, 0.76, 0.81]
    """
    with CpuDataset(X, sample_weight) as dataset:
        return _compute_silhouettes(dataset, _encode_labels(labels, dataset.row_count))


def silhouette_score(
    X: Any, labels: Any, *, sample_weight: Any = None, sample_size: int | None = None, random_state: Any = None
) -> float:
    """Compute the mean Euclidean silhouette coefficient.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows.
    labels : array-like of shape (n_samples,)
        The cluster of each row. There must be from 2 to `n_samples - 1` distinct labels.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row in the mean distances and in the result.
    sample_size : int, default=None
        Estimate the score from about this many rows, stratified by cluster and reweighted. None uses all rows.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the sample. It is ignored without `sample_size`.

    Returns
    -------
    score : float
        The weighted mean of the silhouettes, from -1 to 1. Higher is better.

    Examples
    --------
    >>> from kentroid import silhouette_score
    >>> round(silhouette_score([[0.0], [1.0], [9.0], [11.0]], [0, 0, 1, 1]), 2)
    0.84
    """
    if sample_size is not None:
        check_integer("sample_size", sample_size)
    with CpuDataset(X, sample_weight) as dataset:
        cluster_indices = _encode_labels(labels, dataset.row_count)
        rng = create_rng(random_state if sample_size else 0)
        sample_size = sample_size or dataset.row_count
        return estimate_silhouette(dataset.matrix.array, cluster_indices, sample_weight, rng, sample_size).mean


def estimate_silhouette(
    X: Any,
    labels: IntArray,
    weights: FloatArray | None,
    rng: np.random.Generator,
    sample_size: int | None = None,
) -> SilhouetteResult:
    """Compute silhouettes exactly for up to `sample_size` rows, and otherwise from a stratified sample.

    `labels` are cluster indices from 0. If there is only one cluster, every silhouette is 0. The default sample is
    smaller for wide rows, whose distances cost more and vary less.
    """
    if sample_size is None:
        is_wide = X.shape[1] > _MAX_NARROW_FEATURE_COUNT and len(labels) > _DEFAULT_SAMPLE_SIZE
        sample_size = _DEFAULT_SAMPLE_SIZE // 2 if is_wide else _DEFAULT_SAMPLE_SIZE
    cluster_count = int(labels.max()) + 1
    row_indices, sample_weights = sample_stratified(labels, weights, sample_size, rng)
    sample_labels = labels[row_indices]
    with CpuDataset(X if len(row_indices) == len(labels) else X[row_indices], sample_weights) as sample:
        values = _compute_silhouettes(sample, sample_labels)
    cluster_weights = np.bincount(sample_labels, sample_weights, cluster_count)
    cluster_sums = np.bincount(sample_labels, sample_weights * values, cluster_count)
    return SilhouetteResult(
        mean=float(np.average(values, weights=sample_weights)),
        cluster_means=cluster_sums / np.where(cluster_weights > 0, cluster_weights, 1),
        row_indices=row_indices,
        values=values,
    )


def _encode_labels(labels: Any, row_count: int) -> IntArray:
    """Validate arbitrary labels, and return them as cluster indices from 0."""
    labels = np.asarray(labels)
    if labels.shape != (row_count,):
        raise InputError(
            Parameter("labels"), f" must have one label for each of the {row_count:,} rows, not shape {labels.shape}."
        )
    distinct_labels, cluster_indices = np.unique(labels, return_inverse=True)
    if not 2 <= len(distinct_labels) < row_count:
        raise InputError(
            f"The silhouette requires from 2 to {row_count - 1:,} clusters, but ",
            Parameter("labels"),
            f" has {len(distinct_labels):,}.",
        )
    return cluster_indices


def _compute_silhouettes(dataset: CpuDataset, labels: IntArray) -> FloatArray:
    order = np.argsort(labels, kind="stable")
    sorted_labels = np.unique(labels[order], return_inverse=True)[1]
    sorted_weights = dataset.weights_or_ones[order]
    cluster_weights = np.bincount(sorted_labels, sorted_weights)
    has_weight = cluster_weights > 0
    weight_fractions = sorted_weights / np.where(has_weight, cluster_weights, 1)[sorted_labels]
    with CpuDataset(dataset.matrix.array[order].astype(np.float64, copy=False)) as sorted_dataset:
        intra_distances, inter_distances = _compute_mean_distances(
            sorted_dataset, sorted_labels, weight_fractions, has_weight
        )
    if not np.isfinite(intra_distances).all():
        raise create_range_error(dataset.matrix)
    values = np.empty(dataset.row_count)
    with np.errstate(all="ignore"):
        intra_distances /= 1 - weight_fractions  # Exclude each row's zero distance to itself from the mean.
        values[order] = (inter_distances - intra_distances) / np.maximum(intra_distances, inter_distances)
    return np.where(np.isfinite(values), values, 0.0)


def _compute_mean_distances(
    dataset: CpuDataset, labels: IntArray, weight_fractions: FloatArray, has_weight: NDArray[np.bool_]
) -> tuple[FloatArray, FloatArray]:
    """Return each row's mean distance to its own cluster, and to the nearest other cluster that `has_weight`.

    The rows are sorted by label, and `weight_fractions` is each row's fraction of its cluster's weight. Each cluster is
    compared with itself and with the later clusters, so each inter-cluster distance is computed once.
    """
    cluster_count = len(has_weight)
    intra_distances = np.empty(dataset.row_count)
    inter_distances = np.full(dataset.row_count, np.inf)
    chunk_size = round_up(1 + _CHUNK_VALUE_COUNT // max(dataset.feature_count, cluster_count))
    cluster_offsets = np.searchsorted(labels, np.arange(cluster_count + 1)).tolist()
    for cluster_index, (start, stop) in enumerate(pairwise(cluster_offsets)):
        distances_to_cluster = np.zeros(dataset.row_count)
        for chunk_start in range(start, stop, chunk_size):
            chunk = slice(chunk_start, min(chunk_start + chunk_size, stop))
            chunk_distances = _compare_chunk(dataset, labels, weight_fractions, chunk, start, distances_to_cluster)
            distances_to_later = chunk_distances[cluster_index + 1 :][has_weight[cluster_index + 1 :]]
            inter_distances[chunk] = np.minimum(inter_distances[chunk], distances_to_later.min(axis=0, initial=np.inf))
        intra_distances[start:stop] = distances_to_cluster[start:stop]
        if has_weight[cluster_index]:
            inter_distances[stop:] = np.minimum(inter_distances[stop:], distances_to_cluster[stop:])
    return intra_distances, inter_distances


def _compare_chunk(
    dataset: CpuDataset,
    labels: IntArray,
    weight_fractions: FloatArray,
    chunk: slice,
    first_row_index: int,
    distances_to_cluster: FloatArray,
) -> FloatArray:
    """Compute the distances between a chunk of one cluster and all rows from `first_row_index` on.

    Add the chunk's contribution to each row's mean distance to that cluster, `distances_to_cluster`. Return the mean
    distance of each chunk row to each cluster, with shape (cluster_count, chunk_size).
    """
    chunk_size = chunk.stop - chunk.start
    padded_size = round_up(chunk_size)
    points = dataset.pack_points(dataset.matrix.get_dense_rows(chunk))
    point_fractions = np.pad(weight_fractions[chunk], (0, padded_size - chunk_size))

    def compare_range(relative_start: int, relative_stop: int) -> tuple[int, FloatArray]:
        start = first_row_index + relative_start
        stop = first_row_index + relative_stop
        point_means = np.zeros((labels[stop - 1] - labels[start] + 1, padded_size))
        accumulate_mean_distances(
            dataset.matrix.kernel_rows,
            labels,
            weight_fractions,
            points,
            point_fractions,
            start,
            stop,
            distances_to_cluster,
            point_means,
        )
        return labels[start], point_means[:, :chunk_size]

    row_count = dataset.row_count - first_row_index
    estimated_seconds = row_count * chunk_size * (3e-10 + 2e-11 * dataset.value_count / dataset.row_count)
    mean_distances = np.zeros((labels[-1] + 1, chunk_size))
    for first_cluster, partial_means in dataset.thread_pool.map_ranges(compare_range, row_count, estimated_seconds):
        mean_distances[first_cluster : first_cluster + len(partial_means)] += partial_means
    return mean_distances
