"""The background of a map: coastlines, graticule and scale bar."""

from functools import cache
from importlib.resources import files

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from kentroid.core.geometry import EARTH_RADIUS_KM
from kentroid.core.types import FloatArray
from kentroid.projection.geographic import HAVERSINE, MapProjection, format_degrees, project_hammer
from kentroid.report.plots.style import GRID_COLOR, MUTED_COLOR, TICK_STEPS

_COASTLINE_COLOR = "#8796a5"
_REGION_ASPECT_RATIO = 1.4
_COASTLINE_GRID_SIZE = 700  # Cells across the map. Finer detail would be invisible, and would enlarge a report.
_COASTLINE_MARGIN = 0.01  # Earth radii. It exceeds the longest coastline segment, so lines reach the frame.
_MIN_COASTLINE_WIDTH_KM = 25  # The coastlines are accurate to about 1 km.
_POINTS_PER_GRATICULE_LINE = 600
_LATITUDE_AXIS = 0


def draw_basemap(ax: Axes, projection: MapProjection, positions: FloatArray) -> FloatArray:
    """Draw a map that contains `positions`, and return its bounds as ((left, bottom), (right, top))."""
    if projection.is_global:
        outline = project_hammer(np.linspace(-np.pi / 2, np.pi / 2, 90), np.array(np.pi))
        ax.plot(*np.vstack([outline, -outline]).T, color=GRID_COLOR, linewidth=1, zorder=0)
        bounds = 1.02 * np.array([-outline.max(axis=0), outline.max(axis=0)])
    else:
        bounds = _compute_region_bounds(positions)
        _draw_scale_bar(ax, bounds)
    _draw_graticule(ax, projection, bounds)
    if np.ptp(bounds[:, 0]) * EARTH_RADIUS_KM >= _MIN_COASTLINE_WIDTH_KM:
        coastlines = _project_coastlines(projection, bounds)
        ax.plot(*coastlines.T, color=_COASTLINE_COLOR, linewidth=0.55, zorder=0.5, gid="coastlines")
    ax.set(xlim=bounds[:, 0], ylim=bounds[:, 1], xticks=[], yticks=[], aspect="equal", anchor="NW")
    return bounds


@cache
def load_coastlines() -> FloatArray:
    """Return the latitude and longitude of all coastline vertices, with a row of NaN after each line.

    The data is derived from Natural Earth, which is in the public domain. See report/data/README.md.
    """
    with (files("kentroid.report") / "data" / "coastlines.npz").open("rb") as file, np.load(file) as arrays:
        vertices = np.cumsum(arrays["deltas"], axis=0) * arrays["resolution_degrees"]
        return np.insert(vertices, np.cumsum(arrays["vertex_counts"]), np.nan, axis=0)


def _compute_region_bounds(positions: FloatArray) -> FloatArray:
    lower = positions.min(axis=0)
    upper = positions.max(axis=0)
    shape = np.array([_REGION_ASPECT_RATIO, 1])
    half_size = max(0.58 * ((upper - lower) / shape).max(), 1e-5) * shape
    return (lower + upper) / 2 + np.array([-half_size, half_size])


def _project_coastlines(projection: MapProjection, bounds: FloatArray) -> FloatArray:
    """Return the coastlines near `bounds`, without consecutive vertices in one grid cell."""
    positions = projection.project_polylines(HAVERSINE.embed(load_coastlines()))
    cells = np.floor(positions * _COASTLINE_GRID_SIZE / np.ptp(bounds[:, 0]))
    positions = positions[np.r_[True, (cells[1:] != cells[:-1]).any(axis=1)]]
    is_near = _is_inside(positions, bounds + np.array([[-_COASTLINE_MARGIN], [_COASTLINE_MARGIN]]))
    return _select_segments(positions, is_near[1:] & is_near[:-1])


def _select_segments(vertices: FloatArray, is_selected: NDArray[np.bool_]) -> FloatArray:
    """Return a polyline with only the selected segments between consecutive `vertices`, and NaN at each break."""
    starts_segment = np.r_[is_selected, False]
    is_used = starts_segment | np.r_[False, is_selected]
    line_ends = np.flatnonzero(~starts_segment[is_used])
    return np.insert(vertices[is_used], line_ends + 1, np.nan, axis=0)


