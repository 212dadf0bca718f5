"""Writing of a table with the cluster label and distance of each row."""

import os
import sys
from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from kentroid.core.errors import InputError
from kentroid.core.types import PathLike
from kentroid.io.csv.writer import write_csv
from kentroid.io.excel.writer import OTHER_FORMAT_REMEDY, check_sheet_shape, write_sheet
from kentroid.io.output_types import find_notations, parse_cells
from kentroid.io.parquet_writer import write_parquet, write_row_groups
from kentroid.runtime.atomic_write import atomic_write, atomic_write_directory, check_output_directory, check_writable
from kentroid.table.batch import Batch, BatchFunction
from kentroid.table.number_parsing import mask_non_finite
from kentroid.table.source_metadata import SourceMetadata
from kentroid.table.store import check_memory
from kentroid.table.strings import mask_values
from kentroid.table.table import Table

OUTPUT_EXTENSIONS = (".csv", ".tsv", ".parquet", ".xlsx")
LABEL_COLUMN_NAMES = ("cluster", "distance")

type BatchLabeler = BatchFunction[tuple[np.ndarray, np.ndarray]]  # Returns the labels and the distances.

_DIRECTORY_FORMAT = "/"
_PARTITION_FILE_PATTERN = r"rows-[0-9]{12}\.parquet"


def validate_output_path(path: PathLike, input_paths: Sequence[PathLike] = ()) -> None:
    """Raise `InputError` if `path` has no supported format, is not writable, or is one of `input_paths`."""
    if _get_output_format(path) == _DIRECTORY_FORMAT:
        check_output_directory(path, _PARTITION_FILE_PATTERN, input_paths)
    elif os.fspath(path) != "-":
        check_writable(path, input_paths)


def validate_output_size(table: Table, path: PathLike) -> None:
    """Raise `InputError` if `table` is too large for the format of `path`. It can be called before clustering."""
    if _get_output_format(path) == ".xlsx":
        check_sheet_shape(table.row_count, len(table.columns) + len(LABEL_COLUMN_NAMES))


def write_labeled_table(table: Table, labels: ArrayLike, distances: ArrayLike, path: PathLike) -> list[str]:
    """Call `write_labeled_batches` with the labels and distances of all rows."""
    return write_labeled_batches(table, partial(_slice_labels, np.asarray(labels), np.asarray(distances)), path)


def write_labeled_batches(table: Table, label_batch: BatchLabeler, path: PathLike) -> list[str]:
    """Write every source cell of `table`, followed by the columns `cluster` and `distance`.

    Parameters
    ----------
    table : Table
        The rows to write.
    label_batch : callable
        Returns the labels and distances of a batch. A label of -1 and a distance of NaN are written as missing values.
    path : path-like
        A file name with one of `OUTPUT_EXTENSIONS`, a name that ends in "/" for a directory of Parquet files, or "-"
        for CSV on standard output. Files and directories are replaced atomically.

    Returns
    -------
    list of str
        Notes on renamed columns and escaped formulas.
    """
    validate_output_size(table, path)
    output_format = _get_output_format(path)
    label_names, notes = _choose_label_column_names(table)
    create_label_columns = partial(_create_label_columns, label_batch, label_names)
    if os.fspath(path) == "-":
        sys.stdout.flush()
        notes += write_csv(sys.stdout.buffer, table, label_names, create_label_columns, ",")
        sys.stdout.buffer.flush()
    elif output_format == _DIRECTORY_FORMAT:
        with atomic_write_directory(path) as directory:
            build_frame = _create_frame_builder(table, create_label_columns)
            write_batch = partial(_write_partition_file, str(directory), table.source_metadata, build_frame)
            deque(table.map_batches(write_batch), maxlen=0)
    else:
        with atomic_write(path) as file:
            if output_format == ".parquet":
                _write_parquet_file(file, table, create_label_columns)
            elif output_format == ".xlsx":
                _write_workbook(file, table, create_label_columns)
            else:
                separator = "\t" if output_format == ".tsv" else ","
                notes += write_csv(file, table, label_names, create_label_columns, separator)
    return notes


def build_labeled_frame(table: Table, label_batch: BatchLabeler) -> pl.DataFrame:
    """Return every row with `cluster` and `distance`. String columns are parsed where that loses no information."""
    required_bytes = 8 * table.row_count * len(table.columns)
    check_memory(required_bytes, f"A data frame of {table.name}", "Write the rows to a file instead.")
    label_names, _ = _choose_label_column_names(table)
    build_frame = _create_frame_builder(table, partial(_create_label_columns, label_batch, label_names))
    return pl.concat(table.map_batches(build_frame))


