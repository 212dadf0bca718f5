import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from support.customers import make_customers

from kentroid import InputError, segment

CUSTOMERS = make_customers()


def test_selected_k_recovers_the_groups_in_order_of_size():
    segmentation = segment(CUSTOMERS, label="group")
    assert segmentation.k == 3
    assert segmentation.features == ["age", "income", "spend", "plan", "member"]
    assert segmentation.evaluation.all.accuracy > 0.98
    assert (np.diff(segmentation.sizes) <= 0).all()
    assert segmentation.stability > 0.9


def test_unimodal_data_is_partitioned_and_reported_as_having_no_groups():
    segmentation = segment(np.random.default_rng(0).normal(size=(400, 3)))
    assert segmentation.k >= 2
    assert "no natural groups" in str(segmentation)


def test_progress_reports_each_stage_in_order():
    messages = []
    segment(CUSTOMERS, progress=messages.append)
    stages = list(dict.fromkeys(message.split(":")[0] for message in messages))
    assert stages == ["Reading", "Preprocessing", "Selecting k", "Fitting", "Checking stability", "Labeling rows"]


@pytest.mark.parametrize("k", [3, 7])
def test_labels_are_invariant_to_units_and_to_row_and_column_order(k):
    order = np.random.default_rng(1).permutation(CUSTOMERS.height)
    permuted = CUSTOMERS[order].select(CUSTOMERS.columns[::-1])
    rescaled = permuted.with_columns(pl.col("spend") * 100, pl.col("age") / 7)
    assert_array_equal(segment(rescaled, k).labels, segment(CUSTOMERS, k).labels[order])


def test_integer_weights_are_equivalent_to_repeated_rows():
    table = CUSTOMERS.select("age", "income", "spend").with_columns(weight=np.arange(CUSTOMERS.height) % 3)
    repeated_indices = np.repeat(np.arange(table.height), table["weight"])
    weighted = segment(table, 3, weights="weight")
    repeated = segment(table[repeated_indices].drop("weight"), 3)
    assert_array_equal(weighted.labels[repeated_indices], repeated.labels)
    assert_allclose(weighted.centers, repeated.centers)
    assert (weighted.labels >= 0).all()


def test_small_distant_group_is_reported_as_outliers():
    X, _ = make_blobs(2000, 3, centers=3, random_state=1)
    X[:8, 1] += 3000
    segmentation = segment(X, 3)
    assert set(segmentation.far_rows[:8]) == set(range(8))
    assert segmentation.suspects[0].rows == tuple(range(8))
    assert segment(X, 4).sizes[-1] == 8


def test_row_with_all_inputs_missing_has_no_cluster():
    segmentation = segment(pl.concat([CUSTOMERS, CUSTOMERS.clear(1)]), 3)
    assert segmentation.table.row(-1)[-2:] == (None, None)
    assert "No cluster for 1 row" in segmentation.warnings[0]
    assert np.isnan(segmentation.transform(segmentation.source)[-1]).all()


@pytest.mark.parametrize(
    "columns",
    [
        {"x": [1.0, 4.0]},
        {"x": [1.0, 1.0, 4.0, 4.0] * 10, "y": [0.0, 0.0, 3.0, 3.0] * 10},
        {"kind": ["a", "b", "c"] * 20},
        {"x": [1.5, None, 4.0, None] * 10, "y": [None, 2.0, None, 3.5] * 10},
    ],
)
@pytest.mark.parametrize("k", ["auto", 1, 2])
def test_degenerate_table_gives_finite_results(columns, k):
    segmentation = segment(pl.DataFrame(columns), k, rules=True)
    content = json.loads(json.dumps(segmentation.to_dict(), allow_nan=False))
    assert content["k"] == len(set(segmentation.labels))
    assert "nan" not in str(segmentation)


def test_identical_rows_form_one_cluster():
    assert segment(np.ones((5, 2)), columns="*").k == 1


def test_largest_float_is_rejected_unless_declared_missing():
    X = np.array([1.5, 2.5, 8.0, 9.0, np.finfo(float).max])
    with pytest.raises(InputError, match=r"missing='?1.7976931348623157e\+308"):
        segment(X, 2)
    assert segment(X, 2, missing="1.7976931348623157e+308").labels[-1] == -1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 400}, "smaller `k`"),
        ({"k": 3, "columns": "plan"}, "distinct rows, but the inputs have only 2"),
        ({"columns": "incme"}, "Did you mean 'income'"),
        ({"ignore": "*"}, "no column to cluster by"),
        ({"k": 3, "names": "a,b"}, "2 names for 3 clusters"),
        ({"label": "spend"}, "`describe`"),
        ({"weights": "income"}, "is missing"),
        ({"weights": "plan"}, "not weights"),
    ],
)
def test_options_that_do_not_fit_the_data_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        segment(CUSTOMERS, **options)
