"""Compensated per-cluster sums, updated incrementally as labels change.

If the sums are small, each chunk of rows has its own partial sums, which the assignment pass updates while the rows
are in the CPU cache. Otherwise a single set of sums is updated afterwards, with the clusters divided among the threads.
In both cases the order of additions is independent of the thread count.
"""

import math
from functools import partial

import numpy as np

from kentroid.backends.cpu.matrix import Matrix
from kentroid.backends.cpu.thread_pool import ThreadPool
from kentroid.core.dataset import ClusterStatistics
from kentroid.core.types import FloatArray, Labels, Precision
from kentroid.kernels import cluster_sums
from kentroid.kernels.simd.layout import HALF_LANE_COUNT, allocate_aligned_zeros, round_up

NO_PARTIAL_SUMS = np.empty((0, 0, 0))
_MIN_CHUNK_COUNT = 8  # With fewer chunks, threads would be idle.


class ClusterAccumulator:
    """The sums of `k` clusters of `matrix`.

    With the default chunk sizes of zero, there is a single set of sums and no assignment pass has to update it.

    Attributes
    ----------
    chunk_size : int
        The number of rows per chunk that the assignment pass must use.
    chunk_sums : ndarray of shape (chunks, k, record)
        The partial sums that the assignment pass must update; empty if there is a single set.
    """

    def __init__(
        self, matrix: Matrix, k: int, thread_pool: ThreadPool, *, min_chunk_size: int = 0, max_chunk_size: float = 0
    ) -> None:
        self._matrix = matrix
        self._thread_pool = thread_pool
        row_count = matrix.row_count
        record_size = 2 * round_up(matrix.feature_count, HALF_LANE_COUNT) + cluster_sums.FIELD_COUNT
        # Partial sums may use 1 MiB plus a byte per row, and a chunk must average at least 16 rows per cluster.
        max_chunk_count = min((row_count + 2**20) // (8 * k * record_size), row_count // (16 * k))
        chunk_size = max(min_chunk_size, round_up(math.ceil(row_count / max(1, max_chunk_count))))
        is_single_set = chunk_size > min_chunk_size and (
            max_chunk_count < _MIN_CHUNK_COUNT or chunk_size > max_chunk_size
        )
        set_count = 1 if is_single_set else math.ceil(row_count / chunk_size)
        self._partial_sums = allocate_aligned_zeros((set_count, k, record_size), np.float64)
        self.chunk_size = min_chunk_size if is_single_set else chunk_size
        self.chunk_sums: FloatArray = NO_PARTIAL_SUMS if is_single_set else self._partial_sums
        self._previous_labels = np.full(round_up(row_count), -1, np.int32) if is_single_set else None
        self._statistics = _allocate_statistics(k, matrix.feature_count)
        self._peaks = np.zeros((k, 2))

    def compute_statistics(self, labels: Labels, moved_row_count: int) -> ClusterStatistics | None:
        """Return the statistics for `labels`, which are padded to whole SIMD vectors.

        Returns None if the sums overflow, or if very large rows that entered and left a cluster may have left rounding
        errors in its sum.
        """
        matrix = self._matrix
        if self._previous_labels is not None and moved_row_count:
            task = partial(
                cluster_sums.apply_label_changes,
                matrix.kernel_rows,
                matrix.kernel_weights,
                self._partial_sums,
                labels,
                self._previous_labels,
            )
            estimated_seconds = moved_row_count * (1e-8 + 4e-10 * matrix.value_count / matrix.row_count)
            self._thread_pool.map_ranges(task, len(self._statistics.counts), estimated_seconds)
            self._previous_labels[:] = labels
        self._statistics.moved_row_count = moved_row_count
        return _fill_statistics(self._statistics, self._partial_sums, matrix.precision, self._peaks)

    def merge_partial_sums(self) -> FloatArray:
        """Return the sums as of the last `compute_statistics`, with shape (1, k, record)."""
        total = np.zeros_like(self._partial_sums[:1])
        cluster_sums.merge_sums(self._partial_sums, total)
        return total


def compute_statistics_from_sums(
    sums: FloatArray, feature_count: int, precision: Precision, moved_row_count: int
) -> ClusterStatistics | None:
    """Return the statistics of sums that `merge_sums` wrote, or None if they overflow."""
    k = sums.shape[1]
    statistics = _allocate_statistics(k, feature_count)
    statistics.moved_row_count = moved_row_count
    return _fill_statistics(statistics, sums, precision, peaks=np.zeros((k, 2)))


def _allocate_statistics(k: int, feature_count: int) -> ClusterStatistics:
    return ClusterStatistics(
        means=np.zeros((k, feature_count)),
        weights=np.empty(k),
        counts=np.empty(k, np.int64),
        empty_cluster_count=0,
        moved_row_count=0,
    )


def _fill_statistics(
    statistics: ClusterStatistics, partial_sums: FloatArray, precision: Precision, peaks: FloatArray
) -> ClusterStatistics | None:
    is_accurate, statistics.empty_cluster_count = cluster_sums.compute_means(
        partial_sums, precision is np.float32, statistics.means, statistics.weights, statistics.counts, peaks
    )
    return statistics if is_accurate else None
