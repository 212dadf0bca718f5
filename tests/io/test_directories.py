"""Directories and glob patterns: which files are selected, and how they are combined."""

import os

import numpy as np
import polars as pl
import pytest
from support.file_formats import capture_bytes, serialize_array, write_file

from kentroid import InputError
from kentroid.io.options import ReadOptions
from kentroid.io.read import read_table


def write_files(directory, contents):
    """Write each value of `contents` to the relative path that is its key. A dict of columns is written as Parquet."""
    for name, content in contents.items():
        if isinstance(content, dict):
            content = capture_bytes(pl.DataFrame(content).write_parquet)
        write_file(directory / name, content)


def test_files_are_concatenated_in_natural_order_without_marker_files(tmp_path):
    parquet_files = {f"part.{index}.parquet": {"a": [index], "b": ["x"]} for index in range(12)}
    write_files(tmp_path, parquet_files | {"_SUCCESS": "", ".part.0.parquet.crc": "x"})
    for source in (tmp_path, tmp_path / "part.*.parquet", [tmp_path / name for name in sorted(parquet_files)]):
        table = read_table(source)
        assert table.read_cells()["a"].to_list() == list(range(12))
        assert len(table.paths) == 12
        assert not table.notes


def test_column_order_and_compatible_dtypes_may_differ(tmp_path):
    write_files(
        tmp_path, {"1.parquet": {"a": [1], "b": [None]}, "2.parquet": {"b": ["x"], "a": [2.5]}, "README.md": "Hello"}
    )
    table = read_table(tmp_path)
    assert table.read_cells().rows() == [(1.0, None), (2.5, "x")]
    assert "skipped README.md" in table.notes[0]


@pytest.mark.parametrize(
    ("second_file", "expected_message"),
    [
        ({"a": [1], "c": [1]}, r"2\.parquet differ from those of 1\.parquet: it lacks 'b' and also has 'c'"),
        ({"a": [1], "b": ["x"]}, r"'b' has the type String in 2\.parquet, but Int64 in 1\.parquet"),
    ],
)
def test_schema_mismatch_error_names_both_files(tmp_path, second_file, expected_message):
    write_files(tmp_path, {"1.parquet": {"a": [1], "b": [2]}, "2.parquet": second_file})
    with pytest.raises(InputError, match=expected_message):
        read_table(tmp_path)


def test_hive_partition_keys_become_columns(tmp_path):
    write_files(tmp_path, {"year=2023/0.parquet": {"a": [1]}, "year=2024/0.parquet": {"a": [2]}})
    assert read_table(tmp_path).read_floats("year").tolist() == [2023, 2024]


def test_type_inference_uses_all_csv_files(tmp_path):
    write_files(tmp_path, {"a.csv": "id;x\n01;1,234\n02;2,345\n", "b.csv": "id;x\n", "c.csv": "id;x\n03;1,5\n04;2\n"})
    assert read_table(tmp_path / "*.csv").read_floats("x").tolist() == [1.234, 2.345, 1.5, 2]


def test_npy_files_are_concatenated(tmp_path):
    write_files(tmp_path, {"a.npy": serialize_array(np.eye(2)), "b.npy": serialize_array(np.array([[3, 4]]))})
    assert read_table(tmp_path).read_cells().rows() == [(1, 0), (0, 1), (3, 4)]


def test_each_document_is_one_row(tmp_path):
    write_files(tmp_path, {"b/1.txt": "café".encode("utf-16"), "a.html": "<p>12</p>", "c.md": "", "logo.png": b"\x89"})
    table = read_table(tmp_path)
    assert table.is_document_collection
    assert table.read_cells().rows() == [("a.html", "<p>12</p>"), ("b/1.txt", "café"), ("c.md", "")]
    assert table.get_column("text").missing_count == 1


def test_text_files_are_tables_if_separator_is_set(tmp_path):
    write_files(tmp_path, {"a.txt": "x y\n1 2\n", "b.txt": "x y\n3 4\n"})
    assert read_table(tmp_path, ReadOptions(separator="space")).read_floats("y").tolist() == [2, 4]


def test_brackets_in_existing_path_are_literal(tmp_path):
    write_files(tmp_path, {"run[1]/x[2].csv": "x,y\n1,2\n"})
    assert read_table(tmp_path / "run[1]/x[2].csv").row_count == 1
    assert read_table(tmp_path / "run[1]/*.csv").row_count == 1


@pytest.mark.parametrize(("pattern", "expected_message"), [("", "is empty"), ("*.parquet", "No file matches")])
def test_source_without_files_is_rejected(tmp_path, pattern, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_table(tmp_path / pattern)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires named pipes and symbolic links")
def test_named_pipes_and_symlink_cycles_are_skipped(tmp_path):
    write_file(tmp_path / "a.csv", "x\n1\n2\n")
    os.mkfifo(tmp_path / "b.csv")
    (tmp_path / "cycle").symlink_to(".")
    assert read_table(tmp_path).row_count == 2
    assert read_table(tmp_path / "**" / "*.csv").row_count == 2


@pytest.mark.skipif(os.name == "nt", reason="requires symbolic links")
@pytest.mark.parametrize("pattern", ["", "**/*.csv", "*"])
def test_linked_directories_are_read_once(tmp_path, pattern):
    write_files(tmp_path, {"data/b/1.csv": "x\n1\n", "archive/2.csv": "x\n2\n", "unrelated/3.csv": "x\n3\n"})
    links = {"a_latest": "b", "c": "../archive", "d": "../archive", "e.csv": "b/1.csv", "b/parent": "../.."}
    for name, target in links.items():
        (tmp_path / "data" / name).symlink_to(target)
    assert read_table(tmp_path / "data" / pattern).read_floats("x").tolist() == [1, 2]


@pytest.mark.parametrize("name", ["part-0000{}", "part-r-0000{}", "00000{}_0", "part-0000{}-9f3a-c000.txt"])
@pytest.mark.parametrize("content", ["1,2.5\n3,0.5\n", {"a": [1, 3], "b": [2.5, 0.5]}])
def test_part_files_without_table_suffix_are_tables(tmp_path, name, content):
    write_files(tmp_path, {name.format(0): content, name.format(1): "", name.format(2): content, "_SUCCESS": ""})
    for source in (tmp_path, [tmp_path / name.format(index) for index in range(3)]):
        table = read_table(source)
        assert table.read_floats(table.column_names[1]).tolist() == [2.5, 0.5] * 2
