"""Dask arrays and data frames as datasets, whose labels and distances are lazy Dask arrays."""

from functools import partial
from operator import methodcaller
from typing import Any

import dask
import dask.array as da
import numpy as np

from kentroid.backends.partitioned.dataset import PartitionedDataset, Placement
from kentroid.backends.partitioned.partition_cache import Partition, PartitionCache
from kentroid.backends.validation import check_weights_shape
from kentroid.core.errors import InputError
from kentroid.core.geometry import Geometry
from kentroid.core.types import FloatArray
from kentroid.runtime.memory import get_available_memory
from kentroid.runtime.threads import run_sequentially


class DaskDataset(PartitionedDataset):
    """A Dask collection, held by the workers of the current client or, without a client, computed in this process."""

    def __init__(self, X: Any, weights: Any, geometry: Geometry) -> None:
        self._array = _convert_to_array(X)
        super().__init__(partial(_create_placement, self._array, weights, geometry), geometry)

    def assign_labels(self, centers: FloatArray) -> Any:
        return self._map_blocks("assign_labels", centers, np.empty(0, np.int32), drop_axis=1)

    def compute_distances(self, centers: FloatArray) -> Any:
        k = len(centers)
        empty_result = np.empty((0, k), self.geometry.get_precision(self._array.dtype == np.float32))
        return self._map_blocks("compute_distances", centers, empty_result, chunks=(self._array.chunks[0], (k,)))

    def _map_blocks(self, method_name: str, centers: FloatArray, empty_result: np.ndarray, **layout: Any) -> Any:
        """Return a lazy array of the results of a `CpuDataset` method for each block."""
        task = partial(_process_block, method_name, centers.copy(), self.geometry, empty_result)
        return self._array.map_blocks(task, dtype=empty_result.dtype, meta=empty_result, **layout)


def _process_block(
    method_name: str, centers: FloatArray, geometry: Geometry, empty_result: np.ndarray, X: Any, block_id: Any = None
) -> Any:
    if not X.shape[0]:
        return empty_result
    partition = Partition(name=_format_partition_name(block_id[0]), load=lambda: (X, None))
    # Dask already runs one block on each of its threads.
    cache = PartitionCache({0: partition}, geometry, memory_budget_bytes=0, thread_count=1)
    return run_sequentially(cache.map_partitions, methodcaller(method_name, centers))[0]


def _format_partition_name(index: int) -> str:
    return f"partition {index:,}"


def _convert_to_array(X: Any) -> da.Array:
    """Return `X` as a two-dimensional Dask array whose chunks contain whole rows."""
    if not isinstance(X, da.Array) and X.ndim == 2:
        for name, dtype in X.dtypes.items():
            if dtype.kind not in "biuf":
                raise InputError(f"The data must be real numbers, but column {name!r} has dtype {dtype}. Drop it.")
        X = X.astype(np.float32 if (X.dtypes == np.float32).all() else np.float64).to_dask_array()
    if X.ndim != 2 or not X.shape[1] > 0:  # An unknown length is NaN.
        raise InputError(f"The data must be two-dimensional with a known number of columns, but has shape {X.shape}.")
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def _split_weights(X: da.Array, weights: Any) -> list[Any]:
    """Return the weights of each chunk of `X`."""
    if weights is None or np.ndim(weights) == 0:
        return [weights] * X.numblocks[0]
    weights = weights.to_dask_array() if hasattr(weights, "to_dask_array") else da.asarray(weights)
    # Chunks of unknown length are assumed to be aligned if their counts match, as for a column of the same frame.
    is_aligned = np.isnan(weights.shape[0]) and weights.numblocks == X.numblocks[:1]
    if not is_aligned:
        X = _compute_chunk_sizes(X)
        weights = _compute_chunk_sizes(weights)
        check_weights_shape(weights.shape, X.shape[0])
        weights = weights.rechunk(X.chunks[:1])
    return list(weights.to_delayed())


def _compute_chunk_sizes(array: da.Array) -> da.Array:
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def _prepare_partition(X: Any, weights: Any) -> tuple[Any, Any]:
    """Convert a chunk to the row-major order of the kernels. The values of a data frame are column-major."""
    return X if hasattr(X, "tocsr") else np.ascontiguousarray(X), weights


def _create_placement(X: da.Array, weights: Any, geometry: Geometry) -> Placement:
    chunks = zip(X.to_delayed().ravel(), _split_weights(X, weights), strict=True)
    delayed_partitions = [dask.delayed(_prepare_partition)(*chunk) for chunk in chunks]
    names = [_format_partition_name(index) for index in range(len(delayed_partitions))]
    if client := _get_current_client():
        from kentroid.backends.partitioned.dask_workers import DaskPlacement  # `distributed` is optional.

        return DaskPlacement(client, client.compute(delayed_partitions), names, geometry)

    memory_budget_bytes = get_available_memory() // 2
    total_bytes = X.blocks[0].compute().nbytes * len(names) if np.isnan(X.nbytes) else X.nbytes
    if 2 * total_bytes < memory_budget_bytes:  # One call computes the partitions' common dependencies only once.
        loaders = [partial(tuple, loaded) for loaded in dask.compute(*delayed_partitions)]
    else:
        loaders = [delayed.compute for delayed in delayed_partitions]
    return PartitionCache(dict(enumerate(map(Partition, names, loaders))), geometry, memory_budget_bytes)


def _get_current_client() -> Any:
    """Return the client that `compute` would use, or None."""
    return getattr(dask.base.get_scheduler(), "__self__", None)
