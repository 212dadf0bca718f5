"""Inference of which string columns hold numbers, and of their decimal separator."""

from collections import defaultdict
from collections.abc import Mapping
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import polars as pl

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.io.inference.markers import are_unparsable_tokens_missing
from kentroid.io.inference.multipass import (
    ColumnChunk,
    ColumnCoroutine,
    ColumnType,
    Converter,
    PassScheduler,
    find_first_result,
    is_true_for_all_chunks,
    is_true_for_any_chunk,
    sum_over_chunks,
)
from kentroid.io.inference.percent_scale import infer_percent_scale
from kentroid.table.columns import ColumnFormat, ParsingContext
from kentroid.table.number_parsing import (
    CURRENCY_PATTERN,
    EXACT_NUMBER_PATTERN,
    NUMBER_PATTERN,
    mask_non_finite,
    normalize_numerals,
)
from kentroid.table.strings import has_low_cardinality, mask_missing_tokens, quote_cell

# A float literal whose point cannot be a thousands separator.
_UNAMBIGUOUS_POINT_PATTERN = r"^[+-]?(?:0[0-9]*|[0-9]{4,})?\.[0-9]|^[+-]?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,}|[0-9]*[eE].*)$"


class _NumberSyntax(Enum):
    """The syntax of a numeric column, from the fastest to parse to the slowest."""

    FLOAT_LITERAL = auto()  # Polars can cast it: 1234.5
    DECIMAL_COMMA = auto()  # A float literal with a comma for the point: 1234,5
    FORMATTED = auto()  # With thousands separators, currency symbols or other formatting: $1,234.50


class _AmbiguousCell(NamedTuple):
    """A cell such as 1,234, whose value depends on the decimal separator."""

    location: str
    quoted_text: str
    value_with_point: float
    value_with_comma: float


class _SeparatorEvidence(NamedTuple):
    """What the cells of a column show about its decimal separator."""

    separators: set[str]  # Each separator that some cell requires.
    ambiguous_cell: _AmbiguousCell | None  # The first one.


class _PointUsage(Enum):
    """How a column of float literals uses points."""

    NONE = auto()
    AMBIGUOUS = auto()  # Every point could be a thousands separator.
    DECIMAL = auto()


