"""The scatter plot: points colored by cluster, with centers and cluster boundaries."""

import textwrap
from functools import partial

import numpy as np
from matplotlib import dates
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from kentroid.core.formatting import format_count
from kentroid.core.types import FloatArray, Labels
from kentroid.preprocessing.encoder import NumericFeature
from kentroid.projection.geographic import MapProjection
from kentroid.projection.planar import Projection, decode_values, encode_values
from kentroid.report.colors import UNASSIGNED_COLOR, get_cluster_colors
from kentroid.report.plots.basemap import draw_basemap
from kentroid.report.plots.style import (
    MUTED_COLOR,
    TEXT_COLOR,
    TICK_STEPS,
    create_tick_formatter,
    format_label,
    get_badge_style,
    style_axes,
)
from kentroid.report.scatter_data import ScatterData

_MAX_OUTSIDE_LEGEND_ENTRIES = 16
_MAX_INSIDE_LEGEND_ENTRIES = 8
_MAX_VECTOR_POINT_COUNT = 2000  # More points are rasterized, which keeps an SVG or PDF small.
_AXIS_MARGIN = 0.06
_UNLABELED_COLOR = "#69737e"  # For a plot without any clusters.
# A dot plot stacks its points from 0 to 1, and has its centers below them.
_DOT_PLOT_LIMITS = (-0.11, 1.04)
_DOT_PLOT_CENTER_HEIGHT = -0.05


class ScatterArtists:
    """Axes that are configured for one set of points, on which any labels and centers can be drawn.

    The axis limits also cover the encoded `visible_centers`. Each method returns the artists that it added.
    """

    def __init__(self, ax: Axes, scatter: ScatterData, visible_centers: FloatArray) -> None:
        self._ax = ax
        self._projection = scatter.projection
        self._positions, self._point_indices = scatter.compute_positions()
        visible_positions = np.vstack([self._positions, self._projection.project_points(visible_centers)])
        if isinstance(self._projection, MapProjection):
            self._bounds = draw_basemap(ax, self._projection, visible_positions)
        else:
            self._bounds = _configure_axes(ax, self._projection, visible_positions)

    def draw_points(self, labels: Labels, colors: list[str], unassigned_color: str = UNASSIGNED_COLOR) -> list[Artist]:
        """Draw the points, smaller and more transparent the more there are. Label -1 gets `unassigned_color`."""
        point_count = max(len(self._positions), 1)
        alpha = np.interp(np.log10(point_count), [2, 4.3], [0.9, 0.55])
        rgba = to_rgba_array([*colors, unassigned_color], alpha)
        collection = self._ax.scatter(
            self._positions[:, 0],
            self._positions[:, 1],
            s=np.clip(800 / point_count**0.55, 3.5, 110),
            c=rgba[labels[self._point_indices]],
            edgecolors="white",
            linewidths=0.4 if point_count <= 1000 else 0,
            rasterized=point_count > _MAX_VECTOR_POINT_COUNT,
        )
        return [collection]

    def draw_boundaries(self, centers: FloatArray, projection: Projection) -> list[Artist]:
        """Draw the boundaries between encoded `centers`, in the metric of `projection`."""
        polylines = list(projection.compute_boundaries(centers, self._bounds))
        collection = LineCollection(polylines, colors=MUTED_COLOR, linewidths=0.9, zorder=2)
        return [self._ax.add_collection(collection, autolim=False)]

    def draw_centers(self, centers: FloatArray, clusters: list[int]) -> list[Artist]:
        """Draw each encoded center with the number and the color of the corresponding item of `clusters`."""
        colors = get_cluster_colors(max(clusters, default=0) + 1)
        font_size = float(np.interp(len(clusters), [10, 50], [10, 6.5]))
        edge_width = 1.2 if len(clusters) <= 20 else 0.7
        positions = self._projection.project_points(centers)
        if self._projection.is_univariate:
            positions[:, 1] = _DOT_PLOT_CENTER_HEIGHT
        artists: list[Artist] = []
        for (x, y), cluster in zip(positions, clusters, strict=True):
            style = get_badge_style(colors[cluster], font_size, edgecolor=TEXT_COLOR, linewidth=edge_width)
            artists.append(
                self._ax.text(x, y, str(cluster), ha="center", va="center_baseline", zorder=4, in_layout=False, **style)
            )
        return artists

    def draw_center_shifts(self, previous_centers: FloatArray, centers: FloatArray) -> list[Artist]:
        """Draw a line from each previous center to the current one. A dot plot has no such lines."""
        if self._projection.is_univariate:
            return []
        segments = self._projection.project_points(np.stack([previous_centers, centers])).swapaxes(0, 1)
        collection = LineCollection(list(segments), colors=TEXT_COLOR, linewidths=1.3, zorder=3)
        return [self._ax.add_collection(collection, autolim=False)]


