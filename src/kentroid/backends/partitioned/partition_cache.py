"""The partitions of one process, which are cached in memory or reloaded on each pass."""

from collections.abc import Callable, Iterator, Mapping
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset, open_cpu_dataset
from kentroid.backends.cpu.thread_pool import ThreadPool
from kentroid.core.errors import InputError
from kentroid.core.geometry import Geometry
from kentroid.core.types import FloatArray
from kentroid.kernels.cluster_sums import merge_sums
from kentroid.runtime.blas import limit_blas_threads

PartitionArguments = Mapping[int, tuple[Any, ...]]


class Partition(NamedTuple):
    """A range of consecutive rows, which may be empty."""

    name: str  # for error messages, such as "partition 3"
    load: Callable[[], tuple[Any, Any]]  # returns the same matrix and weights (None for all ones) on every call


class PartitionCache:
    """The partitions of one process, keyed by partition index.

    Partitions that fit in `memory_budget_bytes` stay loaded and keep their distance bounds between iterations.
    The others are reloaded on each pass. A cache is also the `Placement` that consists of only this cache.
    """

    def __init__(
        self,
        partitions: dict[int, Partition],
        geometry: Geometry,
        memory_budget_bytes: int,
        thread_count: int | None = None,
    ) -> None:
        self._constructor_arguments = (partitions, geometry, memory_budget_bytes, thread_count)
        self._partitions = partitions
        self._geometry = geometry
        self._available_bytes = memory_budget_bytes
        self._thread_pool = ThreadPool(thread_count)
        self._cached_datasets: dict[int, CpuDataset] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the cached datasets. Dask may move this object to another worker, or spill it to disk."""
        return type(self), self._constructor_arguments

    def map_caches[Result](self, task: Callable[["PartitionCache"], Result]) -> list[Result]:
        with limit_blas_threads(), self._thread_pool:
            return [task(self)]

    def close(self) -> None:
        self._cached_datasets.clear()

    def map_partitions[Result](
        self, task: Callable[..., Result], arguments: PartitionArguments | None = None
    ) -> dict[int, Result]:
        """Return `task(dataset)` for each non-empty partition, keyed by partition index.

        With `arguments`, return `task(dataset, *arguments[index])` for only those indices.
        """
        return dict(self._iterate_results(task, arguments))

    def compute_partial_sums(self, centers: FloatArray) -> tuple[FloatArray, int] | None:
        """Return the merged `CpuDataset.compute_partial_sums` of these partitions, or None if all are empty."""
        total = None
        total_moved_row_count = 0
        for _, (sums, moved_row_count) in self._iterate_results(methodcaller("compute_partial_sums", centers), None):
            if total is None:
                total = sums
            else:
                merge_sums(sums, total)
            total_moved_row_count += moved_row_count
        return None if total is None else (total, total_moved_row_count)

    def _iterate_results[Result](
        self, task: Callable[..., Result], arguments: PartitionArguments | None
    ) -> Iterator[tuple[int, Result]]:
        for index, partition in self._partitions.items():
            if arguments is not None and index not in arguments:
                continue
            # A loader's errors give their own location, so only later errors get the partition's name.
            loaded = None if index in self._cached_datasets else partition.load()
            try:
                dataset = self._cached_datasets[index] if loaded is None else self._open_partition(index, *loaded)
                if dataset is not None:
                    yield index, task(dataset, *(() if arguments is None else arguments[index]))
            except InputError as error:
                raise InputError(f"In {partition.name}: ", error) from None
            del loaded, dataset  # Frees this partition before the next one is loaded.

    def _open_partition(self, index: int, X: Any, weights: Any) -> CpuDataset | None:
        if not np.shape(X)[0]:
            return None
        dataset = open_cpu_dataset(X, weights, self._geometry, shared_pool=self._thread_pool)
        # The rows, at most as much again for the distance filter, and a label and a bound per row.
        required_bytes = 2 * dataset.value_count * dataset.matrix.array.dtype.itemsize + 16 * dataset.row_count
        if required_bytes <= self._available_bytes:
            self._cached_datasets[index] = dataset
            self._available_bytes -= required_bytes
        return dataset
