"""The types with which columns of strings are written to typed formats.

A column is converted only if one notation reproduces all of its cells from their values. So prices that all have two
decimals are numbers, and the versions 1.1 and 1.10 or the code 007 are strings.
"""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Self

import polars as pl

from kentroid.table.batch import Batch
from kentroid.table.columns import Column
from kentroid.table.number_parsing import CURRENCY_PATTERN, NUMBER_PATTERN, normalize_numerals
from kentroid.table.strings import mask_values
from kentroid.table.table import Table

MAX_EXACT_DIGIT_COUNT = 15  # Every decimal number with this many significant digits survives float64.

# These mean only that there is no value. "unknown" and "#DIV/0!" say more, so they are kept.
_NULL_TOKENS = ("", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None", "\\N", "?")
_ISO_DATE_PATTERN = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[ T][0-9]{2}:[0-9]{2}(?::[0-5][0-9](?:\.[0-9]{1,6})?)?)?$"
_BOOLEAN_PATTERN = r"^(?i:true|false)$"
# An exponent needs a normalized mantissa and either a point or a sign: 1234E5 and 1E5 are product codes.
_CANONICAL_PATTERN = (
    r"^-?(?:0|[1-9][0-9]{0,14}|(?:0|[1-9][0-9]*)?\.[0-9]+|[0-9](?:\.[0-9]+[eE][+-]?|[eE][+-])[0-9]{1,3})$"
)
_AFFIX_PATTERN = (
    rf"^[-( ]*(?P<prefix>{CURRENCY_PATTERN})?[-( ]*(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9])?(?:[eE][+-]?[0-9]+)?)"
    rf"[-) ]*(?P<suffix>{CURRENCY_PATTERN}|%)?[-) ]*$"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class ColumnNotation:
    """How the strings of a column are spelled. The notations of batches are merged with `|`.

    Attributes
    ----------
    decimal : {".", ","}
        The decimal separator.
    is_lossy : bool
        Whether some cell is a number or date that its value does not determine.
    has_other_text : bool
        Whether some cell is neither a value nor one of `_NULL_TOKENS`.
    units : frozenset of (str, str)
        The distinct pairs of a currency before the number, and a currency or percent sign after it.
    decimal_counts : frozenset of int
        The distinct numbers of digits after the decimal separator.
    zero_padded_counts : frozenset of int
        Those of `decimal_counts` at which some fraction ends in zero.
    has_floats : bool
        Whether some number is not an integer that Int64 represents.
    """

    decimal: str = "."
    is_lossy: bool = False
    has_other_text: bool = False
    units: frozenset[tuple[str, str]] = frozenset()
    decimal_counts: frozenset[int] = frozenset()
    zero_padded_counts: frozenset[int] = frozenset()
    has_floats: bool = False

    def __or__(self, other: Self) -> Self:
        return replace(
            self,
            is_lossy=self.is_lossy or other.is_lossy,
            has_other_text=self.has_other_text or other.has_other_text,
            units=self.units | other.units,
            decimal_counts=self.decimal_counts | other.decimal_counts,
            zero_padded_counts=self.zero_padded_counts | other.zero_padded_counts,
            has_floats=self.has_floats or other.has_floats,
        )

    @property
    def is_uniform(self) -> bool:
        """Whether all values have one unit, and either a fixed number of decimals or the fewest: 2 or else 2.0."""
        has_fewest_decimals = not self.zero_padded_counts or (
            self.zero_padded_counts == {1} and 0 not in self.decimal_counts
        )
        return not self.is_lossy and len(self.units) <= 1 and (len(self.decimal_counts) <= 1 or has_fewest_decimals)

    @property
    def unit(self) -> tuple[str, str]:
        """The text before and after each number of a uniform column."""
        return next(iter(self.units), ("", ""))

    @property
    def is_convertible(self) -> bool:
        """Whether a typed column, which has no units and no strings, can replace the cells."""
        return self.is_uniform and not self.has_other_text and not any(self.unit)


def find_notations(table: Table) -> dict[str, ColumnNotation]:
    """Return the notation of each column that was parsed from strings whose type the source does not declare."""
    typed_names = table.source_metadata.typed_names
    parsed_names = [column.name for column in table.columns if column.kind in ("number", "date", "boolean")]
    names = table.find_string_columns([name for name in parsed_names if name not in typed_names])
    if not names:
        return {}
    formats = table.get_formats(names)
    decimals = {name: (name in formats and formats[name].decimal) or "." for name in names}
    notations_by_column = zip(*table.map_batches(partial(_find_batch_notations, decimals), names), strict=True)
    return {name: reduce(operator.or_, notations) for name, notations in zip(names, notations_by_column, strict=True)}


def parse_cells(batch: Batch, cells: pl.Series, notation: ColumnNotation) -> pl.Series:
    """Return the values of strings that have a uniform `notation`, with null for any other text.

    Numbers are parsed from the cells, because the table's values omit missing-value codes such as -999.
    """
    column = batch.get_column(cells.name)
    if column.kind != "number":
        return column.values
    dtype = pl.Float64 if notation.has_floats else pl.Int64
    numbers = cells.cast(dtype, strict=False)
    if notation.decimal == "," or numbers.count() < cells.count():
        numbers = _split_numbers(_mask_null_tokens(cells), notation.decimal)["digits"].cast(dtype, strict=False)
    return mask_values(numbers, ~numbers.is_finite()).alias(cells.name)


def _find_batch_notations(decimals: Mapping[str, str], batch: Batch) -> list[ColumnNotation]:
    return [
        _find_notation(batch.get_column(cells.name), cells, decimals[cells.name])
        for cells in batch.read_cells(list(decimals))
    ]


def _find_notation(column: Column, cells: pl.Series, decimal: str) -> ColumnNotation:
    if column.kind == "number":
        return _find_number_notation(column.values, cells, decimal)
    tokens = _mask_null_tokens(cells)
    is_parsed = column.values.is_not_null()
    pattern = _ISO_DATE_PATTERN if column.kind == "date" else _BOOLEAN_PATTERN
    return ColumnNotation(
        is_lossy=not tokens.filter(is_parsed).str.contains(pattern).all(),
        has_other_text=tokens.filter(~is_parsed).count() > 0,
    )


def _find_number_notation(values: pl.Series, cells: pl.Series, decimal: str) -> ColumnNotation:
    digits = cells
    units = frozenset([("", "")] if cells.count() else [])
    has_other_text = False
    if decimal == "," or not cells.str.contains(_CANONICAL_PATTERN).all():
        tokens = _mask_null_tokens(cells)
        components = _split_numbers(tokens, decimal)
        digits = components["digits"]
        other_tokens = tokens.filter(digits.is_null()).drop_nulls()
        if other_tokens.str.contains(NUMBER_PATTERN).any() or not digits.str.contains(_CANONICAL_PATTERN).all():
            return ColumnNotation(is_lossy=True)
        has_other_text = not other_tokens.is_empty()
        units = frozenset(components.drop_nulls("digits").select("prefix", "suffix").fill_null("").unique().rows())

    numbers = digits.cast(pl.Float64)
    if (numbers != values).any() or not _are_exact(digits, numbers):
        return ColumnNotation(is_lossy=True)
    has_exponent = digits.str.contains("[eE]")
    positional = digits.filter(~has_exponent)
    decimal_counts = (positional.str.len_bytes() - positional.str.find(".", literal=True) - 1).fill_null(0)
    return ColumnNotation(
        decimal=decimal,
        has_other_text=has_other_text,
        units=units,
        decimal_counts=frozenset(decimal_counts.unique()),
        zero_padded_counts=frozenset(decimal_counts.filter(positional.str.ends_with("0")).unique()) - {0},
        has_floats=has_exponent.any() or (decimal_counts > 0).any() or (digits == "-0").any(),
    )


def _mask_null_tokens(cells: pl.Series) -> pl.Series:
    tokens = normalize_numerals(cells)
    return mask_values(tokens, tokens.is_in(_NULL_TOKENS))


def _split_numbers(tokens: pl.Series, decimal: str) -> pl.DataFrame:
    """Return each number's `prefix`, `suffix` and signed, ungrouped `digits`, which are null for any other token."""
    if decimal == "." and tokens.str.contains(_CANONICAL_PATTERN).all():
        no_unit = pl.lit(None, pl.String)
        return tokens.to_frame("digits").with_columns(prefix=no_unit, suffix=no_unit)
    group_separators = ["," if decimal == "." else ".", "'", " "]
    # Grouping is removed only where it is valid, so that 1,5 does not become 15.
    grouped_integer = (
        rf"[1-9][0-9]{{0,2}}(?:[{''.join(group_separators)}][0-9]{{2,3}})*[{''.join(group_separators)}][0-9]{{3}}"
    )
    token = pl.col("token")
    digits = pl.col("digits")
    is_valid = token.str.contains(NUMBER_PATTERN) & digits.str.contains(
        rf"^(?:[0-9]*|{grouped_integer})(?:[{decimal}][0-9]*)?(?:[eE].*)?$"
    )
    sign = pl.when(token.str.contains(r"^[^0-9]*[-(]|-[^0-9]*$")).then(pl.lit("-")).otherwise(pl.lit(""))
    ungrouped = digits.str.replace_many([*group_separators, decimal], ["", "", "", "."])
    components = tokens.str.extract_groups(_AFFIX_PATTERN).struct.unnest().with_columns(token=tokens)
    return components.select("prefix", "suffix", digits=pl.when(is_valid).then(sign + ungrouped))


def _are_exact(digits: pl.Series, numbers: pl.Series) -> bool:
    """Return whether each string of `digits` is its float of `numbers`, rounded to as many digits as it has."""
    if not numbers.is_finite().all() or digits.filter(numbers.abs() < 1e-307).str.contains("^[^eE]*[1-9]").any():
        return False
    is_long = digits.str.len_bytes() > MAX_EXACT_DIGIT_COUNT
    long_digits = digits.filter(is_long)
    for text in long_digits.filter(long_digits != numbers.filter(is_long).cast(pl.String)):
        significand = re.sub(r"[eE].*|[-.]", "", text).strip("0")
        rounded = f"{abs(float(text)):.{max(len(significand) - 1, 0)}e}"
        if rounded.partition("e")[0].replace(".", "").strip("0") != significand:
            return False
    return True
