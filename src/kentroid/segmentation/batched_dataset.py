"""All rows of a large table as a `Dataset`. The feature matrix of such a table contains only a sample."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.backends.dispatch import open_dataset
from kentroid.core.dataset import Dataset, LocalDataset, Sample
from kentroid.core.geometry import Geometry
from kentroid.core.types import FloatArray
from kentroid.preprocessing.feature_matrix import BatchEncoder, Encoder
from kentroid.runtime.threads import split_row_blocks
from kentroid.table.batch import WeightFunction
lazy from kentroid.backends.partitioned.dataset import open_partitions
lazy from kentroid.backends.partitioned.partition_cache import Partition

# Maps encoded rows, with NaN for missing values, to the complete points that are clustered.
type PointTransform = Callable[[FloatArray], FloatArray]
type _WeightedPoints = tuple[NDArray[np.floating], FloatArray | None]

_MEMORY_FACTOR = 3  # A partition in memory also needs its distance bounds and filter data.


@contextmanager
def open_batched_dataset(
    encoder: Encoder, weights: WeightFunction, transform: PointTransform, geometry: Geometry, device: str | None = None
) -> Iterator[Dataset]:
    """Open the rows that have an observed value and a positive weight. `device` applies only if they fit in memory."""
    table = encoder.table
    store = table.store
    # One-hot encoding can make a batch many times wider, so each batch is split into several partitions.
    split_count = -(-encoder.feature_count // (2 * len(table.columns))) if encoder.has_categories else 1
    tasks_by_split = [
        table.create_tasks(
            encoder.bind_function(partial(_encode_split, weights, transform, split_index, split_count)),
            encoder.input_names,
        )
        for split_index in range(split_count)
    ]
    tasks = [task for batch_tasks in zip(*tasks_by_split, strict=True) for task in batch_tasks]

    byte_count = table.row_count * encoder.feature_count * np.dtype(encoder.precision).itemsize
    is_in_memory = not store.is_out_of_core and _MEMORY_FACTOR * byte_count <= store.available_bytes
    loaders: Sequence[Callable[[], _WeightedPoints]] = tasks
    if not store.client:
        loaders = store.compute_results(tasks, on_disk=not is_in_memory)

    if device == "cuda" and is_in_memory:
        points, point_weights = zip(*(load() for load in loaders), strict=True)
        sample_weight = None if weights is None else np.concatenate(point_weights)
        context = open_dataset(np.concatenate(points), sample_weight, geometry, device)
    else:
        names = [
            f"the rows of {partition.file_name} from row {partition.first_row_index + 1:,}"
            for partition in table.partitions
            for _ in range(split_count)
        ]
        partitions = [Partition(name=name, load=load) for name, load in zip(names, loaders, strict=True)]
        memory_budget_bytes = store.available_bytes if is_in_memory else 0
        context = open_partitions(partitions, geometry, store.client, memory_budget_bytes=memory_budget_bytes)
    with context as dataset:
        yield dataset


def _encode_split(
    weights: WeightFunction, transform: PointTransform, split_index: int, split_count: int, encoder: BatchEncoder
) -> _WeightedPoints:
    """Return the usable points of one of `split_count` equal row ranges of a batch, and their weights."""
    start = encoder.batch.row_count * split_index // split_count
    stop = encoder.batch.row_count * (split_index + 1) // split_count
    row_weights = None if weights is None else weights(encoder.batch)[start:stop]
    is_usable = np.ones(stop - start, bool) if row_weights is None else row_weights > 0

    points = np.empty((0, 1))
    point_count = 0
    for rows in split_row_blocks(stop - start, encoder.feature_count):
        block = encoder.encode_rows(slice(start + rows.start, start + rows.stop))
        is_usable[rows] &= ~np.isnan(block).all(axis=0)
        if not is_usable[rows].all():
            block = block[:, is_usable[rows]]
        block_points = transform(block.T)
        if rows.start == 0:  # `transform` determines the number of features.
            points = np.empty((stop - start, block_points.shape[1]), encoder.precision)
        points[point_count : point_count + len(block_points)] = block_points
        point_count += len(block_points)
    return points[:point_count], None if row_weights is None else row_weights[is_usable]


class PresampledDataset:
    """A proxy for `dataset` whose samples come from `training_sample`, so that they do not depend on the batches."""

    def __init__(self, dataset: Dataset, training_sample: CpuDataset, row_count: int) -> None:
        self.row_count = row_count
        self._dataset = dataset
        self._training_sample = training_sample

    def sample_rows(self, size: int, rng: np.random.Generator, reference_centers: FloatArray | None = None) -> Sample:
        return self._training_sample.sample_rows(size, rng, reference_centers)

    def open_subset(
        self, size: int, rng: np.random.Generator, reference_centers: FloatArray | None = None
    ) -> LocalDataset:
        return self._training_sample.open_subset(size, rng, reference_centers)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)
