"""Conversion between Arrow tables and Polars frames, including the Arrow types that Polars lacks."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import polars as pl
lazy import pyarrow as pa

from kentroid.table.source_metadata import SourceMetadata


def convert_from_arrow(table: Any) -> pl.DataFrame:
    """Convert a table with unique column names. Each type that Polars rejects becomes one with the same values."""
    for index, field in enumerate(table.schema):
        supported_field = _get_supported_field(field)
        if supported_field.type == field.type:
            continue
        if "list_view<" in str(field.type):  # PyArrow's cast from a list view drops elements.
            column = pa.array(table.column(index).to_pylist(), supported_field.type)
        else:
            column = table.column(index).cast(supported_field.type)
        table = table.set_column(index, supported_field, column)
    frame = pl.DataFrame(table)
    return frame.cast(dtypes) if (dtypes := find_ordered_dtypes(table.schema, [table])) else frame  # type: ignore[arg-type]


def convert_to_arrow(frame: pl.DataFrame, metadata: SourceMetadata) -> Any:
    """Convert `frame` to a table that has the types and the pandas metadata of its source."""
    table = frame.cast({pl.Int128: pl.String, pl.UInt128: pl.String}).to_arrow()  # Arrow has no 128-bit integers.
    for index, name in enumerate(frame.columns):
        if (field := metadata.arrow_fields.get(name)) is not None:
            column = table.column(index)
            if isinstance(column.type, pa.BaseExtensionType):  # Arrow casts to an extension only from its storage.
                column = column.cast(column.type.storage_type)
            table = table.set_column(index, field, column.cast(field.type))
    if not metadata.pandas_columns:
        return table
    pandas_columns = {name: entry for name, entry in metadata.pandas_columns.items() if name in frame.schema}
    pandas_metadata = {
        "index_columns": [name for name in metadata.index_names if name in pandas_columns],
        "column_indexes": [],
        "columns": list(pandas_columns.values()),
    }
    return table.replace_schema_metadata({"pandas": json.dumps(pandas_metadata)})


def describe_arrow_schema(schema: Any, column_names: Sequence[str]) -> SourceMetadata:
    """Return the metadata of a table whose fields are renamed to `column_names`."""
    pandas_metadata = parse_pandas_metadata(schema)
    entries = {str(entry.get("field_name")): entry for entry in pandas_metadata["columns"]}
    fields = dict(zip(column_names, schema, strict=True))
    return SourceMetadata(
        typed_names=frozenset(column_names),
        index_names=tuple(
            name for level in pandas_metadata["index_columns"] for name, field in fields.items() if field.name == level
        ),
        arrow_fields={
            name: field.with_name(name).with_nullable(True)
            for name, field in fields.items()
            if _is_restored_on_output(field.type)
        },
        pandas_columns={
            name: entries[name] for name, field in fields.items() if field.name == name and name in entries
        },
    )


def parse_pandas_metadata(schema: Any) -> dict[str, list[Any]]:
    """Return the lists `index_columns` and `columns`, which are empty if the metadata is absent or malformed."""
    with suppress(ValueError):
        match schema.pandas_metadata:
            case {"index_columns": [*levels], "columns": [*entries]}:
                return {"index_columns": levels, "columns": [entry for entry in entries if isinstance(entry, dict)]}
    return {"index_columns": [], "columns": []}


def is_ordered_categorical(dtype: Any) -> bool:
    """Return whether an Arrow type is a dictionary of strings whose order is meaningful."""
    return pa.types.is_dictionary(dtype) and dtype.ordered and dtype.value_type in (pa.string(), pa.large_string())


def find_ordered_dtypes(schema: Any, tables: Iterable[Any]) -> dict[str, pl.Enum]:
    """Return an enum for each ordered categorical column of `schema`, with its categories in all of `tables`."""
    categories: dict[str, dict[str, None]] = {field.name: {} for field in schema if is_ordered_categorical(field.type)}
    for table in tables if categories else ():
        for name, column_categories in categories.items():
            for chunk in table.column(name).chunks:
                column_categories.update(dict.fromkeys(chunk.dictionary.drop_null().to_pylist()))
    return {name: pl.Enum(list(column_categories)) for name, column_categories in categories.items()}


def _is_supported_time_zone(time_zone: str | None) -> bool:
    """Return whether Polars accepts `time_zone`. It rejects Z and +05:30, which pandas and Arrow write."""
    try:
        pl.Series(dtype=pl.Datetime("us", time_zone))
    except pl.exceptions.ComputeError:
        return False
    return True


def _get_supported_field(field: Any) -> Any:
    """Return `field` with UTC for unknown zones, strings for 256-bit decimals and lists for views, at any depth."""
    dtype = field.type
    if pa.types.is_timestamp(dtype):
        return field if _is_supported_time_zone(dtype.tz) else field.with_type(pa.timestamp(dtype.unit, "UTC"))
    if pa.types.is_decimal256(dtype):
        fits_128_bits = dtype.precision <= 38
        return field.with_type(pa.decimal128(dtype.precision, dtype.scale) if fits_128_bits else pa.large_string())
    if pa.types.is_dictionary(dtype) or isinstance(dtype, pa.BaseExtensionType):
        inner_field = field.with_type(dtype.value_type if pa.types.is_dictionary(dtype) else dtype.storage_type)
        supported_field = _get_supported_field(inner_field)
        return field if supported_field.type == inner_field.type else supported_field
    children = [dtype.field(index) for index in range(dtype.num_fields)]
    new_children = list(map(_get_supported_field, children))
    if new_children == children and not (pa.types.is_list_view(dtype) or pa.types.is_large_list_view(dtype)):
        return field
    if pa.types.is_struct(dtype):
        return field.with_type(pa.struct(new_children))
    if pa.types.is_map(dtype):
        return field.with_type(pa.map_(*new_children[0].type))
    if pa.types.is_fixed_size_list(dtype):
        return field.with_type(pa.list_(new_children[0], dtype.list_size))
    return field.with_type(pa.large_list(new_children[0]))


def _is_restored_on_output(dtype: Any) -> bool:
    """Return whether Polars can change `dtype`, and Arrow can cast it back.

    Polars itself keeps dictionaries and nested extension types. The cast to a list view is not implemented, and
    Parquet cannot store a struct without fields.
    """
    storage_type = dtype.storage_type if isinstance(dtype, pa.BaseExtensionType) else dtype
    if any(name in str(storage_type) for name in ("dictionary<", "extension<", "_view", "struct<>")):
        return False
    return not (pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or dtype in (pa.bool_(), pa.null()))
