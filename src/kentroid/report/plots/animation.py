"""Lloyd's algorithm as an animated GIF."""

import io
from dataclasses import replace
from typing import cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba_array
from PIL import Image

from kentroid.report.animation_data import AnimationData, Frame, build_animation_data
from kentroid.report.colors import get_cluster_colors
from kentroid.report.plots.scatter import ScatterArtists, format_scatter_caption, get_visible_spines
from kentroid.report.plots.style import MUTED_COLOR, TEXT_COLOR, create_figure, style_axes, use_style
from kentroid.segmentation.result import SegmentationData

_FIGURE_SIZE = (9.6, 5.4)
_DPI = 100
_GIF_COLOR_COUNT = 256
_GRAY_LEVEL_COUNT = 24
_MAX_TINTS_PER_COLOR = 14


def render_animation(segmentation: SegmentationData) -> bytes:
    """Return a GIF of plain Lloyd iterations that ends on the result of `segmentation`."""
    animation = build_animation_data(segmentation)
    with use_style():
        renderer = _FrameRenderer(animation)
        images = [renderer.render_frame(frame) for frame in animation.frames]
    durations_ms = [frame.duration_ms for frame in animation.frames]
    return _encode_gif(images, durations_ms, get_cluster_colors(segmentation.k))


class _FrameRenderer:
    """Renders frames by blitting. The axes are drawn once, and the points only when their labels change."""

    def __init__(self, animation: AnimationData) -> None:
        scatter = animation.scatter
        self._matched_clusters = animation.matched_clusters
        self._colors = get_cluster_colors(len(animation.matched_clusters))
        self._result_projection = scatter.projection
        self._lloyd_projection = scatter.projection
        if scatter.projection.is_bivariate:  # The replay uses Euclidean distance, not the learned metric.
            self._lloyd_projection = replace(scatter.projection, boundary_whitening=np.eye(2))

        figure = create_figure(_FIGURE_SIZE)
        figure.set_dpi(_DPI)
        self._canvas = cast(FigureCanvasAgg, figure.canvas)
        self._ax = figure.subplots()
        all_centers = np.vstack([frame.centers for frame in animation.frames if frame.centers is not None])
        self._artists = ScatterArtists(self._ax, scatter, all_centers)
        # The whitespace reserves space for each frame's title and caption.
        style_axes(self._ax, " ", " \n ", spines=get_visible_spines(scatter.projection))
        if footnote := format_scatter_caption(scatter, explain_markers=False).replace("\n", " "):
            figure.supxlabel(footnote, x=0.985, ha="right", size=8, color=MUTED_COLOR)
        self._canvas.draw()
        self._axes_background = self._canvas.copy_from_bbox(figure.bbox)
        self._points_background = self._axes_background
        self._drawn_labels = np.empty(0, np.int32)

    def render_frame(self, frame: Frame) -> Image.Image:
        clusters = list(range(len(self._colors))) if frame.is_result else self._matched_clusters
        if frame.is_result or not np.array_equal(frame.labels, self._drawn_labels):
            self._canvas.restore_region(self._axes_background)
            self._blit_artists(self._artists.draw_points(frame.labels, [self._colors[index] for index in clusters]))
            self._points_background = self._canvas.copy_from_bbox(self._canvas.figure.bbox)
            self._drawn_labels = frame.labels
        self._canvas.restore_region(self._points_background)

        if frame.boundary_centers is not None:
            projection = self._result_projection if frame.is_result else self._lloyd_projection
            self._blit_artists(self._artists.draw_boundaries(frame.boundary_centers, projection))
        if frame.centers is not None:
            if frame.previous_centers is not None:
                self._blit_artists(self._artists.draw_center_shifts(frame.previous_centers, frame.centers))
            self._blit_artists(self._artists.draw_centers(frame.centers, clusters))
        self._blit_artists(_draw_heading(self._ax, frame))
        return Image.fromarray(np.asarray(self._canvas.buffer_rgba())).convert("RGB")

    def _blit_artists(self, artists: list[Artist]) -> None:
        for artist in artists:
            self._ax.draw_artist(artist)
            artist.remove()


def _draw_heading(ax: Axes, frame: Frame) -> list[Artist]:
    def draw_text(text: str, y_offset: int) -> Artist:
        return ax.annotate(text, (0, 1), (0, y_offset), xycoords="axes fraction", textcoords="offset points")

    title = draw_text(frame.title, 31)
    title.update({"size": 16, "weight": "bold", "color": TEXT_COLOR})
    caption = draw_text(frame.caption, 12)
    caption.update({"size": 11.5, "color": MUTED_COLOR})
    return [title, caption]


def _encode_gif(images: list[Image.Image], durations_ms: list[int], cluster_colors: list[str]) -> bytes:
    """Encode all frames with one palette, so that colors do not flicker and only changed pixels are stored."""
    palette = _build_gif_palette(cluster_colors)
    first_frame, *other_frames = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    buffer = io.BytesIO()
    first_frame.save(
        buffer, "GIF", save_all=True, append_images=other_frames, duration=durations_ms, loop=0, optimize=False
    )
    return buffer.getvalue()


def _build_gif_palette(cluster_colors: list[str]) -> Image.Image:
    """Return a palette of gray levels, and of the text and cluster colors blended with white."""
    base_colors = to_rgba_array([TEXT_COLOR, MUTED_COLOR, *dict.fromkeys(cluster_colors)])[:, :3]
    tint_count = min(_MAX_TINTS_PER_COLOR, (_GIF_COLOR_COUNT - _GRAY_LEVEL_COUNT) // len(base_colors))
    opacities = np.linspace(1, 0, tint_count, endpoint=False)[:, None, None]
    colors = np.vstack([np.linspace([1, 1, 1], 0, _GRAY_LEVEL_COUNT), *(1 + opacities * (base_colors - 1))])
    # Pillow's approximate lookup could map the white background to a near-white entry.
    min_channels = colors.min(axis=1)
    colors = colors[(min_channels < 0.94) | (min_channels == 1)]
    palette = Image.new("P", (1, 1))
    palette.putpalette((255 * colors).round().astype(np.uint8).tobytes())
    return palette
