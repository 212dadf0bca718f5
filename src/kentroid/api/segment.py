"""`segment()`, its result, and `load()`."""

import io
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from kentroid.api.choose_k import Recommendation
from kentroid.core.types import FloatArray, PathLike
from kentroid.io.read import read_table
from kentroid.preprocessing.options import ColumnPatterns
from kentroid.report.views import get_output_format
from kentroid.runtime.atomic_write import atomic_write, check_writable
from kentroid.runtime.blas import limit_blas_threads
from kentroid.runtime.dask_client import open_client
from kentroid.segmentation.model import Model, Prediction
from kentroid.segmentation.options import SegmentOptions
from kentroid.segmentation.result import SegmentationData
from kentroid.segmentation.saved_file import PALETTE_FORMAT, read_saved_file
from kentroid.table.table import Table
lazy from kentroid.api.palette import Palette
lazy from kentroid.report.html import render_report
lazy from kentroid.report.plots.animation import render_animation
lazy from kentroid.report.plots.figures import plot_segmentation
lazy from kentroid.report.text import format_summary
lazy from kentroid.segmentation.disclosure import coarsen_small_clusters
lazy from kentroid.segmentation.k_comparison import ShortlistEntry, build_shortlist
lazy from kentroid.segmentation.pipeline import ProgressCallback, run_segmentation
lazy from kentroid.segmentation.serialization import deserialize_model, serialize_model


