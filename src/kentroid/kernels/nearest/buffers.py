"""The per-row state and the per-thread buffers of the assignment pass."""

from typing import NamedTuple

from kentroid.kernels.row_formats import Array


class AssignmentCache(NamedTuple):
    """The state of the rows between passes. For a single pass, every array except `labels` can be empty."""

    labels: Array  # (n padded,) int32; empty in `top_n`, which reads the scores of every tile
    bounds: Array  # (n padded,) float32: the row's margin plus its cluster's `margin_decay`, when it was last filtered
    quantized_rows: Array  # (n, words) int32; empty for a float filter
    group_bounds: Array  # (n, 2 + groups) int32; empty unless the quantized filter prunes groups of centers
    weights: Array  # (n,) float64, or empty
    partial_sums: Array  # (chunks, k, record size) float64, as in `cluster_sums`; or empty
    chunk_size: int  # Rows per chunk, a multiple of 16.


class ScratchBuffers(NamedTuple):
    """The temporary buffers of one thread, for one tile of 16 rows."""

    float_tile: Array  # (d rounded up to a multiple of 4, 16) float32
    quantized_tile: Array  # (words, 16) int32: the tile's `quantized_rows`
    bounds_tile: Array  # (2 + groups, 16) int32: the tile's `group_bounds`
    scores: Array  # (k padded, 16) float32
    candidates: Array  # (17, k + 1) int32: the centers that can be nearest to each row, and then their union
    candidate_masks: Array  # (k + 1,) int32: for each center in that union, the bitmask of its rows
