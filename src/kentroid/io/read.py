"""Reading of a table from files, standard input or memory."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.io.byte_stream import parse_input_path
from kentroid.io.dataframes import convert_table
from kentroid.io.directories import FileSet, create_file_set, find_file_set
from kentroid.io.errors import create_empty_input_error
from kentroid.io.formats import RawTable, read_file
from kentroid.io.inference.column_types import infer_column_types
from kentroid.io.inference.percent_scale import resolve_stored_scales
from kentroid.io.inference.vector_type import estimate_list_length, is_numeric_list
from kentroid.io.layout.totals import remove_typed_totals
from kentroid.io.multi_file import concatenate_files, read_documents
from kentroid.io.npy import ArraySource, get_column_count, is_numeric_array, partition_array, split_rows, validate_array
from kentroid.io.options import ReadOptions
from kentroid.io.remote import copy_file_object, get_opened_paths, is_file_object, localize_url
from kentroid.table.columns import ColumnFormat
from kentroid.table.partition import (
    FramePartition,
    assign_to_file,
    coalesce_partitions,
    concat_partitions,
    split_partition,
    wrap_frame,
)
from kentroid.table.size_limits import check_column_count
from kentroid.table.source_metadata import SourceMetadata
from kentroid.table.store import Store, check_memory, estimate_effective_width
from kentroid.table.table import Table, is_large_shape

type _ColumnFormats = Mapping[str, ColumnFormat] | None

_DEFAULT_OPTIONS = ReadOptions()
# With more partitions than both limits, the overhead per small file would exceed the work on its rows.
_MAX_UNCOALESCED_PARTITION_COUNT = 50
_MAX_PARTITIONS_PER_BATCH = 8
_WIDTH_SAMPLE_ROW_COUNT = 10_000
_SMALL_TABLE_BYTES_PER_CELL = 24  # In addition to the size of the cells themselves.


def read_table(
    source: object,
    options: ReadOptions = _DEFAULT_OPTIONS,
    client: Any = None,
    *,
    formats: Mapping[str, ColumnFormat] | None = None,
) -> Table:
    """Read a table and infer the kind of each column.

    Parameters
    ----------
    source : path, URL, list of these, file object, data frame, numpy.ndarray or Table
        A file, a directory, a glob pattern, "-" for standard input, or a pandas, Polars or Arrow table. Several table
        files are concatenated. Several text documents give one row each, with the columns `file` and `text`.
    options : ReadOptions
        Overrides for format detection.
    client : distributed.Client, optional
        The Dask client that processes the batches of a large table.
    formats : mapping of str to ColumnFormat, optional
        How a model's input columns were parsed in training. They decide where the cells are ambiguous.

    Returns
    -------
    Table
        The table. Its `notes` list what the reader skipped or assumed.
    """
    if isinstance(source, Table):
        return source
    store = Store(client)
    if isinstance(source, np.ndarray):
        if not isinstance(source, np.ma.MaskedArray):
            store.reserve_memory(source.size)
        return _build_array_table("the array", source, options, formats, store)
    if is_file_object(source):
        table = _read_path(copy_file_object(source, store), options, formats, store)
        table.paths = get_opened_paths(source)
        return table
    sources: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if sources and all(isinstance(item, str | os.PathLike) for item in sources):
        paths = [localize_url(item, store) for item in sources]
        if len(paths) == 1:
            return _read_path(parse_input_path(paths[0]), options, formats, store)
        file_set = create_file_set([Path(os.path.expanduser(path)) for path in paths])
        return _read_file_set(file_set, options, formats, store)
    return _build_table("the table", _wrap_caller_frame(*convert_table(source), store), options, formats, store)


def _read_path(path: Path | None, options: ReadOptions, formats: _ColumnFormats, store: Store) -> Table:
    """Read a file, a directory or a glob pattern, or standard input if `path` is None."""
    if path and (file_set := find_file_set(path)):
        return _read_file_set(file_set, options, formats, store)
    name = (path.name or str(path)) if path else "standard input"
    content = read_file(name, path, options, store)
    if isinstance(content, RawTable):
        table = _build_table(name, content, options, formats, store)
    else:
        table = _build_array_table(name, content, options, formats, store)
    table.paths = (path.absolute(),) if path else ()
    return table


def _read_file_set(file_set: FileSet, options: ReadOptions, formats: _ColumnFormats, store: Store) -> Table:
    if file_set.has_documents and options.separator is None:
        table = read_documents(file_set, options.encoding)
    else:
        table = _build_table(file_set.name, concatenate_files(file_set, options, store), options, formats, store)
    table.paths = tuple(path.absolute() for path in file_set.paths)
    return table


def _wrap_caller_frame(frame: pl.DataFrame, metadata: SourceMetadata, store: Store) -> RawTable:
    """Wrap a frame that the caller keeps in memory anyway. It is spilled only so that Dask workers can read it."""
    if store.client:
        return RawTable(partitions=store.add_frame(frame), schema=frame.schema, metadata=metadata)
    store.reserve_memory(frame.height * frame.width)
    return RawTable(partitions=[wrap_frame(frame)], schema=frame.schema, metadata=metadata)


def _build_table(name: str, raw_table: RawTable, options: ReadOptions, formats: _ColumnFormats, store: Store) -> Table:
    """Validate the shape, repartition the rows into batches, and infer the column kinds."""
    column_names = raw_table.schema.names()
    partitions = raw_table.partitions
    row_count = sum(partition.row_count for partition in partitions)
    if not row_count and column_names and raw_table.can_have_header:
        raise InputError(
            t"{name} has a header but no rows. Export it again, or use {Parameter('header', False)} if it is data."
        )
    if not row_count or not column_names:
        raise create_empty_input_error(name)
    check_column_count(name, len(column_names))
    if not partitions[0].file_name:
        partitions = assign_to_file(name, partitions)

    notes = raw_table.notes
    width = _estimate_width(partitions, raw_table.schema)
    is_large = is_large_shape(row_count, width)
    if is_large:
        # The partitions of an out-of-core table already allow for the size of their lists.
        batch_width = len(column_names) if store.is_out_of_core else width
        partitions = _resize_partitions(name, partitions, row_count, batch_width, store)
    else:
        partitions = _merge_partitions(name, partitions, row_count, column_names, store)
        store = Store()  # A small table is processed in memory, in this process.
        if raw_table.can_have_totals and not options.keep_totals:
            partitions, total_notes = remove_typed_totals(partitions[0], raw_table.schema, store)
            partitions = assign_to_file(name, partitions)
            notes = notes + total_notes
    typed_columns = infer_column_types(
        name,
        partitions,
        column_names,
        store,
        options.decimal,
        raw_table.separator,
        date_order=options.date_order,
        formats=resolve_stored_scales(formats or {}, is_workbook=raw_table.is_workbook),
    )
    return Table.from_partitions(
        name,
        partitions,
        typed_columns,
        store=store,
        is_large=is_large,
        notes=notes + typed_columns.notes,
        source_metadata=raw_table.metadata,
    )


def _estimate_width(partitions: list[FramePartition], schema: pl.Schema) -> int:
    """Return the number of cells in a row, where each component of a vector counts as one."""
    list_names = [name for name, dtype in schema.items() if is_numeric_list(dtype)]
    if not list_names:
        return len(schema)
    head = concat_partitions(partitions, list_names, _WIDTH_SAMPLE_ROW_COUNT)
    return len(schema) - len(list_names) + sum(map(estimate_list_length, head))


def _merge_partitions(
    name: str, partitions: list[FramePartition], row_count: int, column_names: list[str], store: Store
) -> list[FramePartition]:
    """Load the partitions of a small table as a single one."""
    if store.is_out_of_core:
        check_memory(
            store.byte_count + _SMALL_TABLE_BYTES_PER_CELL * row_count * len(column_names),
            f"A table of only {row_count:,} rows is not processed out-of-core, and {name}",
            "Keep fewer columns, or allow more memory.",
        )
    return assign_to_file(name, [wrap_frame(concat_partitions(partitions, column_names))])


def _resize_partitions(
    name: str, partitions: list[FramePartition], row_count: int, column_count: int, store: Store
) -> list[FramePartition]:
    """Coalesce many small files, or split large partitions, so that each partition is about one batch."""
    batch_row_count = store.get_batch_row_count(column_count)
    max_partition_count = max(
        _MAX_UNCOALESCED_PARTITION_COUNT, _MAX_PARTITIONS_PER_BATCH * row_count // batch_row_count
    )
    if len(partitions) > max_partition_count and partitions[0].file_name != partitions[-1].file_name:
        effective_width = estimate_effective_width(column_count, store.byte_count / row_count)
        return coalesce_partitions(partitions, store.get_batch_row_count(effective_width), name)
    if store.client:
        return partitions
    return [part for partition in partitions for part in split_partition(partition, batch_row_count)]


def _build_array_table(
    name: str, array: ArraySource, options: ReadOptions, formats: _ColumnFormats, store: Store
) -> Table:
    """Return a table of `array`. A numeric array needs no type inference, and is not copied."""
    if not is_numeric_array(array):
        return _build_table(name, RawTable.from_array(name, array, store), options, formats, store)
    validate_array(name, array)
    is_large = is_large_shape(len(array), get_column_count(array))
    return Table.from_arrays(
        name,
        assign_to_file(name, partition_array(array, split_rows(array, store) if is_large else [slice(0, len(array))])),
        store=store if is_large else Store(),
        is_large=is_large,
        image_shape=array.shape[1:] if len(array.shape) > 2 else None,
    )
