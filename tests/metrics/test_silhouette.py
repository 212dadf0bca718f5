import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import metrics
from support.naive import make_blobs

from kentroid import silhouette_samples, silhouette_score


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("row_count", "feature_count", "k"), [(5, 1, 3), (300, 4, 2), (200, 3, 150), (400, 700, 5)])
def test_silhouettes_match_scikit_learn(convert, row_count, feature_count, k):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, feature_count))
    labels = np.char.add("c", (rng.permutation(row_count) % k).astype(str))
    assert_allclose(silhouette_samples(convert(X), labels), metrics.silhouette_samples(X, labels), atol=1e-9)
    assert silhouette_score(convert(X), labels) == pytest.approx(metrics.silhouette_score(X, labels))


def test_silhouettes_are_translation_invariant():
    X, labels = make_blobs([[0, 0], [2, 0]])
    assert_allclose(silhouette_samples(X + 1e8, labels), silhouette_samples(X, labels), atol=1e-6)


def test_zero_weight_rows_are_ignored():
    X, labels = make_blobs([[0, 0], [2, 0], [0, 2]])
    has_weight = np.arange(len(X)) % 3 > 0
    expected = silhouette_score(X[has_weight], labels[has_weight])
    assert silhouette_score(X, labels, sample_weight=has_weight * 7.0) == pytest.approx(expected)


def test_identical_rows_score_zero():
    assert silhouette_samples(np.ones((6, 2)), [0, 0, 0, 1, 1, 1]).tolist() == [0] * 6


def test_sampled_score_is_stratified_and_reweighted():
    X, labels = make_blobs([[0, 0], [30, 0], [3, 0]], rows_per_cluster=[6000, 2000, 4])
    estimate = silhouette_score(X, labels, sample_size=500, random_state=0)
    assert estimate == pytest.approx(silhouette_score(X, labels), abs=0.01)


def test_sample_is_independent_of_data_generated_from_the_same_seed():
    labels = np.random.default_rng(0).choice(3, 20_000, p=[0.5, 0.3, 0.2])
    X = np.eye(3)[labels] * 10 + np.random.default_rng(1).normal(size=(20_000, 3))
    estimate = silhouette_score(X, labels, sample_size=1000, random_state=0)
    assert estimate == pytest.approx(silhouette_score(X, labels), abs=0.01)


@pytest.mark.parametrize(
    ("X", "labels", "message"),
    [
        (np.eye(3), [0, 0, 0], "from 2 to 2 clusters"),
        (np.eye(3), [0, 1], "one label for each"),
        (np.eye(3) * np.nan, [0, 0, 1], "NaN"),
    ],
)
def test_invalid_input_raises_descriptive_error(X, labels, message):
    with pytest.raises(ValueError, match=message):
        silhouette_score(X, labels)
