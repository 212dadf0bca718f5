"""Conversion of pandas, Polars, Arrow and NumPy data, also when it is read from Parquet."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.batching import force_batching
from support.table_values import get_column_values

from kentroid import InputError, inspect
from kentroid.io.dataframes import convert_to_frame
from kentroid.io.read import read_table


def test_pandas_index_and_object_columns_are_converted():
    frame = pd.DataFrame({0: [1, "2.5", None], "c": pd.Categorical([1, 2, 1])}, index=["a", "b", "c"])
    expected = {"index": ["a", "b", "c"], "0": [1, 2.5, None], "c": ["1", "2", "1"]}
    assert get_column_values(read_table(frame)) == expected


def test_duplicate_names_get_suffix_and_integer_index_is_dropped():
    assert read_table(pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]).iloc[::-1]).column_names == ["a", "a_2"]
    assert read_table(pa.table([[1], [2]], names=["a", "a"])).column_names == ["a", "a_2"]


@pytest.mark.parametrize("is_out_of_core", [False, True])
def test_out_of_range_date_is_a_missing_value(is_out_of_core, tmp_path, monkeypatch):
    frame = pl.DataFrame({"day": pl.Series([0, 2**31 - 1]).cast(pl.Date)})
    frame.with_columns(nested=pl.struct(pl.concat_list("day"))).write_parquet(tmp_path / "in")
    if is_out_of_core:
        force_batching(monkeypatch, 10, on_disk=True)
    expected_rows = [["1970-01-01", '{"day":["1970-01-01"]}'], ["infinity", '{"day":[null]}']]
    assert inspect(tmp_path / "in").first_rows == expected_rows
    assert read_table(tmp_path / "in").get_column("day").missing_count == 1


@pytest.mark.parametrize("is_out_of_core", [False, True])
def test_utc_offset_is_converted_to_utc(is_out_of_core, tmp_path, monkeypatch, capfd):
    frame = pd.DataFrame({"time": pd.to_datetime(["2024-01-31T12:00+05:30"])})
    frame.to_parquet(tmp_path / "in")
    if is_out_of_core:
        force_batching(monkeypatch, 10, on_disk=True)
    for source in (frame, frame.convert_dtypes(dtype_backend="pyarrow"), pa.table(frame).to_reader(), tmp_path / "in"):
        assert inspect(source).first_rows[0][0].startswith("2024-01-31 06:30:00")
    assert capfd.readouterr().err == ""  # A Polars panic prints to standard error even if it is caught.


def test_nested_utc_offset_is_converted_to_utc(read_content, tmp_path):
    def create_table(time_zone):
        timestamp = pa.timestamp("us", time_zone)
        return pa.table(
            {
                "list": pa.array([[0]], pa.list_(timestamp)),
                "array": pa.array([[0]], pa.list_(timestamp, 1)),
                "struct": pa.array([{"time": 0}], pa.struct({"time": timestamp})),
                "map": pa.array([[("key", 0)]], pa.map_(pa.string(), timestamp)),
            }
        )

    expected = get_column_values(read_table(create_table("UTC")))
    assert get_column_values(read_table(create_table("+05:30"))) == expected
    pq.write_table(create_table("+05:30"), tmp_path / "in.parquet")
    assert get_column_values(read_table(tmp_path / "in.parquet")) == expected
    assert get_column_values(read_content(gzip.compress((tmp_path / "in.parquet").read_bytes()))) == expected


def test_supported_time_zone_is_kept():
    table = pa.table({"time": pa.array([0], pa.timestamp("us", "Asia/Tokyo"))})
    assert convert_to_frame(table).schema["time"] == pl.Datetime("us", "Asia/Tokyo")


def test_nested_bytes_are_formatted_as_hex():
    assert inspect(pl.DataFrame({"image": [{"bytes": b"\xff"}]})).first_rows == [['{"bytes":"ff"}']]


def test_array_with_invalid_code_points_is_rejected():
    with pytest.raises(InputError, match="not Unicode"):
        read_table(np.array([65, 2**31], np.uint32).view("U1"))


def test_named_index_levels_are_marked_and_kept_despite_a_column_of_that_name():
    frame = pd.DataFrame({"key": [7, 3], "x": [0.5, 1.5]})
    assert read_table(frame.set_index("key")).source_metadata.index_names == ("key",)
    assert read_table(frame.set_index("key", drop=False)).column_names == ["key", "x"]
    table = read_table(frame.set_index(pd.Index([1, 2], name="key")))
    assert table.source_metadata.index_names == ("key_index",)
    assert table.read_cells().rows() == [(1, 7, 0.5), (2, 3, 1.5)]
