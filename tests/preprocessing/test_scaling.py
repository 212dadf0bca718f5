import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kentroid.io.read import read_table
from kentroid.preprocessing.column_roles import infer_column_roles
from kentroid.preprocessing.encoder import TabularEncoder
from kentroid.preprocessing.options import PreprocessingOptions
from kentroid.preprocessing.scaling import fit_scaling


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit_transform(columns, scale="auto"):
    """Return the encoded features of `columns`, by feature name."""
    column_roles = infer_column_roles(read_table(pl.DataFrame(columns)), PreprocessingOptions(scale=scale))
    state = fit_scaling(column_roles, scale, weights=None).state
    table = column_roles.table
    features = TabularEncoder(state, table).to_batch().encode_rows(slice(0, table.row_count))
    return dict(zip(state.feature_names, features, strict=True))


@pytest.mark.parametrize(
    ("scale", "compute_expected"),
    [
        ("none", lambda values: values),
        ("standard", lambda values: (values - values.mean()) / values.std()),
        ("minmax", lambda values: (values - values.min()) / np.ptp(values)),
    ],
)
def test_explicit_scales_match_their_definitions(scale, compute_expected, rng):
    values = rng.lognormal(size=100)
    assert_allclose(fit_transform({"x": values}, scale)["x"], compute_expected(values), atol=1e-8)


def test_tail_compression_is_monotonic(rng):
    values = np.append(np.sort(rng.normal(size=1000)), [1e3, 1e6])
    scaled = fit_transform({"x": values})["x"]
    assert (np.diff(scaled) > 0).all()
    assert 8 < scaled[-2] < scaled[-1] < 20
    assert scaled[:1000].std() == pytest.approx(1, abs=0.05)


def test_zero_inflated_column_keeps_distinct_and_bounded_values():
    scaled = fit_transform({"x": np.append(np.zeros(995), [10, 20, 30, 40, 50])})["x"]
    assert (np.diff(scaled[-6:]) > 0).all()
    assert scaled.max() < 4


def test_binary_and_one_hot_features_have_fixed_scales_and_rare_levels_are_pooled():
    features = fit_transform({"flag": [0] * 298 + [1] * 2, "kind": ["a"] * 150 + ["b"] * 148 + ["c", "d"]})
    assert set(features) == {"flag", "kind=a", "kind=b", "kind=(other)"}
    assert_allclose([features["flag"].max(), features["kind=(other)"].max()], [2**0.5, 0.5**0.5])


def test_ratings_keep_their_relative_scale(rng):
    ratings = {f"q{index}": rng.integers(1, 6, 300) for index in range(5)}
    ratings["low_variance"] = np.append([2, 4], np.full(298, 3))
    features = fit_transform(ratings)
    expected_ratio = ratings["low_variance"].std() / ratings["q0"].std()
    assert features["low_variance"].std() / features["q0"].std() == pytest.approx(expected_ratio)


@pytest.mark.parametrize("magnitude", [1e-200, 1e200])
def test_scaling_is_invariant_to_extreme_magnitudes(magnitude, rng):
    values = rng.normal(size=100)
    assert_array_equal(fit_transform({"x": values * magnitude})["x"], fit_transform({"x": values})["x"])
