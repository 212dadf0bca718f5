"""A batch over a NumPy array, which may be a memory map. It is copied to column-major order only on demand."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, override

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kentroid.core.types import FloatArray
from kentroid.table.batch import Batch, BlockReader
from kentroid.table.columns import Column
from kentroid.table.number_parsing import mask_non_finite
from kentroid.table.partition import Partition, select_frame_columns

BLOCK_CELL_COUNT = 1 << 20


class ArrayBatch(Batch):
    """The columns of a 2-D array of integers or floats, named from `column_1`. Non-finite values are missing."""

    def __init__(self, array: NDArray) -> None:
        self._columns = _ArrayColumns(array)
        super().__init__(
            cells=Partition(len(array), self._columns.read_cells),
            values=Partition(len(array), self._columns.read_values),
            kinds=dict.fromkeys(self._columns.indices, "number"),
            precision=np.float32 if array.dtype == np.float32 else np.float64,
        )

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayBatch, (self._columns.array,)

    @property
    def array(self) -> NDArray:
        return self._columns.array

    @property
    def missing_counts(self) -> NDArray[np.int64]:
        """The number of missing values in each column."""
        return self._columns.missing_counts

    @override
    def read_string_cells(self, name: str) -> None:
        return None

    @override
    def find_string_columns(self, names: Sequence[str]) -> list[str]:
        return []

    @override
    def get_column(self, name: str) -> Column:
        # The float64 values are not cached, because they would be a second copy of the array.
        return Column("number", self._columns.read_series(name))

    @override
    def get_floats(self, name: str) -> FloatArray:
        index = self._columns.indices[name]
        values = self._columns.transposed[index].astype(np.float64)
        return _replace_non_finite(values) if self.missing_counts[index] else values

    @override
    def create_block_reader(self, names: Sequence[str]) -> BlockReader:
        indices = np.array([self._columns.indices[name] for name in names], np.intp)
        has_missing = bool(self.missing_counts[indices].any())
        return partial(_read_block, self._columns.array, indices, has_missing)


class _ArrayColumns:
    """Cached column-major views of an array.

    They are separate from `ArrayBatch` because its partitions refer to them. A reference cycle would keep each batch
    in memory until the garbage collector runs.
    """

    def __init__(self, array: NDArray) -> None:
        self.array = array
        self.indices = {f"column_{index + 1}": index for index in range(array.shape[1])}

    @cached_property
    def transposed(self) -> NDArray:
        """A contiguous copy of the transpose, in a dtype and byte order that Polars supports."""
        dtype = self.array.dtype.newbyteorder("=")
        if dtype.kind == "f" and dtype != np.float32:
            dtype = np.dtype(np.float64)
        transposed = np.empty(self.array.shape[::-1], dtype)
        for rows in self._iterate_row_blocks():
            transposed[:, rows] = self.array[rows].T
        return transposed

    @cached_property
    def frame(self) -> pl.DataFrame:
        return pl.DataFrame([pl.Series(name, self.transposed[index]) for name, index in self.indices.items()])

    @cached_property
    def missing_counts(self) -> NDArray[np.int64]:
        """The number of non-finite values in each column, from one pass in row order."""
        counts = np.zeros(len(self.indices), np.int64)
        for rows in self._iterate_row_blocks():
            is_finite = np.isfinite(self.array[rows])
            if not is_finite.all():
                counts += np.count_nonzero(~is_finite, axis=0)
        return counts

    def read_cells(self, names: Sequence[str]) -> pl.DataFrame:
        return select_frame_columns(self.frame, names)

    def read_series(self, name: str) -> pl.Series:
        return mask_non_finite(self.frame[name].cast(pl.Float64))

    def read_values(self, names: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame([self.read_series(name) for name in names])

    def _iterate_row_blocks(self) -> Iterator[slice]:
        step = max(1, BLOCK_CELL_COUNT // len(self.indices))
        return (slice(start, start + step) for start in range(0, len(self.array), step))


def _read_block(
    array: NDArray, column_indices: NDArray[np.intp], has_missing: bool, rows: slice
) -> NDArray[np.floating]:
    block = array[rows, column_indices]
    return (_replace_non_finite(block) if has_missing else block).T


def _replace_non_finite(values: NDArray) -> NDArray:
    return np.where(np.isfinite(values), values, np.nan)