def segment(
    source: Any,
    k: int | str | Iterable[int] = "auto",
    *,
    columns: ColumnPatterns = None,
    ignore: ColumnPatterns = None,
    scale: str = "auto",
    categorical: ColumnPatterns = None,
    missing: Any = None,
    geo: ColumnPatterns = None,
    text: str | None = None,
    embed: str | None = None,
    label: str | None = None,
    test_size: float | None = None,
    describe: ColumnPatterns = None,
    weights: str | None = None,
    names: str | Sequence[str] | None = None,
    rules: bool = False,
    metric: str | None = None,
    init: str = "k-means++",
    n_init: int | str = "auto",
    search: str = "auto",
    size_min: int | None = None,
    size_max: int | None = None,
    device: str | None = None,
    seed: int = 0,
    from_model: Model | PathLike | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    date_order: str | None = None,
    keep_totals: bool = False,
    scheduler: Any = None,
    progress: ProgressCallback | None = None,
) -> Segmentation:
    """Preprocess a table, select k, cluster the rows and explain the clusters.

    The keywords are the options of `kentroid cluster`. A column can be given by name, glob pattern or position from 1,
    and several as a list or a comma-separated string, such as "Age,Mnt*,5-8".

    Parameters
    ----------
    source : path, list of paths, file object, data frame or ndarray
        A file, directory or glob pattern; an fsspec URL, which requires the extra `remote`; "-" for standard input; a
        pandas, Polars or Arrow table; or a NumPy array. An array with three or four dimensions contains images. If a
        column holds vectors, such as embeddings, it is the only input.
    k : int, iterable of int or "auto", default "auto"
        The number of clusters, or the candidates from which it is selected.
    columns : str or list of str, optional
        The input columns. The default excludes identifiers, dates, free text, and constant or mostly missing columns.
    ignore : str or list of str, optional
        Columns to exclude from the inputs.
    scale : {"auto", "standard", "minmax", "none"}, default "auto"
        The scaling of numeric columns. "auto" standardizes robustly and log-transforms skewed columns, "standard" gives
        mean 0 and variance 1, "minmax" gives the range 0 to 1, and "none" keeps the values.
    categorical : str or list of str, optional
        Numeric columns to one-hot encode. Text columns are always categorical.
    missing : str, number or list of these, optional
        Values to read as missing. The default detects codes such as -999, and "none" disables that detection.
    geo : str or list of str, optional
        The latitude and longitude columns, in degrees, to cluster by great-circle distance.
    text : str, optional
        A column of documents to cluster into topics.
    embed : str, optional
        The name or directory of a sentence-embedding model for the documents. It requires the extra `embed`.
    label : str, optional
        A column of known classes against which the clusters are evaluated. It is never an input.
    test_size : float, optional
        With `label`, the fraction of the rows to hold out from preprocessing and fitting.
    describe : str or list of str, optional
        Columns to summarize for each cluster without using them as inputs.
    weights : str, optional
        A column of non-negative row weights. A row of weight 0 is labeled but does not affect the fit.
    names : str or list of str, optional
        The cluster names, largest cluster first. If `k` is "auto", their number determines it.
    rules : bool, default False
        Whether to fit if-then rules that approximate the clusters.
    metric : {"euclidean", "mahalanobis", "cosine", "haversine"}, optional
        The distance metric. "mahalanobis" is learned from the within-cluster covariance. The default depends on the
        input, and is usually "mahalanobis" if `scale` is "auto".
    init : {"k-means++", "random", "random-partition", "random-location"}, default "k-means++"
        The initialization method.
    n_init : int or "auto", default "auto"
        The number of initializations.
    search : {"auto", "none", "thorough"}, default "auto"
        The budget of the local search. "none" runs only Lloyd's algorithm.
    size_min, size_max : int, optional
        Bounds on the number of rows in each cluster. They apply to the fit, and not to `predict`.
    device : {"cpu", "cuda"}, optional
        "cuda" fits on a GPU, and requires the extra `gpu`.
    seed : int, default 0
        The random seed.
    from_model : Model, str or path-like, optional
        A previous model to start from. The fit keeps its k, inputs, scale, metric, cluster numbers and names, and its
        size constraints unless `size_min` or `size_max` is passed. `size_min=0` removes them.
    sheet : str or int, optional
        The sheet of a workbook, by name or by position from 1.
    encoding : str, optional
        The text encoding, such as "cp1251". The default detects it.
    separator : str, optional
        The field delimiter: one ASCII character, or "comma", "semicolon", "tab", "pipe", "space" or "none". The default
        detects it.
    decimal : {".", ","}, optional
        The decimal separator. The default detects it.
    header : bool, optional
        Whether the first row contains the column names. The default detects it.
    date_order : {"dmy", "mdy"}, optional
        Whether the day or the month comes first. It is required for a used column whose dates fit both orders.
    keep_totals : bool, default False
        Whether to cluster rows that look like totals or footers.
    scheduler : str or distributed.Client, optional
        Process the table on Dask: a scheduler's address, "local" to start a cluster, or a client, which stays open.
    progress : callable, optional
        Called with a short description of each stage and iteration.

    Returns
    -------
    Segmentation
        The labels, the model and the description of the clusters. It prints as the command's summary.

    Raises
    ------
    InputError
        If the data or a parameter cannot be used.

    Examples
    --------
    >>> import polars as pl
    >>> from kentroid import segment
    >>> table = pl.DataFrame({"age": [23, 25, 31, 28, 61, 67], "spend": [95.5, 80.0, 88.5, 91.0, 20.5, 14.0]})
    >>> segmentation = segment(table, k=2)
    >>> segmentation.labels.tolist()
    [0, 0, 0, 0, 1, 1]
    >>> segmentation.centers["age"].to_list()
    [26.75, 64.0]
    >>> segmentation.predict(pl.DataFrame({"age": [70], "spend": [18.0]})).labels.tolist()
    [1]
    """
    options = SegmentOptions(
        k=k,
        columns=columns,
        ignore=ignore,
        scale=scale,
        categorical=categorical,
        missing=missing,
        geo=geo,
        text=text,
        embed=embed,
        label=label,
        test_size=test_size,
        describe=describe,
        weights=weights,
        names=names,
        rules=rules,
        metric=metric,
        init=init,
        n_init=n_init,
        search=search,
        size_min=size_min,
        size_max=size_max,
        device=device,
        seed=seed,
        from_model=from_model,
        sheet=sheet,
        encoding=encoding,
        separator=separator,
        decimal=decimal,
        header=header,
        date_order=date_order,
        keep_totals=keep_totals,
    )
    with open_client(scheduler) as client:
        if progress:
            progress("Reading")
        table = read_table(source, options.read_options, client, formats=options.input_formats)
        return segment_table(table, options, progress)


