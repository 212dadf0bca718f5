"""Labeled output in every format."""

import csv
import os
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import polars as pl
import pytest

from kentroid.core.errors import InputError
from kentroid.io.read import read_table
from kentroid.io.write import validate_output_path, write_labeled_table

CSV_TEXT = (
    "zip,price,n,day,note,card\n"
    '00101,"1,200.50",3,2024-01-31,=1+1,1234567890123456789\n'
    "20002,-0.10,NA,2024-02-01,<r>a & b</r>,1234567890123456780\n"
)
LABELS = [1, -1]
DISTANCES = [0.5, np.nan]

requires_posix = pytest.mark.skipif(os.name != "posix", reason="requires links or resource limits")
for_each_output_format = pytest.mark.parametrize("file_name", ["out.csv", "out.parquet", "out.xlsx"])


def read_csv_rows(path, separator=","):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter=separator))


@pytest.mark.parametrize(("file_name", "separator"), [("out.csv", ","), ("out.TSV", "\t")])
def test_csv_output_preserves_source_cells(read_content, tmp_path, file_name, separator):
    (note,) = write_labeled_table(read_content(CSV_TEXT), LABELS, DISTANCES, tmp_path / file_name)
    assert read_csv_rows(tmp_path / file_name, separator) == [
        ["zip", "price", "n", "day", "note", "card", "cluster", "distance"],
        ["00101", "1,200.50", "3", "2024-01-31", "'=1+1", "1234567890123456789", "1", "0.5"],
        ["20002", "-0.10", "NA", "2024-02-01", "<r>a & b</r>", "1234567890123456780", "", ""],
    ]
    assert "1 cell " in note


def test_dash_writes_csv_to_stdout(read_content, capfdbinary):
    write_labeled_table(read_content("a\n1\n2\n"), LABELS, DISTANCES, "-")
    assert capfdbinary.readouterr().out == b"a,cluster,distance\n1,1,0.5\n2,,\n"


def test_only_formulas_are_escaped_and_reading_unescapes_them(tmp_path):
    formulas = ["=A1", "+A1", "-2+3", "@SUM(A1)", "\t=A1", "-1+cmd|' /C calc'!A0"]
    safe_values = ["-5", "+1.5e3", "-$1,200", "-4,5%", "+44 (0)20 7946-0958", "-", "a=b"]
    table = read_table(pl.DataFrame({"=x": formulas + safe_values}))
    (note,) = write_labeled_table(table, [0] * 13, [0] * 13, tmp_path / "out.csv")
    escaped_cells = ["'" + cell for cell in ["=x", *formulas]]
    assert [row[0] for row in read_csv_rows(tmp_path / "out.csv")] == escaped_cells + safe_values
    assert "7 cells" in note
    assert table.read_cells()["=x"].to_list() == formulas + safe_values
    assert read_table(tmp_path / "out.csv").read_values("=x")[0] == "=A1"


def test_parquet_output_has_typed_numbers_and_string_codes(read_content, tmp_path):
    write_labeled_table(read_content(CSV_TEXT), LABELS, DISTANCES, tmp_path / "out.parquet")
    output = pl.read_parquet(tmp_path / "out.parquet")
    assert output.rows() == [
        ("00101", 1200.5, 3, date(2024, 1, 31), "=1+1", "1234567890123456789", 1, 0.5),
        ("20002", -0.1, None, date(2024, 2, 1), "<r>a & b</r>", "1234567890123456780", None, None),
    ]
    assert output["n"].dtype == pl.Int64


def test_xlsx_output_has_typed_numbers_and_literal_strings(read_content, tmp_path):
    write_labeled_table(read_content(CSV_TEXT), LABELS, DISTANCES, tmp_path / "out.xlsx")
    worksheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(worksheet.values)[1:] == [
        ("00101", 1200.5, 3, datetime(2024, 1, 31), "=1+1", "1234567890123456789", 1, 0.5),
        ("20002", -0.1, "NA", datetime(2024, 2, 1), "<r>a & b</r>", "1234567890123456780", None, None),
    ]
    assert worksheet["E2"].data_type == "s"


@for_each_output_format
def test_unparsable_value_in_numeric_column_is_preserved(read_content, tmp_path, file_name):
    write_labeled_table(read_content("a,b\n1,1\n2,1\nabout 3,1\n4,1\n"), [0] * 4, [0] * 4, tmp_path / file_name)
    assert read_table(tmp_path / file_name).read_cells()["a"].to_list() == ["1", "2", "about 3", "4"]


@for_each_output_format
def test_every_dtype_can_be_written(tmp_path, file_name):
    large_integer = 2**62 + 1
    cells = {
        "list": [1, 2],
        "struct": {"a": 1},
        "binary": b"\x00",
        "duration": timedelta(1),
        "decimal": Decimal("1.5"),
        "datetime": datetime(2024, 1, 31, tzinfo=UTC),
        "boolean": True,
        "infinity": np.inf,
        "large_integer": large_integer,
        "early_date": date(1850, 1, 1),
        "nothing": None,
    }
    table = read_table(pl.DataFrame({name: [cell, None] for name, cell in cells.items()}))
    write_labeled_table(table, [0, 1], [1, 1], tmp_path / file_name)
    output = read_table(tmp_path / file_name)
    assert output.column_names == [*table.column_names, "cluster", "distance"]
    assert str(output.read_cells()["large_integer"][0]) == str(large_integer)


def test_label_columns_get_suffix_if_name_exists(read_content, tmp_path):
    (note,) = write_labeled_table(read_content("Cluster,a\n1,2\n3,4\n"), LABELS, DISTANCES, tmp_path / "out.csv")
    assert read_csv_rows(tmp_path / "out.csv")[0] == ["Cluster", "a", "cluster_2", "distance_2"]
    assert "cluster_2" in note


@requires_posix
def test_output_path_is_validated_without_creating_files(tmp_path):
    input_path = tmp_path / "in.csv"
    input_path.write_text("a\n1\n")
    (tmp_path / "symlink.csv").symlink_to(input_path)
    (tmp_path / "hardlink.csv").hardlink_to(input_path)
    (tmp_path / "directory.csv").mkdir()
    initial_paths = set(tmp_path.iterdir())
    expected_messages = {
        "out.doc": "Cannot infer the output format",
        "absent/out.csv": "does not exist",
        "directory.csv": "is a directory",
        **dict.fromkeys(["in.csv", "symlink.csv", "hardlink.csv"], "is the input"),
    }
    for file_name, expected_message in expected_messages.items():
        with pytest.raises(InputError, match=expected_message):
            validate_output_path(tmp_path / file_name, [input_path])
    validate_output_path(tmp_path / "out.csv", [input_path, "-"])
    validate_output_path("-", ["-"])
    assert set(tmp_path.iterdir()) == initial_paths


@requires_posix
@for_each_output_format
def test_full_disk_raises_input_error_and_leaves_no_file(tmp_path, file_name):
    resource = pytest.importorskip("resource")
    table = read_table(np.random.default_rng(0).random((2000, 3)))
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, hard_limit))
    try:
        with pytest.raises(InputError, match="cannot be written"):
            write_labeled_table(table, np.zeros(2000), np.zeros(2000), tmp_path / file_name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert not list(tmp_path.iterdir())
