"""Column kinds, values and names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from kentroid.core.messages import Message
from kentroid.core.types import Precision
from kentroid.table.partition import FramePartition

type PercentScale = Literal["percent", "points", "fraction", "stored"]
type ColumnKind = Literal["number", "text", "date", "boolean", "vector", "empty"]

_MILLISECONDS_PER_DAY = 86_400_000
# Polars interprets these column names as a wildcard and as regular expressions.
_SELECTOR_PATTERN = re.compile(r"(?s)\*|\^.*\$")


@dataclass(frozen=True, slots=True)
class ColumnFormat:
    """The parsing decisions that depend on a whole column. A model saves them, so that a single row parses the same.

    Attributes
    ----------
    kind : ColumnKind
        The kind of the values.
    decimal : {".", ","} or None
        The decimal separator, if the table showed one or the user specified it.
    date_order : {"dmy", "mdy"} or None
        The order of the fields in dates that end with the year.
    percent_scale : {"percent", "points", "fraction", "stored"} or None
        How a numeric column writes 40 percent: as 40%, as 40 or as 0.4. The value is 0.4 for "fraction", and otherwise
        40. Models of format 2 have "stored", which means "fraction" for a workbook and None for any other source.
    has_unparsable_cells : bool
        Whether a word or a marker such as "(X)" was read as a missing value.
    is_na_level : bool
        Whether "NA" is a level of a text column, rather than a missing value.
    """

    kind: ColumnKind
    decimal: str | None = None
    date_order: str | None = None
    percent_scale: PercentScale | None = None
    has_unparsable_cells: bool = False
    is_na_level: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class ParsingContext:
    """The inputs of type inference other than the cells. A table keeps them, so that it can parse a column again."""

    decimal: str | None = None
    date_order: str | None = None
    field_separator: str | None = None
    hints: Mapping[str, ColumnFormat] = field(default_factory=dict)  # By the table's column names.


@dataclass(frozen=True, slots=True, kw_only=True)
class VectorType:
    """The length of the vectors in a column, and a floating-point type that represents their components."""

    length: int
    precision: Precision


@dataclass(frozen=True, slots=True)
class ColumnInfo:
    """The schema entry of a table's column."""

    name: str
    kind: ColumnKind
    missing_count: int
    format: ColumnFormat | None = None  # None if the column needed no type inference.
    ambiguity: Message | None = None  # Why the values are a guess, which is an error if they are used.
    vector: VectorType | None = None  # For a column of vectors.


@dataclass(frozen=True, slots=True, eq=False)
class Column:
    """The parsed values of a column, in memory, with null for a missing value.

    The dtype of `values` follows `kind`: Float64 for "number" and "empty", String for "text", Date or Datetime for
    "date", Boolean for "boolean", and a List or an Array of numbers for "vector".
    """

    kind: ColumnKind
    values: pl.Series

    @property
    def name(self) -> str:
        return self.values.name

    @property
    def missing_count(self) -> int:
        return self.values.null_count()

    def cast_to_float(self) -> pl.Series:
        """Return the values of a non-text column as Float64: true is 1, and a date is the days since 1970-01-01."""
        if self.kind == "date":
            return self.values.dt.epoch("ms") / _MILLISECONDS_PER_DAY
        return self.values.cast(pl.Float64)


@dataclass(frozen=True, slots=True, eq=False)
class TypedColumns:
    """The result of type inference over all partitions of a table."""

    columns: list[ColumnInfo]
    value_partitions: list[FramePartition]  # One for each partition of cells, with the dtypes of `Column.values`.
    notes: list[str]
    context: ParsingContext


def make_unique_names(names: Sequence[str | None]) -> list[str]:
    """Strip `names` and make them unique: an empty third name becomes `column_3`, and a duplicate `name_2`."""
    stripped_names = [(name or "").strip() for name in names]
    stripped_names = [name + "_" if _SELECTOR_PATTERN.fullmatch(name) else name for name in stripped_names]
    reserved_names = set(stripped_names)
    last_suffixes: dict[str, int] = {}
    unique_names = []
    for position, stripped_name in enumerate(stripped_names, start=1):
        base_name = stripped_name or f"column_{position}"
        name = base_name
        if not stripped_name or stripped_name in last_suffixes:
            while name in reserved_names:
                last_suffixes[base_name] = last_suffixes.get(base_name, 1) + 1
                name = f"{base_name}_{last_suffixes[base_name]}"
        last_suffixes.setdefault(base_name, 1)
        reserved_names.add(name)
        unique_names.append(name)
    return unique_names
