"""The two explored columns, and the mapping between their values and the plot.

There are three coordinate systems. *Values* are in the units of the input. *Coordinates* are what is clustered: the
values, standardized if requested. *Positions* are fractions of the plot's width and height, from the bottom left.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kentroid.core.errors import InputError
from kentroid.core.formatting import escape_text, format_count, format_list
from kentroid.core.messages import Parameter
from kentroid.core.types import FloatArray, IntArray
from kentroid.explorer.datasets import CANVAS_BOUNDS, ExampleDataset
from kentroid.preprocessing.column_roles import infer_column_roles
from kentroid.preprocessing.options import PreprocessingOptions
from kentroid.table.column_selection import select_columns
from kentroid.table.table import Table

MAX_ROW_COUNT = 5_000_000
MAX_PLOTTED_COUNT = 100_000  # More points would only overlap. All rows are clustered regardless.
_MAX_CANVAS_POINT_COUNT = 200_000
_MAX_MAGNITUDE = 1e100  # Squared distances between larger values could overflow.

_CANVAS_SIZE = CANVAS_BOUNDS[1] - CANVAS_BOUNDS[0]
_STRETCH_THRESHOLD = 6  # An axis is stretched if the points would fill less than 1/6 of it.


@dataclass(frozen=True, eq=False, kw_only=True)
class PointSet:
    """The points of an example dataset, or two columns of a table."""

    name: str
    values: FloatArray  # (row_count, 2), with NaN for missing values
    axis_names: tuple[str, str] = ("x", "y")
    is_scaled: bool = False
    table: Table | None = None
    reader_notes: tuple[str, ...] = ()  # how the table was parsed

    @classmethod
    def from_example(cls, example: ExampleDataset) -> Self:
        return cls(name=example.title, values=np.concatenate(example.generate_groups()))

    @classmethod
    def from_table(cls, table: Table, options: PreprocessingOptions) -> Self:
        """Use `options.columns` as the axes, or else the first two columns that `segment` would treat as numeric."""
        if table.row_count > MAX_ROW_COUNT:
            raise InputError(
                f"{table.name} has {table.row_count:,} rows, and the explorer's limit is {MAX_ROW_COUNT:,}. "
                "Explore a sample, or use `kentroid cluster`."
            )
        loaded_table = table.materialize("Exploring", "Explore a sample.")
        column_roles = infer_column_roles(loaded_table, replace(options, columns=None))
        numeric_names = get_numeric_column_names(column_roles.table)
        if len(numeric_names) < 2:
            raise InputError(
                f"{table.name} has {format_count(len(numeric_names), 'numeric column')} among "
                f"{format_list(table.column_names)}, and the explorer needs two. Use a table with at least two."
            )
        if options.columns is None:
            axis_names = sorted(numeric_names, key=lambda name: column_roles.roles[name] != "number")[:2]
        else:
            axis_names = select_columns(table, options.columns)
        sentinel_notes = [
            f"{' and '.join(sentinels)} is read as a missing value in {name}."
            for name, sentinels in column_roles.sentinels.items()
        ]
        empty_points = cls(
            name=table.name,
            values=np.empty((0, 2)),
            table=column_roles.table,
            reader_notes=(*table.notes, *sentinel_notes),
        )
        return empty_points.select_axes(axis_names, is_scaled=options.scale != "none")

    def select_axes(self, axis_names: list[str], *, is_scaled: bool) -> Self:
        """Return the points for two columns of the same table."""
        table = self.table
        if table is None:
            raise InputError(f"{self.name} has only the columns x and y. Open a file to select among its columns.")
        if len(axis_names) != 2:
            raise InputError(
                t"The explorer plots two columns, not {len(axis_names):,}. "
                t"Specify them as in {Parameter('columns', ['X', 'Y'])}."
            )
        for name in axis_names:
            kind = table.get_column(name).kind
            if kind == "empty":
                raise InputError(f"Column {name!r} of {table.name} is empty. Select another column.")
            if kind != "number":
                raise table.create_kind_error(name, "numbers", "Select another column.")
        values = np.column_stack([table.read_floats(name) for name in axis_names])
        if (np.abs(values) > _MAX_MAGNITUDE).any():
            raise InputError(
                f"{format_list(axis_names)} contain magnitudes above {_MAX_MAGNITUDE:g}, which are too large for "
                "squared distances. Rescale them."
            )
        return replace(self, values=values, axis_names=(axis_names[0], axis_names[1]), is_scaled=is_scaled)

    def add_points(self, positions: FloatArray) -> Self:
        """Return a copy with additional points that the user drew."""
        if self.table is not None:
            raise InputError("Points cannot be added to a file. Select the empty canvas or another example dataset.")
        if len(self.values) + len(positions) > _MAX_CANVAS_POINT_COUNT:
            raise InputError(
                f"The canvas is limited to {_MAX_CANVAS_POINT_COUNT:,} points. Start again from the empty canvas."
            )
        return replace(self, values=np.vstack([self.values, self.to_coordinates(positions).round(4)]))

    @cached_property
    def is_complete(self) -> NDArray[np.bool_]:
        """The mask of the rows without a missing value."""
        return ~(np.isnan(self.values[:, 0]) | np.isnan(self.values[:, 1]))

    @cached_property
    def X(self) -> FloatArray:
        """The coordinates of the complete rows."""
        offset, scale = self._standardization
        return (self.values[self.is_complete] - offset) / scale

    @cached_property
    def bounds(self) -> FloatArray:
        """The coordinates of the plot's lower and upper corners. The axes have equal scales unless one is stretched."""
        if self.table is None or not len(self.X):
            return CANVAS_BOUNDS
        lower = self.X.min(axis=0)
        upper = self.X.max(axis=0)
        midpoint = (lower + upper) / 2
        is_varying = upper > lower
        extent = np.maximum(1.1 * (upper - lower), 1e-12 * np.abs(midpoint))
        size = _CANVAS_SIZE * ((extent / _CANVAS_SIZE).max() if is_varying.any() else max(extent.max(), 1))
        size = np.where(is_varying & (extent * _STRETCH_THRESHOLD < size), extent, size)
        return np.array([midpoint - size / 2, midpoint + size / 2])

    @cached_property
    def plotted_rows(self) -> slice | IntArray:
        """An index into `X`: all rows, or above `MAX_PLOTTED_COUNT` a sample that includes the four extreme rows."""
        if len(self.X) <= MAX_PLOTTED_COUNT:
            return slice(None)
        sample_indices = np.random.default_rng(0).choice(len(self.X), MAX_PLOTTED_COUNT - 4, replace=False)
        return np.unique(np.concatenate([sample_indices, self.X.argmin(axis=0), self.X.argmax(axis=0)]))

    def to_positions(self, coordinates: ArrayLike) -> FloatArray:
        return (coordinates - self.bounds[0]) / (self.bounds[1] - self.bounds[0])

    def to_coordinates(self, positions: ArrayLike) -> FloatArray:
        return self.bounds[0] + positions * (self.bounds[1] - self.bounds[0])

    def to_values(self, coordinates: FloatArray) -> FloatArray:
        offset, scale = self._standardization
        return offset + coordinates * scale

    def list_plot_notes(self) -> list[str]:
        """Return the caveats of the plot: excluded rows, sampling and a stretched axis."""
        notes = []
        if excluded_count := len(self.values) - len(self.X):
            notes.append(f"Excluded: {format_count(excluded_count, 'row')} with a missing value in these columns.")
        if len(self.X) > MAX_PLOTTED_COUNT:
            notes.append(
                f"A sample of about {MAX_PLOTTED_COUNT:,} points is plotted. All {len(self.X):,} are clustered."
            )
        axis_scales = (self.bounds[1] - self.bounds[0]) / _CANVAS_SIZE
        if axis_scales.max() > 2 * axis_scales.min():
            axis_name = escape_text(self.axis_names[axis_scales.argmin()], 40)
            remedy = "" if self.is_scaled else ", unless you standardize the columns"
            notes.append(f"{axis_name} is stretched to fit the plot. It contributes little to the distances{remedy}.")
        return notes

    @cached_property
    def _standardization(self) -> tuple[FloatArray, FloatArray]:
        """The offset and the scale of each column, such that `values = offset + coordinates * scale`."""
        if not self.is_scaled or not self.is_complete.any():
            return np.zeros(2), np.ones(2)
        values = self.values[self.is_complete]
        # The computed standard deviation of a constant column is rounding error, which may be nonzero.
        std = values.std(axis=0) * (np.ptp(values, axis=0) > 0)
        return values.mean(axis=0), np.where(std > 0, std, np.maximum(1, 1e-3 * np.abs(values[0])))


def get_numeric_column_names(table: Table) -> list[str]:
    return [column.name for column in table.columns if column.kind == "number"]
