"""Parsing with the formats that were recorded for another table."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from support.batching import force_batching
from support.table_values import get_column_values

from kentroid.core.errors import InputError
from kentroid.io.read import read_table
from kentroid.table.columns import ColumnFormat

ROW_COUNT = 60


def make_cells(rng):
    """Return columns of strings in which some cells parse differently without the other rows."""
    integers = rng.integers(100, 5000, ROW_COUNT)
    days = rng.integers(1, 29, ROW_COUNT)
    months = rng.integers(1, 13, ROW_COUNT)

    def mix_cells(cells, replacements, replacement_count):
        return rng.permutation([*cells[replacement_count:], *rng.choice(replacements, replacement_count)])

    return pl.DataFrame(
        {
            "grouped": [f"{value:,}".replace(",", ".") for value in integers],
            "comma": [f"{value / 1000:g}".replace(".", ",") for value in [1500, *integers[1:]]],
            "joined": mix_cells([f"{m}/{d}/2024" for m, d in zip(months, days, strict=True)], ["-", "soon", "TBD"], 2),
            "censored": mix_cells(list(map(str, days)), ["30+", "<1", "-"], 12),
            "marked": mix_cells(list(map(str, integers)), ["(X)", "pending"], 15),
            "share": mix_cells([f"0,{day:02}" for day in days], ["40%", "5%"], 10),
            "region": rng.choice(["NA", "EMEA", "Japan"], ROW_COUNT),
            "grade": rng.choice(["007", "1.10", "yes", "2024-01-31", "other", "NA"], ROW_COUNT),
        }
    )


def read_with_hints(training_cells, cells):
    formats = read_table(pl.DataFrame(training_cells)).get_formats(training_cells)
    return get_column_values(read_table(pl.DataFrame(cells), formats=formats))


@pytest.mark.parametrize("seed", range(3))
def test_row_parses_alone_as_in_its_table(seed):
    cells = make_cells(np.random.default_rng(seed))
    table = read_table(cells)
    assert [column.kind for column in table.columns] == [*["number"] * 2, "date", *["number"] * 3, *["text"] * 2]
    formats = table.get_formats(table.column_names)
    expected = get_column_values(table)
    for row_index in range(ROW_COUNT):
        actual = get_column_values(read_table(cells[row_index], formats=formats))
        assert actual == {name: [values[row_index]] for name, values in expected.items()}


@pytest.mark.parametrize("on_disk", [False, True])
def test_formats_and_values_do_not_depend_on_batching(monkeypatch, on_disk):
    cells = make_cells(np.random.default_rng(0))
    expected = read_table(cells)
    force_batching(monkeypatch, 7, on_disk=on_disk)
    actual = read_table(cells)
    assert len(actual.partitions) > 1
    assert actual.columns == expected.columns
    assert get_column_values(actual) == get_column_values(expected)


def test_hint_is_matched_despite_case_and_underscores():
    assert read_with_hints({"Net Income": ["1.200,5"]}, {"net_income": ["3.500"]}) == {"net_income": [3500]}


def test_hints_are_ignored_if_one_column_contradicts_its_hint():
    values = read_with_hints({"a": ["1.200"], "b": ["2,5"]}, {"a": ["3.500"], "b": ["2.5"]})
    assert values == {"a": [3.5], "b": [2.5]}


@pytest.mark.parametrize(("training_values", "expected_value"), [([0.1, 0.9], 0.4), ([10.0, 90.0], 40)])
def test_percentage_takes_the_scale_of_the_training_values(training_values, expected_value):
    assert read_with_hints({"x": training_values}, {"x": ["40%"]}) == {"x": [expected_value]}


def test_fraction_is_rejected_where_training_cells_had_percent_signs():
    assert read_with_hints({"x": ["10%", "90%"]}, {"x": [40]}) == {"x": [40]}
    with pytest.raises(InputError, match=r"0\.4 could be 0\.4% or 40%"):
        read_with_hints({"x": ["10%", "90%"]}, {"x": [0.4]})


def test_ambiguous_date_is_rejected_unless_the_hint_has_an_order():
    with pytest.raises(InputError, match="`date_order="):
        read_with_hints({"x": ["2024-01-31"]}, {"x": ["01/02/2024"]})
    table = read_table(pl.DataFrame({"x": ["01/02/2024"]}), formats={"x": ColumnFormat("date", date_order="mdy")})
    assert get_column_values(table) == {"x": [date(2024, 1, 2)]}


def test_words_stay_text_where_every_training_cell_was_a_number():
    assert read_with_hints({"x": ["1", "2"]}, {"x": ["low", "high"]}) == {"x": ["low", "high"]}
