"""A column of equal-length numeric vectors as a matrix."""

from typing import Any

import numpy as np

from kentroid.core.errors import InputError


def convert_vector_column(X: Any) -> Any:
    """Return a pandas, Polars or Arrow column of vectors as a two-dimensional array, and any other input unchanged.

    A data frame or table that has only such a column counts as that column.
    """
    column = X
    if getattr(X, "shape", ())[1:] == (1,) and hasattr(X, "columns"):
        column = X.iloc[:, 0] if hasattr(X, "iloc") else X[X.columns[0]] if hasattr(X, "to_series") else X[0]
    if isinstance(getattr(column, "dtype", None), np.dtype):
        if column.dtype != object or column.ndim != 1:
            return X
        cells = np.asarray(column)
        return _stack_cells(cells) if any(np.ndim(cell) == 1 for cell in cells) else X
    if hasattr(column, "__arrow_c_stream__") or hasattr(column, "__arrow_c_array__"):
        if len(getattr(column, "shape", ())) == 2:
            return X
        import pyarrow as pa

        array = pa.chunked_array([pa.array(column)] if hasattr(column, "__arrow_c_array__") else column)
        if isinstance(array.type, pa.FixedShapeTensorType) and len(array.type.shape) == 1:
            array = pa.chunked_array([chunk.storage for chunk in array.chunks], array.type.storage_type)
        if isinstance(array.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and len(array):
            return _view_arrow_lists(array)
    return X


def _stack_cells(cells: np.ndarray) -> np.ndarray:
    vectors = list(map(np.asarray, cells))
    _check_lengths(np.array([len(vector) if vector.ndim == 1 else -1 for vector in vectors]))
    return np.concatenate(vectors).reshape(len(vectors), -1)


def _view_arrow_lists(array: Any) -> np.ndarray:
    """Return the values without a copy if they are in one chunk. A null element becomes NaN."""
    import pyarrow.compute as pc

    _check_lengths(pc.list_value_length(array).fill_null(-1).to_numpy())
    return pc.list_flatten(array).to_numpy().reshape(len(array), -1)


def _check_lengths(lengths: np.ndarray) -> None:
    """Raise `InputError` unless all `lengths` are equal. -1 marks a missing vector."""
    if lengths.min() < 0:
        raise InputError(
            f"The column of vectors has no vector in row {np.argmin(lengths):,} (counted from 0). Remove such rows."
        )
    if lengths.min() != lengths.max():
        row = np.argmax(lengths != lengths[0])
        raise InputError(
            f"The vectors must have the same length, but row 0 has {lengths[0]:,} values and row {row:,} has "
            f"{lengths[row]:,}."
        )
