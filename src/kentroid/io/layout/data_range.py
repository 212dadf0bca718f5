"""Extraction of the data rows from a grid that can also have titles, empty rows, totals and notes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kentroid.core.formatting import format_count
from kentroid.io.layout.footer import MAX_FOOTER_ROW_COUNT, count_footer_rows
from kentroid.io.layout.header import HeaderLocation, locate_header
from kentroid.io.layout.row_profile import Row, RowProfile
from kentroid.io.layout.totals import MAX_COMPARED_COLUMN_COUNT, TotalsDetector, is_screened_shape, remove_totals
from kentroid.io.options import ReadOptions
from kentroid.table.columns import make_unique_names
from kentroid.table.partition import FramePartition
from kentroid.table.store import Store, compute_effective_width
from kentroid.table.strings import ESCAPED_FORMULA_PATTERN, quote_cell

# The size of the sample in which the header is located. A wide grid gets fewer rows.
_MIN_HEAD_ROW_COUNT = 12
_MAX_HEAD_ROW_COUNT = 100
_MAX_HEAD_CELL_COUNT = 20_000
_MIN_TAIL_ROW_COUNT = 30


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class DataRange:
    """The data rows of a grid, with notes on the rows that were skipped."""

    partitions: list[FramePartition]
    column_names: list[str]
    has_footer: bool
    notes: list[str]


class _GridChunk(NamedTuple):
    """Consecutive non-empty rows of a grid. The column names are the column indices."""

    frame: pl.DataFrame
    follows_empty_row: NDArray[np.bool_]
    is_last: bool


def extract_data_range(grids: Iterable[pl.DataFrame], options: ReadOptions, store: Store) -> DataRange:
    """Add the data rows of a grid to `store`. `grids` are its consecutive parts, which are iterated once."""
    chunks = _read_non_empty_rows(grids, store)
    chunk = next(chunks)
    if chunk.frame.is_empty():
        return DataRange(partitions=[], column_names=[], has_footer=False, notes=[])
    column_count = chunk.frame.width
    head_row_count = max(_MIN_HEAD_ROW_COUNT, min(_MAX_HEAD_ROW_COUNT, _MAX_HEAD_CELL_COUNT // column_count))
    head_rows = _convert_to_rows(chunk.frame.head(head_row_count))
    profile = RowProfile(head_rows)
    location = locate_header(head_rows, chunk.follows_empty_row[: len(head_rows)].tolist(), profile, options.header)
    header = None if location.header_index is None else head_rows[location.header_index]

    # In a table of text, a data row can equal the header, so repeated headers are kept.
    number_names = [str(index) for index, kind in profile.value_columns.items() if kind == "number"]
    needs_outliers = not chunk.is_last or is_screened_shape(*chunk.frame.shape)
    collector = _RowCollector(store, header if profile.value_columns else None, number_names if needs_outliers else [])
    frame = chunk.frame.slice(location.first_data_index)
    follows_empty_row = chunk.follows_empty_row
    while not chunk.is_last:  # The last rows are held back, because they could be the start of the footer.
        collector.add_rows(frame.head(-MAX_FOOTER_ROW_COUNT))
        chunk = next(chunks)
        frame = pl.concat([frame.tail(MAX_FOOTER_ROW_COUNT), chunk.frame])
        follows_empty_row = np.concatenate([follows_empty_row[-MAX_FOOTER_ROW_COUNT:], chunk.follows_empty_row])
    last_rows = _convert_to_rows(frame.tail(min(MAX_FOOTER_ROW_COUNT, max(head_row_count, _MIN_TAIL_ROW_COUNT))))
    follows_empty_row = follows_empty_row[len(follows_empty_row) - len(last_rows) :]
    footer_row_count = 0 if options.keep_totals else count_footer_rows(last_rows, follows_empty_row.tolist(), profile)
    collector.add_rows(frame.head(frame.height - footer_row_count))

    notes = _describe_head(head_rows, location, options.header)
    if collector.repeated_header_count:
        notes.append(f"Skipped {format_count(collector.repeated_header_count, 'repeat')} of the header.")
    partitions = collector.partitions
    last_row_index = sum(partition.row_count for partition in partitions) - 1
    total_indices = []
    if not options.keep_totals:
        total_indices = TotalsDetector(partitions, number_names, frame.columns, collector.outliers).find_row_indices()
        partitions, total_notes = remove_totals(partitions, total_indices, frame.columns, store)
        # Below a total, rows without values are notes even if they look like names.
        rows_above_footer = last_rows[: len(last_rows) - footer_row_count]
        caption_count = len(list(takewhile(lambda row: not profile.get_values(row), reversed(rows_above_footer))))
        if total_indices[-1:] == [last_row_index - caption_count]:
            end = last_row_index + 1 - len(total_indices)
            partitions, _ = remove_totals(partitions, list(range(end - caption_count, end)), frame.columns, store)
            footer_row_count += caption_count
        notes += total_notes
    footer_notes = _describe_skipped_rows(last_rows[len(last_rows) - footer_row_count :], "below the table")
    notes += [f"{note} Use --keep-totals to cluster such rows." for note in footer_notes]
    grid_names = _select_columns(partitions, header, column_count)
    return DataRange(
        partitions=[
            partition.with_reader(partial(_read_renamed_columns, partition, grid_names)) for partition in partitions
        ],
        column_names=list(grid_names),
        has_footer=footer_row_count > 0 or last_row_index in total_indices,
        notes=notes,
    )


class _RowCollector:
    """Adds data rows to a store, except for the rows that equal `repeated_header`.

    `outliers` has the row with the longest cell in each of the columns `number_names`. A total is likely among them,
    and finding them requires no parsing.
    """

    def __init__(self, store: Store, repeated_header: Row | None, number_names: list[str]) -> None:
        self._store = store
        self._repeated_header = repeated_header
        self._number_names = number_names[:MAX_COMPARED_COLUMN_COUNT]
        self.partitions: list[FramePartition] = []
        self.outliers: pl.DataFrame | None = None
        self.repeated_header_count = 0

    def add_rows(self, frame: pl.DataFrame) -> None:
        if self._repeated_header is not None:
            row_indices = _find_equal_rows(frame, self._repeated_header)
            if not row_indices.is_empty():
                frame = frame.filter(_create_exclusion_mask(row_indices, frame.height))
                self.repeated_header_count += len(row_indices)
        self.partitions.extend(self._store.add_frame(frame))
        if self._number_names:
            self._update_outliers(frame)

    def _update_outliers(self, frame: pl.DataFrame) -> None:
        candidates = frame if self.outliers is None else pl.concat([self.outliers, frame])
        row_indices = candidates.select(pl.col(self._number_names).str.len_bytes().arg_max()).row(0)
        rows = [candidates.row(index) for index in sorted(set(row_indices) - {None})]
        # The cells are copied, because a slice would keep the buffers of a spilled frame in memory.
        self.outliers = pl.DataFrame(rows, schema=frame.schema, orient="row")


def _read_non_empty_rows(grids: Iterable[pl.DataFrame], store: Store) -> Iterator[_GridChunk]:
    """Yield chunks of about one batch. Each chunk but the last is long enough to contain a head and a footer."""
    frames: list[pl.DataFrame] = []
    masks: list[NDArray[np.bool_]] = []
    is_previous_row_empty = False
    for grid in grids:
        if frames:
            batch_row_count = store.get_batch_row_count(compute_effective_width(grid))
            if sum(map(len, frames)) >= max(_MAX_HEAD_ROW_COUNT + MAX_FOOTER_ROW_COUNT, batch_row_count):
                yield _GridChunk(frame=pl.concat(frames), follows_empty_row=np.concatenate(masks), is_last=False)
                frames = []
                masks = []
        grid.columns = [str(column_index) for column_index in range(grid.width)]
        is_non_empty = _create_exclusion_mask(_find_equal_rows(grid, [""] * grid.width), grid.height)
        follows_empty_row = np.concatenate([[is_previous_row_empty], ~is_non_empty])
        frames.append(grid if is_non_empty.all() else grid.filter(is_non_empty))
        masks.append(follows_empty_row[:-1][is_non_empty])
        is_previous_row_empty = follows_empty_row[-1]
    yield _GridChunk(
        frame=pl.concat(frames or [pl.DataFrame()]),
        follows_empty_row=np.concatenate(masks or [np.empty(0, bool)]),
        is_last=True,
    )


def _select_columns(partitions: list[FramePartition], header: Row | None, column_count: int) -> dict[str, str]:
    """Map the unique name of each output column to its name in the grid.

    A column that has no name and no values is dropped. Without a header, only trailing ones are, to keep the numbering.
    """
    names = header or [""] * column_count
    indices = [
        index
        for index, name in enumerate(names)
        if name or any(_has_text(partition.read([str(index)]).to_series()) for partition in partitions)
    ]
    if header is None:
        indices = list(range(max(indices, default=-1) + 1))
    unique_names = make_unique_names([re.sub(ESCAPED_FORMULA_PATTERN, r"\1", names[index]) for index in indices])
    return {name: str(index) for name, index in zip(unique_names, indices, strict=True)}


def _read_renamed_columns(
    partition: FramePartition, grid_names: dict[str, str], column_names: Sequence[str]
) -> pl.DataFrame:
    cells = partition.read([grid_names[name] for name in column_names]).clone()
    cells.columns = list(column_names)
    return cells


def _has_text(cells: pl.Series) -> bool:
    """Return whether any cell is not whitespace. The first cells are tested separately, because they usually decide."""
    return cells.head(10).str.contains(r"\S").any() or cells.str.contains(r"\S").any()


def _convert_to_rows(frame: pl.DataFrame) -> list[Row]:
    return [[(cell or "").strip() for cell in row] for row in frame.iter_rows()]


def _find_equal_rows(grid: pl.DataFrame, row: Row) -> pl.Series:
    """Return the indices of the rows whose stripped cells equal `row`."""
    if not row:
        return pl.Series(dtype=pl.UInt32)
    # A cell that starts with printable ASCII has no leading padding, so a prefix test rejects it without stripping.
    first_column = grid.to_series()
    is_candidate = (first_column < "!") | (first_column > "~")
    if row[0]:
        is_candidate |= first_column.str.starts_with(row[0])
    row_indices = is_candidate.fill_null(True).arg_true()
    for column, cell in zip(grid, row, strict=True):
        if row_indices.is_empty():
            break
        row_indices = row_indices.filter(column.gather(row_indices).str.strip_chars().fill_null("") == cell)
    return row_indices


def _create_exclusion_mask(excluded_indices: pl.Series, row_count: int) -> NDArray[np.bool_]:
    """Return a mask that is False at `excluded_indices` and True elsewhere."""
    mask = np.ones(row_count, bool)
    mask[excluded_indices.to_numpy()] = False
    return mask


def _describe_head(head_rows: list[Row], location: HeaderLocation, has_header: bool | None) -> list[str]:
    """Return notes on the rows before the first data row."""
    if location.header_index is not None:
        titles = head_rows[: location.header_index]
        subheaders = head_rows[location.header_index + 1 : location.first_data_index]
        return _describe_skipped_rows(titles, "above the table") + _describe_skipped_rows(
            subheaders, "below the header"
        )
    notes = _describe_skipped_rows(head_rows[: location.first_data_index], "above the table")
    if has_header is None:
        notes.append("The first row looks like data, so the columns are numbered. Use --header if it has column names.")
    return notes


def _describe_skipped_rows(rows: list[Row], description: str) -> list[str]:
    """Return a note that quotes the first of `rows`, if there are any."""
    if not rows:
        return []
    example = quote_cell(", ".join(filter(None, rows[0])))
    return [f"Skipped {format_count(len(rows), 'row')} {description}: {example}."]
