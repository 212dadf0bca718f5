import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

from kentroid import segment
from kentroid.engine.metric_learning import learn_metric


def test_learned_metric_separates_elongated_groups():
    rng = np.random.default_rng(0)
    groups = np.arange(600) % 3
    X = (rng.normal(size=(600, 2)) * [5, 0.4] + np.outer(groups, [7, 4])) @ [[0.8, 0.6], [-0.6, 0.8]]
    assert adjusted_rand_score(groups, segment(X, 3).labels) > 0.95
    assert adjusted_rand_score(groups, segment(X, 3, metric="euclidean").labels) < 0.8


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_metric_from_many_weighted_rows_whitens_the_clusters(scale):
    rng = np.random.default_rng(0)
    groups = (rng.random(60_000) < 0.1).astype(np.int32)
    weights = rng.random(60_000)
    X = (rng.normal(size=(60_000, 2)) @ [[2, 1], [0, 1]] + 50 * groups[:, None]) * scale
    metric = learn_metric(X, weights, groups, 2, rng)
    residuals = (X - metric.centers[groups]) @ metric.whitening
    assert_allclose(np.cov(residuals.T), np.eye(2), atol=0.15)


def test_imputation_does_not_make_noise_look_stable():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((500, 20)) < 0.4, np.nan, rng.normal(size=(500, 20)))
    assert segment(X, 4).stability < 0.6
