"""JSON input, and the limit on sparse tables."""

import json

import polars as pl
import pytest
from support.file_formats import write_file
from support.fuzzing import run_command
from support.table_values import get_column_values

from kentroid.core.errors import InputError


def test_nested_json_values_are_text(read_content):
    table = read_content('{"a": ["x", "y"], "b": "NaN?"}\n{"c": 1}\n')
    assert get_column_values(table) == {"a": ['["x","y"]', None], "b": ["NaN?", None], "c": [None, 1]}


@pytest.mark.parametrize("serialize", [json.dumps, lambda rows: "\n".join(map(json.dumps, rows))])
def test_keys_of_large_json_objects_keep_their_order(read_content, serialize):
    nested_object = {f"é{index}": index for index in range(50, 0, -1)}
    row = {"nested": [nested_object]} | {f"x{index}": index for index in range(50)}
    cells = read_content(serialize([row, row])).read_cells()
    assert cells.columns == list(row)
    assert list(cells["nested"][0][0].items()) == list(nested_object.items())


def test_empty_json_objects_can_be_written(tmp_path):
    path = write_file(tmp_path / "in.json", json.dumps([{"x": index / 2, "tags": {}} for index in range(4)]))
    assert run_command("cluster", path, "-k", 2, "-o", tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet")["tags"].to_list() == ["{}"] * 4


def test_extremely_sparse_table_is_rejected(read_content):
    json_with_unique_keys = "\n".join(json.dumps({"x": 1, f"id{row_index}": 1}) for row_index in range(11_000))
    ragged_csv = (",".join(["1"] * 2000) + "\n") * 100 + "1\n" * 60_000
    for content in (json_with_unique_keys, ragged_csv):
        with pytest.raises(InputError, match="nearly all cells are absent"):
            read_content(content)
