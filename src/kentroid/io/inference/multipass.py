"""Execution of per-column coroutines in shared passes over the partitions of a table.

A column coroutine is a generator that analyzes one column. It yields a function of a `ColumnChunk`, is sent the list of
that function's results for all partitions, and finally returns its conclusion. `PassScheduler` advances the coroutines
of all columns in lockstep, so that one pass over the partitions serves all of them.
"""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from kentroid.core.messages import Message
from kentroid.runtime.threads import parallel_map
from kentroid.table.columns import ColumnFormat, VectorType
from kentroid.table.number_parsing import ParsedNumbers
from kentroid.table.partition import FramePartition
from kentroid.table.store import Store
from kentroid.table.strings import mask_missing_tokens

type ChunkFunction[Result] = Callable[[ColumnChunk], Result]
type ColumnCoroutine[Result] = Generator[ChunkFunction[Any], list[Any], Result]
type Converter = ChunkFunction[pl.Series]  # Converts the source cells to typed values.


class ColumnType(NamedTuple):
    """The conclusion of type inference on one column. The other fields are those of `ColumnInfo`."""

    format: ColumnFormat
    converter: Converter
    ambiguity: Message | None = None
    vector: VectorType | None = None


class ColumnChunk:
    """The cells of one column in one partition, with a cache of the series that are derived from them."""

    def __init__(self, cells: pl.Series, partition: FramePartition) -> None:
        self.cells = cells
        self._file_name = partition.file_name
        self._first_row_index = partition.first_row_index
        self._converted: dict[Converter, pl.Series] = {}

    @cached_property
    def floats(self) -> pl.Series:
        """The cells cast to Float64, with null where the cast fails."""
        return self.cells.cast(pl.Float64, strict=False)

    @cached_property
    def tokens(self) -> pl.Series:
        """The stripped and normalized cells, with null for missing value tokens such as "NA"."""
        return mask_missing_tokens(self.cells)

    @cached_property
    def parsed_numbers(self) -> ParsedNumbers:
        """The tokens parsed with each decimal separator."""
        return ParsedNumbers.from_cells(self.tokens)

    def convert_once(self, converter: Converter) -> pl.Series:
        """Return `converter(self)`, which is cached."""
        if converter not in self._converted:
            self._converted[converter] = converter(self)
        return self._converted[converter]

    def format_row_location(self, row_index: int, table_name: str) -> str:
        """Return "row 3", or "row 3 of a.csv" if the table has several files."""
        location = f"row {self._first_row_index + row_index + 1:,}"
        return location if self._file_name in ("", table_name) else f"{location} of {self._file_name}"


class PassScheduler:
    """Runs passes over partitions. In-memory partitions are read once, and their chunks keep their caches."""

    def __init__(self, partitions: Sequence[FramePartition], column_names: Sequence[str], store: Store) -> None:
        self._partitions = partitions
        self._store = store
        self._cached_chunks = []
        if not store.is_out_of_core:
            self._cached_chunks = [_read_chunks(partition, column_names) for partition in partitions]

    def run_pass(
        self, functions: Mapping[str, ChunkFunction[Any]], postprocess: Callable[[dict[str, Any]], Any] = dict
    ) -> Iterable[Any]:
        """Apply each column's function to its chunks, and return `postprocess` of each partition's results.

        `functions` and the results are keyed by column name. `postprocess` runs where the partition is processed.
        """
        if len(self._cached_chunks) == 1:  # A single partition is parallelized over its columns.
            (chunks,) = self._cached_chunks
            cell_count = self._partitions[0].row_count * len(functions)
            results = parallel_map(lambda name: functions[name](chunks[name]), functions, cell_count)
            return [postprocess(dict(zip(functions, results, strict=True)))]
        if self._cached_chunks:
            return self._store.map_items(
                lambda chunks: postprocess(_apply_to_chunks(functions, chunks)), self._cached_chunks
            )
        return self._store.map_items(
            lambda partition: postprocess(apply_to_partition(functions, partition)), self._partitions
        )

    def run_coroutines[Result](self, coroutines: Mapping[str, ColumnCoroutine[Result]]) -> dict[str, Result]:
        """Run each column's coroutine to completion, and return the return values in the order of `coroutines`."""
        return_values = {}
        pending_results: dict[str, Any] = dict.fromkeys(coroutines)  # A generator is started by sending None.
        while True:
            functions = {}
            for name, results in pending_results.items():
                try:
                    functions[name] = coroutines[name].send(results)
                except StopIteration as stop:
                    return_values[name] = stop.value
            if not functions:
                return {name: return_values[name] for name in coroutines}
            partition_results = list(self.run_pass(functions))
            pending_results = {name: [results[name] for results in partition_results] for name in functions}


def apply_to_partition(functions: Mapping[str, ChunkFunction[Any]], partition: FramePartition) -> dict[str, Any]:
    """Read the columns that are the keys of `functions`, and apply each function to its chunk."""
    return _apply_to_chunks(functions, _read_chunks(partition, list(functions)))


def sum_over_chunks(count: ChunkFunction[tuple]) -> ColumnCoroutine[list[int]]:
    """Return the elementwise sum of the tuples that `count` returns."""
    chunk_counts = yield count
    return [int(sum(counts)) for counts in zip(*chunk_counts, strict=True)]


def is_true_for_any_chunk(predicate: ChunkFunction[bool]) -> ColumnCoroutine[bool]:
    return any((yield predicate))


def is_true_for_all_chunks(predicate: ChunkFunction[bool]) -> ColumnCoroutine[bool]:
    return all((yield predicate))


def find_first_result[Result](search: ChunkFunction[Result | None]) -> ColumnCoroutine[Result | None]:
    """Return the first result of `search` that is not None, in partition order."""
    results = yield search
    return next((result for result in results if result is not None), None)


def _read_chunks(partition: FramePartition, column_names: Sequence[str]) -> dict[str, ColumnChunk]:
    return {cells.name: ColumnChunk(cells, partition) for cells in partition.read(column_names)}


def _apply_to_chunks(functions: Mapping[str, ChunkFunction[Any]], chunks: Mapping[str, ColumnChunk]) -> dict[str, Any]:
    return {name: function(chunks[name]) for name, function in functions.items()}
