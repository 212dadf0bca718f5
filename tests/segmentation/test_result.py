import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.customers import make_customers

from kentroid import segment


@pytest.fixture(scope="module")
def segmentation():
    return segment(make_customers(), 3, describe="group", rules=True)


def test_centers_are_means_and_frequencies_in_original_units(segmentation):
    values = segmentation.table.group_by("cluster").agg("income", "spend", pl.col("plan") == "Premium").sort("cluster")
    for title, column in (("income", "income"), ("spend", "spend"), ("plan=Premium", "plan")):
        assert_allclose(segmentation.centers[title], values[column].list.mean())
    assert segmentation.profile["group=students"][0] > 0.98


def test_clusters_are_named_by_their_distinguishing_features(segmentation):
    assert set(segmentation.names[0].split(", ")) == {"low age", "low income"}


def test_typical_rows_are_the_nearest_complete_rows(segmentation):
    distances = segmentation.distances
    for cluster, row_indices in enumerate(segmentation.typical_rows):
        is_candidate = (segmentation.labels == cluster) & segmentation.assignment.is_complete
        assert_array_equal(distances[row_indices], np.sort(distances[is_candidate])[:3])
