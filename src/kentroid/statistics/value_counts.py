"""Category counts, merged over the batches of a table.

Counts are exact for a small table, and for up to `MAX_TRACKED_COUNT` distinct values in a large one. Beyond that, the
values with the smallest hashes are kept as a uniform sample of the distinct values, which also estimates their number
(the k-minimum-values sketch of Bar-Yossef et al., 2002), and a second pass counts the frequent values exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import polars as pl

from kentroid.table.batch import Batch, WeightFunction
from kentroid.table.categories import format_category_names
from kentroid.table.strings import copy_strings
from kentroid.table.table import Table

MAX_CATEGORY_COUNT = 24
MIN_CATEGORY_FRACTION = 0.01
MAX_TRACKED_COUNT = 4096
# Both thresholds leave a margin below `MIN_CATEGORY_FRACTION`, so rounding cannot exclude a frequent value.
_CANDIDATE_FRACTION = MIN_CATEGORY_FRACTION / 2
_REPORTED_FRACTION = 0.75 * MIN_CATEGORY_FRACTION


@dataclass(frozen=True, slots=True, eq=False)
class CategoryCounts:
    """The categories of one column.

    Attributes
    ----------
    counts : polars.DataFrame
        Each `level` with its `row_count` and `fraction` of the weight, most frequent first, over the rows with
        positive weight. If only the frequent values were counted, a last row with a null `level` holds the others.
    names : polars.Series
        All distinct values, or a uniform sample of them, as strings in ascending order of value.
    distinct_count : int
        The number of distinct values, which is an estimate if `names` is a sample.
    """

    counts: pl.DataFrame
    names: pl.Series
    distinct_count: int


class _PartialCounts(NamedTuple):
    """The mergeable counts of some batches of one column."""

    tracked: pl.DataFrame  # As `_count_values` returns: all values, or those with the smallest hashes.
    candidates: pl.Series  # The values that are frequent in some batch. These include all frequent values of the table.


def count_categories(table: Table, names: Sequence[str], weights: WeightFunction = None) -> dict[str, CategoryCounts]:
    """Count the categories of the columns `names`, which may be of any kind. The table caches the results."""
    cache = table.statistics_cache
    uncounted_names = [name for name in names if (CategoryCounts, name, weights) not in cache]
    if uncounted_names:
        for name, counts in _count_columns(table, uncounted_names, weights).items():
            cache[CategoryCounts, name, weights] = counts
    return {name: cache[CategoryCounts, name, weights] for name in names}


def select_frequent_categories(counts: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `CategoryCounts.counts` that get a one-hot feature. The other categories are pooled."""
    frequent = counts.head(MAX_CATEGORY_COUNT).filter(pl.col("fraction") >= MIN_CATEGORY_FRACTION)
    if counts["row_count"].sum() <= MAX_CATEGORY_COUNT:
        return frequent
    # Except in a tiny table, a category of one row only identifies that row.
    return frequent.filter(pl.col("row_count") > 1)


def _count_columns(table: Table, names: list[str], weights: WeightFunction) -> dict[str, CategoryCounts]:
    if not table.is_large:  # With one batch that stays loaded, the counts need no size bound.
        batch = table.to_batch()
        return {name: _build_exact_counts(_count_values(batch, name, weights)) for name in names}

    merged: dict[str, _PartialCounts] = {}
    for batch_counts in table.map_batches(partial(_count_batch, names, weights), names):
        for name, counts in batch_counts.items():
            merged[name] = _merge_partial_counts(merged[name], counts) if name in merged else counts

    candidates = {name: counts.candidates for name, counts in merged.items() if len(counts.tracked) > MAX_TRACKED_COUNT}
    recounted: dict[str, pl.DataFrame] = {}
    if candidates:
        for batch_recounts in table.map_batches(partial(_recount_batch, candidates, weights), list(candidates)):
            for name, recount in batch_recounts.items():
                recounted[name] = _add_counts(recounted[name], recount) if name in recounted else recount

    return {
        name: _build_estimated_counts(recounted[name], counts.tracked["value"])
        if name in recounted
        else _build_exact_counts(counts.tracked)
        for name, counts in merged.items()
    }


