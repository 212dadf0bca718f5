import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.input_kinds import make_directions

from kentroid import InputError, segment

VECTORS = make_directions().drop("group").to_numpy()


def test_distances_ignore_row_norms_and_columns_are_not_scaled():
    segmentation = segment(VECTORS, 3, metric="cosine")
    unit_vectors = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
    sums = np.array([unit_vectors[segmentation.labels == cluster].sum(axis=0) for cluster in range(3)])
    distances = 1 - unit_vectors @ sums.T / np.linalg.norm(sums, axis=1)
    assert_allclose(segmentation.distances, distances.min(axis=1), atol=1e-9)
    assert segmentation.inertia == pytest.approx(segmentation.distances.sum())
    assert [name.split(",")[0] for name in segmentation.names] == ["high column_1", "high column_2", "high column_3"]


def test_distinguishing_features_depend_on_direction_and_not_on_norm():
    rng = np.random.default_rng(0)
    X = np.repeat([[100.0, 300.0], [3.0, 1.0]], 50, axis=0) * rng.uniform(0.9, 1.1, (100, 2))
    segmentation = segment(X, 2, metric="cosine")
    small_norm_cluster = int(segmentation.labels[-1])
    features = {feature.phrase: feature for feature in segmentation.traits[small_norm_cluster]}
    assert set(features) == {"high column_1", "low column_2"}
    assert features["high column_1"].value == pytest.approx(3 / 10**0.5, 0.01)
    assert segmentation.centers["column_1"][small_norm_cluster] == pytest.approx(3, 0.05)


def test_zero_vector_has_no_cluster():
    X = np.vstack([[0, 0, 0, 0, 0], [0, np.nan, 0, 0, 0], [9, np.nan, 0, 0, 0], VECTORS])
    assert segment(X, 3, metric="cosine").labels[:3].tolist() == [-1, -1, 0]


def test_single_feature_is_rejected():
    with pytest.raises(InputError, match="at least two features"):
        segment(VECTORS[:, :1], 2, metric="cosine")
