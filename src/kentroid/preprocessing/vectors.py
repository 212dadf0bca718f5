"""Detection and reading of vectors: a column of equal-length numeric lists, or the rows of a matrix of embeddings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kentroid.core.errors import InputError
from kentroid.core.formatting import format_list
from kentroid.core.messages import Parameter
from kentroid.core.types import FloatArray
from kentroid.preprocessing.column_roles import ColumnRoles, infer_column_roles
from kentroid.preprocessing.options import PreprocessingOptions
from kentroid.runtime.threads import map_row_blocks
from kentroid.table.array_batch import ArrayBatch
from kentroid.table.batch import Batch
from kentroid.table.column_selection import select_columns
from kentroid.table.table import Table
lazy from kentroid.estimators.vector_column import convert_vector_column

# A narrower matrix has a summary of its columns and, by default, a learned metric.
MIN_MATRIX_COLUMN_COUNT = 129


def infer_vector_roles(table: Table, options: PreprocessingOptions) -> ColumnRoles | None:
    """Return the column roles if the input is vectors, and otherwise None."""
    if name := _select_vector_column(table, options):
        if options.scale not in ("auto", "none") or options.metric == "haversine":
            conflict = Parameter("metric", "haversine") if options.metric == "haversine" else Parameter("scale")
            raise InputError(t"Column {name!r} holds vectors, which are clustered as they are. Omit {conflict}.")
        return infer_column_roles(table, replace(options, columns=[name], scale="auto"))
    if not _is_embedding_matrix(table, options):
        return None
    return ColumnRoles(
        table=table,
        roles=dict.fromkeys(table.column_names, "number"),
        described_columns=[],
        categorical_columns=[],
        missing_values={},
        sentinels={},
        distributions={},
    )


def read_vectors(batch: Batch, names: Sequence[str], length: int) -> NDArray[np.number]:
    """Return the vectors in one column, or across the numeric columns `names`, as rows. A null vector is all NaN.

    The result may be a read-only view of the batch.
    """
    if isinstance(batch, ArrayBatch) and list(names) == batch.column_names:
        return batch.array
    if len(names) > 1:
        return batch.create_block_reader(names)(slice(None)).T
    values = batch.get_column(names[0]).values
    if not values.has_nulls():
        return convert_vector_column(values)
    if not values.count():
        return np.full((batch.row_count, length), np.nan, np.float32)
    present_vectors = convert_vector_column(values.drop_nulls())
    vectors = np.full((batch.row_count, length), np.nan, np.promote_types(present_vectors.dtype, np.float32))
    vectors[values.is_not_null().to_numpy()] = present_vectors
    return vectors


def has_embedding_scale(stds: FloatArray, signed_count: int) -> bool:
    """Return whether columns with these standard deviations, of which `signed_count` have both signs, share a unit."""
    return len(stds) >= 32 and signed_count >= 0.9 * len(stds) and bool(stds.max() <= 8 * np.median(stds))


def _select_vector_column(table: Table, options: PreprocessingOptions) -> str | None:
    """Return the only column of vectors that `columns` and `ignore` leave, or None if they leave none."""
    if not any(column.kind == "vector" for column in table.columns):
        return None
    ignored_names = select_columns(table, options.ignore or [])
    names = table.column_names if options.columns is None else select_columns(table, options.columns)
    columns = [table.get_column(name) for name in names if name not in ignored_names]
    vector_columns = [column for column in columns if column.kind == "vector"]
    if not vector_columns:
        return None
    if options.columns is None:
        # Lists of different lengths, such as the scores of tokens, do not compete with vectors.
        columns = [column for column in vector_columns if not column.ambiguity] or vector_columns[:1]
    if len(columns) == 1:
        return columns[0].name
    listed_names = format_list([repr(column.name) for column in columns])
    raise InputError(
        t"A column of vectors must be the only input, but {table.name} has the inputs {listed_names}. "
        t"Select one, as in {Parameter('columns', [vector_columns[0].name])}."
    )


def _is_embedding_matrix(table: Table, options: PreprocessingOptions) -> bool:
    """Return whether all columns of a wide, complete array are inputs that need no scaling of their own."""
    column_options = (options.ignore, options.categorical, options.missing, options.label, options.describe)
    if len(table.columns) < MIN_MATRIX_COLUMN_COUNT or table.image_shape or not table.is_array:
        return False
    if any(option is not None for option in (*column_options, options.weights)) or options.metric == "haversine":
        return False
    if options.columns is not None and select_columns(table, options.columns) != table.column_names:
        return False
    if any(column.missing_count for column in table.columns) or options.scale not in ("auto", "none"):
        return False
    if options.scale == "none" or options.metric == "cosine":
        return True
    sums, sums_of_squares, has_negative, has_positive = table.sum_batches(_sum_column_moments)
    with np.errstate(all="ignore"):
        variances = sums_of_squares / table.row_count - (sums / table.row_count) ** 2
        return has_embedding_scale(np.sqrt(variances.clip(0)), int(np.count_nonzero(has_negative * has_positive)))


def _sum_column_moments(batch: Batch) -> FloatArray:
    """Return each column's sum and sum of squares, and counts that are nonzero if it has negative, positive values."""
    assert isinstance(batch, ArrayBatch)

    def sum_block(rows: slice) -> FloatArray:
        block: FloatArray = batch.array[rows].astype(batch.precision, copy=False)
        with np.errstate(all="ignore"):
            sums = [block.sum(axis=0), np.einsum("ij,ij->j", block, block)]
        return np.array([*sums, block.min(axis=0) < 0, block.max(axis=0) > 0], np.float64)

    return np.sum(map_row_blocks(sum_block, *batch.array.shape), axis=0)
