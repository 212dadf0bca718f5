import polars as pl
import pytest

from kentroid.core.errors import InputError
from kentroid.io.read import read_table
from kentroid.table.column_selection import match_columns, select_columns, select_single_column

COLUMN_NAMES = ["Age", "Income, net", "size [m]", "Z_a", "Z_b", "2", "Density\n(km2)"]


@pytest.fixture(scope="module")
def table():
    return read_table(pl.DataFrame({name: [1] for name in COLUMN_NAMES}))


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["Income, net"], ["Income, net"]),
        (["Z_b,Income, net, Age"], ["Z_b", "Income, net", "Age"]),
        (["size [m]"], ["size [m]"]),
        (["Z_*", "Z_a"], ["Z_a", "Z_b"]),
        (["age", "density (km2)"], ["Age", "Density\n(km2)"]),
        (["1,3-4"], ["Age", "size [m]", "Z_a"]),
        (["6.."], ["2", "Density\n(km2)"]),
        (["2"], ["2"]),
        ([], []),
    ],
)
def test_select_columns_accepts_names_globs_and_positions(table, patterns, expected):
    assert select_columns(table, patterns) == expected


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("Agee", "Did you mean 'Age'"), ("Q*", "Choose from 'Age'"), ("0", "from 1 to 7"), ("5-9", "from 1 to 7")],
)
def test_unknown_column_raises_with_suggestion(table, pattern, message):
    with pytest.raises(InputError, match=message):
        select_columns(table, [pattern])


def test_select_single_column_names_the_parameter(table):
    assert select_single_column(table, "age", "label") == "Age"
    with pytest.raises(InputError, match=r"`label` takes one column, but 'Z_\*' selects 2"):
        select_single_column(table, "Z_*", "label")


def test_match_columns_ignores_case_and_underscores(table):
    assert match_columns(table, ["Age", "z a", "height"]) == {"Age": "Age", "z a": "Z_a"}
