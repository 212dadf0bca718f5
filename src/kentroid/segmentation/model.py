"""`Model`, which assigns the rows of other tables to fitted clusters, and its `Prediction`."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from kentroid.core.errors import InputError
from kentroid.core.formatting import (
    escape_text,
    format_count,
    format_list,
    format_percent,
    format_row_numbers,
    format_table,
)
from kentroid.core.geometry import Geometry
from kentroid.core.settings import SizeConstraints
from kentroid.core.types import FloatArray, IntArray, Labels, PathLike
from kentroid.io.options import ReadOptions
from kentroid.io.read import read_table
from kentroid.io.write import build_labeled_frame, validate_output_path, write_labeled_batches
from kentroid.preprocessing.drift import Drift
from kentroid.preprocessing.feature_matrix import BatchEncoder
from kentroid.preprocessing.options import ColumnPatterns
from kentroid.runtime.blas import limit_blas_threads
from kentroid.runtime.dask_client import open_client
from kentroid.segmentation.assignment import NO_CLUSTER, Assignment, apply_whitening, assign_batch
from kentroid.segmentation.inputs.base import FeatureSpace
from kentroid.segmentation.labeling import Labeling, label_table
from kentroid.table.batch import Batch, BatchFunction
from kentroid.table.column_subset import keep_columns
from kentroid.table.columns import ColumnFormat
from kentroid.table.store import check_memory
from kentroid.table.table import Table

_TRANSFORM_BYTES_PER_VALUE = 16  # float64, once per batch and once concatenated


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """Fitted clusters and their preprocessing. It contains no rows, and nothing about columns that are not inputs.

    Attributes
    ----------
    k : int
        The number of clusters.
    names : tuple of str
        The name of each cluster.
    sizes : tuple of int
        The number of training rows in each cluster.
    features : list of str
        The input columns.
    metric : {"euclidean", "mahalanobis", "cosine", "haversine"}
        The distance metric.
    is_weighted : bool
        Whether the fit used row weights.
    input_formats : dict
        How each input was parsed in training, such as its decimal separator. New rows are parsed the same way unless
        their own cells or an option say otherwise.
    size_constraints : SizeConstraints
        The `size_min` and `size_max` of the fit, which a refit keeps and `predict` does not apply.
    path : pathlib.Path or None
        The file that the model was loaded from, which its results never overwrite.
    feature_space : FeatureSpace
        The fitted preprocessing.
    encoded_centers : ndarray of shape (k, feature_count)
        The centers after preprocessing and before whitening.
    whitening : ndarray of shape (feature_count, feature_count) or None
        The learned metric: distances are Euclidean after multiplication by this symmetric matrix.
    """

    feature_space: FeatureSpace
    encoded_centers: FloatArray
    whitening: FloatArray | None
    names: tuple[str, ...]
    sizes: tuple[int, ...]
    is_weighted: bool
    input_formats: dict[str, ColumnFormat]
    size_constraints: SizeConstraints
    path: Path | None = None

    @property
    def k(self) -> int:
        return len(self.names)

    @property
    def features(self) -> list[str]:
        return list(self.feature_space.input_names)

    @property
    def metric(self) -> str:
        return self.geometry.name

    @property
    def geometry(self) -> Geometry:
        return self.feature_space.geometry if self.whitening is None else Geometry("mahalanobis", self.whitening)

    def __repr__(self) -> str:
        return f"<kentroid model of {format_count(self.k, 'cluster')} by {format_list(self.features)}>"

    @limit_blas_threads()
    def predict(self, source: Any, *, scheduler: Any = None, **read_options: Any) -> Prediction:
        """Assign each row of a table to its nearest center, and check the table for drift.

        Parameters
        ----------
        source : path, list of paths, data frame or ndarray
            The table, as for `segment`. Input columns are matched by name.
        scheduler : str or distributed.Client, optional
            The Dask cluster, as for `segment`.
        **read_options
            `sheet`, `encoding`, `separator`, `decimal`, `header`, `date_order` and `keep_totals`, as for `segment`.

        Returns
        -------
        Prediction
            The labels, distances, drift and warnings.
        """
        with open_client(scheduler) as client:
            table = self._read_table(source, read_options, client)
            feature_space = self.align_inputs(table).feature_space
            encoder = feature_space.create_encoder(table)
            labeling = label_table(encoder, self.encoded_centers, self.geometry)
            warnings = [
                *format_unassigned_warnings(feature_space, labeling),
                *feature_space.format_sentinel_warnings(table, encoder),
                *feature_space.format_unseen_level_warnings(encoder),
            ]
            drift = feature_space.detect_drift(encoder)
            return Prediction(source=table, model=self, labeling=labeling, warnings=warnings, drift=drift)

    @limit_blas_threads()
    def transform(self, source: Any, **read_options: Any) -> FloatArray:
        """Map the rows of a table to the space in which the clusters are those of Euclidean k-means.

        Parameters
        ----------
        source : path, list of paths, data frame or ndarray
            The table, as for `segment`.
        **read_options
            `sheet`, `encoding`, `separator`, `decimal`, `header`, `date_order` and `keep_totals`, as for `segment`.

        Returns
        -------
        ndarray of shape (row_count, feature_count)
            The columns follow the order of `features`, with one for each level of a categorical column. A missing value
            is imputed from the row's center, and a row without a cluster is all NaN. Geographic coordinates, directions
            and documents are unit vectors.
        """
        table = self._read_table(source, read_options)
        required_bytes = _TRANSFORM_BYTES_PER_VALUE * table.row_count * self.feature_space.feature_count
        check_memory(required_bytes, f"Transforming {table.name}", "Transform fewer rows at a time.")
        encoder = self.align_inputs(table).feature_space.create_encoder(table)
        return np.concatenate(list(encoder.map_batches(self._transform_batch)))

    def _read_table(self, source: Any, read_options: dict[str, Any], client: Any = None) -> Table:
        table = read_table(source, ReadOptions(**read_options), client, formats=self.input_formats)
        return self.feature_space.adapt_table(table)

    def _transform_batch(self, encoder: BatchEncoder) -> FloatArray:
        points = encoder.encode_rows(slice(0, encoder.batch.row_count)).T
        is_missing = np.isnan(points)
        if is_missing.any():
            labels = assign_batch(encoder, self.encoded_centers, self.geometry).labels
            points = np.where(is_missing & (labels != NO_CLUSTER)[:, None], self.encoded_centers[labels], points)
        return np.ascontiguousarray(apply_whitening(points, self.whitening)[:, self.feature_space.output_order])

    def align_inputs(self, table: Table) -> Self:
        """Return the same model with its inputs renamed to the matching columns of `table`."""
        column_names = self.feature_space.match_inputs(table)
        if absent_names := [name for name in self.feature_space.input_names if name not in column_names]:
            unused_names = [name for name in table.column_names if name not in column_names.values()]
            subject = "that column" if len(absent_names) == 1 else "those columns"
            hint = f"; the other columns are {format_list(unused_names)}" if unused_names else ""
            raise InputError(
                f"{table.name} lacks {format_list([repr(name) for name in absent_names])}, which the model requires. "
                f"Add or rename {subject}{hint}."
            )
        return replace(
            self,
            feature_space=self.feature_space.rename_inputs(column_names),
            input_formats={column_names[name]: column_format for name, column_format in self.input_formats.items()},
        )


def format_unassigned_warnings(feature_space: FeatureSpace, labeling: Labeling) -> list[str]:
    """Return one warning if some rows have no cluster, and otherwise none."""
    row_count, row_indices = labeling.unassigned_rows
    if not row_count:
        return []
    rows = f"{format_count(row_count, 'row')} {feature_space.unassigned_reason}"
    return [f"No cluster for {rows} ({format_row_numbers(row_indices)})."]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LabeledTable:
    """A table with the cluster of each row: the common part of a segmentation and a prediction."""

    source: Table
    model: Model
    labeling: Labeling
    warnings: list[str]

    @property
    def input_paths(self) -> list[Path]:
        """The files that no output may overwrite."""
        return [*self.source.paths, *filter(None, [self.model.path])]

    @property
    def assignment(self) -> Assignment:
        return self.labeling.assignment

    @property
    def labels(self) -> Labels:
        """The cluster of each row, or -1 for a row without any usable input."""
        return self.assignment.labels

    @property
    def distances(self) -> FloatArray:
        """The distance from each row to its center, or NaN for a row without a cluster."""
        return self.assignment.distances

    @property
    def sizes(self) -> IntArray:
        """The number of rows in each cluster."""
        return self.labeling.totals.sizes

    @cached_property
    def table(self) -> pl.DataFrame:
        """All rows and columns of the source, plus the columns `cluster` and `distance`."""
        return build_labeled_frame(self.source, partial(_get_output_columns, self.labeling.get_assignment))

    def write(self, path: PathLike, *, keep: ColumnPatterns = None) -> list[str]:
        """Write `table` to a file, one batch at a time, as the command's -o option does.

        Parameters
        ----------
        path : str or path-like
            A file name that ends in .csv, .tsv, .parquet or .xlsx, a directory name that ends in a slash, or "-" for
            standard output. It must not be an input.
        keep : str or list of str, optional
            The source columns to write, by name, glob pattern or position. The default is all of them.

        Returns
        -------
        list of str
            Notes on values that were changed for the output format.
        """
        validate_output_path(path, self.input_paths)
        label_batch = partial(_get_output_columns, self.labeling.get_assignment)
        return write_labeled_batches(keep_columns(self.source, keep), label_batch, path)


def _get_output_columns(get_assignment: BatchFunction[Assignment], batch: Batch) -> tuple[Labels, FloatArray]:
    assignment = get_assignment(batch)
    return assignment.labels, assignment.distances


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prediction(LabeledTable):
    """The result of `predict`.

    Attributes
    ----------
    labels : ndarray of shape (row_count,)
        The cluster of each row, or -1 for a row without any usable input.
    distances : ndarray of shape (row_count,)
        The distance from each row to its center, or NaN for a row without a cluster.
    sizes : ndarray of shape (k,)
        The number of rows in each cluster.
    table : polars.DataFrame
        All rows and columns of the source, plus the columns `cluster` and `distance`.
    drift : list of Drift
        The inputs whose distribution differs from the training data.
    warnings : list of str
        Unassigned rows, missing-value codes and unseen categories.
    messages : list of str
        The warnings, followed by one sentence for each entry of `drift`.
    model : Model
        The model that made the prediction.
    """

    drift: list[Drift]

    @property
    def messages(self) -> list[str]:
        return self.warnings + [f"Drift in {drift.column}: {drift.message}" for drift in self.drift]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `kentroid predict --json` prints."""
        return {
            "rows": self.source.row_count,
            "clusters": [
                {"id": cluster, "name": name, "size": int(self.sizes[cluster])}
                for cluster, name in enumerate(self.model.names)
            ],
            "drift": [asdict(drift) for drift in self.drift],
            "warnings": self.warnings,
            "notes": self.source.notes,
        }

    def format_summary(self) -> str:
        """Return the text of `str(self)` without the reader's notes and `messages`."""
        fractions = self.sizes / max(1, int(self.sizes.sum()))
        training_fractions = np.divide(self.model.sizes, max(1, sum(self.model.sizes)))
        rows: list[list[object]] = [["#", "name", "rows", "share", "in training"]]
        for cluster, name in enumerate(self.model.names):
            percentages = [format_percent(fractions[cluster]), format_percent(training_fractions[cluster])]
            rows.append([cluster, name, f"{self.sizes[cluster]:,}", *percentages])
        drifted_columns = [drift.column for drift in self.drift]
        drift_status = f"Drift in {format_list(drifted_columns)}." if drifted_columns else "No drift was found."
        title = f"{escape_text(self.source.name)}: {format_count(self.source.row_count, 'row')}. {drift_status}"
        return "\n".join([title, "", *format_table(rows, left_aligned={1})])

    def __repr__(self) -> str:
        return "\n".join([self.format_summary(), *map(escape_text, self.source.notes + self.messages)])
