"""Reading and writing an out-of-core table gives the same result as for a small one."""

import csv
import gzip
import io
import sys

import numpy as np
import polars as pl
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.batching import force_batching

from kentroid import InputError
from kentroid.io import byte_stream
from kentroid.io.csv.records import split_at_record_boundaries
from kentroid.io.read import read_table
from kentroid.io.write import validate_output_path, write_labeled_table

ROW_COUNT = 1200
LATE_ROW_INDEX = 1100


def build_csv(header, format_row, late_row=None, footer=""):
    """Return the text of a CSV file. `late_row` replaces a row of one of the last batches."""
    rows = [format_row(index) for index in range(ROW_COUNT)]
    if late_row:
        rows[LATE_ROW_INDEX] = late_row
    return "\n".join([header, *rows]) + "\n" + footer


SIMPLE_CSV = build_csv("a,b", lambda index: f"{index},{index % 7}.5")
CSV_FILES = {
    "title, repeated header and total": build_csv(
        "Sales\n\nname,n",
        lambda index: f"x{index},{index}" + "\nname,n\n" * (index % 250 == 9),
        footer=f"\nTotal,{sum(range(ROW_COUNT))}\nSource: us\n",
    ),
    "subtotals": build_csv(
        "group,n", lambda index: f"g{index // 300}{' Total' * (index % 300 == 299)},{index}", footer="Total,1\n"
    ),
    "median footer": build_csv(
        "name,n", lambda index: f"x{index},{index * index}", footer=f"Median,{np.median(np.arange(ROW_COUNT) ** 2)}\n"
    ),
    "late decimal comma": build_csv("a;b", lambda index: f"{index % 9 + 1},{index % 900 + 100};x", "1,5;x"),
    "late thirteenth day": build_csv(
        "day,n", lambda index: f"0{index % 9 + 1}/0{index % 7 + 1}/2024,{index}", "01/13/2024,1"
    ),
    "late unparsable value": build_csv("a,b", lambda index: f"{index},{index}.5", "1,oops"),
    "late second currency": build_csv("a,b", lambda index: f"{index},${index}", "1,€5"),
    "late numeric code": build_csv("zip,b", lambda index: f"{1000 + index},yes", "0123,maybe"),
    "late spelling": build_csv("a,b", lambda index: f"{index},{'MALE' if index < 400 else 'Male'}"),
    "late value in unnamed column": build_csv("a,b,", lambda index: f"{index},1,", "1,1,x"),
    "late non-ASCII character": build_csv("a,b", lambda index: f"{index},x", "1,café").encode("cp1252"),
    "country codes": build_csv("a,b", lambda index: f"{index},{'NA' if index < 600 else 'NL'}"),
    "text after numbers": build_csv("a,b", lambda index: f"{index},{index if index < 900 else 'x'}"),
    "line breaks in cells": build_csv("a,b", lambda index: f'{index},"one\r\n""two"", {index}\n"'),
    "CR line endings": SIMPLE_CSV.replace("\n", "\r"),
    "UTF-16": SIMPLE_CSV.replace("a,", "é😀,").encode("utf-16"),
    "gzip": gzip.compress(SIMPLE_CSV.encode()),
    "whitespace separator": build_csv("a  b", lambda index: f"  {index}   {index}.5"),
}


def dump_table(table):
    columns = [(column, table.read_values(column.name).to_list()) for column in table.columns]
    return table.notes, table.read_cells().rows(), columns


def read_output(path):
    return path.read_bytes() if path.suffix == ".csv" else pl.read_parquet(path).rows()


@pytest.fixture
def read_out_of_core(monkeypatch):
    def read_source(source, batch_row_count=170):
        force_batching(monkeypatch, batch_row_count, on_disk=True)
        monkeypatch.setattr(byte_stream, "BLOCK_BYTES", 2501)
        table = read_table(source)
        assert table.is_large
        assert len(table.partitions) > 3
        return table

    return read_source


@pytest.mark.parametrize("case", CSV_FILES)
def test_batched_csv_round_trip_matches_small_table(read_content, read_out_of_core, tmp_path, case):
    small_table = read_content(CSV_FILES[case])
    batched_table = read_out_of_core(tmp_path / "in.csv")
    assert dump_table(batched_table) == dump_table(small_table)
    labels = np.arange(small_table.row_count) % 3 - 1
    for output_path in (tmp_path / "out.csv", tmp_path / "out.parquet"):
        expected_notes = write_labeled_table(small_table, labels, labels, output_path)
        expected_output = read_output(output_path)
        assert write_labeled_table(batched_table, labels, labels, output_path) == expected_notes
        assert read_output(output_path) == expected_output


def test_standard_input_is_read_in_batches(read_content, read_out_of_core, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV_FILES["gzip"])))
    assert dump_table(read_content(SIMPLE_CSV)) == dump_table(read_out_of_core("-"))


