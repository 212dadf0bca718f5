"""Verification of rows that claim to be a statistic of the other rows, such as their average."""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np

from kentroid.core.types import FloatArray
from kentroid.io.layout.row_sums import compute_last_digit_units

type Statistic = Literal["total", "mean", "median", "min", "max", "count", "std", "unlabeled"]

STATISTIC_PATTERNS: dict[Statistic, str] = {
    "mean": "(overall )?(average|avg|mean)|mittelwert|durchschnitt|moyenne|promedio|среднее|平均",
    "median": "median",
    "min": "min|minimum",
    "max": "max|maximum",
    "count": "count",
    "std": r"std|stdev|std\.? dev\.?|standard deviation",
}
_RELATIVE_TOLERANCE = 1e-6
_MAX_INCOMPLETE_SUM_ERROR = 0.02
_MIN_EXCERPT_ROW_COUNT = 10
_MAX_WEIGHTED_MEAN_Z_SCORE = 0.3
_MAX_WEIGHTED_MEAN_ERROR = 0.1
_MIN_WEIGHTED_MEAN_COUNT = 3
_MAX_COINCIDENCE_PROBABILITY = 1e-4


def parse_statistic(label: str) -> Statistic | None:
    """Return the statistic that a label such as "Average:" names."""
    label = label.lower().rstrip(": ")
    return next((name for name, pattern in STATISTIC_PATTERNS.items() if re.fullmatch(pattern, label)), None)


def is_statistic_of(blocks: Iterable[FloatArray], row: FloatArray, statistic: Statistic) -> bool:
    """Return whether `row` is the `statistic` of the rows in `blocks`, which are iterated once. NaN is missing."""
    tolerances = np.minimum(compute_last_digit_units(row), 1) / 2 + _RELATIVE_TOLERANCE * np.abs(row)
    accumulators = np.zeros((5, len(row)))
    for block in blocks:
        deviations = block - row
        terms = [~np.isnan(deviations), deviations < -tolerances, deviations > tolerances, deviations, deviations**2]
        accumulators += [np.nansum(term, axis=0) for term in terms]
    is_compared = accumulators[0] >= 2
    if not is_compared.any():
        return False
    counts, below_counts, above_counts, deviation_sums, deviation_squares = accumulators[:, is_compared]
    row = row[is_compared]
    tolerances = tolerances[is_compared]
    mean_errors = np.abs(deviation_sums / counts)
    standard_deviations = np.sqrt(np.maximum(deviation_squares - counts * mean_errors**2, 0) / (counts - 1))
    is_mean = mean_errors <= tolerances

    match statistic:
        case "mean":
            return bool(is_mean.mean() > 0.5)
        case "median":
            return bool((2 * np.maximum(below_counts, above_counts) <= counts).all())
        case "min" | "max":
            outer_counts = below_counts if statistic == "min" else above_counts
            return bool(((outer_counts == 0) & (below_counts + above_counts < counts)).all())
        case "count":
            return bool((row == counts).all())
        case "std":
            return bool((np.abs(row - standard_deviations) <= tolerances + standard_deviations / counts).all())
        case "unlabeled":
            probability = np.prod(2 * tolerances / np.maximum(standard_deviations, 2 * tolerances))
            return bool(is_mean.all() and probability <= _MAX_COINCIDENCE_PROBABILITY)
        case "total":
            sums = deviation_sums + counts * row
            exceeds_all_rows = below_counts == counts
            is_near_sum = np.abs(row - sums) <= _MAX_INCOMPLETE_SUM_ERROR * sums
            # The table can be an excerpt, such as the ten largest, or have suppressed cells.
            is_excerpt = (row >= sums) & (sums > 0) & (counts >= _MIN_EXCERPT_ROW_COUNT)
            # The total of a table of rates is a mean with unknown weights.
            is_near_mean = mean_errors < np.minimum(
                _MAX_WEIGHTED_MEAN_Z_SCORE * standard_deviations, _MAX_WEIGHTED_MEAN_ERROR * np.abs(row)
            )
            return bool(
                (exceeds_all_rows & (is_near_sum | is_excerpt)).mean() >= 0.5
                or (len(row) >= _MIN_WEIGHTED_MEAN_COUNT and is_near_mean.all())
            )
