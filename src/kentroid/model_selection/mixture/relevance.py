"""Tests of which variables can carry groups, and of which repeat another variable.

Groups make the variables that separate them either multimodal or dependent on each other. A variable that is neither
is noise, and a category that is independent of all other variables is no evidence of groups.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kentroid.core.types import FloatArray, IntArray
from kentroid.model_selection.mixture.variables import Variable, encode_one_hot

_FAMILYWISE_ERROR_RATE = 0.01
_MIN_DUPLICATE_INFORMATION = 0.9  # the fraction of a category's entropy that its original explains
_MIN_CANDIDATE_INFORMATION = 0.3  # Pairs that share less are not examined for duplicates.
_MIN_DUPLICATE_CORRELATION = 0.99
_MAX_MISORDERED_FRACTION = 0.02  # of the rows, for a category that is a binned numeric variable
_MIN_PARTIAL_GAIN = 0.02
_RIDGE = 1e-3
_QUARTILE_COUNT = 4


class Screening(NamedTuple):
    is_dependent: NDArray[np.bool_]  # on a variable that is not a duplicate of it
    original_indices: IntArray  # the variable that each one repeats, or its own index


class _PairwiseTests(NamedTuple):
    """G-tests of independence, on the rows in which both variables are observed."""

    is_significant: NDArray[np.bool_]
    explained_fractions: FloatArray  # [i, j]: the mutual information divided by the entropy of i


def screen_variables(variables: Sequence[Variable], scores: FloatArray) -> Screening:
    """Test all pairs of `variables`. `scores` has a row for each, which for a numeric one holds its normal scores."""
    tests = _test_pairs([_discretize(variable, row) for variable, row in zip(variables, scores, strict=True)])
    # Distant groups alone can raise the correlation of the values to nearly 1, but not that of the ranks.
    correlations = _compute_correlations(np.array([_rank_values(variable.values) for variable in variables]))

    def is_duplicate(index: int, other_index: int) -> bool:
        variable = variables[index]
        if not variables[other_index].is_numeric:
            information = tests.explained_fractions[index, other_index]
            return not variable.is_numeric and information > _MIN_DUPLICATE_INFORMATION
        if variable.is_numeric:
            return abs(correlations[index, other_index]) > _MIN_DUPLICATE_CORRELATION
        return _is_binned(variable, scores[other_index])

    original_indices = np.arange(len(variables))
    is_original = np.ones(len(variables), bool)
    is_candidate = tests.is_significant & (tests.explained_fractions > _MIN_CANDIDATE_INFORMATION)
    # Of two equivalent variables, the one with more levels remains.
    for index in np.argsort([variable.level_count or np.inf for variable in variables], kind="stable"):
        for other_index in np.flatnonzero(is_candidate[index] & is_original).tolist():
            if is_duplicate(index, other_index):
                original_indices[original_indices == index] = other_index
                is_original[index] = False
                break
    return Screening(is_dependent=tests.is_significant[:, is_original].any(axis=1), original_indices=original_indices)


def find_associated_variables(
    variables: Sequence[Variable], scores: FloatArray, labels: IntArray, is_modeled: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return whether each variable helps to tell apart the groups of `labels`, which were fitted to `is_modeled`.

    Either its distribution differs between the groups, or it removes noise from other numeric variables.
    """
    indicators = [_discretize(variable, row) for variable, row in zip(variables, scores, strict=True)]
    group_indicators = encode_one_hot(labels, labels.max() + 1)
    is_associated = _test_pairs([*indicators, group_indicators]).is_significant[-1, :-1]

    # The partial Wilks test compares a variable's residual variance given the others, with and without the groups.
    indices = np.flatnonzero(is_modeled & [variable.is_numeric for variable in variables])
    values = np.nan_to_num(scores[indices])
    means = values @ group_indicators.T / group_indicators.sum(axis=1)
    precisions = [
        np.linalg.inv(residuals @ residuals.T + _RIDGE * len(labels) * np.eye(len(indices))).diagonal()
        for residuals in (values - means[:, labels], values - values.mean(axis=1, keepdims=True))
    ]
    threshold = compute_chi_square_quantile(len(group_indicators) - 1, _FAMILYWISE_ERROR_RATE / len(variables))
    is_associated[indices] |= np.log(precisions[0] / precisions[1]) > max(threshold / len(labels), _MIN_PARTIAL_GAIN)
    return is_associated