def _count_values(batch: Batch, name: str, weights: WeightFunction) -> pl.DataFrame:
    """Return each non-null `value` with its `row_count` among rows of positive weight, and its total `weight`."""
    values = batch.get_column(name).values
    if weights is None:
        counts = values.alias("value").drop_nulls().value_counts(name="row_count")
        row_counts = counts["row_count"]
        return pl.DataFrame(
            {"value": counts["value"], "row_count": row_counts.cast(pl.Int64), "weight": row_counts.cast(pl.Float64)}
        )
    rows = pl.DataFrame({"value": values, "weight": weights(batch)})
    row_count = (pl.col("weight") > 0).sum().cast(pl.Int64).alias("row_count")
    return rows.group_by("value").agg(row_count, pl.col("weight").sum()).drop_nulls()


def _add_counts(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([first, second]).group_by("value").sum()


def _keep_smallest_hashes(counts: pl.DataFrame) -> pl.DataFrame:
    """Keep at most `MAX_TRACKED_COUNT + 1` values. The extra one shows that the limit was exceeded."""
    if counts.height <= MAX_TRACKED_COUNT:
        return counts
    return counts.bottom_k(MAX_TRACKED_COUNT + 1, by=pl.col("value").hash())


def _detach_values(counts: pl.DataFrame) -> pl.DataFrame:
    """Copy the `value` column, so that the counts do not keep their batch in memory."""
    return counts.with_columns(copy_strings(counts["value"]))


def _count_batch(names: list[str], weights: WeightFunction, batch: Batch) -> dict[str, _PartialCounts]:
    batch_counts = {}
    for name in names:
        counts = _count_values(batch, name, weights)
        tracked = _keep_smallest_hashes(counts)
        is_candidate = counts["weight"] > _CANDIDATE_FRACTION * float(counts["weight"].sum())
        batch_counts[name] = _PartialCounts(
            tracked=_detach_values(tracked), candidates=copy_strings(counts["value"].filter(is_candidate))
        )
    return batch_counts


def _merge_partial_counts(first: _PartialCounts, second: _PartialCounts) -> _PartialCounts:
    return _PartialCounts(
        tracked=_keep_smallest_hashes(_add_counts(first.tracked, second.tracked)),
        candidates=pl.concat([first.candidates, second.candidates]).unique(),
    )


def _recount_batch(candidates: dict[str, pl.Series], weights: WeightFunction, batch: Batch) -> dict[str, pl.DataFrame]:
    """Count the `candidates` of each column, and all other values together under a null `value`."""
    recounts = {}
    for name, values in candidates.items():
        counts = _count_values(batch, name, weights)
        is_candidate = counts["value"].is_in(values.implode())
        other_counts = counts.filter(~is_candidate).select(pl.col("row_count", "weight").sum())
        recounts[name] = pl.concat([_detach_values(counts.filter(is_candidate)), other_counts], how="diagonal")
    return recounts


def _rank_categories(sorted_counts: pl.DataFrame, total_weight: float) -> pl.DataFrame:
    """Convert counts in ascending order of value to the form of `CategoryCounts.counts`."""
    # Rounding keeps the order of summation from breaking ties.
    fractions = (sorted_counts["weight"].to_numpy() / (total_weight or 1)).round(12)
    row_counts = sorted_counts["row_count"]
    levels = format_category_names(sorted_counts["value"])
    ranked = pl.DataFrame({"level": levels, "row_count": row_counts, "fraction": fractions}).filter(row_counts > 0)
    return ranked.sort("fraction", descending=True, maintain_order=True)


def _build_exact_counts(counts: pl.DataFrame) -> CategoryCounts:
    sorted_counts = counts.sort("value")
    return CategoryCounts(
        counts=_rank_categories(sorted_counts, total_weight=float(sorted_counts["weight"].sum())),
        names=format_category_names(sorted_counts["value"]),
        distinct_count=counts.height,
    )


def _build_estimated_counts(recounts: pl.DataFrame, sampled_values: pl.Series) -> CategoryCounts:
    total_weight = float(recounts["weight"].sum())
    row_count = int(recounts["row_count"].sum())
    frequent = recounts.drop_nulls().filter(pl.col("weight") > _REPORTED_FRACTION * total_weight).sort("value")
    ranked = _rank_categories(frequent, total_weight)
    other_row_count = row_count - int(frequent["row_count"].sum())
    others = pl.DataFrame([(None, other_row_count, 0.0)], ranked.schema, orient="row")
    estimate = MAX_TRACKED_COUNT * 2**64 // int(sampled_values.hash().to_numpy().max())
    return CategoryCounts(
        counts=pl.concat([ranked, others]),
        names=format_category_names(sampled_values.sort()),
        distinct_count=max(min(estimate, row_count), len(sampled_values)),
    )
