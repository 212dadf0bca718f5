"""Latitude and longitude columns: detection by name, range checks, and the two longitude conventions."""

import re
from collections.abc import Sequence
from functools import partial
from operator import methodcaller

import numpy as np
import polars as pl

from kentroid.core.errors import InputError
from kentroid.core.formatting import format_count, format_row_numbers
from kentroid.core.messages import Parameter
from kentroid.preprocessing.column_names import normalize_column_name
from kentroid.preprocessing.column_roles import ColumnRoles
from kentroid.preprocessing.outliers import Outlier
from kentroid.table.batch import Batch
from kentroid.table.columns import Column
from kentroid.table.table import RowMatches, Table

MAX_LATITUDE = 90
MAX_LONGITUDE = 360
_MIN_DISTINCT_LATITUDES = 20
_NULL_ISLAND_RADIUS = 2  # In degrees of latitude plus degrees of longitude.

# These patterns match the output of `normalize_column_name`.
_NAME_SUFFIX_PATTERN = r"[0-9]*( (deg|degs|degrees?|dd|dec|decimal|wgs ?84|n|e|[0-9]+))*$"
_LATITUDE_NAME_PATTERN = r"\blatitud|\blatt?(itude)?" + _NAME_SUFFIX_PATTERN
_LONGITUDE_NAME_PATTERN = r"\blongitud|\b(lon|long|lng|longtitude)" + _NAME_SUFFIX_PATTERN


def match_coordinate_names(names: Sequence[str]) -> tuple[str, str] | None:
    """Return exactly two `names` as (latitude, longitude), if they say which is which."""
    if len(names) != 2:
        return None
    for latitude, longitude in (names, names[::-1]):
        is_latitude = re.search(_LATITUDE_NAME_PATTERN, normalize_column_name(latitude))
        is_longitude = re.search(_LONGITUDE_NAME_PATTERN, normalize_column_name(longitude))
        if is_latitude and is_longitude:
            return latitude, longitude
    return None


def find_out_of_range_rows(table: Table, limits: Sequence[tuple[str, float]]) -> list[RowMatches]:
    """For each (column, limit), find the rows whose absolute value exceeds the limit."""
    return table.find_rows_for_each(
        lambda batch: (np.abs(batch.get_floats(name)) > limit for name, limit in limits), list(dict(limits))
    )


def are_plausible_degrees(table: Table, names: Sequence[str]) -> bool:
    """Return whether most values of each column could be degrees, unlike projected coordinates in meters."""
    if any(table.get_column(name).kind != "number" for name in names):
        return False
    out_of_range = find_out_of_range_rows(table, [(name, MAX_LONGITUDE) for name in names])
    return all(
        2 * rows.row_count < table.row_count - table.get_column(name).missing_count
        for name, rows in zip(names, out_of_range, strict=True)
    )


def normalize_coordinates(table: Table, latitude: str, longitude: str) -> Table:
    """Validate the coordinates, and return a table with longitudes in [-180, 180).

    They are rounded, so that the conventions from -180 to 180 and from 0 to 360 give identical values.
    """
    for name in (latitude, longitude):
        if table.get_column(name).kind not in ("number", "empty"):
            raise table.create_kind_error(name, "degrees", "Write decimal degrees, with south and west negative.")
    _check_coordinate_ranges(table, latitude, longitude)
    return table.transform_batches(partial(_wrap_longitudes, longitude))


def is_zero_sentinel(column_roles: ColumnRoles, latitude: str, longitude: str) -> bool:
    """Return whether latitude 0 occurs only as a repeated (0, 0) among many real locations, as if geocoding failed."""
    distribution = column_roles.distributions.get(latitude)
    if distribution is None or distribution.distinct_count < _MIN_DISTINCT_LATITUDES:
        return False
    if column_roles.table.get_column(longitude).kind != "number":
        return False
    rows, equator_count = _find_null_island_rows(column_roles.table, latitude, longitude)
    return 1 < rows.row_count == equator_count


def find_null_island_outliers(table: Table, latitude: str, longitude: str) -> list[Outlier]:
    """Return one outlier for the isolated rows at (0, 0), or an empty list."""
    rows, _ = _find_null_island_rows(table, latitude, longitude)
    if not rows.row_count:
        return []
    message = (
        f"{latitude} and {longitude} are both 0 in {format_count(rows.row_count, 'row')} "
        f"({format_row_numbers(rows.row_indices)}), which often marks an unknown location. "
        "--missing 0 treats it as missing."
    )
    return [Outlier(column=latitude, count=rows.row_count, rows=tuple(rows.row_indices), message=message)]


def _check_coordinate_ranges(table: Table, latitude: str, longitude: str) -> None:
    limits = [(latitude, MAX_LATITUDE), (longitude, MAX_LONGITUDE)]
    swapped_limits = [(longitude, MAX_LATITUDE), (latitude, MAX_LONGITUDE)]
    matches = find_out_of_range_rows(table, limits + swapped_limits)
    is_valid_if_swapped = not any(rows.row_count for rows in matches[2:])
    for coordinate, (name, limit), rows in zip(("latitude", "longitude"), limits, matches[:2], strict=True):
        if not rows.row_count:
            continue
        row_index = rows.row_indices[0]
        value = float(table.gather_rows(methodcaller("get_floats", name), np.array([row_index]))[0])
        if is_valid_if_swapped and 20 * rows.row_count >= table.row_count:
            remedy = (
                t"The two look swapped: {longitude!r} would be valid as the latitude. "
                t"Swap the column names, or fit with {Parameter('geo', [longitude, latitude])}."
            )
        else:
            sentinel = int(value) if value.is_integer() and abs(value) < 1e15 else value
            remedy = t"Correct it, or use {Parameter('missing', sentinel)} if it marks a missing value."
        others = f", and out of range in {rows.row_count - 1:,} more" if rows.row_count > 1 else ""
        raise InputError(
            t"A {coordinate} lies between -{limit} and {limit} degrees, but {name!r} is {value:.15g} in "
            t"{table.format_row_location(row_index)}{others}. {remedy}"
        )


def _wrap_longitudes(longitude: str, batch: Batch) -> Batch:
    degrees = batch.get_floats(longitude)
    wrapped = (degrees - 360 * np.floor(degrees / 360 + 0.5)).round(10)
    return batch.replace_columns([Column("number", pl.Series(longitude, wrapped, nan_to_null=True))])


def _find_null_island_rows(table: Table, latitude: str, longitude: str) -> tuple[RowMatches, int]:
    """Find the rows at exactly (0, 0), which is open sea, unless other rows are near it. Count those at latitude 0."""

    def flag_rows(batch: Batch) -> list[np.ndarray]:
        latitudes = batch.get_floats(latitude)
        distances = np.abs(latitudes) + np.abs(batch.get_floats(longitude))
        return [distances == 0, distances <= _NULL_ISLAND_RADIUS, latitudes == 0]

    at_origin, near_origin, on_equator = table.find_rows_for_each(flag_rows, [latitude, longitude])
    is_isolated = near_origin.row_count == at_origin.row_count
    return at_origin if is_isolated else RowMatches(row_count=0, row_indices=[]), on_equator.row_count
