"""Cluster sums on a GPU, updated incrementally from the rows whose labels changed."""

import numpy as np
import torch
from torch import Tensor

from kentroid.backends.gpu.assignment import Assignment
from kentroid.backends.gpu.device import allocate_pinned_like
from kentroid.backends.gpu.matrix import DeviceMatrix
from kentroid.core.dataset import ClusterStatistics
from kentroid.kernels.gpu.cluster_sums import accumulate_rows, choose_shard_count, compute_means


class ClusterAccumulator:
    """The compensated sums, weights and row counts of `cluster_count` clusters."""

    def __init__(self, matrix: DeviceMatrix, cluster_count: int) -> None:
        self._matrix = matrix
        self.cluster_count = cluster_count
        feature_count = matrix.feature_count
        shard_count = choose_shard_count(matrix.row_count, feature_count, cluster_count)
        sums_shape = (shard_count, cluster_count, 2, feature_count)
        self._partial_sums = torch.zeros(sums_shape, dtype=torch.float64, device=matrix.device)
        self._partial_weights = self._partial_sums.new_zeros((shard_count, cluster_count, 3))
        self._peaks = self._partial_sums.new_zeros((cluster_count, feature_count + 1))
        label_dtype = torch.int16 if cluster_count < 2**15 else torch.int32  # Shorter keys sort faster.
        self._accumulated_labels = torch.empty(matrix.row_count, dtype=label_dtype, device=matrix.device)
        self._cluster_indices = torch.arange(cluster_count + 1, dtype=label_dtype, device=matrix.device)
        self._host_statistics: Tensor | None = None  # The output of `compute_means`; None until the first pass ends.

    def compute_statistics(self, assignment: Assignment) -> tuple[ClusterStatistics, bool]:
        """Update the sums to the labels of `assignment`, and return the statistics and whether they are valid.

        They are invalid if a sum overflowed, or if subtracted rows left a significant rounding error in it.
        """
        moved_row_count = 0
        for row_range, batch, labels in assignment.iterate_batches():
            moved_row_count += self._apply_label_changes(row_range, batch, labels)
        if self._host_statistics is None or moved_row_count:
            device_statistics, self._peaks = compute_means(
                self._partial_sums,
                self._partial_weights,
                self._peaks,
                round_to_float32=self._matrix.precision is np.float32,
            )
            if self._host_statistics is None:
                self._host_statistics = allocate_pinned_like(device_statistics)
            self._host_statistics.copy_(device_statistics)

        means, totals = np.split(self._host_statistics.numpy(), [self.cluster_count * self._matrix.feature_count])
        weights, counts, is_valid = totals.reshape(3, self.cluster_count)
        statistics = ClusterStatistics(
            means=means.reshape(self.cluster_count, -1),
            weights=weights,
            counts=counts.astype(np.int64),
            empty_cluster_count=int((counts == 0).sum()),
            moved_row_count=moved_row_count,
        )
        return statistics, bool(is_valid.all())

    def _apply_label_changes(self, row_range: slice, batch: Tensor, labels: Tensor) -> int:
        """Move the rows whose labels changed to their new clusters' sums, and return their number.

        The updates are sorted stably by cluster, so that each sum receives its terms in a deterministic order.
        """
        accumulated_labels = self._accumulated_labels[row_range]
        if self._host_statistics is None:
            moved_row_count = len(labels)
            sorted_clusters, updates = accumulated_labels.copy_(labels).sort(stable=True)
        else:
            moved_rows = (labels != accumulated_labels).nonzero()[:, 0]
            moved_row_count = len(moved_rows)
            if not moved_row_count:
                return 0
            new_labels = labels[moved_rows].to(accumulated_labels.dtype)
            sorted_clusters, order = torch.cat([new_labels, accumulated_labels[moved_rows]]).sort(stable=True)
            updates = torch.cat([moved_rows, ~moved_rows])[order]
            accumulated_labels[moved_rows] = new_labels
        cluster_offsets = torch.searchsorted(sorted_clusters, self._cluster_indices)
        weights = self._matrix.get_weights(row_range)
        accumulate_rows(batch, weights, updates, cluster_offsets, self._partial_sums, self._partial_weights)
        return moved_row_count