class NumberFormatInference:
    """Finds the numeric columns among the string columns of one table.

    Parameters
    ----------
    table_name : str
        The name of the table in messages.
    row_count : int
        The number of rows in the table.
    context : ParsingContext
        The options and hints. Semicolons between fields suggest decimal commas, and commas suggest decimal points.

    Attributes
    ----------
    rejection_notes : list of str
        Notes on the columns that resemble numbers but are read as text.
    column_notes : dict of str to list of str
        Notes on the numeric columns, by column name.
    """

    def __init__(self, table_name: str, row_count: int, context: ParsingContext) -> None:
        self._table_name = table_name
        self._row_count = row_count
        self._decimal = context.decimal
        self._field_separator = context.field_separator
        self._hints = {name: hint for name, hint in context.hints.items() if hint.kind == "number"}
        self.rejection_notes: list[str] = []
        self.column_notes: dict[str, list[str]] = defaultdict(list)

    def infer_types(self, head: pl.DataFrame, scheduler: PassScheduler) -> dict[str, ColumnType]:
        """Return the type of each string column that holds numbers. `head` is the first rows of the candidates."""
        inferred_syntaxes = scheduler.run_coroutines(
            {cells.name: self._infer_syntax(cells) for cells in head if cells.dtype == pl.String}
        )
        syntaxes = {name: syntax for name, syntax in inferred_syntaxes.items() if syntax}
        evidence, separators = self._collect_table_evidence(syntaxes, head, scheduler)
        table_separators = set[str]().union(*separators.values())

        # If one column contradicts its hint, the table has other conventions than the training data.
        hinted_decimals = {name: hint.decimal for name, hint in self._hints.items() if hint.decimal}
        if any(separators.get(name) and decimal not in separators[name] for name, decimal in hinted_decimals.items()):
            hinted_decimals = {}
        decimals = scheduler.run_coroutines(
            {
                name: self._choose_decimal_separator(
                    name, syntax, evidence[name], table_separators, hinted_decimals.get(name)
                )
                for name, syntax in syntaxes.items()
                if name in evidence
            }
        )

        column_types = {}
        for name, syntax in syntaxes.items():
            converter: Converter = _convert_float_literals
            if name in decimals:
                converter = partial(_convert_formatted_numbers, decimals[name] or ".")
            elif syntax is _NumberSyntax.DECIMAL_COMMA:
                converter = _convert_decimal_commas
            # A column without separators takes the convention of its table, for later rows that have some.
            default_decimal = self._decimal or hinted_decimals.get(name) or _get_single_separator(table_separators)
            own_decimal = _get_single_separator(separators[name]) if separators.get(name) else default_decimal
            column_types[name] = ColumnType(ColumnFormat("number", decimals.get(name) or own_decimal), converter)
        return column_types | scheduler.run_coroutines(
            {
                name: infer_percent_scale(column_types[name], self._hints.get(name))
                for name, syntax in syntaxes.items()
                if syntax is _NumberSyntax.FORMATTED
            }
        )

    def _collect_table_evidence(
        self, syntaxes: Mapping[str, _NumberSyntax], head: pl.DataFrame, scheduler: PassScheduler
    ) -> tuple[dict[str, _SeparatorEvidence], dict[str, set[str]]]:
        """Return the evidence of the columns that may be ambiguous, and the separators that each column requires."""
        literal_names = [name for name, syntax in syntaxes.items() if syntax is _NumberSyntax.FLOAT_LITERAL]
        evidence = scheduler.run_coroutines(
            {name: self._collect_evidence() for name, syntax in syntaxes.items() if syntax is _NumberSyntax.FORMATTED}
        )
        separators = {name: {","} for name, syntax in syntaxes.items() if syntax is _NumberSyntax.DECIMAL_COMMA}
        separators |= {name: column_evidence.separators for name, column_evidence in evidence.items()}

        # Where commas can be decimal separators, the float literal 1.234 can mean 1234.
        can_group_with_points = self._decimal != "." and (
            self._decimal == ","
            or self._field_separator == ";"
            or any("," in column_separators for column_separators in separators.values())
            or any(hint.decimal == "," for hint in self._hints.values())
        )
        if not can_group_with_points and not any(column.ambiguous_cell for column in evidence.values()):
            has_point = bool(literal_names) and _contains_point(pl.concat(head[literal_names].get_columns()))
            return evidence, separators | {name: {"."} for name in literal_names if has_point}
        point_usages = scheduler.run_coroutines({name: _classify_points(head[name]) for name in literal_names})
        separators |= {name: {"."} for name, usage in point_usages.items() if usage is _PointUsage.DECIMAL}
        if can_group_with_points:
            ambiguous_names = [name for name, usage in point_usages.items() if usage is _PointUsage.AMBIGUOUS]
            evidence |= scheduler.run_coroutines({name: self._collect_evidence() for name in ambiguous_names})
        return evidence, separators

    def _infer_syntax(self, head: pl.Series) -> ColumnCoroutine[_NumberSyntax | None]:
        """Return the syntax of the column that starts with `head`, or None if it is not numeric."""
        name = head.name
        cell_count, literal_count = yield from sum_over_chunks(
            lambda chunk: (chunk.cells.count(), chunk.floats.count())
        )
        if literal_count == cell_count:
            return _NumberSyntax.FLOAT_LITERAL
        may_use_commas = self._decimal != "." and _has_unambiguous_comma(head)
        if may_use_commas and (yield from is_true_for_all_chunks(_has_only_decimal_commas)):
            return _NumberSyntax.DECIMAL_COMMA

        if (yield from is_true_for_any_chunk(_has_formatted_numbers)):
            token_count, number_count, exact_count = yield from sum_over_chunks(_count_tokens_and_numbers)
            # Without exact values, "<30" and ">30" are the names of two ranges.
            may_be_ranges = exact_count < number_count and name not in self._hints
            if may_be_ranges and not (yield from _has_distinct_exact_numbers()):
                return None
            is_numeric = yield from self._is_mostly_numeric(name, number_count, token_count, _get_non_number_tokens)
            if is_numeric and (yield from self._has_single_currency(name)):
                return _NumberSyntax.FORMATTED
            return None

        if not literal_count and name not in self._hints:
            return None
        (unparsable_count,) = yield from sum_over_chunks(lambda chunk: (_get_non_literal_tokens(chunk).count(),))
        token_count = literal_count + unparsable_count
        is_numeric = yield from self._is_mostly_numeric(name, literal_count, token_count, _get_non_literal_tokens)
        return _NumberSyntax.FLOAT_LITERAL if is_numeric else None

    def _is_mostly_numeric(
        self, column_name: str, number_count: int, token_count: int, get_unparsable_tokens: Converter
    ) -> ColumnCoroutine[bool]:
        """Return whether the unparsable tokens are missing values."""
        unparsable_count = token_count - number_count
        hint = self._hints.get(column_name)
        if (yield from are_unparsable_tokens_missing(get_unparsable_tokens, token_count, unparsable_count, hint)):
            return True
        if 2 * unparsable_count < token_count and 2 * token_count > self._row_count:
            example = yield from find_first_result(lambda chunk: get_unparsable_tokens(chunk).drop_nulls().first())
            self.rejection_notes.append(
                f"Column {column_name!r} is read as text: {unparsable_count:,} of its {token_count:,} values "
                f"are not numbers, such as {quote_cell(example)}."
            )
        return False

    def _has_single_currency(self, column_name: str) -> ColumnCoroutine[bool]:
        chunk_currencies = yield _list_currencies
        currencies = sorted(set().union(*chunk_currencies))
        if len(currencies) <= 1:
            return True
        self.rejection_notes.append(
            f"Column {column_name!r} is read as text: it mixes amounts in {currencies[0]} and {currencies[1]}."
        )
        return False

    def _collect_evidence(self) -> ColumnCoroutine[_SeparatorEvidence]:
        chunk_evidence: list[_SeparatorEvidence] = yield partial(_collect_chunk_evidence, self._table_name)
        return _SeparatorEvidence(
            separators=set().union(*(evidence.separators for evidence in chunk_evidence)),
            ambiguous_cell=next(filter(None, (evidence.ambiguous_cell for evidence in chunk_evidence)), None),
        )

    def _choose_decimal_separator(
        self,
        column_name: str,
        syntax: _NumberSyntax,
        evidence: _SeparatorEvidence,
        table_separators: set[str],
        hinted_decimal: str | None,
    ) -> ColumnCoroutine[str | None]:
        """Choose by the `decimal` option, the column's cells, its hint, the other columns and convention, in order.

        Return None if no value depends on the choice.
        """
        cell = evidence.ambiguous_cell
        if cell is None:
            return None
        if self._decimal:
            return self._decimal
        if hinted_decimal and len(evidence.separators) != 1:
            return hinted_decimal
        separators = evidence.separators or table_separators
        if self._field_separator == "," and syntax is _NumberSyntax.FLOAT_LITERAL:
            # "1,2" in another column can be a list, which is too little evidence to read 1.234 as 1234.
            separators = separators | {"."}
        if len(separators) == 1:
            return next(iter(separators))
        if not separators and self._field_separator != ";":
            token_count, comma_count, has_dollars_or_pounds = yield from sum_over_chunks(_count_comma_evidence)
            if not comma_count:
                return "."
            # With thousands separators, small numbers have no comma. With three fixed decimals, all have one.
            if self._field_separator == "," or comma_count < token_count or has_dollars_or_pounds:
                self.column_notes[column_name].append(
                    f"In column {column_name!r}, {cell.quoted_text} is read as {cell.value_with_point:.15g}. "
                    "Use --decimal , if the comma is a decimal separator."
                )
                return "."
        raise InputError(
            t"In column {column_name!r} of {self._table_name}, {cell.quoted_text} ({cell.location}) could be "
            t"{cell.value_with_point:.15g} or {cell.value_with_comma:.15g}, and the other values do not determine the "
            t"decimal separator. Use {Parameter('decimal', '.')} for the first or {Parameter('decimal', ',')} for the "
            t"second."
        )


