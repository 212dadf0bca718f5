"""Scheduling of column coroutines."""

import polars as pl
import pytest

from kentroid.io.inference.multipass import PassScheduler, sum_over_chunks
from kentroid.table.partition import Partition
from kentroid.table.store import Store


def sum_repeatedly(pass_count):
    total = 0
    for _ in range(pass_count):
        (column_sum,) = yield from sum_over_chunks(lambda chunk: (chunk.cells.sum(),))
        total += column_sum
    return total


@pytest.mark.parametrize(
    ("is_out_of_core", "expected_reads"), [(False, [["a", "b", "c"]]), (True, [["a", "b"], ["a"]])]
)
def test_coroutines_share_passes_and_read_only_pending_columns(is_out_of_core, expected_reads):
    frame = pl.DataFrame({"a": [1, 2], "b": [10, 20], "c": [0, 0]})
    reads = []

    def read_and_record(column_names):
        reads.append(list(column_names))
        return frame[list(column_names)]

    store = Store()
    if is_out_of_core:
        store.start_spilling()
    partitions = [Partition(2, read_and_record), Partition(2, lambda column_names: frame[list(column_names)])]
    scheduler = PassScheduler(partitions, frame.columns, store)
    totals = scheduler.run_coroutines({"a": sum_repeatedly(2), "b": sum_repeatedly(1), "c": sum_repeatedly(0)})
    assert list(totals.items()) == [("a", 12), ("b", 60), ("c", 0)]
    assert reads == expected_reads
