import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.batching import force_batching
from support.mixed_columns import make_mixed_columns

from kentroid import InputError
from kentroid.io.read import read_table
from kentroid.preprocessing.column_roles import infer_column_roles
from kentroid.preprocessing.options import PreprocessingOptions

ROW_COUNT = 200
RNG = np.random.default_rng(0)
MEASUREMENTS = RNG.normal(size=ROW_COUNT)


def infer_roles(values, name="x", **options):
    """Return the roles of a table of `values` and one ordinary numeric column."""
    table = read_table(pl.DataFrame({name: values, "other": MEASUREMENTS}))
    return infer_column_roles(table, PreprocessingOptions(**options)).roles


@pytest.mark.parametrize(
    ("name", "values", "expected_role"),
    [
        ("x", RNG.permutation(ROW_COUNT) + 1, "identifier"),
        ("x", RNG.choice(3 * ROW_COUNT, ROW_COUNT, replace=False), "identifier"),
        ("customerId", RNG.integers(10**6, size=ROW_COUNT), "identifier"),
        ("Account No", RNG.integers(10**6, 10**7, size=ROW_COUNT), "identifier"),
        ("x", [f"{code:05}" for code in RNG.integers(20_000, size=ROW_COUNT)], "identifier"),
        ("x", [f"{month:02}" for month in RNG.integers(1, 13, size=ROW_COUNT)], "category"),
        ("population", np.sort(RNG.choice(10**7, ROW_COUNT, replace=False)), "number"),
        ("number of children", RNG.integers(5, size=ROW_COUNT), "number"),
        ("amount paid", RNG.integers(1000, 9999, size=ROW_COUNT), "number"),
        ("x", [7] * ROW_COUNT, "constant"),
        ("x", ["a"] * ROW_COUNT, "constant"),
        ("x", [1.5, 2.5] * 10 + [None] * (ROW_COUNT - 20), "mostly empty"),
        ("x", ["2024-01-31", "2024-02-01"] * (ROW_COUNT // 2), "date"),
        ("x", ["10:30", "11:45"] * (ROW_COUNT // 2), "time of day"),
        ("x", [f"name {index}" for index in range(ROW_COUNT)], "mostly unique text"),
        ("x", [f"town {index % 90}" for index in range(ROW_COUNT)], "too many categories"),
        ("x", ["red", "blue"] * (ROW_COUNT // 2), "category"),
        ("x", ["yes", "no"] * (ROW_COUNT // 2), "number"),
        ("InvoiceNo", 536_000 + np.arange(ROW_COUNT) // 4 * 7, "identifier"),
        ("ORDERNUMBER", np.arange(ROW_COUNT) // 4 + 1, "identifier"),
        ("InvoiceNo", [f"C{index % 10}" for index in range(ROW_COUNT)], "identifier"),
        ("Beleg Nr", 40_000 + np.arange(ROW_COUNT) // 4 * 7, "identifier"),
        ("order_num", RNG.poisson(2, ROW_COUNT), "number"),
        ("__index_level_0__", RNG.integers(1000, size=ROW_COUNT), "identifier"),
        ("Unnamed: 0", RNG.integers(1000, size=ROW_COUNT), "identifier"),
        ("", RNG.integers(1000, size=ROW_COUNT), "identifier"),
        ("x", 1_180_000_000_000_000_001 + 1000 * np.arange(ROW_COUNT), "identifier"),
        ("Mobile", 2_125_550_000 + np.arange(ROW_COUNT) % 9 * 731, "contact details"),
        ("phones", RNG.integers(900, size=ROW_COUNT), "number"),
        ("x", [f"person{index % 15}@example.com" for index in range(ROW_COUNT)], "contact details"),
        ("x", [f"(212) 555-01{index % 15:02}" for index in range(ROW_COUNT)], "contact details"),
        ("x", [f"+4420794609{index % 15:02}" for index in range(ROW_COUNT)], "contact details"),
        ("x", ["1000-2000", "2000-5000"] * (ROW_COUNT // 2), "category"),
        ("OrderDate", RNG.uniform(44_000, 45_500, ROW_COUNT), "date"),
        ("created_at", RNG.integers(44_000, 45_500, ROW_COUNT), "date"),
        ("date", 20_240_101 + RNG.integers(28, size=ROW_COUNT), "date"),
        ("salary", RNG.integers(40_000, 50_000, ROW_COUNT), "number"),
        ("sales to date", RNG.integers(10_000, 50_000, ROW_COUNT), "number"),
        ("distance", np.abs(MEASUREMENTS), "number"),
    ],
)
def test_role_is_inferred_from_name_and_values(name, values, expected_role):
    assert infer_roles(values, name)[name or "column_1"] == expected_role


def test_short_sequence_is_an_identifier_unless_named_like_a_coordinate():
    table = read_table(pl.DataFrame({"student": range(1, 7), "x": range(1, 7)}))
    assert infer_column_roles(table, PreprocessingOptions()).roles == {"student": "identifier", "x": "number"}


def test_previous_result_is_excluded_and_a_measured_distance_is_not():
    distances = np.abs(MEASUREMENTS)
    frame = pl.DataFrame({"distance": distances, "cluster_2": np.arange(ROW_COUNT) % 3, "distance_2": distances})
    roles = infer_column_roles(read_table(frame), PreprocessingOptions()).roles
    assert roles == {"distance": "number", "cluster_2": "previous result", "distance_2": "previous result"}


def test_named_index_is_an_input_only_on_request():
    table = read_table(pd.DataFrame({"shop": MEASUREMENTS * 9, "other": MEASUREMENTS}).set_index("shop"))
    assert infer_column_roles(table, PreprocessingOptions()).roles["shop"] == "identifier"
    assert infer_column_roles(table, PreprocessingOptions(columns="shop")).roles["shop"] == "number"


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    ("levels", "options"),
    [
        (["1.1", "1.10"], {"categorical": "x"}),
        (["250.0", "250.00"], {"label": "x"}),
        (["1", "Don't know"], {"categorical": "x"}),
        (["007", "012"], {}),
        (["1180000000000000001", "1180000000000000002"], {}),
        ([1_180_000_000_000_000_001, 1_180_000_000_000_000_002], {}),
        ([1_180_000_000_000_000_001, 1_180_000_000_000_000_002], {"label": "x"}),
    ],
)
def test_levels_of_numeric_codes_are_the_cells(monkeypatch, levels, options, is_large):
    if is_large:
        force_batching(monkeypatch, 30, on_disk=True)
    table = read_table(pl.DataFrame({"x": levels * (ROW_COUNT // 2), "other": MEASUREMENTS}))
    retyped = infer_column_roles(table, PreprocessingOptions(**options)).table
    assert retyped.read_values("x").to_list() == list(map(str, levels)) * (ROW_COUNT // 2)
    assert retyped.get_formats(["x"])["x"].kind == "text"


def test_integer_and_its_float_spelling_are_one_level():
    table = read_table(pl.DataFrame({"x": ["1", "1.0", "2"] * 20}))
    assert infer_column_roles(table, PreprocessingOptions(categorical="x")).table.read_values("x").n_unique() == 2


def test_ambiguous_dates_are_rejected_only_when_used():
    dates = ["01/02/2024", "03/04/2024"] * (ROW_COUNT // 2)
    assert infer_roles(dates)["x"] == "date"
    for options in ({"columns": "x"}, {"describe": "x"}):
        with pytest.raises(InputError, match="`date_order="):
            infer_roles(dates, **options)


def test_options_override_inferred_roles():
    assert infer_roles(np.arange(ROW_COUNT), columns="x") == {"x": "number", "other": "not chosen"}
    assert infer_roles(np.arange(ROW_COUNT) % 3, categorical="x")["x"] == "category"
    assert infer_roles(np.arange(ROW_COUNT) % 3, columns="*", label="x")["x"] == "label"
    assert infer_roles(["red", "blue"] * (ROW_COUNT // 2), scale="none")["x"] == "not a number"


def test_requesting_mostly_unique_text_raises():
    with pytest.raises(InputError, match="remove it from `columns`"):
        infer_roles([f"name {index}" for index in range(ROW_COUNT)], columns="x,other")


def test_large_table_has_the_roles_and_sentinels_of_a_small_one(monkeypatch):
    frame = make_mixed_columns()
    expected = infer_column_roles(read_table(frame), PreprocessingOptions())
    force_batching(monkeypatch, 7000, on_disk=False)
    actual = infer_column_roles(read_table(frame), PreprocessingOptions())
    assert actual.roles == expected.roles
    assert actual.sentinels == expected.sentinels == {"offset": ["-999"]}
