"""`inspect()`: the shape, first rows, column statistics and correlations of a table."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from kentroid.core.formatting import escape_text, format_count, format_list, format_number, format_table
from kentroid.core.types import FloatArray
from kentroid.io.options import ReadOptions
from kentroid.io.read import read_table
from kentroid.preprocessing.column_roles import INPUT_ROLES, ColumnRoles
from kentroid.preprocessing.options import PreprocessingOptions
from kentroid.preprocessing.outliers import find_outliers
from kentroid.runtime.blas import limit_blas_threads
from kentroid.runtime.dask_client import open_client
from kentroid.runtime.threads import map_row_blocks
from kentroid.segmentation.inputs.detection import DetectedInput, detect_input_kind
from kentroid.statistics.distribution import Distribution, compute_distributions
from kentroid.statistics.value_counts import MAX_TRACKED_COUNT, count_categories
from kentroid.table.batch import Batch
from kentroid.table.strings import cast_to_string
from kentroid.table.table import Table
lazy from kentroid.report.plots.figures import plot_inspection

FIRST_ROW_COUNT = 5
MAX_CORRELATED_COLUMN_COUNT = 200

# Limits of the printed text. JSON output is complete.
_LINE_WIDTH = 110
_MAX_PRINTED_COLUMN_COUNT = 100
_MAX_PRINTED_MATRIX_SIZE = 10
_MAX_PRINTED_PAIR_COUNT = 10


def inspect(source: Any, *, scheduler: Any = None, **options: Any) -> Inspection:
    """Summarize a table without clustering it, and show how `segment` would use each column.

    Parameters
    ----------
    source : path, list of paths, data frame or ndarray
        The table, as for `segment`.
    scheduler : str or distributed.Client, optional
        The Dask cluster, as for `segment`.
    **options
        The parameters of `segment` for reading (`sheet`, `encoding`, `separator`, `decimal`, `header`) and for
        preprocessing (`columns`, `ignore`, `scale`, `categorical`, `missing`, `geo`, `text`, `embed`, `metric`,
        `weights`, `describe`, `label`).

    Returns
    -------
    Inspection
        The type, role and statistics of each column, and the correlations. It prints as the command's output.

    Examples
    --------
    >>> import polars as pl
    >>> from kentroid import inspect
    >>> table = pl.DataFrame({"id": [1, 2, 3, 4], "age": [23, 61, None, 40], "spend": [95.5, 20.5, 88.5, 51.0]})
    >>> for column in inspect(table).columns:
    ...     print(column["name"], column["role"], column["missing"])
    id left out 0
    age input 1
    spend input 0
    """
    read_arguments = {field.name: options.pop(field.name) for field in fields(ReadOptions) if field.name in options}
    preprocessing = PreprocessingOptions(**options)
    with open_client(scheduler) as client:
        return inspect_table(read_table(source, ReadOptions(**read_arguments), client), preprocessing)


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class Inspection:
    """The result of `inspect`.

    Attributes
    ----------
    columns : list of dict
        For each column: `name`, `kind`, `role`, `reason`, the `missing` and `distinct` counts, and for numbers, `min`,
        `mean` and `max`.
    first_rows : list of list of str or None
        The first five rows, as text.
    correlated_columns : list of str
        The numeric inputs, at most 200.
    correlations : ndarray of shape (len(correlated_columns), len(correlated_columns))
        Pearson's correlation over the rows that have both values, or NaN where it is undefined.
    warnings : list of str
        Missing-value codes, outliers, and statistics that are estimated or truncated.
    """

    table: Table
    detected_input: DetectedInput
    columns: list[dict[str, Any]]
    correlated_columns: list[str]
    correlations: FloatArray
    warnings: list[str]

    @property
    def first_rows(self) -> list[list[str | None]]:
        row_indices = range(min(FIRST_ROW_COUNT, self.table.row_count))
        cells = self.table.read_cells_at(row_indices, self.table.column_names)
        columns = [cast_to_string(column).to_list() for column in cells]
        return [list(row) for row in zip(*columns, strict=True)]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `kentroid inspect --json` prints."""
        matrix = [[None if math.isnan(value) else value for value in row] for row in self.correlations.tolist()]
        return {
            "rows": self.table.row_count,
            "kind": self.detected_input.kind,
            "columns": self.columns,
            "first_rows": self.first_rows,
            "correlations": {"columns": self.correlated_columns, "matrix": matrix},
            "warnings": self.warnings,
            "notes": self.table.notes,
        }

    def plot(self, view: str | None = None, *, ax: Axes | None = None) -> Axes | Figure:
        """Plot the preprocessed rows and the correlations.

        Parameters
        ----------
        view : {"points", "correlations"}, optional
            One view. The default is both, or "points" if `ax` is passed.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib.figure.Figure or matplotlib.axes.Axes
            A new figure, or `ax`.
        """
        return plot_inspection(self.detected_input, self.correlated_columns, self.correlations, view, ax)

    def __repr__(self) -> str:
        sections = [
            [self._format_title()],
            self._format_first_rows(),
            self._format_columns(),
            self._format_correlations(),
            [f"Check: {escape_text(warning)}" for warning in self.warnings],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)

    def _format_title(self) -> str:
        shape = f"{format_count(self.table.row_count, 'row')}, {format_count(len(self.columns), 'column')}"
        kind = self.detected_input.kind
        suffix = "" if kind == "columns" else f", to be clustered as {kind}"
        return f"{escape_text(self.table.name)}: {shape}{suffix}"

    def _format_first_rows(self) -> list[str]:
        cells: list[list[Any]] = [self.table.column_names, *self.first_rows]
        rows = [[escape_text(cell or "", 24) for cell in row[:_MAX_PRINTED_COLUMN_COUNT]] for row in cells]
        right_edges = np.cumsum([2 + max(map(len, column)) for column in zip(*rows, strict=True)])
        printed_count = int(np.searchsorted(right_edges, _LINE_WIDTH))
        text_indices = [index for index in range(printed_count) if self.columns[index]["kind"] != "number"]
        lines = format_table([row[:printed_count] for row in rows], left_aligned=text_indices)
        if omitted_count := len(self.columns) - printed_count:
            lines.append(f"and {format_count(omitted_count, 'more column')}")
        return lines

    def _format_columns(self) -> list[str]:
        rows: list[list[object]] = [["", "column", "kind", "role", "missing", "distinct", "min", "mean", "max"]]
        for position, column in enumerate(self.columns[:_MAX_PRINTED_COLUMN_COUNT], 1):
            role = column["role"]
            if column["reason"] not in (None, "number"):
                role += f" ({column['reason']})"
            counts = [f"{column[key]:,}" for key in ("missing", "distinct")]
            values = [format_number(column[key], digits=4) if key in column else "" for key in ("min", "mean", "max")]
            rows.append([position, escape_text(column["name"], 40), column["kind"], role, *counts, *values])
        lines = format_table(rows, left_aligned={1, 2, 3})
        if (omitted_count := len(self.columns) - _MAX_PRINTED_COLUMN_COUNT) > 0:
            lines.append(f"and {omitted_count:,} more, which --json lists")
        return lines

    def _format_correlations(self) -> list[str]:
        names = [escape_text(name, 40) for name in self.correlated_columns]
        if len(names) < 2:
            return []
        if len(names) <= _MAX_PRINTED_MATRIX_SIZE:
            return _format_lower_triangle(names, self.correlations)
        return _format_strongest_pairs(names, self.correlations)


