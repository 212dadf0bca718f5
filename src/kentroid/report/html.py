"""HTML rendering: the report, the palette page, and the notebook representations of results."""

import base64
import io
from functools import cache, partial
from importlib.metadata import version

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from kentroid.core.formatting import escape_text, format_count, format_percent
from kentroid.core.types import FloatArray
from kentroid.report.colors import choose_text_color, format_hex_color, get_cluster_colors
from kentroid.report.palette_data import PaletteData
from kentroid.runtime.blas import limit_blas_threads

# A palette page needs neither Matplotlib nor the segmentation pipeline.
lazy from kentroid.model_selection.result import KSelection
lazy from kentroid.report.html_data import TextTable, build_report_data
lazy from kentroid.report.plots.criteria import draw_criterion
lazy from kentroid.report.plots.scatter import draw_scatter, format_scatter_caption
lazy from kentroid.report.plots.style import DrawFunction, FigureSize, draw_figure, serialize_figure
lazy from kentroid.report.redaction import redact_scatter, redact_segmentation
lazy from kentroid.report.scatter_data import build_static_scatter
lazy from kentroid.segmentation.result import SegmentationData

_MAX_CENTER_IMAGE_SIDE = 256


@limit_blas_threads()
def render_report(segmentation: SegmentationData, *, examples: bool = False, full_page: bool = True) -> str:
    """Return the report as a self-contained page, or its overview, cards and profiles as a notebook fragment.

    With `examples`, the report quotes documents and excluded columns, and shows the values of individual rows.
    """
    k = segmentation.k
    if examples:
        scatter = build_static_scatter(segmentation)
    else:
        segmentation = redact_segmentation(segmentation)
        scatter = redact_scatter(build_static_scatter(segmentation))
    scatter_size = (5.6, 4.2) if k <= 20 else (7, 6)
    center_images = segmentation.description.center_images
    return _render_template(
        "report.html" if full_page else "report_fragment.html",
        report=build_report_data(segmentation, examples=examples),
        colors=get_cluster_colors(k),
        scatter_url=_encode_plot_url(scatter_size, partial(draw_scatter, scatter=scatter, title="")),
        scatter_caption=format_scatter_caption(scatter),
        center_urls=[] if center_images is None else [_encode_center_url(image) for image in center_images],
        criterion_urls=_encode_criterion_urls(segmentation.choice, k) if full_page and segmentation.choice else {},
        version=version("kentroid"),
    )


def render_k_selection(selection: KSelection) -> str:
    """Return the recommended k and its criteria as a notebook fragment."""
    header, *rows = selection.format_score_rows()
    return _render_template(
        "k_selection.html",
        selection=selection,
        criterion_urls=_encode_criterion_urls(selection, selection.k),
        scores=TextTable(header=header, rows=rows),
    )


def render_palette(palette_data: PaletteData, *, full_page: bool) -> str:
    """Return a palette and its images as a self-contained page or a notebook fragment."""
    previews = palette_data.build_previews()
    preview_urls = {title: _encode_image_url(Image.fromarray(pixels)) for title, pixels in previews.items()}
    return _render_template("palette.html", palette=palette_data, preview_urls=preview_urls, full_page=full_page)


def _render_template(name: str, **context: object) -> str:
    return _get_environment().get_template(name).render(context)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("kentroid.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        choose_text_color=choose_text_color,
        escape_text=escape_text,
        format_count=format_count,
        format_hex_color=format_hex_color,
        format_percent=format_percent,
    )
    environment.globals.update(get_cluster_colors=get_cluster_colors, zip=zip)
    return environment


def _encode_criterion_urls(selection: KSelection, selected_k: int) -> dict[str, str]:
    draw = partial(draw_criterion, selection=selection, selected_k=selected_k)
    return {name: _encode_plot_url((4.8, 3.3), partial(draw, criterion=name)) for name in ("wcss", "silhouette")}


def _encode_plot_url(size: FigureSize, draw: DrawFunction) -> str:
    """Return a plot as an SVG data URL. In an <img> element, an SVG cannot run scripts or affect the page."""
    svg = serialize_figure(draw_figure(size, draw), "svg", for_browser=True)
    return _encode_data_url("image/svg+xml", svg)


def _encode_center_url(rgb: FloatArray) -> str:
    image = Image.fromarray((255 * rgb).round().astype(np.uint8))
    image.thumbnail((_MAX_CENTER_IMAGE_SIDE, _MAX_CENTER_IMAGE_SIDE))
    return _encode_image_url(image)


def _encode_image_url(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return _encode_data_url("image/png", buffer.getvalue())


def _encode_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