def _get_single_separator(separators: set[str]) -> str | None:
    return next(iter(separators)) if len(separators) == 1 else None


def _convert_float_literals(chunk: ColumnChunk) -> pl.Series:
    return mask_non_finite(chunk.floats)


def _convert_decimal_commas(chunk: ColumnChunk) -> pl.Series:
    return mask_non_finite(chunk.convert_once(_cast_decimal_commas))


def _convert_formatted_numbers(decimal: str, chunk: ColumnChunk) -> pl.Series:
    return chunk.parsed_numbers.get_values(decimal)


def _replace_comma_with_point(cells: pl.Series) -> pl.Series:
    return cells.str.replace(",", ".", literal=True)


def _cast_decimal_commas(chunk: ColumnChunk) -> pl.Series:
    return _replace_comma_with_point(chunk.cells).cast(pl.Float64, strict=False)


def _has_unambiguous_point(cells: pl.Series) -> bool:
    return cells.str.contains(_UNAMBIGUOUS_POINT_PATTERN).any()


def _has_unambiguous_comma(cells: pl.Series) -> bool:
    return cells.str.contains(",", literal=True).any() and _has_unambiguous_point(_replace_comma_with_point(cells))


def _contains_point(cells: pl.Series) -> bool:
    return cells.str.contains(".", literal=True).any()


