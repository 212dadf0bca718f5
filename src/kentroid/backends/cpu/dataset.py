"""The `LocalDataset` protocol for a matrix in host memory."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from kentroid.backends.cpu.assignment import Assignment, compute_labels, create_assignment
from kentroid.backends.cpu.matrix import create_embedded_matrix, create_matrix
from kentroid.backends.cpu.thread_pool import ThreadPool
from kentroid.backends.validation import create_range_error, create_zero_weights_error
from kentroid.core.dataset import ClusterStatistics, FarthestRows, Moments, Sample, SampleLimits
from kentroid.core.geometry import EUCLIDEAN, Geometry
from kentroid.core.sampling import compute_sampling_rates
from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.kernels import pairwise, reductions, sampling
from kentroid.kernels.pairwise import PackedPoints
from kentroid.kernels.simd.layout import LANE_COUNT, allocate_aligned_zeros, round_up

_NO_OUTPUT = np.empty(0)  # Tells a kernel to skip an optional output.
_SELECTION_BLOCK_ROWS = 2**16


class CpuDataset:
    """Dense or CSR rows in host memory. Use it in a `with` block, which joins its threads.

    The methods of the protocols are documented in `kentroid.core.dataset`.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        Rows that are already embedded by `geometry`. `open_cpu_dataset` embeds them.
    weights : array-like of shape (n,), float or None
    geometry : Geometry
    shared_pool : ThreadPool or None
        The pool of a larger dataset of which this is a part. In that case all weights may be zero.
    """

    sample_limits = SampleLimits(initial_prefetch_batches=16)
    supports_size_constraints = True

    def __init__(
        self, X: Any, weights: Any = None, *, geometry: Geometry = EUCLIDEAN, shared_pool: ThreadPool | None = None
    ) -> None:
        self.geometry = geometry
        self.thread_pool = shared_pool or ThreadPool()
        self.matrix = create_matrix(X, weights, self.thread_pool)
        if shared_pool is None and len(self.kernel_weights) and not self.kernel_weights.any():
            raise create_zero_weights_error()
        self.row_count = self.matrix.row_count
        self.feature_count = self.matrix.feature_count
        self.value_count = self.matrix.value_count
        self.precision = self.matrix.precision
        self._assignment: Assignment | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.thread_pool.close()

    # The `Dataset` protocol

    @cached_property
    def moments(self) -> Moments:
        weights = self.kernel_weights
        origin = self.matrix.estimate_origin()  # Moments about a central point avoid cancellation in the variance.

        def sum_moments(start: int, stop: int) -> FloatArray:
            sums = allocate_aligned_zeros((2, len(origin)), np.float64)
            reductions.accumulate_moments(self.matrix.kernel_rows, weights, origin, start, stop, sums)
            return sums

        total_weight = float(weights.sum()) if len(weights) else float(self.row_count)
        with np.errstate(all="ignore"):
            sums = np.sum(self.map_row_ranges(sum_moments), axis=0)[:, : self.feature_count]
            mean_offset, mean_squared_offset = sums / (total_weight or 1)
            variance = np.maximum(mean_squared_offset - mean_offset * mean_offset, 0)
        if not np.isfinite(variance).all():
            raise create_range_error(self.matrix)
        return Moments(total_weight=total_weight, mean=origin[: self.feature_count] + mean_offset, variance=variance)

    def validate_finite(self) -> None:
        _ = self.moments  # Any non-finite value makes the variance non-finite.

    def compute_cluster_statistics(self, centers: FloatArray) -> ClusterStatistics:
        self._update_assignment(centers)
        if self._assignment and (statistics := self._assignment.compute_statistics()):
            return statistics
        self._assignment = None  # Frees its memory before the next one is allocated.
        self._assignment = create_assignment(self.matrix, centers, self.thread_pool, keep_bounds=True)
        if statistics := self._assignment.compute_statistics():
            return statistics
        raise create_range_error(self.matrix)

    def compute_inertia(self, centers: FloatArray) -> float:
        kernel = self._bind_inertia_kernel(centers, self._get_labels(centers))
        inertia = sum(self.map_row_ranges(lambda start, stop: kernel(start, stop, _NO_OUTPUT)))
        if not inertia < np.inf:
            raise create_range_error(self.matrix)
        return inertia

    def find_farthest_rows(self, centers: FloatArray, count: int) -> FarthestRows:
        weights = self.weights_or_none
        labels = self._get_labels(centers)
        squared_distances = self.compute_squared_distances(centers, labels)
        if weights is not None:
            squared_distances[weights == 0] = 0
        # Selecting within blocks first keeps the temporary arrays small.
        candidates = np.concatenate(
            [
                start + _select_largest(squared_distances[start : start + _SELECTION_BLOCK_ROWS], count)
                for start in range(0, self.row_count, _SELECTION_BLOCK_ROWS)
            ]
        )
        row_indices = candidates[_select_largest(squared_distances[candidates], count)]
        return FarthestRows(
            row_indices=row_indices,
            points=self.matrix.get_dense_rows(row_indices),
            weights=np.ones(len(row_indices)) if weights is None else weights[row_indices],
            labels=labels[row_indices],
            squared_distances=squared_distances[row_indices],
        )

    def sample_rows(self, size: float, rng: np.random.Generator, reference_centers: FloatArray | None = None) -> Sample:
        if size >= self.row_count:
            return Sample(matrix=self.matrix.array, weights=self.weights_or_none, geometry=self.geometry)
        if reference_centers is None:
            return self.sample_at_quantiles(sampling.sample_stratified_quantiles(int(size), rng))
        return self._sample_by_importance(float(size), rng, reference_centers)

    def open_subset(
        self, size: int, rng: np.random.Generator, reference_centers: FloatArray | None = None
    ) -> "CpuDataset":
        return open_sample(self.sample_rows(size, rng, reference_centers))

    def assign_labels(self, centers: FloatArray) -> Labels:
        labels = self._get_labels(centers)
        return labels if self._assignment is None else labels.copy()

    def compute_distances(self, centers: FloatArray) -> Any:
        points = self.pack_points(centers)
        distances = np.empty((self.row_count, len(centers)), self.precision)

        def compute_range(start: int, stop: int) -> bool:
            return pairwise.compute_distances(self.matrix.kernel_rows, points, start, stop, distances)

        is_finite = all(self.map_row_ranges(compute_range, points))
        if not is_finite:
            raise create_range_error(self.matrix, centers)
        return distances

    # The `LocalDataset` protocol

    def create_min_distances(self) -> "CpuMinDistances":
        return CpuMinDistances(self)

    def open_on_host(self) -> AbstractContextManager[Self]:
        return nullcontext(self)

    def clear_cache(self) -> None:
        self.thread_pool.stop_workers()
        self._assignment = None

    # Methods for algorithms that only run in host memory

    @property
    def kernel_weights(self) -> FloatArray:
        """The weights as the kernels take them: an empty array if all are one."""
        return self.matrix.kernel_weights

    @property
    def weights_or_none(self) -> FloatArray | None:
        return self.kernel_weights if len(self.kernel_weights) else None

    @property
    def weights_or_ones(self) -> FloatArray:
        return self.kernel_weights if len(self.kernel_weights) else np.ones(self.row_count)

    def sample_at_quantiles(self, quantiles: FloatArray) -> Sample:
        """Return the rows at `quantiles`, in [0, 1), of the weight distribution."""
        if len(self.kernel_weights):
            cumulative_weights = np.cumsum(self.kernel_weights)
            # The targets are positive, so no row of zero weight is selected.
            row_indices = np.searchsorted(cumulative_weights, (1 - quantiles) * cumulative_weights[-1])
        else:
            row_indices = (quantiles * self.row_count).astype(np.int64)
        return Sample(matrix=self.matrix.take_rows(row_indices), weights=None, geometry=self.geometry)

    def compute_partial_sums(self, centers: FloatArray) -> tuple[FloatArray, int]:
        """Return the cluster sums in a form that merges exactly with those of other rows, and the moved row count."""
        moved_row_count = self.compute_cluster_statistics(centers).moved_row_count
        assert self._assignment is not None
        return self._assignment.accumulator.merge_partial_sums(), moved_row_count

    def compute_squared_distances(self, centers: FloatArray, labels: Labels) -> FloatArray:
        """Return the squared distance from each row `i` to `centers[labels[i]]`."""
        kernel = self._bind_inertia_kernel(centers, labels)
        squared_distances = np.empty(self.row_count)
        self.map_row_ranges(lambda start, stop: kernel(start, stop, squared_distances[start:stop]))
        return squared_distances

    def pack_points(self, points: FloatArray) -> PackedPoints:
        """Return `points` in the SIMD layout of the `pairwise` kernels."""
        tile_count = round_up(len(points)) // LANE_COUNT
        tiles = allocate_aligned_zeros((tile_count, self.feature_count, LANE_COUNT), np.float64)
        pairwise.pack_points(points, tiles)
        squared_norms = self.matrix.compute_center_norms(points, self.thread_pool)
        return PackedPoints(points=points, squared_norms=squared_norms, tiles=tiles)

    def map_row_ranges[Result](
        self, task: Callable[[int, int], Result], points: PackedPoints | None = None
    ) -> list[Result]:
        """Return `task(start, stop)` for ranges of rows. Pass `points` if the task compares each row with them."""
        scan_seconds = self.row_count * 2e-9 + self.value_count * 2e-10
        estimated_seconds = scan_seconds * (1 if points is None else 2 * len(points.tiles))
        return self.thread_pool.map_ranges(task, self.row_count, estimated_seconds)

    def _sample_by_importance(self, size: float, rng: np.random.Generator, reference_centers: FloatArray) -> Sample:
        k = len(reference_centers)
        labels = self._get_labels(reference_centers)
        squared_distances = self.compute_squared_distances(reference_centers, labels)
        cluster_weights = np.zeros(k)
        inertia = sampling.sum_inertia_and_weights(self.kernel_weights, labels, squared_distances, cluster_weights)
        total_weight = np.cumsum(cluster_weights)[-1]  # A sequential sum, on which seeded results depend.
        rates = compute_sampling_rates(size, cluster_weights, total_weight, inertia)

        capacity = math.ceil(size) + k  # Each cluster's count may be rounded up.
        row_indices = np.empty(capacity, np.int64)
        sample_weights = np.empty(capacity)
        count = sampling.sample_coreset(
            self.kernel_weights,
            labels,
            squared_distances,
            rates.inertia_rate,
            rates.cluster_rates,
            sampling.create_rng_state(rng),
            np.zeros((2, k)),
            row_indices,
            sample_weights,
        )
        matrix = self.matrix.take_rows(row_indices[:count])
        return Sample(matrix=matrix, weights=sample_weights[:count], geometry=self.geometry)

    def _bind_inertia_kernel(self, centers: FloatArray, labels: Labels) -> Callable[[int, int, FloatArray], float]:
        """Return a function of `(start, stop, squared_distances)` that returns the inertia of those rows."""
        matrix = self.matrix
        center_norms = matrix.compute_center_norms(centers, self.thread_pool)
        return partial(
            reductions.compute_inertia, matrix.kernel_rows, matrix.kernel_weights, centers, center_norms, labels
        )

    def _update_assignment(self, centers: FloatArray) -> None:
        """Update the cached assignment for `centers`, or discard it if that is not possible."""
        assignment = self._assignment
        if assignment and not (assignment.cluster_count == len(centers) and assignment.update(centers)):
            self._assignment = None

    def _get_labels(self, centers: FloatArray) -> Labels:
        """Return the labels for `centers`, as a view of the cache if there is one."""
        self._update_assignment(centers)
        return self._assignment.labels if self._assignment else compute_labels(self.matrix, centers, self.thread_pool)


class _CosineDataset(CpuDataset):
    """Unit rows. An all-zero row gets weight zero, and label 0 because it is orthogonal to every center."""

    def __init__(self, X: Any, weights: Any, *, geometry: Geometry, shared_pool: ThreadPool | None) -> None:
        super().__init__(X, weights, geometry=geometry, shared_pool=shared_pool)
        self._zero_rows = self.matrix.find_zero_rows()
        if len(self._zero_rows):
            self.matrix.kernel_weights = self.weights_or_ones.copy()
            self.matrix.kernel_weights[self._zero_rows] = 0

    def assign_labels(self, centers: FloatArray) -> Labels:
        labels = super().assign_labels(centers)
        labels[self._zero_rows] = 0
        return labels

    def compute_distances(self, centers: FloatArray) -> Any:
        distances = super().compute_distances(centers)
        distances[self._zero_rows] = math.sqrt(2)
        return distances


class CpuMinDistances:
    """The `MinDistances` protocol for a `CpuDataset`."""

    def __init__(self, dataset: CpuDataset) -> None:
        self._dataset = dataset
        self._squared_distances = np.full(dataset.row_count, np.inf)

    def sample_candidates(self, quantiles: FloatArray) -> tuple[FloatArray, FloatArray]:
        row_indices = np.empty(len(quantiles), np.int64)
        sampling.sample_by_potential(self._dataset.kernel_weights, self._squared_distances, quantiles, row_indices)
        return self._dataset.matrix.get_dense_rows(row_indices), self._squared_distances[row_indices]

    def compute_potential_reductions(self, candidates: FloatArray) -> FloatArray:
        points = self._dataset.pack_points(candidates)

        def sum_reductions(start: int, stop: int) -> FloatArray:
            potential_reductions = np.zeros(len(points.tiles) * LANE_COUNT)
            self._scan_rows(points, potential_reductions, start, stop)
            return potential_reductions[: len(candidates)]

        return np.sum(self._dataset.map_row_ranges(sum_reductions, points), axis=0)

    def add_centers(self, centers: FloatArray) -> None:
        points = self._dataset.pack_points(centers)
        self._dataset.map_row_ranges(partial(self._scan_rows, points, _NO_OUTPUT), points)

    def _scan_rows(self, points: PackedPoints, potential_reductions: FloatArray, start: int, stop: int) -> None:
        """Add to `potential_reductions` or, if that is empty, update the minimum distances."""
        matrix = self._dataset.matrix
        pairwise.scan_candidates(
            matrix.kernel_rows,
            matrix.kernel_weights,
            points,
            start,
            stop,
            self._squared_distances,
            potential_reductions,
        )


def open_cpu_dataset(X: Any, weights: Any, geometry: Geometry, *, shared_pool: ThreadPool | None = None) -> CpuDataset:
    """Validate `X`, embed it by `geometry`, and return it as a dataset."""
    if geometry.name == "euclidean":
        return CpuDataset(X, weights, geometry=geometry, shared_pool=shared_pool)
    with ThreadPool() as thread_pool:
        embedded = create_embedded_matrix(X, geometry, thread_pool)
    dataset_type = _CosineDataset if geometry.name == "cosine" else CpuDataset
    return dataset_type(embedded, weights, geometry=geometry, shared_pool=shared_pool)


def open_sample(sample: Sample) -> CpuDataset:
    return CpuDataset(sample.matrix, sample.weights, geometry=sample.geometry)


def compute_pairwise_distances(points: FloatArray) -> FloatArray:
    """Return the Euclidean distances between all pairs of `points`, with shape (m, m)."""
    with CpuDataset(points) as dataset:
        return dataset.compute_distances(points)


def _select_largest(values: FloatArray, count: int) -> IntArray:
    """Return the indices of the `count` largest positive values, in descending order of value and then by index."""
    threshold = np.partition(values, -count)[-count] if count < len(values) else 0
    indices = np.flatnonzero((values >= threshold) & (values > 0))
    return indices[np.argsort(-values[indices], kind="stable")[:count]]
