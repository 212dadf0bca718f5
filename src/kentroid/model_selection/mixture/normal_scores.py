"""Unimodal normal scores: a monotone transform that makes every unimodal distribution normal, and preserves gaps.

Ordinary normal scores are the normal quantiles of the ranks, which erase the gaps between groups. Here, each density
valley is first filled up to the smallest unimodal density above the observed one, and the filling counts in the ranks.
Skew, heavy tails and ties then give a mixture model no reason to add components.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from kentroid.core.types import FloatArray, IntArray

_MIN_BIN_COUNT = 4
_MAX_BIN_COUNT = 24
_MIN_TAIL_BIN_SIZE = 8
_MIN_VALLEY_DEPTH = 1.3  # the ratio of the lower of the surrounding peaks to the density in the valley
_VALLEY_Z_SCORE = 2.2  # of the confidence interval of each bin's density
_POINT_MASS_RATIO = 4  # A value is a point mass if it is this many times as frequent as both adjacent values.

# Interpolating this table avoids the import of SciPy.
_NORMAL_QUANTILES = np.linspace(-5, 5, 501)
_NORMAL_PROBABILITIES = np.array([NormalDist().cdf(quantile) for quantile in _NORMAL_QUANTILES])


class NormalScores(NamedTuple):
    """Both arrays are standardized, and have NaN for missing values."""

    scores: FloatArray
    dithered_values: FloatArray
    is_multimodal: bool  # whether there is a significant density valley


def compute_normal_scores(values: FloatArray, rng: np.random.Generator) -> NormalScores:
    """Transform `values`, which have at least two distinct values and NaN for missing ones."""
    is_observed = ~np.isnan(values)
    distinct_values, value_indices, counts = np.unique(values[is_observed], return_inverse=True, return_counts=True)
    row_count = len(value_indices)

    # Ties are spread over the distance to the nearest other value, so that the steps of a rating are not gaps.
    steps = np.diff(distinct_values)
    widths = np.minimum(np.append(steps[0], steps), np.append(steps, steps[-1])) * (counts > 1)
    dithered = distinct_values[value_indices] + widths[value_indices] * (rng.random(row_count) - 0.5)
    order = np.argsort(dithered, kind="stable")
    sorted_values = dithered[order]

    # A point mass, such as the zeros of an amount or a cap, would put a valley beside itself.
    padded_counts = np.pad(counts, 1)
    max_counts = _POINT_MASS_RATIO * np.maximum(padded_counts[:-2], padded_counts[2:])
    is_counted = rng.random(row_count) * counts[value_indices] < max_counts[value_indices]
    edges, filled_counts, is_multimodal = _fill_valleys(sorted_values[is_counted[order]])

    ranks = np.arange(row_count) + 0.5 + np.interp(sorted_values, edges, filled_counts)
    scores = np.empty(row_count)
    scores[order] = np.interp(ranks / (ranks[-1] + 0.5), _NORMAL_PROBABILITIES, _NORMAL_QUANTILES)

    standardized = np.full((2, len(values)), np.nan)
    standardized[:, is_observed] = [(array - array.mean()) / array.std() for array in (scores, dithered)]
    return NormalScores(scores=standardized[0], dithered_values=standardized[1], is_multimodal=is_multimodal)


def _fill_valleys(sorted_values: FloatArray) -> tuple[FloatArray, FloatArray, bool]:
    """Return bin edges, the number of rows that the filling adds below each, and whether a valley is significant."""
    edge_ranks = _select_edge_ranks(len(sorted_values))
    edges = sorted_values[edge_ranks]
    bin_sizes = np.diff(edge_ranks)
    densities = bin_sizes / np.maximum(np.diff(edges), 1e-12)
    filled_counts = bin_sizes * (_compute_unimodal_envelope(densities) / densities - 1)
    margins = np.exp(_VALLEY_Z_SCORE / np.sqrt(bin_sizes))
    is_valley = _compute_unimodal_envelope(densities / margins) > _MIN_VALLEY_DEPTH * densities * margins
    return edges, np.append(0, np.cumsum(filled_counts)), bool(is_valley.any())


def _select_edge_ranks(row_count: int) -> IntArray:
    """Return the edges of equal-frequency bins. The outer ones are halved repeatedly, to resolve small far groups."""
    bin_count = int(np.clip(np.sqrt(row_count) / 1.5, _MIN_BIN_COUNT, _MAX_BIN_COUNT))
    ranks = np.linspace(0, row_count - 1, bin_count + 1)
    tail_ranks = ranks[1] / 2.0 ** np.arange(1, 10)
    tail_ranks = tail_ranks[tail_ranks >= _MIN_TAIL_BIN_SIZE]
    return np.unique(np.concatenate([ranks, tail_ranks, ranks[-1] - tail_ranks]).round().astype(np.int64))


def _compute_unimodal_envelope(densities: FloatArray) -> FloatArray:
    return np.minimum(np.maximum.accumulate(densities), np.maximum.accumulate(densities[::-1])[::-1])
