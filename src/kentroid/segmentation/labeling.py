"""The cluster assignment of a whole table. It is cached per batch, and its statistics are reduced over the batches."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kentroid.core.geometry import Geometry
from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.preprocessing.feature_matrix import BatchEncoder, Encoder
from kentroid.segmentation.assignment import NO_CLUSTER, Assignment, assign_batch
from kentroid.table.batch import Batch, BatchFunction, WeightFunction
from kentroid.table.hashing import sample_batch_rows
from kentroid.table.store import check_memory
from kentroid.table.table import RowMatches, Table

TYPICAL_ROW_COUNT = 3
# A row is far if its distance exceeds this multiple of this quantile of all distances.
FAR_DISTANCE_FACTOR = 3.0
FAR_DISTANCE_QUANTILE = 0.9

_MIN_FAR_DISTANCE = 1e-9  # Smaller distances are rounding errors.
_PILOT_ROW_COUNT = 5000
# These three apply to large tables only.
_QUANTILE_SAMPLE_SIZE = 200_000
_MAX_FAR_ROW_COUNT = 10_000
_ASSIGNMENT_BYTES_PER_ROW = 26

# (is_incomplete, distance, row_index): the most typical row sorts first.
type _Candidate = tuple[bool, float, int]


class ClusterTotals(NamedTuple):
    sizes: IntArray
    weights: FloatArray
    inertia: float


@dataclass(frozen=True, eq=False)
class Labeling:
    """The assignment of each row of `table` to one of `k` clusters."""

    table: Table
    get_assignment: BatchFunction[Assignment]
    k: int
    weights: WeightFunction  # for `shares` and for cluster means

    @property
    def get_labels(self) -> BatchFunction[Labels]:
        """A function from a batch to its labels. Unlike a bound method, it can be sent to workers without the table."""
        return partial(_get_labels, self.get_assignment)

    @cached_property
    def assignment(self) -> Assignment:
        """The assignment of all rows, in memory."""
        table = self.table
        if not table.is_large:
            return self.get_assignment(table.to_batch())
        required_bytes = _ASSIGNMENT_BYTES_PER_ROW * table.row_count
        check_memory(required_bytes, f"Loading the labels of {table.name}", "Write them to a file instead.")
        assignments = list(table.map_batches(self.get_assignment))
        return Assignment(
            labels=np.concatenate([assignment.labels for assignment in assignments]),
            distances=np.concatenate([assignment.distances for assignment in assignments]),
            is_complete=np.concatenate([assignment.is_complete for assignment in assignments]),
            inertia=self.totals.inertia,
        )

    @cached_property
    def totals(self) -> ClusterTotals:
        compute_totals = partial(_compute_batch_totals, self.get_assignment, self.k, self.weights)
        sizes, weights, inertia = self.table.sum_batches(compute_totals)
        return ClusterTotals(sizes=sizes.astype(np.int64), weights=weights, inertia=float(inertia[0]))

    @property
    def shares(self) -> FloatArray:
        """Each cluster's fraction of the total weight of the assigned rows."""
        return self.totals.weights / self.totals.weights.sum()

    @cached_property
    def unassigned_rows(self) -> RowMatches:
        if self.totals.sizes.sum() == self.table.row_count:
            return RowMatches(row_count=0, row_indices=[])
        get_labels = self.get_labels
        return self.table.find_rows(lambda batch: get_labels(batch) == NO_CLUSTER)

    @cached_property
    def typical_rows(self) -> list[list[int]]:
        """The indices of the rows nearest to each center. Rows without missing values come first."""
        nearest: list[list[_Candidate]] = [[] for _ in range(self.k)]
        for batch_nearest in self.table.map_batches(partial(_find_typical_rows, self.get_assignment, self.k)):
            for cluster, candidates in enumerate(batch_nearest):
                nearest[cluster] = sorted(nearest[cluster] + candidates)[:TYPICAL_ROW_COUNT]
        return [[row_index for _, _, row_index in candidates] for candidates in nearest]

    def find_far_rows(self, metric: str) -> RowMatches:
        """Return the rows that are far from every center, farthest first. For a large table, the list is truncated."""
        threshold = self._compute_far_threshold(metric)
        if not threshold > _MIN_FAR_DISTANCE:
            return RowMatches(row_count=0, row_indices=[])
        get_assignment = self.get_assignment

        def find_in_batch(batch: Batch) -> tuple[IntArray, FloatArray]:
            batch_distances = get_assignment(batch).distances
            local_indices = np.flatnonzero(batch_distances > threshold)
            return batch.start + local_indices, batch_distances[local_indices]

        max_listed_count = _MAX_FAR_ROW_COUNT if self.table.is_large else None
        row_count = 0
        row_indices = np.empty(0, np.int64)
        distances = np.empty(0)
        for batch_indices, batch_distances in self.table.map_batches(find_in_batch):
            row_count += len(batch_indices)
            distances = np.r_[distances, batch_distances]
            order = np.argsort(-distances, kind="stable")[:max_listed_count]
            row_indices = np.r_[row_indices, batch_indices][order]
            distances = distances[order]
        return RowMatches(row_count=row_count, row_indices=row_indices.tolist())

    def _compute_far_threshold(self, metric: str) -> float:
        get_assignment = self.get_assignment
        probability = _QUANTILE_SAMPLE_SIZE / self.totals.sizes.sum() if self.table.is_large else 1

        def sample_distances(batch: Batch) -> FloatArray:
            return get_assignment(batch).distances[sample_batch_rows(batch, probability)]

        distances = np.concatenate(list(self.table.map_batches(sample_distances)))
        quantile = np.quantile(distances[~np.isnan(distances)], FAR_DISTANCE_QUANTILE, overwrite_input=True)
        # The cosine distance grows with the square of the angle.
        factor = FAR_DISTANCE_FACTOR**2 if metric == "cosine" else FAR_DISTANCE_FACTOR
        return factor * quantile


