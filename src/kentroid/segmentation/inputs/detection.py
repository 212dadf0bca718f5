"""Detect the input kind of a table: ordinary columns, directions, vectors, coordinates, images or documents."""

from dataclasses import dataclass, replace
from typing import Literal

from kentroid.core.errors import InputError
from kentroid.core.formatting import format_list
from kentroid.core.messages import Parameter, join_parts
from kentroid.preprocessing.column_roles import INPUT_ROLES, ColumnRoles, find_prose_columns, infer_column_roles
from kentroid.preprocessing.geographic import (
    MAX_LATITUDE,
    MAX_LONGITUDE,
    are_plausible_degrees,
    find_out_of_range_rows,
    is_zero_sentinel,
    match_coordinate_names,
)
from kentroid.preprocessing.missing_values import mask_missing_values
from kentroid.preprocessing.options import PreprocessingOptions
from kentroid.preprocessing.vectors import infer_vector_roles
from kentroid.table.column_selection import select_columns, select_single_column
from kentroid.table.strings import quote_cell
from kentroid.table.table import Table

# The input kinds import Numba, which `inspect` does not need for an ordinary table.
lazy from kentroid.segmentation.inputs.documents import materialize_documents

type _InputKind = Literal["columns", "directions", "vectors", "unit vectors", "places", "images", "documents"]
type _MissingValues = dict[str, list[str]] | None

# A longer header of a one-column file is ambiguous.
_MAX_HEADER_WORD_COUNT = 2
_MAX_HEADER_BYTES = 24


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class DetectedInput:
    kind: _InputKind  # a key of `registry.INPUT_KINDS`
    column_roles: ColumnRoles
    options: PreprocessingOptions  # including the values that the kind implies


def detect_input_kind(
    table: Table, options: PreprocessingOptions, known_missing_values: _MissingValues = None
) -> DetectedInput:
    """Determine the kind from `options`, or from the table if they do not specify it.

    `known_missing_values` are those of a previous model, by column.
    """
    if table.is_document_collection and options.text is None and options.columns is None:
        options = replace(options, text="text")
    if options.text is not None:
        return _resolve_documents(table, options)
    if options.geo is not None:
        return _resolve_named_coordinates(table, options, known_missing_values)
    if options.embed is None and (vector_roles := infer_vector_roles(table, options)):
        kind: _InputKind = "unit vectors" if options.metric == "cosine" else "vectors"
        return DetectedInput(kind=kind, column_roles=vector_roles, options=options)

    if (table.image_shape or options.metric == "cosine") and options.scale == "auto":
        options = replace(options, scale="none")
    if table.image_shape and options.columns is None:
        options = replace(options, columns=table.column_names)  # A constant pixel is still part of the image.
    column_roles = infer_column_roles(table, options, known_missing_values)

    if text_column := _find_text_column(column_roles, options):
        _check_unambiguous_header(table)
        return _resolve_documents(table, replace(options, text=text_column, ignore=None))
    if options.metric == "haversine":
        names = _order_coordinate_columns(table, options, column_roles.get_columns(*INPUT_ROLES))
        options = replace(options, geo=names, columns=None, ignore=None)
        return _resolve_named_coordinates(table, options, known_missing_values)
    if options.metric is None and options.scale == "auto" and (coordinate_names := _find_coordinates(column_roles)):
        return _resolve_coordinates(table, column_roles, replace(options, geo=coordinate_names), known_missing_values)
    if options.metric == "cosine":
        return DetectedInput(kind="directions", column_roles=column_roles, options=options)
    uses_all_pixels = table.image_shape and len(column_roles.get_columns("number")) == len(table.columns)
    return DetectedInput(kind="images" if uses_all_pixels else "columns", column_roles=column_roles, options=options)


def _find_text_column(column_roles: ColumnRoles, options: PreprocessingOptions) -> str | None:
    """Return the only column of prose, if `embed` is set or no other column is usable."""
    has_embedding = options.embed is not None
    if not has_embedding and column_roles.get_columns(*INPUT_ROLES):
        return None
    prose_columns = find_prose_columns(column_roles.table, column_roles.roles)
    if len(prose_columns) == 1 and (has_embedding or options.metric in (None, "cosine")):
        return prose_columns[0]
    if has_embedding:
        raise InputError(t"{Parameter('embed')} vectorizes documents. Name their column with {Parameter('text')}.")
    return None


def _check_unambiguous_header(table: Table) -> None:
    """A file with one document per line may have no header, but a survey question is also a valid header."""
    name = table.column_names[0]
    is_long = len(name.split()) > _MAX_HEADER_WORD_COUNT or len(name.encode()) > _MAX_HEADER_BYTES
    if len(table.columns) == 1 and table.paths and is_long:
        raise InputError(
            t"The first line of {table.name}, {quote_cell(name)}, could be a document or the column name. "
            t"Use {Parameter('header', False)} if it is a document, or {Parameter('text', '1')} if it is the name."
        )


def _resolve_documents(table: Table, options: PreprocessingOptions) -> DetectedInput:
    _check_conflicts("text", options, implied_metric="cosine", conflicting_name="geo")
    name = select_single_column(table, options.text or "", "text")
    if table.get_column(name).kind not in ("text", "empty"):
        raise table.create_kind_error(name, "documents", t"Name a text column with {Parameter('text')}.")
    options = replace(options, text=name)
    column_roles = infer_column_roles(materialize_documents(table), replace(options, columns=[name], scale="auto"))
    _check_are_inputs(column_roles, [name], "text")
    return DetectedInput(kind="documents", column_roles=column_roles, options=options)