@pytest.mark.parametrize(
    ("late_row", "message"),
    [
        (b"1,2,3", "Line 1,102 of in.csv has 3 fields"),
        (b'1,"2', "line 1,102 of in.csv is never closed"),
        (b"1,\xff", "in.csv is not utf-8 text"),
    ],
)
def test_error_in_late_batch_gives_its_location(read_out_of_core, tmp_path, late_row, message):
    text = build_csv("café,thé", lambda index: f"{index},{index}.5", "LATE")
    (tmp_path / "in.csv").write_bytes(text.encode().replace(b"LATE", late_row))
    with pytest.raises(InputError, match=message):
        read_out_of_core(tmp_path / "in.csv")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.text('a",\n ', min_size=1, max_size=12), max_size=6))
def test_text_is_split_only_at_record_boundaries(blocks):
    def parse_records(text):
        return list(csv.reader(io.StringIO(text), skipinitialspace=True))

    chunks = [chunk.decode() for chunk in split_at_record_boundaries([block.encode() for block in blocks], ",")]
    assert "".join(chunks) == "".join(blocks)
    assert [record for chunk in chunks for record in parse_records(chunk)] == parse_records("".join(blocks))


@pytest.mark.parametrize("row_group_size", [50, ROW_COUNT])
def test_parquet_is_batched_for_any_row_group_size(read_out_of_core, tmp_path, row_group_size):
    indices = pl.int_range(ROW_COUNT, eager=True)
    categories = (indices % 3).cast(pl.String).cast(pl.Categorical)
    frame = pl.DataFrame({" a ": indices, "b": categories, "c": indices.cast(pl.Date)})
    path = tmp_path / "in.parquet"
    pyarrow.parquet.write_table(frame.to_arrow(), path, row_group_size=row_group_size)
    assert dump_table(read_table(path)) == dump_table(read_out_of_core(path))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(ROW_COUNT,), (ROW_COUNT, 3), (ROW_COUNT, 2, 3)])
def test_npy_is_batched_in_either_memory_order(read_out_of_core, tmp_path, shape, order):
    array = np.random.default_rng(0).random(shape, np.float32)
    array[LATE_ROW_INDEX] = np.nan
    path = tmp_path / "in.npy"
    np.save(path, np.asarray(array, order=order))
    small_table = read_table(path)
    batched_table = read_out_of_core(path)
    assert repr(dump_table(small_table)) == repr(dump_table(batched_table))  # NaN is not equal to itself.
    assert small_table.precision == batched_table.precision
    assert small_table.image_shape == batched_table.image_shape


def test_note_names_the_file_within_a_directory(read_out_of_core, tmp_path):
    (tmp_path / "1.csv").write_text(SIMPLE_CSV)
    (tmp_path / "2.csv").write_text(CSV_FILES["late unparsable value"])
    assert "row 1,101 of 2.csv is 'oops'" in read_out_of_core(tmp_path).notes[0]


def test_output_directory_is_replaced_only_if_it_holds_previous_output(read_out_of_core, tmp_path):
    input_path = tmp_path / "in.csv"
    input_path.write_text(SIMPLE_CSV)
    output_directory = f"{tmp_path}/out/"
    for batch_row_count in (100, 170):
        validate_output_path(output_directory, [input_path])
        table = read_out_of_core(input_path, batch_row_count)
        write_labeled_table(table, np.arange(ROW_COUNT), np.zeros(ROW_COUNT), output_directory)
    assert pl.read_parquet(output_directory)["cluster"].to_list() == list(range(ROW_COUNT))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out"]
    with pytest.raises(InputError, match="contains the input"):
        validate_output_path(output_directory, [output_directory])
    with pytest.raises(InputError, match=r"already contains 'in\.csv'"):
        validate_output_path(f"{tmp_path}/")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no RLIMIT_FSIZE.")
@pytest.mark.parametrize("output_name", ["out.csv", "out.parquet", "out/"])
def test_failed_batched_write_leaves_no_files(read_out_of_core, tmp_path, output_name):
    import resource

    (tmp_path / "in.csv").write_text(SIMPLE_CSV)
    table = read_out_of_core(tmp_path / "in.csv")
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, hard_limit))
    try:
        with pytest.raises(InputError, match=f"{output_name} cannot be written"):
            write_labeled_table(table, np.arange(ROW_COUNT), np.zeros(ROW_COUNT), f"{tmp_path}/{output_name}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_many_small_files_are_coalesced(read_out_of_core, tmp_path):
    for index in range(120):
        pl.DataFrame({"a": range(10 * index, 10 * index + 10)}).write_parquet(tmp_path / f"{index}.parquet")
    table = read_out_of_core(tmp_path)
    assert len(table.partitions) == 8
    assert table.read_floats("a").tolist() == list(range(ROW_COUNT))
