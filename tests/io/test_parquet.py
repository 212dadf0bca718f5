"""Parquet files: their types on output, their index, and corrupt or changed files."""

import os
import random
import uuid
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.batching import force_batching

from kentroid.core.errors import InputError
from kentroid.io.read import read_table
from kentroid.io.write import write_labeled_table

# The type, a value, and its text in CSV output.
TYPED_CELLS = {
    "digits": (pa.string(), "12", "12"),
    "iso_string": (pa.large_string(), "2024-01-31", "2024-01-31"),
    "uint64": (pa.uint64(), 2**64 - 1, str(2**64 - 1)),
    "float16": (pa.float16(), 1.5, "1.5"),
    "decimal": (pa.decimal128(38, 2), Decimal("1234567890123456789.10"), "1234567890123456789.10"),
    "decimal256": (pa.decimal256(60, 1), Decimal("1" * 50 + ".5"), "1" * 50 + ".5"),
    "zone_z": (pa.timestamp("us", "Z"), 0, "1970-01-01 00:00:00.000000+00:00"),
    "offset": (pa.timestamp("ms", "+05:30"), 0, "1970-01-01 00:00:00.000+00:00"),
    "unknown_zone": (pa.timestamp("ms", "Mars/Olympus"), 0, "1970-01-01 00:00:00.000+00:00"),
    "infinity": (pa.date32(), 2**31 - 1, "infinity"),
    "date": (pa.date32(), date(1, 1, 1), "0001-01-01"),
    "time": (pa.time64("us"), time(1, 2, 3, 4), "01:02:03.000004"),
    "duration": (pa.duration("s"), timedelta(hours=37), "P1DT13H"),
    "uuid": (pa.uuid(), uuid.UUID(int=1).bytes, "0" * 31 + "1"),
    "json": (pa.json_(), "[1]", "[1]"),
    "map": (pa.map_(pa.string(), pa.int8()), [("a", 1)], '{"a":1}'),
    "integer_map": (pa.map_(pa.int8(), pa.binary()), [(1, b"\xff")], '[{"key":1,"value":"ff"}]'),
    "nested": (pa.list_(pa.struct({"time": pa.time32("ms")})), [{"time": time(1)}], '[{"time":"01:00:00"}]'),
    "tensor": (pa.fixed_shape_tensor(pa.int8(), [2]), [1, 2], "[1,2]"),
}


@pytest.fixture(params=["small", "row groups", "spilled"])
def batching_mode(request, monkeypatch):
    if request.param != "small":
        force_batching(monkeypatch, 10 if request.param == "row groups" else 1, on_disk=True)


def copy_table(source, output_path):
    table = read_table(source)
    write_labeled_table(table, np.zeros(table.row_count), np.zeros(table.row_count), output_path)
    return output_path


def read_strings(path):
    return pl.read_csv(path, infer_schema=False)


@pytest.mark.usefixtures("batching_mode")
def test_output_keeps_source_types_and_values(tmp_path, capfd):
    columns = {name: pa.array([value] * 3, dtype) for name, (dtype, value, _) in TYPED_CELLS.items()}
    pq.write_table(pa.table(columns), tmp_path / "in")
    expected = pq.read_table(tmp_path / "in")
    assert pq.read_table(copy_table(tmp_path / "in", tmp_path / "out.parquet")).select(list(columns)).equals(expected)
    first_row = read_strings(copy_table(tmp_path / "in", tmp_path / "out.csv")).select(list(columns)).row(0)
    assert first_row == tuple(text for *_, text in TYPED_CELLS.values())
    assert pl.read_excel(copy_table(tmp_path / "in", tmp_path / "out.xlsx")).null_count().sum_horizontal().item() == 0
    assert capfd.readouterr().err == ""  # A Polars panic prints to standard error even if it is caught.


@pytest.mark.usefixtures("batching_mode")
def test_pandas_frame_round_trips(tmp_path):
    frame = pd.DataFrame(
        {
            "period": pd.PeriodIndex(["2000-01", None, "1969-12"], freq="M"),
            "interval": pd.interval_range(0, 3),
            "nullable": pd.array([2**60 + 1, None, 3], "Int64"),
            "ordered": pd.Categorical(["high", "low", "high"], ["low", "medium", "high"], ordered=True),
            "time": pd.to_datetime(["2024-01-31T12:00+05:30"] * 3),
        },
        index=pd.Index([7, 3, 5], name="key"),
    )
    frame.to_parquet(tmp_path / "in")
    output = pd.read_parquet(copy_table(tmp_path / "in", tmp_path / "out.parquet"))
    pd.testing.assert_frame_equal(output[frame.columns], pd.read_parquet(tmp_path / "in"))


@pytest.mark.parametrize("frequency", ["Y", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "D", "h", "min", "s", "ms", "ns"])
def test_periods_and_intervals_are_formatted_as_in_pandas(frequency, tmp_path):
    periods = pd.PeriodIndex(["1969-03-05", "2024-12-31"], freq=frequency)
    frame = pd.DataFrame({"period": periods, "interval": pd.interval_range(0.5, periods=2, closed="left")})
    frame.to_parquet(tmp_path / "in")
    for source in (frame, tmp_path / "in"):
        output = read_strings(copy_table(source, tmp_path / "out.csv")).select("period", "interval")
        assert output.rows() == [tuple(map(str, row)) for row in frame.itertuples(index=False)]


