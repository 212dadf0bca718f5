"""Removal of the rows of a table that summarize its other rows: totals, subtotals and statistics."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import polars as pl

from kentroid.core.formatting import format_count
from kentroid.core.types import FloatArray, IntArray
from kentroid.io.layout.row_statistics import STATISTIC_PATTERNS, Statistic, is_statistic_of, parse_statistic
from kentroid.io.layout.row_sums import Label, NumberRows, find_sum_rows
from kentroid.table.number_parsing import ParsedNumbers, normalize_numerals
from kentroid.table.partition import FramePartition, concat_partitions
from kentroid.table.store import Store
from kentroid.table.strings import quote_cell

_TOTAL_WORDS = (
    "(sub[- ]?)?(totals?|totale|totaal|totalt|totaux)|sum|suma|summa|(gesamt|zwischen)?summe|(ins)?gesamt|razem|celkem"
    "|toplam|итого|всего"
)
_TOTAL_CHARACTERS = "合计|合計|总计|総計|小计|小計|합계"
_EXACT_LABEL_PATTERN = re.compile(
    rf"((grand|overall) )?({_TOTAL_WORDS}|{_TOTAL_CHARACTERS}|all|overall)( (général|general|all|\(.*\)))?[ :*]*"
)
_UNAMBIGUOUS_LABEL_PATTERN = re.compile(r"grand total[ :*]*")
_WHOLE_LABELS = "|".join([*STATISTIC_PATTERNS.values(), "all", "overall"])
_LABEL_PATTERN = rf"(?i)(^|[ (])({_TOTAL_WORDS})($|[ :*,)])|{_TOTAL_CHARACTERS}|^ *({_WHOLE_LABELS})[ :]*$"
_MAX_LABEL_LENGTH = 80
_AMBIGUOUS_NUMBER_PATTERN = r"^[^0-9]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]*$"

MAX_COMPARED_COLUMN_COUNT = 50
_EDGE_ROW_COUNT = 40
_MAX_UNSCREENED_CELL_COUNT = 10_000
_MAX_UNAGGREGATED_CELL_COUNT = 500_000
_MAX_CANDIDATE_CELL_COUNT = 2_000_000
_BLOCK_CELL_COUNT = 250_000
_MAX_BLOCK_OUTLIER_COUNT = 4
_MAX_MAGNITUDE = 1e100  # Sums of squares must not overflow.


class _Block(NamedTuple):
    """Consecutive rows of a table."""

    first_row_index: int
    numbers: FloatArray
    labels: IntArray
    label_texts: dict[int, str]  # The lowercase labels that name a total or a statistic, by table row index.


def is_screened_shape(row_count: int, column_count: int) -> bool:
    """Return whether a table is searched only if a sample has a sign of totals, to keep reading fast."""
    return row_count * column_count > _MAX_UNSCREENED_CELL_COUNT


class TotalsDetector:
    """Finds the summary rows of a table by their arithmetic, in bounded memory.

    Parameters
    ----------
    partitions : sequence of FramePartition
        The rows.
    number_names : sequence of str
        The columns of numbers, which may be strings.
    string_names : sequence of str
        The columns that may contain a label.
    outliers : polars.DataFrame, optional
        The rows that are most likely a total, apart from the first and the last ones.
    """

    def __init__(
        self,
        partitions: Sequence[FramePartition],
        number_names: Sequence[str],
        string_names: Sequence[str],
        outliers: pl.DataFrame | None = None,
    ) -> None:
        self._partitions = [partition for partition in partitions if partition.row_count]
        self._row_count = sum(partition.row_count for partition in partitions)
        self._number_names = list(number_names[:MAX_COMPARED_COLUMN_COUNT])
        self._string_names = list(string_names[:MAX_COMPARED_COLUMN_COUNT])
        self._column_names = list(dict.fromkeys([*self._string_names, *self._number_names]))
        self._outliers = outliers
        self._name_column: str | None = None  # The first column of text, which names the rows.

    def find_row_indices(self) -> list[int]:
        """Return the sorted indices of the summary rows."""
        if not self._number_names or self._row_count < 3:
            return []
        is_screened = is_screened_shape(self._row_count, len(self._column_names))
        sample = self._read_sample() if is_screened else concat_partitions(self._partitions, self._column_names)
        text_names = (name for name in self._string_names if name not in self._number_names)
        self._name_column = next(
            (name for name in text_names if 4 * _is_empty(sample[name]).sum() <= sample.height), None
        )
        for decimal in _find_possible_decimals(sample[self._number_names]):
            if is_screened and not self._has_sign_of_totals(self._parse_block(0, sample, decimal)):
                continue
            if row_indices := self._search_rows(decimal):
                return sorted(row_indices)
        return []

    def _read_sample(self) -> pl.DataFrame:
        """Return the first rows, the outliers and the last rows."""
        head = concat_partitions(self._partitions, self._column_names, _EDGE_ROW_COUNT)
        tail = head.clear()
        tail_row_count = min(_EDGE_ROW_COUNT, self._row_count - head.height)
        for partition in reversed(self._partitions):
            if tail.height < tail_row_count:
                tail = pl.concat([partition.read(self._column_names).tail(tail_row_count - tail.height), tail])
        outliers = head.clear() if self._outliers is None else self._outliers[self._column_names]
        return pl.concat([head, outliers, tail])

    def _has_sign_of_totals(self, sample: _Block) -> bool:
        """Return whether a row has the label of a total, or its magnitude in half of the columns."""
        if sample.label_texts or sample.labels[-1] == Label.EMPTY:
            return True
        magnitudes = np.abs(np.nan_to_num(sample.numbers))
        other_numbers = np.where(magnitudes < magnitudes.max(axis=0), np.nan_to_num(sample.numbers), 0)
        estimated_sums = self._row_count * np.abs(other_numbers.mean(axis=0))
        min_magnitudes = np.maximum(estimated_sums / 10, 3 * np.abs(other_numbers).max(axis=0))
        outlier_counts = ((magnitudes > min_magnitudes) & (min_magnitudes > 0)).sum(axis=1)
        return bool((2 * outlier_counts >= np.maximum((magnitudes > 0).sum(axis=1), 1)).any())

    def _search_rows(self, decimal: str) -> list[int]:
        parts = []
        label_texts: dict[int, str] = {}
        for block in self._read_blocks(decimal):
            parts.append(self._select_candidates(block))
            label_texts |= block.label_texts
            if sum(part.cells.size for part in parts) > _MAX_CANDIDATE_CELL_COUNT:
                return []  # So many rows have the label that it is a category.
        rows = NumberRows.concatenate(parts)

        claims = self._get_claimed_statistics(rows, label_texts)
        statistic_indices = [index for index, name in claims.items() if name not in ("total", "unlabeled")]
        row_indices = find_sum_rows(rows.drop_rows(statistic_indices))
        if statistic_indices and not row_indices:  # "Average" can be a category, which the total includes.
            row_indices = find_sum_rows(rows)
        verified_indices = [
            index
            for index, statistic in claims.items()
            if index not in row_indices
            and (
                _UNAMBIGUOUS_LABEL_PATTERN.fullmatch(label_texts.get(index, ""))
                or is_statistic_of(
                    self._read_other_numbers(decimal, [*row_indices, *claims]),
                    rows.cells[rows.row_indices == index][0],
                    statistic,
                )
            )
        ]
        if len(verified_indices) == 1 and claims[verified_indices[0]] in ("min", "max") and not row_indices:
            return []  # Min and Max are also given names.
        return row_indices + verified_indices

    def _select_candidates(self, block: _Block) -> NumberRows:
        """Return the rows of `block`. In a large table, those that cannot be totals are aggregated."""
        rows = NumberRows.from_cells(block.first_row_index, block.labels, block.numbers)
        if self._row_count * len(self._number_names) <= _MAX_UNAGGREGATED_CELL_COUNT:
            return rows
        is_edge = np.minimum(rows.row_indices, self._row_count - 1 - rows.row_indices) < _EDGE_ROW_COUNT
        is_candidate = is_edge | (rows.labels >= Label.PARTIAL)
        maximum_counts = Counter(np.abs(np.nan_to_num(block.numbers)).argmax(axis=0).tolist())
        is_candidate[[index for index, _ in maximum_counts.most_common(_MAX_BLOCK_OUTLIER_COUNT)]] = True
        return rows.aggregate_rows(is_candidate)

    def _get_claimed_statistics(self, rows: NumberRows, label_texts: dict[int, str]) -> dict[int, Statistic]:
        """Return the statistic that each of the first and last rows has a label for, unless the label is a category."""
        label_counts = Counter(label_texts.values())
        claims: dict[int, Statistic] = {}
        for indices in (range(self._row_count), range(self._row_count - 1, -1, -1)):
            for index in takewhile(label_texts.__contains__, indices[:_EDGE_ROW_COUNT]):
                text = label_texts[index]
                statistic = "total" if _EXACT_LABEL_PATTERN.fullmatch(text) else parse_statistic(text)
                if statistic and label_counts[text] == 1:
                    claims[index] = statistic
        if rows.labels[-1] == Label.EMPTY:
            claims.setdefault(self._row_count - 1, "unlabeled")
        return claims

    def _read_other_numbers(self, decimal: str, excluded_indices: list[int]) -> Iterator[FloatArray]:
        for block in self._read_blocks(decimal):
            yield block.numbers[~np.isin(block.first_row_index + np.arange(len(block.numbers)), excluded_indices)]

    def _read_blocks(self, decimal: str) -> Iterator[_Block]:
        first_row_index = 0
        for partition in self._partitions:
            for frame in partition.read(self._column_names).iter_slices(_BLOCK_CELL_COUNT // len(self._column_names)):
                yield self._parse_block(first_row_index, frame, decimal)
                first_row_index += frame.height

    def _parse_block(self, first_row_index: int, frame: pl.DataFrame, decimal: str) -> _Block:
        numbers = _parse_numbers(frame[self._number_names], decimal)
        labels = np.full(frame.height, Label.OTHER, np.int64)
        if self._name_column is not None:
            labels[_is_empty(frame[self._name_column]).to_numpy()] = Label.EMPTY
        is_missing = dict(zip(self._number_names, np.isnan(numbers).T, strict=True))
        label_texts = {}
        for index, text in _find_labels(frame, self._string_names, is_missing).items():
            label_texts[first_row_index + index] = text
            if _EXACT_LABEL_PATTERN.fullmatch(text):
                labels[index] = Label.EXACT
            elif not parse_statistic(text):
                labels[index] = Label.PARTIAL
        return _Block(first_row_index=first_row_index, numbers=numbers, labels=labels, label_texts=label_texts)


def remove_totals(
    partitions: Sequence[FramePartition], row_indices: list[int], column_names: list[str], store: Store
) -> tuple[list[FramePartition], list[str]]:
    """Return `partitions` without the rows at the sorted `row_indices`, and a note on those rows."""
    remaining_partitions = []
    notes: list[str] = []
    local_indices = np.array(row_indices, np.int64)
    for partition in partitions:
        removed_indices = local_indices[(local_indices >= 0) & (local_indices < partition.row_count)]
        local_indices = local_indices - partition.row_count
        if not len(removed_indices):
            remaining_partitions.append(partition)
            continue
        frame = partition.read(column_names)
        notes = notes or [_describe_totals(frame[int(removed_indices[0])], len(row_indices))]
        remaining_partitions.append(store.add_partition(frame.filter(~np.isin(np.arange(len(frame)), removed_indices))))
    return remaining_partitions, notes


def remove_typed_totals(
    partition: FramePartition, schema: pl.Schema, store: Store
) -> tuple[list[FramePartition], list[str]]:
    """Detect and remove the totals of a typed table that is in memory, as `remove_totals` does."""
    number_names = [name for name, dtype in schema.items() if dtype.is_numeric()][:MAX_COMPARED_COLUMN_COUNT]
    string_names = [name for name, dtype in schema.items() if dtype == pl.String]
    frame = partition.read(schema.names())
    outliers = frame[sorted({frame[name].arg_max() or 0 for name in number_names})]
    row_indices = TotalsDetector([partition], number_names, string_names, outliers).find_row_indices()
    return remove_totals([partition], row_indices, schema.names(), store)


def _describe_totals(first_row: pl.DataFrame, row_count: int) -> str:
    cells = [cells.item() for cells in first_row if cells.dtype == pl.String or cells.dtype.is_numeric()]
    example = quote_cell(", ".join(str(cell).strip() for cell in cells if cell not in (None, "")))
    return (
        f"Skipped {format_count(row_count, 'row')} of totals or statistics of the other rows: {example}. "
        "Use --keep-totals to cluster such rows."
    )


def _is_empty(cells: pl.Series) -> pl.Series:
    return cells.is_null() | (cells == "")


def _find_possible_decimals(frame: pl.DataFrame) -> list[str]:
    """Return the decimal separators to try. A number such as 1,234 has two readings, and only one adds up."""
    columns = [cells for cells in frame if cells.dtype == pl.String]
    if not columns or not (cells := pl.concat(columns)).str.contains(_AMBIGUOUS_NUMBER_PATTERN).any():
        return ["."]
    decimals = [decimal for decimal in ".," if cells.str.contains(rf"[{decimal}][0-9]{{1,2}}[^0-9,.]*$").any()]
    return decimals or [".", ","]


def _parse_numbers(frame: pl.DataFrame, decimal: str) -> FloatArray:
    """Return the numbers of `frame`, with NaN for other cells. `decimal` decides the ambiguous ones."""
    numbers = np.empty((frame.width, frame.height))
    is_string = np.array([dtype == pl.String for dtype in frame.dtypes])
    for index in np.flatnonzero(~is_string).tolist():
        numbers[index] = frame.to_series(index).cast(pl.Float64).to_numpy()
    if is_string.any():
        cells = pl.concat([cells.alias("") for cells in frame if cells.dtype == pl.String])
        values = cells.cast(pl.Float64, strict=False)
        is_formatted = values.is_null() & cells.is_not_null()
        if decimal == ",":
            is_formatted |= cells.str.contains(_AMBIGUOUS_NUMBER_PATTERN)
        indices = is_formatted.arg_true()
        if len(indices) and (formatted_cells := cells.gather(indices)).str.contains("[0-9]").any():
            values.scatter(indices, ParsedNumbers.from_cells(normalize_numerals(formatted_cells)).get_values(decimal))
        numbers[is_string] = values.to_numpy().reshape(-1, frame.height)
    return np.where(np.abs(numbers) < _MAX_MAGNITUDE, numbers, np.nan).T


def _find_labels(frame: pl.DataFrame, string_names: list[str], is_missing: dict[str, np.ndarray]) -> dict[int, str]:
    """Return the first label of each row that has one. A column of numbers is searched where it `is_missing`."""
    names = [name for name in string_names if name not in is_missing or is_missing[name].any()]
    if not names:
        return {}
    cells = pl.concat([frame[name].alias("") for name in names])
    is_text = np.concatenate([is_missing.get(name, np.ones(frame.height, bool)) for name in names])
    texts = cells.filter(pl.Series(is_text))
    is_label = texts.str.contains(_LABEL_PATTERN)
    if not is_label.any():
        return {}
    indices = np.flatnonzero(is_text)[is_label.arg_true().to_numpy()] % frame.height
    matches = zip(indices[::-1].tolist(), texts.filter(is_label).reverse(), strict=True)
    return {index: text.strip().lower() for index, text in matches if len(text) <= _MAX_LABEL_LENGTH}
