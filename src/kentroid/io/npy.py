"""NumPy arrays and .npy files as tables."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from kentroid.core.errors import InputError
from kentroid.io.errors import create_corrupt_file_error, create_empty_input_error
from kentroid.io.file_version import FileVersion
from kentroid.table.array_batch import ArrayBatch
from kentroid.table.partition import Partition
from kentroid.table.size_limits import check_column_count
from kentroid.table.store import Store

# The `dtype.kind` codes that are read as numbers, by number of dimensions. Three or four dimensions are images.
_NUMERIC_KINDS = {1: "iuf", 2: "iuf", 3: "biuf", 4: "biuf"}


@dataclass(frozen=True, slots=True)
class NpyFile:
    """An array in a .npy file that is read by slicing its rows.

    The file is not memory-mapped, because a mapping counts against a limit on the address space, and raises SIGBUS
    if the file is truncated.
    """

    file_name: str
    version: FileVersion
    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: np.dtype
    data_offset: int

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        row_count = stop - start
        column_count = get_column_count(self)
        with _translate_errors(self.file_name), self.version.open_unchanged() as file:
            if not self.is_fortran_order:
                values = self._read_items(file, start * column_count, row_count * column_count)
                return values.reshape(row_count, *self.shape[1:])
            columns = [self._read_items(file, index * len(self) + start, row_count) for index in range(column_count)]
            return np.stack(columns).reshape(*reversed(self.shape[1:]), row_count).T

    def _read_items(self, file: BinaryIO, first_index: int, item_count: int) -> np.ndarray:
        file.seek(self.data_offset + first_index * self.dtype.itemsize)
        return np.fromfile(file, self.dtype, item_count)


ArraySource = np.ndarray | NpyFile


def read_npy(file_name: str, source: Path | bytes, store: Store) -> ArraySource:
    """Return the array if it fits in memory, and otherwise an `NpyFile`. Pickled objects are rejected."""
    with _translate_errors(file_name):
        if isinstance(source, bytes):
            return np.load(io.BytesIO(source))
        npy_file = _read_header(file_name, source)
        item_count = math.prod(npy_file.shape)
        data_bytes = item_count * npy_file.dtype.itemsize
        if not npy_file.dtype.hasobject:  # `np.load` rejects the others.
            if npy_file.data_offset + data_bytes > npy_file.version.size:
                raise ValueError("it ends before its last row")
            if data_bytes and npy_file.shape and not store.reserve_memory(item_count):
                return npy_file
        with npy_file.version.open_unchanged() as file:
            return np.load(file)


def validate_array(array_name: str, array: ArraySource) -> None:
    """Raise `InputError` unless `array` is a non-empty structured array, vector, matrix or stack of images."""
    dimension_count = len(array.shape)
    is_structured = bool(array.dtype.names) and dimension_count == 1
    has_scalar_cells = dimension_count in (1, 2) and array.dtype.kind not in "cV"
    if not (is_structured or has_scalar_cells or is_numeric_array(array)):
        raise InputError(
            f"{array_name} has shape {array.shape} and dtype {array.dtype}. Expected real numbers of shape "
            "(rows, columns), or images of shape (n, height, width) or (n, height, width, channels)."
        )
    if not all(array.shape):
        raise create_empty_input_error(array_name)
    check_column_count(array_name, get_column_count(array))


def is_numeric_array(array: ArraySource) -> bool:
    """Return whether `array` can be used without conversion to a data frame and type inference."""
    return array.dtype.kind in _NUMERIC_KINDS.get(len(array.shape), "")


def get_column_count(array: ArraySource) -> int:
    """Return the number of items in one row, which for a stack of images is one image."""
    return math.prod(array.shape[1:])


def split_rows(array: ArraySource, store: Store) -> list[slice]:
    """Return the row range of each batch."""
    batch_row_count = store.get_batch_row_count(len(array.dtype.names or ()) or get_column_count(array))
    return [slice(start, min(start + batch_row_count, len(array))) for start in range(0, len(array), batch_row_count)]


def partition_array(array: ArraySource, row_ranges: Sequence[slice]) -> list[Partition[ArrayBatch]]:
    """Return a partition of a numeric array for each row range."""
    partitions = []
    for rows in row_ranges:
        if isinstance(array, NpyFile):
            read = partial(_read_batch, array, rows)
        else:  # The partition refers only to its own rows, so that a Dask worker is not sent the whole array.
            read = partial(_read_batch, array[rows], slice(None))
        partitions.append(Partition(rows.stop - rows.start, read))
    return partitions


def _read_batch(array: ArraySource, rows: slice, column_names: Sequence[str]) -> ArrayBatch:
    """Return `rows` as a 2-D batch: images are flattened, masked items are NaN, and booleans are 0 or 1."""
    values = array[rows]
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    matrix = np.asarray(values).reshape(len(values), -1)
    return ArrayBatch(matrix.view(np.uint8) if matrix.dtype == bool else matrix)


def _read_header(file_name: str, path: Path) -> NpyFile:
    version = FileVersion.from_path(path)
    with version.open_unchanged() as file:
        major_version, _ = np.lib.format.read_magic(file)
        if major_version == 1:
            shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, is_fortran_order, dtype = np.lib.format.read_array_header_2_0(file)
        if major_version == 3 and dtype.names:  # Version 3 is version 2 with field names in UTF-8, not Latin-1.
            dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
        return NpyFile(
            file_name=file_name,
            version=version,
            shape=shape,
            is_fortran_order=is_fortran_order,
            dtype=dtype,
            data_offset=file.tell(),
        )


@contextmanager
def _translate_errors(file_name: str) -> Iterator[None]:
    """Raise `InputError` in place of NumPy's errors for an invalid file."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, EOFError, SyntaxError, TokenError, OSError) as error:
        if "object" in str(error).lower():
            raise InputError(
                f"{file_name} contains pickled Python objects, which are unsafe to load. Save it as a numeric array."
            ) from error
        raise create_corrupt_file_error(file_name, "a NumPy array", error) from error
