"""Inference of each column's kind from all of its rows, and conversion of its cells to typed values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from kentroid.core.errors import InputError
from kentroid.core.formatting import format_count
from kentroid.io.inference.date_format import infer_date_type
from kentroid.io.inference.multipass import (
    ColumnChunk,
    ColumnCoroutine,
    ColumnType,
    Converter,
    PassScheduler,
    apply_to_partition,
    is_true_for_any_chunk,
    sum_over_chunks,
)
from kentroid.io.inference.number_format import NumberFormatInference
from kentroid.io.inference.percent_scale import bound_magnitude, resolve_unsigned_scale
from kentroid.io.inference.vector_type import infer_vector_type, is_numeric_list
from kentroid.table.column_selection import match_names
from kentroid.table.columns import ColumnFormat, ColumnInfo, ColumnKind, ParsingContext, TypedColumns
from kentroid.table.number_parsing import mask_non_finite
from kentroid.table.partition import FramePartition, concat_partitions, wrap_frame
from kentroid.table.special_types import mask_out_of_range_dates
from kentroid.table.store import Store
from kentroid.table.strings import (
    MAX_SPELLING_COUNT,
    NaEvidence,
    cast_to_string,
    copy_strings,
    count_na_evidence,
    find_canonical_spellings,
    has_low_cardinality,
    has_na_level,
    mask_missing_text,
    mask_missing_tokens,
    normalize_text,
    quote_cell,
)

_BOOLEAN_TOKENS = {"true": True, "yes": True, "false": False, "no": False}
_HEAD_ROW_COUNT = 1000
_MAX_DISTINCT_CELL_COUNT = 4 * MAX_SPELLING_COUNT  # Normalization can merge cells, so more are counted than compared.


class _ConvertedChunk(NamedTuple):
    """The result of converting one column of one partition."""

    values: pl.Series | None  # None if the values are not retained.
    missing_count: int
    unparsable_count: int  # The cells that became null, and are not missing value tokens.
    unparsable_example: str | None
    magnitude: float  # The result of `bound_magnitude`, or 0 unless the values are numbers.


def infer_column_types(
    table_name: str,
    partitions: Sequence[FramePartition],
    column_names: Sequence[str],
    store: Store,
    decimal: str | None,
    separator: str | None = None,
    *,
    date_order: str | None = None,
    formats: Mapping[str, ColumnFormat] | None = None,
) -> TypedColumns:
    """Infer the kind of each column, and convert its cells.

    Parameters
    ----------
    table_name : str
        The name of the table in messages.
    partitions : sequence of FramePartition
        The source cells. The result does not depend on how the rows are partitioned.
    column_names : sequence of str
        The columns to convert.
    store : Store
        Runs the passes, and retains the converted values.
    decimal : {".", ","} or None
        The decimal separator, or None to infer it.
    separator : str, optional
        The field separator of a CSV file, which is evidence for the decimal separator.
    date_order : {"dmy", "mdy"}, optional
        The order of the dates that fit both orders.
    formats : mapping, optional
        How a model's inputs were parsed in its training data. These hints settle what the cells leave open, and a
        hinted column that is still ambiguous raises `InputError`.

    Returns
    -------
    TypedColumns
        The schema and notes, and a partition of typed values for each of `partitions`.
    """
    row_count = sum(partition.row_count for partition in partitions)
    head = concat_partitions(partitions, column_names, _HEAD_ROW_COUNT)
    scheduler = PassScheduler(partitions, column_names, store)

    formats = formats or {}
    hints = {name: formats[model_name] for model_name, name in match_names(column_names, list(formats)).items()}
    context = ParsingContext(decimal=decimal, date_order=date_order, field_separator=separator, hints=hints)

    number_inference = NumberFormatInference(table_name, row_count, context)
    text_names = [name for name, hint in hints.items() if hint.kind == "text"]
    inferred_types = number_inference.infer_types(head.drop(text_names), scheduler)
    column_notes = number_inference.column_notes
    inferred_types |= scheduler.run_coroutines(
        {
            cells.name: _infer_type(table_name, cells, context, column_notes[cells.name])
            for cells in head
            if cells.name not in inferred_types
        }
    )
    column_types = {name: inferred_types[name] for name in column_names}

    # Out-of-core, values are spilled only if all were parsed from strings, and on this machine. Otherwise each read
    # converts them again.
    retains_values = not store.is_out_of_core or (not store.client and set(head.dtypes) == {pl.String})
    functions = {name: partial(_convert_chunk, table_name, column_types[name], retains_values) for name in column_names}
    if retains_values:
        outputs = list(scheduler.run_pass(functions, partial(_retain_values, store)))
        value_partitions = [value_partition for value_partition, _ in outputs]
        partition_results = [results for _, results in outputs]
    else:
        partition_results = list(scheduler.run_pass(functions))
        converters = {name: column_type.converter for name, column_type in column_types.items()}
        value_partitions = [
            partition.with_reader(partial(_read_converted_values, converters, partition)) for partition in partitions
        ]

    columns = []
    notes = list(number_inference.rejection_notes)
    for name, column_type in column_types.items():
        chunks = [results[name] for results in partition_results]
        columns.append(_create_column_info(table_name, name, column_type, chunks, row_count, hints.get(name)))
        notes += column_notes[name] + _describe_unparsable_cells(name, column_type.format.kind, chunks)
    if empty_names := {column.name for column in columns if column.kind == "empty"}:
        value_partitions = [partition.map(partial(_clear_columns, empty_names)) for partition in value_partitions]
    return TypedColumns(columns=columns, value_partitions=value_partitions, notes=notes, context=context)


def _create_column_info(
    table_name: str,
    name: str,
    column_type: ColumnType,
    chunks: list[_ConvertedChunk],
    row_count: int,
    hint: ColumnFormat | None,
) -> ColumnInfo:
    """Return the schema entry, whose format includes what the conversion of `chunks` showed."""
    if hint and column_type.ambiguity:
        raise InputError(column_type.ambiguity)
    missing_count = sum(chunk.missing_count for chunk in chunks)
    kind = "empty" if missing_count == row_count else column_type.format.kind
    percent_scale = column_type.format.percent_scale
    if kind == "number" and percent_scale is None:
        magnitude = max(chunk.magnitude for chunk in chunks)
        percent_scale = resolve_unsigned_scale(f"column {name!r} of {table_name}", magnitude, hint)
    column_format = replace(
        column_type.format,
        kind=kind,
        percent_scale=percent_scale,
        has_unparsable_cells=any(chunk.unparsable_count for chunk in chunks),
    )
    return ColumnInfo(name, kind, missing_count, column_format, column_type.ambiguity, column_type.vector)


def _convert_chunk(
    table_name: str, column_type: ColumnType, retains_values: bool, chunk: ColumnChunk
) -> _ConvertedChunk:
    cells = chunk.cells
    values = column_type.converter(chunk).alias(cells.name)
    unparsable_count = 0
    unparsable_example = None
    if column_type.format.kind in ("number", "date") and values.null_count() > cells.null_count():
        row_indices = (values.is_null() & cells.is_not_null()).arg_true()
        row_indices = row_indices.filter(mask_missing_tokens(cast_to_string(cells.gather(row_indices))).is_not_null())
        if unparsable_count := len(row_indices):
            location = chunk.format_row_location(row_indices[0], table_name)
            unparsable_example = f"{location} is {quote_cell(cast_to_string(cells.gather(row_indices[:1])).item())}"
    return _ConvertedChunk(
        values=(values if column_type.vector else values.rechunk()) if retains_values else None,
        missing_count=values.null_count(),
        unparsable_count=unparsable_count,
        unparsable_example=unparsable_example,
        magnitude=bound_magnitude(values) if column_type.format.kind == "number" else 0.0,
    )


def _retain_values(
    store: Store, results: dict[str, _ConvertedChunk]
) -> tuple[FramePartition, dict[str, _ConvertedChunk]]:
    """Move the values of one partition from `results` to a new partition, spilled if `store` is out-of-core."""
    frame = pl.DataFrame([result.values for result in results.values()])
    value_partition = store.add_partition(frame) if store.is_out_of_core else wrap_frame(frame)
    return value_partition, {name: result._replace(values=None) for name, result in results.items()}


def _read_converted_values(
    converters: Mapping[str, Converter], partition: FramePartition, column_names: Sequence[str]
) -> pl.DataFrame:
    return pl.DataFrame(apply_to_partition({name: converters[name] for name in column_names}, partition))


def _clear_columns(column_names: set[str], values: pl.DataFrame) -> pl.DataFrame:
    """Replace the columns `column_names` with Float64 nulls."""
    nulls = pl.Series(dtype=pl.Float64).clear(values.height)
    return pl.DataFrame([nulls.alias(column.name) if column.name in column_names else column for column in values])


def _describe_unparsable_cells(column_name: str, kind: ColumnKind, chunks: list[_ConvertedChunk]) -> list[str]:
    unparsable_count = sum(chunk.unparsable_count for chunk in chunks)
    if not unparsable_count:
        return []
    example = next(chunk.unparsable_example for chunk in chunks if chunk.unparsable_count)
    cell_count = format_count(unparsable_count, "cell")
    return [f"Column {column_name!r} has no {kind} in {cell_count}, read as missing: {example}."]


def _infer_type(
    table_name: str, head: pl.Series, context: ParsingContext, notes: list[str]
) -> ColumnCoroutine[ColumnType]:
    """Infer the type of the column that starts with `head`, which is not numbers stored as strings."""
    hint = context.hints.get(head.name)
    text_hint = hint if hint and hint.kind == "text" else None
    if text_hint is None:
        if head.dtype.is_numeric():
            return ColumnType(ColumnFormat("number"), lambda chunk: mask_non_finite(chunk.cells.cast(pl.Float64)))
        if head.dtype == pl.Boolean:
            return ColumnType(ColumnFormat("boolean"), lambda chunk: chunk.cells)
        if head.dtype in (pl.Date, pl.Datetime):
            return ColumnType(ColumnFormat("date"), lambda chunk: mask_out_of_range_dates(chunk.cells))
        if is_numeric_list(head.dtype) and (vector_type := (yield from infer_vector_type(table_name, head, hint))):
            return vector_type

    value_counts = (yield from _count_distinct_cells()) if has_low_cardinality(cast_to_string(head)) else None
    is_parsable = head.dtype == pl.String and text_hint is None
    if is_parsable and (hint or value_counts is None or value_counts["level"].str.contains(r"\d").any()):
        location = f"column {head.name!r} of {table_name}"
        if date_type := (yield from infer_date_type(location, context.date_order, hint)):
            return date_type
    if value_counts is None:
        return (yield from _infer_text_type(text_hint))
    return _infer_low_cardinality_type(head, value_counts, text_hint, notes)


def _infer_low_cardinality_type(
    head: pl.Series, value_counts: pl.DataFrame, text_hint: ColumnFormat | None, notes: list[str]
) -> ColumnType:
    """Infer the type from the distinct cells. They are parsed once, and the column is converted by lookup."""
    distinct_cells = value_counts["level"]
    texts = normalize_text(distinct_cells)
    is_na_level = text_hint.is_na_level if text_hint else has_na_level(texts)
    texts = mask_missing_text(texts, is_na_level)
    if head.dtype == pl.String:
        lowercase_texts = texts.str.to_lowercase()
        if text_hint is None and lowercase_texts.is_in(list(_BOOLEAN_TOKENS)).all():
            booleans = lowercase_texts.replace_strict(_BOOLEAN_TOKENS, return_dtype=pl.Boolean)
            return ColumnType(ColumnFormat("boolean"), partial(_look_up_values, distinct_cells, booleans))
        if canonical_spellings := find_canonical_spellings(value_counts.with_columns(level=texts)):
            variant, canonical = next(iter(canonical_spellings.items()))
            notes.append(f"In column {head.name!r}, {quote_cell(variant)} is read as {quote_cell(canonical)}.")
            texts = texts.replace(canonical_spellings)
    return ColumnType(ColumnFormat("text", is_na_level=is_na_level), partial(_look_up_values, distinct_cells, texts))


def _count_distinct_cells() -> ColumnCoroutine[pl.DataFrame | None]:
    """Return each distinct cell (`level`) with its `count`, or None for more than `_MAX_DISTINCT_CELL_COUNT`."""
    chunk_counts = yield _count_distinct_chunk_cells
    if any(counts is None for counts in chunk_counts):
        return None
    value_counts = chunk_counts[0] if len(chunk_counts) == 1 else pl.concat(chunk_counts).group_by("level").sum()
    return value_counts if value_counts.height <= _MAX_DISTINCT_CELL_COUNT else None


def _count_distinct_chunk_cells(chunk: ColumnChunk) -> pl.DataFrame | None:
    value_counts = cast_to_string(chunk.cells).drop_nulls().alias("level").value_counts()
    if value_counts.height > _MAX_DISTINCT_CELL_COUNT:
        return None
    return value_counts.with_columns(copy_strings(value_counts["level"]))


def _look_up_values(keys: pl.Series, values: pl.Series, chunk: ColumnChunk) -> pl.Series:
    """Replace each cell with the element of `values` at its index in `keys`."""
    cells = cast_to_string(chunk.cells)
    if keys.is_empty():
        return values.clear(len(cells))
    if keys.equals(values, check_dtypes=True):
        return cells
    return cells.replace_strict(keys, values, return_dtype=values.dtype)


def _infer_text_type(text_hint: ColumnFormat | None) -> ColumnCoroutine[ColumnType]:
    """Return the type of a text column. Whether "NA" is missing or a level depends on all of its rows."""
    is_na_level = False
    if text_hint:
        is_na_level = text_hint.is_na_level
    elif (yield from is_true_for_any_chunk(lambda chunk: (chunk.convert_once(_normalize_cells) == "NA").any())):
        counts = yield from sum_over_chunks(lambda chunk: count_na_evidence(chunk.convert_once(_normalize_cells)))
        is_na_level = NaEvidence(*counts).is_na_level
    return ColumnType(
        ColumnFormat("text", is_na_level=is_na_level),
        lambda chunk: mask_missing_text(chunk.convert_once(_normalize_cells), is_na_level),
    )


def _normalize_cells(chunk: ColumnChunk) -> pl.Series:
    return normalize_text(cast_to_string(chunk.cells))
