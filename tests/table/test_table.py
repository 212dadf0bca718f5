"""Every operation of a table gives the same result with one batch, many batches in memory, and batches on disk."""

import gc
import pickle
import weakref
from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from support.batching import force_batching

from kentroid import InputError
from kentroid.core.messages import Parameter
from kentroid.io.read import read_table
from kentroid.table import store
from kentroid.table.columns import Column, ColumnInfo
from kentroid.table.table import is_large_shape

ROW_COUNT = 100
BATCH_ROW_COUNT = 30
VALUES = np.arange(ROW_COUNT) + 0.5
FRAME = pl.DataFrame(
    {"x": VALUES, "text": [str(index) if index < 70 else f"word{index}" for index in range(ROW_COUNT)]}
)


@pytest.fixture(params=["small", "in_memory", "on_disk"])
def storage(request, monkeypatch):
    if request.param != "small":
        force_batching(monkeypatch, BATCH_ROW_COUNT, on_disk=request.param == "on_disk")
    return request.param


@pytest.fixture
def table(storage, tmp_path):
    FRAME.write_parquet(tmp_path / "in.parquet", row_group_size=BATCH_ROW_COUNT)
    return read_table(tmp_path / "in.parquet")


def get_x(batch):
    return batch.get_floats("x")


def mask_small_values(threshold, batch):
    values = batch.get_column("x").values
    return batch.replace_columns([Column("number", values.set(values < threshold, None))])


@pytest.mark.parametrize(
    ("row_count", "column_count", "expected"),
    [(250_000, 40, False), (250_001, 1, True), (10_001, 1000, True), (10_000, 100_000, False)],
)
def test_is_large_shape_depends_on_rows_and_cells(row_count, column_count, expected):
    assert is_large_shape(row_count, column_count) is expected


def test_batches_cover_all_rows_in_order(table, storage):
    starts, row_counts = zip(*table.map_batches(lambda batch: (batch.start, batch.row_count)), strict=True)
    assert table.is_large == (storage != "small")
    assert table.store.is_out_of_core == (storage == "on_disk")
    assert len(starts) == (1 if storage == "small" else 4)
    assert [*starts, ROW_COUNT] == [0, *np.cumsum(row_counts)]
    assert table.sum_batches(lambda batch: get_x(batch).sum(), ["x"]) == VALUES.sum()


def test_find_rows_counts_all_matches_and_lists_the_first(table):
    matches = table.find_rows(lambda batch: get_x(batch) > 20)
    assert matches.row_count == 80
    assert matches.row_indices == list(range(20, 40))


def test_row_lookups_keep_the_requested_order(table):
    row_indices = [99, 0, 45, 46, 0]
    assert_array_equal(table.gather_rows(get_x, np.array(row_indices)), VALUES[row_indices])
    assert table.read_cells_at(row_indices, ["text"]).equals(FRAME[row_indices, ["text"]])
    assert table.read_cells_at([], ["text"]).shape == (0, 1)
    assert table.format_row_location(45) == "row 46 of in.parquet"


def test_transform_batches_changes_values_but_not_cells(table):
    masked = table.transform_batches(partial(mask_small_values, 40), [ColumnInfo("x", "number", missing_count=40)])
    assert masked.get_column("x").missing_count == masked.read_values("x").null_count() == 40
    assert masked.read_cells().equals(FRAME)
    assert masked.paths == table.paths
    assert_array_equal(table.read_floats("x"), VALUES)


def test_cached_results_are_computed_once_and_shared_with_transformed_tables(table):
    visited_starts = []

    def record_and_get_x(batch):
        visited_starts.append(batch.start)
        return get_x(batch)

    get_cached_x = table.cache_per_batch(record_and_get_x)
    masked = table.transform_batches(partial(mask_small_values, 40))
    for source in (table, masked):
        assert_array_equal(np.concatenate(list(source.map_batches(get_cached_x))), VALUES)
    assert len(visited_starts) == len(table.partitions)


def test_cached_results_are_freed_with_their_lookup_function(table):
    get_cached_x = table.cache_per_batch(lambda batch: get_x(batch).copy())
    references = list(table.map_batches(lambda batch, lookup=get_cached_x: weakref.ref(lookup(batch))))
    del get_cached_x
    gc.collect()
    assert table.store.load_cached_results() == {}
    assert all(reference() is None for reference in references)


def test_pickle_preserves_batches_and_cached_results(table):
    get_cached_x = table.cache_per_batch(get_x)
    restored, get_restored_x = pickle.loads(pickle.dumps((table, get_cached_x)))
    assert restored.columns == table.columns
    assert restored.is_large == table.is_large
    assert not restored.store.is_out_of_core
    assert restored.read_cells().equals(FRAME)
    assert_array_equal(np.concatenate(list(restored.map_batches(get_restored_x))), VALUES)


def test_materialize_returns_a_small_table(table):
    materialized = table.materialize()
    assert not materialized.is_large
    assert materialized.materialize() is materialized
    assert materialized.columns == table.columns
    assert_array_equal(get_x(table.to_batch()), VALUES)


@pytest.mark.parametrize("storage", ["on_disk"], indirect=True)
def test_materialize_raises_if_memory_is_insufficient(table, monkeypatch):
    monkeypatch.setattr(store, "UNCHECKED_BYTES", 0)
    monkeypatch.setattr(store, "get_available_memory", lambda: 10)
    with pytest.raises(InputError, match=r"Sorting in\.parquet needs at least .* Omit `size_max`\."):
        table.materialize("Sorting", t"Omit {Parameter('size_max')}.")


def test_kind_error_quotes_the_first_non_numeric_value(table):
    error = table.create_kind_error("text", "numbers")
    assert "holds text, not numbers: row 71 is 'word70'" in str(error)


def test_array_table_counts_missing_values_and_keeps_precision(storage):
    array = np.ones((ROW_COUNT, 2), np.float32)
    array[[3, 95], 1] = [np.nan, np.inf]
    table = read_table(array)
    assert [column.missing_count for column in table.columns] == [0, 2]
    assert table.precision is np.float32
    assert table.find_string_columns(table.column_names) == []
    assert_array_equal(np.flatnonzero(np.isnan(table.read_floats("column_2"))), [3, 95])
