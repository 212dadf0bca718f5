"""Workbook cells whose number format or error value determines their text."""

import io
import re
import zipfile

import openpyxl
import pytest
import xlwt
from support.file_formats import capture_bytes

from kentroid.io.excel import formatted_cells
from kentroid.io.excel.reader import read_sheet
from kentroid.io.options import ReadOptions

FORMATTED_COLUMNS = [
    ("0%", [0.4, 0.07, -1.25], ["40%", "7%", "-125%"]),
    ("0%", [0.4, 0.123456, 0], ["40%", "12.3456%", "0%"]),
    ("0.0%;[Red]-0.0%", [0.4, 0.125, -0.29], ["40.0%", "12.5%", "-29.0%"]),
    ('0"%"', [40, 7, 1.5], ["40", "7", "1.5"]),
    ("00000", [2134, 0, 1234567], ["02134", "00000", "1234567"]),
    ("00000", [2134.5, -5, "text"], ["2134.5", "-5", "text"]),
    ("000.00", [8.45, 250, 0.5], ["008.45", "250.00", "000.50"]),
    ("000\\-00\\-0000", [12345678, 1, 123456789], ["012-34-5678", "000-00-0001", "123-45-6789"]),
    ('"INV-"0000', [7, 12, 12345], ["INV-0007", "INV-0012", "INV-12345"]),
    ("[<=9999999]###\\-####;\\(###\\)\\ ###\\-####", [5550123, 2025550123, None], ["555-0123", "(202) 555-0123", None]),
    ("[h]:mm", [1.5625, 0.25, -0.5], ["37:30", "6:00", "-12:00"]),
    ("[h]:mm", [1.5625, 1 / 86_400, 0], ["37:30:00", "0:00:01", "0:00:00"]),
    ("[h]:mm:ss", [1.5625, 100, 0], ["37:30:00", "2400:00:00", "0:00:00"]),
    ("hh:mm", [0.375, 1.5625, 0], ["09:00", "37:30", "00:00"]),
    ("mm:ss.0", [90.5 / 86_400, 0.0625, 0], ["01:30.5", "90:00.0", "00:00.0"]),
    ('"$"#,##0.00', [1200.125, 1, -2], ["1200.125", "1", "-2"]),
    ("0.00E+00", [1200.125, 1, -2], ["1200.125", "1", "-2"]),
    ("yyyy-mm-dd", [45_322, 45_323, None], ["2024-01-31", "2024-02-01", None]),
    ("General", ["#DIV/0!", 1, "#N/A"], ["#DIV/0!", "1", "#N/A"]),
]
EXPECTED_COLUMNS = [expected for *_, expected in FORMATTED_COLUMNS]


def serialize_formatted_xlsx(first_row, first_column):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "A smaller sheet"
    worksheet = workbook.create_sheet("data")
    for column_index, (format_code, values, _) in enumerate(FORMATTED_COLUMNS, first_column):
        for row_index, value in enumerate(values, first_row):
            worksheet.cell(row_index, column_index, value).number_format = format_code
    return capture_bytes(workbook.save)


def read_columns(content):
    grid, _ = read_sheet("in", content, ReadOptions())
    return [column.to_list() for column in grid]


def edit_sheets(content, edit_xml):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(buffer, "w") as target:
        for name in source.namelist():
            target.writestr(name, edit_xml(source.read(name)) if "worksheets/" in name else source.read(name))
    return buffer.getvalue()


@pytest.mark.parametrize(("first_row", "first_column"), [(1, 1), (4, 20), (1000, 700)])
def test_xlsx_cells_are_read_as_displayed_without_rounding(first_row, first_column):
    assert read_columns(serialize_formatted_xlsx(first_row, first_column)) == EXPECTED_COLUMNS


@pytest.mark.parametrize(
    "edit_xml",
    [
        lambda xml: re.sub(rb' r="[A-Z]*[0-9]+"', b"", xml),
        lambda xml: re.sub(rb"<(/?)(?=[a-z])", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x="),
        lambda xml: re.sub(rb'<c (r="\w+") ([^>/]*)><v>', rb"<c \2 \1>\n<f>1/2</f>\n<v>", xml),
    ],
    ids=["no references", "namespace prefix", "formulas and attribute order"],
)
def test_equivalent_xml_gives_the_same_cells(edit_xml, monkeypatch):
    monkeypatch.setattr(formatted_cells, "SCAN_BLOCK_BYTES", 100)
    assert read_columns(edit_sheets(serialize_formatted_xlsx(1, 1), edit_xml)) == EXPECTED_COLUMNS


def test_error_is_kept_in_workbook_without_formats():
    workbook = openpyxl.Workbook()
    workbook.active.append(["#REF!", 1])
    assert read_columns(capture_bytes(workbook.save)) == [["#REF!"], ["1"]]


def test_xls_cells_are_read_like_xlsx_cells():
    workbook = xlwt.Workbook()
    worksheet = workbook.add_sheet("data")
    for column_index, (format_code, values, _) in enumerate(FORMATTED_COLUMNS, 2):
        style = xlwt.easyxf(num_format_str=format_code)
        for row_index, value in enumerate(values, 3):
            if str(value).startswith("#"):
                worksheet.row(row_index).set_cell_error(column_index, {"#DIV/0!": 0x07, "#N/A": 0x2A}[value])
            else:
                worksheet.write(row_index, column_index, value, style)
    assert read_columns(capture_bytes(workbook.save)) == EXPECTED_COLUMNS


def test_point_in_percentage_is_never_thousands_separator(read_content):
    workbook = openpyxl.Workbook()
    for row in (["rate"], [0.12345], [0.54321]):
        workbook.active.append(row)
    for cell in workbook.active["A"]:
        cell.number_format = "0%"
    assert read_content(capture_bytes(workbook.save), decimal=",").read_floats("rate").tolist() == [12.345, 54.321]
