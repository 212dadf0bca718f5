"""The statistical variables behind a matrix of features. A set of one-hot features or dummy columns is one variable."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kentroid.core.types import FloatArray, IntArray

# Two flags are dummies of one category only if independent flags would have coincided in this many rows.
_MIN_EXPECTED_COINCIDENCE_COUNT = 5


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Variable:
    """A variable that is not constant."""

    values: FloatArray  # numbers, or level indices from 0; NaN if missing
    level_count: int  # 0 for a numeric variable
    feature_indices: list[int]

    @property
    def is_numeric(self) -> bool:
        return not self.level_count


def extract_variables(X: FloatArray, column_features: Sequence[range]) -> list[Variable]:
    """Decode `X`, which has NaN for missing values. `column_features` has the feature indices of each column."""
    variables = []
    flags = []
    for features in column_features:
        block = X[:, features.start : features.stop]
        values = block[:, 0] if len(features) == 1 else np.where(np.isnan(block[:, 0]), np.nan, block.argmax(axis=1))
        distinct_count = len(np.unique(values[~np.isnan(values)]))
        if distinct_count < 2:
            continue
        if len(features) > 1:
            variables.append(_create_categorical(values, list(features)))
        elif distinct_count == 2:
            flags.append(_create_categorical(values, list(features)))
        else:
            variables.append(Variable(values=values, level_count=0, feature_indices=list(features)))
    return variables + _combine_dummies(flags)


def encode_one_hot(codes: FloatArray | IntArray, level_count: int) -> FloatArray:
    """Return indicators of shape (level_count, n), which are all 0 for a missing value."""
    return (codes == np.arange(level_count)[:, None]).astype(np.float64)


def _create_categorical(values: FloatArray, feature_indices: list[int]) -> Variable:
    is_missing = np.isnan(values)
    levels = np.unique(values[~is_missing])
    codes = np.where(is_missing, np.nan, np.searchsorted(levels, values))
    return Variable(values=codes, level_count=len(levels), feature_indices=feature_indices)


def _combine_dummies(flags: list[Variable]) -> list[Variable]:
    """Replace each set of mutually exclusive flags by one category, whose first level is "none of them"."""
    if not flags:
        return []
    indicators = np.array([flag.values == 1 for flag in flags], np.float64)
    is_observed = np.array([~np.isnan(flag.values) for flag in flags], np.float64)
    coincidences = indicators @ indicators.T
    set_counts = indicators @ is_observed.T  # [i, j]: the rows in which i is set and j is observed
    expected = set_counts * set_counts.T / np.maximum(is_observed @ is_observed.T, 1)

    variables = []
    remaining = np.argsort(-coincidences.diagonal(), kind="stable").tolist()
    while remaining:
        members = remaining[:1]
        for index in remaining[1:]:
            is_exclusive = not coincidences[index, members].any()
            # A rare flag cannot be tested, but it belongs to the category if it is set only where no member is.
            is_significant = len(members) > 1 or expected[index, members].sum() >= _MIN_EXPECTED_COINCIDENCE_COUNT
            if is_exclusive and is_significant:
                members.append(index)
        remaining = [index for index in remaining if index not in members]
        codes = np.arange(1, len(members) + 1) @ indicators[members]
        codes[(codes == 0) & ~is_observed[members].all(axis=0)] = np.nan
        variables.append(_create_categorical(codes, [flags[index].feature_indices[0] for index in members]))
    return variables
