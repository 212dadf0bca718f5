"""NumPy arrays and .npy files."""

from datetime import date, datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.batching import force_batching
from support.file_formats import serialize_array, write_file

from kentroid.core.errors import InputError
from kentroid.io.read import read_table


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_array_is_read_in_its_own_precision_without_conversion_to_frame(tmp_path, dtype):
    array = np.arange(12, dtype=dtype).reshape(4, 3)
    np.save(tmp_path / "x.npy", array)
    table = read_table(tmp_path / "x.npy")
    batch = table.to_batch()
    assert_array_equal(batch.create_block_reader(table.column_names)(slice(1, 3)), array[1:3].T, strict=True)
    assert table.precision is dtype
    assert "frame" not in vars(batch._columns)


@pytest.mark.parametrize("dtype", ["u1", ">i4", "f2", ">f8", "f4"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_values_are_preserved_for_any_dtype_and_order(read_content, dtype, order):
    array = np.arange(12).reshape(4, 3).astype(dtype, order=order)
    table = read_content(serialize_array(array))
    read_block = table.to_batch().create_block_reader(["column_3", "column_1"])
    assert_array_equal(read_block(slice(4)), array[:, [2, 0]].T)
    assert table.read_cells().rows() == list(map(tuple, array.tolist()))


@pytest.mark.parametrize("array", [np.array([1, np.nan, 3]), np.ma.array([1, 2, 3], mask=[0, 1, 0])])
def test_vector_is_one_column_in_which_nan_and_masked_items_are_missing(array):
    table = read_table(array)
    (column,) = table.columns
    assert column.missing_count == 1
    assert table.read_values(column.name).to_list() == [1, None, 3]


def test_boolean_images_are_flattened_to_rows():
    table = read_table(np.array([[[True, False], [False, True]]] * 3))
    assert table.image_shape == (2, 2)
    assert table.read_cells().rows() == [(1, 0, 0, 1)] * 3


def test_out_of_core_structured_array_keeps_unicode_field_names(tmp_path, monkeypatch):
    force_batching(monkeypatch, 10, on_disk=True)
    path = write_file(tmp_path / "in.npy", serialize_array(np.zeros(3, [("名前", "f8")])))
    assert read_table(path).column_names == ["名前"]


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("m8[s]", timedelta(seconds=5000)),
        ("m8[ns]", timedelta(microseconds=5)),
        ("m8[M]", "5000 months"),
        ("M8[ns]", datetime(1970, 1, 1, microsecond=5)),
        (">M8[D]", date(1983, 9, 10)),
    ],
)
@pytest.mark.parametrize("is_out_of_core", [False, True])
def test_times_have_one_type_in_every_batch(dtype, expected, is_out_of_core, tmp_path, monkeypatch):
    if is_out_of_core:
        force_batching(monkeypatch, 1, on_disk=True)
    np.save(tmp_path / "in.npy", np.array(["NaT", 5000, "NaT"], dtype))
    assert read_table(tmp_path / "in.npy").read_cells().to_series().to_list() == [None, expected, None]


def test_loaded_array_is_unaffected_by_rewritten_file(tmp_path):
    np.save(tmp_path / "in.npy", np.ones((10_000, 2)))
    table = read_table(tmp_path / "in.npy")
    np.save(tmp_path / "in.npy", np.zeros((1, 2)))
    assert table.read_floats("column_2").sum() == 10_000


def test_rewritten_out_of_core_file_is_rejected(tmp_path, monkeypatch):
    force_batching(monkeypatch, 10, on_disk=True)
    np.save(tmp_path / "in.npy", np.ones((100, 2)))
    table = read_table(tmp_path / "in.npy")
    np.save(tmp_path / "in.npy", np.zeros((1, 2)))
    with pytest.raises(InputError, match=r"in\.npy changed while"):
        table.read_floats("column_2")
