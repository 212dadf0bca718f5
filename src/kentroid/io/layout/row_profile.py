"""A profile of a grid's data rows, against which headers and footers are recognized."""

from collections import Counter
from statistics import median_low
from typing import Literal

from kentroid.io.inference.date_format import is_date
from kentroid.table.number_parsing import is_missing_token, is_number

type Row = list[str]  # Stripped cells, with "" for an empty cell.
type CellKind = Literal["missing", "number", "date", "text"]

_MIN_DENSE_ROW_COUNT = 4


def classify_cell(cell: str) -> CellKind:
    if cell.isascii() and cell.replace(".", "", 1).isdigit():  # The most frequent case needs no pattern.
        return "number"
    if is_missing_token(cell):
        return "missing"
    if is_number(cell):
        return "number"
    return "date" if is_date(cell) else "text"


def count_non_empty_cells(row: Row) -> int:
    return sum(map(bool, row))


def _drop_trailing_sparse_rows(rows: list[Row]) -> list[Row]:
    """Remove the last rows that have only one or two cells, because notes can outnumber the data rows."""
    cell_counts = list(map(count_non_empty_cells, rows))
    if len(rows) < _MIN_DENSE_ROW_COUNT:
        return rows
    max_sparse_count = min(2, sorted(cell_counts)[-_MIN_DENSE_ROW_COUNT] - 1)
    return rows[: 1 + max(index for index, count in enumerate(cell_counts) if count > max_sparse_count)]


class RowProfile:
    """The properties of a typical data row, estimated from the first rows of a grid.

    Attributes
    ----------
    sample_rows : list of Row
        The later of those rows, which are unlikely to be titles or the header.
    typical_cell_count : int
        The median number of non-empty cells in `sample_rows`.
    is_column_used : list of bool
        Whether each column has a non-empty cell in `sample_rows`.
    value_columns : dict of int to {"number", "date"}
        The kind of each *value column*, by column index. A value column has at least as many numbers or dates as text
        cells.
    """

    def __init__(self, rows: list[Row]) -> None:
        rows = _drop_trailing_sparse_rows(rows)
        self.sample_rows = rows[len(rows) // 2 :] if len(rows) > 6 else (rows[1:] or rows)
        self.typical_cell_count = median_low(map(count_non_empty_cells, self.sample_rows))
        columns = list(zip(*self.sample_rows, strict=True))
        self.is_column_used = [any(cells) for cells in columns]
        self.value_columns: dict[int, CellKind] = {}
        for column_index, cells in enumerate(columns):
            kind_counts = Counter(map(classify_cell, cells))
            kind: CellKind = "date" if kind_counts["date"] > kind_counts["number"] else "number"
            if kind_counts[kind] and kind_counts[kind] >= kind_counts["text"]:
                self.value_columns[column_index] = kind

    def get_values(self, row: Row) -> list[str]:
        """Return the cells in value columns that have the kind of their column."""
        return [row[index] for index, kind in self.value_columns.items() if classify_cell(row[index]) == kind]

    def get_mismatches(self, row: Row) -> list[str]:
        """Return the cells in value columns that are not missing and have another kind than their column."""
        columns = self.value_columns.items()
        return [row[index] for index, kind in columns if classify_cell(row[index]) not in (kind, "missing")]

    def is_dense_row(self, row: Row) -> bool:
        """Return whether `row` has more than half of the typical number of non-empty cells."""
        return 2 * count_non_empty_cells(row) > self.typical_cell_count

    def is_data_row(self, row: Row) -> bool:
        return self.is_dense_row(row) and len(self.get_values(row)) > len(self.get_mismatches(row))

    def is_header_candidate(self, row: Row) -> bool:
        """Return whether `row` is about as full as a data row, but mostly has text in the value columns."""
        has_text = len(self.get_mismatches(row)) >= max(1, len(self.get_values(row)))
        return has_text and 2 * count_non_empty_cells(row) >= self.typical_cell_count

    def has_enough_names(self, row: Row) -> bool:
        """Return whether `row` has as many distinct non-empty cells as a typical data row has non-empty cells."""
        return len(set(row) - {""}) >= self.typical_cell_count