def _find_coordinates(column_roles: ColumnRoles) -> tuple[str, str] | None:
    """Return the latitude and longitude columns, if their names and values show that they are the only inputs."""
    input_names = column_roles.get_columns(*INPUT_ROLES)
    names = match_coordinate_names(input_names)
    if names and input_names == column_roles.get_columns("number") and are_plausible_degrees(column_roles.table, names):
        return names
    return None


def _order_coordinate_columns(table: Table, options: PreprocessingOptions, input_names: list[str]) -> list[str]:
    """Put the latitude first: by the column names if possible, and otherwise in the order of `options.columns`."""
    if len(input_names) != 2:
        raise InputError(
            t"{Parameter('metric', 'haversine')} requires exactly a latitude and a longitude, but the inputs are "
            t"{format_list(input_names) or 'none'}. Name the two columns, as in {Parameter('geo', ['LAT', 'LON'])}."
        )
    selected_names = [name for name in select_columns(table, options.columns or input_names) if name in input_names]
    return list(match_coordinate_names(input_names) or selected_names)


def _resolve_named_coordinates(
    table: Table, options: PreprocessingOptions, known_missing_values: _MissingValues
) -> DetectedInput:
    _check_conflicts("geo", options, implied_metric="haversine", conflicting_name="embed")
    names = select_columns(table, options.geo or [])
    if len(names) != 2:
        raise InputError(
            t"{Parameter('geo')} takes two columns, the latitude and then the longitude, but it names {len(names):,}. "
            t"Write them as in {Parameter('geo', ['lat', 'lon'])}."
        )
    column_roles = infer_column_roles(table, replace(options, columns=names, scale="auto"), known_missing_values)
    _check_are_inputs(column_roles, names, "geo")
    # The order is accepted if it is the names that are swapped, which only values beyond 90 degrees can show.
    first, second = names
    if match_coordinate_names(names) == (second, first):
        (invalid_latitudes,) = find_out_of_range_rows(column_roles.table, [(second, MAX_LATITUDE)])
        if not invalid_latitudes.row_count:
            raise InputError(
                t"{Parameter('geo')} takes the latitude first, and {first!r} and {second!r} look swapped. "
                t"Use {Parameter('geo', [second, first])}, or rename the columns."
            )
    options = replace(options, geo=names, metric="haversine")
    return _resolve_coordinates(table, column_roles, options, known_missing_values)


def _resolve_coordinates(
    table: Table, column_roles: ColumnRoles, options: PreprocessingOptions, known_missing_values: _MissingValues
) -> DetectedInput:
    """Revise the missing values: a common sentinel such as -99 is also a valid longitude, and (0, 0) may be one."""
    latitude, longitude = options.geo or ()
    has_zero_sentinel = options.missing is None and is_zero_sentinel(column_roles, latitude, longitude)

    def revise_values(values_by_column: dict[str, list[str]]) -> dict[str, list[str]]:
        revised = dict(values_by_column)
        for name, max_degrees in ((latitude, MAX_LATITUDE), (longitude, MAX_LONGITUDE)):
            explicit_values = options.missing_values + (known_missing_values or {}).get(name, [])
            candidates = revised.pop(name, [])
            if values := [value for value in candidates if value in explicit_values or abs(float(value)) > max_degrees]:
                revised[name] = values
        if has_zero_sentinel:
            revised[latitude] = [*revised.get(latitude, []), "0"]
        return revised

    missing_values = revise_values(column_roles.missing_values)
    sentinels = revise_values(column_roles.sentinels)
    if sentinels != column_roles.sentinels:
        column_roles = replace(column_roles, table=mask_missing_values(table, missing_values), distributions={})
    column_roles = replace(column_roles, missing_values=missing_values, sentinels=sentinels)
    return DetectedInput(kind="places", column_roles=column_roles, options=options)


def _check_conflicts(
    parameter_name: str, options: PreprocessingOptions, *, implied_metric: str, conflicting_name: str
) -> None:
    """Reject the options that conflict with `parameter_name`, which determines the inputs and the metric."""
    conflicts = [Parameter(name) for name in (conflicting_name, "columns") if getattr(options, name) is not None]
    if options.scale not in ("auto", "none"):
        conflicts.append(Parameter("scale", options.scale))
    if options.metric not in (None, implied_metric):
        conflicts.append(Parameter("metric", options.metric))
    if conflicts:
        raise InputError(
            t"{Parameter(parameter_name)} determines the inputs and the metric, so it cannot be combined with "
            t"{join_parts(' or ', conflicts)}. Omit that; {Parameter('describe')} summarizes other columns per cluster."
        )


def _check_are_inputs(column_roles: ColumnRoles, names: list[str], parameter_name: str) -> None:
    parameter = Parameter(parameter_name)
    for name in names:
        role = column_roles.roles[name]
        if role == "empty":
            raise InputError(t"Column {name!r} of {column_roles.table.name} is empty. Name another with {parameter}.")
        if role not in INPUT_ROLES:
            raise InputError(
                t"{parameter} requires {name!r} as an input, but it has another role ({role}). "
                t"Name it in one option only."
            )
