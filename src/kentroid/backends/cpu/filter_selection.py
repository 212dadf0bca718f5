"""The filter stage of filter-and-refine: selection of its dtype, and the packed centers that it reads.

A filter computes distances in low precision with a proven error bound (see `kernels.nearest`). A coarser dtype is
faster, but leaves more candidates to refine in float64.
"""

import math
import threading
from functools import partial
from typing import Any

import numpy as np

from kentroid.backends.cpu.matrix import Matrix
from kentroid.backends.cpu.thread_pool import THREAD_WAKEUP_SECONDS, ThreadPool
from kentroid.backends.validation import MAX_EXTENT, MIN_EXTENT, create_range_error
from kentroid.core.types import FloatArray
from kentroid.kernels.jit import get_entry_point
from kentroid.kernels.nearest.assign import pack_centers
from kentroid.kernels.nearest.buffers import ScratchBuffers
from kentroid.kernels.nearest.float_filter import FLOAT32_FILTER, FLOAT64_FILTER
from kentroid.kernels.nearest.packed_centers import PackedCenters, accumulate_shifts
from kentroid.kernels.nearest.quantized_filter import (
    COEFFICIENT_COUNT,
    FIRST_GROUP_WORD,
    HEADER_WORD_COUNT,
    INT8_FILTER,
    INT16_FILTER,
    MAX_FEATURE_COUNT,
)
from kentroid.kernels.reductions import compute_max_offset
from kentroid.kernels.simd import cpu_features
from kentroid.kernels.simd.layout import LANE_COUNT, allocate_aligned_zeros, round_up
from kentroid.kernels.simd.tiles import QUAD_SIZE

_NO_NEW_CENTERS = np.empty((0, 0))
_MIN_GROUP_WORDS = 400  # Filtering a group of centers with fewer words takes about as long as pruning it.


def select_filter_dtypes(matrix: Matrix, k: int, *, keep_bounds: bool) -> list[Any]:
    """Return the filters to try, coarsest first. Each is identified by a NumPy scalar of its dtype.

    int16 is faster once the work saved exceeds the cost of quantizing the rows. int8 is faster once it also exceeds
    the cost of the additional refinements.
    """
    feature_count = matrix.feature_count
    is_dense = not matrix.is_sparse
    # For small inputs, refinement takes less time than loading the kernel of another filter.
    float_filters = [FLOAT32_FILTER, FLOAT64_FILTER] if is_dense and matrix.row_count * k >= 2**19 else [FLOAT32_FILTER]
    can_quantize = cpu_features.HAS_AVX2 and is_dense and 16 <= feature_count <= MAX_FEATURE_COUNT
    if not can_quantize or matrix.value_count < 2**15:
        return float_filters
    # Without VNNI, int8 is coarser and saves less, so it needs more centers.
    min_int8_center_count = 64 if cpu_features.HAS_VNNI else 256
    if (feature_count >= 64 and k >= min_int8_center_count) or (feature_count >= 32 and k >= 1024):
        return [INT8_FILTER, INT16_FILTER, *float_filters]
    if keep_bounds or (k >= 48 and feature_count >= 32):
        return [INT16_FILTER, *float_filters]
    return float_filters


