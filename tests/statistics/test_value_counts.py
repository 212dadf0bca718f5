import polars as pl
import pytest
from support.batching import force_batching
from support.mixed_columns import ROW_COUNT, make_mixed_columns

from kentroid.io.read import read_table
from kentroid.statistics.value_counts import MAX_TRACKED_COUNT, count_categories

FRAME = make_mixed_columns()


def test_small_table_is_counted_exactly_at_any_cardinality():
    result = count_categories(read_table(FRAME), ["city"])["city"]
    assert result.distinct_count == FRAME["city"].n_unique() > MAX_TRACKED_COUNT
    assert result.names.to_list() == sorted(set(FRAME["city"]))
    assert dict(result.counts.select("level", "row_count").rows()) == dict(FRAME["city"].value_counts().rows())


def test_large_table_counts_frequent_values_exactly_and_estimates_cardinality(monkeypatch):
    expected = count_categories(read_table(FRAME), ["city"])["city"]
    force_batching(monkeypatch, 7000, on_disk=False)
    actual = count_categories(read_table(FRAME), ["city"])["city"]
    assert actual.counts[:2].equals(expected.counts[:2])
    assert actual.counts["row_count"].sum() == ROW_COUNT
    assert actual.distinct_count == pytest.approx(expected.distinct_count, rel=0.1)


@pytest.mark.parametrize("is_large", [False, True])
def test_zero_weight_rows_are_named_but_not_counted(monkeypatch, is_large):
    if is_large:
        force_batching(monkeypatch, 2, on_disk=False)
    frame = pl.DataFrame({"color": ["red", "red", "blue", "green", None], "weight": [1, 1, 6, 0, 5]})
    result = count_categories(read_table(frame), ["color"], lambda batch: batch.get_floats("weight"))["color"]
    assert result.names.to_list() == ["blue", "green", "red"]
    assert result.counts.rows() == [("blue", 1, 0.75), ("red", 2, 0.25)]