def _is_inside(positions: FloatArray, bounds: FloatArray) -> NDArray[np.bool_]:
    return ((positions >= bounds[0]) & (positions <= bounds[1])).all(axis=-1)


def _draw_graticule(ax: Axes, projection: MapProjection, bounds: FloatArray) -> None:
    """Draw parallels and meridians. On a regional map, label each where it enters the frame."""
    coordinates = _sample_visible_coordinates(projection, bounds)
    for axis in range(2):
        first, last = coordinates[[0, -1], axis]
        step = np.diff(MaxNLocator(10, steps=TICK_STEPS).tick_values(first, last))[0]
        if step > (10 if projection.is_global else 20):
            step = 30
        decimals = max(0, -int(np.floor(np.log10(step) + 1e-6)))
        for angle in np.arange(np.ceil(first / step), last / step) * step:
            line = coordinates.copy()
            line[:, axis] = angle
            line[:, 1] = (line[:, 1] + 180) % 360 - 180
            positions = projection.project_polylines(HAVERSINE.embed(line.clip([-90, -180], [90, 180])))
            ax.plot(*positions.T, color=GRID_COLOR, linewidth=0.45, zorder=0)
            if not projection.is_global:
                text = format_degrees(line[0, axis], "NS" if axis == _LATITUDE_AXIS else "EW", decimals)
                _label_graticule_line(ax, text, positions, bounds, axis)


def _sample_visible_coordinates(projection: MapProjection, bounds: FloatArray) -> FloatArray:
    """Return a column of evenly spaced latitudes and one of longitudes, whose ranges cover `bounds`."""
    latitude, longitude = HAVERSINE.restore(projection.basis.T[2:])[0]
    radius = 1.5 * np.degrees(np.abs(bounds).max())
    latitudes = np.linspace(max(latitude - radius, -90), min(latitude + radius, 90), _POINTS_PER_GRATICULE_LINE)
    longitude_radius = min(180, radius / max(np.cos(np.radians(np.abs(latitudes).max())), 1e-9))
    longitudes = np.linspace(longitude - longitude_radius, longitude + longitude_radius, _POINTS_PER_GRATICULE_LINE)
    return np.column_stack([latitudes, longitudes])


def _label_graticule_line(ax: Axes, text: str, positions: FloatArray, bounds: FloatArray, axis: int) -> None:
    """Label a parallel at its leftmost visible point, or a meridian at its lowest."""
    visible_positions = positions[_is_inside(positions, bounds)]
    if len(visible_positions) < 10:
        return
    anchor = visible_positions[np.argmin(visible_positions[:, axis])]
    x_fraction, y_fraction = (anchor - bounds[0]) / (bounds[1] - bounds[0])
    is_clipped = x_fraction > 0.92 or y_fraction > 0.96
    overlaps_meridian_labels = axis == _LATITUDE_AXIS and y_fraction < 0.06
    if is_clipped or overlaps_meridian_labels:
        return
    ax.annotate(
        text,
        xy=anchor,
        xytext=(2, 2),
        textcoords="offset points",
        size=7.5,
        color=MUTED_COLOR,
        clip_on=True,
        zorder=0.6,
        in_layout=False,
    )


def _draw_scale_bar(ax: Axes, bounds: FloatArray) -> None:
    width, height = bounds[1] - bounds[0]
    right, top = bounds[1]
    length_km = MaxNLocator(8, steps=TICK_STEPS).tick_values(0, width * EARTH_RADIUS_KM)[1]
    x = right - 0.03 * width - np.array([length_km / EARTH_RADIUS_KM, 0])
    y = top - 0.07 * height
    ax.plot(x, [y, y], color=MUTED_COLOR, linewidth=1.5, marker="|", zorder=3)
    ax.text(x.mean(), y + 0.012 * height, f"{length_km:,g} km", ha="center", va="bottom", size=8.5, color=MUTED_COLOR)