def label_table(
    encoder: Encoder,
    centers: FloatArray,
    geometry: Geometry,
    *,
    weights: WeightFunction = None,
    fit_weights: WeightFunction = None,
    fixed_labels: Labels | None = None,
) -> Labeling:
    """Assign every row of the encoder's table to its nearest center.

    The inertia is weighted by `fit_weights`, and the cluster shares by `weights`. `fixed_labels` replaces the
    nearest-center rule, and requires a table of one batch.
    """

    def assign(batch_encoder: BatchEncoder) -> Assignment:
        batch_weights = None if fit_weights is None else fit_weights(batch_encoder.batch)
        return assign_batch(batch_encoder, centers, geometry, batch_weights, fixed_labels)

    get_assignment = encoder.cache_per_batch(assign)
    return Labeling(table=encoder.table, get_assignment=get_assignment, k=len(centers), weights=weights)


def _get_labels(get_assignment: BatchFunction[Assignment], batch: Batch) -> Labels:
    return get_assignment(batch).labels


def _compute_batch_totals(
    get_assignment: BatchFunction[Assignment], k: int, weights: WeightFunction, batch: Batch
) -> FloatArray:
    """Return the fields of `ClusterTotals` as the rows of one array, so that batches can be summed."""
    assignment = get_assignment(batch)
    bins = assignment.labels - NO_CLUSTER
    sizes = np.bincount(bins, None, k + 1)[1:]
    cluster_weights = sizes if weights is None else np.bincount(bins, weights(batch), k + 1)[1:]
    return np.array([sizes, cluster_weights, np.full(k, assignment.inertia)])


def _find_typical_rows(get_assignment: BatchFunction[Assignment], k: int, batch: Batch) -> list[list[_Candidate]]:
    assignment = get_assignment(batch)
    labels = assignment.labels
    distances = assignment.distances
    is_complete = assignment.is_complete

    def select_nearest(rows: IntArray) -> list[list[_Candidate]]:
        rows = rows[np.lexsort([distances[rows], ~is_complete[rows], labels[rows]])]
        cluster_starts = np.searchsorted(labels[rows], np.arange(k + 1))
        return [
            [
                (not is_complete[row], float(distances[row]), batch.start + int(row))
                for row in rows[start:stop][:TYPICAL_ROW_COUNT]
            ]
            for start, stop in pairwise(cluster_starts)
        ]

    # The first rows give an upper bound on the distance of each cluster's typical rows, so few rows need sorting.
    upper_bounds = np.full(k + 1, np.inf)
    for cluster, candidates in enumerate(select_nearest(np.arange(min(batch.row_count, _PILOT_ROW_COUNT)))):
        if len(candidates) == TYPICAL_ROW_COUNT:
            is_incomplete, distance, _ = candidates[-1]
            if not is_incomplete:
                upper_bounds[cluster] = distance
    return select_nearest(np.flatnonzero(distances <= upper_bounds[labels]))
