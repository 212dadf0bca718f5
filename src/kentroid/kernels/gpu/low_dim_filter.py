"""The filter for few features and few centers: float32 coordinate differences, with one row per thread.

For such input, converting the rows and comparing the scores of the tensor-core filter cost more than this whole kernel.
"""

import triton
import triton.language as tl
from torch import Tensor

from kentroid.kernels.gpu.bounds import store_filter_results
from kentroid.kernels.gpu.launch import as_loop_bound, ceil_div, choose_tile_rows, compute_tile_indices
from kentroid.kernels.gpu.packing import EXCLUDED_SCORE, PackedCenters


@triton.jit(do_not_specialize=["row_count", "cluster_count"])
def _low_dim_filter_kernel(
    X: tl.tensor,
    row_indices: tl.tensor,
    row_count: tl.tensor,
    origin_and_scale: tl.tensor,
    scaled_centers: tl.tensor,
    cluster_count: tl.tensor,
    labels: tl.tensor,
    bounds: tl.tensor,
    cumulative_shifts: tl.tensor,
    ambiguous_rows: tl.tensor,
    thresholds: tl.tensor,
    ambiguous_count: tl.tensor,
    FEATURE_COUNT: tl.constexpr,
    PADDED_FEATURE_COUNT: tl.constexpr,
    TILE_ROWS: tl.constexpr,
) -> None:
    _positions, row_mask, rows = compute_tile_indices(row_indices, row_count, TILE_ROWS)
    scale = tl.load(origin_and_scale + PADDED_FEATURE_COUNT)
    squared_norm = tl.full((TILE_ROWS,), 0, tl.float32)
    features: tl.tuple = ()
    for column in tl.static_range(FEATURE_COUNT):
        offsets = tl.load(X + rows * FEATURE_COUNT + column).to(scale.dtype) - tl.load(origin_and_scale + column)
        values = (offsets * scale).to(tl.float32)
        features = features + (values,)  # noqa: RUF005 - Triton cannot unpack into a tuple.
        squared_norm += values * values

    best_score = tl.full((TILE_ROWS,), EXCLUDED_SCORE, tl.float32)
    second_score = tl.full((TILE_ROWS,), EXCLUDED_SCORE, tl.float32)
    nearest_index = tl.full((TILE_ROWS,), 0, tl.int32)
    for center_index in range(cluster_count):
        squared_distance = tl.full((TILE_ROWS,), 0, tl.float32)
        for column in tl.static_range(FEATURE_COUNT):
            difference = features[column] - tl.load(scaled_centers + center_index * PADDED_FEATURE_COUNT + column)
            squared_distance += difference * difference
        nearest_index = tl.where(squared_distance < best_score, center_index, nearest_index)
        second_score = tl.minimum(second_score, tl.maximum(best_score, squared_distance))
        best_score = tl.minimum(best_score, squared_distance)

    # Rounding moves the row and a center by 2^-23 of their norms, and the center's norm is at most the row's norm plus
    # their distance. The root of a sum of up to 16 squares has a relative error below 2^-20. 2^-40 covers underflow.
    distance_gap = tl.sqrt(second_score) * (1 - 2.0**-19) - tl.sqrt(best_score) * (1 + 2.0**-19)
    margin = distance_gap - tl.sqrt(squared_norm) * 2.0**-20 - 2.0**-40
    store_filter_results(
        rows,
        row_mask,
        nearest_index,
        margin,
        float("inf"),  # Every center is a candidate for an ambiguous row.
        labels,
        bounds,
        cumulative_shifts,
        ambiguous_rows,
        thresholds,
        ambiguous_count,
    )


def launch_low_dim_filter(
    X: Tensor, row_indices: Tensor | None, row_count: int, packed: PackedCenters, **result_tensors: Tensor | None
) -> None:
    """`result_tensors` are the arguments of `store_filter_results` from `labels` on."""
    tile_rows = choose_tile_rows(512, row_count)
    _low_dim_filter_kernel[(ceil_div(row_count, tile_rows),)](
        X,
        row_indices,
        row_count,
        packed.origin_and_scale,
        packed.scaled_float32,
        as_loop_bound(len(packed.centers)),
        **result_tensors,
        FEATURE_COUNT=X.shape[1],
        PADDED_FEATURE_COUNT=len(packed.origin_and_scale) - 1,
        TILE_ROWS=tile_rows,
        enable_fp_fusion=True,
    )
