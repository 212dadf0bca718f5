"""Makes small test data take the code path of a large table."""

from kentroid.table import store, table


def force_batching(monkeypatch, batch_row_count, *, on_disk, max_small_row_count=0):
    """Treat tables of more than `max_small_row_count` rows as large, with batches of `batch_row_count` rows."""
    monkeypatch.setattr(table, "MAX_SMALL_ROW_COUNT", max_small_row_count)
    monkeypatch.setattr(store.Store, "get_batch_row_count", lambda self, column_count: batch_row_count)
    monkeypatch.setattr(store.Store, "fits_in_memory", lambda self, *sizes: not (on_disk or self.is_out_of_core))
