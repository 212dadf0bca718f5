import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from support.batching import force_batching

from kentroid.io.read import read_table
from kentroid.preprocessing import training_sample
from kentroid.preprocessing.options import PreprocessingOptions
from kentroid.segmentation.preprocess import prepare_table


def test_one_hot_matrix_is_sampled_to_bound_memory(monkeypatch):
    monkeypatch.setattr(training_sample, "MAX_UNSAMPLED_CELL_COUNT", 1000)
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.normal(size=2000), "kind": rng.choice(list("abcdefghi"), 2000)})
    prepared = prepare_table(read_table(frame), PreprocessingOptions())
    assert prepared.matrix.values.shape == (400, 10)
    assert "Sampled" in [decision.topic for decision in prepared.decisions]


@pytest.mark.parametrize("is_large", [False, True])
def test_feature_matrix_is_independent_of_row_order(monkeypatch, is_large):
    if is_large:
        force_batching(monkeypatch, 1700, on_disk=False)
        monkeypatch.setattr(training_sample, "SAMPLE_ROW_COUNT", 2000)
    rng = np.random.default_rng(0)
    array = rng.normal(size=(9000, 3))
    permutation = rng.permutation(len(array))
    expected = prepare_table(read_table(array), PreprocessingOptions()).matrix
    actual = prepare_table(read_table(array[permutation]), PreprocessingOptions()).matrix
    assert (len(actual.values) < len(array)) == is_large
    assert_array_equal(actual.values, expected.values)
    assert_array_equal(permutation[actual.row_indices], expected.row_indices)
