import threading

import pytest

from kentroid.runtime import threads

LARGE_CELL_COUNT = 1 << 30


def uses_other_threads(cell_count=LARGE_CELL_COUNT):
    thread_ids = threads.parallel_map(lambda _: threading.get_ident(), range(4), cell_count)
    return set(thread_ids) != {threading.get_ident()}


@pytest.mark.parametrize("cell_count", [1, LARGE_CELL_COUNT])
def test_parallel_map_preserves_order(cell_count):
    assert threads.parallel_map(str, iter(range(100)), cell_count) == [str(number) for number in range(100)]


def test_parallel_map_uses_threads_only_for_large_jobs():
    assert uses_other_threads()
    assert not uses_other_threads(cell_count=1)


def test_parallel_map_is_sequential_in_worker_threads():
    with threads.create_executor(2) as executor:
        assert not executor.submit(uses_other_threads).result()


def test_run_sequentially_applies_only_during_the_call():
    assert not threads.run_sequentially(uses_other_threads)
    with pytest.raises(ZeroDivisionError):
        threads.run_sequentially(divmod, 1, 0)
    assert uses_other_threads()


@pytest.mark.parametrize(("row_count", "column_count"), [(0, 3), (5, 3), (100_000, 7), (1000, 10**6)])
def test_row_blocks_cover_every_row_once(row_count, column_count):
    ranges = threads.map_row_blocks(lambda block: range(row_count)[block], row_count, column_count)
    assert [row for rows in ranges for row in rows] == list(range(row_count))