class DistanceFilter:
    """Centers packed for one filter dtype, against which any thread can filter rows.

    Attributes
    ----------
    packed_centers : PackedCenters
    is_quantized : bool
        Whether the dtype is int8 or int16.
    has_group_bounds : bool
        Whether each row keeps a lower bound for each group of centers, as in Yinyang k-means.
    seconds_per_row : float
        The estimated time to filter one row against all centers.
    """

    def __init__(
        self, matrix: Matrix, centers: FloatArray, filter_dtype: Any, thread_pool: ThreadPool, *, keep_bounds: bool
    ) -> None:
        k, feature_count = centers.shape
        self._thread_pool = thread_pool
        self._scratch_by_thread: dict[int, ScratchBuffers] = {}
        self._is_sparse = matrix.is_sparse
        self._tile_count = round_up(k) // LANE_COUNT
        self.is_quantized = filter_dtype.dtype.kind != "f"

        if self.is_quantized:
            words_per_center = HEADER_WORD_COUNT + math.ceil(feature_count * filter_dtype.itemsize / 4)
        else:
            words_per_center = round_up(feature_count, QUAD_SIZE)
        group_size = _choose_group_size(matrix, k, words_per_center, can_group=keep_bounds and self.is_quantized)
        group_count = math.ceil(k / group_size)
        self.has_group_bounds = group_count > 2

        # With group bounds, the centers that moved are also packed together in additional slots.
        slot_count = round_up(k) + (round_up(k // 2) if self.has_group_bounds else 0)
        tile_dtype = np.int32 if self.is_quantized else type(filter_dtype)
        origin = matrix.estimate_precise_origin() if filter_dtype is INT8_FILTER else matrix.estimate_origin()
        self.packed_centers = PackedCenters(
            filter_dtype=filter_dtype,
            centers=centers.copy() if keep_bounds else centers,
            squared_norms=np.zeros((k if matrix.is_sparse else 0, 2)),
            origin=origin,
            scale=_choose_scale(matrix, centers, origin),
            tiles=allocate_aligned_zeros((slot_count // LANE_COUNT, words_per_center, LANE_COUNT), tile_dtype),
            score_offsets=np.empty(slot_count, np.float32),
            score_coefficients=np.empty((COEFFICIENT_COUNT, slot_count), np.float32),
            dot_offsets=np.empty(slot_count, np.int32),
            squared_shifts=np.ones(k),
            margin_decay=np.zeros(round_up(k), np.float32),
            cumulative_shifts=np.zeros(round_up(k), np.float32),
            group_size=group_size,
            group_cumulative_shifts=np.zeros(group_count, np.float32),
            moved_center_count=np.zeros(1, np.int64),
        )

        values_per_row = matrix.value_count / matrix.row_count
        seconds_per_center = (values_per_row * filter_dtype.itemsize / 4 + 4) * (8e-11 if matrix.is_sparse else 1e-11)
        self.seconds_per_row = 3e-9 + values_per_row * 2e-10 + k * seconds_per_center
        self._packing_seconds = centers.size * 6e-10
        self._pack_kernel = get_entry_point(
            pack_centers, filter_dtype.dtype, self.packed_centers, self.get_scratch(), _NO_NEW_CENTERS, 0, 0
        )
        thread_pool.map_ranges(partial(self._pack_tiles, _NO_NEW_CENTERS), self._tile_count, self._packing_seconds)

    @property
    def max_refinements_per_row(self) -> float:
        """The mean number of float64 distances per row above which a finer filter is faster."""
        seconds_per_refinement = 1e-8 + self.packed_centers.centers.shape[1] * 1.2e-10
        break_even = 1.5 * self.seconds_per_row / seconds_per_refinement
        return break_even if self.is_quantized else max(break_even, 3)  # A tie needs two with any filter.

    @property
    def needs_rebuild(self) -> bool:
        """Whether the cumulative shift may exceed the range of the scale, or the precision of the bounds."""
        return not self.packed_centers.margin_decay[0] < 2.0**30

    def update_centers(self, centers: FloatArray) -> bool:
        """Pack new centers, and return whether any of them moved."""
        centers = np.ascontiguousarray(centers, np.float64)
        if self._packing_seconds < THREAD_WAKEUP_SECONDS:
            return self._pack_tiles(centers, 0, self._tile_count) != 0
        task = partial(self._pack_tiles, centers)
        shifts = self._thread_pool.map_ranges(task, self._tile_count, self._packing_seconds)
        if len(shifts) > 1 and any(shifts):  # A single call for all tiles accumulates the shifts itself.
            accumulate_shifts(self.packed_centers)
        return any(shifts)

    def get_scratch(self) -> ScratchBuffers:
        """Return the calling thread's scratch buffers."""
        thread_id = threading.get_ident()
        if thread_id not in self._scratch_by_thread:
            self._scratch_by_thread[thread_id] = self._allocate_scratch()
        return self._scratch_by_thread[thread_id]

    def _pack_tiles(self, new_centers: FloatArray, start: int, stop: int) -> float:
        return self._pack_kernel(self.packed_centers, self.get_scratch(), new_centers, start, stop)

    def _allocate_scratch(self) -> ScratchBuffers:
        """Return buffers that are views of two allocations, since allocation dominates the time of small calls."""
        packed = self.packed_centers
        k, feature_count = packed.centers.shape
        quantized_start = 0 if self._is_sparse else round_up(feature_count, QUAD_SIZE)
        bounds_start = quantized_start + (packed.tiles.shape[1] if self.is_quantized else 0)
        scores_start = bounds_start + FIRST_GROUP_WORD + len(packed.group_cumulative_shifts)
        floats = allocate_aligned_zeros((scores_start + round_up(k), LANE_COUNT), np.float32)
        integers = floats.view(np.int32)
        candidate_lists = np.empty((LANE_COUNT + 2, k + 1), np.int32)
        return ScratchBuffers(
            float_tile=floats[:quantized_start],
            quantized_tile=integers[quantized_start:bounds_start],
            bounds_tile=integers[bounds_start:scores_start],
            scores=floats[scores_start:],
            candidates=candidate_lists[:-1],
            candidate_masks=candidate_lists[-1],
        )


def _choose_group_size(matrix: Matrix, k: int, words_per_center: int, *, can_group: bool) -> int:
    """Return the number of centers that share one lower bound.

    The quantized rows and the group bounds together may use half as much memory as the rows.
    """
    budget_words = matrix.feature_count * matrix.array.dtype.itemsize // 8
    max_group_count = budget_words - (words_per_center - HEADER_WORD_COUNT) - FIRST_GROUP_WORD if can_group else 1
    return round_up(max(math.ceil(k / max(max_group_count, 1)), _MIN_GROUP_WORDS // words_per_center, 1), 8)


def _choose_scale(matrix: Matrix, centers: FloatArray, origin: FloatArray) -> float:
    """Return the power of two that keeps squared offsets from `origin` within the range of float32."""
    extent = compute_max_offset(centers, origin)
    is_float32 = matrix.array.dtype == np.float32  # Then the scale itself must fit in float32.
    if not extent < (1e45 if is_float32 else MAX_EXTENT) or 0 < extent < MIN_EXTENT:
        raise create_range_error(matrix, centers)
    return 2.0 ** min(20 - math.frexp(extent)[1], 120 if is_float32 else 1000)
