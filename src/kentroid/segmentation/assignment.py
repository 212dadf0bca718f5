"""Nearest-center assignment of one batch. A row with missing values is compared on its observed features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.core.geometry import Geometry
from kentroid.core.types import FloatArray, Labels
from kentroid.preprocessing.feature_matrix import BatchEncoder
from kentroid.runtime.threads import map_row_blocks

NO_CLUSTER = -1
_MAX_CHUNK_VALUES = 1 << 20


@dataclass(frozen=True, slots=True, eq=False)
class Assignment:
    """The cluster of each row, and its distance to the center."""

    labels: Labels  # NO_CLUSTER for a row without any observed value
    distances: FloatArray  # without tail compression, so that outliers are visible; NaN for NO_CLUSTER
    is_complete: NDArray[np.bool_]  # whether the row has no missing value
    inertia: float  # with tail compression, as in the fit; weighted, and in the unit of the geometry


def assign_batch(
    encoder: BatchEncoder,
    centers: FloatArray,
    geometry: Geometry,
    weights: FloatArray | None = None,
    fixed_labels: Labels | None = None,
) -> Assignment:
    """Assign each row of the batch to its nearest center. With `fixed_labels`, only the distances are computed."""
    row_count = encoder.batch.row_count
    feature_count = encoder.feature_count
    whitening = geometry.whitening
    whitened_centers = apply_whitening(centers, whitening)
    labels = np.empty(row_count, np.int32)
    distances = np.empty(row_count)
    is_complete = np.empty(row_count, bool)

    def assign_block(rows: slice) -> float:
        scaled = encoder.scale_rows(rows)
        is_missing = np.isnan(scaled)
        has_missing = is_missing.any(axis=0)
        incomplete_rows = np.flatnonzero(has_missing)
        if len(incomplete_rows):
            scaled[is_missing] = 0
        compressed = scaled
        adjusted_rows = incomplete_rows
        if encoder.can_compress_tails:
            compressed = encoder.compress_tails(scaled.copy())
            adjusted_rows = np.union1d(np.flatnonzero((compressed != scaled).any(axis=0)), incomplete_rows)

        points = np.ascontiguousarray(apply_whitening(compressed.T, whitening), encoder.precision)
        with CpuDataset(points) as dataset:
            if fixed_labels is None:
                block_labels = dataset.assign_labels(whitened_centers)
            else:
                block_labels = fixed_labels[rows].clip(0).astype(np.int32)
            squared_distances = dataset.compute_squared_distances(whitened_centers, block_labels)

        if len(incomplete_rows):
            incomplete_points = compressed.T[incomplete_rows]
            missing_mask = is_missing.T[incomplete_rows]
            if fixed_labels is None:
                block_labels[incomplete_rows], squared_distances[incomplete_rows] = assign_incomplete_points(
                    incomplete_points, missing_mask, centers, whitening
                )
            else:
                offsets = incomplete_points - centers[block_labels[incomplete_rows]]
                squared_distances[incomplete_rows] = _compute_marginal_squared_norms(offsets, missing_mask, whitening)
        inertia = float(squared_distances.sum() if weights is None else squared_distances @ weights[rows])

        # The reported distance uses the uncompressed values, and assumes that a row's missing features are as far
        # from the center as its observed ones.
        offsets = scaled.T[adjusted_rows] - centers[block_labels[adjusted_rows]]
        missing_mask = is_missing.T[adjusted_rows]
        observed_counts = feature_count - missing_mask.sum(axis=1)
        squared_norms = _compute_marginal_squared_norms(offsets, missing_mask, whitening)
        squared_distances[adjusted_rows] = squared_norms * feature_count / observed_counts.clip(1)

        empty_rows = adjusted_rows[observed_counts == 0]
        block_labels[empty_rows] = NO_CLUSTER
        squared_distances[empty_rows] = np.nan

        labels[rows] = block_labels
        is_complete[rows] = ~has_missing
        distances[rows] = geometry.convert_distances(np.sqrt(squared_distances))
        return inertia * geometry.inertia_scale

    inertia = sum(map_row_blocks(assign_block, row_count, feature_count))
    return Assignment(labels=labels, distances=distances, is_complete=is_complete, inertia=inertia)


def apply_whitening(points: NDArray[Any], whitening: FloatArray | None) -> NDArray[Any]:
    """Map `points` to the space in which the learned metric, if there is one, is Euclidean."""
    return points if whitening is None else points @ whitening


def assign_incomplete_points(
    points: NDArray[np.floating], missing_mask: NDArray[np.bool_], centers: FloatArray, whitening: FloatArray | None
) -> tuple[Labels, FloatArray]:
    """Return each point's nearest center and squared distance, minimized over the values of its missing features.

    With `whitening`, that is the Mahalanobis distance in the marginal distribution of the observed features.
    """
    labels = np.empty(len(points), np.int32)
    min_squared_distances = np.empty(len(points))
    # Points with equally many missing features have linear systems of one size, which are solved together.
    missing_counts = np.zeros(len(points), int) if whitening is None else missing_mask.sum(axis=1)
    for missing_count in np.unique(missing_counts):
        group = np.flatnonzero(missing_counts == missing_count)
        chunk_count = 1 + len(group) * (centers.size + missing_count**2) // _MAX_CHUNK_VALUES
        for rows in np.array_split(group, chunk_count):
            offsets = np.where(missing_mask[rows, None], 0, points[rows, None] - centers)  # (rows, k, features)
            if whitening is not None:
                offsets = _multiply_last_axis(offsets, whitening)
            squared_distances = np.einsum("rkd,rkd->rk", offsets, offsets)
            if missing_count and whitening is not None:
                missing_indices = np.nonzero(missing_mask[rows])[1].reshape(-1, 1, missing_count)
                gradients = np.take_along_axis(_multiply_last_axis(offsets, whitening), missing_indices, axis=2)
                hessians = (whitening @ whitening)[missing_indices.mT, missing_indices]
                squared_distances = (squared_distances - _compute_inverse_quadratic_forms(gradients, hessians)).clip(0)
            labels[rows] = squared_distances.argmin(axis=1)
            min_squared_distances[rows] = squared_distances.min(axis=1)
    return labels, min_squared_distances


def impute_from_centers(
    points: NDArray[np.floating], missing_mask: NDArray[np.bool_], centers: FloatArray
) -> FloatArray:
    """Return `points` with each missing value taken from the center that is nearest on the observed features."""
    labels, _ = assign_incomplete_points(points, missing_mask, centers, None)
    return np.where(missing_mask, centers[labels], points)


def _compute_marginal_squared_norms(
    offsets: FloatArray, missing_mask: NDArray[np.bool_], whitening: FloatArray | None
) -> FloatArray:
    origin = np.zeros((1, offsets.shape[1]))
    _, squared_norms = assign_incomplete_points(offsets, missing_mask, origin, whitening)
    return squared_norms


def _multiply_last_axis(array: FloatArray, matrix: FloatArray) -> FloatArray:
    return (array.reshape(-1, len(matrix)) @ matrix).reshape(array.shape)


def _compute_inverse_quadratic_forms(gradients: FloatArray, hessians: FloatArray) -> FloatArray:
    """Return g' inverse(A) g for `gradients` g of shape (rows, k, m) and `hessians` A of shape (rows, m, m).

    This is the decrease in squared distance when m missing features are optimized freely. Gaussian elimination is
    vectorized over the rows, because LAPACK wakes its threads for each system, which takes milliseconds under load.
    """
    forms = np.zeros(gradients.shape[:2])
    while gradients.shape[2]:
        pivots = hessians[:, :1, :1]
        multipliers = hessians[:, :1, 1:] / pivots
        forms += (gradients[:, :, :1] ** 2 / pivots)[:, :, 0]
        gradients = gradients[:, :, 1:] - gradients[:, :, :1] * multipliers
        hessians = hessians[:, 1:, 1:] - hessians[:, 1:, :1] * multipliers
    return forms
