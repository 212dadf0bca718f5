"""Inference of whether 40% is 40 or 0.4, which depends on the numbers without a percent sign in the same column."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from kentroid.core.errors import InputError
from kentroid.io.inference.multipass import ColumnChunk, ColumnCoroutine, ColumnType, Converter, sum_over_chunks
from kentroid.table.columns import ColumnFormat, PercentScale

_PERCENT_SIGN_PATTERN = "[%\N{FULLWIDTH PERCENT SIGN}]"


def infer_percent_scale(column_type: ColumnType, hint: ColumnFormat | None) -> ColumnCoroutine[ColumnType]:
    """Return the numeric `column_type` with its `percent_scale` applied, if some cells have a percent sign."""
    cell_count, percent_count = yield from sum_over_chunks(
        lambda chunk: (chunk.cells.count(), _has_percent_sign(chunk).sum())
    )
    if not percent_count:
        return column_type
    scale: PercentScale = "percent"
    if percent_count < cell_count:
        chunk_magnitudes = yield partial(_compute_max_magnitudes, column_type.converter)
        max_percent, max_unsigned = map(max, zip(*chunk_magnitudes, strict=True))
        if max_unsigned:
            scale = "fraction" if max_unsigned < 1 < max_percent else "points"

    # A hint fixes the unit of the values. Without one, it is the unit of the numbers that have no percent sign.
    target_scale = hint.percent_scale if hint and hint.percent_scale else scale
    converter = column_type.converter
    if target_scale == "fraction":
        converter = partial(_rescale_numbers, converter, percent_divisor=100, unsigned_factor=1)
    elif scale == "fraction" and target_scale == "percent":
        converter = partial(_rescale_numbers, converter, percent_divisor=1, unsigned_factor=100)
    return ColumnType(replace(column_type.format, percent_scale=target_scale), converter)


def resolve_unsigned_scale(location: str, max_magnitude: float, hint: ColumnFormat | None) -> PercentScale:
    """Return the scale of the column `location`, which has no percent signs. Raise `InputError` if it is ambiguous."""
    scale: PercentScale = "fraction" if 0 < max_magnitude <= 1 else "points"
    if hint is None or hint.percent_scale is None:
        return scale
    if hint.percent_scale == "percent" and scale == "fraction":
        raise InputError(
            f"The model was fitted on percentages, but {location} has no percent signs, so {max_magnitude:g} could be "
            f"{max_magnitude:g}% or {100 * max_magnitude:g}%. Write its values with percent signs."
        )
    return hint.percent_scale


def resolve_stored_scales(hints: Mapping[str, ColumnFormat], *, is_workbook: bool) -> dict[str, ColumnFormat]:
    """Replace the scale "stored" of `hints` with that of the source. A workbook stores 40% as 0.4."""
    scale: PercentScale | None = "fraction" if is_workbook else None
    return {
        name: replace(hint, percent_scale=scale) if hint.percent_scale == "stored" else hint
        for name, hint in hints.items()
    }


def bound_magnitude(values: pl.Series) -> float:
    """Return the largest absolute value if it is at most 1, and otherwise some absolute value above 1."""
    for index in (0, -1):
        if (magnitude := abs(values[index] or 0.0)) > 1:
            return magnitude
    return _compute_max_magnitude(values)


def _compute_max_magnitude(values: pl.Series) -> float:
    extremes = (values.min(), values.max())
    return max((abs(extreme) for extreme in extremes if isinstance(extreme, float)), default=0.0)


def _has_percent_sign(chunk: ColumnChunk) -> pl.Series:
    return chunk.cells.str.contains(_PERCENT_SIGN_PATTERN)


def _compute_max_magnitudes(converter: Converter, chunk: ColumnChunk) -> tuple[float, float]:
    """Return the largest absolute values among the cells with and without a percent sign."""
    values = converter(chunk)
    is_percent = _has_percent_sign(chunk)
    return _compute_max_magnitude(values.filter(is_percent)), _compute_max_magnitude(values.filter(~is_percent))


def _rescale_numbers(
    converter: Converter, chunk: ColumnChunk, *, percent_divisor: int, unsigned_factor: int
) -> pl.Series:
    values = converter(chunk)
    return (values / percent_divisor).zip_with(_has_percent_sign(chunk).fill_null(False), values * unsigned_factor)
