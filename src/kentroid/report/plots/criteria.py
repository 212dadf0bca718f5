"""Curves of the model selection criteria against k."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from kentroid.model_selection.result import KSelection
from kentroid.report.plots.style import (
    ACCENT_COLOR,
    GRID_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    TICK_STEPS,
    create_tick_formatter,
    style_axes,
)

_TITLES_AND_CAPTIONS = {
    "wcss": ("Within-cluster sum of squares (WCSS)", "It decreases with every k; look for where it levels off"),
    "silhouette": ("Silhouette", "Higher is better"),
    "calinski_harabasz": ("Calinski-Harabasz", "Higher is better"),
    "davies_bouldin": ("Davies-Bouldin", "Lower is better"),
    "gap": ("Gap statistic", "Higher is better"),
}
_MAX_MARKER_COUNT = 40
# If the largest WCSS exceeds that of the selected k by this factor, a linear axis would flatten the elbow.
_LOG_SCALE_RATIO = 40


def draw_criterion(ax: Axes, selection: KSelection, criterion: str, selected_k: int) -> None:
    """Draw `criterion`, which is one of `CRITERION_VIEWS`, against k, and mark `selected_k`."""
    candidates = [scores.k for scores in selection.scores]
    defined_scores = [scores for scores in selection.scores if getattr(scores, criterion) is not None]
    values_by_k = {scores.k: getattr(scores, criterion) for scores in defined_scores}
    values = list(values_by_k.values())
    is_wcss = criterion == "wcss"

    marker_size = 0 if len(candidates) > _MAX_MARKER_COUNT else 5 if is_wcss else 4
    ax.plot(list(values_by_k), values, "o-", color=MUTED_COLOR, linewidth=1.6, markersize=marker_size)
    if criterion == "gap":
        errors = np.array([scores.gap_error or 0 for scores in defined_scores])
        ax.fill_between(list(values_by_k), values - errors, values + errors, color=GRID_COLOR, linewidth=0)
    if not values:
        ax.text(0.5, 0.5, "not defined here", transform=ax.transAxes, ha="center", color=MUTED_COLOR)
    ax.axvline(selected_k, color=ACCENT_COLOR, linewidth=1, linestyle=":")
    label = f"chosen: k = {selected_k}"
    _draw_markers(ax, values_by_k, [selected_k], label=label, color=ACCENT_COLOR, markersize=11 if is_wcss else 8)
    if is_wcss:
        _draw_alternatives(ax, values_by_k, selection, selected_k)

    is_log_scale = is_wcss and min(values) > 0 and max(values) > _LOG_SCALE_RATIO * values_by_k.get(selected_k, np.inf)
    if is_log_scale:
        ax.set_yscale("log")
        ax.minorticks_off()
    else:
        ax.yaxis.set_major_locator(MaxNLocator(6 if is_wcss else 4, steps=TICK_STEPS))
    ax.yaxis.set_major_formatter(create_tick_formatter(max(map(abs, values), default=0)))
    ax.xaxis.set_major_locator(MaxNLocator(14 if is_wcss else 6, integer=True, steps=TICK_STEPS, min_n_ticks=1))
    x_margin = max(0.5, 0.02 * max(candidates))
    ax.set_xlim(min(candidates) - x_margin, max(candidates) + x_margin)
    ax.margins(y=0.1)
    ax.grid(axis="y", color=GRID_COLOR, linewidth=0.5)
    title, caption = _TITLES_AND_CAPTIONS[criterion]
    style_axes(ax, title, caption, spines=["bottom"])
    ax.set_xlabel("Number of clusters, k" if is_wcss else "k")
    if is_wcss:
        ax.set(ylabel="log scale" if is_log_scale else "", ylim=(None if is_log_scale else 0, None))
        ax.legend(loc="upper right", fontsize=10, labelspacing=0.9, borderpad=0.7, edgecolor="none", framealpha=0.9)


def _draw_alternatives(ax: Axes, values_by_k: dict[int, float], selection: KSelection, selected_k: int) -> None:
    """Mark the other reasonable values of k, and the elbow."""
    alternatives = [k for k in selection.alternatives if k != selected_k]
    _draw_markers(
        ax,
        values_by_k,
        alternatives,
        label=f"also reasonable: {', '.join(map(str, alternatives))}",
        markeredgecolor=ACCENT_COLOR,
        markerfacecolor="white",
        markersize=9,
    )
    _draw_markers(
        ax,
        values_by_k,
        [selection.elbow],
        label=f"elbow: {selection.elbow}",
        marker="s",
        markeredgecolor=TEXT_COLOR,
        markerfacecolor="none",
        markersize=15,
    )


def _draw_markers(
    ax: Axes, values_by_k: dict[int, float], candidates: list[int], marker: str = "o", **properties: Any
) -> None:
    """Mark those `candidates` that are on the curve."""
    if marked := [k for k in candidates if k in values_by_k]:
        ax.plot(marked, [values_by_k[k] for k in marked], marker=marker, linestyle="", clip_on=False, **properties)
