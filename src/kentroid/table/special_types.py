"""String representation of the values that Polars cannot cast to strings, or casts with loss."""

import json
from contextlib import suppress
from typing import Any

import polars as pl

from kentroid.table.nested_types import map_nested

_MAX_EPOCH_DAYS = 90_000_000  # Before or after 1970. Polars cannot format a date beyond the year 262,000.
_TICKS_PER_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}

_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
# For each fixed frequency of a pandas period: its length in ticks, the unit of a tick, and its `strftime` format.
_FIXED_PERIODS: dict[str, tuple[int, Any, str]] = {
    "D": (86_400_000, "ms", "%Y-%m-%d"),
    "h": (3_600_000, "ms", "%Y-%m-%d %H:%M"),
    "min": (60_000, "ms", "%Y-%m-%d %H:%M"),
    "s": (1_000, "ms", "%Y-%m-%d %H:%M:%S"),
    "ms": (1, "ms", "%Y-%m-%d %H:%M:%S%.3f"),
    "us": (1, "us", "%Y-%m-%d %H:%M:%S%.6f"),
    "ns": (1, "ns", "%Y-%m-%d %H:%M:%S%.9f"),
}
_LEGACY_FREQUENCIES = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}  # Before pandas 2.2.


def format_special_values(cells: pl.Series) -> pl.Series:
    """Convert binary data, times, maps, extension types and out-of-range dates, at any depth, to formattable types."""
    if cells.dtype in (pl.Date, pl.Datetime) and (dates := mask_out_of_range_dates(cells)).count() < cells.count():
        infinity = pl.when(cells.to_physical() > 0).then(pl.lit("infinity")).when(cells.is_not_null())
        strings = pl.select(infinity.then(pl.lit("-infinity"))).to_series()
        return dates.cast(pl.String).fill_null(strings)
    return map_nested(cells, _format_leaf)


def mask_out_of_range_dates(dates: pl.Series) -> pl.Series:
    """Replace the dates that Polars cannot format, which databases use for infinity, with null."""
    return map_nested(dates, _mask_out_of_range_leaf)


def _mask_out_of_range_leaf(cells: pl.Expr, dtype: Any) -> pl.Expr | None:
    if dtype not in (pl.Date, pl.Datetime):
        return None
    max_ticks = _MAX_EPOCH_DAYS * (1 if dtype == pl.Date else _TICKS_PER_DAY[dtype.time_unit])
    if max_ticks >= 2**63:
        return None
    return pl.when(cells.to_physical().is_between(-max_ticks, max_ticks)).then(cells)


def _format_leaf(cells: pl.Expr, dtype: Any) -> pl.Expr | None:
    if dtype == pl.Binary:
        return cells.bin.encode("hex")
    if dtype == pl.Time:
        return cells.dt.to_string("%H:%M:%S%.f")
    if isinstance(dtype, pl.Map):
        if dtype.key == pl.String and (dtype.value.is_numeric() or dtype.value in (pl.String, pl.Boolean)):
            return None  # It is a JSON object. Any other map is a list of entries.
        return _format_children(cells.map.entries(), pl.List(pl.Struct({"key": dtype.key, "value": dtype.value})))
    if isinstance(dtype, pl.BaseExtension):
        return _format_extension(cells.ext.storage(), dtype)
    return _mask_out_of_range_leaf(cells, dtype)


def _format_children(cells: pl.Expr, dtype: Any) -> pl.Expr:
    """Apply `_format_leaf` to the leaves of `cells`, which are the storage of a map or of an extension type."""
    return_dtype = map_nested(pl.Series(dtype=dtype), _format_leaf).dtype
    return cells.map_batches(lambda children: map_nested(children, _format_leaf), return_dtype, is_elementwise=True)


def _format_extension(storage: pl.Expr, dtype: Any) -> pl.Expr:
    """Format pandas periods and intervals as pandas does, and any other extension type as its storage."""
    storage_dtype = dtype.ext_storage()
    storage = _format_children(storage, storage_dtype)
    metadata = None
    with suppress(ValueError):
        metadata = json.loads(dtype.ext_metadata() or "null")
    match dtype.ext_name(), metadata, storage_dtype:
        case "pandas.period", {"freq": str(frequency)}, pl.Int64():
            return _format_periods(storage, frequency)
        case "pandas.interval", {"closed": closed_side}, pl.Struct(fields=[_, _]):
            opening = "[" if closed_side in ("left", "both") else "("
            closing = "]" if closed_side in ("right", "both") else ")"
            left, right = (storage.struct[index].cast(pl.String) for index in range(2))
            return pl.concat_str(pl.lit(opening), left, pl.lit(", "), right, pl.lit(closing))
        case _:
            return storage


def _format_ticks(ticks: pl.Expr, time_unit: Any, time_format: str) -> pl.Expr:
    """Format a count of `time_unit` since 1970, with null where it is out of range."""
    dtype = pl.Datetime(time_unit)
    masked_times = _mask_out_of_range_leaf(ticks.cast(dtype), dtype)
    return (ticks.cast(dtype) if masked_times is None else masked_times).dt.to_string(time_format)


def _format_periods(ordinals: pl.Expr, frequency: str) -> pl.Expr:
    """Format period ordinals, which count from 1970. `frequency` is a pandas alias such as "M" or "W-SUN"."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    unit = _LEGACY_FREQUENCIES.get(unit, unit)
    if unit in _FIXED_PERIODS:
        tick_count, time_unit, time_format = _FIXED_PERIODS[unit]
        return _format_ticks(ordinals * tick_count, time_unit, time_format)
    match unit:
        case "Y":
            return (1970 + ordinals).cast(pl.String)
        case "Q":
            return pl.format("{}Q{}", 1970 + ordinals // 4, ordinals % 4 + 1)
        case "M":
            return pl.format("{}-{}", 1970 + ordinals // 12, (ordinals % 12 + 1).cast(pl.String).str.zfill(2))
        case "W" if anchor in _WEEKDAYS:
            last_days = 7 * ordinals - 4 + _WEEKDAYS.index(anchor)
            return pl.format("{}/{}", _format_periods(last_days - 6, "D"), _format_periods(last_days, "D"))
        case _:
            return pl.format("period {}", ordinals)
