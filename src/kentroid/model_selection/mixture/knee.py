"""The evidence for groups in the likelihood gains of a mixture path.

`gains` has shape (2, max_k - 1): the log-likelihood per row that components 2, 3, ... add, for the normal scores and
for the values. `penalty` is the BIC penalty of one component, in the same unit.
"""

import math
from typing import NamedTuple

import numpy as np

from kentroid.core.types import FloatArray
from kentroid.model_selection.decision_rule import LOOKAHEAD_COUNT

# A two-way split is the largest gain of almost any table, so it needs this much more evidence than a finer one.
TWO_WAY_FACTOR = 1.8
MIN_SHARPNESS = 2.6
HIGH_SHARPNESS = 4.0

_MIN_GAIN = 0.01  # Smaller gains are within the convergence error of EM.
_MAX_MARGINAL_COUNT = 3
_MAX_VALUE_SHARPNESS = 8.0
_MIN_GAIN_RATIO = 0.5
_MIN_GROUP_GAIN = 0.035  # Dependent heavy tails give up to about this much, without any groups.
_PENALTY_FRACTION = 0.8
MIN_LARGE_GAIN = 0.2
_MIN_RELATIVE_GAIN = 0.15


class Knee(NamedTuple):
    """A k after which the gains drop."""

    k: int
    sharpness: float  # the geometric mean, over both models, of the gain at k divided by the largest of the next three
    prefers_scores: bool  # whether the drop is sharper for the normal scores than for the values


def find_knees(gains: FloatArray, penalty: float, numeric_count: int) -> list[Knee]:
    """Return the knees, best first. As in `decision_rule`, a factor of sqrt(k) favors groups over groups of groups."""
    objectives = {}
    for index in range(gains.shape[1] - LOOKAHEAD_COUNT):
        next_gains = gains[:, index + 1 : index + 1 + LOOKAHEAD_COUNT].max(axis=1)
        ratios = np.maximum(gains[:, index] / np.maximum(next_gains, max(_MIN_GAIN, penalty / 4)), _MIN_GAIN_RATIO)
        knee = Knee(k=index + 2, sharpness=math.sqrt(ratios.prod()), prefers_scores=bool(ratios[0] > ratios[1]))
        evidence = knee.sharpness
        if _is_gaussian_mixture(gains, knee.k):  # The values then decide alone.
            evidence = max(evidence, min(float(ratios[1]), _MAX_VALUE_SHARPNESS))
        # With very few numeric variables, their gaps are the whole structure, and the scores leave little to gain.
        gain = gains[0, index] if numeric_count > _MAX_MARGINAL_COUNT else gains[:, index].max()
        if evidence >= MIN_SHARPNESS * (TWO_WAY_FACTOR if knee.k == 2 else 1) and gain > _PENALTY_FRACTION * penalty:
            objectives[knee] = evidence * math.sqrt(knee.k)
    return sorted(objectives, key=objectives.__getitem__, reverse=True)


def has_significant_gain(gains: FloatArray, penalty: float) -> bool:
    """Return whether some k fits the normal scores better than one component does, which is the model of no groups.

    Dependent heavy tails give small gains too, so those count only if the values are a Gaussian mixture.
    """
    if _compute_max_mean_gain(gains) > max(_MIN_GROUP_GAIN, _PENALTY_FRACTION * penalty):
        return True
    k_values = range(2, gains.shape[1] + 2 - LOOKAHEAD_COUNT)
    return has_small_gain(gains, penalty) and any(_is_gaussian_mixture(gains, k) for k in k_values)


def has_small_gain(gains: FloatArray, penalty: float) -> bool:
    """Return whether the normal scores gain at least as much as overlapping groups would give."""
    return _compute_max_mean_gain(gains) > max(_MIN_GAIN, penalty)


def _compute_max_mean_gain(gains: FloatArray) -> float:
    return float((np.cumsum(gains[0]) / np.arange(1, gains.shape[1] + 1)).max(initial=0))


def _is_gaussian_mixture(gains: FloatArray, k: int) -> bool:
    """Return whether, for the values, each of k components gains and no further one does."""
    value_gains = gains[1]
    return bool(
        value_gains[: k - 1].min() > 2 * _MIN_GAIN
        and value_gains[k - 2] > HIGH_SHARPNESS * _MIN_GAIN
        and value_gains[k - 1 : k - 1 + LOOKAHEAD_COUNT].max() < _MIN_GAIN
    )


def count_large_components(gains: FloatArray, penalty: float) -> int:
    """Return 1 plus the number of components with a large gain in both models, as a lower bound on k."""
    common_gains = gains.min(axis=0)
    threshold = max(MIN_LARGE_GAIN, 1.5 * penalty, _MIN_RELATIVE_GAIN * common_gains.max(initial=0))
    return 1 + int(np.count_nonzero(common_gains > threshold))