def _has_point(chunk: ColumnChunk) -> bool:
    return _contains_point(chunk.cells)


def _has_only_decimal_commas(chunk: ColumnChunk) -> bool:
    return not _has_point(chunk) and chunk.convert_once(_cast_decimal_commas).count() == chunk.cells.count()


def _get_non_literal_cells(chunk: ColumnChunk) -> pl.Series:
    """Return the cells that are not float literals."""
    return chunk.cells.filter(chunk.floats.is_null()).drop_nulls() if chunk.floats.count() else chunk.cells


def _get_non_literal_tokens(chunk: ColumnChunk) -> pl.Series:
    return chunk.convert_once(_tokenize_non_literal_cells)


def _tokenize_non_literal_cells(chunk: ColumnChunk) -> pl.Series:
    return mask_missing_tokens(_get_non_literal_cells(chunk))


def _has_formatted_numbers(chunk: ColumnChunk) -> bool:
    cells = _get_non_literal_cells(chunk)
    if has_low_cardinality(cells):
        cells = cells.unique()
    return normalize_numerals(cells).str.contains(NUMBER_PATTERN).any()


def _get_non_number_tokens(chunk: ColumnChunk) -> pl.Series:
    return chunk.tokens.filter(~chunk.tokens.str.contains(NUMBER_PATTERN))


def _count_tokens_and_numbers(chunk: ColumnChunk) -> tuple:
    """Return the counts of tokens, of numbers, and of the numbers that are not censored."""
    is_exact = chunk.tokens.str.contains(EXACT_NUMBER_PATTERN)
    exact_count = int(is_exact.sum())
    censored_count = int(chunk.tokens.filter(~is_exact).str.contains(NUMBER_PATTERN).sum())
    return chunk.tokens.count(), exact_count + censored_count, exact_count


def _has_distinct_exact_numbers() -> ColumnCoroutine[bool]:
    chunk_numbers = (
        yield lambda chunk: (
            chunk.tokens.filter(chunk.tokens.str.contains(EXACT_NUMBER_PATTERN)).unique().head(2).to_list()
        )
    )
    return len(set().union(*chunk_numbers)) > 1


def _list_currencies(chunk: ColumnChunk) -> list[str]:
    return chunk.tokens.str.extract(CURRENCY_PATTERN, 0).drop_nulls().unique().to_list()


def _count_comma_evidence(chunk: ColumnChunk) -> tuple:
    """Return the token count, the count of tokens with a comma, and whether any cell has a dollar or pound sign."""
    comma_count = chunk.tokens.str.contains(",", literal=True).sum()
    return chunk.tokens.count(), comma_count, chunk.cells.str.contains("[$£]").any()


def _collect_chunk_evidence(table_name: str, chunk: ColumnChunk) -> _SeparatorEvidence:
    numbers = chunk.parsed_numbers
    row_index = numbers.first_ambiguous_index
    ambiguous_cell = None
    if row_index is not None:
        ambiguous_cell = _AmbiguousCell(
            location=chunk.format_row_location(row_index, table_name),
            quoted_text=quote_cell(chunk.cells[row_index]),
            value_with_point=numbers.with_point[row_index],
            value_with_comma=numbers.with_comma[row_index],
        )
    return _SeparatorEvidence(separators=numbers.decimal_separators, ambiguous_cell=ambiguous_cell)


def _classify_points(head: pl.Series) -> ColumnCoroutine[_PointUsage]:
    """Classify the column of float literals that starts with `head`."""
    if _has_unambiguous_point(head):
        return _PointUsage.DECIMAL
    if not (yield from is_true_for_any_chunk(_has_point)):
        return _PointUsage.NONE
    if (yield from is_true_for_any_chunk(lambda chunk: _has_unambiguous_point(chunk.cells))):
        return _PointUsage.DECIMAL
    return _PointUsage.AMBIGUOUS
