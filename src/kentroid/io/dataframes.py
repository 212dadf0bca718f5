"""Conversion of pandas, Polars, Arrow and NumPy data to a Polars data frame."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
lazy import pyarrow as pa

from kentroid.core.errors import InputError
from kentroid.io.arrow_types import convert_from_arrow, describe_arrow_schema
from kentroid.table.columns import make_unique_names
from kentroid.table.nested_types import map_nested
from kentroid.table.source_metadata import SourceMetadata
from kentroid.table.strings import cast_to_string

# The NumPy time units that Polars lacks, and the unit that represents each of them exactly.
_TIME_UNIT_REPLACEMENTS = {"W": "ms", "D": "ms", "h": "ms", "m": "ms", "s": "ms"}
_POLARS_TIME_UNITS = ("ms", "us", "ns")


def convert_to_frame(source: Any) -> pl.DataFrame:
    """Convert a pandas, Polars or Arrow table, a structured array or a 2-D array to a frame with unique names."""
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame | pl.Series):
        columns = [_convert_polars_column(column) for column in pl.DataFrame(source)]
        names = [column.name for column in columns]
    elif _is_pandas_object(source):
        frame = source.to_frame() if source.ndim == 1 else source
        named_columns = [*_list_index_columns(frame), *frame.items()]
        names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name, _ in named_columns]
        columns = [_convert_pandas_column(column.rename("cells")) for _, column in named_columns]
    elif isinstance(source, np.ndarray):
        names = list(source.dtype.names or [""] * source.shape[1])
        arrays = [source[name] for name in names] if source.dtype.names else source.T
        columns = [_convert_numpy_column(array) for array in arrays]
    elif hasattr(source, "__arrow_c_stream__"):
        table = _read_arrow_stream(source)
        return convert_to_frame(convert_from_arrow(table.rename_columns(make_unique_names(table.column_names))))
    else:
        raise InputError(
            f"An object of type {type(source).__name__} is not a table. "
            "Pass a path, a pandas, Polars or Arrow table, or a NumPy array."
        )
    unique_names = make_unique_names(names)
    return pl.DataFrame(
        [
            map_nested(column, _replace_empty_struct).alias(name)
            for name, column in zip(unique_names, columns, strict=True)
        ]
    )


def convert_table(source: Any) -> tuple[pl.DataFrame, SourceMetadata]:
    """Return `convert_to_frame` of `source`, and the types and the index that it declares."""
    if _is_pandas_object(source):
        frame = convert_to_frame(source)
        return frame, _describe_pandas_frame(source.to_frame() if source.ndim == 1 else source, frame.columns)
    if hasattr(source, "__arrow_c_stream__") and not isinstance(source, pl.DataFrame | pl.Series):
        table = _read_arrow_stream(source)
        frame = convert_to_frame(table)
        return frame, describe_arrow_schema(table.schema, frame.columns)
    frame = convert_to_frame(source)
    return frame, SourceMetadata(typed_names=frozenset(frame.columns))


def _describe_pandas_frame(source: Any, column_names: list[str]) -> SourceMetadata:
    """Return the metadata of `source`, whose index levels and columns were converted to `column_names`."""
    level_count = len(column_names) - source.shape[1]
    return SourceMetadata(
        typed_names=frozenset(column_names),
        index_names=tuple(column_names[:level_count]),
        arrow_fields={
            name: pa.field(name, pa.timestamp(dtype.unit, dtype.tz))
            for name, dtype in zip(column_names[level_count:], source.dtypes, strict=True)
            if getattr(dtype, "tz", None)
        },
    )


def _is_pandas_object(source: Any) -> bool:
    return type(source).__module__.partition(".")[0] == "pandas" and hasattr(source, "iloc")


def _read_arrow_stream(source: Any) -> Any:
    return source if isinstance(source, pa.Table) else pa.table(source)


def _replace_empty_struct(cells: pl.Expr, dtype: Any) -> pl.Expr | None:
    """Replace a struct without fields, which Polars cannot write, with the string "{}"."""
    return pl.when(cells.is_not_null()).then(pl.lit("{}")) if dtype == pl.Struct and not dtype.fields else None


def _convert_numpy_column(array: np.ndarray) -> pl.Series:
    """Convert a column to a type that depends only on its dtype, so that all batches of a file have one schema."""
    if isinstance(array, np.ma.MaskedArray) and array.ndim == 1 and not array.dtype.names:
        return _convert_numpy_column(array.data).clone().scatter(np.flatnonzero(np.ma.getmaskarray(array)), None)
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    kind = array.dtype.kind
    if kind == "U":  # NumPy accepts any 32-bit value as a code point.
        code_points = array.view(np.uint32)
        is_surrogate = (code_points >= 0xD800) & (code_points <= 0xDFFF)
        if (is_surrogate | (code_points > sys.maxunicode)).any():
            raise InputError("The array contains text that is not Unicode. It may be corrupt. Export or copy it again.")
    if kind in "Mm" and array.ndim == 1:
        return _convert_numpy_times(array)
    if kind in "biuf":
        return pl.Series(array.astype(np.float64) if array.itemsize > 8 else array)
    return _convert_objects(array.tolist())


def _convert_numpy_times(array: np.ndarray) -> pl.Series:
    """Convert `datetime64` or `timedelta64` values. A unit that no Polars unit represents exactly gives strings."""
    unit, _ = np.datetime_data(array.dtype)
    if array.dtype.kind == "M" and unit in ("Y", "M", "W", "D"):
        return pl.Series(array.astype("M8[D]"))
    unit = _TIME_UNIT_REPLACEMENTS.get(unit, unit)
    if unit in _POLARS_TIME_UNITS:
        return pl.Series(array.astype(f"{array.dtype.kind}8[{unit}]"))
    return pl.Series(array.astype(str)).replace("NaT", None)


def _convert_polars_column(column: pl.Series) -> pl.Series:
    return _convert_objects(column.to_list()).alias(column.name) if column.dtype == pl.Object else column


def _list_index_columns(frame: Any) -> list[tuple[Any, Any]]:
    """Return the name and values of each level of a pandas index, unless it holds integers and has no name."""
    named_columns = []
    for level_number in range(frame.index.nlevels):
        level = frame.index.get_level_values(level_number)
        is_row_counter = level.name is None and level.dtype.kind in "iu"
        name = "index" if level.name is None else level.name
        values = level.to_series()
        if is_row_counter:
            continue
        if name not in frame.columns:
            named_columns.append((name, values))
        elif not any(column.array.equals(values.array) for _, column in frame[[name]].items()):
            named_columns.append((f"{name}_index", values))
    return named_columns


def _convert_pandas_column(column: Any) -> pl.Series:
    dtype = column.dtype
    is_sparse = hasattr(column, "sparse")
    if (dtype.kind in "biufMm" and isinstance(dtype, np.dtype)) or dtype.name in ("str", "string"):
        return pl.from_pandas(column.to_frame()).to_series()
    if hasattr(column.array, "__arrow_array__") and not is_sparse:  # Nullable, Arrow, period and interval types.
        return convert_from_arrow(pa.table({column.name: column.array.__arrow_array__()})).to_series()
    if dtype.kind == "M" and not is_sparse:  # It has a time zone.
        return convert_from_arrow(pa.table({column.name: column})).to_series()
    if dtype.name == "category":
        categories = cast_to_string(_convert_objects(dtype.categories.astype(object).tolist()))
        cells = categories.gather(pl.Series(column.cat.codes.to_numpy()).cast(pl.Int64).replace(-1, None))
        return cells.cast(pl.Enum(categories.unique(maintain_order=True)) if dtype.ordered else pl.Categorical)
    return _convert_objects(column.astype(object).where(column.notna(), None).tolist())


def _convert_vectors(objects: list[Any]) -> pl.Series | None:
    """Return a list column if every object is None or a one-dimensional array of numbers, and otherwise None."""
    if not all(value is None or isinstance(value, np.ndarray | list | tuple) for value in objects):
        return None
    with suppress(ValueError):  # There is no array, or some are ragged or differ in their number of dimensions.
        items = np.concatenate([value for value in objects if value is not None])
        if items.ndim == 1 and items.dtype.kind in "iuf" and items.itemsize <= 8:
            offsets = np.cumsum([0, *(0 if value is None else len(value) for value in objects)])
            is_null = pa.array([value is None for value in objects])
            return pl.Series(pa.LargeListArray.from_arrays(offsets, items, mask=is_null))
    return None


def _convert_objects(objects: list[Any]) -> pl.Series:
    """Convert objects of one standard type natively, and any others to strings for type inference to parse."""
    types = set(map(type, objects)) - {type(None)}
    if len(types) == 1 and types.pop().__module__ in ("builtins", "datetime", "decimal"):
        with suppress(TypeError, OverflowError, pl.exceptions.PolarsError):
            column = pl.Series(objects)
            if column.dtype != pl.Object:
                return column
    if (vectors := _convert_vectors(objects)) is not None:
        return vectors
    return pl.Series([None if value is None else str(value) for value in objects], dtype=pl.String)
