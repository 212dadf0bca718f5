"""Local search for large k: Hartigan moves between neighboring clusters, and merges that are paired with splits.

A pass compares each row with a fixed number of centers, so its cost does not depend on k.
"""

import math
import threading
from functools import partial

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.backends.cpu.matrix import create_matrix
from kentroid.backends.cpu.top_n import compute_top_centers
from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.kernels.neighbor_search import clusters as cluster_kernels
from kentroid.kernels.neighbor_search import moves as move_kernels
from kentroid.kernels.simd.layout import LANE_COUNT, allocate_aligned_zeros, round_up
from kentroid.kernels.simd.tiles import PREFETCH_DISTANCE

_NEIGHBOR_COUNT = 96  # a multiple of `LANE_COUNT`
_MIN_BATCH_COUNT = 16  # per pass; the moves of a batch are proposed for the centers after the previous batch
_MAX_BATCH_VALUES = 2**25
_MERGE_CANDIDATE_COUNT = 8


class NeighborSearch:
    """The clusters of `labels`, which the methods improve in place. The rows must be dense and have positive weights.

    Attributes
    ----------
    centers : ndarray of shape (k, d)
    inertia : float
        The inertia of the current labels, which need not be the nearest centers, for weights with a mean of 1.
    graph_seconds, pass_seconds, relocation_seconds : float
        The estimated times of `update_neighbors`, `move_rows` and `relocate_centers` on one thread.
    """

    def __init__(self, dataset: CpuDataset, labels: Labels, k: int) -> None:
        self._dataset = dataset
        self._rows = dataset.matrix.kernel_rows
        self._map_ranges = dataset.thread_pool.map_ranges
        # Squared distances that are scaled by this factor stay within the range of float32.
        self._scale = 2.0 ** min(20 - math.frexp(math.sqrt(dataset.moments.variance.sum()))[1], 120)
        weights = dataset.weights_or_ones
        self.centers: FloatArray = np.tile(dataset.moments.mean, (k, 1))
        self._clusters = cluster_kernels.Clusters(
            row_weights=weights / weights.mean(),
            labels=labels,
            centers=self.centers,
            weights=np.zeros(k),
            members=_allocate_indices((dataset.row_count,)),
            member_offsets=np.empty(k + 1, np.int64),
            is_spherical=dataset.geometry.is_spherical,
        )
        self._neighbors = _allocate_indices((k, _NEIGHBOR_COUNT))
        self._buffers_by_thread: dict[int, move_kernels.TileBuffers] = {}

        comparison_seconds = (dataset.feature_count + 16) * 2.5e-11
        self.graph_seconds = k * (k / 2 + 16 * _NEIGHBOR_COUNT) * comparison_seconds
        # Packing the neighbors of a cluster, and padding its last tile, take as long as 32 more rows.
        comparison_count = (dataset.row_count + 32 * k) * _NEIGHBOR_COUNT
        self.pass_seconds = comparison_count * comparison_seconds + dataset.value_count * 6e-10
        self.relocation_seconds = dataset.row_count * (dataset.feature_count + 16) * 3e-9
        self.inertia = self._update_centers()

    @property
    def mean_inertia(self) -> float:
        """The weighted mean of the squared distances, in the metric's unit."""
        return self.inertia / self._dataset.row_count * self._dataset.geometry.inertia_scale

    def update_neighbors(self) -> None:
        """Find the nearest centers of each center. This must precede the first use of the other methods."""
        centers = self.centers.astype(self._rows.dtype, copy=False)  # Another dtype would compile more kernels.
        thread_pool = self._dataset.thread_pool
        matrix = create_matrix(centers, None, thread_pool)
        self._neighbors[:] = compute_top_centers(matrix, centers, _NEIGHBOR_COUNT, thread_pool)[1]

    def move_rows(self) -> float:
        """Make one pass of Hartigan moves, and return the reduction of inertia."""
        clusters = self._clusters
        k = len(self.centers)
        targets = np.empty(self._dataset.row_count, np.int32)

        def propose_moves(first_cluster: int, start: int, stop: int) -> None:
            buffers = self._get_buffers()
            move_kernels.propose_moves(
                self._rows, clusters, self._neighbors, buffers, targets, first_cluster + start, first_cluster + stop
            )

        # Applying the moves of a batch is one kernel call, which must stay short enough for Ctrl-C.
        batch_count = min(k, max(_MIN_BATCH_COUNT, self._dataset.value_count // _MAX_BATCH_VALUES))
        gain = 0.0
        for batch in range(batch_count):
            start = batch * k // batch_count
            stop = (batch + 1) * k // batch_count
            self._map_ranges(partial(propose_moves, start), stop - start, self.pass_seconds / batch_count)
            gain += move_kernels.apply_moves(self._rows, clusters, targets, *clusters.member_offsets[[start, stop]])
        cluster_kernels.sort_members(clusters)
        self.inertia = max(self.inertia - gain, 0.0)
        return gain

    def relocate_centers(self) -> float:
        """Merge pairs of clusters, and split as many others, where that reduces inertia. Return the reduction."""
        clusters = self._clusters
        k, feature_count = self.centers.shape
        partners = np.empty(k, np.int64)
        costs = np.empty(k)
        merge_candidates = self._neighbors[:, :_MERGE_CANDIDATE_COUNT].copy()
        cluster_kernels.find_cheapest_merges(clusters, merge_candidates, partners, costs)
        sides = np.zeros(self._dataset.row_count, np.bool_)
        gains = np.empty(k)

        def evaluate_splits(start: int, stop: int) -> None:
            halves = np.empty((4, feature_count))
            cluster_kernels.evaluate_splits(self._rows, clusters, halves, sides, gains, start, stop)

        self._map_ranges(evaluate_splits, k, self.relocation_seconds)
        merged, split = _pair_merges_with_splits(partners, costs, gains)
        new_labels = np.tile(np.arange(k, dtype=np.int32), (2, 1))  # by side and old label
        new_labels[:, merged] = partners[merged]
        new_labels[1, split] = merged
        clusters.labels[:] = new_labels[sides.view(np.uint8), clusters.labels]
        # Recomputing every center also removes the rounding errors of the incremental updates.
        self.inertia = self._update_centers()
        return float(gains[split].sum() - costs[merged].sum())

    def _update_centers(self) -> float:
        """Sort the rows by label, recompute the centers, and return the inertia."""
        cluster_kernels.sort_members(self._clusters)
        task = partial(cluster_kernels.update_centers, self._rows, self._clusters)
        return sum(self._map_ranges(task, len(self.centers), self._dataset.value_count * 1.5e-9))

    def _get_buffers(self) -> move_kernels.TileBuffers:
        """Return the calling thread's buffers."""
        thread_id = threading.get_ident()
        if thread_id not in self._buffers_by_thread:
            column_count = round_up(self._dataset.feature_count)
            tiles = allocate_aligned_zeros((1 + _NEIGHBOR_COUNT // LANE_COUNT, column_count, LANE_COUNT), np.float32)
            self._buffers_by_thread[thread_id] = move_kernels.TileBuffers(
                origin=np.zeros(column_count),
                scale=self._scale,
                row_tile=tiles[0],
                center_tiles=tiles[1:],
                center_offsets=np.empty(_NEIGHBOR_COUNT, np.float32),
            )
        return self._buffers_by_thread[thread_id]


def _allocate_indices(shape: tuple[int, ...]) -> Labels:
    """Return int32 zeros that are followed by more zeros, which the kernels read to fill a tile and to prefetch."""
    size = math.prod(shape)
    return np.zeros(size + LANE_COUNT + PREFETCH_DISTANCE, np.int32)[:size].reshape(shape)


def _pair_merges_with_splits(partners: IntArray, costs: FloatArray, gains: FloatArray) -> tuple[IntArray, IntArray]:
    """Return the clusters to merge into their `partners`, and those to split. No cluster takes part in two changes.

    The cheapest merges are paired with the best splits, for as long as the gain exceeds the cost.
    """
    is_used = np.zeros(len(costs), bool)
    split_candidates = iter(np.argsort(-gains, kind="stable"))
    merged = []
    split = []
    for cluster in np.argsort(costs, kind="stable"):
        partner = partners[cluster]
        if is_used[cluster] or is_used[partner]:
            continue
        is_used[cluster] = is_used[partner] = True
        candidate = next((candidate for candidate in split_candidates if not is_used[candidate]), None)
        if candidate is None or gains[candidate] <= costs[cluster]:
            break
        is_used[candidate] = True
        merged.append(cluster)
        split.append(candidate)
    return np.array(merged, np.int64), np.array(split, np.int64)
