import pickle
import tempfile
import threading
from unittest.mock import Mock

import polars as pl
import pytest

from kentroid.runtime.threads import parallel_map
from kentroid.table.store import Store

FRAME = pl.DataFrame({"x": [1.5, None], "name": ["a", "b"]})


def test_partitions_are_readable_after_spilling():
    store = Store()
    partition = store.add_partition(FRAME)
    assert not store.is_out_of_core
    store.start_spilling()
    assert partition.read(["name"]).equals(FRAME.select("name"))
    assert store.add_partition(FRAME).read(FRAME.columns).equals(FRAME)


def test_reserving_more_than_the_available_memory_starts_spilling():
    store = Store()
    assert store.reserve_memory(cell_count=10)
    assert not store.reserve_memory(cell_count=10**15)
    assert store.is_out_of_core


def test_map_items_is_ordered_and_runs_few_tasks_ahead():
    started_items = []

    def record_item(item):
        started_items.append(item)
        return item

    results = Store().map_items(record_item, range(10_000))
    assert [next(results) for _ in range(3)] == [0, 1, 2]
    results.close()
    assert len(started_items) < 1000


def test_concurrent_tasks_start_no_nested_threads():
    def is_sequential(item):
        thread_ids = parallel_map(lambda _: threading.get_ident(), range(4), cell_count=10**9)
        return set(thread_ids) == {threading.get_ident()}

    assert all(Store().map_items(is_sequential, range(3)))


def test_dask_tasks_are_ordered_and_propagate_errors():
    distributed = pytest.importorskip("distributed")
    with distributed.Client(host="127.0.0.1", n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        store = Store(client)
        assert list(store.map_items(abs, range(0, -20, -1))) == list(range(20))
        with pytest.raises(ValueError, match="invalid literal"):
            list(store.map_items(int, ["1", "x", *["2"] * 10]))
    assert store.client is None
    assert list(store.map_items(abs, [-1, -2])) == [1, 2]


def test_workers_can_open_the_spill_file_on_windows_and_it_is_deleted(tmp_path, monkeypatch):
    """On Windows, `open` fails for a file that was created with `delete` and `delete_on_close`, per `tempfile`."""
    create_file = Mock(wraps=tempfile.NamedTemporaryFile)
    monkeypatch.setattr(tempfile, "NamedTemporaryFile", create_file)
    monkeypatch.setattr("kentroid.table.store.find_temporary_directory", lambda: str(tmp_path))
    frame = pl.DataFrame({"x": [1, 2]})
    partition = Store(client=Mock()).add_partition(frame)
    options = create_file.call_args.kwargs
    assert not (options.get("delete", True) and options.get("delete_on_close", True))
    assert pickle.loads(pickle.dumps(partition)).read(["x"]).equals(frame)
    assert len(list(tmp_path.iterdir())) == 1
    del partition
    assert list(tmp_path.iterdir()) == []
