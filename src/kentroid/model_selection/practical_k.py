"""A number of clusters for data without natural groups."""

import numpy as np

from kentroid.backends.cpu.dataset import open_sample
from kentroid.core.dataset import Sample
from kentroid.core.types import FloatArray
from kentroid.metrics.stability import estimate_stability

PRACTICAL_K_VALUES = range(3, 9)

_STABILITY_TOLERANCE = 0.05
_MIN_RELATIVE_CLUSTER_WEIGHT = 0.1  # relative to the mean cluster weight


def find_practical_k(
    sample: Sample, centers_by_k: dict[int, FloatArray], candidates: list[int] | None, seed: int
) -> int:
    """Select k > 1 from the candidates in `PRACTICAL_K_VALUES` or, if there are none, from the smallest candidates.

    Among those that have no very small cluster, return the largest whose bootstrap stability is within
    `_STABILITY_TOLERANCE` of the highest.
    """
    rng = np.random.default_rng(seed)
    allowed_k_values = [k for k in candidates or centers_by_k if k > 1]
    k_values = [k for k in allowed_k_values if k in PRACTICAL_K_VALUES] or allowed_k_values[: len(PRACTICAL_K_VALUES)]
    if not k_values:
        return 1
    stabilities = {}
    with open_sample(sample) as dataset:
        for k in k_values:
            statistics = dataset.compute_cluster_statistics(centers_by_k[k])
            min_weight = _MIN_RELATIVE_CLUSTER_WEIGHT * statistics.weights.mean()
            if statistics.empty_cluster_count or statistics.weights.min() < min_weight:
                continue
            labels = dataset.assign_labels(centers_by_k[k])
            stabilities[k] = estimate_stability(
                sample.matrix, labels, sample.weights, rng, geometry=sample.geometry, is_quick=True
            ).mean()
        if not stabilities:  # With fewer distinct rows than the smallest k, each is a cluster.
            return k_values[0] - dataset.compute_cluster_statistics(centers_by_k[k_values[0]]).empty_cluster_count
    min_stability = max(stabilities.values()) - _STABILITY_TOLERANCE
    return max(k for k, stability in stabilities.items() if stability >= min_stability)
