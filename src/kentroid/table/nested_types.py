"""Transformation of the leaves of list, array and struct columns."""

from collections.abc import Callable
from typing import Any

import polars as pl

# Takes an expression for leaf values and their dtype. Returns the new expression, or None to leave them unchanged.
type LeafTransform = Callable[[pl.Expr, Any], pl.Expr | None]


def map_nested(column: pl.Series, transform: LeafTransform) -> pl.Series:
    """Apply `transform` to the leaves of `column`, at any depth. A column that is not nested is one leaf."""
    expression = _build_expression(pl.col("cells"), column.dtype, transform)
    if expression is None:
        return column
    return column.to_frame("cells").select(expression).to_series().alias(column.name)


def _build_expression(cells: pl.Expr, dtype: Any, transform: LeafTransform) -> pl.Expr | None:
    """Return the expression for the transformed `cells`, or None if no leaf changes."""
    if dtype in (pl.List, pl.Array):
        element = _build_expression(pl.element(), dtype.inner, transform)
        if element is None:
            return None
        return cells.list.eval(element) if dtype == pl.List else cells.arr.eval(element)
    if dtype != pl.Struct or not dtype.fields:
        return transform(cells, dtype)

    new_fields = [
        _build_expression(cells.struct[index], field.dtype, transform) for index, field in enumerate(dtype.fields)
    ]
    if all(new_field is None for new_field in new_fields):
        return None
    struct = pl.struct(
        (cells.struct[index] if new_field is None else new_field).alias(str(index))
        for index, new_field in enumerate(new_fields)
    )
    return pl.when(cells.is_not_null()).then(struct.struct.rename_fields([field.name for field in dtype.fields]))