def draw_scatter(ax: Axes, scatter: ScatterData, title: str) -> None:
    """Draw the points, boundaries and centers. Without a `title`, the caption is omitted too."""
    k = len(scatter.centers)
    artists = ScatterArtists(ax, scatter, scatter.centers)
    artists.draw_points(scatter.labels, get_cluster_colors(k), UNASSIGNED_COLOR if k else _UNLABELED_COLOR)
    artists.draw_boundaries(scatter.centers, scatter.projection)
    artists.draw_centers(scatter.centers, list(range(k)))

    characters_per_line = max(30, int(16 * ax.bbox.width / ax.figure.dpi))
    caption_lines = format_scatter_caption(scatter).splitlines() if title else []
    caption = "\n".join(textwrap.fill(line, characters_per_line) for line in caption_lines)
    title = format_label(title, max(40, 2 * characters_per_line // 3))
    style_axes(ax, title, caption, spines=get_visible_spines(scatter.projection))


def get_visible_spines(projection: Projection) -> tuple[str, ...]:
    if isinstance(projection, MapProjection):
        return () if projection.is_global else ("left", "bottom", "right", "top")
    return ("bottom",) if projection.is_univariate else ("left", "bottom")


def format_scatter_caption(scatter: ScatterData, *, explain_markers: bool = True) -> str:
    """Return a line on what the plot shows, and a line on what it omits. Empty lines are dropped."""
    projection = scatter.projection
    k = len(scatter.centers)
    content = [projection.caption] if projection.caption else []
    if explain_markers and k:
        has_boundaries = projection.boundary_whitening is not None and k > 1
        content.append("Numbers mark the centers" + (", and lines the boundaries." if has_boundaries else "."))

    omissions = []
    if len(scatter.points) < scatter.total_row_count:
        omissions.append(f"A sample of {len(scatter.points):,} of the {scatter.total_row_count:,} rows.")
    if incomplete_count := int(np.isnan(scatter.points).any(axis=1).sum()):
        treatment = "Not drawn" if projection.axis_features else "Imputed"
        omissions.append(f"{treatment}: {format_count(incomplete_count, 'row')} with missing values.")
    return "\n".join(" ".join(sentences) for sentences in (content, omissions) if sentences)


def draw_legend(ax: Axes, cluster_names: list[str], *, outside: bool) -> None:
    """Draw a legend, unless there are so many clusters that only the numbered centers can identify them."""
    k = len(cluster_names)
    if k > (_MAX_OUTSIDE_LEGEND_ENTRIES if outside else _MAX_INSIDE_LEGEND_ENTRIES):
        return
    wraps_names = outside and k <= 9
    handles = [Line2D([], [], linestyle="", marker="o", markersize=9, color=color) for color in get_cluster_colors(k)]
    labels = []
    for cluster, name in enumerate(cluster_names):
        label = format_label(name, 28, max_lines=2) if wraps_names else format_label(name, 36)
        labels.append(f"{cluster}  " + label.replace("\n", "\n    "))
    if outside:
        ax.legend(
            handles,
            labels,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize=10,
            labelspacing=1 if wraps_names else 0.6,
            handletextpad=0.2,
            frameon=False,
        )
    else:
        ax.legend(handles, labels, loc="best", fontsize=8, handletextpad=0.2, framealpha=0.7)


def _configure_axes(ax: Axes, projection: Projection, positions: FloatArray) -> FloatArray:
    """Set the scales, ticks, titles and limits, and return the bounds as ((left, bottom), (right, top))."""
    bounds = np.empty((2, 2))
    for index, axis in enumerate((ax.xaxis, ax.yaxis)):
        value_range = np.quantile(positions[:, index], [0, 1]) if len(positions) else np.zeros(2)
        title = projection.axis_titles[index]
        if index < len(projection.axis_features):
            bounds[:, index] = _configure_column_axis(ax, axis, projection.axis_features[index], title, value_range)
            continue
        axis.set_ticks([])  # Principal component scores and stack heights have no meaningful unit.
        if projection.is_univariate:
            bounds[:, index] = _DOT_PLOT_LIMITS
            axis.set_label_text("Rows, stacked by value")
        else:
            bounds[:, index] = _pad_range(value_range)
            axis.set_label_text("\n".join(format_label(line, 70) for line in title.splitlines()))
    ax.set(xlim=bounds[:, 0], ylim=bounds[:, 1])
    return bounds


def _configure_column_axis(
    ax: Axes, axis: Axis, feature: NumericFeature, title: str, value_range: FloatArray
) -> FloatArray:
    """Configure an axis in a column's original units, and return its limits.

    If skew or outliers would crowd the other points, the axis is spaced like the encoded values.
    """
    encoded_range = encode_values(feature, value_range)
    has_long_tails = np.ptp(feature.scale_values(value_range)) > 1.5 * np.ptp(encoded_range)
    label = format_label(title, 48, max_lines=2)
    if feature.log_unit or has_long_tails:
        set_scale = ax.set_xscale if axis is ax.xaxis else ax.set_yscale
        set_scale("function", functions=(partial(encode_values, feature), partial(decode_values, feature)))
        axis.set_ticks(_compute_round_ticks(feature, encoded_range))
        limits = decode_values(feature, _pad_range(encoded_range))
        label += " (log scale)" if feature.log_unit else " (tails compressed)"
    else:
        limits = _pad_range(value_range)
        if feature.kind == "number":
            axis.set_major_locator(MaxNLocator(8, steps=TICK_STEPS))
    axis.set_label_text(label)

    if feature.kind == "date":
        locator = dates.AutoDateLocator(maxticks=7, minticks=3)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif feature.kind == "boolean":
        axis.set_ticks([0, 1], ["no", "yes"])
    else:
        axis.set_major_formatter(create_tick_formatter(np.abs(value_range).max()))
    return limits


def _pad_range(value_range: FloatArray) -> FloatArray:
    margin = _AXIS_MARGIN * np.ptp(value_range) or max(0.5, 1e-3 * abs(value_range[0]))
    return value_range + np.array([-margin, margin])


def _compute_round_ticks(feature: NumericFeature, encoded_range: FloatArray) -> list[float]:
    """Return the roundest value in each of seven intervals that are evenly spaced along a nonlinear axis."""
    encoded_edges = np.linspace(encoded_range[0] - np.ptp(encoded_range) / 100, encoded_range[1], 21)
    edges = decode_values(feature, encoded_edges)
    ticks = []
    for lower, upper in zip(edges[::3], edges[1::3] + np.diff(edges)[1::3] / 2, strict=True):
        if upper > lower:
            steps = 10.0 ** np.floor(np.log10(upper - lower)) * np.array([100, 10, 5, 2, 1])
            multiples = np.floor(upper / steps) * steps
            ticks.append(float(multiples[multiples >= lower][0]))
    return ticks
