"""Detection of the columns of numeric lists that are vectors, such as embeddings."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from kentroid.core.messages import Message, Parameter
from kentroid.io.inference.multipass import ColumnChunk, ColumnCoroutine, ColumnType, find_first_result
from kentroid.table.columns import ColumnFormat, VectorType

_FLOAT32_DTYPES = (pl.Float32, pl.Float16, pl.Int8, pl.UInt8, pl.Int16, pl.UInt16)  # float32 represents them exactly.


def is_numeric_list(dtype: Any) -> bool:
    """Return whether `dtype` is a list or an array of numbers, or an extension type such as a tensor that is one."""
    if isinstance(dtype, pl.BaseExtension):
        dtype = dtype.ext_storage()
    return dtype in (pl.List, pl.Array) and (dtype.inner.is_float() or dtype.inner.is_integer())


def estimate_list_length(cells: pl.Series) -> int:
    """Return the median length of the numeric lists in `cells`, which is at least 1."""
    return max(1, int(_get_lengths(cells).median() or 1))  # type: ignore[arg-type]


def infer_vector_type(
    table_name: str, head: pl.Series, hint: ColumnFormat | None
) -> ColumnCoroutine[ColumnType | None]:
    """Return the type of the column of numeric lists that starts with `head`, or None if the lists are not vectors.

    Lists of floats are vectors. Lists of integers are often tokens or keys, so they are vectors only if most have the
    same length, of at least 2. Vectors of different lengths are an error if they are used.
    """
    length_counts: Counter[int] = sum((yield _count_lengths), Counter())
    length = max(sorted(length_counts), key=length_counts.__getitem__, default=0)
    has_usual_length = length > 1 and 2 * length_counts[length] > length_counts.total()
    item_dtype = _get_storage(head).dtype.inner  # type: ignore[attr-defined]
    if not (hint or has_usual_length or item_dtype.is_float()) or length_counts.keys() == {0}:
        return None

    ambiguity = None
    if len(length_counts) > 1:
        example = yield from find_first_result(partial(_describe_other_length, table_name, length))
        ambiguity = Message(
            t"The vectors in column {head.name!r} of {table_name} differ in length: {example}, but the most common "
            t"length is {length:,}. Correct those rows or make them null, or exclude the column with "
            t"{Parameter('ignore')}."
        )
    vector = VectorType(length=length, precision=np.float32 if item_dtype in _FLOAT32_DTYPES else np.float64)
    return ColumnType(ColumnFormat("vector"), _convert_vectors, ambiguity, vector)


def _get_storage(cells: pl.Series) -> pl.Series:
    return cells.ext.storage() if isinstance(cells.dtype, pl.BaseExtension) else cells


def _convert_vectors(chunk: ColumnChunk) -> pl.Series:
    return _get_storage(chunk.cells)


def _get_lengths(cells: pl.Series) -> pl.Series:
    lists = _get_storage(cells)
    return lists.arr.len() if lists.dtype == pl.Array else lists.list.len()


def _count_lengths(chunk: ColumnChunk) -> Counter[int]:
    return Counter(dict(_get_lengths(chunk.cells).drop_nulls().alias("length").value_counts().iter_rows()))


def _describe_other_length(table_name: str, expected_length: int, chunk: ColumnChunk) -> str | None:
    lengths = _get_lengths(chunk.cells)
    row_indices = (lengths != expected_length).arg_true()
    if row_indices.is_empty():
        return None
    return f"{chunk.format_row_location(row_indices[0], table_name)} has length {lengths[row_indices[0]]:,}"
