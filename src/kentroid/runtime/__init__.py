"""Access to system resources: memory, threads, Dask clusters and output files. Nothing here imports Numba."""
