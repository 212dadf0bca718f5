"""Nearest-center labels on a GPU: prune by bounds, filter in low precision, and refine the ambiguous rows."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from kentroid.backends.gpu.matrix import DeviceMatrix
from kentroid.backends.validation import MAX_EXTENT, MIN_EXTENT, create_range_error
from kentroid.kernels.gpu.bounds import find_active_rows
from kentroid.kernels.gpu.distances import compute_squared_distances
from kentroid.kernels.gpu.filtering import filter_rows
from kentroid.kernels.gpu.packing import CHANGED_COUNT, MAX_OFFSET, SHIFT, pack_centers, pad_feature_count
from kentroid.kernels.gpu.refine import refine_labels
from kentroid.kernels.gpu.tensor_core_filter import find_candidates

# Typical norms are scaled to 2^9, which leaves margins against both overflow and underflow in float16.
_TYPICAL_NORM_EXPONENT = 9
# After a scaled shift of this size, the bounds prune nothing and the scale may no longer suit the centers.
_MAX_INCREMENTAL_SHIFT = 2.0**11
_MAX_CANDIDATE_BITS = 2**31


def choose_origin_and_scale(matrix: DeviceMatrix, centers: Tensor) -> Tensor:
    """Return the filters' `origin_and_scale` vector. It affects their speed, and never a label."""
    origin, row_radius = matrix.median_and_radius
    center_norms = (centers - origin).norm(dim=1)
    median_center_norm = center_norms.sort().values[(len(center_norms) - 1) // 2]
    typical_norm = float(torch.maximum(row_radius, median_center_norm))
    dtype, max_exponent = (torch.float64, 1000) if matrix.dtype == torch.float64 else (torch.float32, 126)
    exponent = _TYPICAL_NORM_EXPONENT - math.frexp(typical_norm)[1]
    origin_and_scale = origin.new_zeros(pad_feature_count(matrix.feature_count) + 1, dtype=dtype)
    origin_and_scale[: len(origin)] = origin
    origin_and_scale[-1:].fill_(2.0 ** max(-max_exponent, min(exponent, max_exponent)))
    return origin_and_scale


class Assignment:
    """The labels of all rows, computed lazily during the next pass over the batches.

    With `keep_bounds`, the centers can be updated, and only the rows that the bounds cannot prune are relabeled.
    """

    def __init__(self, matrix: DeviceMatrix, centers: Tensor, *, keep_bounds: bool) -> None:
        self._matrix = matrix
        self._labels = centers.new_zeros(matrix.row_count, dtype=torch.int32)
        self._are_labels_current = False
        self._can_prune = False
        self._bounds = None
        self._cumulative_shifts = None
        if keep_bounds or matrix.zero_row_mask is not None:
            self._bounds = centers.new_full((matrix.row_count,), -1, dtype=torch.float32)
            self._cumulative_shifts = centers.new_zeros(len(centers))
            if matrix.zero_row_mask is not None:
                # An infinite bound prunes a row in every pass, so it keeps label 0.
                self._bounds.masked_fill_(matrix.zero_row_mask, torch.inf)
                self._can_prune = True
        self._packed = pack_centers(centers, centers, choose_origin_and_scale(matrix, centers))
        self._check_extent(self._packed.max_statistics.tolist()[MAX_OFFSET.value])

    def update_centers(self, centers: Tensor) -> bool:
        """Switch to new `centers`. If this returns False, the caller must create a new assignment instead."""
        if centers.shape != self._packed.centers.shape or self._cumulative_shifts is None:
            return False
        self._packed = pack_centers(centers, self._packed.centers, self._packed.origin_and_scale)
        max_statistics = self._packed.max_statistics.tolist()
        self._check_extent(max_statistics[MAX_OFFSET.value])
        if not max_statistics[CHANGED_COUNT.value]:
            return True
        self._are_labels_current = False
        # A row's margin decreases by at most its own center's shift plus the largest shift.
        self._cumulative_shifts += self._packed.statistics[SHIFT.value] + max_statistics[SHIFT.value]
        return max_statistics[SHIFT.value] < _MAX_INCREMENTAL_SHIFT

    def iterate_batches(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield each batch's row range, rows and up-to-date labels."""
        for row_range, batch in self._matrix.iterate_batches():
            labels = self._labels[row_range]
            if not self._are_labels_current:
                self._assign_batch(batch, labels, None if self._bounds is None else self._bounds[row_range])
            yield row_range, batch, labels
        self._can_prune = True
        self._are_labels_current = True

    def iterate_squared_distances(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield each batch's row range, labels, and squared distances to the nearest centers."""
        for row_range, batch, labels in self.iterate_batches():
            yield row_range, labels, compute_squared_distances(batch, None, self._packed.centers, labels)

    def compute_labels(self) -> Tensor:
        """Return the labels of all rows. The next pass after `update_centers` overwrites this tensor."""
        if not self._are_labels_current:
            for _ in self.iterate_batches():
                pass
        return self._labels

    def _assign_batch(self, batch: Tensor, labels: Tensor, bounds: Tensor | None) -> None:
        packed = self._packed
        active_rows = find_active_rows(labels, bounds, self._cumulative_shifts) if self._can_prune else None
        if active_rows is not None and not len(active_rows):
            return
        ambiguous_rows, thresholds = filter_rows(batch, active_rows, packed, labels, bounds, self._cumulative_shifts)
        chunk_rows = max(16, _MAX_CANDIDATE_BITS // len(packed.half_squared_norms) // 16 * 16)
        for start in range(0, len(ambiguous_rows), chunk_rows):
            chunk = slice(start, start + chunk_rows)
            candidate_bits = find_candidates(batch, ambiguous_rows[chunk], thresholds[chunk], packed)
            if not refine_labels(batch, ambiguous_rows[chunk], packed.centers, candidate_bits, labels):
                raise create_range_error(self._matrix, packed.centers.cpu().numpy())

    def _check_extent(self, extent: float) -> None:
        """Raise `InputError` if squared distances at the scale of `extent` would overflow or underflow."""
        if not extent < MAX_EXTENT or 0 < extent < MIN_EXTENT:
            raise create_range_error(self._matrix, self._packed.centers.cpu().numpy())
