"""Voronoi edges in the plane and on the unit sphere."""

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.spatial import Delaunay

from kentroid.core.geometry import normalize_rows
from kentroid.core.types import FloatArray, IntArray

# Up to this count, all pairs are tested: Qhull needs four centers, and loses precision if one is far from the others.
_MAX_ALL_PAIRS_CENTER_COUNT = 64
_MIN_EDGE_LENGTH = 1e-12
_POINTS_PER_ARC = 256

# The sides of the unit square, as half-planes.
_SQUARE_ANCHORS = np.array([[0, 0], [0, 0], [1, 1], [1, 1]])
_SQUARE_NORMALS = np.vstack([-np.eye(2), np.eye(2)])


def compute_voronoi_edges(centers: ArrayLike, bounds: ArrayLike, whitening: ArrayLike | None = None) -> FloatArray:
    """Return the Voronoi edges of `centers`, clipped to `bounds`.

    Parameters
    ----------
    centers : array-like of shape (k, 2)
    bounds : array-like of shape (2, 2)
        The rectangle ((left, bottom), (right, top)).
    whitening : array-like of shape (2, d), optional
        The distance from p to q is the norm of `(p - q) @ whitening`, as with `KMeans.whitening_`.

    Returns
    -------
    ndarray of shape (edge_count, 2, 2)
        The two endpoints of each edge.
    """
    lower, upper = np.asarray(bounds, np.float64)
    extent = upper - lower
    # In the unit square, the offset and the scale of the data cost no precision.
    sites = np.unique((np.asarray(centers, np.float64) - lower) / extent, axis=0)
    transform = extent[:, None] * (np.eye(2) if whitening is None else np.asarray(whitening, np.float64))
    transform /= np.abs(transform).max() or 1
    edges = [
        _compute_cell_edges(sites, site_index, neighbors, transform)
        for site_index, neighbors in enumerate(_find_neighbors(sites, transform))
    ]
    return lower + np.concatenate(edges) * extent


def _find_neighbors(sites: FloatArray, transform: FloatArray) -> list[IntArray]:
    """Return, for each site, the indices of the sites with which it may share an edge."""
    if len(sites) <= _MAX_ALL_PAIRS_CENTER_COUNT:
        return [np.delete(np.arange(len(sites)), site_index) for site_index in range(len(sites))]
    eigenvectors, eigenvalues, _ = np.linalg.svd(transform @ transform.T)
    triangulation = Delaunay(sites @ (eigenvectors * np.sqrt(eigenvalues)), qhull_options="QJ")
    offsets, neighbors = triangulation.vertex_neighbor_vertices
    return np.split(neighbors, offsets[1:-1])


def _compute_cell_edges(sites: FloatArray, site_index: int, neighbors: IntArray, transform: FloatArray) -> FloatArray:
    """Return the edges that one cell shares with sites of higher index.

    Each edge is a bisector, clipped by all other half-planes of the cell (Cyrus-Beck line clipping).
    """
    # A half-plane contains the points p with (p - anchor) . normal <= 0.
    site = sites[site_index]
    bisector_normals = (sites[neighbors] - site) @ transform @ transform.T
    anchors = np.vstack([(sites[neighbors] + site) / 2, _SQUARE_ANCHORS])
    normals = np.vstack([bisector_normals, _SQUARE_NORMALS])
    bisectors = np.flatnonzero((neighbors > site_index) & bisector_normals.any(axis=1))
    directions = normals[bisectors, ::-1] * [1, -1] / np.hypot(*normals[bisectors].T)[:, None]

    # The point anchor + t * direction of a bisector is in a half-plane if t * slope <= slack.
    slopes = directions @ normals.T
    slopes[np.arange(len(bisectors)), bisectors] = 0
    slacks = ((anchors - anchors[bisectors, None]) * normals).sum(axis=2)
    with np.errstate(all="ignore"):
        starts = np.where(slopes < 0, slacks / slopes, -np.inf).max(axis=1)
        ends = np.where(slopes > 0, slacks / slopes, np.inf).min(axis=1)
    is_parallel_and_outside = ((slopes == 0) & (slacks < 0)).any(axis=1)
    is_edge = (ends - starts > _MIN_EDGE_LENGTH) & ~is_parallel_and_outside
    intervals = np.stack([starts[is_edge], ends[is_edge]], axis=1)
    return anchors[bisectors[is_edge], None] + intervals[:, :, None] * directions[is_edge, None]


def compute_spherical_voronoi_edges(centers: FloatArray) -> FloatArray:
    """Return the Voronoi edges of the unit vectors `centers`, as great-circle arcs of shape (arcs, points, 3)."""
    arcs = []
    for center_index, center in enumerate(centers[:-1]):
        normals = center - centers
        neighbors = center_index + 1 + np.flatnonzero(normals[center_index + 1 :].any(axis=1))
        # The bisector of two centers is the great circle u cos t + v sin t. Each third center excludes half of it.
        poles = normalize_rows(normals[neighbors])
        u_axes = normalize_rows(np.cross(poles, np.eye(3)[np.abs(poles).argmin(axis=1)]))
        v_axes = np.cross(poles, u_axes)
        for neighbor, u, v in zip(neighbors, u_axes, v_axes, strict=True):
            other_normals = np.delete(normals, [center_index, int(neighbor)], axis=0)
            start, end = _intersect_half_circles(np.sort(np.arctan2(other_normals @ v, other_normals @ u)))
            if start < end:
                angles = np.linspace(start, end, _POINTS_PER_ARC)[:, None]
                arcs.append(u * np.cos(angles) + v * np.sin(angles))
    return np.reshape(arcs, (-1, _POINTS_PER_ARC, 3))


def _intersect_half_circles(sorted_midpoints: FloatArray) -> tuple[float, float]:
    """Return the interval of angles within pi / 2 of all `sorted_midpoints`. It is empty if start >= end."""
    if not len(sorted_midpoints):
        return 0, 2 * np.pi
    gaps = np.diff(sorted_midpoints, append=sorted_midpoints[0] + 2 * np.pi)
    start = sorted_midpoints[np.argmax(gaps)] - np.pi / 2
    return start, start + gaps.max() - np.pi
