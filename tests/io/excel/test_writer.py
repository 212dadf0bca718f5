"""Writing of workbooks."""

from datetime import date, datetime

import numpy as np
import openpyxl
import polars as pl
import pytest

from kentroid.core.errors import InputError
from kentroid.io.read import read_table
from kentroid.io.write import write_labeled_table


def write_workbook(source, path):
    table = read_table(source)
    write_labeled_table(table, np.zeros(table.row_count), np.zeros(table.row_count), path)
    return path


def test_special_characters_and_full_precision_floats_round_trip(tmp_path):
    strings = ["<b>&amp;</b>", " padded ", "_x0041_", "bell\x07", "two\r\nlines", "日本 🙂", "$1"] * 1500
    columns = {"words & <more>": strings, "time": datetime(2024, 1, 31, 12, 30, 5), "flag": True}
    frame = pl.DataFrame(columns | {f"n{index}": np.arange(len(strings)) / 7 + index for index in range(27)})
    output = pl.read_excel(write_workbook(frame, tmp_path / "out.xlsx"))
    assert output.select(frame.columns).rows() == frame.rows()


def test_strings_are_not_converted_to_formulas_urls_or_numbers(tmp_path):
    strings = ["=1+1", "{=A1}", "https://example.com", "mailto:a@example.com", "007", "1e5"]
    worksheet = openpyxl.load_workbook(write_workbook(pl.DataFrame({"=x": strings}), tmp_path / "out.xlsx")).active
    cells = [(cell.value, cell.data_type, cell.hyperlink) for cell in worksheet["A"]]
    assert cells == [(text, "s", None) for text in ["=x", *strings]]


@pytest.mark.parametrize("names", [["a", "b"], ["a", "A"], ["=a", "n" * 300], ["two\nlines", "0"]])
def test_any_column_names_are_written_as_frozen_header(tmp_path, names):
    frame = pl.DataFrame([[1.2345, 2.5], [date(2024, 1, 31), date(1850, 1, 1)]], schema=names)
    worksheet = openpyxl.load_workbook(write_workbook(frame, tmp_path / "out.xlsx")).active
    assert list(worksheet.values) == [
        (*names, "cluster", "distance"),
        (1.2345, datetime(2024, 1, 31), 0, 0),
        (2.5, "1850-01-01", 0, 0),
    ]
    assert worksheet["A1"].data_type == "s"
    assert worksheet["A2"].number_format == "General"
    assert worksheet["B2"].number_format == "yyyy-mm-dd"
    assert worksheet.freeze_panes == "A2"


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        (np.zeros(2**20), "1,048,576 rows"),
        (pl.DataFrame({"a": ["x" * 40_000]}), "32,767"),
        (pl.DataFrame({"a": ["🙂" * 20_000]}), "32,767"),
    ],
    ids=["row count", "cell length", "cell length in UTF-16"],
)
def test_table_beyond_excel_limits_is_rejected(tmp_path, source, expected_message):
    with pytest.raises(InputError, match=expected_message):
        write_workbook(source, tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())
