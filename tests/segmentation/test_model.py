import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.metrics import pairwise_distances_argmin
from support.customers import make_customers

from kentroid import InputError, segment

TRAINING_TABLE = make_customers(600).drop("group")
NEW_TABLE = make_customers(300, seed=1).drop("group")


@pytest.fixture(scope="module")
def segmentation():
    return segment(TRAINING_TABLE, 3)


def test_predict_accepts_one_row_with_other_column_order_and_case(segmentation):
    for index in range(10):
        row = TRAINING_TABLE[index].select(TRAINING_TABLE.columns[::-1])
        row = row.with_columns(pl.col("plan").str.to_uppercase()).rename(str.title)
        assert_allclose(segmentation.predict(row).distances, segmentation.distances[index])


def test_unseen_category_is_treated_as_missing(segmentation):
    with_unseen = segmentation.predict(NEW_TABLE.with_columns(plan=pl.lit("Gold")))
    with_missing = segmentation.predict(NEW_TABLE.with_columns(plan=pl.lit(None, pl.String)))
    assert_array_equal(with_unseen.distances, with_missing.distances)
    assert "has not seen in 300 rows" in with_unseen.warnings[0]


def test_sentinel_absent_from_training_data_is_treated_as_missing(segmentation):
    with_sentinel = segmentation.predict(NEW_TABLE[0].with_columns(age=pl.lit(-999, pl.Float64)))
    with_missing = segmentation.predict(NEW_TABLE[0].with_columns(age=pl.lit(None, pl.Float64)))
    assert with_sentinel.distances == with_missing.distances
    assert "missing-value code" in with_sentinel.warnings[0]


@pytest.mark.parametrize(
    "expression",
    [
        pl.col("spend") * 100,
        pl.col("age") + 15,
        pl.col("income").filter(pl.lit(False)).first(),
        pl.lit("Gold").alias("plan"),
        pl.lit("yes").alias("member"),
    ],
)
def test_drift_identifies_the_changed_column(segmentation, expression):
    prediction = segmentation.predict(NEW_TABLE.with_columns(expression))
    name = expression.meta.output_name()
    assert [drift.column for drift in prediction.drift] == [name]
    assert f"Drift in {name}: " in str(prediction)


def test_unit_change_is_detected_in_a_column_of_mostly_zeros():
    table = TRAINING_TABLE.with_columns(refund=pl.when(pl.col("id") % 12 == 0).then("spend").otherwise(0))
    prediction = segment(table, 3).predict(table.with_columns(pl.col("refund") * 100))
    assert [drift.column for drift in prediction.drift] == ["refund"]


@pytest.mark.parametrize("row_count", [1, 5, 40, 3000])
def test_samples_from_the_training_distribution_do_not_drift(segmentation, row_count):
    for seed in range(2, 7):
        assert segmentation.predict(make_customers(row_count, seed)).drift == []


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (NEW_TABLE.drop("age", "spend"), "lacks 'age', 'spend'"),
        (NEW_TABLE.with_columns(age=pl.lit("old")), "holds text, not numbers"),
    ],
)
def test_table_without_usable_inputs_is_rejected(segmentation, table, message):
    with pytest.raises(InputError, match=message):
        segmentation.predict(table)


def test_transform_returns_the_space_of_euclidean_kmeans():
    X = load_iris().data
    segmentation = segment(X, 3)
    points = segmentation.transform(X)
    means = np.array([points[segmentation.labels == cluster].mean(axis=0) for cluster in range(3)])
    assert_array_equal(pairwise_distances_argmin(points, means), segmentation.labels)
    assert np.square(points - means[segmentation.labels]).sum() == pytest.approx(segmentation.inertia)
