import numpy as np
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from support.customers import make_customers
from support.plotting import create_axes, get_texts

from kentroid import inspect
from kentroid.report.colors import get_cluster_colors


def test_size_bars_have_the_cluster_fractions_and_colors(segmentation):
    bars = segmentation.plot("sizes", ax=create_axes()).patches
    assert_allclose([bar.get_width() for bar in bars], segmentation.shares)
    assert [to_hex(bar.get_facecolor()) for bar in bars] == get_cluster_colors(segmentation.k)


def test_profile_cells_have_the_cluster_means(segmentation):
    assert f"{segmentation.centers['age'][0]:.1f}" in get_texts(segmentation.plot("profiles", ax=create_axes()))


def test_silhouette_samples_average_to_the_cluster_silhouettes(segmentation):
    assert_allclose([values.mean() for values in segmentation.silhouette_samples], segmentation.cluster_silhouettes)


def test_confusion_matrix_diagonal_gives_the_accuracy(segmentation):
    _caption, *cells = get_texts(segmentation.plot("confusion", ax=create_axes()))
    counts = np.array(cells, int).reshape(3, 3)
    assert np.trace(counts) / counts.sum() == pytest.approx(segmentation.evaluation.all.accuracy)


def test_correlation_cells_have_the_lower_triangle():
    table = make_customers().select("age", "spend", "income").drop_nulls()
    _caption, *cells = get_texts(inspect(table).plot("correlations", ax=create_axes()))
    expected = np.corrcoef(table.to_numpy().T)[np.tril_indices(3, -1)]
    assert [cell for cell in cells if cell] == [f"{correlation:.2f}" for correlation in expected]
