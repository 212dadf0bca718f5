"""Detection of rows that two literal quotes would merge into one quoted field.

Many programs write tab-separated files without quoting, so a cell can start with a quote that it does not close.
"""

from itertools import compress

import polars as pl

from kentroid.io.csv.tokenizer import Record, parse_records
from kentroid.io.options import WHITESPACE
from kentroid.table.number_parsing import is_missing_token, is_number


def has_merged_rows(grid: pl.DataFrame, separator: str) -> bool:
    """Return whether a row of a parsed grid has a cell with line breaks that `are_separate_rows`."""
    has_line_breaks = grid.select(pl.all().str.contains("\n", literal=True).any()).row(0)
    for column_index in compress(range(grid.width), has_line_breaks):
        # Such a cell has the separators of a whole row, and its first line has those of the remaining columns.
        cells = grid.to_series(column_index)
        row_indices = (cells.str.count_matches(separator, literal=True) >= grid.width - 1).arg_true()
        first_lines = cells.gather(row_indices).str.split_exact("\n", 1).struct[0]
        separator_counts = first_lines.str.count_matches(separator, literal=True)
        for row in grid[row_indices.filter(separator_counts == grid.width - 1 - column_index)].iter_rows():
            lines = separator.join(cell or "" for cell in row).split("\n")
            lines[-1] = separator.join(lines[-1].split(separator)[: grid.width])  # The parser padded a short row.
            if are_separate_rows(lines, separator, grid.width):
                return True
    return False


def are_separate_rows(lines: list[str], separator: str, column_count: int) -> bool:
    """Return whether the lines of one quoted record are each a complete row, rather than multiline text."""
    if separator == WHITESPACE or column_count < 2:
        return False
    rows = []
    for line in filter(str.strip, lines):
        rows.append([field.strip('" ') for field in split_line(line, separator, column_count)])
        if len(rows[-1]) != column_count:
            return False
    if len(rows) < 2:
        return False
    if separator == "\t" and all(any(row[:-1]) and any(row[1:]) for row in rows):
        return True  # Text has tabs only as indentation.
    # In two lines of two fields, one number can be a coincidence: 7,"Items\n3, maybe 4".
    number_count = sum(
        sum(map(is_number, cells))
        for cells in zip(*rows, strict=True)
        if all(is_number(cell) or is_missing_token(cell) for cell in cells)
    )
    return number_count > 2


def split_line(line: str, separator: str, column_count: int) -> Record:
    """Split one line into fields. Its quotes are literal if that gives `column_count` fields."""
    line = line.rstrip("\r\n")
    fields = line.split(separator)
    if len(fields) <= column_count or '"' not in line:
        return fields
    return next(parse_records([line.replace("\r", " ")], separator))
