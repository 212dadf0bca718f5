"""Ordinal encoding of a column of any kind."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kentroid.table.strings import cast_to_string, fold_spelling

MISSING_CODE = -1
_MAX_FLOAT_LENGTH = 15  # Longer numeric codes can differ in digits that float64 does not represent.
_BOOLEAN_NAMES = {"true": "yes", "false": "no"}


@dataclass(frozen=True, slots=True, eq=False)
class CategoryCodes:
    """The distinct values of a column, and each row's index into them.

    Attributes
    ----------
    names : polars.Series
        The distinct values in ascending order, formatted by `format_category_names`.
    codes : ndarray of int32
        Each row's index into `names`, or `MISSING_CODE`.
    """

    names: pl.Series
    codes: NDArray[np.int32]

    @classmethod
    def from_values(cls, values: pl.Series) -> Self:
        if values.dtype.is_nested():
            values = cast_to_string(values)
        distinct_values = values.drop_nulls().unique().sort()
        if values.dtype == pl.String:
            codes = values.cast(pl.Enum(distinct_values)).to_physical().cast(pl.Int32).fill_null(MISSING_CODE)
        else:
            indices = pl.int_range(len(distinct_values), dtype=pl.Int32, eager=True)
            codes = values.replace_strict(distinct_values, indices, default=MISSING_CODE, return_dtype=pl.Int32)
        return cls(names=format_category_names(distinct_values), codes=codes.to_numpy())

    def recode(self, levels: Sequence[str]) -> NDArray[np.int8]:
        """Return each row's index into `levels`: `len(levels)` for any other value, and `MISSING_CODE` if missing.

        A value without an exact match may differ from a level in case, spacing, or the spelling of a number or Boolean.
        """
        exact_indices = {level: index for index, level in enumerate(levels)}
        # In reverse order, the first of several equivalent levels takes precedence.
        fuzzy_indices = {_create_fuzzy_key(level): index for level, index in reversed(exact_indices.items())}
        new_codes = [
            exact_indices[name] if name in exact_indices else fuzzy_indices.get(_create_fuzzy_key(name), len(levels))
            for name in self.names
        ]
        return np.array([*new_codes, MISSING_CODE], np.int8).take(self.codes)


def format_category_names(values: pl.Series) -> pl.Series:
    """Return non-null `values` as strings, with Booleans as "yes" and "no" and integral floats without ".0"."""
    if values.dtype == pl.Boolean:
        return pl.Series(["yes" if value else "no" for value in values], dtype=pl.String)
    names = cast_to_string(values)
    return names.str.strip_suffix(".0") if values.dtype.is_float() else names


def _create_fuzzy_key(level: str) -> str | float:
    text = fold_spelling(level)
    if len(text) <= _MAX_FLOAT_LENGTH:
        with suppress(ValueError):
            return float(text)
    return _BOOLEAN_NAMES.get(text, text)
