"""What `segment` selects by default: the columns, k, and the description of the result."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score
from support.grouped_tables import make_grouped_table, make_noise_table

from kentroid import segment

TABLE, LABELS = make_grouped_table()
NOISE = make_noise_table()
MIXED = TABLE.hstack(NOISE)
RNG = np.random.default_rng(2)
FACTOR = RNG.normal(size=(600, 1))

VARIANTS = {
    "unrelated columns": MIXED,
    "dummy columns": MIXED.to_dummies("region"),
    "correlated noise": TABLE.hstack(pl.DataFrame(FACTOR + 0.2 * RNG.normal(size=(600, 6)))),
    "stretched": pl.DataFrame(TABLE.to_numpy() + 4 * FACTOR),
    "skewed": pl.DataFrame(np.exp(TABLE.to_numpy() / 3)),
    "counts": pl.DataFrame(RNG.poisson(np.array([[2, 2, 30], [30, 2, 2], [2, 30, 2], [30, 30, 30]])[LABELS])),
    "categories": pl.DataFrame(
        np.array(list("abcd"))[np.where(RNG.random((600, 8)) < 0.8, LABELS[:, None], RNG.integers(4, size=(600, 8)))]
    ).hstack(NOISE),
    "missing values": pl.DataFrame(np.where(RNG.random((600, 3)) < 0.05, np.nan, TABLE.to_numpy())).hstack(NOISE),
}


def get_unweighted_columns(result):
    return {name for decision in result.decisions if decision.topic == "No weight" for name in decision.columns}


@pytest.mark.parametrize("name", VARIANTS)
def test_planted_groups_are_found_and_stable(name):
    result = segment(VARIANTS[name])
    assert (result.k, result.has_groups) == (4, True)
    assert adjusted_rand_score(LABELS, result.labels) > 0.9
    assert result.stability > 0.85


def test_requested_k_gives_the_clusters_of_the_selected_k():
    assert segment(MIXED, k=4).labels.tolist() == segment(MIXED).labels.tolist()


def test_unrelated_columns_are_named_and_ranked_last():
    result = segment(MIXED)
    assert get_unweighted_columns(result) == set(NOISE.columns)
    assert [item.separates for item in result.separation] == [True] * 3 + [False] * 5
    assert {item["column"] for item in result.to_dict()["separation"][:3]} == {"x", "y", "z"}
    assert "Columns that do not separate the clusters" in str(result)


def test_separation_is_the_between_cluster_share_of_variance():
    result = segment(TABLE, k=4, scale="none")
    expected = TABLE.select(pl.all().mean().over(pl.Series(result.labels)).var() / pl.all().var()).row(0, named=True)
    assert {item.column: item.score for item in result.separation} == pytest.approx(expected, abs=1e-5)


def test_duplicate_columns_are_no_evidence_of_groups():
    table = NOISE.with_columns(
        born=2020 - pl.col("age"), code=pl.col("region").str.head(1), is_senior=pl.col("age") > 50
    )
    result = segment(table)
    assert result.has_groups is False
    assert len(get_unweighted_columns(result)) == 3


@pytest.mark.parametrize("options", [{}, {"k": range(3, 9)}, {"k": 4}, {"k": 4, "scale": "standard"}])
@pytest.mark.parametrize("table", [NOISE, pl.DataFrame(np.exp(FACTOR + RNG.normal(size=(600, 4))))])
def test_table_without_groups_says_so(table, options):
    result = segment(table, **options)
    assert result.has_groups is False
    assert 3 <= result.k <= 8
    assert "no natural groups" in str(result)
    assert "separated" not in str(result)


def test_result_ignores_order_and_units():
    order = np.random.default_rng(0).permutation(600)
    for table in (MIXED, NOISE):
        changed = table[order].select(reversed(table.columns)).with_columns(pl.col("refunds") * 100)
        assert segment(changed).labels.tolist() == segment(table).labels[order].tolist()


def test_selected_k_ignores_the_seed():
    assert len({segment(NOISE, seed=seed).k for seed in range(3)}) == 1


def test_row_weights_decide_which_groups_count():
    weights = np.where(LABELS == 3, 1e-6, np.random.default_rng(0).uniform(1, 3, 600))
    assert segment(MIXED.with_columns(weight=weights), weights="weight").k == 3


def test_range_is_searched_and_not_clamped():
    """Two distant sets of three groups have their sharpest elbow at 2."""
    rng = np.random.default_rng(0)
    centers = np.array([[0, 0], [8, 0], [4, 7], [100, 100], [108, 100], [104, 107]])
    table = rng.normal(centers.repeat(100, axis=0))
    assert segment(table, k=range(3, 9)).k == 6
    assert segment(table, k=range(3, 9), scale="none").k == 6


def test_many_groups_are_counted():
    centers = 10 * np.indices((6, 5)).reshape(2, -1).T
    assert segment(np.random.default_rng(0).normal(centers.repeat(60, axis=0))).k == 30


def test_column_that_determines_the_clusters_gets_a_hint():
    result = segment(TABLE.with_columns(species=pl.Series(np.array(list("abcd"))[LABELS])))
    assert any("species" in warning and "--label" in warning and "--describe" in warning for warning in result.warnings)
    assert not any("--label" in warning for warning in segment(MIXED).warnings)


def test_euclidean_metric_weights_all_columns():
    result = segment(MIXED, metric="euclidean")
    assert (result.k, result.model.whitening, get_unweighted_columns(result)) == (4, None, set())


def test_warm_start_keeps_the_unweighted_columns(tmp_path):
    segment(MIXED).save(tmp_path / "model.json")
    result = segment(make_grouped_table(seed=5)[0].hstack(NOISE), from_model=tmp_path / "model.json")
    assert get_unweighted_columns(result) == set(NOISE.columns)
    assert result.kept > 0.99


def test_one_far_row_is_not_a_two_way_split():
    result = segment(np.array([[0, 0], [0.2, 0.3], [3, 0], [3.1, 0.2], [2.9, 0.3], [12, -9]]))
    assert (result.k, result.has_groups) == (3, None)
