"""The table: a schema and lazily read batches, with the operations that map over them."""

import operator
import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from functools import partial, reduce
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kentroid.core.errors import InputError
from kentroid.core.types import FloatArray, IntArray, Precision
from kentroid.table.array_batch import ArrayBatch
from kentroid.table.batch import Batch, BatchFunction
from kentroid.table.columns import Column, ColumnFormat, ColumnInfo, ParsingContext, TypedColumns
from kentroid.table.partition import FramePartition, Partition, concat_partitions
from kentroid.table.source_metadata import SourceMetadata
from kentroid.table.store import Store, check_memory
from kentroid.table.strings import cast_to_string, quote_cell
from kentroid.table.tasks import BatchTask

MAX_SMALL_ROW_COUNT = 250_000
MAX_SMALL_CELL_COUNT = 10_000_000
MIN_LARGE_ROW_COUNT = 10_000
_MIN_BYTES_PER_CELL = 8
_MAX_MATCH_INDICES = 20
_MAX_LISTED_COLUMNS = 12
_MEMORY_REMEDY = "Use fewer rows or columns."
_KIND_DESCRIPTIONS = {"date": "dates", "boolean": "Boolean values", "number": "numbers", "vector": "vectors"}


def is_large_shape(row_count: int, column_count: int) -> bool:
    """Return whether a table of this shape is processed in batches, with sketches and samples.

    Only the shape decides, so that results never depend on the available memory.
    """
    if row_count > MAX_SMALL_ROW_COUNT:
        return True
    return row_count * column_count > MAX_SMALL_CELL_COUNT and row_count > MIN_LARGE_ROW_COUNT


class RowMatches(NamedTuple):
    """The rows that satisfy a predicate: their count, and the table indices of the first few."""

    row_count: int
    row_indices: list[int]


