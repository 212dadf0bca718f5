"""Equal-area map projections: Lambert azimuthal for a region, and Hammer for the whole world.

The azimuthal projection has no seam, so it also works across the antimeridian and at the poles.
"""

from dataclasses import dataclass

import numpy as np

from kentroid.core.geometry import Geometry, normalize_rows
from kentroid.core.types import FloatArray
from kentroid.projection.planar import Projection
from kentroid.projection.voronoi import compute_spherical_voronoi_edges

HAVERSINE = Geometry("haversine")

_MIN_REGION_COSINE = np.cos(np.radians(65))  # A region extends at most 65 degrees from its center.
_ANTIPODE_COSINE = -0.9  # The azimuthal projection is singular at the antipode of its center.
_MAX_BOUNDARY_CENTER_COUNT = 300  # More boundaries would hide the points.
_CENTRAL_MERIDIANS = np.array([0, 10, 150, 180, -150, -90, 90])  # In order of preference.
_SEAM_MARGIN_DEGREES = 10
_SEAM_FRACTION_TOLERANCE = 0.04


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class MapProjection(Projection):
    """A projection of unit vectors, with positions in Earth radii.

    `basis` has shape (3, 3). Its columns point east, north and up at the center of the map.
    """

    is_global: bool

    def project_points(self, encoded: FloatArray) -> FloatArray:
        rotated = normalize_rows(encoded.reshape(-1, 3)).reshape(encoded.shape) @ self.basis
        east, north, up = np.moveaxis(rotated, -1, 0)
        if self.is_global:
            return project_hammer(np.arcsin(north.clip(-1, 1)), np.arctan2(east, up))
        return rotated[..., :2] * np.sqrt(2 / (1 + up).clip(1e-12))[..., None]

    def project_polylines(self, polylines: FloatArray) -> FloatArray:
        """Project `polylines` of shape (..., points, 3), with NaN where one crosses the seam or nears the antipode."""
        positions = self.project_points(polylines)
        east, _, up = np.moveaxis(polylines @ self.basis, -1, 0)
        if self.is_global:
            crosses_seam = (east[..., 1:] * east[..., :-1] < 0) & (up[..., 1:] < 0)
            positions[..., 1:, :][crosses_seam] = np.nan
        else:
            positions[up < _ANTIPODE_COSINE] = np.nan
        return positions

    def compute_boundaries(self, centers: FloatArray, bounds: FloatArray) -> FloatArray:
        if self.boundary_whitening is None or not 2 <= len(centers) <= _MAX_BOUNDARY_CENTER_COUNT:
            return np.empty((0, 2, 2))
        return self.project_polylines(compute_spherical_voronoi_edges(normalize_rows(centers)))


def project_hammer(latitudes: FloatArray, longitudes: FloatArray) -> FloatArray:
    """Return the Hammer projection of coordinates in radians."""
    factor = np.sqrt(2 / (1 + np.cos(latitudes) * np.cos(longitudes / 2)))
    x = 2 * factor * np.cos(latitudes) * np.sin(longitudes / 2)
    y = factor * np.sin(latitudes)
    return np.stack([x, y], axis=-1)


def fit_map_projection(unit_vectors: FloatArray) -> MapProjection:
    """Return an azimuthal projection centered on `unit_vectors`, or a world map if they span too large a region."""
    center = _estimate_enclosing_center(unit_vectors)
    is_global = bool((unit_vectors @ center).min() <= _MIN_REGION_COSINE * np.linalg.norm(center))
    if is_global:
        latitude = 0.0
        longitude = _choose_central_meridian(HAVERSINE.restore(unit_vectors)[:, 1])
    else:
        latitude, longitude = HAVERSINE.restore(center[None])[0]
    up, east = HAVERSINE.embed(np.array([[latitude, longitude], [0, longitude + 90]]))
    return MapProjection(
        axis_titles=("", ""),
        axis_features=(),
        origin=np.zeros(3),
        basis=np.column_stack([east, np.cross(up, east), up]),
        boundary_whitening=np.eye(2),
        caption="An equal-area map.",
        is_global=is_global,
    )


def _estimate_enclosing_center(unit_vectors: FloatArray) -> FloatArray:
    """Approximate the center of the minimum enclosing ball, by Badoiu-Clarkson steps toward the farthest point."""
    center = unit_vectors.mean(axis=0)
    for step in range(2, 40):
        center += (unit_vectors[np.argmin(unit_vectors @ center)] - center) / step
    return center


def _choose_central_meridian(longitudes: FloatArray) -> float:
    """Return the first of `_CENTRAL_MERIDIANS` whose seam is near almost as few rows as any other's."""
    seam_fractions = [
        np.mean(np.abs((longitudes - meridian) % 360 - 180) < _SEAM_MARGIN_DEGREES) for meridian in _CENTRAL_MERIDIANS
    ]
    is_acceptable = np.less_equal(seam_fractions, min(seam_fractions) + _SEAM_FRACTION_TOLERANCE)
    return float(_CENTRAL_MERIDIANS[np.argmax(is_acceptable)])


def format_degrees(angle: float, hemispheres: str, decimals: int) -> str:
    """Format `angle` as in 20.6°S. `hemispheres` has the letters for positive and negative angles: "NS" or "EW"."""
    rounded = round(float(angle), decimals)
    hemisphere = hemispheres[rounded < 0] if rounded % 180 else ""
    return f"{abs(rounded):.{decimals}f}\N{DEGREE SIGN}{hemisphere}"
