"""Cluster stability under bootstrap resampling, as in Hennig's clusterboot (2007)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.backends.cpu.thread_pool import ThreadPool
from kentroid.core.geometry import EUCLIDEAN, Geometry
from kentroid.core.settings import FitSettings
from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.engine.initialization import init_kmeans_plus_plus
from kentroid.engine.large_k import search_large_k, uses_large_k_search
from kentroid.engine.local_search import run_local_search
from kentroid.engine.sampling import sample_stratified

# Clusters a resample, given the rows, their weights (0 for the rows that were not drawn) and a generator.
type RefitFunction = Callable[[Any, FloatArray, np.random.Generator], Labels]

_RESAMPLE_COUNT = 20
_MANY_CLUSTERS_THRESHOLD = 30  # With more clusters each refit is much slower, so the resample count is halved.
_MAX_RESAMPLED_CLUSTER_COUNT = 600  # Over all resamples, because the time of a refit is quadratic in k.
_MIN_RESAMPLE_COUNT = 2
_COMPONENT_COUNT = 64
_POWER_ITERATION_COUNT = 2
_MIN_SAMPLE_SIZE = 3000
_SAMPLE_ROWS_PER_CLUSTER = 50
_SWAPS_PER_CLUSTER = 4
_WORK_BUDGET_PER_CLUSTER = 2e5


def estimate_stability(
    X: Any,
    labels: IntArray,
    weights: FloatArray | None,
    rng: np.random.Generator,
    refit: RefitFunction | None = None,
    *,
    geometry: Geometry = EUCLIDEAN,
    is_quick: bool = False,
) -> FloatArray:
    """Return each cluster's mean Jaccard similarity to its best match among the clusters of a bootstrap resample.

    A cluster above 0.85 is highly stable, and one below 0.6 is unreliable. A cluster of one row scores 0. `refit`
    defaults to `cluster_resample` in `geometry`, in which `X` is already embedded.

    Large inputs are sampled first, which can underestimate stability. `is_quick` halves the resample count. The
    default refit of a wide dense sample uses its leading principal components, which hold the structure of k-means.
    """
    cluster_count = int(labels.max()) + 1
    sample_size = max(_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_CLUSTER * cluster_count)
    row_indices, sample_weights = sample_stratified(labels, weights, sample_size, rng)
    sample = X if len(row_indices) == len(labels) else X[row_indices]
    sample_labels = labels[row_indices].astype(np.int64)
    weighted_row_indices = np.flatnonzero(sample_weights)
    if refit is None and isinstance(sample, np.ndarray) and min(sample.shape) > 2 * _COMPONENT_COUNT:
        sample = _project_on_principal_components(sample, sample_weights)
        geometry = EUCLIDEAN
        is_quick = True
    resample_count = _RESAMPLE_COUNT // 2 if is_quick or cluster_count > _MANY_CLUSTERS_THRESHOLD else _RESAMPLE_COUNT
    resample_count = max(_MIN_RESAMPLE_COUNT, min(resample_count, _MAX_RESAMPLED_CLUSTER_COUNT // cluster_count))
    seeds = rng.integers(2**63, size=resample_count)
    refit = refit or partial(cluster_resample, n_clusters=cluster_count, geometry=geometry)

    def evaluate_resample(seed: int) -> tuple[FloatArray, NDArray[np.bool_]]:
        resample_rng = np.random.default_rng(seed)
        drawn_indices = resample_rng.choice(weighted_row_indices, len(weighted_row_indices))
        draw_counts = np.bincount(drawn_indices, minlength=len(sample_labels))
        resample_labels = refit(sample, sample_weights * draw_counts, resample_rng)
        return _match_clusters(sample_labels, cluster_count, resample_labels, sample_weights * (draw_counts > 0))

    def evaluate_range(start: int, stop: int) -> list[tuple[FloatArray, NDArray[np.bool_]]]:
        return [evaluate_resample(seed) for seed in seeds[start:stop]]

    # Local search is sequential, so the parallelism is across resamples.
    estimated_seconds = 1e-9 * resample_count * cluster_count * (_WORK_BUDGET_PER_CLUSTER + sample.size)
    with ThreadPool() as thread_pool:
        range_results = thread_pool.map_ranges(evaluate_range, resample_count, estimated_seconds)
    similarity_sums, presence_counts = np.sum([result for results in range_results for result in results], axis=0)
    return similarity_sums / np.maximum(presence_counts, 1)


def _project_on_principal_components(X: NDArray[np.floating], weights: FloatArray) -> NDArray[np.floating]:
    """Return the coordinates of `X` in about its leading principal subspace, found by power iteration."""
    centered = X - (weights / weights.sum()).astype(X.dtype) @ X
    centered /= np.abs(centered).max() or 1  # The products must not overflow.
    row_weights = (weights / weights.max()).astype(X.dtype)[:, None]
    scores = np.random.default_rng(0).standard_normal((len(X), _COMPONENT_COUNT)).astype(X.dtype)
    for _ in range(_POWER_ITERATION_COUNT + 1):
        scores = centered @ np.linalg.qr(centered.T @ (row_weights * scores)).Q
    return scores


def cluster_resample(
    X: Any,
    weights: FloatArray | None,
    rng: np.random.Generator,
    *,
    n_clusters: int,
    geometry: Geometry = EUCLIDEAN,
    budget_multiplier: float = 1,
) -> Labels:
    """Cluster a resample with k-means++ and a short local search, on one thread."""
    with CpuDataset(X, weights, geometry=geometry, shared_pool=ThreadPool(1)) as dataset:
        settings = FitSettings(n_clusters)
        if uses_large_k_search(dataset, settings):
            return dataset.assign_labels(search_large_k(dataset, settings, rng))
        centers = run_local_search(
            dataset,
            init_kmeans_plus_plus(dataset, n_clusters, rng),
            rng,
            max_swaps=_SWAPS_PER_CLUSTER * n_clusters,
            work_budget=budget_multiplier * _WORK_BUDGET_PER_CLUSTER * n_clusters,
        )
        return dataset.assign_labels(centers)


def _match_clusters(
    labels: IntArray, cluster_count: int, other_labels: Labels, weights: FloatArray
) -> tuple[FloatArray, NDArray[np.bool_]]:
    """Return each cluster's highest weighted Jaccard similarity to one of `other_labels`, and whether it was measured.

    That takes two rows with weight, because a single row always matches itself.
    """
    other_count = int(other_labels.max()) + 1
    flat_intersections = np.bincount(labels * other_count + other_labels, weights, cluster_count * other_count)
    intersections = flat_intersections.reshape(cluster_count, other_count)
    cluster_weights = intersections.sum(axis=1)
    unions = cluster_weights[:, None] + intersections.sum(axis=0) - intersections
    is_measured = np.bincount(labels[weights > 0], minlength=cluster_count) > 1
    return (intersections / np.where(unions > 0, unions, 1)).max(axis=1) * is_measured, is_measured
