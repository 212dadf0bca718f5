"""Column means and category frequencies per cluster, in the original units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from kentroid.core.formatting import format_number, format_percent
from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.preprocessing.column_roles import ColumnRoles
from kentroid.preprocessing.encoder import OTHER_LEVEL
from kentroid.preprocessing.scaling import select_levels
from kentroid.runtime.threads import parallel_map
from kentroid.segmentation.labeling import Labeling
from kentroid.statistics.value_counts import count_categories
from kentroid.table.batch import Batch, BatchFunction, WeightFunction
from kentroid.table.categories import MISSING_CODE

# A "flag" is a Boolean or 0/1 column, and a "level" is one category of a categorical column.
type SummaryKind = Literal["number", "flag", "date", "level"]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ColumnSummary:
    """The mean of a column, or the frequency of one of its levels, over the non-missing values. NaN without any."""

    column: str
    kind: SummaryKind
    level: str | None = None
    by_cluster: FloatArray  # shape (k,)
    overall: float
    row_counts: IntArray | None = None  # by cluster, the rows that have a value; only for a numeric column

    @property
    def title(self) -> str:
        return self.column if self.level is None else f"{self.column}={self.level}"

    def format_values(self) -> list[str]:
        """Format the value of each cluster and then the overall value, with enough digits to distinguish them."""
        values = np.append(self.by_cluster, self.overall)
        if self.kind in ("level", "flag"):
            return [format_percent(value) for value in values]
        magnitude = np.abs(np.nan_to_num(values)).max()
        value_range = np.ptp(np.nan_to_num(values, nan=self.overall))
        digits = 3
        if value_range > 1e-9 * magnitude:
            digits = int(np.clip(np.ceil(np.log10(magnitude / value_range)) + 1, 3, 9))
        if self.kind != "number" or not 0.01 <= magnitude < 1e15:
            return [format_number(value, self.kind, digits) for value in values]
        # All values have the same number of decimals, so that they align.
        decimals = max(0, digits - 1 - int(np.floor(np.log10(magnitude))))
        is_year = 1800 <= magnitude - value_range <= magnitude <= 2200
        separator = "" if is_year else ","
        return ["-" if np.isnan(value) else f"{value:z{separator}.{decimals}f}" for value in values]


def summarize_columns(column_roles: ColumnRoles, names: Sequence[str], labeling: Labeling) -> list[ColumnSummary]:
    """Return one summary per numeric column and one per level of a categorical column. Unassigned rows are skipped."""
    if not names:
        return []
    table = column_roles.table
    categorical_names = [
        name for name in names if table.get_column(name).kind == "text" or name in column_roles.categorical_columns
    ]
    levels = {
        name: select_levels(category_counts.counts)
        for name, category_counts in count_categories(table, categorical_names, labeling.weights).items()
    }

    sum_batch = partial(_sum_batch_columns, names, levels, labeling.get_labels, labeling.k, labeling.weights)
    batch_results = table.map_batches(sum_batch, names)
    totals = next(batch_results)
    for batch_totals in batch_results:
        totals = [total + batch_total for total, batch_total in zip(totals, batch_totals, strict=True)]

    summaries = []
    for name, total in zip(names, totals, strict=True):
        if name in levels:
            summaries += _summarize_levels(name, levels[name], total)
        else:
            summaries.append(_summarize_numbers(name, table.get_column(name).kind, total))
    return summaries


def _summarize_levels(name: str, levels: list[str], level_weights: FloatArray) -> list[ColumnSummary]:
    if level_weights[-1].any():
        levels = [*levels, OTHER_LEVEL]
    cluster_weights = level_weights.sum(axis=0)
    return [
        _create_summary(name, "level", level_weights[index], cluster_weights, level)
        for index, level in enumerate(levels)
    ]


def _summarize_numbers(name: str, column_kind: str, total: FloatArray) -> ColumnSummary:
    sums, cluster_weights, row_counts = total[:3]
    has_zero, has_one, has_other = total[3:, 0]
    is_flag = column_kind == "boolean" or (has_zero and has_one and not has_other)
    kind: SummaryKind = "date" if column_kind == "date" else "flag" if is_flag else "number"
    return replace(_create_summary(name, kind, sums, cluster_weights), row_counts=row_counts.astype(np.int64))


def _create_summary(
    name: str, kind: SummaryKind, sums: FloatArray, cluster_weights: FloatArray, level: str | None = None
) -> ColumnSummary:
    with np.errstate(invalid="ignore"):
        means = sums / cluster_weights
        overall_mean = float(sums.sum() / cluster_weights.sum())
    return ColumnSummary(column=name, kind=kind, level=level, by_cluster=means, overall=overall_mean)


def _sum_batch_columns(
    names: Sequence[str],
    levels: dict[str, list[str]],
    get_labels: BatchFunction[Labels],
    k: int,
    weights: WeightFunction,
    batch: Batch,
) -> list[np.ndarray]:
    """Return an array of additive statistics for each column, with the clusters on its last axis.

    For a categorical column, the rows are the weight of each level and then of all other values. For a numeric column,
    they are the weighted sum, its weight, its row count, and three indicators: whether 0, 1 and any other value occur.
    """
    labels = get_labels(batch)
    bin_count = k + 1  # The last bin collects the rows that are skipped.
    bins = np.where(labels < 0, k, labels).astype(np.intp)
    row_weights = None if weights is None else weights(batch)
    cluster_weights = np.bincount(bins, row_weights, bin_count)[:k]
    cluster_counts = np.bincount(bins, minlength=bin_count)[:k]

    def sum_levels(name: str) -> np.ndarray:
        codes = batch.get_categories(name).recode(levels[name]).astype(np.intp) - MISSING_CODE
        code_count = len(levels[name]) + 2  # missing, each level, other
        level_weights = np.bincount(codes * bin_count + bins, row_weights, code_count * bin_count)
        return level_weights.reshape(code_count, bin_count)[1:, :k]

    def sum_numbers(name: str) -> np.ndarray:
        values = batch.get_floats(name)
        is_missing = np.isnan(values)
        observed_bins = bins
        observed_weights = cluster_weights
        observed_counts = cluster_counts
        if is_missing.any():
            observed_bins = np.where(is_missing, k, bins)
            observed_weights = np.bincount(observed_bins, row_weights, bin_count)[:k]
            observed_counts = cluster_counts - np.bincount(bins[is_missing], minlength=bin_count)[:k]
        sums = np.bincount(observed_bins, values if row_weights is None else values * row_weights, bin_count)[:k]
        is_zero = values == 0
        is_one = values == 1
        indicators = (is_zero.any(), is_one.any(), not (is_zero | is_one | is_missing).all())
        return np.array([sums, observed_weights, observed_counts, *(np.full(k, indicator) for indicator in indicators)])

    def sum_column(name: str) -> np.ndarray:
        return sum_levels(name) if name in levels else sum_numbers(name)

    return parallel_map(sum_column, names, batch.row_count * len(names))
