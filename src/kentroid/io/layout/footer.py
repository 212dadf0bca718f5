"""Detection of the notes below the last data row of a grid."""

import re
from itertools import takewhile

from kentroid.io.layout.row_profile import Row, RowProfile, classify_cell, count_non_empty_cells

MAX_FOOTER_ROW_COUNT = 60

_NOTE_WORDS = (
    r"(data )?sources?|(foot)?notes?|quelle|fuente|copyright|generated|exported|downloaded|last updated|end of"
)
_ATTRIBUTION_PATTERN = re.compile(rf"({_NOTE_WORDS})\b|[*©†‡`#(\[]", re.IGNORECASE)
# "Source Ltd" and "(unknown)" are names, whereas "Source: census", "Exported by Bo" and "(12 rows)" are notes.
_NOTE_START_PATTERN = re.compile(
    rf"({_NOTE_WORDS})\b(.*:| (by|on|at|from|report|file|table|data)\b|.*[0-9]{{4}})"
    r"|[*©†‡¹²³]|# |[(\[]\w{1,2}[)\]] |[0-9]{1,2}[/)] |\([0-9]+ (rows?|records?)",
    re.IGNORECASE,
)
_FOOTNOTE_MARKER_PATTERN = re.compile(r"[(\[]?(\w{1,2}|[*†‡]{1,3})[.)\]/]?")
_MIN_PROSE_WORD_COUNT = 4


def count_footer_rows(last_rows: list[Row], follows_empty_row: list[bool], profile: RowProfile) -> int:
    """Return the number of trailing rows that are notes. The first of `last_rows` is never one of them."""
    # A detached block follows an empty row, and has at most two cells in each row from there to the end.
    sparse_row_count = len(list(takewhile(lambda row: count_non_empty_cells(row) <= 2, reversed(last_rows))))
    sparse_start = len(last_rows) - sparse_row_count
    # Empty rows do not detach anything if they also separate the data rows.
    is_double_spaced = sparse_start > 2 and all(follows_empty_row[1:sparse_start])
    detached_starts = (index for index in range(sparse_start, len(last_rows)) if follows_empty_row[index])
    detached_start = len(last_rows) if is_double_spaced else next(detached_starts, len(last_rows))

    footer_start = len(last_rows)
    for index in range(len(last_rows) - 1, 0, -1):
        row = last_rows[index]
        if _is_note(row, profile, is_detached=index >= detached_start):
            footer_start = index
        elif not _can_continue_note(row, profile):
            break
    return len(last_rows) - footer_start


def is_attribution(cell: str) -> bool:
    """Return whether a line starts like "Source: ...", in which case any separators in it are punctuation."""
    return bool(_ATTRIBUTION_PATTERN.match(cell)) and ":" in cell


def _is_note(row: Row, profile: RowProfile, *, is_detached: bool) -> bool:
    """Return whether `row` is a note. That needs positive evidence, because a row with only a name can be data."""
    cells = [(index, cell) for index, cell in enumerate(row) if cell]
    if cells[0][1].startswith("```"):
        return True
    if profile.typical_cell_count < 2:
        return False
    is_sparse = len(cells) < profile.typical_cell_count
    if len(cells) == 2 and is_sparse and _is_marked_footnote(row, profile, is_detached=is_detached):
        return True
    column_index, text = cells[0]
    if classify_cell(text) != "text":
        return False
    typical_cells = _get_typical_cells(row, column_index, profile)
    is_start_common = 2 * sum(bool(_NOTE_START_PATTERN.match(cell)) for cell in typical_cells) > len(typical_cells)
    has_note_start = bool(_NOTE_START_PATTERN.match(text)) and not is_start_common
    if is_detached and is_sparse and (has_note_start or text.endswith(":")):
        return True
    if profile.get_values(row):
        return False
    if has_note_start:
        return is_sparse or text.endswith(":")
    if is_detached and is_sparse:
        return True
    return len(cells) == 1 and (column_index in profile.value_columns or _is_atypical_prose(row, column_index, profile))


def _is_marked_footnote(row: Row, profile: RowProfile, *, is_detached: bool) -> bool:
    """Return whether a row of two cells is a marker and a sentence, and not an identifier and a comment."""
    marker_index, text_index = (index for index, cell in enumerate(row) if cell)
    marker = row[marker_index]
    typical_cells = _get_typical_cells(row, marker_index, profile)
    is_marker = _FOOTNOTE_MARKER_PATTERN.fullmatch(marker) and not (len(marker) == 2 and marker.isalpha())
    has_text_instead_of_values = profile.get_mismatches(row) and not profile.get_values(row)
    if is_marker and has_text_instead_of_values and all(len(cell) != 1 for cell in typical_cells):
        return True
    if not is_detached:
        is_identifier = profile.value_columns.get(marker_index) == classify_cell(marker)
        if not _FOOTNOTE_MARKER_PATTERN.fullmatch(marker) or (
            is_identifier and text_index not in profile.value_columns
        ):
            return False
    return _is_atypical_prose(row, text_index, profile)


def _can_continue_note(row: Row, profile: RowProfile) -> bool:
    """Return whether `row` is a lone text cell, which is part of the footer if a note precedes it."""
    return profile.typical_cell_count >= 2 and count_non_empty_cells(row) == 1 and not profile.get_values(row)


def _is_atypical_prose(row: Row, column_index: int, profile: RowProfile) -> bool:
    """Return whether a cell is a sentence in a column that has none, or has no text at all."""
    cell = row[column_index]
    if len(cell.split()) < _MIN_PROSE_WORD_COUNT:
        return False
    typical_cells = _get_typical_cells(row, column_index, profile)
    if column_index in profile.value_columns or not any(typical_cells):
        return classify_cell(cell) == "text"
    return _is_sentence(cell) and len(cell) > 1.5 * max(map(len, typical_cells))


def _is_sentence(cell: str) -> bool:
    """Return whether `cell` is not capitalized as a name is, such as "Saint Vincent and the Grenadines"."""
    words = re.findall(r"[^\W\d_]{4,}", cell)
    return 2 * sum(word.islower() for word in words) >= len(words) > 0


def _get_typical_cells(row: Row, column_index: int, profile: RowProfile) -> list[str]:
    return [sample_row[column_index] for sample_row in profile.sample_rows if sample_row != row]