def _format_lower_triangle(names: list[str], correlations: FloatArray) -> list[str]:
    rows: list[list[object]] = [["Correlations", *(f"({position})" for position in range(1, len(names)))]]
    for index, name in enumerate(names):
        cells = ["-" if math.isnan(value) else f"{value:.2f}" for value in correlations[index, :index]]
        padding = [""] * (len(names) - 1 - index)
        rows.append([f"({index + 1}) {name}", *cells, *padding])
    return format_table(rows)


def _format_strongest_pairs(names: list[str], correlations: FloatArray) -> list[str]:
    first_indices, second_indices = np.triu_indices(len(names), 1)
    values = correlations[first_indices, second_indices]
    strongest = np.argsort(-np.abs(values).round(9), kind="stable")[:_MAX_PRINTED_PAIR_COUNT]
    rows = [
        [f"  {names[first_indices[pair]]}", names[second_indices[pair]], f"{values[pair]:.2f}"] for pair in strongest
    ]
    return ["Strongest correlations (all in --json)", *format_table(rows, left_aligned={0, 1})]


@limit_blas_threads()
def inspect_table(table: Table, options: PreprocessingOptions) -> Inspection:
    """Inspect a table that has already been read."""
    detected_input = detect_input_kind(table, options)
    column_roles = detected_input.column_roles
    masked_table = column_roles.table
    remaining_names = [
        column.name
        for column in masked_table.columns
        if column.kind == "number" and column.name not in column_roles.distributions
    ]
    distributions = column_roles.distributions | compute_distributions(masked_table, remaining_names)
    inputs = {name: distributions[name] for name in column_roles.get_columns("number") if name in distributions}
    correlated = dict(list(inputs.items())[:MAX_CORRELATED_COLUMN_COUNT])
    distinct_counts, estimated_names = _count_distinct_values(masked_table, distributions)

    warnings = [
        f"{format_list(sentinels)} is read as missing in {name}; --missing none keeps it."
        for name, sentinels in column_roles.sentinels.items()
    ]
    warnings += [outlier.message for outlier in find_outliers(masked_table, inputs)]
    if len(correlated) < len(inputs):
        warnings.append(f"Correlations cover the first {len(correlated)} numeric inputs. Choose others with --columns.")
    if estimated_names:
        warnings.append(f"The number of distinct values is an estimate for {format_list(estimated_names)}.")

    return Inspection(
        table=table,
        detected_input=detected_input,
        columns=[
            _describe_column(column_roles, name, distributions.get(name), distinct_counts[name])
            for name in table.column_names
        ],
        correlated_columns=list(correlated),
        correlations=_compute_correlations(masked_table, correlated),
        warnings=warnings,
    )


