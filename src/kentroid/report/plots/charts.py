"""Charts of cluster sizes, silhouettes, center images and heat maps."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize

from kentroid.core.formatting import format_percent
from kentroid.core.types import FloatArray, IntArray
from kentroid.report.colors import choose_text_color, format_hex_color, get_cluster_colors
from kentroid.report.heatmap import Heatmap, map_intensities_to_rgb
from kentroid.report.plots.style import (
    GRID_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    format_distinct_labels,
    format_label,
    get_badge_style,
    set_cluster_ticks,
    style_axes,
)

MAX_STACKED_CLUSTER_COUNT = 12  # The silhouette bands of more clusters are drawn side by side.

_MAX_STEPS_PER_BAND = 150
_MAX_HEATMAP_LABEL_WIDTH = 26
_MIN_CELL_FONT_SIZE = 5.5


def draw_sizes(ax: Axes, names: list[str], sizes: IntArray, fractions: FloatArray, *, is_weighted: bool) -> None:
    """Draw a bar for each cluster. Its name is above it if the axes are tall enough, and otherwise beside it."""
    k = len(names)
    width, height = _get_size_in_points(ax)
    font_size = _compute_row_font_size(ax, k)
    characters_per_line = int(width / (0.58 * font_size))
    has_names_above = height / k >= 24
    x_limit = fractions.max() * (1.5 if has_names_above else 5)
    bar_positions = np.arange(k) + (0.16 if has_names_above else 0.0)
    ax.barh(bar_positions, fractions, height=0.36 if has_names_above else 0.75, color=get_cluster_colors(k))

    for cluster, name in enumerate(names):
        text = f"{sizes[cluster]:,} ({format_percent(fractions[cluster])})"
        if has_names_above:
            label = format_label(name, characters_per_line)
            ax.text(0, cluster - 0.07, label, va="bottom", size=font_size, color=TEXT_COLOR, in_layout=False)
        else:
            remaining_characters = int((1.05 - fractions[cluster] / x_limit) * characters_per_line) - len(text)
            text += "   " + format_label(name, max(12, remaining_characters))
        ax.annotate(
            text,
            xy=(fractions[cluster], bar_positions[cluster]),
            xytext=(4, 0),
            textcoords="offset points",
            va="center",
            size=font_size,
            color=MUTED_COLOR if has_names_above else TEXT_COLOR,
            in_layout=False,
        )
    style_axes(ax, "Sizes", f"Row count, and percentage of the {'weight' if is_weighted else 'rows'}", spines=())
    ax.set(xticks=[], xlim=(0, x_limit), ylim=(max(k, 3) - 0.5, -0.6))
    set_cluster_ticks(ax.yaxis, list(bar_positions), range(k), font_size)


def draw_silhouettes(ax: Axes, values_by_cluster: list[FloatArray], mean_silhouette: float) -> None:
    """Draw a band of descending silhouette values for each cluster."""
    k = len(values_by_cluster)
    is_stacked = k <= MAX_STACKED_CLUSTER_COUNT
    counts = np.array([len(values) for values in values_by_cluster])
    # A constant is added to each proportional width, so that the band of a small cluster is visible.
    total_padding = 0.3 if k <= 5 else 2 if is_stacked else 10
    band_widths = counts / counts.sum() + total_padding / k
    band_starts = np.cumsum(band_widths) - band_widths
    for cluster, color in enumerate(get_cluster_colors(k)):
        if not counts[cluster]:
            continue
        step_count = min(counts[cluster], _MAX_STEPS_PER_BAND)
        quantiles = np.quantile(values_by_cluster[cluster], np.linspace(1, 0, step_count))
        edges = band_starts[cluster] + np.linspace(0, band_widths[cluster] - 0.1 * band_widths.mean(), step_count + 1)
        ax.stairs(
            quantiles,
            edges,
            orientation="horizontal" if is_stacked else "vertical",
            fill=True,
            color=color,
            linewidth=0,
        )
    draw_reference_line = ax.axvline if is_stacked else ax.axhline
    draw_reference_line(0, color=GRID_COLOR, linewidth=0.8)
    draw_reference_line(mean_silhouette, color=TEXT_COLOR, linewidth=1, linestyle="--")
    caption = f"Dashed: the mean, {mean_silhouette:.2f}"
    style_axes(ax, "Silhouettes", caption, spines=["bottom" if is_stacked else "left"])

    min_value = min(values.min(initial=0) for values in values_by_cluster)
    value_limits = (min(min_value - 0.03, -0.05), 1)
    band_limits = (-0.01, band_widths.sum())
    value_label = "0: on a boundary, 1: well inside"
    tick_positions = list(band_starts + 0.45 * band_widths)
    if is_stacked:
        ax.set(xlim=value_limits, ylim=band_limits[::-1], xlabel=value_label)
        set_cluster_ticks(ax.yaxis, tick_positions, range(k), _compute_row_font_size(ax, k))
    else:
        ax.set(xlim=band_limits, ylim=value_limits, ylabel=value_label)
        width, _ = _get_size_in_points(ax)
        set_cluster_ticks(ax.xaxis, tick_positions, range(k), _compute_column_font_size(width / k))


def draw_center_images(ax: Axes, images: FloatArray) -> None:
    """Draw `images` of shape (k, height, width, 3) in a grid, each below its cluster number."""
    k, image_height, image_width, _ = images.shape
    axes_width, axes_height = _get_size_in_points(ax)
    cell_width = image_width + 0.1 * max(image_width, image_height)
    cell_height = image_height + 0.3 * max(image_width, image_height)

    def compute_zoom(column_count: int) -> float:
        return min(axes_width / column_count / cell_width, axes_height / math.ceil(k / column_count) / cell_height)

    column_count = max(range(1, k + 1), key=compute_zoom)
    font_size = float(np.clip(axes_width / column_count / 8, 4, 10))
    for cluster, color in enumerate(get_cluster_colors(k)):
        row, column = divmod(cluster, column_count)
        left = column * cell_width
        top = row * cell_height
        ax.imshow(images[cluster], extent=(left, left + image_width, top + image_height, top), interpolation="nearest")
        ax.annotate(
            str(cluster),
            xy=(left + image_width / 2, top),
            xytext=(0, 0.9 * font_size),
            textcoords="offset points",
            ha="center",
            va="center_baseline",
            in_layout=False,
            **get_badge_style(color, font_size),
        )
    style_axes(ax, "Centers", "The mean image of each cluster", spines=())
    bottom = (k - 1) // column_count * cell_height + image_height
    ax.set(xlim=(0, column_count * cell_width), ylim=(bottom, image_height - cell_height))
    ax.set(xticks=[], yticks=[], anchor="NW")


def draw_heatmap(ax: Axes, heatmap: Heatmap) -> None:
    """Draw the cells with their values, or with a color bar if the values would be too small to read."""
    row_count, column_count = heatmap.intensities.shape
    width, height = _get_size_in_points(ax)
    colors = heatmap.cell_colors
    x_edges = np.arange(column_count + 1) - 0.5
    y_edges = np.arange(row_count + 1) - 0.5
    ax.pcolormesh(x_edges, y_edges, colors, edgecolors="white", linewidth=1)
    style_axes(ax, format_label(heatmap.title, 44), format_label(heatmap.caption, 100), spines=())
    ax.set_ylim(row_count - 0.5, -0.5)

    row_labels = format_distinct_labels(heatmap.row_labels, _MAX_HEATMAP_LABEL_WIDTH)
    ax.set_yticks(range(row_count), row_labels, size=_compute_row_font_size(ax, row_count), color=TEXT_COLOR)
    ax.tick_params(length=0)
    cell_width = (1.15 * width - 6 * max(map(len, row_labels))) / column_count  # What the row labels leave.
    _set_column_ticks(ax, heatmap.column_labels, cell_width)

    max_text_length = max(len(text) for texts in heatmap.cell_texts for text in texts)
    font_size = min(10.5, cell_width / (0.66 * max_text_length + 0.5), 0.7 * height / row_count)
    if font_size < _MIN_CELL_FONT_SIZE:
        _draw_colorbar(ax, heatmap.colorbar_labels, height)
        return
    for row, column in np.ndindex(row_count, column_count):
        text = heatmap.cell_texts[row][column]
        text_color = choose_text_color(format_hex_color(colors[row, column]))
        ax.text(column, row, text, ha="center", va="center", size=font_size, color=text_color, in_layout=False)


def _set_column_ticks(ax: Axes, column_labels: list[str] | list[int], cell_width: float) -> None:
    positions = range(len(column_labels))
    if isinstance(column_labels[0], int):
        set_cluster_ticks(ax.xaxis, positions, column_labels, _compute_column_font_size(cell_width))
        return
    labels = format_distinct_labels(column_labels, _MAX_HEATMAP_LABEL_WIDTH)
    properties: dict[str, Any] = {"size": min(10, cell_width / 1.8), "color": TEXT_COLOR}
    if 6.2 * max(map(len, labels)) >= cell_width:
        properties |= {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(positions, labels, **properties)


def _draw_colorbar(ax: Axes, labels: dict[int, str], axes_height: float) -> None:
    min_intensity = min(labels)
    colormap = ListedColormap(map_intensities_to_rgb(np.linspace(min_intensity, 1, 101)))
    mappable = ScalarMappable(Normalize(min_intensity, 1), colormap)
    colorbar = ax.figure.colorbar(mappable, ax=ax, fraction=0.03, pad=0.015, shrink=min(0.7, 150 / axes_height))
    colorbar.set_ticks(list(labels), labels=list(labels.values()), size=9, color=MUTED_COLOR)
    colorbar.outline.set_visible(False)


def _get_size_in_points(ax: Axes) -> FloatArray:
    """Return the width and height of `ax` in points. The layout engine will still change them slightly."""
    return np.array(ax.bbox.size) * 72 / ax.figure.dpi


def _compute_row_font_size(ax: Axes, row_count: int) -> float:
    _, height = _get_size_in_points(ax)
    return float(np.clip(0.62 * height / row_count, 3, 10))


def _compute_column_font_size(column_width: float) -> float:
    return float(np.clip(column_width / 2.1, 3, 10))
