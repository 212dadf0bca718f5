from dataclasses import asdict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from support.batching import force_batching
from support.mixed_columns import NUMERIC_NAMES, ROW_COUNT, make_mixed_columns

from kentroid.io.read import read_table
from kentroid.statistics.distribution import Distribution, compute_distributions, compute_quantiles

FRAME = make_mixed_columns()


def compute_sketched_distributions(monkeypatch, frame, batch_row_count, weights=None):
    force_batching(monkeypatch, batch_row_count, on_disk=False)
    return compute_distributions(read_table(frame), NUMERIC_NAMES, weights)


def test_binned_distribution_keeps_range_moments_and_quantiles():
    values = np.random.default_rng(0).lognormal(size=50_000)
    distribution = Distribution.from_values(np.append(values, np.nan))
    assert distribution.non_missing_count == 50_000
    assert distribution.missing_count == 1
    assert distribution.value_range == (values.min(), values.max())
    assert_allclose([distribution.mean, distribution.std], [values.mean(), values.std()])
    quantiles = compute_quantiles(distribution.values, distribution.fractions, [0.01, 0.5])
    assert_allclose(quantiles, np.quantile(values, [0.01, 0.5]), rtol=2e-3)


def test_sketch_is_independent_of_batching_and_row_order(monkeypatch):
    shuffled_frame = FRAME.sample(fraction=1, shuffle=True, seed=0)
    expected = compute_sketched_distributions(monkeypatch, FRAME, ROW_COUNT)
    actual = compute_sketched_distributions(monkeypatch, shuffled_frame, 7000)
    ignored_fields = {"exact_mean": None}  # It depends on the order of summation.
    for name in NUMERIC_NAMES:
        assert_equal(asdict(actual[name]) | ignored_fields, asdict(expected[name]) | ignored_fields)


@pytest.mark.parametrize(
    "weights", [None, lambda batch: batch.get_floats("rating") - 1], ids=["unweighted", "weighted"]
)
def test_sketch_approximates_exact_distribution(monkeypatch, weights):
    exact_distributions = compute_distributions(read_table(FRAME), NUMERIC_NAMES, weights)
    sketched_distributions = compute_sketched_distributions(monkeypatch, FRAME, 7000, weights)
    assert_equal(asdict(sketched_distributions["rating"]), asdict(exact_distributions["rating"]))
    for name in NUMERIC_NAMES:
        actual = sketched_distributions[name]
        expected = exact_distributions[name]
        assert actual.value_range == expected.value_range
        assert actual.non_missing_count == expected.non_missing_count
        assert actual.missing_count == expected.missing_count
        assert actual.is_integer == expected.is_integer
        assert actual.distinct_count == pytest.approx(expected.distinct_count, rel=0.1)
        assert (actual.exact_mean or actual.mean) == pytest.approx(expected.mean, rel=1e-9)
        assert actual.std == pytest.approx(expected.std, rel=1e-5)
        actual_quantiles = compute_quantiles(actual.values, actual.fractions, [0.01, 0.5, 0.99])
        expected_quantiles = compute_quantiles(expected.values, expected.fractions, [0.01, 0.5, 0.99])
        assert_allclose(actual_quantiles, expected_quantiles, atol=0.01 * np.ptp(expected_quantiles), rtol=0)
