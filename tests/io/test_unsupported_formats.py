"""Formats that are rejected by name."""

import gzip
import sqlite3
from contextlib import closing

import pandas as pd
import polars as pl
import pytest
from support.file_formats import capture_bytes, write_file

from kentroid import InputError
from kentroid.io.read import read_table

FRAME = pd.DataFrame({"x": [1.5, 2.5], "y": [3, 4]})
ARFF = b"% Comment, with commas\r\n\r\n@RELATION points\r\n@attribute x real\r\n@data\r\n1.5\r\n2.5\r\n"


def serialize_sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        FRAME.to_sql("points", connection)
        return connection.serialize()


@pytest.mark.parametrize(
    ("format_name", "create_content"),
    [
        ("ARFF", lambda: ARFF),
        ("ARFF", lambda: gzip.compress(ARFF)),
        ("SPSS", lambda: b"$FL2@(#) IBM SPSS STATISTICS DATA FILE".ljust(64) + b"\x02\0\0\0"),
        ("Stata", lambda: capture_bytes(lambda file: FRAME.to_stata(file, version=114))),
        ("Stata", lambda: capture_bytes(lambda file: FRAME.to_stata(file, version=118))),
        ("SQLite", serialize_sqlite),
        ("ORC", lambda: FRAME.to_orc()),
        ("Avro", lambda: capture_bytes(pl.from_pandas(FRAME).write_avro)),
    ],
)
def test_file_format_is_rejected_by_name(read_content, format_name, create_content):
    with pytest.raises(InputError, match=format_name):
        read_content(create_content())


@pytest.mark.parametrize("name", ["ORC", "@relationship", "% relation", "MATLAB"])
def test_column_name_is_not_a_signature(read_content, name):
    assert read_content(f"{name}\n1\n2\n").row_count == 2


@pytest.mark.parametrize(
    ("format_name", "marker_name"),
    [("Delta", "_delta_log/0.json"), ("Hudi", ".hoodie/hoodie.properties"), ("Iceberg", "metadata/v1.metadata.json")],
)
def test_transactional_table_is_rejected_by_name(tmp_path, format_name, marker_name):
    table_directory = tmp_path / "lake" / "sales"
    write_file(table_directory / marker_name, "{}")
    paths = [write_file(table_directory / f"data/year=2024/{index}.parquet", FRAME.to_parquet()) for index in range(2)]
    for source in (tmp_path, table_directory, paths[0].parent, table_directory / "**" / "*.parquet", paths):
        with pytest.raises(InputError, match=format_name):
            read_table(source)
    assert read_table(paths[0]).row_count == 2
