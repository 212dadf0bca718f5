"""Projection pursuit for the best two-way split of a cluster.

k-means splits along the direction of most variance, which slices stretched groups. The candidate directions here also
include those with the lightest tails after whitening, and the best are refined by linear discriminant analysis.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kentroid.core.types import FloatArray

_MAX_ROW_COUNT = 400
_MIN_SIDE_FRACTION = 0.04
_EIGENVECTOR_COUNT = 3
_REFINED_COUNT = 4
_REFINEMENT_COUNT = 2
_UNIMODAL_SCORE = -0.25  # about the score of the best split of a normal distribution


class Split(NamedTuple):
    gain: float  # an estimate of the increase in the total log-likelihood, for ranking
    is_moved: NDArray[np.bool_]


def find_split(points: FloatArray, numeric_count: int) -> Split:
    """Split `points`, which are in random order and whose first `numeric_count` features are numeric."""
    sample = points[:_MAX_ROW_COUNT]
    mean = sample.mean(axis=0)
    sample = sample - mean
    covariance = sample.T @ sample / len(sample)
    candidates = []
    if numeric_count < len(mean):
        candidates.append(_compute_leading_directions(sample, covariance))
    if numeric_count:
        variances, axes = np.linalg.eigh(covariance[:numeric_count, :numeric_count])
        whitening = np.zeros((len(mean), numeric_count))
        whitening[:numeric_count] = axes / np.sqrt(variances + 1e-3)
        whitened = sample @ whitening
        _, kurtosis_axes = np.linalg.eigh((whitened.T * np.square(whitened).sum(axis=1)) @ whitened)
        candidates += [
            np.eye(len(mean), numeric_count),
            whitening @ axes.T,
            whitening @ kurtosis_axes[:, :_EIGENVECTOR_COUNT],
            whitening[:, -_EIGENVECTOR_COUNT:],
        ]
    directions = np.concatenate(candidates, axis=1).T
    scores, thresholds = _score_directions(directions @ sample.T)

    for _ in range(_REFINEMENT_COUNT if numeric_count > 1 else 0):
        best = np.argsort(-scores, kind="stable")[:_REFINED_COUNT]
        is_above = directions[best] @ sample.T > thresholds[best, None]
        directions = np.concatenate([directions[best[:1]], is_above @ whitened @ whitening.T / len(sample)])
        scores, thresholds = _score_directions(directions @ sample.T)
    best_index = scores.argmax()
    return Split(
        gain=float(scores[best_index] - _UNIMODAL_SCORE) * len(points),
        is_moved=(points - mean) @ directions[best_index] > thresholds[best_index],
    )


def _compute_leading_directions(sample: FloatArray, covariance: FloatArray) -> FloatArray:
    """Approximate the leading principal axes by power iteration, which is much faster than a full decomposition."""
    directions = sample[:_EIGENVECTOR_COUNT].T
    for _ in range(8):
        directions = covariance @ directions
        directions /= np.linalg.norm(directions, axis=0) + 1e-30
    return directions


def _score_directions(projections: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the best threshold for each row of centered `projections`, and its classification log-likelihood gain."""
    row_count = projections.shape[1]
    sorted_projections = np.sort(projections, axis=1)
    min_size = max(1, int(_MIN_SIDE_FRACTION * row_count))
    sizes = np.arange(min_size, row_count - min_size + 1, 1 + row_count // 100)
    fractions = sizes / row_count
    sums = np.cumsum(sorted_projections, axis=1)[:, sizes - 1]
    total_squares = np.square(projections).sum(axis=1, keepdims=True) + 1e-9
    explained = np.square(sums) / (sizes * (1 - fractions)) / total_squares
    scores = fractions * np.log(fractions) + (1 - fractions) * np.log(1 - fractions) - 0.5 * np.log(1.01 - explained)
    best_sizes = sizes[scores.argmax(axis=1)]
    rows = np.arange(len(projections))
    return scores.max(axis=1), (sorted_projections[rows, best_sizes - 1] + sorted_projections[rows, best_sizes]) / 2