def _get_output_format(path: PathLike) -> str:
    """Return one of `OUTPUT_EXTENSIONS`, or `_DIRECTORY_FORMAT`."""
    if os.fspath(path).endswith(("/", os.sep)):
        return _DIRECTORY_FORMAT
    extension = ".csv" if os.fspath(path) == "-" else Path(path).suffix.lower()
    if extension not in OUTPUT_EXTENSIONS:
        raise InputError(
            f"Cannot infer the output format from {os.fspath(path)!r}. End the name in one of "
            f"{', '.join(OUTPUT_EXTENSIONS)} or in / for a directory of Parquet files, "
            "or use '-' for CSV on standard output."
        )
    return extension


def _slice_labels(labels: np.ndarray, distances: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    rows = slice(batch.start, batch.start + batch.row_count)
    return labels[rows], distances[rows]


def _choose_label_column_names(table: Table) -> tuple[list[str], list[str]]:
    """Return `LABEL_COLUMN_NAMES`, with a numeric suffix if `table` has either name, and notes."""
    existing_names = {name.casefold() for name in table.column_names}  # Spreadsheets and databases ignore case.
    names = list(LABEL_COLUMN_NAMES)
    suffix = 1
    while existing_names.intersection(names):
        suffix += 1
        names = [f"{name}_{suffix}" for name in LABEL_COLUMN_NAMES]
    if suffix == 1:
        return names, []
    note = f"{table.name} already has 'cluster' or 'distance', so the new columns are {names[0]!r} and {names[1]!r}."
    return names, [note]


def _create_label_columns(label_batch: BatchLabeler, label_names: list[str], batch: Batch) -> list[pl.Series]:
    labels, distances = label_batch(batch)
    label_column = pl.Series(label_names[0], np.asarray(labels, dtype=np.int64))
    distance_column = pl.Series(label_names[1], np.asarray(distances, dtype=np.float64))
    return [mask_values(label_column, label_column < 0), mask_non_finite(distance_column)]


def _create_frame_builder(
    table: Table, create_label_columns: BatchFunction[list[pl.Series]]
) -> BatchFunction[pl.DataFrame]:
    """Return a function that builds the typed output rows of a batch, with the same schema for every batch."""
    notations = {name: notation for name, notation in find_notations(table).items() if notation.is_convertible}

    def build_frame(batch: Batch) -> pl.DataFrame:
        columns = [
            parse_cells(batch, cells, notations[cells.name]) if cells.name in notations else cells
            for cells in batch.read_cells()
        ]
        return pl.DataFrame(columns + create_label_columns(batch))

    return build_frame


def _write_parquet_file(file: BinaryIO, table: Table, create_label_columns: BatchFunction[list[pl.Series]]) -> None:
    frames = table.map_batches(_create_frame_builder(table, create_label_columns))
    if table.store.is_out_of_core:
        write_row_groups(file, frames, table.source_metadata)
    else:
        write_parquet(file, pl.concat(frames), table.source_metadata)


def _write_partition_file(
    directory: str, metadata: SourceMetadata, build_frame: BatchFunction[pl.DataFrame], batch: Batch
) -> None:
    """Write a batch to a file named after its first row number, so that the files sort in row order."""
    with open(os.path.join(directory, f"rows-{batch.start + 1:012}.parquet"), "wb") as file:
        write_parquet(file, build_frame(batch), metadata)
        file.flush()
        os.fsync(file.fileno())


def _write_workbook(file: BinaryIO, table: Table, create_label_columns: BatchFunction[list[pl.Series]]) -> None:
    """Write an .xlsx file, in which each cell has its own type, so an unparsable value affects only its own cell."""
    label_frame = pl.concat(table.map_batches(lambda batch: pl.DataFrame(create_label_columns(batch))))
    table = table.materialize("An Excel sheet of", OTHER_FORMAT_REMEDY)
    notations = {name: notation for name, notation in find_notations(table).items() if notation.is_uniform}
    all_rows = table.to_batch()
    cells = all_rows.read_cells().hstack(label_frame)
    values = cells.with_columns(parse_cells(all_rows, cells[name], notation) for name, notation in notations.items())
    write_sheet(file, cells, values, notations)
