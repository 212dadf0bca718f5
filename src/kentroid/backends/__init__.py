"""Implementations of the `Dataset` protocol: in host memory, in partitions (out-of-core or on Dask), and on a GPU."""
