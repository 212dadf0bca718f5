"""What all plots share: headless figures, fonts, titles, tick labels, and escaping of user-supplied text."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter

from kentroid.core.formatting import escape_text
from kentroid.report.colors import choose_text_color, get_cluster_colors

type FigureSize = tuple[float, float]  # Width and height in inches.
type DrawFunction = Callable[[Axes], None]

TEXT_COLOR = "#1b1f24"
MUTED_COLOR = "#505963"
GRID_COLOR = "#cfd5dc"
ACCENT_COLOR = "#b3261e"
SLIDE_WIDTH = 10.0
SLIDE_HEIGHT = 5.625
SLIDE_SIZE = (SLIDE_WIDTH, SLIDE_HEIGHT)
TICK_STEPS = (1, 2, 5, 10)

_FILE_DPI = 160
_NOTEBOOK_DPI = 100
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
_METADATA_WITHOUT_DATE = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
# For glyphs that Matplotlib's default font lacks. Only the installed ones are used.
_FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans CJK SC",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
    "Hiragino Sans",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Nirmala UI",
)


class NotebookFigure(Figure):
    """A figure that a notebook can display although it is not registered with pyplot."""

    def _repr_png_(self) -> bytes:
        return serialize_figure(self, "png", dpi=_NOTEBOOK_DPI)


def create_figure(size: FigureSize) -> Figure:
    """Return an empty figure that needs no display."""
    figure = NotebookFigure(size, facecolor="white", layout=ConstrainedLayoutEngine(w_pad=0.14, h_pad=0.12))
    FigureCanvasAgg(figure)
    return figure


@contextmanager
def use_style(overrides: dict[str, Any] | None = None) -> Iterator[None]:
    """Temporarily disable TeX, add the fallback fonts, fix the SVG ids, and apply the rcParams in `overrides`."""
    fonts = list(dict.fromkeys([*matplotlib.rcParams["font.family"], *_find_fallback_fonts()]))
    parameters: Any = {"font.family": fonts, "text.usetex": False, "text.parse_math": True, "svg.hashsalt": "kentroid"}
    with matplotlib.rc_context(parameters | (overrides or {})):
        yield


@cache
def _find_fallback_fonts() -> list[str]:
    installed_fonts = set(fontManager.get_font_names())
    return [name for name in _FALLBACK_FONTS if name in installed_fonts]


def draw_figure(size: FigureSize, draw: DrawFunction) -> Figure:
    """Call `draw` on the only axes of a new figure, and return the figure."""
    with use_style():
        figure = create_figure(size)
        draw(figure.subplots())
    return figure


def serialize_figure(figure: Figure, file_format: str, *, dpi: int = _FILE_DPI, for_browser: bool = False) -> bytes:
    """Return a PNG, SVG or PDF file. It has no timestamp, so repeated runs are byte-identical.

    With `for_browser`, an SVG keeps its text as text, which the browser renders in its own fonts.
    """
    buffer = io.BytesIO()
    with use_style({"svg.fonttype": "none" if for_browser else "path"}), warnings.catch_warnings():
        if for_browser:
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format=file_format, dpi=dpi, metadata=_METADATA_WITHOUT_DATE.get(file_format))
    return buffer.getvalue()


def format_label(text: str, max_width: int = 60, max_lines: int = 1) -> str:
    """Wrap and truncate `text` to `max_lines` lines of `max_width` characters, and escape mathtext's dollar signs."""
    text = escape_text(text)
    lines = textwrap.wrap(text, max_width) if max_lines > 1 else [text]
    if len(lines) > max_lines:
        lines[max_lines - 1 :] = [" ".join(lines[max_lines - 1 :])]
    lines = [line if len(line) <= max_width else line[: max_width - 1].rstrip(". ") + _ELLIPSIS for line in lines]
    return "\n".join(lines).replace("$", r"\$")


def format_distinct_labels(names: Sequence[str], max_width: int) -> list[str]:
    """Apply `format_label` to each name. Names that truncation would make equal are elided in the middle instead."""
    names_by_prefix: dict[str, list[str]] = {}
    for name in names:
        names_by_prefix.setdefault(name[: max_width - 1], []).append(name)
    head_length = max_width // 2
    tail_length = max_width - head_length - 1

    def elide_middle(name: str) -> str:
        similar_names = names_by_prefix[name[: max_width - 1]]
        if len(similar_names) == 1 or len(name) <= max_width:
            return name
        # The tail starts at least three characters before the first difference.
        tail_start = min(_get_common_prefix_length(similar_names) - 3, len(name) - tail_length)
        return name[:head_length] + _ELLIPSIS + name[tail_start:]

    return [format_label(elide_middle(name), max_width) for name in names]


def _get_common_prefix_length(names: list[str]) -> int:
    for index, characters in enumerate(zip(*names, strict=False)):
        if len(set(characters)) > 1:
            return index
    return min(map(len, names))


def style_axes(ax: Axes, title: str, caption: str = "", *, spines: Sequence[str] = ("left", "bottom")) -> None:
    """Add a title and a caption, and show only `spines`. User-supplied text must come from `format_label`."""
    title_padding = 10 + 13 * len(caption.splitlines())
    ax.set_title(title, loc="left", fontsize=13, fontweight="bold", color=TEXT_COLOR, pad=title_padding)
    ax.annotate(
        caption,
        xy=(0, 1),
        xytext=(0, 7),
        xycoords="axes fraction",
        textcoords="offset points",
        va="bottom",
        color=MUTED_COLOR,
        size=9.5,
        in_layout=False,
    )
    for side, spine in ax.spines.items():
        spine.set(visible=side in spines, color=GRID_COLOR)
    ax.tick_params(color=GRID_COLOR, labelcolor=MUTED_COLOR, labelsize=10)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set(color=TEXT_COLOR, fontsize=10.5)


def create_tick_formatter(max_magnitude: float) -> FuncFormatter:
    """Return a formatter that writes each value in full, without an axis offset or a shared exponent.

    An axis whose values could be years has no thousands separator.
    """
    separator = "," if max_magnitude > 2500 else ""

    def format_tick(value: float, _position: object) -> str:
        if 1e6 <= abs(value) < 1e15 and float(f"{value:.4g}") == value:
            exponent = int(math.log10(abs(value)) // 3)
            return f"{value / 1000**exponent:g}{'MBT'[exponent - 2]}"
        return f"{value:z{separator}.12g}"

    return FuncFormatter(format_tick)


def get_badge_style(color: str, font_size: float, **box_properties: object) -> dict[str, Any]:
    """Return the `Text` properties of a cluster number on a disk of its `color`."""
    box = {"boxstyle": "circle,pad=0.25", "facecolor": color, "edgecolor": "none"} | box_properties
    return {"bbox": box, "color": choose_text_color(color), "fontsize": font_size, "fontweight": "bold"}


def set_cluster_ticks(axis: Axis, positions: Sequence[float], clusters: Sequence[int], font_size: float) -> None:
    """Label `positions` with the numbers of `clusters`, each on its color."""
    colors = get_cluster_colors(max(clusters) + 1)
    axis.set_ticks(positions, [str(cluster) for cluster in clusters])
    axis.set_tick_params(length=0, pad=8)
    for label, cluster in zip(axis.get_ticklabels(), clusters, strict=True):
        label.set(**get_badge_style(colors[cluster], font_size, boxstyle="round,pad=0.22"))
