"""Formatting of numbers, lists and text tables for messages and summaries."""

import math
import re
from collections.abc import Collection, Sequence
from datetime import date, timedelta

from rich.cells import cell_len

# Control characters, which a terminal would interpret, and bidirectional overrides.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_text(value: object, max_length: int | None = None) -> str:
    """Return `value` as one line with control characters escaped, truncated to `max_length` characters."""
    text = _UNPRINTABLE.sub(lambda match: " " if match[0].isspace() else ascii(match[0])[1:-1], str(value))
    return text if max_length is None or len(text) <= max_length else text[: max_length - 3] + "..."


def format_number(value: float, kind: str = "number", digits: int = 3) -> str:
    """Format `value` with `digits` significant digits, keeping all integer digits.

    With `kind="date"`, `value` is the number of days since 1970-01-01.
    """
    if math.isnan(value):
        return "-"
    if kind == "date" and -719_000 < value < 2_900_000:
        return (date(1970, 1, 1) + timedelta(math.floor(value))).isoformat()
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.0f}"
    return f"{value:.{digits}g}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as an integer percentage that is 0% or 100% only if that is exact."""
    if math.isnan(fraction):
        return "-"
    if 0 < fraction < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= fraction < 1 - 1e-9 else f"{fraction:.0%}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized with "s"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def format_list(items: Sequence[object], max_items: int = 6) -> str:
    """Join the first `max_items` items with commas, and give the count of the others."""
    text = ", ".join(escape_text(item, 60) for item in items[:max_items])
    return text if len(items) <= max_items else f"{text} and {len(items) - max_items:,} more"


def format_row_numbers(row_indices: Sequence[int], max_items: int = 3) -> str:
    """List the first `max_items` zero-based `row_indices` as one-based row numbers."""
    return ", ".join([str(index + 1) for index in row_indices[:max_items]] + ["..."] * (len(row_indices) > max_items))


def format_table(rows: Sequence[Sequence[object]], left_aligned: Collection[int] = (0,)) -> list[str]:
    """Return one line per row. Columns are right-aligned unless their index is in `left_aligned`."""
    cells = [[escape_text(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def pad_cell(column_index: int, cell: str) -> str:
        padding = " " * (widths[column_index] - cell_len(cell))
        return cell + padding if column_index in left_aligned else padding + cell

    return ["  ".join(pad_cell(index, cell) for index, cell in enumerate(row)).rstrip() for row in cells]