@dataclass(eq=False, repr=False, kw_only=True)
class Table:
    """Rows of named, typed columns, as a sequence of batches.

    The `read_*` methods return whole columns. They raise `InputError` if the table is out-of-core and the result
    cannot fit in memory.

    Attributes
    ----------
    name : str
        The source, as messages name it.
    columns : sequence of ColumnInfo
        The schema.
    partitions : sequence of Partition
        The readers of the batches, in row order.
    store : Store
        Holds the partitions and runs the tasks. A small table needs only the default, which is local and in memory.
    is_large : bool
        Whether statistics may be sketched or sampled; see `is_large_shape`. Otherwise there is exactly one batch,
        which stays loaded.
    notes : list of str
        One sentence for each decision that the reader made.
    parsing_context : ParsingContext
        The options and hints with which the cells were parsed.
    source_metadata : SourceMetadata
        The types and index that a typed source declares.
    paths : tuple of Path
        The source files, which no output may overwrite.
    precision : numpy.float32 or numpy.float64
        A floating-point type that represents all numeric values exactly.
    image_shape : tuple of int or None
        The shape of an image, if each row holds the pixels of one.
    is_array : bool
        Whether the rows are those of one numeric array, so that the batches are `ArrayBatch` objects.
    is_document_collection : bool
        Whether each row is a text file, with its name in the column `file` and its content in `text`.
    """

    name: str
    columns: Sequence[ColumnInfo]
    partitions: Sequence[Partition[Batch]]
    store: Store = field(default_factory=Store)
    is_large: bool = False
    notes: list[str] = field(default_factory=list)
    parsing_context: ParsingContext = field(default_factory=ParsingContext)
    source_metadata: SourceMetadata = field(default_factory=SourceMetadata)
    paths: tuple[Path, ...] = ()
    precision: Precision = np.float64
    image_shape: tuple[int, ...] | None = None
    is_array: bool = False
    is_document_collection: bool = False

    def __post_init__(self) -> None:
        self._columns_by_name = {column.name: column for column in self.columns}
        self._batch_starts = list(accumulate((partition.row_count for partition in self.partitions), initial=0))
        self.row_count = self._batch_starts.pop()
        self.statistics_cache: dict[object, Any] = {}  # For results that would otherwise take another pass.
        self._materialized: Table | None = None
        if not self.is_large:
            (partition,) = self.partitions
            self.partitions = [_wrap_batch(partition.read(self.column_names), self.name)]

    @classmethod
    def from_columns(cls, name: str, cells: pl.DataFrame, columns: Sequence[Column], **attributes: Any) -> Table:
        """Create a small table from cells and values that are in memory."""
        schema = [ColumnInfo(column.name, column.kind, column.missing_count) for column in columns]
        return cls(
            name=name, columns=schema, partitions=[_wrap_batch(Batch.from_columns(cells, columns))], **attributes
        )

    @classmethod
    def from_partitions(
        cls, name: str, cell_partitions: Sequence[FramePartition], typed_columns: TypedColumns, **attributes: Any
    ) -> Table:
        """Create a table from partitions of source cells and the result of type inference on them."""
        schema = typed_columns.columns
        kinds = {column.name: column.kind for column in schema}
        partitions = [
            cells.with_reader(partial(Batch, cells, values, kinds))
            for cells, values in zip(cell_partitions, typed_columns.value_partitions, strict=True)
        ]
        return cls(
            name=name, columns=schema, partitions=partitions, parsing_context=typed_columns.context, **attributes
        )

    @classmethod
    def from_arrays(cls, name: str, partitions: Sequence[Partition[ArrayBatch]], **attributes: Any) -> Table:
        """Create a table from the row ranges of a numeric array. One pass counts the missing values."""
        table = cls(name=name, columns=[], partitions=partitions, **attributes)
        summaries = table.map_batches(_summarize_array)
        column_names, precision, missing_counts = next(summaries)
        missing_counts = sum((counts for *_, counts in summaries), start=missing_counts)
        schema = [
            ColumnInfo(column, "number", missing_count)
            for column, missing_count in zip(column_names, missing_counts.tolist(), strict=True)
        ]
        return replace(table, columns=schema, precision=precision, is_array=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rows and the cached results. The unpickled table is in memory, with the same batches."""
        self._check_memory(3 * len(self.columns), extra_bytes=self.store.byte_count)
        state = {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}
        del state["store"]
        state["partitions"] = [
            partition.with_reader(partial(_get_batch, partition.read(self.column_names)))
            for partition in self.partitions
        ]
        return _unpickle_table, (state, self.store.load_cached_results())

    @property
    def column_names(self) -> list[str]:
        return list(self._columns_by_name)

    def get_column(self, name: str) -> ColumnInfo:
        """Return the schema entry of a column, or raise `InputError`."""
        if name not in self._columns_by_name:
            raise self.create_unknown_column_error(name)
        return self._columns_by_name[name]

    def get_formats(self, names: Iterable[str]) -> dict[str, ColumnFormat]:
        """Return how the columns `names` were parsed, as hints for reading other rows of the same columns."""
        return {name: column_format for name in names if (column_format := self.get_column(name).format)}

    def find_string_columns(self, names: Sequence[str]) -> list[str]:
        """Return those of the columns `names` whose source cells are strings."""
        return self.partitions[0].read(()).find_string_columns(names) if names else []

    def create_tasks[Result](
        self, function: BatchFunction[Result], column_names: Sequence[str]
    ) -> list[BatchTask[Result]]:
        """Return a task for each batch that preloads the values of `column_names` and calls `function`.

        A task may be sent to a Dask worker, so `function` must not refer to a table.
        """
        names = list(column_names)
        return [
            BatchTask(partial(_run_on_batch, function, partition, start, names), self.store.get_result_loaders(index))
            for index, (partition, start) in enumerate(zip(self.partitions, self._batch_starts, strict=True))
        ]

    def map_batches[Result](
        self, function: BatchFunction[Result], column_names: Sequence[str] = ()
    ) -> Iterator[Result]:
        """Yield `function` of each batch, in row order. The arguments are those of `create_tasks`."""
        return self.store.run_tasks(self.create_tasks(function, column_names))

    def sum_batches(self, function: BatchFunction[Any], column_names: Sequence[str] = ()) -> Any:
        """Return the sum over all batches of the number or array that `function` returns."""
        return reduce(operator.add, self.map_batches(function, column_names))

    def cache_per_batch[Result](
        self, function: BatchFunction[Result], column_names: Sequence[str] = ()
    ) -> BatchFunction[Result]:
        """Evaluate `function` on every batch now, and return a function that looks up a batch's result.

        The lookup also accepts the batches of the tables that `transform_batches` relates to this one. The results
        are freed with the lookup function.
        """
        tasks = self.create_tasks(function, column_names)
        if not self.store.is_out_of_core:
            row_ranges = zip(self._batch_starts, (partition.row_count for partition in self.partitions), strict=True)
            return partial(_get_result_by_range, dict(zip(row_ranges, self.store.run_tasks(tasks), strict=True)))
        key = uuid.uuid4().hex
        get_result = partial(_get_result_by_key, key)
        self.store.cache_results(key, tasks, owner=get_result)
        return get_result

    def find_rows(self, predicate: BatchFunction[np.ndarray], column_names: Sequence[str] = ()) -> RowMatches:
        """Find the rows for which the Boolean mask that `predicate` returns is true."""
        return self.find_rows_for_each(lambda batch: [predicate(batch)], column_names)[0]

    def find_rows_for_each(
        self, predicates: BatchFunction[Iterable[np.ndarray]], column_names: Sequence[str]
    ) -> list[RowMatches]:
        """Do `find_rows` for each of the masks that `predicates` returns, in one pass."""
        matches_by_batch = self.map_batches(partial(_find_matches, predicates), column_names)
        return [_merge_matches(matches) for matches in zip(*matches_by_batch, strict=True)]

    def gather_rows(
        self, function: BatchFunction[np.ndarray], row_indices: IntArray, column_names: Sequence[str] = ()
    ) -> np.ndarray:
        """Return the elements at the table's `row_indices` of the per-row array that `function` returns."""
        order = np.argsort(row_indices, kind="stable")
        sorted_indices = row_indices[order]
        parts = self.map_batches(lambda batch: function(batch)[batch.to_local_indices(sorted_indices)], column_names)
        return np.concatenate(list(parts))[np.argsort(order)]

    def transform_batches(
        self, transform: Callable[[Batch], Batch], changed_columns: Sequence[ColumnInfo] = ()
    ) -> Table:
        """Return a table whose batches are passed through `transform`, which calls `Batch.replace_columns`."""
        return self.replace_partitions([partition.map(transform) for partition in self.partitions], changed_columns)

    def replace_partitions(
        self, partitions: Sequence[Partition[Batch]], changed_columns: Sequence[ColumnInfo]
    ) -> Table:
        """Return a table of the same rows, whose new `partitions` have the schema entries `changed_columns`."""
        schema = self._columns_by_name | {column.name: column for column in changed_columns}
        return replace(self, partitions=partitions, columns=list(schema.values()), precision=np.float64, is_array=False)

    def materialize(self, operation: str = "Loading", remedy: object = _MEMORY_REMEDY) -> Table:
        """Return the same rows as a small table.

        If they do not fit in memory, the error message starts with `operation` and the table's name, and ends with
        the message part `remedy`.
        """
        if not self.is_large:
            return self
        if self._materialized is None:
            self._check_memory(3 * len(self.columns), operation, remedy, extra_bytes=self.store.byte_count)
            values = self._concat_values(self.column_names)
            columns = [Column(column.kind, values[column.name].rechunk()) for column in self.columns]
            batch = Batch.from_columns(self.read_cells(), columns, self.precision)
            self._materialized = replace(
                self, partitions=[_wrap_batch(batch)], store=Store(), is_large=False, is_array=False
            )
        return self._materialized

    def to_batch(self) -> Batch:
        """Return all rows as one batch. This materializes a large table, whose cached results do not carry over."""
        return self.materialize().partitions[0].read(())

    def get_cell_partitions(self) -> list[FramePartition]:
        """Return the partitions of source cells."""
        return [partition.with_reader(partial(_read_cells, partition)) for partition in self.partitions]

    def read_cells(self, names: Sequence[str] | None = None) -> pl.DataFrame:
        """Return the source cells of the columns `names`, or of all columns."""
        names = self.column_names if names is None else names
        self._check_memory(2 * len(names))
        return concat_partitions(self.get_cell_partitions(), names)

    def read_cells_at(self, row_indices: Sequence[int], names: Sequence[str]) -> pl.DataFrame:
        """Return the source cells of some rows. Only the batches that contain them are read."""
        frames = []
        for batch_index, indices in groupby(row_indices, self._find_batch_index):
            local_indices = [row_index - self._batch_starts[batch_index] for row_index in indices]
            frames.append(_read_cells(self.partitions[batch_index], names)[local_indices])
        return pl.concat(frames) if frames else _read_cells(self.partitions[0], names).clear()

    def read_values(self, name: str) -> pl.Series:
        """Return the parsed values of a column."""
        self._check_memory(2)
        return self._concat_values([self.get_column(name).name]).to_series().rechunk()

    def read_floats(self, name: str) -> FloatArray:
        """Return a non-text column as `Batch.get_floats` does."""
        return Column(self.get_column(name).kind, self.read_values(name)).cast_to_float().to_numpy()

    def format_row_location(self, row_index: int) -> str:
        """Return the one-based row number in the source file, and that file's name: "row 3 of in.csv"."""
        batch_index = self._find_batch_index(row_index)
        partition = self.partitions[batch_index]
        row_number = partition.first_row_index + row_index - self._batch_starts[batch_index] + 1
        return f"row {row_number:,} of {partition.file_name}"

    def create_unknown_column_error(self, name: str) -> InputError:
        """Return the error for a column that does not exist, with the most similar name or a list of names."""
        folded_name = name.casefold()
        names_by_folded = {column_name.casefold(): column_name for column_name in self.column_names}
        matches = get_close_matches(folded_name, names_by_folded, n=1)
        matches = matches or [candidate for candidate in names_by_folded if folded_name in candidate]
        if matches:
            return InputError(f"{self.name} has no column {name!r}. Did you mean {names_by_folded[matches[0]]!r}?")
        choices = ", ".join(map(repr, self.column_names[:_MAX_LISTED_COLUMNS]))
        if len(self.columns) > _MAX_LISTED_COLUMNS:
            choices += f" and {len(self.columns) - _MAX_LISTED_COLUMNS:,} more"
        return InputError(f"{self.name} has no column {name!r}. Choose from {choices}.")

    def create_kind_error(self, name: str, expected: str, remedy: object = "Correct its cells.") -> InputError:
        """Return the error for a column that must hold `expected`, such as "numbers". `remedy` is a message part.

        The message quotes the first value that is not a number or, if there is none, the first value.
        """
        column = self.get_column(name)
        if column.missing_count == self.row_count:
            return InputError(f"Column {name!r} of {self.name} is empty, but must hold {expected}. ", remedy)
        non_numeric, non_missing = self.find_rows_for_each(partial(_flag_example_rows, name), [name])
        row_index = (non_numeric.row_indices or non_missing.row_indices)[0]
        cell = cast_to_string(self.read_cells_at([row_index], [name]).to_series()).item()
        location = self.format_row_location(row_index).removesuffix(f" of {self.name}")
        actual = _KIND_DESCRIPTIONS.get(column.kind, "text")
        return InputError(
            f"Column {name!r} of {self.name} holds {actual}, not {expected}: {location} is {quote_cell(cell)}. ", remedy
        )

    def _find_batch_index(self, row_index: int) -> int:
        return bisect_right(self._batch_starts, row_index) - 1

    def _concat_values(self, names: Sequence[str]) -> pl.DataFrame:
        partitions = [partition.with_reader(partial(_read_values, partition)) for partition in self.partitions]
        return concat_partitions(partitions, names)

    def _check_memory(
        self, column_count: int, operation: str = "Loading", remedy: object = _MEMORY_REMEDY, *, extra_bytes: int = 0
    ) -> None:
        if self.store.is_out_of_core:
            required_bytes = extra_bytes + _MIN_BYTES_PER_CELL * self.row_count * column_count
            check_memory(required_bytes, f"{operation} {self.name}", remedy)


def _wrap_batch(batch: Batch, file_name: str = "") -> Partition[Batch]:
    return Partition(row_count=batch.row_count, read=partial(_get_batch, batch), file_name=file_name)


def _get_batch(batch: Batch, column_names: Sequence[str]) -> Batch:
    return batch


def _unpickle_table(state: dict[str, Any], cached_results: dict[str, list[Any]]) -> Table:
    return Table(**state, store=Store(cached_results=cached_results))


def _run_on_batch[Result](
    function: BatchFunction[Result],
    partition: Partition[Batch],
    start: int,
    column_names: Sequence[str],
    cached_results: Mapping[str, Any],
) -> Result:
    batch = partition.read(column_names)
    batch.start = start
    batch.cached_results = cached_results
    return function(batch)


def _get_result_by_range[Result](results: Mapping[tuple[int, int], Result], batch: Batch) -> Result:
    return results[batch.start, batch.row_count]


def _get_result_by_key(key: str, batch: Batch) -> Any:
    return batch.cached_results[key]


def _read_cells(partition: Partition[Batch], names: Sequence[str]) -> pl.DataFrame:
    return partition.read(()).read_cells(names)


def _read_values(partition: Partition[Batch], names: Sequence[str]) -> pl.DataFrame:
    batch = partition.read(names)
    return pl.DataFrame([batch.get_column(name).values for name in names])


def _summarize_array(batch: Batch) -> tuple[list[str], Precision, np.ndarray]:
    assert isinstance(batch, ArrayBatch)
    return batch.column_names, batch.precision, batch.missing_counts


def _flag_example_rows(name: str, batch: Batch) -> list[np.ndarray]:
    """Return the masks of the values that are not numbers, and of all non-missing values."""
    text = cast_to_string(batch.get_column(name).values)
    is_non_numeric = text.is_not_null() & text.cast(pl.Float64, strict=False).is_null()
    return [is_non_numeric.to_numpy(), text.is_not_null().to_numpy()]


def _find_matches(predicates: BatchFunction[Iterable[np.ndarray]], batch: Batch) -> list[RowMatches]:
    return [
        RowMatches(row_count=len(indices), row_indices=(batch.start + indices[:_MAX_MATCH_INDICES]).tolist())
        for indices in map(np.flatnonzero, predicates(batch))
    ]


def _merge_matches(batch_matches: Sequence[RowMatches]) -> RowMatches:
    row_count = sum(matches.row_count for matches in batch_matches)
    row_indices = [row_index for matches in batch_matches for row_index in matches.row_indices]
    return RowMatches(row_count=row_count, row_indices=row_indices[:_MAX_MATCH_INDICES])
