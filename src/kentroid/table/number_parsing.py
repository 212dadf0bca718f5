"""Parsing of localized and accounting number formats: 1,234.5  1.234,5  1 234  $5  12%  (3)  3-  100+  <0.5

The regular expressions have the same meaning in Python's `re` and in Polars.
"""

import re
from dataclasses import dataclass
from typing import Self

import polars as pl

# The lowercase tokens for a missing value in a column of numbers or dates. Text has `TEXT_MISSING_TOKENS`.
MISSING_TOKENS = (
    *("", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "...", "…", ":", "?", "*", "\\n"),
    *("na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "(null)", "none", "nil", "(blank)"),
    *("missing", "unknown", "no data", "not available", "not applicable"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
MAX_UNPARSABLE_FRACTION = 0.05
_MAX_TOKEN_LENGTH = 20
_MAX_NUMBER_LENGTH = 100

_FULL_WIDTH_OFFSET = 0xFEE0
ASCII_EQUIVALENTS = {
    **{chr(_FULL_WIDTH_OFFSET + ord(character)): character for character in "0123456789.,+-%$"},
    **dict.fromkeys("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}", " "),
    **dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}", "-"),
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
}
_ASCII_TRANSLATION = str.maketrans(ASCII_EQUIVALENTS)

CURRENCY_PATTERN = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|kr|zł|Kč)"
_EXPONENT_PATTERN = r"(?:[eE][+-]?[0-9]+)?"
_BOUND_PREFIX_PATTERN = "(?:[<>]=?|[≤≥]) ?|(?:[Uu]nder|[Oo]ver|[Ll]ess than|[Mm]ore than) "
_BOUND_SUFFIX_PATTERN = r" ?\+| (?:or|and) (?:more|less|fewer|over|under|above|below|older)"


def _build_number_pattern(decimal: str, grouped_integer: str) -> str:
    """Return the pattern of a number with the separator `decimal`, whose integer part may match `grouped_integer`."""
    digits = rf"(?:(?:[0-9]+|{grouped_integer})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+){_EXPONENT_PATTERN}"
    prefix = rf"(?:{CURRENCY_PATTERN} *)?"
    suffix = rf"(?: ?(?:{CURRENCY_PATTERN}|%))?"
    signed = rf"[+-] ?{prefix}{digits}{suffix}|{prefix}[+-]?{digits}{suffix}|{prefix}{digits}-{suffix}"
    parenthesized = rf"{prefix}\({prefix}{digits}{suffix}\){suffix}"
    return f"(?:{signed}|{parenthesized})"


def _allow_censoring(number: str) -> str:
    """Return a pattern for a whole cell that is `number`, or a censored value with that bound."""
    return f"^(?:{_BOUND_PREFIX_PATTERN})?{number}(?:{_BOUND_SUFFIX_PATTERN})?$"


# The second alternative is the Indian digit grouping: 12,34,567.
_POINT_NUMBER = _build_number_pattern(".", r"[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")
_COMMA_NUMBER = _build_number_pattern(",", r"[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+")
DECIMAL_POINT_PATTERN = _allow_censoring(_POINT_NUMBER)
DECIMAL_COMMA_PATTERN = _allow_censoring(_COMMA_NUMBER)
NUMBER_PATTERN = f"{DECIMAL_POINT_PATTERN}|{DECIMAL_COMMA_PATTERN}"
EXACT_NUMBER_PATTERN = f"^(?:{_POINT_NUMBER}|{_COMMA_NUMBER})$"

# Digits that are an identifier: a leading zero, an international phone number, or more digits than float64 holds.
NUMERIC_CODE_PATTERN = r"^(?:0[0-9][0-9 ]*|\+[0-9][0-9 ]{7,}|-?[0-9]{16,})$"


def get_max_unparsable_count(non_missing_count: int) -> int:
    """Return how many of a column's cells may fail to parse before the column is typed as text."""
    return max(int(MAX_UNPARSABLE_FRACTION * non_missing_count), 1 if non_missing_count >= 4 else 0)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number. A censored value such as 65+ is not, because it can be a column name."""
    return len(cell) <= _MAX_NUMBER_LENGTH and bool(re.match(EXACT_NUMBER_PATTERN, cell.translate(_ASCII_TRANSLATION)))


def is_missing_token(cell: str) -> bool:
    return cell[:_MAX_TOKEN_LENGTH].lower() in MISSING_TOKENS


def is_ascii(cells: pl.Series) -> bool:
    return bool((cells.str.len_bytes() == cells.str.len_chars()).all())


def mask_non_finite(numbers: pl.Series) -> pl.Series:
    """Replace NaN and infinities with null."""
    is_finite = numbers.is_finite()
    if is_finite.all():
        return numbers
    return pl.select(pl.when(is_finite).then(numbers)).to_series().alias(numbers.name)


def normalize_numerals(cells: pl.Series) -> pl.Series:
    """Strip whitespace, and replace Unicode digits, signs and spaces with their `ASCII_EQUIVALENTS`."""
    cells = cells.str.strip_chars()
    return cells if is_ascii(cells) else cells.str.replace_many(ASCII_EQUIVALENTS)


@dataclass(frozen=True, slots=True, eq=False)
class ParsedNumbers:
    """A column parsed with each decimal separator, with null where a cell is not a number with that separator."""

    with_point: pl.Series
    with_comma: pl.Series

    @classmethod
    def from_cells(cls, cells: pl.Series) -> Self:
        """Parse `cells`, to which `normalize_numerals` has been applied."""
        cell = pl.col("cell")
        digits = cell.str.extract(rf"[0-9.,][0-9.,' ]*{_EXPONENT_PATTERN}", 0)
        sign = pl.when(cell.str.contains(r"^[^0-9]*[-(]|-[^0-9]*$")).then(-1.0).otherwise(1.0)

        def parse_number(pattern: str, group_separators: list[str]) -> pl.Expr:
            ungrouped = pl.col("digits").str.replace_many(group_separators, [""] * len(group_separators))
            magnitude = ungrouped.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            return pl.when(cell.str.contains(pattern)).then(magnitude * pl.col("sign"))

        components = cells.to_frame("cell").lazy().with_columns(digits=digits, sign=sign)
        numbers = components.select(
            point=parse_number(DECIMAL_POINT_PATTERN, [",", "'", " "]),
            comma=parse_number(DECIMAL_COMMA_PATTERN, [".", "'", " "]),
        ).collect()
        return cls(with_point=mask_non_finite(numbers["point"]), with_comma=mask_non_finite(numbers["comma"]))

    @property
    def decimal_separators(self) -> set[str]:
        """The decimal separators for which some cell is a number with that separator only."""
        parses_with_point = self.with_point.is_not_null()
        parses_with_comma = self.with_comma.is_not_null()
        evidence = {".": parses_with_point & ~parses_with_comma, ",": parses_with_comma & ~parses_with_point}
        return {separator for separator, is_unambiguous in evidence.items() if is_unambiguous.any()}

    @property
    def first_ambiguous_index(self) -> int | None:
        """The index of the first cell whose value depends on the separator, such as 1,234."""
        indices = (self.with_point != self.with_comma).arg_true()
        return indices[0] if len(indices) else None

    def get_values(self, decimal: str) -> pl.Series:
        """Return the values with the separator `decimal`, and with the other one for cells that do not parse."""
        if decimal == ".":
            return self.with_point.fill_null(self.with_comma)
        return self.with_comma.fill_null(self.with_point)
