"""The rows that a scatter plot shows: a stratified sample, encoded, with its projection."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.engine.sampling import sample_stratified
from kentroid.preprocessing.feature_matrix import BatchEncoder, Encoder
from kentroid.projection.planar import Projection
from kentroid.runtime.threads import map_row_blocks
from kentroid.segmentation.assignment import NO_CLUSTER
from kentroid.segmentation.inputs.detection import DetectedInput
from kentroid.segmentation.preprocess import prepare_input
from kentroid.segmentation.result import SegmentationData
from kentroid.table.batch import Batch, BatchFunction
from kentroid.table.hashing import sample_batch_rows
from kentroid.table.table import Table

MAX_SAMPLE_SIZE = 20_000  # More points would only overlap.
_MIN_SAMPLE_SIZE = 2000
_MAX_SAMPLE_CELL_COUNT = 4_000_000
_MAX_UNSAMPLED_RATIO = 2.5  # A table of up to this many times the sample size is drawn in full.
_MAX_OUTLIER_COUNT = 50
# With a common seed such as 0, the sample would be correlated with synthetic data generated from the same seed.
_SEED = list(b"pictures")


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ScatterData:
    """The rows to draw, which may be a sample, and the centers."""

    projection: Projection
    points: FloatArray  # (n, feature_count), encoded; NaN for a missing value
    labels: Labels  # (n,); NO_CLUSTER for a row without a cluster
    row_indices: IntArray  # (n,), into the table
    sampling_weights: FloatArray  # (n,), the rows that each point represents; small clusters are oversampled
    total_row_count: int  # The rows that all points represent.
    centers: FloatArray  # (k, feature_count), encoded

    def compute_positions(self) -> tuple[FloatArray, IntArray]:
        """Return the plot positions of the drawable points, and their indices in `points`.

        The order is random, so that no cluster is always drawn on top.
        """
        indices = np.random.default_rng(_SEED).permutation(len(self.points))
        if self.projection.axis_features:  # A missing value has no position on a column's own axis.
            indices = indices[~np.isnan(self.points[indices]).any(axis=1)]
        positions = self.projection.project_points(impute_from_centers(self.points, self.labels, self.centers)[indices])
        if self.projection.is_univariate and len(indices):
            positions[:, 1] = _compute_dot_plot_heights(self.points[indices, 0], self.sampling_weights[indices])
        return positions, indices


def build_cluster_scatter(segmentation: SegmentationData) -> ScatterData:
    """Return a sample of the rows that have a cluster, including the outliers, with the model's centers."""
    model = segmentation.model
    labeling = segmentation.labeling
    get_labels = labeling.get_labels
    row_indices, sampling_weights = _sample_rows(
        labeling.table,
        get_strata=lambda batch: get_labels(batch) + 1,
        stratum_sizes=np.r_[labeling.unassigned_rows.row_count, segmentation.sizes],
        feature_count=segmentation.encoder.feature_count,
        outlier_rows=segmentation.far_rows,
    )
    labels = labeling.table.gather_rows(get_labels, row_indices)
    is_assigned = labels != NO_CLUSTER
    labels = labels[is_assigned]
    row_indices = row_indices[is_assigned]
    sampling_weights = sampling_weights[is_assigned]

    points = _encode_rows(segmentation.encoder, row_indices)
    imputed_points = impute_from_centers(points, labels, model.encoded_centers)
    projection = model.feature_space.fit_projection(imputed_points, sampling_weights, model.whitening)
    if segmentation.is_size_constrained:  # The clusters are not Voronoi cells.
        projection = replace(projection, boundary_whitening=None)
    return ScatterData(
        projection=projection,
        points=points,
        labels=labels,
        row_indices=row_indices,
        sampling_weights=sampling_weights,
        total_row_count=int(segmentation.sizes.sum()),
        centers=model.encoded_centers,
    )


def build_static_scatter(segmentation: SegmentationData) -> ScatterData:
    """Return `build_cluster_scatter(segmentation)`, with unit-norm centers shrunk for drawing."""
    scatter = build_cluster_scatter(segmentation)
    if not segmentation.model.geometry.is_spherical:
        return scatter
    return replace(scatter, centers=shrink_spherical_centers(scatter.centers, scatter.points, scatter.labels))


