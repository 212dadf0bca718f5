"""Row access for the two matrix formats that kernels accept: a C-contiguous 2-D array and a `CsrMatrix`."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from kentroid.kernels.jit import inlined, overload_by_format
from kentroid.kernels.simd.memory import load_unchecked, prefetch

Array = NDArray[Any]
Matrix = Any  # In annotations, a matrix in either format.

_MAX_PREFETCHED_COLUMNS = 256


class CsrMatrix(NamedTuple):
    """A matrix in compressed sparse row format. Column indices can be unsorted, but are unique within a row."""

    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]


def _get_dense_row_range(rows: Array, row: int) -> tuple[int, int]:
    return row * rows.shape[1], (row + 1) * rows.shape[1]


def _get_sparse_row_range(rows: CsrMatrix, row: int) -> tuple[int, int]:
    return load_unchecked(rows.indptr, row), load_unchecked(rows.indptr, row + 1)


# get_row_range(rows, row) returns the start and the stop of the flat indices of the row's stored values.
get_row_range = overload_by_format(_get_dense_row_range, _get_sparse_row_range)


# Here and in other kernels, `* 1.0` promotes float32 to float64.
def _get_dense_entry(rows: Array, row_start: int, index: int) -> tuple[int, float]:
    return index - row_start, load_unchecked(rows, index) * 1.0


def _get_sparse_entry(rows: CsrMatrix, row_start: int, index: int) -> tuple[int, float]:
    return load_unchecked(rows.indices, index), load_unchecked(rows.data, index) * 1.0


# get_entry(rows, row_start, index) returns the column and the float64 value at a flat index in the row's range.
get_entry = overload_by_format(_get_dense_entry, _get_sparse_entry)


def _prefetch_dense_row(rows: Array, row: int) -> None:
    feature_count = rows.shape[1]
    row_start = row * feature_count
    columns_per_cache_line = 16 if rows.itemsize == 4 else 8
    for column in range(0, min(feature_count, _MAX_PREFETCHED_COLUMNS), columns_per_cache_line):
        prefetch(rows, row_start + column)
    prefetch(rows, row_start + feature_count - 1)


def _prefetch_sparse_row(rows: CsrMatrix, row: int) -> None:
    prefetch(rows.data, load_unchecked(rows.indptr, row))
    prefetch(rows.indices, load_unchecked(rows.indptr, row))


prefetch_row = overload_by_format(_prefetch_dense_row, _prefetch_sparse_row)


@inlined
def get_weight(weights: Array, row: int) -> float:
    """Return `weights[row]`, or 1 if `weights` is empty."""
    return load_unchecked(weights, row) if weights.size else 1.0
