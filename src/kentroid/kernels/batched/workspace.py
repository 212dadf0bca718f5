"""The parameters and buffers of batched fits."""

from typing import NamedTuple

from kentroid.kernels.nearest.buffers import AssignmentCache, ScratchBuffers
from kentroid.kernels.row_formats import Array

TRIAL_COUNT = 4  # The candidates for each center in greedy k-means++.


class BatchedSettings(NamedTuple):
    """The parameters that all problems share."""

    max_iter: int
    tol: float
    min_relative_gain: float  # After a search, stop once an update reduces the inertia by less than this fraction.
    uses_kmeans_plus_plus: bool  # Otherwise the caller provides the initial centers.
    uses_search: bool
    is_spherical: bool
    round_to_float32: bool


class Workspace(NamedTuple):
    """One thread's buffers, for problems of at most n rows. k-means++ reads a sample of at most m rows."""

    scratch: ScratchBuffers
    cache: AssignmentCache  # With one chunk of sums. Its weights are replaced for each pass.
    queue: Array  # (QUEUE_SIZE,) int64
    rng_state: Array  # (1,) uint64
    moments: Array  # (2, d padded) float64
    moment_origin: Array  # (d padded,) float64
    means: Array  # (k, d) float64
    new_centers: Array  # (k, d) float64
    cluster_weights: Array  # (k,) float64
    smoothed_weights: Array  # (k,) float64: the moving average of `cluster_weights` over mini-batches
    counts: Array  # (k,) int64
    peaks: Array  # (k, 2) float64, for `compute_means`
    squared_distances: Array  # (n,) float64
    row_order: Array  # (n + 16 + PREFETCH_DISTANCE,) int32: the rows of positive weight, shuffled
    sample_tiles: Array  # (m padded / 16, d rounded up to a multiple of 4, 16) float32
    sample_norms: Array  # (m padded,) float32: squared
    sample_weights: Array  # (m padded,) float32
    sample_distances: Array  # (1 + TRIAL_COUNT, m padded) float32: squared; the minima, and then each trial's
    trial_points: Array  # (d, TRIAL_COUNT) float32
    batch_size: int  # The rows in each mini-batch, for a problem that has enough.
    batch_buffer: Array  # (min(n, batch_size), d), in the dtype of the rows
    batch_rows: Array  # A read-only view of `batch_buffer`.
    batch_weights: Array  # (min(n, batch_size),) float64
