import numpy as np
import pytest
from numpy.testing import assert_allclose

from kentroid.preprocessing.encoder import NumericFeature
from kentroid.projection.planar import decode_values, encode_values, fit_pca


@pytest.mark.parametrize("log_unit", [None, 2.0])
def test_decode_values_inverts_encode_values(log_unit):
    feature = NumericFeature(name="x", log_unit=log_unit, center=1.0, scale=0.5, low=-2.0, high=3.0)
    values = np.array([-1e4, -3, 0, 1, 2.4, 50, 1e6])
    assert_allclose(decode_values(feature, encode_values(feature, values)), values, atol=1e-12)


def test_pca_weights_are_equivalent_to_repeated_rows():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(40, 4)) * [4, 3, 2, 1]
    counts = rng.integers(1, 5, 40)
    weighted = fit_pca(points, counts.astype(float), None, "the rows")
    repeated = fit_pca(points.repeat(counts, axis=0), np.ones(counts.sum()), None, "the rows")
    assert_allclose(weighted.project_points(points), repeated.project_points(points))
    assert weighted.axis_titles == repeated.axis_titles


def test_pca_of_identical_points_is_finite():
    points = np.ones((5, 3))
    assert not fit_pca(points, np.ones(5), None, "the rows").project_points(points).any()
