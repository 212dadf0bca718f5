import numpy as np
import polars as pl
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from support.plotting import create_axes, get_texts

from kentroid import segment
from kentroid.report.colors import get_cluster_colors


def make_correlated_table(row_count=400):
    """Return three elongated groups, in a skewed column and a column with one outlier."""
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=row_count)
    latent = rng.normal(size=row_count)
    x = np.exp(groups + latent + rng.normal(0, 0.3, row_count))
    y = 50 + 8 * latent - 9 * groups
    y[0] = 900
    return pl.DataFrame({"x": x, "y": y})


@pytest.mark.parametrize("columns", [["x", "y"], ["y", "x"]])
@pytest.mark.parametrize("options", [{}, {"scale": "none"}, {"scale": "standard", "metric": "mahalanobis"}])
def test_two_columns_are_drawn_in_original_units_with_exact_boundaries(columns, options):
    table = make_correlated_table().select(columns)
    segmentation = segment(table, 3, **options)
    ax = segmentation.plot(ax=create_axes())
    points, boundaries = ax.collections
    assert ax.get_xlabel().startswith(columns[0])
    positions = np.asarray(points.get_offsets())
    point_order = np.argsort(positions[:, 0])
    row_order = np.argsort(table[columns[0]].to_numpy())
    assert_allclose(positions[point_order], table.to_numpy()[row_order], rtol=1e-6, atol=1e-6)
    expected_colors = [get_cluster_colors(3)[label] for label in segmentation.labels[row_order]]
    assert [to_hex(color) for color in points.get_facecolors()[point_order]] == expected_colors

    # Each boundary vertex is equidistant from its two nearest centers, in the model's metric.
    model = segmentation.model
    vertices = segmentation.transform(pl.DataFrame(np.vstack(boundaries.get_segments()), schema=columns, orient="row"))
    centers = model.encoded_centers @ (np.eye(2) if model.whitening is None else model.whitening)
    centers = centers[:, [model.feature_space.preprocessor.feature_indices[name].start for name in columns]]
    distances = np.sort(np.linalg.norm(vertices[:, None] - centers, axis=2))
    assert_allclose(distances[:, 0], distances[:, 1], rtol=1e-5)


@pytest.mark.parametrize("shape", [(200, 5), (20, 40), (400, 320)])
def test_pca_states_explained_variance_and_has_no_boundaries(shape):
    X = np.random.default_rng(0).normal(size=shape) / np.arange(1, shape[1] + 1)
    table = pl.DataFrame(X, [f"column_{index + 1}" for index in range(shape[1])], orient="row")
    ax = segment(table, 2, scale="none").plot(ax=create_axes())
    points, boundaries = ax.collections
    variances = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    assert any(f"shows {variances[:2].sum() / variances.sum():.0%}" in text for text in get_texts(ax))
    assert_allclose(len(X) * np.var(points.get_offsets(), axis=0), variances[:2])
    assert "higher column_1" in ax.get_xlabel()
    assert not boundaries.get_segments()


def test_single_column_boundary_is_midway_between_centers():
    ax = segment(np.array([[1.0], [2], [3], [11], [12], [13.5]]), 2, scale="none").plot(ax=create_axes())
    assert_allclose(ax.collections[1].get_segments()[0][:, 0], (2 + 36.5 / 3) / 2)
