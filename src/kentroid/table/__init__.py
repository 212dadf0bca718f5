"""Tables as sequences of batches, and the operations on their cells that both readers and preprocessing use.

A `table.Table` holds a schema and a list of `partition.Partition` objects, each of which loads a `batch.Batch`. Every
computation over the rows is a function of one batch, whose results are merged. The table's `store.Store` decides
whether partitions are in memory or on disk, and whether threads or Dask workers process them. A small table is the
special case of one batch that stays loaded.
"""
