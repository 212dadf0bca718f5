"""Partition caches on the workers of a Dask cluster.

Each cache is the result of a Dask task, on which all later tasks depend. Dask therefore runs those tasks where the rows
are, and rebuilds a cache from its sources when a worker is lost. The rebuilt cache gives the same results.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dask.sizeof import sizeof
from distributed import get_worker

from kentroid.backends.partitioned.partition_cache import Partition, PartitionCache
from kentroid.core.geometry import Geometry
from kentroid.runtime.dask_client import wait_for_futures, wait_for_worker

_CACHES_PER_MEMORY_LIMIT = 8  # A worker can only spill whole caches, so each is limited to a fraction of its memory.


class DaskPlacement:
    """The `Placement` protocol on a Dask cluster.

    `futures` has the `(matrix, weights)` of each partition. The list is cleared, so that only the caches hold the data.
    """

    def __init__(self, client: Any, futures: list[Any], names: list[str], geometry: Geometry) -> None:
        self._client = client
        wait_for_worker(client)
        wait_for_futures(futures)
        self._caches = [
            client.submit(
                partial(_create_cache, {index: names[index] for index in indices}, geometry),
                *(futures[index] for index in indices),
                workers=[address],
                allow_other_workers=True,
                pure=False,
            )
            for address, indices in _assign_partitions(client, futures)
        ]
        futures.clear()

    def map_caches[Result](self, task: Callable[[PartitionCache], Result]) -> list[Result]:
        return self._client.gather(self._client.map(partial(_run_task, task), self._caches, pure=False))

    def close(self) -> None:
        """Release the futures explicitly, because a traceback may keep references to them."""
        for cache in self._caches:
            cache.release()


class _WorkerPartitionCache(PartitionCache):
    """A cache whose partitions are all in the worker's memory."""

    def __sizeof__(self) -> int:
        """Return the size that Dask uses to schedule tasks and to spill."""
        return sum(sizeof(partition.load()) for partition in self._partitions.values())


@dataclass(slots=True)
class _WorkerAllocation:
    """The partitions assigned to one worker, grouped into caches."""

    available_bytes: float  # what remains of the worker's proportional part of the data
    max_cache_bytes: int
    caches: list[list[int]] = field(default_factory=list)  # partition indices
    last_cache_bytes: int = 0

    def add_partition(self, index: int, size_bytes: int) -> None:
        if not self.caches or self.last_cache_bytes + size_bytes > self.max_cache_bytes:
            self.caches.append([])
            self.last_cache_bytes = 0
        self.caches[-1].append(index)
        self.last_cache_bytes += size_bytes
        self.available_bytes -= size_bytes


def _create_cache(names: dict[int, str], geometry: Geometry, *loaded: tuple[Any, Any]) -> PartitionCache:
    partitions = {
        index: Partition(name=name, load=partial(tuple, matrix_and_weights))
        for (index, name), matrix_and_weights in zip(names.items(), loaded, strict=True)
    }
    thread_count = get_worker().state.nthreads
    return _WorkerPartitionCache(partitions, geometry, memory_budget_bytes=sys.maxsize, thread_count=thread_count)


def _run_task[Result](task: Callable[[PartitionCache], Result], cache: PartitionCache) -> Result:
    return cache.map_caches(task)[0]


def _assign_partitions(client: Any, futures: list[Any]) -> list[tuple[str, list[int]]]:
    """Return the worker address and the partition indices of each cache.

    Workers get data in proportion to their threads. A partition stays on its worker unless that one has enough.
    """
    wait_for_worker(client)
    workers = client.scheduler_info(n_workers=-1)["workers"]
    bytes_by_key = client.nbytes(summary=False)
    addresses_by_key = client.who_has(futures)
    sizes = [bytes_by_key.get(future.key, 0) for future in futures]
    bytes_per_thread = sum(sizes) / sum(worker["nthreads"] for worker in workers.values())
    allocations = {
        address: _WorkerAllocation(
            available_bytes=bytes_per_thread * worker["nthreads"],
            max_cache_bytes=(worker["memory_limit"] or sys.maxsize) // _CACHES_PER_MEMORY_LIMIT,
        )
        for address, worker in workers.items()
    }

    unassigned = []
    for index, future in enumerate(futures):
        for address in addresses_by_key.get(future.key, ()):
            if address in allocations and allocations[address].available_bytes > sizes[index] / 2:
                allocations[address].add_partition(index, sizes[index])
                break
        else:
            unassigned.append(index)
    for index in unassigned:
        least_loaded = max(allocations.values(), key=lambda allocation: allocation.available_bytes)
        least_loaded.add_partition(index, sizes[index])
    return [(address, indices) for address, allocation in allocations.items() for indices in allocation.caches]
