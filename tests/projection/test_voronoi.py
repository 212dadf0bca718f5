import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from kentroid.core.geometry import normalize_rows
from kentroid.projection.voronoi import compute_spherical_voronoi_edges, compute_voronoi_edges

RNG = np.random.default_rng(0)
UNIT_SQUARE = np.array([[0.0, 0], [1, 1]])
CENTERS_BY_LAYOUT = {
    "two": RNG.random((2, 2)),
    "scattered": RNG.random((30, 2)),
    "many": RNG.random((150, 2)),
    "many collinear": np.linspace([0.1, 0.2], [0.9, 0.7], 70),
    "collinear": np.linspace([0.1, 0.5], [0.9, 0.5], 5),
    "grid": np.mgrid[0.2:0.8:3j, 0.2:0.8:3j].reshape(2, -1).T,
    "duplicated": np.tile(RNG.random((3, 2)), (2, 1)),
    "nearly coincident": 0.5 + 1e-4 * RNG.random((5, 2)),
    "outside": RNG.uniform(-1, 2, (12, 2)),
}


def compute_orientation(origin, first, second):
    """Return the cross product of the vectors from `origin` to `first` and to `second`."""
    u = first - origin
    v = second - origin
    return u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0]


def separates_points(line_start, line_end, first, second):
    return compute_orientation(line_start, line_end, first) * compute_orientation(line_start, line_end, second) < 0


@pytest.mark.parametrize("whitening", [np.eye(2), np.array([[3, 1], [-0.5, 0.4]]), np.array([[1, 0, 2], [0, 1, 1]])])
@pytest.mark.parametrize("layout", CENTERS_BY_LAYOUT)
def test_segment_crosses_an_edge_exactly_when_its_nearest_center_changes(layout, whitening):
    centers = CENTERS_BY_LAYOUT[layout]
    edges = compute_voronoi_edges(centers, UNIT_SQUARE, whitening)
    rng = np.random.default_rng(1)
    starts = rng.random((3000, 2))
    ends = np.clip(starts + rng.normal(0, 0.05, starts.shape), 1e-6, 1 - 1e-6)
    start_labels = cdist(starts @ whitening, centers @ whitening).argmin(axis=1)
    end_labels = cdist(ends @ whitening, centers @ whitening).argmin(axis=1)

    segment_endpoints = (starts[:, None], ends[:, None])
    edge_endpoints = (edges[:, 0], edges[:, 1])
    intersects = separates_points(*segment_endpoints, *edge_endpoints)
    intersects &= separates_points(*edge_endpoints, *segment_endpoints)
    assert (intersects.any(axis=1) == (start_labels != end_labels)).all()
    assert (np.abs(edges - 0.5) <= 0.5 + 1e-9).all()


def test_edges_are_invariant_to_scale_and_offset():
    scale = np.array([1e-6, 1e9])
    offset = np.array([1, 1e12])
    centers = CENTERS_BY_LAYOUT["scattered"]
    edges = compute_voronoi_edges(centers * scale + offset, UNIT_SQUARE * scale + offset, np.diag(1 / scale))
    assert_allclose((edges - offset) / scale, compute_voronoi_edges(centers, UNIT_SQUARE), atol=1e-6)


def test_single_distinct_center_has_no_edges():
    assert compute_voronoi_edges([[0.5, 0.5]] * 2, UNIT_SQUARE).shape == (0, 2, 2)


@pytest.mark.parametrize("k", [2, 3, 12])
def test_spherical_edges_are_equidistant_from_the_two_nearest_centers(k):
    centers = normalize_rows(np.random.default_rng(k).normal(size=(k, 3)))
    arcs = compute_spherical_voronoi_edges(centers)
    cosines = np.sort(arcs @ centers.T)
    assert_allclose(cosines[..., -1], cosines[..., -2], atol=1e-9)
    assert len(arcs) == max(1, 3 * k - 6)  # By Euler's formula.
