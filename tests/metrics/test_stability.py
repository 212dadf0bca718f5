from functools import partial

import numpy as np
import pytest
from support.naive import make_blobs

from kentroid import KMeans
from kentroid.core.geometry import COSINE
from kentroid.metrics.stability import cluster_resample, estimate_stability


def test_true_groups_are_stable_and_an_arbitrary_split_is_not():
    X, true_labels = make_blobs([[0, 0], [20, 0]], rows_per_cluster=200)
    split_labels = np.where(true_labels == 0, 0, 1 + (X[:, 0] + X[:, 1] > 20))
    assert estimate_stability(X, split_labels, None, np.random.default_rng(0))[1:].max() < 0.7
    assert estimate_stability(X, true_labels, None, np.random.default_rng(0)).tolist() == [1, 1]


def test_resamples_are_refitted_in_the_specified_geometry():
    # With one narrow and one wide group, Euclidean means and unit-norm centers give different boundaries.
    angles = np.r_[np.zeros(3000), np.linspace(0.9, 4.0, 3000)]
    X = np.column_stack([np.cos(angles), np.sin(angles)])
    labels = KMeans(2, metric="cosine", random_state=0).fit_predict(X)
    spherical_stability = estimate_stability(X, labels, None, np.random.default_rng(0), geometry=COSINE)
    euclidean_stability = estimate_stability(X, labels, None, np.random.default_rng(0))
    assert spherical_stability.min() > 0.98 > euclidean_stability.min()


def test_cluster_of_one_row_has_no_stability():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(50, 2)), [[100, 100]]])
    assert estimate_stability(X, np.repeat([0, 1], [50, 1]), None, rng)[1] == 0


@pytest.mark.parametrize("separation", [0, 0.5])
def test_stability_of_wide_rows_agrees_with_refits_on_all_features(separation):
    rng = np.random.default_rng(0)
    X = separation * rng.normal(size=(4, 200))[rng.integers(4, size=800)] + rng.normal(size=(800, 200))
    labels = cluster_resample(X, None, rng, n_clusters=4)
    expected = estimate_stability(X, labels, None, rng, partial(cluster_resample, n_clusters=4))
    np.testing.assert_allclose(estimate_stability(X, labels, None, rng), expected, atol=0.1)
