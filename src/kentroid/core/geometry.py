"""Metrics as embeddings in Euclidean space.

The cosine and haversine metrics embed rows as unit vectors. The chord between two unit vectors increases with their
angle, so the nearest center by chord is also the nearest by cosine or great-circle distance, and the optimal center on
the sphere is the normalized mean. The Mahalanobis metric embeds rows by a linear whitening transform.
"""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.core.settings import check_choice
from kentroid.core.types import FloatArray, Precision

MetricName = Literal["euclidean", "cosine", "haversine", "mahalanobis"]
METRICS = get_args(MetricName)
EARTH_RADIUS_KM = 6371.0088  # the mean radius


@dataclass(frozen=True, slots=True, eq=False)
class Geometry:
    """A metric and its embedding. "mahalanobis" is the identity until its `whitening` matrix has been learned."""

    name: str = "euclidean"
    whitening: FloatArray | None = None

    def __post_init__(self) -> None:
        check_choice("metric", self.name, METRICS)

    @property
    def is_spherical(self) -> bool:
        """Whether embedded rows and centers are unit vectors."""
        return self.name in ("cosine", "haversine")

    @property
    def is_identity(self) -> bool:
        """Whether `embed` leaves rows unchanged."""
        return self.whitening is None and not self.is_spherical

    @property
    def inertia_scale(self) -> float:
        """The factor that converts squared embedded distances to 1 - cosine, or to square kilometers."""
        return {"cosine": 0.5, "haversine": EARTH_RADIUS_KM**2}.get(self.name, 1.0)

    def get_precision(self, is_float32: bool) -> Precision:
        """Return the dtype of embedded rows, given whether the input is float32."""
        return np.float32 if is_float32 and self.name != "haversine" and self.whitening is None else np.float64

    def embed(self, points: Any) -> Any:
        """Embed the rows of a two-dimensional array or CSR matrix, without modifying it."""
        if self.name == "cosine":
            return normalize_rows(points)
        if self.name != "euclidean" and _is_sparse(points):
            raise InputError(
                Parameter("metric", self.name), " combines features, so it requires dense rows. Pass X.toarray()."
            )
        if self.name == "haversine":
            return _convert_to_cartesian(points)
        return points if self.whitening is None else points @ self.whitening

    def restore(self, centers: FloatArray) -> FloatArray:
        """Map embedded centers back to the input's features. Longitudes are in [-180, 180]."""
        if self.name == "haversine":
            x, y, z = centers.T
            return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))
        return centers if self.whitening is None else np.linalg.solve(self.whitening, centers.T).T.astype(np.float64)

    def convert_distances(self, distances: Any) -> Any:
        """Convert distances between embedded points to the metric's. Accepts NumPy, Dask, CuPy and PyTorch arrays."""
        if self.name == "cosine":
            return distances * distances / 2
        if self.name == "haversine":
            half_chords = (distances / 2).clip(0, 1)
            half_angles = half_chords.asin() if hasattr(half_chords, "asin") else np.arcsin(half_chords)
            return half_angles * (2 * EARTH_RADIUS_KM)
        return distances


EUCLIDEAN = Geometry()
COSINE = Geometry("cosine")


def normalize_rows(points: Any) -> Any:
    """Return each row divided by its Euclidean norm. All-zero rows stay zero, and non-finite values stay non-finite."""
    dtype = np.float32 if points.dtype == np.float32 else np.float64
    if _is_sparse(points):
        points = points.tocsr().astype(dtype, copy=True)
        points.sum_duplicates()
    else:
        points = np.asarray(points).astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        squared_norms = _compute_squared_norms(points)
        dtype_info = np.finfo(dtype)
        if not ((squared_norms > dtype_info.tiny / dtype_info.eps) & (squared_norms < np.inf)).all():
            # The squares may have overflowed or underflowed. Scaling a row by a power of two keeps its direction.
            max_magnitudes = abs(points).max(axis=1)
            exponents = np.frexp(max_magnitudes.toarray().ravel() if _is_sparse(points) else max_magnitudes)[1]
            points = _apply_by_row(np.ldexp, points, -exponents)
            squared_norms = _compute_squared_norms(points)
        is_normalizable = (squared_norms > 0) & (squared_norms < np.inf)
        return _apply_by_row(np.divide, points, np.sqrt(np.where(is_normalizable, squared_norms, 1)))


def check_coordinates(coordinates: Any) -> None:
    """Raise `InputError` unless the two columns are latitude and longitude in degrees. NaN is accepted."""
    if coordinates.shape[1] != 2:
        raise InputError(
            Parameter("metric", "haversine"),
            f" requires two columns, latitude and longitude in degrees, but the data has {coordinates.shape[1]}.",
        )
    latitudes, longitudes = coordinates.T
    for name, values, limit in (("Latitudes", latitudes, 90), ("Longitudes", longitudes, 360)):
        invalid_rows = np.flatnonzero((values < -limit) | (values > limit))
        if len(invalid_rows):
            row = invalid_rows[0]
            is_valid_if_swapped = not (abs(longitudes) > 90).any() and not (abs(latitudes) > 360).any()
            remedy = (
                "The two columns look swapped: put latitude first."
                if is_valid_if_swapped
                else "Correct or remove such rows."
            )
            raise InputError(
                f"{name} must be between {-limit} and {limit} degrees, but row {row:,} (counted from 0) has "
                f"{values[row]:g}. {remedy}"
            )


def _is_sparse(points: Any) -> bool:
    return hasattr(points, "tocsr")  # Avoids importing SciPy.


def _compute_squared_norms(points: Any) -> Any:
    if _is_sparse(points):
        squares = type(points)((points.data * points.data, points.indices, points.indptr), points.shape)
        return squares @ np.ones(points.shape[1], points.dtype)
    return np.einsum("ij,ij->i", points, points)


def _apply_by_row(operation: np.ufunc, points: Any, operands: Any) -> Any:
    """Return `operation(points[i], operands[i])` for each row. A sparse matrix is modified in place."""
    if _is_sparse(points):
        operation(points.data, np.repeat(operands, np.diff(points.indptr)), out=points.data)
        return points
    return operation(points, operands[:, None], order="C")


def _convert_to_cartesian(coordinates: Any) -> FloatArray:
    """Map latitude and longitude in degrees to points on the unit sphere."""
    coordinates = np.asarray(coordinates, np.float64)
    check_coordinates(coordinates)
    latitudes, longitudes = coordinates.T
    latitudes = np.radians(latitudes)
    longitudes = np.radians(longitudes - 360 * np.floor(longitudes / 360 + 0.5))
    axis_distances = np.cos(latitudes)
    axis_distances[abs(latitudes) == np.pi / 2] = 0  # A pole is the same point at every longitude.
    points = np.empty((len(coordinates), 3))
    points[:, 0] = axis_distances * np.cos(longitudes)
    points[:, 1] = axis_distances * np.sin(longitudes)
    points[:, 2] = np.sin(latitudes)
    return points
