import itertools
import json

import numpy as np
import pytest
import scipy.sparse as sp
from support.naive import make_blobs

from kentroid import KMeans, choose_k

FIVE_GROUPS, _ = make_blobs([[0, 0], [8, 0], [0, 8], [8, 8], [16, 4]], rows_per_cluster=[200, 50, 100, 80, 60], std=1)
TEN_POINTS = np.column_stack([[4, 5, 10, 4, 3, 11, 14, 6, 10, 12], [21, 19, 24, 17, 16, 25, 24, 22, 21, 21]])
UNIMODAL_GENERATORS = {
    "gaussian": lambda rng: rng.normal(size=(1000, 3)),
    "uniform": lambda rng: rng.random((3000, 2)),
    "correlated": lambda rng: rng.normal(size=(500, 8)) @ rng.normal(size=(8, 8)),
    "high-dimensional": lambda rng: rng.normal(size=(150, 40)),
    "ratings": lambda rng: rng.integers(1, 6, (2000, 2)),
}


def replicate_with_noise(X):
    replicated = np.tile(X, (80, 1))
    return replicated + np.random.default_rng(0).normal(size=replicated.shape) / 3


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array, replicate_with_noise])
def test_separated_groups_are_counted_with_high_confidence(convert):
    selection = choose_k(convert(FIVE_GROUPS), random_state=0)
    assert (selection.k, selection.split, selection.confidence, selection.warnings) == (5, 5, "high", [])


@pytest.mark.parametrize("k", [50, 90])
def test_k_path_is_extended_beyond_the_number_of_groups(k):
    centers = np.array(list(itertools.product(range(10), repeat=2)))[:k] * 8
    X, _ = make_blobs(centers, rows_per_cluster=40, std=1)
    selection = choose_k(X, random_state=0)
    assert selection.k == k < selection.scores[-1].k


@pytest.mark.parametrize("X", [np.vstack([TEN_POINTS, [30, 5]]), TEN_POINTS, np.random.default_rng(1).random((14, 2))])
def test_low_confidence_lists_best_silhouette_and_elbow_as_alternatives(X):
    selection = choose_k(X, range(2, 8), random_state=0)
    best_silhouette_k = max(selection.scores, key=lambda score: score.silhouette).k
    listed_k_values = {selection.k, *selection.alternatives}
    assert selection.confidence == "low"
    assert {best_silhouette_k, selection.elbow} <= listed_k_values or len(selection.alternatives) == 3


def test_groups_in_one_feature_are_counted():
    X, _ = make_blobs([[0], [6], [14]], rows_per_cluster=100, std=1)
    assert choose_k(X, random_state=0).k == 3


@pytest.mark.parametrize("distribution", UNIMODAL_GENERATORS)
def test_unimodal_data_has_no_groups_but_has_a_split(distribution):
    selection = choose_k(UNIMODAL_GENERATORS[distribution](np.random.default_rng(0)), random_state=0)
    assert selection.k == 1
    assert "no natural groups" in selection.reason
    assert 2 <= selection.split <= 6


def test_parallel_elongated_groups_are_detected():
    X, _ = make_blobs([[0, 0], [0, 8], [0, 16]], rows_per_cluster=300, std=1)
    selection = choose_k(X * [30, 1], random_state=0)
    assert (selection.k, selection.confidence) == (3, "low")


def test_wcss_curve_is_optimal_for_ten_points():
    selection = choose_k(TEN_POINTS, range(1, 11), random_state=0)
    expected_curve = [218.9, 56.4, 32.8667, 19, 10.6667, 6.5, 4, 2, 1, 0]
    assert [score.wcss for score in selection.scores] == pytest.approx(expected_curve, abs=1e-3)
    assert selection.k == 2
    assert selection.elbow in (2, 3)


def test_wcss_curve_covers_all_rows_and_never_increases():
    X = np.random.default_rng(1).random((60_000, 3))
    curve = [score.wcss for score in choose_k(X, range(1, 15), random_state=0).scores]
    assert curve[0] == pytest.approx(X.var(axis=0).sum() * len(X))
    assert curve[7] == pytest.approx(KMeans(8, random_state=0).fit(X).inertia_, rel=1e-3)
    assert (np.diff(curve) <= 0).all()


def test_group_with_zero_weight_is_not_counted():
    weights = (FIVE_GROUPS[:, 0] < 12) * 1.0
    assert choose_k(FIVE_GROUPS, sample_weight=weights, random_state=0).k == 4


@pytest.mark.parametrize(
    ("candidates", "expected_k", "expected_warning"),
    [
        (range(2, 6), 5, "at the edge"),
        (range(1, 4), 3, "past the edge"),
        (range(8, 12), 8, "past the edge"),
        (range(2, 9), 5, None),
    ],
)
def test_warning_is_given_only_if_the_range_is_too_narrow(candidates, expected_k, expected_warning):
    selection = choose_k(FIVE_GROUPS, candidates, random_state=0)
    assert selection.k == expected_k
    assert [score.k for score in selection.scores] == list(candidates)
    if expected_warning is None:
        assert not selection.warnings
    else:
        assert expected_warning in selection.warnings[0]


def test_absence_of_groups_is_reported_when_the_range_excludes_one():
    selection = choose_k(UNIMODAL_GENERATORS["gaussian"](np.random.default_rng(0)), range(3, 9), random_state=0)
    assert 3 <= selection.k <= 8
    assert "no natural groups" in selection.reason


@pytest.mark.parametrize(
    ("X", "candidates", "expected_k"),
    [
        pytest.param([[1.0, 2.0]], None, 1, id="one row"),
        pytest.param([[1.0, 2.0], [3.0, 4.0]], None, 1, id="two rows"),
        pytest.param([[1.0, 2.0], [3.0, 4.0]], range(1, 11), 1, id="range exceeds row count"),
        pytest.param(np.ones((50, 3)), None, 1, id="constant"),
        pytest.param(np.repeat(np.eye(3), 40, axis=0), None, 3, id="duplicates"),
        pytest.param(np.column_stack([FIVE_GROUPS, np.ones(len(FIVE_GROUPS))]), range(2, 9), 5, id="constant column"),
    ],
)
def test_degenerate_data_gives_a_result_without_nan(X, candidates, expected_k):
    selection = choose_k(X, candidates, random_state=0)
    assert json.loads(json.dumps(selection.to_dict(), allow_nan=False))["k"] == expected_k
    assert f"k = {expected_k}" in str(selection)


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        (5, "such as range"),
        (range(20, 30), "possible with 10 rows"),
        ([], "No value of `k`"),
        ([0, 1], "at least 1"),
        ([2.5], "must be an integer"),
    ],
)
def test_invalid_candidates_raise_descriptive_error(candidates, message):
    with pytest.raises(ValueError, match=message):
        choose_k(TEN_POINTS, candidates)
