import numpy as np
import pytest
from sklearn import metrics
from support.naive import make_blobs

from kentroid import KMeans, choose_k


def test_criteria_match_scikit_learn():
    X, _ = make_blobs([[0, 0], [8, 0], [0, 8], [8, 8], [16, 4]], rows_per_cluster=[200, 50, 100, 80, 60], std=1)
    scores = choose_k(X, range(1, 9), random_state=0).scores
    labels = KMeans(5, random_state=0).fit(X).labels_
    assert scores[4].silhouette == pytest.approx(metrics.silhouette_score(X, labels))
    assert scores[4].calinski_harabasz == pytest.approx(metrics.calinski_harabasz_score(X, labels))
    assert scores[4].davies_bouldin == pytest.approx(metrics.davies_bouldin_score(X, labels))
    assert max(scores, key=lambda score: score.gap).k == 5


def test_gap_statistic_of_uniform_data_is_near_zero():
    X = np.random.default_rng(2).random((1500, 2)) * [3, 1]
    scores = choose_k(X, range(1, 7), random_state=0).scores
    assert max(abs(score.gap) for score in scores) < 0.15