def _count_distinct_values(table: Table, distributions: dict[str, Distribution]) -> tuple[dict[str, int], list[str]]:
    """Return the count for each column, and the names of the columns of an out-of-core table where it is estimated."""
    counts = {name: distribution.distinct_count for name, distribution in distributions.items()}
    sketched_names = [name for name, distribution in distributions.items() if distribution.exact_mean is not None]
    other_names = [name for name in table.column_names if name not in distributions]
    if not table.store.is_out_of_core:
        for name in sketched_names + other_names:
            counts[name] = table.read_values(name).drop_nulls().n_unique()
        return counts, []
    for name, categories in count_categories(table, other_names).items():
        counts[name] = categories.distinct_count
    return counts, sketched_names + [name for name in other_names if counts[name] > MAX_TRACKED_COUNT]


def _describe_column(
    column_roles: ColumnRoles, name: str, distribution: Distribution | None, distinct_count: int
) -> dict[str, Any]:
    column = column_roles.table.get_column(name)
    role = column_roles.roles[name]
    reason = None
    if role not in ("label", "weights", "described"):
        reason = role
        role = "input" if role in INPUT_ROLES else "left out"
    description: dict[str, Any] = {
        "name": name,
        "kind": column.kind,
        "role": role,
        "reason": reason,
        "missing": column.missing_count,
        "distinct": distinct_count,
    }
    if distribution and distribution.distinct_count:
        minimum, maximum = distribution.value_range
        mean = distribution.mean if distribution.exact_mean is None else distribution.exact_mean
        description |= {"min": minimum, "mean": mean, "max": maximum}
    return description


def _compute_correlations(table: Table, distributions: dict[str, Distribution]) -> FloatArray:
    """Compute Pearson's correlation from pairwise-complete sums. Standardizing first avoids cancellation."""
    if not distributions:
        return np.empty((0, 0))
    names = list(distributions)
    means = np.array([distribution.mean for distribution in distributions.values()])[:, None]
    stds = np.array([distribution.std or 1 for distribution in distributions.values()])[:, None]

    def sum_block(read_block: Callable[[slice], np.ndarray], rows: slice) -> FloatArray:
        block = (read_block(rows).astype(np.float64, copy=False) - means) / stds
        is_observed = ~np.isnan(block)
        block[~is_observed] = 0
        observed = is_observed.astype(np.float64)
        return np.stack([observed @ observed.T, block @ observed.T, np.square(block) @ observed.T, block @ block.T])

    def sum_batch(batch: Batch) -> FloatArray:
        block_sums = map_row_blocks(partial(sum_block, batch.create_block_reader(names)), batch.row_count, len(names))
        return np.sum(block_sums, axis=0)

    counts, sums, sums_of_squares, sums_of_products = table.sum_batches(sum_batch, names)
    scaled_variances = counts * sums_of_squares - sums**2
    scaled_variances[scaled_variances <= 1e-12 * counts**2] = np.nan
    scaled_covariances = counts * sums_of_products - sums * sums.T
    return np.clip(scaled_covariances / np.sqrt(scaled_variances * scaled_variances.T), -1, 1).round(12)
