"""Reading of several files as one table: concatenated tables, or one row per text document."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from kentroid.core.errors import InputError
from kentroid.core.formatting import format_list
from kentroid.io.byte_stream import read_blocks, transcode_to_utf8
from kentroid.io.directories import FileSet, parse_hive_partition
from kentroid.io.errors import create_empty_input_error
from kentroid.io.formats import RawTable, read_file
from kentroid.io.options import ReadOptions
from kentroid.table.columns import Column
from kentroid.table.partition import FramePartition, assign_to_file
from kentroid.table.source_metadata import SourceMetadata
from kentroid.table.store import Store, check_memory
from kentroid.table.strings import parse_text
from kentroid.table.table import Table


def read_documents(file_set: FileSet, encoding: str | None) -> Table:
    """Return a table with one row per file, which has the file name in `file` and the content in `text`."""
    total_bytes = sum(path.stat().st_size for path in file_set.paths if path.exists())
    check_memory(3 * total_bytes, f"Reading the documents of {file_set.name}", "Select fewer with a glob pattern.")
    file_names = []
    texts = []
    notes_by_file: dict[str, list[str]] = {}
    for path in file_set.paths:
        file_name = file_set.get_file_name(path)
        notes = notes_by_file.setdefault(file_name, [])
        content = b"".join(transcode_to_utf8(file_name, read_blocks(file_name, path), encoding, notes))
        file_names.append(file_name)
        texts.append(content.decode())
    cells = pl.DataFrame({"file": file_names, "text": texts})
    return Table.from_columns(
        file_set.name,
        cells,
        [Column("text", cells["file"]), Column("text", parse_text(cells["text"]))],
        notes=file_set.notes + _merge_notes(notes_by_file),
        is_document_collection=True,
    )


def concatenate_files(file_set: FileSet, options: ReadOptions, store: Store) -> RawTable:
    """Return the rows of all files in one schema, with a column for each Hive partition key. Skip empty files."""
    raw_tables: dict[str, RawTable] = {}
    notes_by_file: dict[str, list[str]] = {}
    for path in file_set.paths:
        file_name = file_set.get_file_name(path)
        content = read_file(file_name, path, options, store)
        raw_table = content if isinstance(content, RawTable) else RawTable.from_array(file_name, content, store)
        notes_by_file[file_name] = raw_table.notes
        if raw_table.schema:
            raw_tables[file_name] = raw_table
    if not raw_tables:
        raise create_empty_input_error(file_set.name)

    hive_values = {file_name: parse_hive_partition(file_name) for file_name in raw_tables}
    schema = _unify_schemas(
        {name: _add_string_columns(raw_table.schema, hive_values[name]) for name, raw_table in raw_tables.items()}
    )
    partitions = [
        _cast_partition(partition, raw_table.schema, hive_values[file_name], schema)
        for file_name, raw_table in raw_tables.items()
        for partition in assign_to_file(file_name, raw_table.partitions)
    ]
    separators = {raw_table.separator for raw_table in raw_tables.values()}
    return RawTable(
        partitions=partitions,
        schema=schema,
        notes=file_set.notes + _merge_notes(notes_by_file),
        separator=separators.pop() if len(separators) == 1 else None,
        can_have_totals=all(raw_table.can_have_totals for raw_table in raw_tables.values()),
        is_workbook=all(raw_table.is_workbook for raw_table in raw_tables.values()),
        metadata=SourceMetadata.merge(raw_table.metadata for raw_table in raw_tables.values()),
    )


def _merge_notes(notes_by_file: Mapping[str, list[str]]) -> list[str]:
    """Return each distinct note once, prefixed with the files to which it applies."""
    files_by_note: dict[str, list[str]] = {}
    for file_name, notes in notes_by_file.items():
        for note in notes:
            files_by_note.setdefault(note, []).append(file_name)
    return [f"{format_list(file_names, 3)}: {note}" for note, file_names in files_by_note.items()]


def _add_string_columns(schema: pl.Schema, column_names: Iterable[str]) -> pl.Schema:
    return pl.Schema(schema | {name: pl.String() for name in column_names if name not in schema})


def _unify_schemas(schemas: Mapping[str, pl.Schema]) -> pl.Schema:
    """Return the columns of the first file, each with a data type that can represent its values in every file.

    `schemas` is keyed by file name. All files must have the same columns, in any order.
    """
    first_file_name, first_schema = next(iter(schemas.items()))
    dtypes = dict(first_schema)
    dtype_sources = dict.fromkeys(first_schema, first_file_name)  # The file that determined each data type.
    for file_name, schema in schemas.items():
        _check_same_columns(file_name, schema, first_file_name, first_schema)
        for column_name, dtype in schema.items():
            if dtype == dtypes[column_name]:
                continue
            supertype = _find_supertype(dtype, dtypes[column_name])
            if supertype is None:
                raise InputError(
                    f"Column {column_name!r} has the type {dtype} in {file_name}, but {dtypes[column_name]} in "
                    f"{dtype_sources[column_name]}. Save it with the same type in every file."
                )
            dtypes[column_name] = supertype
            if supertype == dtype:
                dtype_sources[column_name] = file_name
    return pl.Schema(dtypes)


def _check_same_columns(file_name: str, schema: pl.Schema, first_file_name: str, first_schema: pl.Schema) -> None:
    differences = []
    if missing_names := [repr(name) for name in first_schema if name not in schema]:
        differences.append(f"lacks {format_list(missing_names)}")
    if extra_names := [repr(name) for name in schema if name not in first_schema]:
        differences.append(f"also has {format_list(extra_names)}")
    if differences:
        raise InputError(
            f"The columns of {file_name} differ from those of {first_file_name}: it {' and '.join(differences)}. "
            "Give every file the same columns, or select matching files with a glob pattern."
        )


def _find_supertype(first: pl.DataType, second: pl.DataType) -> pl.DataType | None:
    """Return a type for the values of both, if both are strings, numbers, or dates in one time zone."""
    dtypes = (first, second)
    if pl.Null in dtypes:
        return second if first == pl.Null else first
    if all(dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in dtypes):
        return pl.String()
    time_zones = {getattr(dtype, "time_zone", None) for dtype in dtypes}
    are_dates = len(time_zones) == 1 and all(dtype in (pl.Date, pl.Datetime) for dtype in dtypes)
    if are_dates or (first.is_numeric() and second.is_numeric()):
        frames = [pl.DataFrame(schema={"cells": dtype}) for dtype in dtypes]
        return pl.concat(frames, how="vertical_relaxed").dtypes[0]
    return None


def _cast_partition(
    partition: FramePartition, file_schema: pl.Schema, hive_values: dict[str, str | None], schema: pl.Schema
) -> FramePartition:
    """Convert `partition` from `file_schema` to `schema`, adding `hive_values` as constant columns."""
    if file_schema == schema:
        return partition

    def read_columns(column_names: Sequence[str]) -> pl.DataFrame:
        stored_names = [name for name in column_names if name in file_schema]
        cells = partition.read(stored_names or file_schema.names()[:1])  # One column is needed for the row count.
        constants = [
            pl.lit(hive_values[name], pl.String).alias(name) for name in column_names if name not in file_schema
        ]
        return cells.with_columns(constants)[list(column_names)].cast({name: schema[name] for name in column_names})

    return partition.with_reader(read_columns)
