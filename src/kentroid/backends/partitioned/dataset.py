"""The `Dataset` protocol for partitioned rows, in this process or on Dask workers.

Cluster sums merge exactly, and all other results are computed per partition and combined in partition order. Results
therefore do not depend on which process holds a partition, and cluster statistics equal those of unpartitioned rows.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import methodcaller
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from kentroid.backends.cpu.accumulator import compute_statistics_from_sums
from kentroid.backends.cpu.dataset import CpuDataset, open_sample
from kentroid.backends.cpu.matrix import stack_matrices
from kentroid.backends.partitioned.partition_cache import Partition, PartitionArguments, PartitionCache
from kentroid.backends.validation import create_range_error, create_zero_weights_error
from kentroid.core.dataset import ClusterStatistics, FarthestRows, Moments, Sample, SampleLimits
from kentroid.core.errors import InputError
from kentroid.core.geometry import EUCLIDEAN, Geometry
from kentroid.core.sampling import allocate_to_partitions
from kentroid.core.types import FloatArray, Labels, Precision
from kentroid.kernels.cluster_sums import merge_sums
from kentroid.kernels.sampling import sample_stratified_quantiles
from kentroid.runtime.threads import run_sequentially


class Placement(Protocol):
    """The partition caches of a dataset, wherever they are."""

    def map_caches[Result](self, task: Callable[[PartitionCache], Result]) -> list[Result]:
        """Return `task(cache)` for each cache, computed in the process that holds it."""

    def close(self) -> None:
        """Release the memory of all caches."""


class _PartitionMetadata(NamedTuple):
    row_count: int
    value_count: int
    precision: Precision
    moments: Moments


class PartitionedDataset:
    """Rows in partitions. Use it in a `with` block, which releases the cached partitions.

    Nothing is loaded, and `create_placement` is not called, until the first use. The methods of the protocol are
    documented in `kentroid.core.dataset`.
    """

    # Samples are gathered in this process, whose memory may be much smaller than the data.
    sample_limits = SampleLimits(max_1d_rows=1_000_000, max_subset_values=2**23)
    supports_size_constraints = False

    def __init__(self, create_placement: Callable[[], Placement], geometry: Geometry) -> None:
        self.geometry = geometry
        self._create_placement = create_placement
        self._placement: Placement | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._placement is not None:
            self._placement.close()
            self._placement = None

    @cached_property
    def row_count(self) -> int:
        return sum(metadata.row_count for metadata in self._metadata.values())

    @cached_property
    def feature_count(self) -> int:
        return len(self.moments.mean)

    @cached_property
    def value_count(self) -> int:
        return sum(metadata.value_count for metadata in self._metadata.values())

    @cached_property
    def precision(self) -> Precision:
        return np.result_type(*{metadata.precision for metadata in self._metadata.values()}).type

    @cached_property
    def moments(self) -> Moments:
        partition_moments = [metadata.moments for metadata in self._metadata.values()]
        weights = np.array([moments.total_weight for moments in partition_moments])
        means = np.array([moments.mean for moments in partition_moments])
        variances = np.array([moments.variance for moments in partition_moments])
        if not weights.any():
            raise create_zero_weights_error()
        with np.errstate(all="ignore"):
            fractions = weights / weights.sum()
            mean = fractions @ means
            variance = fractions @ (variances + np.square(means - mean))  # The law of total variance.
        if not np.isfinite(variance).all():
            raise create_range_error()
        return Moments(total_weight=float(weights.sum()), mean=mean, variance=variance)

    def validate_finite(self) -> None:
        _ = self.moments  # Any non-finite value makes the variance non-finite.

    def compute_cluster_statistics(self, centers: FloatArray) -> ClusterStatistics:
        self.validate_finite()  # Also rejects a dataset whose partitions are all empty.
        results = [result for result in self._map_caches(methodcaller("compute_partial_sums", centers)) if result]
        total = np.zeros_like(results[0][0])
        for sums, _ in results:
            merge_sums(np.require(sums, requirements=("A", "W")), total)  # Dask may return read-only arrays.
        moved_row_count = sum(count for _, count in results)
        if statistics := compute_statistics_from_sums(total, self.feature_count, self.precision, moved_row_count):
            return statistics
        raise create_range_error()

    def compute_inertia(self, centers: FloatArray) -> float:
        return sum(self.map_partitions(methodcaller("compute_inertia", centers)).values())

    def find_farthest_rows(self, centers: FloatArray, count: int) -> FarthestRows:
        results = self.map_partitions(partial(_find_farthest_in_partition, centers, count))
        row_counts, candidates = zip(*results.values(), strict=True)
        offsets = np.cumsum(row_counts) - row_counts
        row_indices = [offset + rows.row_indices for offset, rows in zip(offsets, candidates, strict=True)]
        squared_distances = np.concatenate([rows.squared_distances for rows in candidates])
        selected = np.argsort(-squared_distances, kind="stable")[:count]
        return FarthestRows(
            row_indices=np.concatenate(row_indices)[selected],
            points=np.concatenate([rows.points for rows in candidates])[selected],
            weights=np.concatenate([rows.weights for rows in candidates])[selected],
            labels=np.concatenate([rows.labels for rows in candidates])[selected],
            squared_distances=squared_distances[selected],
        )

    def sample_rows(self, size: int, rng: np.random.Generator, reference_centers: FloatArray | None = None) -> Sample:
        partition_weights = np.array([metadata.moments.total_weight for metadata in self._metadata.values()])
        weight_fractions = partition_weights / self.moments.total_weight
        if size >= self.row_count:
            samples = self.map_partitions(methodcaller("sample_rows", size, rng))
        elif reference_centers is None:
            samples = self._sample_by_weight(size, rng, weight_fractions)
        else:
            samples = self._sample_by_importance(size, rng, weight_fractions, reference_centers)
        return self._concatenate_samples(list(samples.values()))

    def open_subset(
        self, size: int, rng: np.random.Generator, reference_centers: FloatArray | None = None
    ) -> CpuDataset:
        return open_sample(self.sample_rows(size, rng, reference_centers))

    def assign_labels(self, centers: FloatArray) -> Labels:
        return np.concatenate(list(self.map_partitions(methodcaller("assign_labels", centers)).values()))

    def compute_distances(self, centers: FloatArray) -> Any:
        return np.concatenate(list(self.map_partitions(methodcaller("compute_distances", centers)).values()))

    def map_partitions[Result](
        self, task: Callable[..., Result], arguments: PartitionArguments | None = None
    ) -> dict[int, Result]:
        """Return the results of `PartitionCache.map_partitions` for all caches, in partition order."""
        results: dict[int, Result] = {}
        for cache_results in self._map_caches(methodcaller("map_partitions", task, arguments)):
            results.update(cache_results)
        if not results:
            raise InputError("The data must have at least one row, but all of its partitions are empty.")
        return dict(sorted(results.items()))

    @cached_property
    def _metadata(self) -> dict[int, _PartitionMetadata]:
        """The metadata of each non-empty partition, keyed by partition index."""
        metadata = self.map_partitions(_compute_metadata)
        feature_counts = {len(partition.moments.mean) for partition in metadata.values()}
        if len(feature_counts) > 1:
            raise InputError(
                f"All partitions must have the same columns, but their column counts are {sorted(feature_counts)}."
            )
        return metadata

    def _map_caches[Result](self, task: Callable[[PartitionCache], Result]) -> list[Result]:
        self._placement = self._placement or self._create_placement()
        return self._placement.map_caches(task)

    def _sample_by_weight(self, size: int, rng: np.random.Generator, weight_fractions: FloatArray) -> dict[int, Sample]:
        """Draw stratified quantiles of the total weight, and convert each to a quantile within its partition."""
        partition_indices = list(self._metadata)
        quantiles = sample_stratified_quantiles(size, rng)
        upper_edges = np.cumsum(weight_fractions)
        lower_edges = upper_edges - weight_fractions
        bins = np.searchsorted(upper_edges / upper_edges[-1], quantiles, "right")
        local_quantiles = ((quantiles - lower_edges[bins]) / weight_fractions[bins]).clip(0, 1 - 2.0**-40)
        occupied_bins, bin_starts = np.unique(bins, return_index=True)
        arguments = {
            partition_indices[bin_index]: (bin_quantiles,)
            for bin_index, bin_quantiles in zip(occupied_bins, np.split(local_quantiles, bin_starts[1:]), strict=True)
        }
        return self.map_partitions(CpuDataset.sample_at_quantiles, arguments)

    def _sample_by_importance(
        self, size: int, rng: np.random.Generator, weight_fractions: FloatArray, reference_centers: FloatArray
    ) -> dict[int, Sample]:
        inertias = np.array(list(self.map_partitions(methodcaller("compute_inertia", reference_centers)).values()))
        sizes = allocate_to_partitions(size, weight_fractions, inertias)
        seed = int(rng.integers(2**63))
        arguments = {
            index: (partition_size, [seed, index])
            for index, partition_size in zip(self._metadata, sizes, strict=True)
            if partition_size
        }
        return self.map_partitions(partial(_sample_partition, reference_centers), arguments)

    def _concatenate_samples(self, samples: list[Sample]) -> Sample:
        matrix = stack_matrices([sample.matrix for sample in samples])
        if all(sample.weights is None for sample in samples):
            return Sample(matrix=matrix, weights=None, geometry=self.geometry)
        weights = [np.ones(sample.matrix.shape[0]) if sample.weights is None else sample.weights for sample in samples]
        return Sample(matrix=matrix, weights=np.concatenate(weights), geometry=self.geometry)


def open_partitions(
    partitions: Sequence[Partition], geometry: Geometry = EUCLIDEAN, client: Any = None, *, memory_budget_bytes: int = 0
) -> PartitionedDataset:
    """Return `partitions` as a dataset, embedded by `geometry`.

    With a Dask `client`, its workers hold them. Otherwise those beyond `memory_budget_bytes` are loaded on each pass.
    """

    def create_placement() -> Placement:
        if client is None:
            return PartitionCache(dict(enumerate(partitions)), geometry, memory_budget_bytes)
        from kentroid.backends.partitioned.dask_workers import DaskPlacement  # Dask is optional.

        load_partition = partial(run_sequentially, methodcaller("load"))  # Each worker thread loads a partition.
        futures = client.map(load_partition, partitions, key="kentroid-load", pure=False)
        return DaskPlacement(client, futures, [partition.name for partition in partitions], geometry)

    return PartitionedDataset(create_placement, geometry)


def _compute_metadata(dataset: CpuDataset) -> _PartitionMetadata:
    return _PartitionMetadata(
        row_count=dataset.row_count,
        value_count=dataset.value_count,
        precision=dataset.precision,
        moments=dataset.moments,
    )


def _find_farthest_in_partition(centers: FloatArray, count: int, dataset: CpuDataset) -> tuple[int, FarthestRows]:
    return dataset.row_count, dataset.find_farthest_rows(centers, count)


def _sample_partition(reference_centers: FloatArray, dataset: CpuDataset, size: float, seed: list[int]) -> Sample:
    """The task creates its own generator, so that a retry samples the same rows."""
    return dataset.sample_rows(size, np.random.default_rng(seed), reference_centers)
