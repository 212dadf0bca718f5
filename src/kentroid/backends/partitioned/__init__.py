"""The back end for rows in partitions, which are cached in memory, reloaded on each pass, or on Dask workers."""
