"""Detection of a file's format from its content, and parsing of its data rows into untyped cells."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.io.arrow_ipc import ARROW_SIGNATURES, read_arrow_ipc
from kentroid.io.byte_stream import peek_first_block, read_blocks, transcode_to_utf8
from kentroid.io.csv.parser import CsvParser
from kentroid.io.dataframes import convert_to_frame
from kentroid.io.errors import create_read_error
from kentroid.io.excel.reader import read_sheet
from kentroid.io.json_reader import parse_json
from kentroid.io.layout.data_range import DataRange, extract_data_range
from kentroid.io.npy import ArraySource, is_numeric_array, partition_array, read_npy, split_rows, validate_array
from kentroid.io.options import WHITESPACE, ReadOptions
from kentroid.io.parquet_reader import read_parquet
from kentroid.io.unsupported_formats import check_file_format
from kentroid.table.array_batch import ArrayBatch
from kentroid.table.partition import FramePartition, Partition, assign_to_file
from kentroid.table.source_metadata import SourceMetadata
from kentroid.table.store import Store, check_memory
from kentroid.table.strings import quote_cell

_NPY_SIGNATURE = b"\x93NUMPY"
_PARQUET_SIGNATURE = b"PAR1\x15"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # ZIP (.xlsx, .ods) and OLE2 (.xls).
_SIGNATURE_BYTES = 8

# An object or an array of objects, optionally after a comment or a Markdown code fence.
_JSON_START_PATTERN = re.compile(rb'\s*((//|```).*\s+)?(\[\s*)?\{\s*["}]')
_MARKUP_START_PATTERN = re.compile(rb"\s*<(!doctype|html|table|\?xml)", re.IGNORECASE)
_ESTIMATED_BYTES_PER_TEXT_CELL = 16


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class RawTable:
    """The data rows of an input before type inference.

    Attributes
    ----------
    partitions : list of FramePartition
        The cells: strings for CSV files and workbooks, and the source's own data types otherwise.
    schema : polars.Schema
        The column names and data types of every partition.
    notes : list of str
        What the reader skipped or assumed.
    separator : str or None
        The field separator of a CSV file, which is evidence for its decimal separator.
    can_have_header : bool
        Whether the column names would come from a row of the input, which `header=False` reads as data.
    can_have_totals : bool
        Whether rows of totals remain to be detected, as in Parquet and JSON files. Arrays and the caller's data frames
        keep all rows, so that the labels align with them.
    is_workbook : bool
        Whether the cells are from Excel workbooks.
    metadata : SourceMetadata
        The types and the index that a typed source declares.
    """

    partitions: list[FramePartition]
    schema: pl.Schema
    notes: list[str] = field(default_factory=list)
    separator: str | None = None
    can_have_header: bool = False
    can_have_totals: bool = False
    is_workbook: bool = False
    metadata: SourceMetadata = field(default_factory=SourceMetadata)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, store: Store) -> Self:
        return cls.from_typed_partitions(store.add_frame(frame), frame.schema)

    @classmethod
    def from_typed_partitions(cls, partitions: list[FramePartition], schema: pl.Schema) -> Self:
        return cls(partitions=partitions, schema=schema, metadata=SourceMetadata(typed_names=frozenset(schema)))

    @classmethod
    def from_data_range(cls, data_range: DataRange, parser_notes: list[str], separator: str | None) -> Self:
        return cls(
            partitions=data_range.partitions,
            schema=pl.Schema(dict.fromkeys(data_range.column_names, pl.String())),
            notes=parser_notes + data_range.notes,
            separator=separator,
            can_have_header=True,
            is_workbook=separator is None,
        )

    @classmethod
    def from_array(cls, array_name: str, array: ArraySource, store: Store) -> Self:
        """Convert an array that is not numeric, or that is concatenated with other files."""
        validate_array(array_name, array)
        if is_numeric_array(array):
            partitions = list(map(_convert_array_partition, partition_array(array, split_rows(array, store))))
            (first_row,) = partition_array(array, [slice(0, 1)])
            return cls.from_typed_partitions(partitions, first_row.read(()).read_cells().schema)

        def convert_rows(rows: slice) -> pl.DataFrame:
            values = array[rows]
            return convert_to_frame(values if values.dtype.names else np.asarray(values).reshape(len(values), -1))

        if isinstance(array, np.ndarray):
            return cls.from_frame(convert_rows(slice(None)), store)
        partitions = [store.add_partition(convert_rows(rows)) for rows in split_rows(array, store)]
        return cls.from_typed_partitions(partitions, convert_rows(slice(1)).schema)


def read_file(file_name: str, path: Path | None, options: ReadOptions, store: Store) -> RawTable | ArraySource:
    """Parse the file at `path`, or standard input if that is None. The file extension is ignored."""
    prefix, file_bytes = _probe_file(path)
    blocks = read_blocks(file_name, path)
    # Uncompressed .npy, Parquet and Arrow files are read by random access, and need not fit in memory.
    seekable_path = path if prefix.startswith((_NPY_SIGNATURE, _PARQUET_SIGNATURE, *ARROW_SIGNATURES)) else None
    if seekable_path is None:
        prefix, blocks = peek_first_block(blocks)

    check_file_format(file_name, prefix)
    if prefix.startswith(_WORKBOOK_SIGNATURES):
        grid, notes = read_sheet(file_name, _join_blocks(file_name, blocks), options)
        return RawTable.from_data_range(extract_data_range([grid], options, store), notes, separator=None)
    if options.sheet is not None:
        raise InputError(t"{file_name} is not a workbook, so it has no sheets. Omit {Parameter('sheet')}.")
    if prefix.startswith(_NPY_SIGNATURE):
        return read_npy(file_name, seekable_path or _join_blocks(file_name, blocks), store)
    if prefix.startswith((_PARQUET_SIGNATURE, *ARROW_SIGNATURES)):
        read = read_parquet if prefix.startswith(_PARQUET_SIGNATURE) else read_arrow_ipc
        partitions, schema, metadata = read(file_name, seekable_path or _join_blocks(file_name, blocks), store)
        return RawTable(partitions=partitions, schema=schema, metadata=metadata, can_have_totals=True)
    if not store.fits_in_memory(file_bytes // _ESTIMATED_BYTES_PER_TEXT_CELL, file_bytes):
        store.start_spilling()  # From the first row, instead of filling the memory first.
    return _read_text_file(file_name, blocks, options, store)


def _convert_array_partition(partition: Partition[ArrayBatch]) -> FramePartition:
    return partition.with_reader(lambda column_names: partition.read(column_names).read_cells(column_names))


def _probe_file(path: Path | None) -> tuple[bytes, int]:
    """Return the first bytes and the size of a regular file. A pipe can be read only once, so it gives (b"", 0)."""
    try:
        if path is None or not path.is_file():
            return b"", 0
        with path.open("rb") as file:
            return file.read(_SIGNATURE_BYTES), path.stat().st_size
    except OSError as error:
        raise create_read_error(path, error) from error


def _join_blocks(file_name: str, blocks: Iterator[bytes]) -> bytes:
    """Return the whole content of a file, or raise `InputError` as soon as it exceeds the available memory."""
    remedy = "Save it as a CSV, Parquet or .npy file and pass its path, because those are read in batches."
    content = io.BytesIO()
    for block in blocks:
        check_memory(2 * (content.tell() + len(block)), f"Reading {file_name}", remedy)
        content.write(block)
    return content.getvalue()


def _read_text_file(file_name: str, blocks: Iterator[bytes], options: ReadOptions, store: Store) -> RawTable:
    encoding_notes: list[str] = []
    first_block, blocks = peek_first_block(transcode_to_utf8(file_name, blocks, options.encoding, encoding_notes))
    if _JSON_START_PATTERN.match(first_block):
        frame = parse_json(file_name, _join_blocks(file_name, blocks))
        return replace(RawTable.from_frame(frame, store), can_have_totals=True)
    if _MARKUP_START_PATTERN.match(first_block):
        raise InputError(f"{file_name} is a web page or XML, not a table. Download the data itself, or save it as CSV.")
    if not re.search(rb"[^\s,;]", first_block):
        return RawTable(partitions=[], schema=pl.Schema())

    parser = CsvParser(file_name, blocks, options.separator_character)
    data_range = extract_data_range(parser.parse_grids(), options, store)
    partitions = assign_to_file(file_name, data_range.partitions)
    if parser.is_truncated and not data_range.has_footer and partitions:
        last_row = _quote_row(partitions[-1].read(data_range.column_names), -1)
        raise InputError(
            f"{file_name} ends in the middle of its last row, {last_row}. "
            "The file may be truncated. Copy it again, or complete that line."
        )
    if parser.separator == WHITESPACE:
        for partition in partitions:
            _check_rows_are_complete(partition, data_range.column_names)
    return RawTable.from_data_range(data_range, encoding_notes + parser.notes, parser.separator)


def _check_rows_are_complete(partition: FramePartition, column_names: list[str]) -> None:
    """Reject a short row of a whitespace-separated file, where an empty field shifts the later fields to the left."""
    last_column = partition.read(column_names[-1:]).to_series()
    short_row_indices = (last_column.fill_null("") == "").arg_true()
    if short_row_indices.is_empty():
        return
    row_index = short_row_indices[0]
    raise InputError(
        t"Row {partition.first_row_index + row_index + 1:,} of {partition.file_name}, "
        t"{_quote_row(partition.read(column_names), row_index)}, has fewer than {len(column_names):,} fields, and "
        t"whitespace does not show which is missing. Write NA for the missing value, or set {Parameter('separator')}."
    )


def _quote_row(cells: pl.DataFrame, row_index: int) -> str:
    return quote_cell(", ".join(filter(None, cells.row(row_index))))
