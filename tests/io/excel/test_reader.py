"""Reading of workbooks."""

import io
import zipfile
from datetime import date

import polars as pl
import pytest
from support.file_formats import serialize_sheets, serialize_xlsx

from kentroid.core.errors import InputError


def test_largest_sheet_is_read_unless_sheet_is_set(read_content):
    workbook = serialize_sheets(About=[["note"], ["hello"]], Data=[["a", "b"], [1, 2], [3, 4]], Empty=[])
    assert read_content(workbook).notes == ["Read sheet 'Data'. Use --sheet for 'About'."]
    assert read_content(workbook, sheet="about").column_names == ["note"]
    assert read_content(workbook, sheet="1").column_names == ["note"]
    with pytest.raises(InputError, match="'About', 'Data'"):
        read_content(workbook, sheet="Other")
    with pytest.raises(InputError, match="is empty"):
        read_content(workbook, sheet="Empty")


def test_full_precision_dates_and_leading_zeros_are_preserved(read_content):
    table = read_content(serialize_sheets(data=[["x", "day", "zip"], [1 / 3, date(2024, 1, 31), "007"]]))
    assert table.read_cells().row(0) == (repr(1 / 3), "2024-01-31", "007")


def test_point_in_numeric_cell_is_never_thousands_separator(read_content):
    workbook = serialize_sheets(data=[["numeric", "text", "price"], [1.234, "1.234", "2,5"], [2.125, "2.125", "3,75"]])
    table = read_content(workbook, decimal=",")
    assert table.read_floats("numeric").tolist() == [1.234, 2.125]
    assert table.read_floats("text").tolist() == [1234, 2125]


def test_large_numbers_are_preserved_next_to_decimal_commas(read_content):
    table = read_content(serialize_xlsx(None, pl.DataFrame({"price": ["1,5", "2,25"], "code": [4e12, 5e15]})))
    assert table.read_floats("code").tolist() == [4e12, 5e15]


def test_oversized_sheet_is_rejected_despite_small_declared_dimension(read_content):
    workbook = serialize_xlsx(None, pl.DataFrame({"a": [1, 2]}))
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook)) as source, zipfile.ZipFile(buffer, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b'r="A3"', b'r="XFD1048576"'))
    with pytest.raises(InputError, match="extends to cell XFD1048576"):
        read_content(buffer.getvalue())
