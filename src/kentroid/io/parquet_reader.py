"""Reading of Parquet files.

PyArrow reads them, because the Polars reader aborts the process on some corrupt pages, panics on unknown time zones,
and maps the whole file into memory.
"""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from kentroid.core.errors import InputError
from kentroid.io.arrow_types import (
    describe_arrow_schema,
    find_ordered_dtypes,
    is_ordered_categorical,
    parse_pandas_metadata,
)
from kentroid.io.dataframes import convert_table, convert_to_frame
from kentroid.io.errors import create_corrupt_file_error
from kentroid.io.file_version import FileVersion
from kentroid.table.columns import make_unique_names
from kentroid.table.partition import FramePartition, Partition, assign_to_file
from kentroid.table.source_metadata import SourceMetadata
from kentroid.table.store import Store, estimate_effective_width

_TYPICAL_COMPRESSION_RATIO = 4  # Of string columns.
_READ_BUFFER_BYTES = 1 << 16
_INT128_ERROR_MESSAGE = "Integers with more than 64 bits not implemented"

type ParquetContent = tuple[list[FramePartition], pl.Schema, SourceMetadata]


@dataclass(frozen=True, slots=True, eq=False)
class _RangeIndex:
    """A named pandas `RangeIndex`, which is stored in the metadata and not as a column."""

    name: str
    start: int
    step: int


def read_parquet(file_name: str, source: Path | bytes, store: Store) -> ParquetContent:
    """Return the partitions, schema and metadata. Rows that do not fit in memory are read from the file on demand."""
    content = source if isinstance(source, bytes) else FileVersion.from_path(source)
    try:
        with _open_file(file_name, content) as file:
            arrow_schema = file.schema_arrow
            row_count = file.metadata.num_rows
            if isinstance(content, bytes) or store.fits_in_memory(
                row_count * len(arrow_schema), _TYPICAL_COMPRESSION_RATIO * content.size
            ):
                frame = _convert_rows(file.read(), row_count)
                partitions, schema = store.add_frame(frame), frame.schema
            else:
                store.start_spilling()
                partitions, schema = _partition_by_row_group(file_name, content, file, store)
    except InputError as error:
        if _INT128_ERROR_MESSAGE not in str(error):
            raise
        return _read_with_int128_columns(file_name, content, store)
    metadata = describe_arrow_schema(arrow_schema, schema.names())
    if range_index := _find_range_index(arrow_schema, row_count):
        return _add_range_index(assign_to_file(file_name, partitions), schema, metadata, range_index)
    return partitions, schema, metadata


def _read_with_int128_columns(file_name: str, content: FileVersion | bytes, store: Store) -> ParquetContent:
    """Read a file that has 128-bit integers, an extension of the format that only Polars implements."""
    with _translate_errors(file_name):
        if isinstance(content, FileVersion):
            with content.open_unchanged() as file:
                content = file.read()
        frame, metadata = convert_table(pl.read_parquet(io.BytesIO(content)))
    return store.add_frame(frame), frame.schema, metadata


def _convert_rows(table: Any, expected_row_count: int) -> pl.DataFrame:
    """Validate and convert an Arrow table. Polars assumes valid UTF-8 and offsets, which the reader does not check."""
    table.validate(full=True)
    if table.num_columns and table.num_rows != expected_row_count:
        raise pa.ArrowInvalid(f"{table.num_rows:,} rows were found, and its metadata lists {expected_row_count:,}")
    return convert_to_frame(table)


def _partition_by_row_group(
    file_name: str, version: FileVersion, file: Any, store: Store
) -> tuple[list[FramePartition], pl.Schema]:
    """Return a partition for each run of small row groups, and several for each large one."""
    arrow_schema = file.schema_arrow
    stored_names = dict(zip(make_unique_names(arrow_schema.names), arrow_schema.names, strict=True))
    ordered_dtypes = _read_ordered_dtypes(file)
    dtypes = {name: ordered_dtypes[stored] for name, stored in stored_names.items() if stored in ordered_dtypes}
    schema = _cast_columns(dtypes, convert_to_frame(pa.Table.from_batches([], arrow_schema))).schema
    row_groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    bytes_per_row = sum(group.total_byte_size for group in row_groups) / max(1, file.metadata.num_rows)
    batch_row_count = store.get_batch_row_count(estimate_effective_width(len(schema), bytes_per_row))
    partitions = []
    for group_indices, row_count in _coalesce_row_groups(row_groups, batch_row_count):
        if row_count <= 2 * batch_row_count or store.client:
            store.byte_count += sum(row_groups[index].total_byte_size for index in group_indices)
            read = partial(_read_row_groups, file_name, version, group_indices, stored_names)
            partitions.append(Partition(row_count, read).map(partial(_cast_columns, dtypes)))
        else:  # A row group can be read only from its start, so a large one is split once and spilled.
            for batch in file.iter_batches(batch_row_count, group_indices, use_threads=False):
                frame = _convert_rows(pa.Table.from_batches([batch]), batch.num_rows)
                partitions.append(store.add_partition(_cast_columns(dtypes, frame)))
    return partitions, schema


