"""The figure of a color palette: a bar of its colors, and the image before and after quantization."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kentroid.core.settings import check_choice
from kentroid.report.colors import choose_text_color
from kentroid.report.palette_data import PaletteData
from kentroid.report.plots.style import (
    GRID_COLOR,
    MUTED_COLOR,
    SLIDE_SIZE,
    SLIDE_WIDTH,
    create_figure,
    format_label,
    style_axes,
    use_style,
)
from kentroid.report.views import PALETTE_VIEWS

# The fractions of the bar that a color needs for a horizontal label and for a vertical one.
_MIN_HORIZONTAL_LABEL_FRACTION = 0.068
_MIN_VERTICAL_LABEL_FRACTION = 0.0175


def plot_palette(palette_data: PaletteData, view: str | None) -> Figure:
    """Plot the colors above the original and the recolored image, or only the colors if `view` is "colours"."""
    with use_style():
        if view is None:
            previews = palette_data.build_previews()
            figure = create_figure(SLIDE_SIZE)
            mosaic: Any = [["bar", "bar"], list(previews)]
            axes = figure.subplot_mosaic(mosaic, height_ratios=[1, 5])
        else:
            check_choice("view", view, PALETTE_VIEWS)
            previews = {}
            figure = create_figure((SLIDE_WIDTH, 2))
            axes = figure.subplot_mosaic([["bar"]])
        _draw_color_bar(axes["bar"], palette_data)
        for title, pixels in previews.items():
            axes[title].imshow(pixels, interpolation="nearest")
            axes[title].set_xlabel(title, color=MUTED_COLOR)
        for ax in axes.values():
            ax.set(xticks=[], yticks=[])
            ax.spines[:].set(visible=True, color=GRID_COLOR)
    return figure


def _draw_color_bar(ax: Axes, palette_data: PaletteData) -> None:
    style_axes(ax, format_label(palette_data.title, 80), format_label(palette_data.caption, 140))
    fractions = palette_data.fractions
    starts = np.cumsum(fractions) - fractions
    ax.barh(0, fractions, height=1, left=starts, color=palette_data.hex_codes, linewidth=0)
    ax.set(xlim=(0, 1), ylim=(-0.5, 0.5))
    for index, hex_code in enumerate(palette_data.hex_codes):
        x = starts[index] + fractions[index] / 2
        style: dict[str, Any] = {"color": choose_text_color(hex_code), "ha": "center", "va": "center"}
        if fractions[index] >= _MIN_HORIZONTAL_LABEL_FRACTION:
            ax.text(x, 0, f"{hex_code}\n{palette_data.percentages[index]}", size=9, **style)
        elif fractions[index] >= _MIN_VERTICAL_LABEL_FRACTION:
            ax.text(x, 0, hex_code, size=8, rotation=90, **style)
