"""The factor by which each feature is multiplied before distances are measured."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from kentroid.core.types import FloatArray
from kentroid.model_selection.mixture.variables import Variable

_MIN_FREQUENCY = 0.02  # Rarer levels get no additional weight.


def compute_feature_weights(X: FloatArray, variables: Sequence[Variable], is_used: NDArray[np.bool_]) -> FloatArray:
    """Return a weight for each feature of `X`: 0 unless its variable `is_used`, and 1 for a numeric variable.

    An indicator gets the geometric mean of 1 and its weight in correspondence analysis. Sharing a rare level is then
    more evidence of similarity than sharing a common one, but a rare level does not become a cluster.
    """
    weights = np.zeros(X.shape[1])
    for variable in compress(variables, is_used):
        weights[variable.feature_indices] = 1
        if variable.is_numeric:
            continue
        block = X[:, variable.feature_indices]
        steps = np.nanmax(block, axis=0) - np.nanmin(block, axis=0)
        steps[steps == 0] = steps.max()
        frequencies = np.nanmean(block - np.nanmin(block, axis=0), axis=0) / steps
        variances = frequencies * (1 - frequencies) if len(steps) == 1 else frequencies
        weights[variable.feature_indices] = (np.square(steps) * np.maximum(variances, _MIN_FREQUENCY)) ** -0.25
    return weights
