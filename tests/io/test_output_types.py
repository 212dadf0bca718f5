"""Every input cell comes back equal in every output format."""

import csv
import tempfile
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.batching import force_batching

from kentroid.io.options import ReadOptions
from kentroid.io.read import read_table
from kentroid.io.write import write_labeled_table

ROW_COUNT = 6
OUTPUT_NAMES = ("out.csv", "out.tsv", "out.parquet", "out.xlsx", "out/")

floats = st.floats(allow_nan=False, allow_infinity=False)
texts = st.text("ab é,\"'<&\n\t=", min_size=1).map(lambda text: f"x{text}x")
string_strategies = st.sampled_from(
    [
        st.integers(-(10**20), 10**20).map(str),
        st.integers(-99, 99).map(str),
        floats.map(repr),
        floats.map("{:.18e}".format),
        st.decimals(-99, 99, places=2).map(str),
        st.decimals(-1, 1, places=20).map("{:f}".format),
        st.from_regex(r"[01]{1,2}(\.[01]{1,2})?(E[01])?", fullmatch=True),
        st.dates().map(str),
        st.datetimes().map(str),
        st.sampled_from(["#DIV/0!", "unknown", "100+", "-999", "5"]),
        texts,
    ]
)
typed_strategies = st.sampled_from(
    [
        (pl.Int64, st.integers(-(2**63), 2**63 - 1)),
        (pl.Int8, st.integers(-99, 99)),
        (pl.Float64, floats),
        (pl.Decimal(38, 2), st.decimals(-(10**20), 10**20, places=2)),
        (pl.Boolean, st.booleans()),
        (pl.Date, st.dates()),
        (pl.Datetime("us"), st.datetimes()),
        (pl.String, st.sampled_from(["1", "1.10", "008.45", "2024-01-31", "NA"])),
        (pl.String, texts),
    ]
)


def generate_cells(draw, strategy):
    return draw(st.lists(st.none() | strategy, min_size=ROW_COUNT, max_size=ROW_COUNT))


def write_and_read(table, path):
    """Return the column `x` of the output, as another program reads it."""
    write_labeled_table(table, np.zeros(table.row_count), np.zeros(table.row_count), path)
    if path.endswith(".xlsx"):
        return [cell.value for cell in openpyxl.load_workbook(path).active["B"][1:]]
    if path.endswith((".parquet", "/")):
        return pl.read_parquet(path)["x"].to_list()
    with open(path, encoding="utf-8", newline="") as file:
        return [row["x"] or None for row in csv.DictReader(file, delimiter="\t" if path.endswith("tsv") else ",")]


def read_csv_cells(directory, cells, **options):
    pl.DataFrame({"key": "k", "x": cells}, {"key": pl.String, "x": pl.String}).write_csv(f"{directory}/in.csv")
    return read_table(Path(directory, "in.csv"), ReadOptions(header=True, keep_totals=True, **options))


