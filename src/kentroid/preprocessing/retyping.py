"""Parsing of a column for a second time: without some of its cells, or as text if its cells are codes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from kentroid.io.inference.column_types import infer_column_types
from kentroid.table.batch import Batch
from kentroid.table.columns import Column, ColumnFormat, ColumnKind
from kentroid.table.partition import FramePartition
from kentroid.table.strings import cast_to_string, mask_values
from kentroid.table.table import Table

# No other such cell has the same float64 value, except with the suffix ".0" that a column of floats gives integers.
_CANONICAL_NUMBER_PATTERN = r"^\s*-?(?:0|[1-9][0-9]*)(?:\.0|\.[0-9]*[1-9])?\s*$"
_MAX_EXACT_LENGTH = 15


def match_tokens(cells: pl.Series, tokens: Sequence[str]) -> pl.Series:
    """Return a mask of the `cells` that equal one of `tokens`, apart from case and padding."""
    folded_tokens = [token.strip().lower() for token in tokens]
    return cast_to_string(cells).str.strip_chars().str.to_lowercase().is_in(folded_tokens)


def retype_column(table: Table, name: str, missing_tokens: Sequence[str]) -> Table:
    """Return a table in which the column `name` is inferred again, without the cells that are `missing_tokens`."""
    cell_partitions = table.get_cell_partitions()
    if missing_tokens:
        cell_partitions = [partition.map(partial(_mask_cells, missing_tokens)) for partition in cell_partitions]
    context = table.parsing_context
    # A numeric column keeps the decimal separator that the other columns may have determined.
    hints = table.get_formats([name]) if table.get_column(name).kind == "number" else {}
    if name in context.hints:
        hints = {name: context.hints[name]}
    typed_columns = infer_column_types(
        table.name,
        cell_partitions,
        [name],
        table.store,
        context.decimal,
        context.field_separator,
        date_order=context.date_order,
        formats=hints,
    )
    (column,) = typed_columns.columns
    partitions = [
        partition.map(partial(_replace_column, name, column.kind, values))
        for partition, values in zip(table.partitions, typed_columns.value_partitions, strict=True)
    ]
    return table.replace_partitions(partitions, [column])


def retype_as_text(table: Table, name: str, missing_tokens: Sequence[str]) -> Table:
    """Apply `retype_column` so that the values of the column `name` are its cells."""
    context = replace(table.parsing_context, hints={**table.parsing_context.hints, name: ColumnFormat("text")})
    return retype_column(replace(table, parsing_context=context), name, missing_tokens)


def find_lossy_number_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Return those of the columns `names` whose numbers lose cells such as 007, 1.10, a word or 19 digits."""
    formats = table.get_formats(names)  # An array has none, and its values are its cells.
    names = [name for name, column_format in formats.items() if column_format.kind == "number"]
    if not names:
        return []
    lossy_names = set().union(*table.map_batches(partial(_find_lossy_batch_columns, names), names))
    return [name for name in names if name in lossy_names or formats[name].has_unparsable_cells]


def _find_lossy_batch_columns(names: Sequence[str], batch: Batch) -> list[str]:
    lossy_names = []
    for cells in batch.read_cells(names):
        if cells.dtype.is_float():
            continue
        texts = cast_to_string(cells.filter(batch.get_column(cells.name).values.is_not_null()).unique())
        is_lossy = ~texts.str.contains(_CANONICAL_NUMBER_PATTERN) | (texts.str.len_bytes() > _MAX_EXACT_LENGTH)
        if is_lossy.any():
            lossy_names.append(cells.name)
    return lossy_names


def _mask_cells(tokens: Sequence[str], frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([mask_values(cells, match_tokens(cells, tokens)) for cells in frame])


def _replace_column(name: str, kind: ColumnKind, values: FramePartition, batch: Batch) -> Batch:
    return batch.replace_columns([Column(kind, values.read([name]).to_series())])