@pytest.mark.usefixtures("batching_mode")
def test_int96_timestamps_do_not_overflow(tmp_path):
    times = [datetime(9999, 12, 31, 23, 59, 59, 999_999), datetime(1, 1, 1), datetime(2024, 1, 31)]
    pq.write_table(pa.table({"time": times}), tmp_path / "in", use_deprecated_int96_timestamps=True, store_schema=False)
    assert pq.read_table(copy_table(tmp_path / "in", tmp_path / "out.parquet"))["time"].to_pylist() == times


@pytest.mark.usefixtures("batching_mode")
def test_list_views_duplicate_names_and_128_bit_integers_are_read(tmp_path):
    lists = [[1], None, [2, 3]]
    pq.write_table(
        pa.table([[1, 2, 3], pa.array(lists, pa.list_view(pa.int8())), [4, 5, 6]], list("aba")), tmp_path / "a"
    )
    cells = read_table(tmp_path / "a").read_cells(["a_2", "b", "a"])
    assert cells.to_dict(as_series=False) == {"a_2": [4, 5, 6], "b": lists, "a": [1, 2, 3]}
    pl.DataFrame({"a": pl.Series([2**100], dtype=pl.Int128)}).write_parquet(tmp_path / "b")
    assert int(pl.read_parquet(copy_table(tmp_path / "b", tmp_path / "out.parquet"))["a"].item()) == 2**100


@pytest.mark.usefixtures("batching_mode")
@pytest.mark.parametrize(
    ("index", "expected_columns"),
    [
        (pd.RangeIndex(3), {}),
        (pd.RangeIndex(10, 4, -2, name="key"), {"key": [10, 8, 6]}),
        (pd.Index([7, 3, 4]), {"__index_level_0__": [7, 3, 4]}),
        (pd.MultiIndex.from_arrays([list("aab"), [1, 2, 1]], names=["u", "v"]), {"u": list("aab"), "v": [1, 2, 1]}),
    ],
    ids=["default", "named range", "unnamed", "two levels"],
)
def test_stored_index_is_a_marked_column(index, expected_columns, tmp_path):
    pd.DataFrame({"x": [0.5, 1.5, 2.5]}, index=index).to_parquet(tmp_path / "in")
    table = read_table(tmp_path / "in")
    assert table.source_metadata.index_names == tuple(expected_columns)
    assert table.read_cells().to_dict(as_series=False) == {"x": [0.5, 1.5, 2.5], **expected_columns}
    pd.testing.assert_index_equal(
        pd.read_parquet(copy_table(table, tmp_path / "out.parquet")).index, index, exact=False
    )


@pytest.mark.parametrize(
    "pandas_metadata", ["{", "[]", '{"index_columns": [{}, 1], "columns": [1, {"field_name": []}]}']
)
def test_malformed_pandas_metadata_is_ignored(pandas_metadata, tmp_path):
    pq.write_table(pa.table({"x": [1]}, metadata={"pandas": pandas_metadata}), tmp_path / "in")
    assert read_table(tmp_path / "in").column_names == ["x"]


@pytest.mark.parametrize("change", ["rewrite", "replace", "delete"])
def test_change_to_streamed_file_is_detected(change, tmp_path, monkeypatch):
    force_batching(monkeypatch, 10, on_disk=True)
    path = tmp_path / "in"
    for name, values in (("in", [1, 2]), ("other", [2, 1])):
        pq.write_table(pa.table({"x": values}), tmp_path / name, compression="none")
        os.utime(tmp_path / name, ns=(0, 0))
    table = read_table(path)
    if change == "rewrite":
        path.write_bytes((tmp_path / "other").read_bytes())
    elif change == "replace":
        os.replace(tmp_path / "other", path)
    else:
        path.unlink()
    with pytest.raises(InputError, match="cannot be found" if change == "delete" else "changed while"):
        copy_table(table, tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.usefixtures("batching_mode")
def test_corrupt_file_is_read_or_rejected_without_panic(tmp_path, capfd):
    rng = random.Random(0)
    frame = pl.DataFrame({"x": [1.5, None, 2.5], "name": ["é", "b", "c"], "list": [[1], [], [2, 3]]})
    frame.write_parquet(tmp_path / "in", compression="uncompressed")
    content = (tmp_path / "in").read_bytes()
    read_count = 0
    for _ in range(100):
        corrupt_content = bytearray(content)
        corrupt_content[rng.randrange(5, len(content))] = rng.randrange(256)
        (tmp_path / "in").write_bytes(corrupt_content)
        with suppress(InputError):
            assert read_table(tmp_path / "in").read_cells().height == 3
            read_count += 1
    assert 0 < read_count < 100
    assert capfd.readouterr().err == ""


def test_page_checksum_is_verified(tmp_path):
    pq.write_table(pa.table({"x": ["marker"]}), tmp_path / "in", compression="none", write_page_checksum=True)
    (tmp_path / "in").write_bytes((tmp_path / "in").read_bytes().replace(b"marker", b"market"))
    with pytest.raises(InputError, match="checksum"):
        read_table(tmp_path / "in")
