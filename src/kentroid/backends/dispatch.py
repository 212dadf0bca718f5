"""Selection of the back end for an input. The computation runs where the data is."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from kentroid.backends.cpu.dataset import open_cpu_dataset
from kentroid.backends.gpu import open_gpu_dataset
from kentroid.backends.partitioned.dataset import open_partitions
from kentroid.backends.partitioned.partition_cache import Partition
from kentroid.backends.validation import validate_weights
from kentroid.core.dataset import Dataset
from kentroid.core.errors import InputError
from kentroid.core.geometry import EUCLIDEAN, Geometry
from kentroid.core.messages import Parameter
from kentroid.core.settings import check_choice
from kentroid.runtime.memory import fits_in_memory, get_available_memory

_PARTITION_VALUES = 1 << 22


def open_dataset(
    X: Any, weights: Any = None, geometry: Geometry = EUCLIDEAN, device: str | None = None
) -> AbstractContextManager[Dataset]:
    """Return a context manager for the rows of `X`, embedded by `geometry`."""
    if device is not None:
        check_choice("device", device, ("cpu", "cuda"))
    if is_dask_collection(X):
        if device == "cuda":
            raise InputError(
                "Dask collections are clustered on their workers' CPUs. Omit ", Parameter("device", "cuda"), "."
            )
        from kentroid.backends.partitioned.dask_array import DaskDataset  # Dask is optional.

        return DaskDataset(X, weights, geometry)
    if device == "cuda" or is_on_gpu(X):
        if device == "cpu":
            raise InputError("The data is on a GPU. Omit ", Parameter("device", "cpu"), ", or copy X to the host.")
        return open_gpu_dataset(X, weights, geometry)
    if isinstance(X, np.memmap) and X.ndim == 2 and X.size > _PARTITION_VALUES and not fits_in_memory(X.size):
        partitions = split_into_partitions(X, weights)
        return open_partitions(partitions, geometry, memory_budget_bytes=get_available_memory() // 4)
    return open_cpu_dataset(X, weights, geometry)


def is_dask_collection(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__") and type(X).__module__.startswith("dask")


def is_on_gpu(X: Any) -> bool:
    return hasattr(type(X), "__cuda_array_interface__") and getattr(X, "is_cuda", True)


def split_into_partitions(X: Any, weights: Any, rows_per_partition: int | None = None) -> list[Partition]:
    """Return partitions that load consecutive slices of `X` and `weights`."""
    weights = None if weights is None else validate_weights(weights, X.shape[0])
    step = rows_per_partition or 1 + _PARTITION_VALUES // X.shape[1]
    return [
        Partition(
            name=f"the batch from row {start:,}", load=partial(_load_slice, X, weights, slice(start, start + step))
        )
        for start in range(0, X.shape[0], step)
    ]


def _load_slice(X: Any, weights: Any, rows: slice) -> tuple[Any, Any]:
    return X[rows], None if weights is None else weights[rows]
