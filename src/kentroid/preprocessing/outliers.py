"""Detection of likely data errors: a few values that a wide gap separates from the rest of their column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from kentroid.core.formatting import format_count, format_number, format_row_numbers
from kentroid.preprocessing.scaling import fit_robust_scaling
from kentroid.statistics.distribution import Distribution
from kentroid.table.batch import Batch
from kentroid.table.table import RowMatches, Table

MIN_GAP = 3.0  # In the units of `fit_robust_scaling`.
MAX_OUTLIER_FRACTION = 0.005
_MIN_DISTINCT_COUNT = 10
_MIN_ROW_COUNT = 20


@dataclass(frozen=True, slots=True)
class Outlier:
    """The outlying values at one end of a column. The field names are keys of the JSON output.

    Attributes
    ----------
    column : str
        The column's name.
    count : int
        The number of rows with such a value.
    rows : tuple of int
        The zero-based indices of the first few of these rows.
    message : str
        A sentence that describes them.
    """

    column: str
    count: int
    rows: tuple[int, ...]
    message: str


class _Gap(NamedTuple):
    """The two adjacent values of a column that separate its outliers from its other values."""

    column: str
    nearest_outlier: float
    nearest_inlier: float

    @property
    def is_upper(self) -> bool:
        return self.nearest_outlier > self.nearest_inlier


def find_outliers(table: Table, distributions: Mapping[str, Distribution]) -> list[Outlier]:
    """Return the outliers at each end of the columns that `distributions` describes."""
    gaps = [gap for name, distribution in distributions.items() for gap in _find_gaps(name, distribution)]
    if not gaps:
        return []
    column_names = list(dict.fromkeys(gap.column for gap in gaps))
    matches = table.find_rows_for_each(partial(_flag_outliers, gaps), column_names)
    return [
        _describe_outlier(gap, rows, table.get_column(gap.column).kind) for gap, rows in zip(gaps, matches, strict=True)
    ]


def _find_gaps(name: str, distribution: Distribution) -> list[_Gap]:
    """Return the innermost wide gap at each end that has at most `MAX_OUTLIER_FRACTION` of the rows beyond it."""
    values = distribution.values
    row_count = distribution.non_missing_count
    if distribution.distinct_count < _MIN_DISTINCT_COUNT or row_count < _MIN_ROW_COUNT:
        return []
    with np.errstate(over="ignore", invalid="ignore"):  # A gap that overflows to infinity still exceeds `MIN_GAP`.
        scaled_values = fit_robust_scaling(name, distribution).scale_values(values)
        gap_indices = np.flatnonzero(np.diff(scaled_values) > MIN_GAP)
    cumulative_counts = np.cumsum(distribution.counts)
    max_outlier_count = max(1, MAX_OUTLIER_FRACTION * row_count)
    lower_gaps = [
        _Gap(name, nearest_outlier=values[index], nearest_inlier=values[index + 1])
        for index in gap_indices
        if cumulative_counts[index] <= max_outlier_count
    ]
    upper_gaps = [
        _Gap(name, nearest_outlier=values[index + 1], nearest_inlier=values[index])
        for index in gap_indices
        if row_count - cumulative_counts[index] <= max_outlier_count
    ]
    return lower_gaps[-1:] + upper_gaps[:1]


def _flag_outliers(gaps: Sequence[_Gap], batch: Batch) -> Iterator[np.ndarray]:
    for gap in gaps:
        values = batch.get_floats(gap.column)
        yield values >= gap.nearest_outlier if gap.is_upper else values <= gap.nearest_outlier


def _describe_outlier(gap: _Gap, rows: RowMatches, kind: str) -> Outlier:
    outlier_text = format_number(gap.nearest_outlier, kind)
    row_numbers = format_row_numbers(rows.row_indices)
    if rows.row_count == 1:
        occurrence = f"{outlier_text} in row {row_numbers}"
    else:
        direction = "or more" if gap.is_upper else "or less"
        occurrence = f"{outlier_text} {direction} in {format_count(rows.row_count, 'row')} ({row_numbers})"
    bound = "at most" if gap.is_upper else "at least"
    message = f"{gap.column} is {occurrence}, and otherwise {bound} {format_number(gap.nearest_inlier, kind)}."
    return Outlier(column=gap.column, count=rows.row_count, rows=tuple(rows.row_indices), message=message)
