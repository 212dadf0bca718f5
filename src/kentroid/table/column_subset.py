"""A table with only some of the columns of another, for output."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.table.batch import Batch
from kentroid.table.column_selection import select_columns
from kentroid.table.columns import ColumnKind
from kentroid.table.partition import Partition
from kentroid.table.table import Table


def keep_columns(table: Table, patterns: Sequence[str] | None) -> Table:
    """Return the columns that `patterns` select, in that order, or `table` for None. The others are never read."""
    if patterns is None:
        return table
    columns = [table.get_column(name) for name in select_columns(table, patterns)]
    if not columns:
        raise InputError(t"{Parameter('keep')} selects no column. Name at least one, or omit it to write all columns.")
    restrict_batch = partial(_restrict_batch, {column.name: column.kind for column in columns})
    partitions = [partition.map(restrict_batch) for partition in table.partitions]
    return replace(table, columns=columns, partitions=partitions, is_array=False)


def _restrict_batch(kinds: Mapping[str, ColumnKind], batch: Batch) -> Batch:
    cells = Partition(batch.row_count, batch.read_cells)
    return Batch(cells, cells.with_reader(partial(_read_values, batch)), kinds, precision=batch.precision)


def _read_values(batch: Batch, names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame([batch.get_column(name).values for name in names])
