"""The nearest few centers of each row, for every kind of input. The search itself runs on the CPU."""

from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset, open_cpu_dataset
from kentroid.backends.cpu.top_n import compute_top_centers
from kentroid.backends.dispatch import is_dask_collection, is_on_gpu, split_into_partitions
from kentroid.backends.partitioned.partition_cache import Partition, PartitionCache
from kentroid.core.geometry import Geometry
from kentroid.core.types import Labels
from kentroid.kernels.row_formats import Array


def find_nearest_centers(X: Any, centers: Array, count: int, geometry: Geometry) -> tuple[Any, Any]:
    """Return the embedded distances and the indices of the `count` nearest `centers`, in the array library of `X`."""
    if is_dask_collection(X):
        return _search_dask_collection(X, centers, count, geometry)
    if is_on_gpu(X):
        partitions = [
            Partition(name=partition.name, load=partial(_load_on_host, partition))
            for partition in split_into_partitions(X, None)
        ]
        distances, labels = _search_partitions(partitions, centers, count, geometry)
        return _copy_to_device(distances, X), _copy_to_device(labels, X)
    if isinstance(X, np.memmap) and len(X):  # It may be larger than memory, so it is converted in partitions.
        return _search_partitions(split_into_partitions(X, None), centers, count, geometry)
    with open_cpu_dataset(X, None, geometry) as dataset:
        return _search_dataset(centers, count, dataset)


def _search_dataset(centers: Array, count: int, dataset: CpuDataset) -> tuple[Array, Labels]:
    distances, labels = compute_top_centers(dataset.matrix, centers, count, dataset.thread_pool)
    if dataset.geometry.name == "cosine":  # An all-zero row is orthogonal to every center.
        zero_rows = dataset.matrix.find_zero_rows()
        distances[zero_rows] = np.sqrt(2)
        labels[zero_rows] = np.arange(count)
    return distances, labels


def _search_partitions(
    partitions: list[Partition], centers: Array, count: int, geometry: Geometry, thread_count: int | None = None
) -> tuple[Array, Labels]:
    cache = PartitionCache(dict(enumerate(partitions)), geometry, memory_budget_bytes=0, thread_count=thread_count)
    [results] = cache.map_caches(methodcaller("map_partitions", partial(_search_dataset, centers, count)))
    distances, labels = zip(*results.values(), strict=True)
    return np.concatenate(distances), np.concatenate(labels)


def _search_dask_collection(X: Any, centers: Array, count: int, geometry: Geometry) -> tuple[Any, Any]:
    """Return two lazy arrays, which are fields of one array so that computing both searches once."""
    array = X.to_dask_array() if hasattr(X, "to_dask_array") else X
    array = array if array.numblocks[1] == 1 else array.rechunk({1: -1})
    dtype = np.dtype([("distance", geometry.get_precision(array.dtype == np.float32)), ("label", np.int32)])
    task = partial(_search_block, centers.copy(), count, geometry, dtype)
    records = array.map_blocks(task, dtype=dtype, meta=np.empty((0, count), dtype), chunks=(array.chunks[0], (count,)))
    return records["distance"], records["label"]


def _search_block(centers: Array, count: int, geometry: Geometry, dtype: Any, X: Any, block_id: Any = None) -> Array:
    records = np.empty((X.shape[0], count), dtype)
    if len(records):
        partition = Partition(name=f"partition {block_id[0]:,}", load=lambda: (X, None))
        # Dask already runs one block on each of its threads.
        records["distance"], records["label"] = _search_partitions([partition], centers, count, geometry, 1)
    return records


def _load_on_host(partition: Partition) -> tuple[Any, None]:
    rows = partition.load()[0]
    return rows.detach().cpu() if hasattr(rows, "cpu") else rows.get(), None


def _copy_to_device(values: Array, X: Any) -> Any:
    """Return `values` as a PyTorch tensor or a CuPy array on the device of `X`."""
    if hasattr(X, "cpu"):
        import torch

        return torch.from_numpy(values).to(X.device)
    import cupy

    with X.device:
        return cupy.asarray(values)
