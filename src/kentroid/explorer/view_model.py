"""The JSON values that the page renders. Keys are in camel case, and positions are as defined in `points`."""

import base64
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kentroid.core.formatting import escape_text, format_count
from kentroid.explorer.captions import format_wcss
from kentroid.explorer.history import History
from kentroid.explorer.points import PointSet, get_numeric_column_names
from kentroid.model_selection.result import KSelection
from kentroid.projection.voronoi import compute_voronoi_edges
from kentroid.report.colors import UNASSIGNED_COLOR, choose_text_color, get_cluster_colors

_MOVED_FLAG = 128  # set in the label code of a point that changed cluster in this step
_MAX_POSITION_CODE = 65535
_MAX_TRAIL_LENGTH = 24  # frames


def serialize_points(points: PointSet) -> dict[str, Any]:
    """Describe the points. `positions` is base64, with two 16-bit fixed-point fractions per plotted point."""
    positions = points.to_positions(points.X[points.plotted_rows])
    return {
        "name": escape_text(points.name),
        "countText": format_count(len(points.X), "point"),
        "axisNames": points.axis_names,
        "columns": None if points.table is None else get_numeric_column_names(points.table),
        "isScaled": points.is_scaled,
        "ranges": points.to_values(points.bounds).T.tolist(),
        "notes": [escape_text(note) for note in (*points.list_plot_notes(), *points.reader_notes)],
        "unassignedColor": UNASSIGNED_COLOR,
        "positions": _encode_base64(np.rint(positions * _MAX_POSITION_CODE).astype("<u2")),
    }


def serialize_frame(history: History, points: PointSet) -> dict[str, Any]:
    """Describe the displayed frame.

    `labelCodes` is base64, with one byte per plotted point: its label plus 1 (0 if unassigned), plus `_MOVED_FLAG`.
    """
    frame = history.current_frame
    past_frames = history.frames[: history.frame_index + 1]
    is_initial = history.frame_index == 0
    label_codes = (history.labels + 1).astype(np.uint8)
    cluster_sizes = np.bincount(label_codes, minlength=history.k + 1)[1:]
    if not is_initial and math.isfinite(past_frames[-2].inertia):  # The first assignment is not marked as a move.
        label_codes[frame.moved_rows] += _MOVED_FLAG

    # The trails restart at the last frame that was not a step of Lloyd's algorithm.
    trail_start = max(index for index, past in enumerate(past_frames) if past.phase not in ("assign", "update"))
    trails = np.stack([past.centers for past in past_frames[trail_start:][-_MAX_TRAIL_LENGTH:]], axis=1)
    has_boundaries = history.has_labels and not is_initial
    boundaries = compute_voronoi_edges(frame.centers, points.bounds) if has_boundaries else np.empty((0, 2, 2))

    axis_extents = np.ptp(points.to_values(points.bounds), axis=0)
    clusters = [
        {
            "position": points.to_positions(center).tolist(),
            "centerText": list(map(_format_value, points.to_values(center), axis_extents, strict=True)),
            "sizeText": f"{size:,}" if history.has_labels else "-",
            "color": color,
            "textColor": choose_text_color(color),
        }
        for center, size, color in zip(frame.centers, cluster_sizes, get_cluster_colors(history.k), strict=True)
    ]
    return {
        "index": history.frame_index,
        "phase": frame.phase,
        "caption": frame.caption,
        "isConverged": frame.is_converged,
        "wcssText": format_wcss(frame.inertia) if history.has_labels else None,
        "wcssHistory": [past.inertia if math.isfinite(past.inertia) else None for past in past_frames],
        "clusters": clusters,
        "trails": points.to_positions(trails).round(4).tolist(),
        "boundaries": points.to_positions(boundaries).round(4).tolist(),
        "labelCodes": _encode_base64(label_codes[points.plotted_rows]),
    }


def serialize_k_selection(selection: KSelection) -> dict[str, Any]:
    """Describe the WCSS curve and the recommended k, for the elbow view."""
    scores = [
        {
            "k": score.k,
            "wcss": score.wcss,
            "cells": [format_wcss(score.wcss), "-" if score.silhouette is None else f"{score.silhouette:.2f}"],
        }
        for score in selection.scores
    ]
    return {
        "k": selection.k,
        "caption": f"k = {selection.k} is recommended, with {selection.confidence} confidence.",
        "reason": selection.reason,
        "scores": scores,
    }


def _format_value(value: float, axis_extent: float) -> str:
    """Format `value` with a precision of about one pixel on an axis that spans `axis_extent`."""
    if not 1e-5 < axis_extent < 1e12:
        return f"{value:.4g}"
    grouping = "," if abs(value) >= 10_000 else ""
    decimal_count = max(0, math.ceil(2.5 - math.log10(axis_extent)))
    return f"{value:z{grouping}.{decimal_count}f}"


def _encode_base64(array: NDArray[Any]) -> str:
    return base64.b64encode(array.tobytes()).decode()
