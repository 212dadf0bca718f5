import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from kentroid.segmentation.assignment import assign_incomplete_points


def test_incomplete_points_get_the_marginal_mahalanobis_distance():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(5, 5))
    whitening = factor @ factor.T + np.eye(5)
    points = rng.normal(size=(40, 5))
    centers = rng.normal(size=(3, 5))
    missing_mask = rng.random((40, 5)) < 0.4
    covariance = np.linalg.inv(whitening @ whitening)
    expected = np.empty((40, 3))
    for index, is_observed in enumerate(~missing_mask):
        offsets = (points[index] - centers)[:, is_observed]
        marginal_precision = np.linalg.inv(covariance[is_observed][:, is_observed])
        expected[index] = np.sum(offsets @ marginal_precision * offsets, axis=1)

    labels, squared_distances = assign_incomplete_points(points, missing_mask, centers, whitening)
    assert_array_equal(labels, expected.argmin(axis=1))
    assert_allclose(squared_distances, expected.min(axis=1), atol=1e-9)