def segment_table(table: Table, options: SegmentOptions, progress: ProgressCallback | None = None) -> Segmentation:
    """Segment a table that has already been read with `options.read_options` and `options.input_formats`."""
    return Segmentation.from_data(run_segmentation(table, options, progress))


def load(path: PathLike) -> Model | Palette:
    """Load a saved model or palette. The file contains only data, so loading it runs no code.

    Parameters
    ----------
    path : str or path-like
        A file that `save` or the option --save wrote.

    Returns
    -------
    Model or Palette
        An object whose `predict` method takes a table or an image, respectively.

    Raises
    ------
    InputError
        If the file is unreadable, corrupt, or of a newer format.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import polars as pl
    >>> from kentroid import load, segment
    >>> table = pl.DataFrame({"spend": [95.5, 80.0, 88.5, 20.5, 14.0]})
    >>> with TemporaryDirectory() as directory:
    ...     segment(table, k=2).save(f"{directory}/model.json")
    ...     model = load(f"{directory}/model.json")
    >>> model.predict(pl.DataFrame({"spend": [17.5, 90.0]})).labels.tolist()
    [1, 0]
    """
    content = read_saved_file(path)
    if content["format"] == PALETTE_FORMAT:
        return Palette.deserialize(content, os.fspath(path))
    return deserialize_model(content, os.fspath(path))


