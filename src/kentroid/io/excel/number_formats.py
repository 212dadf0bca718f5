"""Rendering of the number formats that change what a cell means: percentages, digit masks and durations.

A number with any other format is read as its value. No format rounds a value.
"""

import re
from collections.abc import Callable
from functools import partial

import polars as pl

type Renderer = Callable[[pl.Series], pl.Series]  # From floats to strings, with null where the format does not apply.

# The relevant formats that a workbook refers to without defining them (ECMA-376, part 1, 18.8.30).
BUILTIN_FORMATS = {9: "0%", 10: "0.00%", 20: "h:mm", 21: "h:mm:ss", 45: "mm:ss", 46: "[h]:mm:ss", 47: "mm:ss.0"}

_TOKEN_PATTERN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|.', re.DOTALL)
_DURATION_PATTERN = re.compile(
    r"(?P<first>\[h+\]|h+|\[m+\]|m+(?=:s)|\[s+\])(?P<minutes>:m+)?(?P<seconds>:s+)?(?:\.(?P<fraction>0+))?"
)
_UPPER_BOUND_PATTERN = re.compile(r"\[<=([0-9]+)\]")
_SIGNIFICANT_DIGIT_COUNT = 15  # The precision of Excel.
_MILLISECONDS_PER_DAY = 86_400_000
_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}
_MAX_CLOCK_DAYS = 366  # A larger number with a format such as h:mm is a date whose day is hidden.
_MAX_ELAPSED_DAYS = 10**7


def create_renderer(format_code: str) -> Renderer | None:
    """Return the renderer of an Excel number format, or None if the cell's value needs none."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN_PATTERN.findall(format_code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    tokens = sections[0]
    if "%" in tokens:
        decimal_count = tokens[tokens.index(".") :].count("0") if "." in tokens else 0
        return partial(_render_percentages, decimal_count)
    # Colors, locales and conditions are not displayed.
    visible_tokens = [token for token in tokens if not re.fullmatch(r"(?i)\[(?!h+\]|m+\]|s+\]).*|[_*].", token)]
    if match := _DURATION_PATTERN.fullmatch("".join(map(_get_literal, visible_tokens)).lower()):
        return partial(_render_durations, match)
    if not _is_digit_mask(visible_tokens):
        return None
    bound = _UPPER_BOUND_PATTERN.search("".join(tokens))
    if bound and len(sections) > 1 and _is_digit_mask(sections[1]):  # As in Excel's format for phone numbers.
        return partial(_render_masks, visible_tokens, sections[1], int(bound[1]))
    return partial(_render_masks, visible_tokens, visible_tokens, 0)


def _get_literal(token: str) -> str:
    """Return the text that a token displays."""
    return token[1:-1] if token.startswith('"') else token.removeprefix("\\")


def _is_digit_mask(tokens: list[str]) -> bool:
    """Return whether a format pads with leading zeros or separates digits with text, as 00000 and 000-00-0000 do."""
    if any(re.fullmatch(r"[,?@a-zA-Z]", token) for token in tokens):
        return False
    classes = "".join(token if token in ("0", "#", ".") else "x" for token in tokens)
    return bool(re.fullmatch(r"x*00+(\.0+)?x*|x*[0#]+(x+[0#]+)+x*", classes))


def _render_percentages(decimal_count: int, numbers: pl.Series) -> pl.Series:
    """Render `decimal_count` decimals if that rounds no value, and otherwise the fewest decimals."""
    percentages = (100 * numbers).round_sig_figs(_SIGNIFICANT_DIGIT_COUNT)
    if decimal_count and (percentages.round(decimal_count) == percentages).all():
        return _map_distinct(percentages, lambda percentage: f"{percentage:.{decimal_count}f}%")
    return percentages.cast(pl.String).str.strip_suffix(".0") + "%"


def _render_masks(short_mask: list[str], long_mask: list[str], max_short_number: int, numbers: pl.Series) -> pl.Series:
    return _map_distinct(
        numbers, lambda number: _fill_mask(short_mask if number <= max_short_number else long_mask, number)
    )


def _map_distinct(numbers: pl.Series, render: Callable[[float], str | None]) -> pl.Series:
    distinct_numbers = numbers.unique()
    return numbers.replace_strict(distinct_numbers, pl.Series(list(map(render, distinct_numbers)), dtype=pl.String))


def _fill_mask(tokens: list[str], number: float) -> str | None:
    """Fill the placeholders from the right. Return None for a negative number, or one that the mask would round."""
    decimal_count = tokens[tokens.index(".") :].count("0") if "." in tokens else 0
    if number < 0 or round(number, decimal_count) != number:
        return None
    digits = list(f"{number:.{decimal_count}f}".replace(".", "").lstrip("0"))
    first_index = min(index for index, token in enumerate(tokens) if token in ("0", "#"))
    texts = []
    for index, token in reversed(list(enumerate(tokens))):
        if token not in ("0", "#"):
            texts.append(_get_literal(token))
        elif not digits:
            texts.append("0" if token == "0" else "")
        else:
            texts.append("".join(digits) if index == first_index else digits.pop())
    return "".join(reversed(texts))


def _render_durations(time_format: re.Match[str], days: pl.Series) -> pl.Series:
    """Render elapsed time in the units of `time_format`, and in smaller ones if some value needs them."""
    first_field = time_format["first"].strip("[]")
    max_days = _MAX_ELAPSED_DAYS if time_format["first"].startswith("[") else _MAX_CLOCK_DAYS
    days = days.set(days.abs() >= max_days, None)
    milliseconds = (days.abs() * _MILLISECONDS_PER_DAY).round().cast(pl.Int64)
    seconds = milliseconds // 1000
    unit_seconds = _SECONDS_PER_UNIT[first_field[0]]
    fraction_length = len(time_format["fraction"] or "")
    if (milliseconds % 10 ** max(3 - fraction_length, 0) != 0).any():
        fraction_length = 3
    has_seconds = time_format["seconds"] or fraction_length or (seconds % 60 != 0).any()
    has_minutes = time_format["minutes"] or has_seconds or (seconds % 3600 != 0).any()

    texts = (seconds // unit_seconds).cast(pl.String).str.zfill(len(first_field))
    if unit_seconds > 60 and has_minutes:
        texts += ":" + (seconds // 60 % 60).cast(pl.String).str.zfill(2)
    if unit_seconds > 1 and has_seconds:
        texts += ":" + (seconds % 60).cast(pl.String).str.zfill(2)
    if fraction_length:
        texts += "." + (milliseconds % 1000).cast(pl.String).str.zfill(3).str.head(fraction_length)
    return ("-" + texts).zip_with((days < 0).fill_null(False), texts)
