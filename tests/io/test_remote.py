import gc
import io
import sys

import fsspec
import polars as pl
import pytest
from support.batching import force_batching

from kentroid import InputError, segment
from kentroid.io import remote
from kentroid.io.read import read_table

FRAME = pl.DataFrame({"city": ["Zürich", "Oslo", "Lyon", "Graz"], "size": [1.5, 2.5, 8.0, 9.0]})


@pytest.fixture
def memory_files():
    file_system = fsspec.filesystem("memory")
    file_system.makedirs("/bucket", exist_ok=True)
    yield file_system
    file_system.rm("/bucket", recursive=True)


def serialize_parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def test_copy_of_url_lasts_as_long_as_table(memory_files, monkeypatch, tmp_path):
    monkeypatch.setattr(remote, "find_temporary_directory", lambda: str(tmp_path))
    force_batching(monkeypatch, 2, on_disk=True)
    memory_files.pipe("/bucket/in.parquet", serialize_parquet(FRAME))
    table = read_table("memory://bucket/in.parquet")
    gc.collect()
    assert table.name == "in.parquet"
    assert table.read_cells().equals(FRAME)
    del table
    gc.collect()
    assert list(tmp_path.iterdir()) == []


def test_glob_url_keeps_hive_partitions(memory_files):
    for year, rows in enumerate(FRAME.iter_slices(2), 2024):
        memory_files.pipe(f"/bucket/year={year}/part.parquet", serialize_parquet(rows))
    cells = read_table("memory://bucket/*/*.parquet").read_cells()
    assert cells.equals(FRAME.with_columns(year=pl.Series(["2024", "2024", "2025", "2025"])))


@pytest.mark.parametrize("url", ["memory://bucket/absent.csv", "memory://bucket/*.csv", "memory://bucket/"])
def test_url_without_file_is_rejected(memory_files, url):
    with pytest.raises(InputError, match="Cannot read the URL"):
        read_table(url)


def test_url_requires_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(InputError, match="remote extra"):
        read_table("memory://bucket/in.csv")


def test_binary_and_text_file_objects_are_read():
    assert read_table(io.BytesIO(serialize_parquet(FRAME))).read_cells().equals(FRAME)
    assert read_table(io.StringIO(FRAME.write_csv())).read_cells().equals(FRAME.cast(pl.String))


def test_local_url_and_opened_file_are_not_overwritten(tmp_path):
    path = tmp_path / "in.csv"
    FRAME.write_csv(path)
    with path.open("rb") as file:
        for source in (f"file://{path}", file):
            with pytest.raises(InputError, match="never overwritten"):
                segment(source, k=2).write(path)