def _read_ordered_dtypes(file: Any) -> dict[str, pl.Enum]:
    """Return the enum of each ordered categorical column. Every row group has its own list of categories."""
    names = [field.name for field in file.schema_arrow if is_ordered_categorical(field.type)]
    groups = (file.read_row_group(index, names, use_threads=False) for index in range(file.num_row_groups))
    return find_ordered_dtypes(file.schema_arrow, groups)


def _cast_columns(dtypes: dict[str, pl.Enum], frame: pl.DataFrame) -> pl.DataFrame:
    columns = [frame[name].cast(pl.String).cast(dtype) for name, dtype in dtypes.items() if name in frame.schema]
    return frame.with_columns(columns) if columns else frame


def _coalesce_row_groups(row_groups: Sequence[Any], max_row_count: int) -> Iterator[tuple[list[int], int]]:
    """Yield the indices and row count of each run of row groups. Only a run of one can exceed `max_row_count`."""
    group_indices: list[int] = []
    row_count = 0
    for index, group in enumerate(row_groups):
        if group_indices and row_count + group.num_rows > max_row_count:
            yield group_indices, row_count
            group_indices = []
            row_count = 0
        group_indices.append(index)
        row_count += group.num_rows
    yield group_indices, row_count


def _read_row_groups(
    file_name: str,
    version: FileVersion,
    group_indices: list[int],
    stored_names: dict[str, str],
    column_names: Sequence[str],
) -> pl.DataFrame:
    """Read some columns of some row groups. `stored_names` maps each column name to its spelling in the file."""
    with _open_file(file_name, version) as file:
        row_count = sum(file.metadata.row_group(index).num_rows for index in group_indices)
        # A stored name selects every column that has it, in file order.
        names_by_stored: dict[str, list[str]] = {stored_names[name]: [] for name in column_names}
        for name, stored_name in stored_names.items():
            names_by_stored.get(stored_name, []).append(name)
        table = file.read_row_groups(group_indices, list(names_by_stored), use_threads=False)
        names = list(chain.from_iterable(names_by_stored.values()))
        return _convert_rows(table.rename_columns(names).select(list(column_names)), row_count)


def _find_range_index(arrow_schema: Any, row_count: int) -> _RangeIndex | None:
    """Return the file's index if it is a named range. As in pandas, a range of another length is stale."""
    match parse_pandas_metadata(arrow_schema)["index_columns"]:
        case [{"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}] if step:
            *_, unique_name = make_unique_names([*arrow_schema.names, name])
            if name not in arrow_schema.names and len(range(start, stop, step)) == row_count:
                return _RangeIndex(name=unique_name, start=start, step=step)
    return None


def _add_range_index(
    partitions: list[FramePartition], schema: pl.Schema, metadata: SourceMetadata, index: _RangeIndex
) -> ParquetContent:
    """Append `index` as a column, where pandas stores any other index."""
    entry = {"name": index.name, "field_name": index.name, "pandas_type": "int64", "numpy_type": "int64"}
    metadata = replace(
        metadata,
        index_names=(index.name,),
        pandas_columns={**metadata.pandas_columns, index.name: entry | {"metadata": None}},
    )
    partitions = [partition.with_reader(partial(_read_with_index, partition, index)) for partition in partitions]
    return partitions, pl.Schema({**schema, index.name: pl.Int64()}), metadata


def _read_with_index(partition: FramePartition, index: _RangeIndex, column_names: Sequence[str]) -> pl.DataFrame:
    columns = partition.read([name for name in column_names if name != index.name]).to_dict()
    row_indices = partition.first_row_index + pl.int_range(partition.row_count, eager=True)
    columns[index.name] = (index.start + index.step * row_indices).alias(index.name)
    return pl.DataFrame([columns[name] for name in column_names])


@contextmanager
def _open_file(file_name: str, content: FileVersion | bytes) -> Iterator[Any]:
    """Open a file on disk or in memory as a `pyarrow.parquet.ParquetFile`."""
    with (
        _translate_errors(file_name),
        pa.BufferReader(content) if isinstance(content, bytes) else content.open_unchanged(pa.OSFile) as stream,
        pq.ParquetFile(
            stream,
            buffer_size=_READ_BUFFER_BYTES,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",  # The unit of Spark. Nanoseconds overflow after the year 2262.
            page_checksum_verification=True,
        ) as file,
    ):
        yield file


@contextmanager
def _translate_errors(file_name: str) -> Iterator[None]:
    """Raise `InputError` in place of the errors of PyArrow and Polars."""
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        ValueError,  # This and `KeyError` come from the deserializers of extension types.
        KeyError,
        pa.ArrowException,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ) as error:
        raise create_corrupt_file_error(file_name, "Parquet", error) from error
