import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy.optimize import linear_sum_assignment
from support.customers import make_customers

from kentroid import InputError, segment

CUSTOMERS = make_customers().drop("group")


def test_output_labels_are_the_optimal_constrained_assignment():
    X = np.random.default_rng(0).lognormal(size=(60, 2))
    segmentation = segment(X, 4, scale="none", size_min=15)
    squared_distances = np.square(X[:, None] - segmentation.centers.to_numpy()).sum(axis=2)
    slot_costs = np.repeat(squared_distances, 15, axis=1)
    assert segmentation.inertia == pytest.approx(slot_costs[linear_sum_assignment(slot_costs)].sum())
    assert segmentation.distances**2 == pytest.approx(squared_distances[np.arange(60), segmentation.labels])
    assert_array_equal(segmentation.table["cluster"], segmentation.labels)


def test_constraints_hold_with_missing_values_weights_learned_metric_and_warm_start():
    table = CUSTOMERS.with_columns(weight=1 + pl.col("id") % 3)
    segmentation = segment(table, 3, weights="weight", size_min=95, size_max=104)
    refitted = segment(table, weights="weight", size_min=95, size_max=104, from_model=segmentation.model)
    assert segmentation.model.metric == "mahalanobis"
    assert all(95 <= size <= 104 for size in [*segmentation.sizes, *refitted.sizes])


@pytest.mark.parametrize(
    ("k", "constraints", "expected_k"),
    [
        ("auto", {"size_max": 200}, 3),
        ("auto", {"size_max": 40}, 8),
        ("auto", {"size_min": 120}, 2),
        ("auto", {"size_min": 60, "size_max": 60}, 5),
        ([2, 3, 9, 12], {"size_max": 40}, 9),
    ],
)
def test_k_is_selected_among_feasible_values(k, constraints, expected_k):
    segmentation = segment(CUSTOMERS, k, **constraints)
    assert segmentation.k == expected_k
    assert segmentation.sizes.min() >= constraints.get("size_min", 0)
    assert segmentation.sizes.max() <= constraints.get("size_max", 300)


@pytest.mark.parametrize(
    ("k", "options", "message"),
    [
        (3, {"size_max": 50}, "cannot hold 300 rows"),
        ("auto", {"size_min": 110, "size_max": 120}, "No number of clusters"),
        (range(2, 5), {"size_max": 50}, "from 6 to 300"),
        (3, {"size_max": 0.5}, "must be an integer"),
        (3, {"size_max": 150, "weights": "weight"}, "weight 0"),
    ],
)
def test_infeasible_constraints_are_rejected(k, options, message):
    with pytest.raises(InputError, match=message):
        segment(CUSTOMERS.with_columns(weight=pl.col("id") % 3), k, **options)
