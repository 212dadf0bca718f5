"""Fitting of the scaler, which gives every input a comparable influence whatever its unit."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.preprocessing.column_roles import INPUT_ROLES, ColumnRoles
from kentroid.preprocessing.disclosure import MIN_GROUP_SIZE, estimate_median
from kentroid.preprocessing.encoder import CategoricalFeature, NumericFeature, PreprocessorState, apply_signed_log
from kentroid.preprocessing.vectors import has_embedding_scale
from kentroid.statistics.distribution import (
    Distribution,
    compute_distributions,
    compute_mean_and_std,
    compute_quantiles,
)
from kentroid.statistics.value_counts import count_categories, select_frequent_categories
from kentroid.table.batch import WeightFunction
from kentroid.table.strings import contains_contact_details

ONE_HOT_WEIGHT = math.sqrt(0.5)  # Rows of different levels are then at distance 1.
BINARY_STEP = math.sqrt(2)  # The root-mean-square distance between two random rows of a standardized column.
MAX_SKEWNESS = 2.0
_MIN_LOGNORMAL_SKEWNESS = 0.5
_LOGNORMAL_UNIT_FRACTION = 0.2  # of the median. Above its unit, `apply_signed_log` is nearly the logarithm.
_MIN_LOGNORMAL_VALUE_COUNT = 20
TAIL_FRACTION = 0.01
MAX_INPUT_VALUE = 1e290
MAX_RARE_VALUE_DISTANCE = 3.0  # If one value is the majority, the median scaled distance of the others is at most this.
_MIN_ROWS_FOR_TAILS = 20
_BOUND_STEP = 0.5  # The grid, in standard deviations, of a soft-clipping bound that few rows share.


@dataclass(frozen=True, slots=True, eq=False)
class FittedScaling:
    """The fitted state, with the statistics of the training rows from which it was computed."""

    state: PreprocessorState
    distributions: dict[str, Distribution]  # Of the numeric inputs.
    category_counts: dict[str, pl.DataFrame]  # `CategoryCounts.counts` of the categorical inputs.
    shared_unit_columns: list[str]  # The columns that are divided by one common scale.


def fit_scaling(
    column_roles: ColumnRoles, scale: str, weights: WeightFunction, reference_state: PreprocessorState | None = None
) -> FittedScaling:
    """Fit the features of the input columns on the rows with positive weight.

    A column that `reference_state` contains is log-transformed if and only if it is there.
    """
    table = column_roles.table
    distributions = _compute_input_distributions(column_roles, weights)
    reference_features = reference_state.numeric_features if reference_state else ()
    uses_log = {feature.name: feature.log_unit is not None for feature in reference_features}
    numeric_features = {
        name: _fit_numeric_feature(name, distribution, scale, uses_log.get(name))
        for name, distribution in distributions.items()
    }
    shared_unit_columns = _find_shared_unit_columns(distributions) if scale == "auto" else []
    if shared_unit_columns:
        stds = [distributions[name].std for name in shared_unit_columns]
        pooled_std = math.hypot(*stds) / math.sqrt(len(stds))
        for name in shared_unit_columns:
            numeric_features[name] = NumericFeature(name, center=distributions[name].mean, scale=pooled_std)
    for name, feature in numeric_features.items():
        kind = table.get_column(name).kind
        if kind in ("boolean", "date"):
            numeric_features[name] = replace(feature, kind=kind)

    counted_columns = count_categories(table, column_roles.get_columns("category"), weights)
    category_counts = {name: result.counts for name, result in counted_columns.items()}
    categorical_features = [_fit_categorical_feature(name, counts, scale) for name, counts in category_counts.items()]

    # Features are sorted by their data, so that the result does not depend on the order of the columns.
    numeric_names = sorted(numeric_features, key=lambda name: (_compute_fingerprint(distributions[name]), name))
    categorical_features.sort(key=lambda feature: (feature.levels, feature.name))
    input_names = tuple(column_roles.get_columns(*INPUT_ROLES))
    missing_values = column_roles.missing_values
    state = PreprocessorState(
        scale=scale,
        input_names=input_names,
        numeric_features=tuple(numeric_features[name] for name in numeric_names),
        categorical_features=tuple(categorical_features),
        missing_values={name: missing_values[name] for name in input_names if name in missing_values},
    )
    return FittedScaling(
        state=state,
        distributions=distributions,
        category_counts=category_counts,
        shared_unit_columns=shared_unit_columns,
    )


def fit_robust_scaling(name: str, distribution: Distribution, use_log: bool | None = None) -> NumericFeature:
    """Standardize a column by its winsorized mean and standard deviation, which its tails cannot inflate.

    If `use_log` is None, the column is log-transformed if it is non-negative and its skewness exceeds `MAX_SKEWNESS`.
    """
    minimum, maximum = distribution.value_range
    values = distribution.values
    counts = distribution.counts
    fractions = distribution.fractions
    is_lognormal = _is_lognormal(distribution)
    if use_log is None:
        use_log = is_lognormal or (minimum >= 0 and _compute_skewness(distribution) > MAX_SKEWNESS)
    log_unit = None
    if use_log and maximum > 0:
        is_positive = values > 0
        log_unit = estimate_median(values[is_positive], counts[is_positive], fractions[is_positive])
        log_unit *= _LOGNORMAL_UNIT_FRACTION if is_lognormal else 1
        values = apply_signed_log(values, log_unit)

    # With few rows, each tail is the single most extreme value.
    row_count = distribution.non_missing_count
    tail_fraction = max(TAIL_FRACTION, 1.5 / row_count) if row_count >= _MIN_ROWS_FOR_TAILS else 0.0
    low, high = compute_quantiles(values, fractions, [tail_fraction, 1 - tail_fraction])
    center, scale = compute_mean_and_std(np.clip(values, low, high), fractions)

    mode_index = np.argmax(fractions)
    if fractions[mode_index] > 0.5:
        distances = np.abs(values - values[mode_index])
        order = np.argsort(distances)
        order = order[order != mode_index]
        median_distance = estimate_median(distances[order], counts[order], fractions[order])
        scale = max(scale, median_distance / MAX_RARE_VALUE_DISTANCE)
    scale = scale or distribution.std

    def scale_bound(bound: float, round_outward: np.ufunc) -> float:
        scaled_bound = round(float(bound - center) / scale, 9)
        if counts[np.searchsorted(values, bound)] >= MIN_GROUP_SIZE:
            return scaled_bound
        return float(round_outward(scaled_bound / _BOUND_STEP) * _BOUND_STEP)

    return NumericFeature(
        name=name,
        log_unit=log_unit,
        center=center,
        scale=scale,
        low=scale_bound(low, np.floor),
        high=scale_bound(high, np.ceil),
    )


def select_levels(counts: pl.DataFrame) -> list[str]:
    """Return the levels of `CategoryCounts.counts` that are not pooled.

    Contact details and levels of fewer than `MIN_GROUP_SIZE` rows are pooled, unless that would leave no level.
    """
    frequent = select_frequent_categories(counts)
    shared = frequent.filter((frequent["row_count"] >= MIN_GROUP_SIZE) & ~contains_contact_details(frequent["level"]))
    return (frequent if shared.is_empty() else shared)["level"].to_list()


def _compute_input_distributions(column_roles: ColumnRoles, weights: WeightFunction) -> dict[str, Distribution]:
    """Return the weighted distribution of each numeric input, and reject values that would overflow in sums."""
    names = column_roles.get_columns("number")
    available = column_roles.distributions if weights is None else {}
    uncomputed_names = [name for name in names if name not in available]
    available = available | compute_distributions(column_roles.table, uncomputed_names, weights)
    distributions = {name: available[name] for name in names}
    for name, distribution in distributions.items():
        extreme_value = max(distribution.value_range, key=abs) if distribution.distinct_count else 0.0
        if abs(extreme_value) > MAX_INPUT_VALUE:
            raise InputError(
                t"Column {name!r} holds {extreme_value!r}, which is too large to sum. "
                t"If it marks a missing value, use {Parameter('missing', extreme_value)}. "
                t"Otherwise, rescale the column."
            )
    return distributions


def _fit_numeric_feature(name: str, distribution: Distribution, scale: str, use_log: bool | None) -> NumericFeature:
    if scale == "none":
        return NumericFeature(name)
    if distribution.distinct_count <= 1:
        return NumericFeature(name, center=distribution.mean, scale=abs(distribution.mean) or 1.0)
    if scale == "standard":
        return NumericFeature(name, center=distribution.mean, scale=distribution.std)
    minimum, maximum = distribution.value_range
    if scale == "minmax":
        return NumericFeature(name, center=minimum, scale=maximum - minimum)
    if distribution.distinct_count == 2:
        return _fit_binary_feature(name, distribution)
    return fit_robust_scaling(name, distribution, use_log)


def _fit_binary_feature(name: str, distribution: Distribution) -> NumericFeature:
    """Map the two values to 0 and `BINARY_STEP`. If few rows share one, their difference is rounded to one digit."""
    minimum, maximum = distribution.value_range
    difference = maximum - minimum
    if distribution.counts.min() < MIN_GROUP_SIZE:
        difference = float(f"{difference:.0e}")
        if distribution.counts[0] < distribution.counts[1]:
            minimum = maximum - difference
    return NumericFeature(name, center=minimum, scale=difference / BINARY_STEP, low=0.0, high=BINARY_STEP)


def _fit_categorical_feature(name: str, counts: pl.DataFrame, scale: str) -> CategoricalFeature:
    levels = tuple(select_levels(counts))
    return CategoricalFeature(
        name=name,
        levels=levels,
        pooled=len(levels) < counts.height or not levels,
        weight=ONE_HOT_WEIGHT if scale in ("auto", "standard") else 1.0,
    )


def _compute_skewness(distribution: Distribution, transform: np.ufunc = np.positive) -> float:
    """Return the skewness after winsorizing 0.1% at each end, so that one mistyped value cannot decide it."""
    low, high = compute_quantiles(distribution.values, distribution.fractions, [0.001, 0.999])
    values = transform(np.clip(distribution.values, low, high) if low < high else distribution.values)
    mean, std = compute_mean_and_std(values, distribution.fractions)
    z_scores = (values - mean) / (std or 1)
    return float(distribution.fractions @ (z_scores * z_scores * z_scores))  # `** 3` is much slower.


def _is_lognormal(distribution: Distribution) -> bool:
    """Return whether a continuous column is positive and right-skewed, and its logarithm is more symmetric."""
    if distribution.value_range[0] <= 0 or distribution.distinct_count < _MIN_LOGNORMAL_VALUE_COUNT:
        return False
    skewness = _compute_skewness(distribution)
    return (
        skewness > _MIN_LOGNORMAL_SKEWNESS
        and abs(_compute_skewness(distribution, np.log)) < skewness - _MIN_LOGNORMAL_SKEWNESS
    )


def _compute_fingerprint(distribution: Distribution) -> tuple[int, float]:
    """Return a sort key that distinguishes columns by their values, whatever their unit and name."""
    # An estimated distinct count can depend on the unit, whereas the number of bins does not.
    count = distribution.distinct_count if distribution.exact_mean is None else len(distribution.values)
    skewness = round(_compute_skewness(distribution), 6) if distribution.distinct_count > 1 else 0.0
    return count, skewness


def _find_shared_unit_columns(distributions: Mapping[str, Distribution]) -> list[str]:
    """Return the columns that have one unit, if nearly all are ratings, pixels or the components of an embedding."""
    non_binary = {name: distribution for name, distribution in distributions.items() if distribution.distinct_count > 2}
    if len(non_binary) < 4:
        return []

    # Ratings and pixels: many columns have exactly the same range, and nearly all lie within it.
    range_counts = Counter(distribution.value_range for distribution in non_binary.values())
    common_range = max(range_counts, key=lambda value_range: (range_counts[value_range], value_range))
    common_count = range_counts[common_range]
    contained_count = sum(_is_within(distribution, common_range) for distribution in non_binary.values())
    if common_count >= max(3, len(non_binary) / 3) and contained_count >= 0.8 * len(non_binary):
        # Among many columns, a pixel near the border of an image may have only two values.
        min_distinct_count = 2 if common_count >= 16 else 3
        return [
            name
            for name, distribution in distributions.items()
            if distribution.distinct_count >= min_distinct_count and _is_within(distribution, common_range)
        ]

    # Embeddings: many columns have both signs and similar standard deviations.
    stds = np.array([distribution.std for distribution in non_binary.values()])
    signed_count = sum(distribution.values[0] < 0 < distribution.values[-1] for distribution in non_binary.values())
    return list(non_binary) if has_embedding_scale(stds, signed_count) else []


def _is_within(distribution: Distribution, value_range: tuple[float, float]) -> bool:
    minimum, maximum = distribution.value_range
    return value_range[0] <= minimum and maximum <= value_range[1]
