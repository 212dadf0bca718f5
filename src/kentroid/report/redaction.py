"""Removal of directory names and of individual rows' values from a report. See `preprocessing.disclosure`."""

import re
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from kentroid.core.formatting import format_count, format_row_numbers
from kentroid.core.geometry import normalize_rows
from kentroid.core.types import IntArray
from kentroid.preprocessing.disclosure import MIN_GROUP_SIZE, floor_to_power_of_two, is_small_group, round_to_grid
from kentroid.projection.geographic import MapProjection
from kentroid.report.scatter_data import ScatterData
from kentroid.segmentation.disclosure import coarsen_small_clusters
from kentroid.segmentation.explain.profile import ColumnSummary
from kentroid.segmentation.result import SegmentationData
from kentroid.table.table import Table

SMALL_CLUSTER_REMARK = f"Values of fewer than {MIN_GROUP_SIZE} rows are not shown; see --examples."

_DIRECTORY_PLACEHOLDER = "DIRECTORY"
_MIN_GRID_CELL_COUNT = 32  # along each axis of a scatter plot
_JITTER_SEED = list(b"jitter")


def redact_source_name(table: Table) -> str:
    """Return the name of `table`, with a placeholder for any directory."""
    if not table.paths or table.name == table.paths[0].name or is_file_list(table):
        return table.name
    last_part = PurePath(table.name).name
    is_file_pattern = re.search(r"[*?[]", last_part) and PurePath(table.paths[0].name).match(last_part)
    return f"{_DIRECTORY_PLACEHOLDER}/{last_part}" if is_file_pattern else _DIRECTORY_PLACEHOLDER


def is_file_list(table: Table) -> bool:
    """The table of a directory or glob is named after it, and that of a list of files "FIRST and N more"."""
    return bool(table.paths) and table.name.startswith(f"{table.paths[0].name} and ")


def redact_notes(table: Table) -> list[str]:
    """Replace the reader's notes that contain a path, or quote anything but a column name, with their count."""

    def is_safe(note: str) -> bool:
        text = re.sub(r"(?i)\bcolumn ('[^']*'|\"[^\"]*\")", "", note)
        return not re.search(r"['\"/\\]", text)

    notes = [note for note in table.notes if is_safe(note)]
    if redacted_count := len(table.notes) - len(notes):
        notes.append(f"Not shown: {format_count(redacted_count, 'note')} quoting the input; see --examples.")
    return notes


def redact_segmentation(segmentation: SegmentationData) -> SegmentationData:
    """Return `segmentation` without outlying values, and without the means and images of small groups."""
    description = segmentation.description
    is_small = is_small_group(segmentation.sizes)

    def redact_summaries(summaries: list[ColumnSummary]) -> list[ColumnSummary]:
        return [_redact_summary(summary, segmentation.sizes) for summary in summaries]

    def redact_lists[Item](lists: list[list[Item]]) -> list[list[Item]]:
        return [[] if is_small[cluster] else items for cluster, items in enumerate(lists)]

    images = description.center_images
    outlier_messages = {
        outlier.message: f"{outlier.column} has an outlying value in {format_count(outlier.count, 'row')} "
        f"({format_row_numbers(outlier.rows)})."
        for outlier in description.outliers
    }
    return replace(
        segmentation,
        model=coarsen_small_clusters(segmentation),
        warnings=[outlier_messages.get(warning, warning) for warning in segmentation.warnings],
        described_summaries=redact_summaries(segmentation.described_summaries),
        description=replace(
            description,
            phrases=redact_lists(description.phrases),
            traits=redact_lists(description.traits),
            input_summaries=redact_summaries(description.input_summaries),
            trait_summaries=redact_summaries(description.trait_summaries),
            center_images=None if images is None else np.where(is_small[:, None, None, None], 1.0, images),
        ),
    )


def _redact_summary(summary: ColumnSummary, cluster_sizes: IntArray) -> ColumnSummary:
    row_counts = cluster_sizes if summary.row_counts is None else summary.row_counts
    return replace(
        summary,
        by_cluster=np.where(is_small_group(row_counts), np.nan, summary.by_cluster),
        overall=summary.overall if row_counts.sum() >= MIN_GROUP_SIZE else np.nan,
    )


def redact_scatter(scatter: ScatterData) -> ScatterData:
    """Move each point to a random position in its grid cell, if the axes have units from which values can be read."""
    projection = scatter.projection
    is_map = isinstance(projection, MapProjection)
    if not is_map and not projection.axis_features:
        return scatter
    points = scatter.points
    ranges = np.nan_to_num(np.fmax.reduce(points) - np.fmin.reduce(points))
    max_steps = (np.full_like(ranges, ranges.max()) if is_map else ranges) / _MIN_GRID_CELL_COUNT
    offsets = np.random.default_rng(_JITTER_SEED).uniform(-0.5, 0.5, points.shape)
    points = round_to_grid(points, max_steps) + offsets * floor_to_power_of_two(max_steps) * (max_steps > 0)
    return replace(
        scatter,
        points=normalize_rows(points) if is_map else points,
        projection=replace(projection, caption=f"{projection.caption} Positions are approximate.".strip()),
    )
