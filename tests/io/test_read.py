"""Every file format and in-memory source, through `read_table`."""

import gzip
import io
import random
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from support.file_formats import capture_bytes, serialize_array, serialize_sheets, write_file
from support.table_values import get_column_values

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.io.read import read_table
from kentroid.table.size_limits import MAX_CELL_BYTES

COLUMNS = {"city": ["Köln", "Besançon", None], "x": [1.5, None, 1e-12], "n": [1, 2, 3]}
FRAME = pl.DataFrame(COLUMNS)
CSV_TEXT = FRAME.write_csv()
VALID_FILES = {
    **{encoding: CSV_TEXT.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    "gzip": gzip.compress(CSV_TEXT.encode()),
    "parquet": capture_bytes(FRAME.write_parquet),
    "json lines": capture_bytes(FRAME.write_ndjson),
    "json lines with NaN": capture_bytes(FRAME.write_ndjson).replace(b'"x":null', b'"x":NaN'),
    "json array": capture_bytes(FRAME.write_json),
    "xlsx": serialize_sheets(data=[["Cities"], [], list(COLUMNS), *FRAME.rows()]),
}


def write_zipped_csv(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("table.csv", CSV_TEXT)


def write_oversized_sheet(file):
    with xlsxwriter.Workbook(file) as workbook:
        worksheet = workbook.add_worksheet()
        worksheet.write("A1", "a")
        worksheet.write("XFD1048576", "b")


INVALID_FILES_BY_MESSAGE = {
    "extends to cell XFD1048576": capture_bytes(write_oversized_sheet),
    "is empty": b"",
    "binary": bytes(range(256)) * 9,
    "gzip": VALID_FILES["gzip"][:-12],
    "Parquet": VALID_FILES["parquet"][:-12],
    "workbook": VALID_FILES["xlsx"][:-300],
    "JSON": VALID_FILES["json lines"][:-5],
    "NumPy": serialize_array(np.ones((9, 9)))[:-12],
    "pickled": serialize_array(np.array([{}, None])),
    "shape": serialize_array(np.ones((2, 2, 2, 2, 2))),
    "zip archive": capture_bytes(write_zipped_csv),
    "web page": b"<!DOCTYPE html>\n<html>Not found</html>",
    "100,001 columns": b"1," * 100_000 + b"1\n",
    "limit": b"a,b\n1," + b"x" * (MAX_CELL_BYTES + 1) + b"\n",
}


@pytest.mark.parametrize("file_format", VALID_FILES)
def test_every_format_gives_same_table_from_file_and_stdin(read_content, monkeypatch, file_format):
    assert get_column_values(read_content(VALID_FILES[file_format])) == COLUMNS
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(VALID_FILES[file_format])))
    assert get_column_values(read_table("-")) == COLUMNS


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch])
def test_every_frame_library_gives_same_table(create_frame):
    assert get_column_values(read_table(create_frame(COLUMNS))) == COLUMNS


@pytest.mark.parametrize("expected_message", INVALID_FILES_BY_MESSAGE)
def test_invalid_file_is_rejected_with_cause(read_content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_content(INVALID_FILES_BY_MESSAGE[expected_message])


def test_source_that_is_not_a_table_is_rejected(tmp_path):
    cases = [(tmp_path / "absent.csv", "does not exist"), (tmp_path, "is empty"), (3, "not a table")]
    for source, expected_message in cases:
        with pytest.raises(InputError, match=expected_message):
            read_table(source)


@pytest.mark.parametrize(
    ("content", "options", "keyword", "flag"),
    [
        ("a,b\n", {}, "`header=False`", "--no-header"),
        ("a,b\n1,2\n", {"sheet": 1}, "`sheet`", "--sheet"),
        ("a,b\n1,2\n", {"decimal": ";"}, "`decimal`", "--decimal"),
        ("a,b\n1,2\n", {"separator": "::"}, "`separator`", "--separator"),
        ("a,b\n1,2\n", {"encoding": "runes"}, "`encoding`", "--encoding"),
        ("a;b\n1.234;1\n2.500;2\n", {}, "`decimal=','`", "--decimal ,"),
    ],
)
def test_error_names_parameter_in_spelling_of_each_interface(read_content, content, options, keyword, flag):
    with pytest.raises(InputError) as raised:
        read_content(content, **options)
    assert keyword in str(raised.value)
    assert "--" not in str(raised.value)
    assert flag in raised.value.message.render(Parameter.format_option)


def test_random_text_is_read_or_rejected_without_other_errors(read_content):
    rng = random.Random(0)
    tokens = [*',,,;\t \n\n\n\r"#-.12a', "1,234", "NA", "Total", "2024-01-31", "yes", "$"]
    outcomes = set()
    for _ in range(300):
        try:
            table = read_content("".join(rng.choices(tokens, k=rng.randrange(30))))
            outcomes.add("has rows" if table.row_count > 0 else "has no rows")
        except InputError:
            outcomes.add("rejected")
    assert outcomes == {"has rows", "rejected"}


@pytest.mark.parametrize("file_format", ["utf-8", "parquet"])
def test_reading_imports_no_heavy_library(tmp_path, file_format):
    script = """
import sys
import kentroid.io.write
from kentroid.io.read import read_table
read_table(sys.argv[1]).read_floats("x")
print(*{"pandas", "pyarrow", "sklearn", "fastexcel", "xlsxwriter", "numba"} & set(sys.modules))
"""
    path = write_file(tmp_path / "in", VALID_FILES[file_format])
    expected_modules = [b"pyarrow"] if "parquet" in file_format else []
    assert subprocess.check_output([sys.executable, "-c", script, path]).split() == expected_modules


def test_reading_changes_no_process_wide_setting(tmp_path):
    script = """
import csv, os, sys
import polars, pyarrow
from PIL import Image

def get_settings():
    return dict(os.environ), csv.field_size_limit(), Image.MAX_IMAGE_PIXELS

os.environ.pop("ARROW_DEFAULT_MEMORY_POOL", None)
expected_settings = get_settings()
from kentroid.io.image import read_image
from kentroid.io.read import read_table
read_table(sys.argv[1])
read_table(pyarrow.table({"time": pyarrow.array([0], pyarrow.timestamp("us", "+05:30"))}))
read_image(Image.new("RGB", (2, 2)))
assert get_settings() == expected_settings
"""
    subprocess.run([sys.executable, "-c", script, write_file(tmp_path / "in.csv", CSV_TEXT)], check=True)
