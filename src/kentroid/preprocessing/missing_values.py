"""Masking of the values that mean missing: those that the user specifies, and the detected `sentinels`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from kentroid.core.types import IntArray
from kentroid.preprocessing.retyping import match_tokens, retype_column
from kentroid.table.batch import Batch
from kentroid.table.columns import Column
from kentroid.table.number_parsing import NUMBER_PATTERN
from kentroid.table.strings import mask_values
from kentroid.table.table import Table


def mask_missing_values(table: Table, missing_values: Mapping[str, Sequence[str]]) -> Table:
    """Return a table in which the `missing_values` of each column are null. The source cells are unchanged."""
    missing_values = {name: values for name, values in missing_values.items() if values}
    # A value such as "100+" or "99%" identifies cells of a numeric column by their spelling.
    formatted_numbers = set(filter(_is_formatted_number, set().union(*missing_values.values())))
    tokens = {
        name: values
        for name, values in missing_values.items()
        if table.get_column(name).kind != "number" or not formatted_numbers.isdisjoint(values)
    }
    table = _mask_tokens(table, tokens)
    # Masking tokens can turn a column into a numeric one, so the kinds are looked up again.
    numbers = {name: values for name, values in missing_values.items() if table.get_column(name).kind == "number"}
    return _mask_numbers(table, numbers)


def _is_formatted_number(value: str) -> bool:
    try:
        float(value)
    except ValueError:
        return re.match(NUMBER_PATTERN, value.strip()) is not None
    return False


def _mask_numbers(table: Table, missing_values: Mapping[str, Sequence[str]]) -> Table:
    if not missing_values:
        return table
    sentinels = {
        name: pl.Series(values).str.strip_chars().cast(pl.Float64, strict=False).drop_nulls()
        for name, values in missing_values.items()
    }
    match_counts = table.sum_batches(partial(_count_sentinels, sentinels), list(sentinels))
    changed_columns = [
        replace(table.get_column(name), missing_count=table.get_column(name).missing_count + int(match_count))
        for name, match_count in zip(sentinels, match_counts, strict=True)
        if match_count
    ]
    if not changed_columns:
        return table
    present_sentinels = {column.name: sentinels[column.name] for column in changed_columns}
    return table.transform_batches(partial(_mask_sentinels, present_sentinels), changed_columns)


def _count_sentinels(sentinels: dict[str, pl.Series], batch: Batch) -> IntArray:
    counts = np.zeros(len(sentinels), np.int64)
    for index, (name, column_sentinels) in enumerate(sentinels.items()):
        values = batch.get_column(name).values
        if column_sentinels.is_between(values.min(), values.max()).any():
            counts[index] = values.is_in(column_sentinels.implode()).sum()
    return counts


def _mask_sentinels(sentinels: dict[str, pl.Series], batch: Batch) -> Batch:
    columns = []
    for name, column_sentinels in sentinels.items():
        values = batch.get_column(name).values
        columns.append(Column("number", mask_values(values, values.is_in(column_sentinels.implode()))))
    return batch.replace_columns(columns)


def _mask_tokens(table: Table, missing_values: Mapping[str, Sequence[str]]) -> Table:
    """Mask tokens in columns of string cells, and infer their kinds again, because the rest may be numbers."""
    tokens = {name: missing_values[name] for name in table.find_string_columns(list(missing_values))}
    if not tokens:
        return table
    match_counts = table.sum_batches(partial(_count_tokens, tokens))
    for name, match_count in zip(tokens, match_counts, strict=True):
        if match_count:
            table = retype_column(table, name, tokens[name])
    return table


def _count_tokens(tokens: Mapping[str, Sequence[str]], batch: Batch) -> IntArray:
    return np.array([match_tokens(cells, tokens[cells.name]).sum() for cells in batch.read_cells(list(tokens))])
