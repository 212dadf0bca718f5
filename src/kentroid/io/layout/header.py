"""Detection of the header and the first data row among the first rows of a grid.

The header is the row that has text in the columns that otherwise hold numbers or dates.
"""

import re
from dataclasses import dataclass
from itertools import dropwhile, pairwise, takewhile
from typing import NamedTuple

from kentroid.io.layout.row_profile import Row, RowProfile, count_non_empty_cells
from kentroid.table.number_parsing import is_number

_MAX_TITLE_ROW_COUNT = 50
_COMPARED_ROW_COUNT = 20  # The rows below a numeric header candidate that it is compared with.
_COLUMN_NUMBER_PATTERN = re.compile(r"[-(\[]?([0-9]{1,5})[.)\]]?")  # Excel converts (1) to -1.
_UNIT_PATTERN = re.compile(
    r"[(\[].*[)\]]|[%$€£°].{0,3}|[kcmµ]?[gmsl]|[a-zµ]{1,4}/[a-z0-9²³]{1,4}|units?|years?|days?|USD|EUR"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class HeaderLocation:
    """The row indices of the header, which is None if there is no header, and of the first data row."""

    header_index: int | None
    first_data_index: int


class _HeaderScore(NamedTuple):
    """The quality of a header candidate, compared in field order. Greater is better."""

    distinct_name_count: int  # Above the columns that have data.
    unused_name_penalty: int  # The negated number of names above the other columns.
    names_last_column: bool


def locate_header(
    rows: list[Row], follows_empty_row: list[bool], profile: RowProfile, has_header: bool | None
) -> HeaderLocation:
    """Locate the header in the first non-empty `rows` of a grid. If `has_header` is None, detect whether it has one."""
    start = _find_preamble_end(rows, follows_empty_row, profile)
    if has_header is not False:
        start = _skip_leading_column_numbers(rows, start, profile)
    candidates = range(start, min(len(rows), _MAX_TITLE_ROW_COUNT))
    first_dense_index = next((index for index in candidates if profile.is_dense_row(rows[index])), start)
    if not profile.value_columns:
        # A table of text has no evidence against a header, so one is assumed.
        if has_header is False:
            return HeaderLocation(header_index=None, first_data_index=first_dense_index)
        index = next((index for index in candidates if profile.has_enough_names(rows[index])), first_dense_index)
        has_numbers = _is_row_of_column_numbers(rows, index + 1)
        return HeaderLocation(header_index=index, first_data_index=index + 1 + has_numbers)

    data_index = next((index for index in candidates if profile.is_data_row(rows[index])), candidates.stop)
    header_candidates = [index for index in range(start, data_index) if profile.is_header_candidate(rows[index])]
    # Titles and group names have fewer distinct cells than the header. Units follow it, so they lose a tie.
    header_index = max(header_candidates, key=lambda index: _score_header(rows[index], profile), default=None)
    is_numbering = header_index is not None and _is_row_of_column_numbers(rows, data_index)
    if data_index < len(rows) and not is_numbering and _is_numeric_header(rows, data_index, profile, header_index):
        header_index = data_index
    if has_header and header_index is None:
        header_index = first_dense_index
    if header_index is None or has_header is False:
        sparse_data_indices = (index for index in range(start, first_dense_index) if profile.get_values(rows[index]))
        return HeaderLocation(header_index=None, first_data_index=next(sparse_data_indices, first_dense_index))

    first_data_index = header_index + 1
    while first_data_index < data_index and _is_subheader(rows[first_data_index], profile):
        first_data_index += 1
    if _is_row_of_column_numbers(rows, first_data_index):
        first_data_index += 1
        first_data_index += first_data_index < len(rows) - 1 and _is_subheader(rows[first_data_index], profile)
    return HeaderLocation(header_index=header_index, first_data_index=first_data_index)


def _score_header(row: Row, profile: RowProfile) -> _HeaderScore:
    names = [cell for cell, is_used in zip(row, profile.is_column_used, strict=True) if cell and is_used]
    return _HeaderScore(
        distinct_name_count=len(set(names)),
        unused_name_penalty=len(names) - count_non_empty_cells(row),
        names_last_column=bool(row[-1]),
    )


def _find_preamble_end(rows: list[Row], follows_empty_row: list[bool], profile: RowProfile) -> int:
    """Return the index of the first row after any export metadata.

    Metadata such as "Rows,120" resembles data in a narrow table, but an empty row and a header follow it.
    """
    for index in reversed(range(1, min(len(rows) - 1, _MAX_TITLE_ROW_COUNT))):
        if not follows_empty_row[index]:
            continue
        row = rows[index]
        is_header = profile.has_enough_names(row) and profile.is_header_candidate(row) and not profile.get_values(row)
        # Below a single row of two names, a row such as "Bo,absent" is more likely data.
        is_ambiguous = index == 1 and len(row) <= 2
        if is_header and not is_ambiguous:
            preceding_data_row_count = sum(map(profile.is_data_row, rows[:index]))
            if 2 * preceding_data_row_count <= index:
                return index
    return 0


def _parse_column_numbers(row: Row) -> dict[int, str]:
    """Return the numbered cells by column index if `row` is like "1,2,3", "(1),(2),(3)" or "A,B,1,2", or else {}."""
    cells = [(index, cell) for index, cell in enumerate(row) if cell]
    numbered_cells = dict(dropwhile(lambda item: len(item[1]) == 1 and item[1].isalpha(), cells))
    matches = (_COLUMN_NUMBER_PATTERN.fullmatch(cell) for cell in numbered_cells.values())
    numbers = [int(match[1]) for match in takewhile(bool, matches) if match]
    if len(numbers) < max(2, len(numbered_cells)) or numbers[0] > 1 + min(numbered_cells):
        return {}
    return numbered_cells if all(right == left + 1 for left, right in pairwise(numbers)) else {}


def _skip_leading_column_numbers(rows: list[Row], start: int, profile: RowProfile) -> int:
    """Return the index after a row of column numbers that precedes the header, or else `start`."""
    for index in range(start, min(len(rows) - 2, _MAX_TITLE_ROW_COUNT)):
        if _parse_column_numbers(rows[index]):
            next_row = next(filter(profile.is_dense_row, rows[index + 1 :]), rows[index])
            values = profile.get_values(next_row)
            has_names = profile.is_header_candidate(next_row) and len(values) < len(profile.get_mismatches(next_row))
            return index + 1 if has_names or (len(values) > 1 and _are_years(values)) else start
        if profile.is_dense_row(rows[index]) and profile.has_enough_names(rows[index]):
            break
    return start


def _is_row_of_column_numbers(rows: list[Row], row_index: int) -> bool:
    """Return whether a row below the header numbers the columns. It must differ from the data, which can be 1,2,3."""
    numbered_cells = _parse_column_numbers(rows[row_index]) if row_index < len(rows) else {}
    next_rows = rows[row_index + 1 : row_index + 1 + _COMPARED_ROW_COUNT]
    if not numbered_cells or len(next_rows) < 2:
        return False
    atypical_count = 0
    for column_index, cell in numbered_cells.items():
        cells = [row[column_index] for row in next_rows if row[column_index]]
        if cells and not any(map(is_number, cells)):
            return True
        # No cell below it is also a small integer, with the same brackets or sign.
        pattern = re.sub("[0-9]+", f"[0-9]{{1,{len(cell.strip('()[]-.'))}}}", re.escape(cell))
        atypical_count += bool(cells) and not any(re.fullmatch(pattern, other_cell) for other_cell in cells)
    has_enough_evidence = len(numbered_cells) >= 3 and len(next_rows) >= 4
    is_bracketed = all(cell[0] in "([" for cell in numbered_cells.values())
    return (has_enough_evidence or is_bracketed) and 2 * atypical_count > len(numbered_cells)


def _is_numeric_header(rows: list[Row], row_index: int, profile: RowProfile, text_header_index: int | None) -> bool:
    """Return whether a row that resembles data is a header of years, wavelengths or column indices."""
    row = rows[row_index]
    cell_count = count_non_empty_cells(row)
    next_rows = rows[row_index + 1 : row_index + 1 + _COMPARED_ROW_COUNT]
    if not next_rows:
        return False
    if _is_row_of_column_numbers(rows, row_index + 1):
        next_rows = next_rows[1:]
    has_text_header = text_header_index is not None
    if text_header_index is not None:
        name_count = _score_header(rows[text_header_index], profile).distinct_name_count
        if name_count >= 0.75 * cell_count:
            return False
    values = profile.get_values(row)
    if _are_years(values) and not any(_are_years(profile.get_values(next_row)) for next_row in next_rows):
        return len(values) > 1 or cell_count > 1
    if has_text_header:
        return False
    if profile.get_mismatches(row) and len(set(row)) == len(row) and _is_increasing(values):
        return True
    if values == [str(index) for index in range(max(2, len(values)))]:
        return any("." in cell for next_row in next_rows for cell in profile.get_values(next_row))
    if len(values) < 8 or not _is_increasing(values):
        return False
    return not any(_is_increasing(profile.get_values(next_row)) for next_row in next_rows)


def _are_years(cells: list[str]) -> bool:
    """Return whether `cells` are strictly monotonic years from 1800 to 2099."""
    if not cells or not all(re.fullmatch(r"(18|19|20)[0-9]{2}", cell) for cell in cells):
        return False
    return _is_increasing(cells) or _is_increasing(cells[::-1])


def _is_increasing(cells: list[str]) -> bool:
    try:
        return all(float(left) < float(right) for left, right in pairwise(cells))
    except ValueError:
        return False


def _is_subheader(row: Row, profile: RowProfile) -> bool:
    """Return whether a row below the header has units or descriptions, and is not data with unparsable values."""
    if re.fullmatch(r"[-=:]+", "".join(row)):  # A horizontal rule, or "no unit" in every column.
        return True
    mismatches = profile.get_mismatches(row)
    if not mismatches or profile.get_values(row):
        return False
    has_no_row_label = count_non_empty_cells(row) == len(mismatches) < profile.typical_cell_count
    return has_no_row_label or len(set(mismatches)) >= 3 or all(map(_UNIT_PATTERN.fullmatch, mismatches))