def _rank_values(values: FloatArray) -> FloatArray:
    """Return the mean rank of each value among its ties, or NaN for a missing value."""
    _, value_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.where(np.isnan(values), np.nan, (np.cumsum(counts) - counts / 2)[value_indices])


def _compute_correlations(rows: FloatArray) -> FloatArray:
    """Return the correlation of each pair of `rows`, over the positions at which neither is NaN."""
    is_observed = (~np.isnan(rows)).astype(np.float64)
    centered = np.nan_to_num(rows - np.nanmean(rows, axis=1, keepdims=True))
    squared_norms = np.square(centered) @ is_observed.T
    return centered @ centered.T / np.maximum(np.sqrt(squared_norms * squared_norms.T), 1e-300)


def compute_chi_square_quantile(degrees_of_freedom: FloatArray | int, tail_probability: float) -> FloatArray:
    """Return the upper quantile by the approximation of Wilson and Hilferty (1931)."""
    variance = 2 / (9 * np.maximum(degrees_of_freedom, 1))
    z_score = -NormalDist().inv_cdf(tail_probability)
    return np.maximum(degrees_of_freedom, 1) * (1 - variance + z_score * np.sqrt(variance)) ** 3


def _discretize(variable: Variable, scores: FloatArray) -> FloatArray:
    """Return the indicators of the levels, or of the quartiles of a numeric variable."""
    if not variable.is_numeric:
        return encode_one_hot(variable.values, variable.level_count)
    is_missing = np.isnan(scores)
    sorted_scores = np.sort(scores[~is_missing])
    quartiles = sorted_scores[np.arange(1, _QUARTILE_COUNT) * len(sorted_scores) // _QUARTILE_COUNT]
    return encode_one_hot(np.where(is_missing, -1, np.searchsorted(quartiles, scores, "right")), _QUARTILE_COUNT)


def _test_pairs(indicators: list[FloatArray]) -> _PairwiseTests:
    level_counts = np.array([len(block) for block in indicators])
    starts = np.cumsum(level_counts) - level_counts
    stacked = np.concatenate(indicators, dtype=np.float32)
    counts = (stacked @ stacked.T).astype(np.float64)  # the contingency tables of all pairs, as blocks
    margins = np.add.reduceat(counts, starts, axis=1)
    totals = np.add.reduceat(margins, starts, axis=0)

    def multiply_by_log(array: FloatArray) -> FloatArray:
        return array * np.log(np.maximum(array, 1))

    margin_terms = np.add.reduceat(multiply_by_log(margins), starts, axis=0)
    cell_terms = np.add.reduceat(np.add.reduceat(multiply_by_log(counts), starts, axis=0), starts, axis=1)
    entropies = multiply_by_log(totals) - margin_terms
    mutual_informations = cell_terms - margin_terms.T + entropies

    pair_count = max(1, len(indicators) * (len(indicators) - 1) // 2)
    degrees_of_freedom = np.outer(level_counts - 1, level_counts - 1)
    thresholds = compute_chi_square_quantile(degrees_of_freedom, _FAMILYWISE_ERROR_RATE / pair_count)
    is_significant = 2 * mutual_informations > thresholds
    np.fill_diagonal(is_significant, False)
    return _PairwiseTests(
        is_significant=is_significant, explained_fractions=mutual_informations / np.maximum(entropies, 1e-9)
    )


def _is_binned(category: Variable, scores: FloatArray) -> bool:
    """Return whether each level of `category` is an interval of `scores`."""
    is_observed = ~np.isnan(category.values + scores)
    sorted_codes = category.values[is_observed][np.argsort(scores[is_observed], kind="stable")]
    change_count = np.count_nonzero(np.diff(sorted_codes))
    return bool(change_count < category.level_count + _MAX_MISORDERED_FRACTION * len(sorted_codes))
