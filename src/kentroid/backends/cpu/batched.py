"""The buffers and the call of the kernel that fits many small problems."""

from typing import NamedTuple

import numpy as np

from kentroid.backends.cpu.filter_selection import DistanceFilter, select_filter_dtypes
from kentroid.backends.cpu.matrix import DenseMatrix, create_read_only_view
from kentroid.backends.cpu.thread_pool import ThreadPool
from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.kernels.batched.fit import fit_problems
from kentroid.kernels.batched.workspace import TRIAL_COUNT, BatchedSettings, Workspace
from kentroid.kernels.cluster_sums import FIELD_COUNT
from kentroid.kernels.nearest.buffers import AssignmentCache
from kentroid.kernels.nearest.quantized_filter import INT8_FILTER
from kentroid.kernels.row_formats import Array
from kentroid.kernels.simd.layout import HALF_LANE_COUNT, LANE_COUNT, allocate_aligned_zeros, round_up
from kentroid.kernels.simd.tiles import PREFETCH_DISTANCE, QUAD_SIZE
from kentroid.kernels.work_queue import QUEUE_SIZE

# k-means++ reads a sample of this size.
_SEEDING_ROWS_PER_CLUSTER = 16
_MIN_SEEDING_ROWS = 2048
# A mini-batch has one row per cluster and feature, because the squared error of its means grows with the features.
_MIN_BATCH_ROWS_PER_CLUSTER = 16


class ProblemResults(NamedTuple):
    """The results of consecutive problems. An inertia that is not finite marks a problem that was not solved."""

    centers: FloatArray  # (problems, k, d)
    labels: Labels  # (rows of all problems,)
    inertias: FloatArray
    iteration_counts: IntArray
    empty_cluster_counts: IntArray


def solve_problems(
    matrix: DenseMatrix, row_starts: IntArray, initial_centers: FloatArray, seeds: Array, settings: BatchedSettings
) -> ProblemResults:
    """Fit each range of rows of `matrix` in the calling thread.

    `row_starts` ends with the row count. `initial_centers` is overwritten with the results.
    """
    problem_count, k, _ = initial_centers.shape
    max_row_count = int(np.diff(row_starts).max())
    # The kernel sets the origin, scale and centers of each problem, so the filter only needs the shape.
    placeholder = DenseMatrix(np.zeros((1, matrix.feature_count), matrix.array.dtype), np.empty(0), matrix.precision)
    # The kernel cannot switch to a finer filter, so it does not start with the coarsest.
    filter_dtype = next(
        dtype for dtype in select_filter_dtypes(matrix, k, keep_bounds=False) if dtype is not INT8_FILTER
    )
    distance_filter = DistanceFilter(
        placeholder, np.zeros((k, matrix.feature_count)), filter_dtype, ThreadPool(1), keep_bounds=False
    )
    results = ProblemResults(
        centers=initial_centers,
        labels=np.zeros(matrix.row_count, np.int32),
        inertias=np.full(problem_count, np.nan),
        iteration_counts=np.zeros(problem_count, np.int64),
        empty_cluster_counts=np.zeros(problem_count, np.int64),
    )
    workspace = _allocate_workspace(max_row_count, matrix.array.dtype, distance_filter)
    packed = distance_filter.packed_centers
    fit_problems(matrix.kernel_rows, matrix.kernel_weights, row_starts, seeds, packed, workspace, settings, *results)
    return results


def _allocate_workspace(row_count: int, dtype: np.dtype, distance_filter: DistanceFilter) -> Workspace:
    packed = distance_filter.packed_centers
    k, feature_count = packed.centers.shape
    padded_row_count = round_up(row_count)
    sample_size = round_up(min(row_count, max(_SEEDING_ROWS_PER_CLUSTER * k, _MIN_SEEDING_ROWS)))
    batch_size = k * max(feature_count, _MIN_BATCH_ROWS_PER_CLUSTER)
    batch_buffer = np.empty((min(row_count, batch_size), feature_count), dtype)
    record_size = 2 * round_up(feature_count, HALF_LANE_COUNT) + FIELD_COUNT
    cache = AssignmentCache(
        labels=np.zeros(padded_row_count, np.int32),
        bounds=np.zeros(padded_row_count, np.float32),
        quantized_rows=np.empty((row_count if distance_filter.is_quantized else 0, packed.tiles.shape[1]), np.int32),
        group_bounds=np.empty((0, 0), np.int32),
        weights=np.empty(0),
        partial_sums=allocate_aligned_zeros((1, k, record_size), np.float64),
        chunk_size=padded_row_count,
    )
    return Workspace(
        scratch=distance_filter.get_scratch(),
        cache=cache,
        queue=np.zeros(QUEUE_SIZE, np.int64),
        rng_state=np.zeros(1, np.uint64),
        moments=allocate_aligned_zeros((2, round_up(feature_count)), np.float64),
        moment_origin=np.zeros(round_up(feature_count)),
        means=np.zeros((k, feature_count)),
        new_centers=np.zeros((k, feature_count)),
        cluster_weights=np.zeros(k),
        smoothed_weights=np.zeros(k),
        counts=np.zeros(k, np.int64),
        peaks=np.zeros((k, 2)),
        squared_distances=np.empty(row_count),
        row_order=np.zeros(row_count + LANE_COUNT + PREFETCH_DISTANCE, np.int32),
        sample_tiles=allocate_aligned_zeros(
            (sample_size // LANE_COUNT, round_up(feature_count, QUAD_SIZE), LANE_COUNT), np.float32
        ),
        sample_norms=allocate_aligned_zeros((sample_size,), np.float32),
        sample_weights=allocate_aligned_zeros((sample_size,), np.float32),
        sample_distances=allocate_aligned_zeros((1 + TRIAL_COUNT, sample_size), np.float32),
        trial_points=np.empty((feature_count, TRIAL_COUNT), np.float32),
        batch_size=batch_size,
        batch_buffer=batch_buffer,
        batch_rows=create_read_only_view(batch_buffer),
        batch_weights=np.empty(len(batch_buffer)),
    )
