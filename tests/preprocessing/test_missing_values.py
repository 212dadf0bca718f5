import numpy as np
import polars as pl
import pytest
from support.batching import force_batching

from kentroid.io.read import read_table
from kentroid.preprocessing.column_roles import infer_column_roles
from kentroid.preprocessing.options import PreprocessingOptions

ROW_COUNT = 200
MEASUREMENTS = np.random.default_rng(0).normal(size=ROW_COUNT)


def infer_roles(values, **options):
    table = read_table(pl.DataFrame({"x": values, "other": MEASUREMENTS}))
    return infer_column_roles(table, PreprocessingOptions(**options))


def make_column(repeated_value, repeat_count=8, low=10, high=90):
    """Return evenly spaced values from `low` to `high`, after `repeat_count` copies of `repeated_value`."""
    regular_values = np.linspace(low, high, ROW_COUNT - repeat_count).round(1)
    return np.concatenate([np.full(repeat_count, repeated_value), regular_values])


@pytest.mark.parametrize(
    ("values", "expected_sentinels"),
    [
        (make_column(-200), ["-200"]),
        (make_column(99999), ["99999"]),
        (make_column(-999, high=5000), ["-999"]),
        (make_column(-200, low=-180, high=400), None),
        (make_column(-200, high=500), None),
        (make_column(-200, repeat_count=1), None),
        (make_column(5000), None),
        (make_column(99), None),
    ],
)
def test_sentinel_is_a_repeated_value_far_outside_the_range(values, expected_sentinels):
    column_roles = infer_roles(values)
    assert column_roles.sentinels.get("x") == expected_sentinels
    assert column_roles.table.get_column("x").missing_count == (8 if expected_sentinels else 0)


def test_missing_option_overrides_sentinel_detection():
    assert infer_roles(make_column(-200), missing="none").table.get_column("x").missing_count == 0
    assert infer_roles(make_column(0), missing=0).table.get_column("x").missing_count == 8


@pytest.mark.parametrize("is_large", [False, True])
def test_masking_a_token_makes_the_remaining_values_numeric(monkeypatch, is_large):
    if is_large:
        force_batching(monkeypatch, 30, on_disk=True)
    table = infer_roles(["refused", "1.5", "2", "7"] * (ROW_COUNT // 4), missing="Refused").table
    assert table.get_column("x").kind == "number"
    assert table.get_column("x").missing_count == ROW_COUNT // 4
    assert table.read_values("x").to_list() == [None, 1.5, 2, 7] * (ROW_COUNT // 4)


def test_missing_option_matches_a_censored_cell_but_not_its_bound():
    table = infer_roles(["100+", "100", "2", "7"] * (ROW_COUNT // 4), missing="100+").table
    assert table.read_values("x").to_list() == [None, 100, 2, 7] * (ROW_COUNT // 4)
