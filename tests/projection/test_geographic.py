import numpy as np
import pytest

from kentroid.projection.geographic import HAVERSINE, fit_map_projection, format_degrees

REGION = np.array([[-10.0, 170], [-30, -165], [5, -175]])
WORLD = np.array([[50.0, 0], [-30, 140], [40, -100], [-35, -60]])


@pytest.mark.parametrize(("coordinates", "is_global"), [(REGION, False), (WORLD, True)])
def test_map_projection_preserves_area(coordinates, is_global):
    projection = fit_map_projection(HAVERSINE.embed(coordinates))
    assert projection.is_global == is_global
    step = 1e-4
    for corner in coordinates:
        origin, north, east = projection.project_points(HAVERSINE.embed(corner + step * np.eye(3, 2, -1)))
        expected_area = np.radians(step) ** 2 * np.cos(np.radians(corner[0]))
        assert np.linalg.det([east - origin, north - origin]) / expected_area == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize(
    ("angle", "hemispheres", "expected"),
    [(-20.64, "NS", "20.6°S"), (9.1, "EW", "9.1°E"), (-0.01, "NS", "0.0°"), (-180, "EW", "180.0°")],
)
def test_format_degrees_names_the_hemisphere_unless_on_its_boundary(angle, hemispheres, expected):
    assert format_degrees(angle, hemispheres, 1) == expected
