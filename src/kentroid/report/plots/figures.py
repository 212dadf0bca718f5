"""Figure composition: one view on given axes or on its own figure, or all views of a result together."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kentroid.core.errors import InputError
from kentroid.core.formatting import format_count
from kentroid.core.settings import check_choice
from kentroid.core.types import FloatArray
from kentroid.model_selection.result import KSelection
from kentroid.report.heatmap import Heatmap, build_confusion_heatmap, build_correlation_heatmap
from kentroid.report.plots.charts import (
    MAX_STACKED_CLUSTER_COUNT,
    draw_center_images,
    draw_heatmap,
    draw_silhouettes,
    draw_sizes,
)
from kentroid.report.plots.criteria import draw_criterion
from kentroid.report.plots.style import (
    SLIDE_HEIGHT,
    SLIDE_SIZE,
    SLIDE_WIDTH,
    TEXT_COLOR,
    DrawFunction,
    FigureSize,
    create_figure,
    draw_figure,
    use_style,
)
from kentroid.report.views import CLUSTER_VIEWS, CRITERION_VIEWS, TABLE_VIEWS, UNAVAILABLE_VIEW_MESSAGES

# Plotting a `KSelection` needs neither Polars nor the segmentation pipeline.
lazy from kentroid.report.plots.scatter import draw_legend, draw_scatter
lazy from kentroid.report.profile_data import build_profile_heatmap, select_profile_columns
lazy from kentroid.report.scatter_data import build_static_scatter, build_unlabeled_scatter
lazy from kentroid.segmentation.inputs.detection import DetectedInput
lazy from kentroid.segmentation.result import SegmentationData

_OVERVIEW_WIDTH = 13.33  # Inches, for several views together.
_MIN_OVERVIEW_ROW_HEIGHT = 3.2
_MAX_PROFILE_ROW_COUNT = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class _Panel:
    """One view of a segmentation, with the size that it needs."""

    draw: DrawFunction
    standalone_size: FigureSize = SLIDE_SIZE
    width_ratio: float  # Relative to the other panels in its row of the overview.
    height: float  # Inches, in the overview.


def plot_segmentation(segmentation: SegmentationData, view: str | None, ax: Axes | None) -> Axes | Figure:
    """Plot one of `CLUSTER_VIEWS`, or all available views if `view` and `ax` are None."""
    panels = _build_panels(segmentation)
    if view is None and ax is None:
        return _plot_overview(panels, segmentation.k)
    view = view or "clusters"
    check_choice("view", view, CLUSTER_VIEWS)
    if view not in panels:
        raise InputError(UNAVAILABLE_VIEW_MESSAGES[view])
    panel = panels[view]
    is_standalone = ax is None
    has_legend = view == "clusters" or (is_standalone and view not in ("sizes", "centers") and segmentation.k <= 6)

    def draw_panel(target: Axes) -> None:
        panel.draw(target)
        if has_legend:
            draw_legend(target, segmentation.names, outside=is_standalone)

    return _plot_view(ax, panel.standalone_size, draw_panel)


def plot_k_selection(selection: KSelection, view: str | None, ax: Axes | None) -> Axes | Figure:
    """Plot one of `CRITERION_VIEWS`, or all of them if `view` and `ax` are None."""
    draw = partial(draw_criterion, selection=selection, selected_k=selection.k)
    if view is not None or ax is not None:
        view = view or "wcss"
        check_choice("view", view, CRITERION_VIEWS)
        return _plot_view(ax, SLIDE_SIZE, partial(draw, criterion=view))
    with use_style():
        figure = create_figure((_OVERVIEW_WIDTH, 6.6))
        axes_by_criterion = figure.subplot_mosaic(
            [["wcss", "silhouette", "calinski_harabasz"], ["wcss", "davies_bouldin", "gap"]], width_ratios=[2.3, 1, 1]
        )
        for criterion, criterion_ax in axes_by_criterion.items():
            draw(criterion_ax, criterion=criterion)
        recommendation = "No natural groups (k = 1)" if selection.k == 1 else f"Recommended: k = {selection.k}"
        title = f"{recommendation}, with {selection.confidence} confidence"
        figure.suptitle(title, x=0.012, ha="left", fontsize=17, fontweight="bold", color=TEXT_COLOR)
    return figure


def plot_inspection(
    detected_input: DetectedInput,
    correlated_columns: list[str],
    correlations: FloatArray,
    view: str | None,
    ax: Axes | None,
) -> Axes | Figure:
    """Plot one of `TABLE_VIEWS`, or both if `view` and `ax` are None and there are three or more numeric inputs."""
    check_choice("view", view or "points", TABLE_VIEWS)
    heatmap = build_correlation_heatmap(correlated_columns, correlations) if len(correlated_columns) > 1 else None
    if view == "correlations":
        if heatmap is None:
            raise InputError(UNAVAILABLE_VIEW_MESSAGES[view])
        return _plot_view(ax, (SLIDE_WIDTH, 7), partial(draw_heatmap, heatmap=heatmap))

    table = detected_input.column_roles.table
    title = f"{format_count(table.row_count, 'row')} in {table.name}"
    if heatmap and len(heatmap.row_labels) == 1:  # A single correlation needs no heat map.
        title += f", correlation {heatmap.cell_texts[0][0]}"
        heatmap = None
    draw_points = partial(draw_scatter, scatter=build_unlabeled_scatter(detected_input), title=title)
    if view is not None or ax is not None or heatmap is None:
        return _plot_view(ax, SLIDE_SIZE, draw_points)
    row_count = len(heatmap.row_labels)
    with use_style():
        figure = create_figure((_OVERVIEW_WIDTH + 0.2 * max(0, row_count - 6), 6 + 0.1 * row_count))
        left, right = figure.subfigures(1, 2, width_ratios=[1, 0.6 + 0.045 * row_count], squeeze=False).flat
        draw_points(left.subplots())
        draw_heatmap(right.subplots(), heatmap)
    return figure


def _plot_view(ax: Axes | None, size: FigureSize, draw: DrawFunction) -> Axes | Figure:
    """Draw on `ax` and return it, or return a new figure of `size` if `ax` is None."""
    if ax is None:
        return draw_figure(size, draw)
    with use_style():
        draw(ax)
    return ax


def _build_panels(segmentation: SegmentationData) -> dict[str, _Panel]:
    """Return the available views by name, in the order of the overview."""
    k = segmentation.k
    title = f"{format_count(k, 'cluster')} in {segmentation.source.name}"
    top_row_height = float(np.clip(1 + 0.17 * k, 5.2, 14))
    panels = {}
    panels["clusters"] = _Panel(
        # The sample takes a pass over the table, so it is built only if this view is drawn.
        draw=lambda ax: draw_scatter(ax, build_static_scatter(segmentation), title),
        width_ratio=2.0 if k <= 10 else 1.4,
        height=top_row_height,
    )
    panels["sizes"] = _Panel(
        draw=lambda ax: draw_sizes(
            ax, segmentation.names, segmentation.sizes, segmentation.shares, is_weighted=segmentation.model.is_weighted
        ),
        standalone_size=(SLIDE_WIDTH, _compute_figure_height(k)),
        width_ratio=1.0,
        height=top_row_height,
    )
    if profiles := build_profile_heatmap(segmentation, select_profile_columns(segmentation, _MAX_PROFILE_ROW_COUNT)):
        panels["profiles"] = _build_heatmap_panel(profiles, width_ratio=2.0)
    if (center_images := segmentation.description.center_images) is not None:
        panels["centers"] = _Panel(
            draw=partial(draw_center_images, images=center_images),
            width_ratio=2.0,
            height=float(np.clip(1 + 0.7 * k**0.5, _MIN_OVERVIEW_ROW_HEIGHT, 10)),
        )
    stacked_band_count = k if k <= MAX_STACKED_CLUSTER_COUNT else 0
    panels["silhouettes"] = _Panel(
        draw=lambda ax: draw_silhouettes(ax, segmentation.silhouette_samples, segmentation.silhouette),
        standalone_size=(_compute_figure_width(k), SLIDE_HEIGHT),
        width_ratio=1.0,
        height=max(_MIN_OVERVIEW_ROW_HEIGHT, 1.4 + 0.22 * stacked_band_count),
    )
    if segmentation.evaluation:
        panels["confusion"] = _build_heatmap_panel(build_confusion_heatmap(segmentation.evaluation), width_ratio=1.4)
    return panels


def _build_heatmap_panel(heatmap: Heatmap, *, width_ratio: float) -> _Panel:
    row_count, column_count = heatmap.intensities.shape
    return _Panel(
        draw=partial(draw_heatmap, heatmap=heatmap),
        standalone_size=(_compute_figure_width(column_count), _compute_figure_height(row_count)),
        width_ratio=width_ratio,
        height=max(min(_MIN_OVERVIEW_ROW_HEIGHT, 1.3 + 0.4 * row_count), 1.3 + 0.24 * row_count),
    )


def _compute_figure_width(column_count: int) -> float:
    return float(np.clip(3 + 0.22 * column_count, SLIDE_WIDTH, 24))


def _compute_figure_height(row_count: int) -> float:
    return float(np.clip(1.2 + 0.19 * row_count, SLIDE_HEIGHT, 20))


def _plot_overview(panels: dict[str, _Panel], k: int) -> Figure:
    rows = [[panels[view] for view in views] for views in _arrange_views(list(panels), k)]
    heights = [max(panel.height for panel in row) for row in rows]
    with use_style():
        figure = create_figure((_OVERVIEW_WIDTH, sum(heights)))
        subfigures = figure.subfigures(len(rows), height_ratios=heights, squeeze=False).flat
        for subfigure, row in zip(subfigures, rows, strict=True):
            width_ratios = [panel.width_ratio for panel in row]
            axes = subfigure.subplots(1, len(row), width_ratios=width_ratios, squeeze=False).flat
            for ax, panel in zip(axes, row, strict=True):
                panel.draw(ax)
    return figure


def _arrange_views(views: list[str], k: int) -> list[list[str]]:
    """Return the rows of the overview. The larger `k` is, the fewer views share a row below the first."""
    top_row = ["clusters", "sizes"]
    others = [view for view in views if view not in top_row and (k > 1 or view != "silhouettes")]
    if not others:
        return [top_row]
    is_stacked = k <= MAX_STACKED_CLUSTER_COUNT
    if k <= 4 or (k <= 8 and len(others) < 3) or (is_stacked and others == ["centers", "silhouettes"]):
        return [top_row, others]
    if is_stacked and len(others) == 3:
        return [top_row, others[:1], others[1:]]
    return [top_row, *([view] for view in others)]