class Segmentation(SegmentationData):
    """The result of `segment`. Clusters are numbered from 0, largest first.

    Row indices start at 0 in these attributes, and at 1 in the printed summary and in `to_dict`.

    Attributes
    ----------
    labels : ndarray of shape (row_count,)
        The cluster of each row, or -1 for a row without any usable input.
    distances : ndarray of shape (row_count,)
        The distance from each row to its center, or NaN for a row without a cluster.
    table : polars.DataFrame
        All rows and columns of the source, plus the columns `cluster` and `distance`.
    k : int
        The number of clusters.
    names : list of str
        The name of each cluster.
    sizes : ndarray of shape (k,)
        The number of rows in each cluster.
    shares : ndarray of shape (k,)
        Each cluster's fraction of the assigned rows, by weight.
    features : list of str
        The input columns.
    centers : polars.DataFrame
        One row per cluster: the mean of each input in its original unit, or the frequency of each of its levels. For
        documents, the top terms.
    profile : polars.DataFrame
        One row per cluster: its name, size, silhouette and stability, `centers`, and the columns in `describe`.
    inertia : float
        The weighted sum of squared distances to the centers, after scaling and whitening.
    silhouette : float
        The mean silhouette, in the weighted inputs before whitening. It is estimated from a sample of a large table.
    stability : float
        The mean Jaccard similarity between each cluster and its best match in a bootstrap resample.
    has_groups : bool or None
        Whether the rows have natural groups, also when `k` is given. None if that was not tested.
    separation : list of ColumnSeparation
        The inputs of an ordinary table, ranked by how much they separate the clusters.
    traits : list of list of DistinguishingFeature
        For each cluster, the inputs in which it differs most from the whole table.
    terms : list of list of str or None
        For documents, the top terms of each cluster.
    typical_rows : list of list of int
        For each cluster, the rows nearest to its center.
    far_rows : list of int
        The rows that are far from every center, farthest first.
    suspects : list of Outlier
        Outlying values, which may be errors. They are not changed.
    decisions : list of Decision
        The automatic choices, each with the option that overrides it.
    warnings : list of str
        What to check before relying on the result.
    choice : Recommendation or None
        The evidence for k, if it was selected.
    evaluation : Evaluation or None
        With `label`, the scores against the known classes.
    rules : Rules or None
        With `rules=True`, the if-then rules.
    kept : float or None
        With `from_model`, the fraction of rows that are in the cluster that the previous model predicts.
    model : Model
        The fitted model, which `save` writes.
    """

    choice: Recommendation | None

    @classmethod
    def from_data(cls, data: SegmentationData) -> Self:
        values = {field.name: getattr(data, field.name) for field in fields(data)}
        values["choice"] = data.choice and Recommendation.from_selection(data.choice)
        return cls(**values)

    @cached_property
    def shortlist(self) -> list[ShortlistEntry]:
        """The sizes, stability and names that the selected k and up to two alternatives give.

        It is empty unless k was selected for an ordinary table. The alternatives are fitted on first access.
        """
        return build_shortlist(self)

    def predict(self, source: Any, *, scheduler: Any = None, **read_options: Any) -> Prediction:
        """Assign each row of another table to its nearest center, and check the table for drift.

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
        return self.model.predict(source, scheduler=scheduler, **read_options)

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
            The rows after scaling and whitening. See `Model.transform`.
        """
        return self.model.transform(source, **read_options)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, for `load`, `from_model` and `kentroid predict`.

        The center of a cluster of one or two rows is rounded, as far as that changes no row's label, so that the file
        does not contain their values.

        Parameters
        ----------
        path : str or path-like
            The output file. It must not be an input, or the file of `from_model`.
        """
        check_writable(path, self.input_paths)
        with atomic_write(path) as file:
            file.write(serialize_model(coarsen_small_clusters(self)))

    def write_centers(self, path: PathLike) -> None:
        """Write the centers as a float64 array with one row per cluster, as the command's --centers option does.

        The array has the values of `centers`, with dates as days since 1970. For documents, it has their vectors.

        Parameters
        ----------
        path : str or path-like
            The output file, which must end in .npy. It must not be an input.
        """
        self._write_rendering("centers", path, self.serialize_centers)

    def serialize_centers(self) -> bytes:
        """Return the content of the file that `write_centers` writes."""
        means = [summary.by_cluster for summary in self.input_summaries]
        buffer = io.BytesIO()
        np.save(buffer, np.ascontiguousarray(np.transpose(means) if means else self.model.encoded_centers, np.float64))
        return buffer.getvalue()

    @limit_blas_threads()
    def plot(self, view: str | None = None, *, ax: Axes | None = None) -> Axes | Figure:
        """Plot the clusters.

        Parameters
        ----------
        view : {"clusters", "sizes", "profiles", "centers", "silhouettes", "confusion"}, optional
            One view. The default is all that apply, or "clusters" if `ax` is passed.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib.figure.Figure or matplotlib.axes.Axes
            A new figure, or `ax`.
        """
        return plot_segmentation(self, view, ax)

    def report(self, path: PathLike, *, examples: bool = False) -> None:
        """Write a self-contained HTML report.

        Parameters
        ----------
        path : str or path-like
            The output file, which must end in .html or .htm.
        examples : bool, default False
            Whether to show individual rows: typical documents, cells of columns that are not inputs, outlying values,
            exact plot positions, and the means of clusters of one or two rows.
        """
        self._write_rendering("report", path, lambda: render_report(self, examples=examples).encode())

    @limit_blas_threads()
    def animate(self, path: PathLike) -> None:
        """Write an animation of Lloyd's algorithm on these rows, which ends with this result.

        Parameters
        ----------
        path : str or path-like
            The output file, which must end in .gif.
        """
        self._write_rendering("animate", path, lambda: render_animation(self))

    def _write_rendering(self, output_name: str, path: PathLike, render: Callable[[], bytes]) -> None:
        get_output_format(output_name, path)
        check_writable(path, self.input_paths)
        with atomic_write(path) as file:
            file.write(render())

    def format_summary(self) -> str:
        """Return the text of `str(self)` without the reader's notes."""
        return format_summary(self, [])

    def __repr__(self) -> str:
        return format_summary(self, self.source.notes)

    def _repr_html_(self) -> str:
        return render_report(self, full_page=False)
