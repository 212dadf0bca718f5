"""A range of a table's rows in memory: the unit on which every computation runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kentroid.core.types import FloatArray, IntArray, Precision
from kentroid.table.categories import CategoryCodes
from kentroid.table.columns import Column, ColumnKind
from kentroid.table.partition import FramePartition, wrap_frame

type BatchFunction[Result] = Callable[[Batch], Result]
type WeightFunction = BatchFunction[FloatArray] | None  # None gives every row the weight 1.
type BlockReader = Callable[[slice], NDArray[np.floating]]


class Batch:
    """Consecutive rows of a table, both as source cells and as parsed values.

    Parameters
    ----------
    cells : Partition
        Reads the cells as the source has them: strings from text files and workbooks, and otherwise its own dtypes.
    values : Partition
        Reads the parsed values of the same rows.
    kinds : mapping
        The kind of every column, in table order.
    preloaded_names : sequence of str
        The columns whose values are loaded now, in one read. The others are loaded on first use.
    precision : numpy.float32 or numpy.float64
        A floating-point type that represents all numeric values exactly.

    Attributes
    ----------
    start : int
        The index of the first row in the table. `Table` sets it.
    cached_results : mapping
        This batch's results of `Table.cache_per_batch`, if the table is out-of-core. `Table` sets it.
    """

    def __init__(
        self,
        cells: FramePartition,
        values: FramePartition,
        kinds: Mapping[str, ColumnKind],
        preloaded_names: Sequence[str] = (),
        *,
        precision: Precision = np.float64,
    ) -> None:
        self.row_count = cells.row_count
        self.precision = precision
        self.start = 0
        self.cached_results: Mapping[str, Any] = {}
        self._cells = cells
        self._values = values
        self._kinds = kinds
        self._loaded_values = values.read(preloaded_names).to_dict() if preloaded_names else {}
        self._category_codes: dict[str, CategoryCodes] = {}

    @staticmethod
    def from_columns(cells: pl.DataFrame, columns: Sequence[Column], precision: Precision = np.float64) -> Batch:
        """Create a batch from cells and values that are already in memory."""
        values = pl.DataFrame([column.values for column in columns])
        kinds = {column.name: column.kind for column in columns}
        return Batch(wrap_frame(cells), wrap_frame(values), kinds, values.columns, precision=precision)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rows rather than their readers, which may refer to temporary files."""
        columns = [self.get_column(name) for name in self._kinds]
        return Batch.from_columns, (self.read_cells(), columns, self.precision)

    @property
    def column_names(self) -> list[str]:
        return list(self._kinds)

    def read_cells(self, names: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the source cells of the columns `names`, or of all columns."""
        return self._cells.read(self.column_names if names is None else names)

    def read_string_cells(self, name: str) -> pl.Series | None:
        """Return the source cells of a column if they are strings."""
        cells = self.read_cells([name]).to_series()
        return cells if cells.dtype == pl.String else None

    def find_string_columns(self, names: Sequence[str]) -> list[str]:
        """Return those of the columns `names` whose source cells are strings."""
        return [name for name, dtype in self.read_cells(names).schema.items() if dtype == pl.String]

    def get_column(self, name: str) -> Column:
        """Return the parsed values of a column."""
        if name not in self._loaded_values:
            self._loaded_values[name] = self._values.read([name]).to_series()
        return Column(self._kinds[name], self._loaded_values[name])

    def get_floats(self, name: str) -> FloatArray:
        """Return a non-text column as `Column.cast_to_float` does, with NaN for missing values."""
        return self.get_column(name).cast_to_float().to_numpy()

    def get_categories(self, name: str) -> CategoryCodes:
        """Return a column of any kind as category codes."""
        if name not in self._category_codes:
            self._category_codes[name] = CategoryCodes.from_values(self.get_column(name).values)
        return self._category_codes[name]

    def create_block_reader(self, names: Sequence[str]) -> BlockReader:
        """Return a function from a row slice to the floats of the columns `names`, with shape (columns, rows)."""
        floats = {str(index): self.get_column(name).cast_to_float() for index, name in enumerate(names)}
        return partial(_read_block, pl.DataFrame(floats))

    def replace_columns(self, columns: Iterable[Column]) -> Batch:
        """Return a batch with the same source cells, and with `columns` in place of the values of those names."""
        new_columns = {column.name: column for column in columns}
        kinds = {**self._kinds} | {name: column.kind for name, column in new_columns.items()}
        batch = Batch(self._cells, self._values, kinds)
        batch.start = self.start
        batch.cached_results = self.cached_results
        batch._loaded_values = self._loaded_values | {name: column.values for name, column in new_columns.items()}
        return batch

    def to_local_indices(self, sorted_row_indices: IntArray) -> IntArray:
        """Select the table row indices that lie in this batch, and return them relative to its start."""
        first, last = np.searchsorted(sorted_row_indices, [self.start, self.start + self.row_count])
        return sorted_row_indices[first:last] - self.start


def _read_block(frame: pl.DataFrame, rows: slice) -> NDArray[np.floating]:
    return frame[rows].to_numpy().T