def build_unlabeled_scatter(detected_input: DetectedInput) -> ScatterData:
    """Return a sample of the rows, encoded as they would be for clustering, including each column's extremes."""
    table = detected_input.column_roles.table
    prepared = prepare_input(detected_input)
    feature_space = prepared.feature_space
    numeric_names = detected_input.column_roles.get_columns("number")[: _MAX_OUTLIER_COUNT // 2]
    row_indices, sampling_weights = _sample_rows(
        table,
        get_strata=lambda batch: np.zeros(batch.row_count, np.int32),
        stratum_sizes=np.array([table.row_count]),
        feature_count=feature_space.feature_count,
        outlier_rows=_find_extreme_rows(table, numeric_names),
    )
    points = _encode_rows(prepared.encoder, row_indices)
    total_row_count = table.row_count
    if feature_space.geometry.is_spherical:  # A unit vector has either all of its features or none.
        is_valid = ~np.isnan(points[:, 0])
        points = points[is_valid]
        row_indices = row_indices[is_valid]
        sampling_weights = sampling_weights[is_valid]
        total_row_count = round(sampling_weights.sum())
    labels = np.full(len(points), NO_CLUSTER, np.int32)
    centers = np.empty((0, feature_space.feature_count))
    return ScatterData(
        projection=feature_space.fit_projection(impute_from_centers(points, labels, centers), sampling_weights, None),
        points=points,
        labels=labels,
        row_indices=row_indices,
        sampling_weights=sampling_weights,
        total_row_count=total_row_count,
        centers=centers,
    )


def impute_from_centers(points: FloatArray, labels: Labels, centers: FloatArray) -> FloatArray:
    """Replace each NaN with the value of its row's center, or with the feature mean if the label is `NO_CLUSTER`."""
    is_missing = np.isnan(points)
    if not is_missing.any():
        return points
    means = np.nansum(points, axis=0) / (~is_missing).sum(axis=0).clip(1)
    return np.where(is_missing, np.vstack([centers, means])[labels], points)


def shrink_spherical_centers(centers: FloatArray, points: FloatArray, labels: Labels) -> FloatArray:
    """Scale each unit-norm center by the mean cosine similarity of its points.

    A unit vector is longer than the mean of its points, so a linear projection would draw it outside its cluster.
    """
    k = len(centers)
    cosines = np.einsum("ij,ij->i", points, centers[labels])
    mean_cosines = np.bincount(labels, cosines, k) / np.bincount(labels, minlength=k).clip(1)
    return centers * np.where(mean_cosines > 0, mean_cosines, 1)[:, None]


def _sample_rows(
    table: Table,
    *,
    get_strata: BatchFunction[Labels],
    stratum_sizes: IntArray,
    feature_count: int,
    outlier_rows: list[int],
) -> tuple[IntArray, FloatArray]:
    """Return the sorted indices and the sampling weights of a stratified sample plus the first `outlier_rows`."""
    sample_size = int(np.clip(_MAX_SAMPLE_CELL_COUNT // feature_count, _MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE))
    if table.row_count <= _MAX_UNSAMPLED_RATIO * sample_size:
        sample_size = table.row_count
    if table.is_large:
        # Poisson sampling: three quarters of the sample is proportional, and one quarter is equal for all strata.
        proportional_rate = 0.75 * sample_size / table.row_count
        equal_rates = 0.25 * sample_size / (len(stratum_sizes) * stratum_sizes.clip(1))
        probabilities = (proportional_rate + equal_rates).clip(max=1)

        def sample_batch(batch: Batch) -> IntArray:
            return batch.start + sample_batch_rows(batch, probabilities[get_strata(batch)])

        row_indices = np.concatenate(list(table.map_batches(sample_batch)))
        weights = 1 / probabilities[table.gather_rows(get_strata, row_indices)]
    else:
        rng = np.random.default_rng(_SEED)
        row_indices, weights = sample_stratified(get_strata(table.to_batch()), None, sample_size, rng)

    outlier_indices = np.array(outlier_rows[:_MAX_OUTLIER_COUNT], int)
    row_indices, first_occurrences = np.unique(np.r_[row_indices, outlier_indices], return_index=True)
    return row_indices, np.r_[weights, np.ones(len(outlier_indices))][first_occurrences]


def _find_extreme_rows(table: Table, column_names: list[str]) -> list[int]:
    """Return the index of the first minimum and of the first maximum of each column."""

    def find_batch_extremes(batch: Batch) -> list[tuple[float, int]]:
        extremes: list[tuple[float, int]] = []
        for name in column_names:
            for sign in (1, -1):
                signed_values = np.nan_to_num(sign * batch.get_floats(name), nan=np.inf)
                extremes.append((signed_values.min(), batch.start + int(signed_values.argmin())))
        return extremes

    extremes_by_batch = table.map_batches(find_batch_extremes, column_names)
    return [min(candidates)[1] for candidates in zip(*extremes_by_batch, strict=True)]


def _encode_rows(encoder: Encoder, sorted_row_indices: IntArray) -> FloatArray:
    """Return the encoded rows, with shape (rows, feature_count)."""
    return np.hstack(list(encoder.map_batches(partial(_encode_batch_rows, sorted_row_indices)))).T


def _encode_batch_rows(sorted_row_indices: IntArray, encoder: BatchEncoder) -> FloatArray:
    local_indices = encoder.batch.to_local_indices(sorted_row_indices)

    def scale_selected_rows(block: slice) -> FloatArray:
        start, stop = np.searchsorted(local_indices, [block.start, block.stop])
        return encoder.scale_rows(block)[:, local_indices[start:stop] - block.start]

    blocks = map_row_blocks(scale_selected_rows, encoder.batch.row_count, encoder.feature_count)
    return encoder.compress_tails(np.hstack(blocks))


def _compute_dot_plot_heights(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return heights from 0 to 1 that stack the points of each histogram bin on top of each other."""
    edge_count = int(np.clip(2 * np.sqrt(len(values)), 30, 120))
    bins = np.digitize(values, np.linspace(values.min(), values.max(), edge_count))
    order = np.argsort(bins, kind="stable")
    cumulative_weights = np.r_[0, np.cumsum(weights[order])]
    bin_starts = np.searchsorted(bins[order], bins[order])
    heights = np.empty(len(values))
    heights[order] = cumulative_weights[1:] - cumulative_weights[bin_starts]
    return heights / max(heights.max(), 6)
