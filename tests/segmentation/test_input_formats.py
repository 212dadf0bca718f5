"""A model parses new rows as it parsed its training rows."""

import json
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kentroid import InputError, load, segment

ROW_COUNT = 40
FIRST_DATE = date(2024, 1, 1)
# Each function formats an integer from 0 to 299. Some of its cells are ambiguous without the rest of the column.
CELL_FORMATTERS = {
    "dot_thousands": lambda value: f"{value * 17:,}".replace(",", ".") + (",5" if value % 2 else ""),
    "comma_thousands": lambda value: f"{value * 17:,}" + (".5" if value % 2 else ""),
    "decimal_comma": lambda value: f"{value / 8:g}".replace(".", ","),
    "day_first": lambda value: f"{FIRST_DATE + timedelta(value):%d/%m/%Y}",
    "month_first": lambda value: f"{FIRST_DATE + timedelta(value):%m/%d/%Y}",
    "percent": lambda value: f"{value / 4:g}%",
    "fraction": lambda value: f"{value / 4:g}%" if value % 7 == 0 else f"{value / 400:g}",
    "region": lambda value: ["EMEA", "NA", "APAC"][value % 3],
    "grade": lambda value: ["01", "1.10", "1.1", "A"][value % 4],
    "suppressed": lambda value: "(X)" if value % 9 == 0 else str(value),
    "incomplete": lambda value: "" if value % 6 == 0 else str(value),
}


def write_lines(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def make_lines(names, seed=0):
    """Return a tab-separated table of the columns `names` and a plain numeric column."""
    rows = np.random.default_rng(seed).integers(300, size=(ROW_COUNT, len(names) + 1)).tolist()
    formatters = [*(CELL_FORMATTERS[name] for name in names), str]
    lines = ["\t".join(formatter(value) for formatter, value in zip(formatters, row, strict=True)) for row in rows]
    return ["\t".join([*names, "amount"]), *lines]


def assert_single_rows_match_training(names, seed, k, directory):
    header, *lines = make_lines(names, seed)
    segmentation = segment(write_lines(directory / "train.tsv", [header, *lines]), k, columns=[*names, "amount"])
    segmentation.save(directory / "model.json")
    model = load(directory / "model.json")
    expected_points = model.transform(directory / "train.tsv")
    for line, label, point in zip(lines, segmentation.labels, expected_points, strict=True):
        path = write_lines(directory / "row.tsv", [header, line])
        assert model.predict(path).labels.tolist() == [label], line
        assert_allclose(model.transform(path)[0], point, atol=1e-6, err_msg=line)


@pytest.mark.parametrize("name", CELL_FORMATTERS)
def test_single_row_of_each_format_gets_its_training_label(name, tmp_path):
    assert_single_rows_match_training([name], 0, 3, tmp_path)


@settings(max_examples=10, deadline=None, derandomize=True, database=None)
@given(
    names=st.lists(st.sampled_from(list(CELL_FORMATTERS)), min_size=2, max_size=4, unique=True),
    seed=st.integers(0, 1000),
    k=st.integers(2, 12),
)
def test_any_row_predicted_alone_gets_its_training_label(names, seed, k):
    with TemporaryDirectory() as directory:
        assert_single_rows_match_training(names, seed, k, Path(directory))


def test_refit_keeps_the_date_order_of_a_renamed_input(tmp_path):
    lines = [f"{month:02}/{day:02}/2024" for month in (1, 12) for day in range(1, 13)]
    path = write_lines(tmp_path / "train.csv", ["joined", *lines])
    with pytest.raises(InputError, match="date_order"):
        segment(path, 2, columns="joined")
    segmentation = segment(path, 2, columns="joined", date_order="mdy")
    refit = segment(write_lines(tmp_path / "new.csv", ["Joined", *lines]), from_model=segmentation.model)
    assert_array_equal(refit.labels, segmentation.labels)
    assert refit.model.input_formats["Joined"].date_order == "mdy"


def load_as_format_2(segmentation, path):
    segmentation.save(path)
    content = json.loads(path.read_text())
    del content["formats"], content["size_min"], content["size_max"]
    path.write_text(json.dumps(content | {"version": 2}))
    return load(path)


@pytest.mark.parametrize("level", ["3+", "Don't know", "NA"])
def test_format_2_model_keeps_levels_that_resemble_numbers_or_missing_values(level, tmp_path):
    placeholder_lines = ["answer", *["1", "2", "placeholder"] * 10]
    segmentation = segment(write_lines(tmp_path / "train.csv", placeholder_lines), 3)
    path = tmp_path / "model.json"
    load_as_format_2(segmentation, path)
    path.write_text(path.read_text().replace("placeholder", level))
    lines = [line.replace("placeholder", level) for line in placeholder_lines]
    assert_array_equal(load(path).predict(write_lines(tmp_path / "new.csv", lines)).labels, segmentation.labels)


def test_format_2_model_reads_percentages_as_the_source_stores_them(tmp_path):
    model = load_as_format_2(segment(pl.DataFrame({"rate": np.linspace(0, 1.5, 30)}), 2), tmp_path / "model.json")
    rows = pl.DataFrame({"rate": [0.25, 0.5, 1.25]})
    rows.write_excel(tmp_path / "rates.xlsx", column_formats={"rate": "0%"})
    text_path = write_lines(tmp_path / "rates.csv", ["rate", "0.25%", "0.5%", "1.25%"])
    assert_allclose(model.transform(tmp_path / "rates.xlsx"), model.transform(rows))
    assert_allclose(model.transform(text_path), model.transform(rows))


def test_format_2_model_reads_ambiguous_dates_with_the_day_first(tmp_path):
    segmentation = segment(write_lines(tmp_path / "train.tsv", make_lines(["day_first"])), 3, columns="day_first")
    model = load_as_format_2(segmentation, tmp_path / "model.json")
    points = [
        model.transform(write_lines(tmp_path / "row.csv", ["day_first", cell])) for cell in ("01/09/2024", "2024-09-01")
    ]
    assert_array_equal(*points)
