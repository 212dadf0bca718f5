"""Refinement of a k-means partition by EM on the normal scores.

k-means prefers clusters of equal size, and is drawn to the long tails of skewed features. A few iterations of the
mixture model remove both biases from the partition from which a metric is learned.
"""

import numpy as np
from numpy.typing import NDArray

from kentroid.core.types import FloatArray, IntArray
from kentroid.model_selection.mixture.em import MixtureModel
from kentroid.model_selection.mixture.normal_scores import compute_normal_scores

_SHRINKAGE = 0.3
_MAX_ITERATION_COUNT = 15
_MIN_CLUSTER_FRACTION = 0.01  # Normal scores pull far rows in, which would dissolve a smaller cluster of them.


class PartitionRefiner:
    """Refines partitions of the rows `X`.

    Parameters
    ----------
    X : ndarray of shape (n, feature_count)
        The features, with missing values imputed.
    is_indicator, is_flag : ndarray of shape (feature_count,)
        Whether each feature has two values, and whether it also is a whole variable rather than one level of one.
    """

    def __init__(self, X: NDArray[np.floating], is_indicator: NDArray[np.bool_], is_flag: NDArray[np.bool_]) -> None:
        rng = np.random.default_rng(0)
        features = X.T.astype(np.float64).round(5)  # Whitening and its inverse leave rounding errors in tied values.
        is_varying = np.ptp(features, axis=1) > 0
        scores = [compute_normal_scores(values, rng).scores for values in features[is_varying & ~is_indicator]]
        is_set = features > (features.min(axis=1) + features.max(axis=1))[:, None] / 2
        self._scores = np.reshape(scores, (-1, len(X)))
        self._indicators = np.concatenate([is_set[is_varying & is_indicator], ~is_set[is_varying & is_flag]]) * 1.0

    def refine_labels(self, labels: IntArray, weights: FloatArray, k: int) -> IntArray:
        """Return the refined `labels`, or `labels` itself if a cluster is too small before or after."""

        def has_small_cluster(partition: IntArray) -> bool:
            return bool(np.bincount(partition, weights, k).min() < _MIN_CLUSTER_FRACTION * weights.sum())

        if has_small_cluster(labels):
            return labels
        model = MixtureModel(self._scores, [self._indicators], weights=weights, shrinkage=_SHRINKAGE)
        refined_labels = model.fit_labels(labels, k, _MAX_ITERATION_COUNT).labels
        return labels if has_small_cluster(refined_labels) else refined_labels
