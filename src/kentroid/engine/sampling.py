"""Coresets, on which initialization and local search run, and stratified samples of labeled rows."""

import numpy as np

from kentroid.core.dataset import Dataset, LocalDataset, Sample
from kentroid.core.sampling import compute_stratified_rates
from kentroid.core.types import FloatArray, IntArray
from kentroid.engine.initialization import init_kmeans_plus_plus

_MIN_REDUCTION_FACTOR = 3  # A coreset that shrinks the data by less does not repay its construction.
_BLOCK_ROWS = 2**18  # Limits the size of temporary arrays.


def sample_coreset(dataset: Dataset, k: int, size: int, rng: np.random.Generator) -> Sample:
    """Return an importance sample of about `size` rows in host memory, or all rows if there are not many more.

    Rows that are far from a preliminary k-means++ solution are oversampled, which preserves rare clusters.
    """
    size, reference_centers = _plan_coreset(dataset, k, size, rng)
    return dataset.sample_rows(size, rng, reference_centers)


def open_coreset(dataset: Dataset, k: int, size: int, rng: np.random.Generator) -> LocalDataset:
    """Return the rows of `sample_coreset` as a dataset, on the device that `Dataset.open_subset` chooses."""
    size, reference_centers = _plan_coreset(dataset, k, size, rng)
    return dataset.open_subset(size, rng, reference_centers)


def sample_stratified(
    labels: IntArray, weights: FloatArray | None, size: int, rng: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    """Return the indices of about `size` rows, stratified by cluster, and weights that preserve each cluster's total.

    If there are at most `size` rows, all are returned.
    """
    row_count = len(labels)
    if row_count <= size:
        return np.arange(row_count), np.ones(row_count) if weights is None else np.asarray(weights, np.float64)
    weights = np.broadcast_to(1.0 if weights is None else np.asarray(weights, np.float64), row_count)
    blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, row_count, _BLOCK_ROWS)]
    k = int(labels.max()) + 1
    cluster_weights = np.sum([np.bincount(labels[block], weights[block], k) for block in blocks], axis=0)
    rates = compute_stratified_rates(size, cluster_weights)

    masks = []
    for block in blocks:
        probabilities = weights[block] * rates[labels[block]]
        masks.append(rng.random(len(probabilities)) < probabilities)
    row_indices = np.flatnonzero(np.concatenate(masks))

    # Divide each weight by its inclusion probability, then rescale each cluster to its true total.
    sample_labels = labels[row_indices]
    sample_weights = np.maximum(weights[row_indices], 1 / rates[sample_labels])
    sample_totals = np.bincount(sample_labels, sample_weights)
    return row_indices, sample_weights * cluster_weights[sample_labels] / sample_totals[sample_labels]


def _plan_coreset(dataset: Dataset, k: int, size: int, rng: np.random.Generator) -> tuple[int, FloatArray | None]:
    """Return the sample size, and the reference centers from a pilot sample."""
    if dataset.row_count <= _MIN_REDUCTION_FACTOR * size:
        return dataset.row_count, None
    with dataset.open_subset(min(size // 2, max(1000, 30 * k)), rng) as pilot:
        return size, init_kmeans_plus_plus(pilot, k, rng)