def denotes_value(text, value):
    """Return whether `value`, rounded to the precision of `text`, is what `text` spells."""
    if isinstance(value, bool):
        return text == str(value).lower()
    if isinstance(value, date):
        return datetime.fromisoformat(text) == datetime.fromisoformat(str(value))
    if isinstance(value, float):
        digit_count = len("".join(map(str, Decimal(text).as_tuple().digits)).rstrip("0"))
        return Decimal(text) in (Decimal(repr(value)), Decimal(f"{value:.{max(digit_count - 1, 0)}e}"))
    return Decimal(text) == value if isinstance(value, int | Decimal) else text == value


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.data(), string_strategies, st.booleans())
def test_every_text_cell_comes_back_equal(data, strategy, is_batched):
    cells = generate_cells(data.draw, strategy)
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as monkeypatch:
        if is_batched:
            force_batching(monkeypatch, 2, on_disk=True)
        table = read_csv_cells(directory, cells, decimal=".")
        for name in OUTPUT_NAMES:
            output = write_and_read(table, f"{directory}/{name}")
            assert all(map(denotes_value, cells, output, strict=True)), name
            assert len(set(output)) >= len(set(cells) - {"-0.0", "-0.00"}), name
            assert output == cells or not name.endswith("sv")


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.data(), typed_strategies, st.booleans())
def test_every_typed_cell_comes_back_equal(data, typed_strategy, is_batched):
    dtype, strategy = typed_strategy
    cells = generate_cells(data.draw, strategy)
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as monkeypatch:
        if is_batched:
            force_batching(monkeypatch, 2, on_disk=True)
        pl.DataFrame({"key": "k", "x": pl.Series(cells, dtype=dtype)}).write_parquet(f"{directory}/in")
        table = read_table(f"{directory}/in", ReadOptions(decimal="."))
        for name in OUTPUT_NAMES:
            output = write_and_read(table, f"{directory}/{name}")
            if name in ("out.parquet", "out/"):
                assert output == cells
                assert pl.read_parquet(f"{directory}/{name}").schema["x"] == dtype
            for cell, value in zip(cells, output, strict=True):
                if isinstance(value, str):
                    assert denotes_value(value, cell), name
                else:
                    assert value == cell or (dtype != pl.String and denotes_value(str(cell), value)), name


@pytest.mark.parametrize("is_batched", [False, True])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "NA", "-3"], [1, None, -3]),
        (["12.50", "3.00", "0.99"], [12.5, 3.0, 0.99]),
        (["2", "2.5", "1e-05"], [2.0, 2.5, 1e-5]),
        (["2.0", "2.25", "0.30000000000000004"], [2.0, 2.25, 0.1 + 0.2]),
        (["1.000000000000000056e-01", "2.000000000000000000e+00"], [0.1, 2.0]),
        (["1,200.50", "(3.00)", "4.25-"], [1200.5, -3.0, -4.25]),
        (["1.200,5", "2,25", "3"], [1200.5, 2.25, 3.0]),
        (["1,200", "1,000,000", "3"], [1200, 1_000_000, 3]),
        (["true", "FALSE"], [True, False]),
        (["1.1", "1.2", "1.10"], None),
        (["250.00", "250.00", "250.0"], None),
        (["250.00", "1.00", "008.45"], None),
        (["123456", "7", "1234E5"], None),
        (["1.5", "2.5", "0.12345678901234567890"], None),
        (["1", "2", "1180000000000000001"], None),
        (["$1", "$2", "3"], None),
        (["40%", "7%"], None),
        (["1", "2", "3", "#DIV/0!"], None),
        (["1", "2", "3", "100+"], None),
    ],
    ids=str,
)
def test_text_column_is_typed_only_without_loss(cells, expected, is_batched, tmp_path, monkeypatch):
    table = read_csv_cells(tmp_path, cells)
    if is_batched:
        force_batching(monkeypatch, 1, on_disk=False)
        table = read_csv_cells(tmp_path, cells)
    assert repr(write_and_read(table, f"{tmp_path}/out.parquet")) == repr(expected or cells)


@pytest.mark.parametrize(
    ("cells", "expected_values", "expected_format"),
    [
        (["40%", "7%"], [0.4, 0.07], "0%"),
        (["12.3%", "0.7%"], [0.123, 0.007], "0.0%"),
        (["$1,200.50", "-$3.00"], [1200.5, -3], '"$"0.00'),
        (["12.50", "1.10"], [12.5, 1.1], "0.00"),
        (["1", "2", "3", "#DIV/0!"], [1, 2, 3, "#DIV/0!"], "General"),
    ],
    ids=str,
)
def test_workbook_displays_the_source_unit_and_decimals(cells, expected_values, expected_format, tmp_path):
    assert write_and_read(read_csv_cells(tmp_path, cells), f"{tmp_path}/out.xlsx") == expected_values
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["B2"].number_format == expected_format
