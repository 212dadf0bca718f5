"""The tensor-core filter: scores from float16 products, with a bound on their error.

Let x and c be a translated and scaled row and center, x' and c' their float16 roundings, and e = |x - x'|. The score of
c is |c'|^2 / 2 - x'.c'. Take any center within distance D of the row. Its norm is at most
L = min(|x| + D, max_center_norm), and its rounding error is at most h = relative_error L + FLUSH_ERROR. Apart from a
term that is the same for all centers, twice its score differs from |x - c|^2 by at most

    2 e min(D, max_center_norm) + h (2 D + 2 e + h) + ACCUMULATION_ERROR L (2 |x| + L).

The three terms cover rounding the row, rounding the center, and accumulation. Products of float16 values are exact in
float32, but tensor cores align the terms to the largest and truncate (Fasi et al., "Numerical behavior of NVIDIA tensor
cores", 2021). The error is less than 2^-23 of the sum of magnitudes for each term, and once more for each block of
terms, so `ACCUMULATION_ERROR` allows 2^-22 per term, in any order.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kentroid.kernels.gpu.bounds import store_filter_results
from kentroid.kernels.gpu.launch import as_loop_bound, ceil_div, choose_tile_rows, compute_tile_indices
from kentroid.kernels.gpu.packing import (
    EXCLUDED_SCORE,
    HIGH_DIM_TILE_COLUMNS,
    MAX_CENTER_NORM,
    MAX_RESIDENT_FEATURES,
    NORM,
    RELATIVE_ERROR,
    PackedCenters,
    compute_flush_error,
    load_float16_rows,
    pack_rows,
)

WORD_BITS = tl.constexpr(16)  # Centers per word of a candidate bit set.
MAX_ACCUMULATION_ERROR = 0.1  # Above this, which takes about 420,000 features, the error bound is not valid.


def compute_accumulation_error(packed: PackedCenters) -> float:
    """Return the bound on a dot product's error, relative to the sum of its terms' magnitudes."""
    return (packed.negated_float16.shape[1] + 32) * 2.0**-22


@triton.jit
def _load_row_operand(
    X: tl.tensor,
    row_statistics: tl.tensor,
    positions: tl.tensor,
    rows: tl.tensor,
    origin_and_scale: tl.tensor,
    FEATURE_COUNT: tl.constexpr,
    PADDED_FEATURE_COUNT: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> tuple:
    """Return the `row_operand` of `_compute_scores`, and the rows' squared norms and squared rounding errors.

    If a row spans several tiles, `X` and `row_statistics` are the output of `pack_rows`, indexed by `positions`.
    """
    if PADDED_FEATURE_COUNT == TILE_COLUMNS:
        row_operand, squares, squared_errors = load_float16_rows(
            X, rows, tl.arange(0, TILE_COLUMNS), origin_and_scale, FEATURE_COUNT, PADDED_FEATURE_COUNT
        )
        squared_norm = tl.sum(squares, 1)
        squared_error = tl.sum(squared_errors, 1)
    else:
        row_operand = X + positions[:, None] * PADDED_FEATURE_COUNT + tl.arange(0, TILE_COLUMNS)[None, :]
        squared_norm = tl.load(row_statistics + 2 * positions)
        squared_error = tl.load(row_statistics + 2 * positions + 1)
    return row_operand, squared_norm, squared_error


@triton.jit
def _compute_scores(
    row_operand: tl.tensor,
    negated_centers: tl.tensor,
    half_squared_norms: tl.tensor,
    tile_index: tl.tensor,
    PADDED_FEATURE_COUNT: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_CENTERS: tl.constexpr,
) -> tl.tensor:
    """`row_operand` is the rows in float16 or, if a row spans several tiles, pointers to the first tile."""
    center_indices = tile_index * TILE_CENTERS + tl.arange(0, TILE_CENTERS)
    center_starts = negated_centers + center_indices.to(tl.int64)[None, :] * PADDED_FEATURE_COUNT
    center_pointers = center_starts + tl.arange(0, TILE_COLUMNS)[:, None]
    if PADDED_FEATURE_COUNT == TILE_COLUMNS:
        products = tl.dot(row_operand, tl.load(center_pointers))
    else:
        products = tl.full((row_operand.shape[0], TILE_CENTERS), 0, tl.float32)
        for first_column in range(0, PADDED_FEATURE_COUNT, TILE_COLUMNS):
            products = tl.dot(tl.load(row_operand + first_column), tl.load(center_pointers + first_column), products)
    return products + tl.load(half_squared_norms + center_indices)[None, :]


@triton.jit
def _compute_margin(
    best_score: tl.tensor,
    second_score: tl.tensor,
    squared_norm: tl.tensor,
    squared_error: tl.tensor,
    max_statistics: tl.tensor,
    ACCUMULATION_ERROR: tl.constexpr,
    FLUSH_ERROR: tl.constexpr,
) -> tuple:
    """Apply the module's error bound, and return each row's margin and threshold.

    The margin is a lower bound on how much nearer the best-scoring center is than any other. The threshold is the
    largest score that the nearest center can have. A non-finite row gets margin 0 and an infinite threshold. The
    factors close to 1 cover this function's own rounding errors.
    """
    max_center_norm = tl.load(max_statistics + NORM).to(tl.float32)
    relative_error = tl.load(max_statistics + RELATIVE_ERROR).to(tl.float32)
    row_error = tl.sqrt(squared_error) * (1 + ACCUMULATION_ERROR) + tl.sqrt(squared_norm) * 2.0**-22 + FLUSH_ERROR  # e
    row_norm = tl.sqrt(squared_norm) * (1 + ACCUMULATION_ERROR) + row_error  # |x|

    # Upper bounds on the distances to the two best-scoring centers. A score's accumulation error is below
    # ACCUMULATION_ERROR (5 |x'|^2 + 3 |x' - c'|^2) / 2.
    slack = row_error + relative_error * row_norm + FLUSH_ERROR
    inflation: tl.constexpr = 1 + 6 * ACCUMULATION_ERROR
    row_term = squared_norm * inflation
    best_distance = 1.002 * (tl.sqrt(tl.maximum(2 * best_score + row_term, 0.0) * inflation) + slack)
    second_distance = 1.002 * (tl.sqrt(tl.maximum(2 * second_score + row_term, 0.0) * inflation) + slack)  # D

    center_norm = tl.minimum(1.002 * (row_norm + second_distance), max_center_norm)  # L
    center_error = relative_error * center_norm + FLUSH_ERROR  # h
    score_error = 1.01 * (
        2 * row_error * tl.minimum(second_distance, max_center_norm)
        + center_error * (2 * (second_distance + row_error) + center_error)
        + ACCUMULATION_ERROR * center_norm * (2 * row_norm + center_norm)
    )

    squared_gap = 2 * (second_score - best_score - score_error)
    excluded_gap = (
        0.999 * MAX_CENTER_NORM - row_norm - best_distance
    )  # Excluded centers are at least this much farther.
    margin = tl.minimum(
        tl.minimum(second_distance - best_distance, excluded_gap),
        squared_gap / (tl.sqrt(best_distance * best_distance + tl.maximum(squared_gap, 0.0)) + best_distance),
    )
    margin = tl.where((squared_gap > 0) & (excluded_gap > 0), 0.999 * margin, 0.0)
    threshold = tl.where(excluded_gap > 0, best_score + score_error, float("inf"))
    return margin, threshold


@triton.jit(do_not_specialize=["row_count", "tile_count"])
def _filter_kernel(
    X: tl.tensor,
    row_statistics: tl.tensor,
    row_indices: tl.tensor,
    row_count: tl.tensor,
    origin_and_scale: tl.tensor,
    negated_centers: tl.tensor,
    half_squared_norms: tl.tensor,
    tile_count: tl.tensor,
    max_statistics: tl.tensor,
    labels: tl.tensor,
    bounds: tl.tensor,
    cumulative_shifts: tl.tensor,
    ambiguous_rows: tl.tensor,
    thresholds: tl.tensor,
    ambiguous_count: tl.tensor,
    ACCUMULATION_ERROR: tl.constexpr,
    FLUSH_ERROR: tl.constexpr,
    FEATURE_COUNT: tl.constexpr,
    PADDED_FEATURE_COUNT: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_CENTERS: tl.constexpr,
) -> None:
    positions, row_mask, rows = compute_tile_indices(row_indices, row_count, TILE_ROWS)
    clamped_positions = tl.minimum(positions, row_count - 1)
    row_operand, squared_norm, squared_error = _load_row_operand(
        X, row_statistics, clamped_positions, rows, origin_and_scale, FEATURE_COUNT, PADDED_FEATURE_COUNT, TILE_COLUMNS
    )
    # The second-best center differs from the best in its tile or in its lane. So the minima per tile and per lane give
    # both the best index and the second score, at two operations per score and without tracking an index per score.
    lane_minima = tl.full((TILE_ROWS, TILE_CENTERS), EXCLUDED_SCORE, tl.float32)
    best_score = tl.full((TILE_ROWS,), EXCLUDED_SCORE, tl.float32)
    second_score = tl.full((TILE_ROWS,), EXCLUDED_SCORE, tl.float32)
    best_tile = tl.full((TILE_ROWS,), 0, tl.int32)
    for tile_index in range(tile_count):
        scores = _compute_scores(
            row_operand,
            negated_centers,
            half_squared_norms,
            tile_index,
            PADDED_FEATURE_COUNT,
            TILE_COLUMNS,
            TILE_CENTERS,
        )
        lane_minima = tl.minimum(lane_minima, scores)
        tile_minimum = tl.min(scores, 1)
        best_tile = tl.where(tile_minimum < best_score, tile_index, best_tile)
        second_score = tl.minimum(second_score, tl.maximum(best_score, tile_minimum))
        best_score = tl.minimum(best_score, tile_minimum)
    lanes = tl.arange(0, TILE_CENTERS)[None, :]
    best_lane = tl.min(tl.where(lane_minima == best_score[:, None], lanes, TILE_CENTERS - 1), 1)
    other_lanes_minimum = tl.min(tl.where(lanes == best_lane[:, None], EXCLUDED_SCORE, lane_minima), 1)
    second_score = tl.minimum(second_score, other_lanes_minimum)

    margin, threshold = _compute_margin(
        best_score, second_score, squared_norm, squared_error, max_statistics, ACCUMULATION_ERROR, FLUSH_ERROR
    )
    store_filter_results(
        rows,
        row_mask,
        best_tile * TILE_CENTERS + best_lane,
        margin,
        threshold,
        labels,
        bounds,
        cumulative_shifts,
        ambiguous_rows,
        thresholds,
        ambiguous_count,
    )


def launch_tensor_core_filter(
    X: Tensor, row_indices: Tensor | None, row_count: int, packed: PackedCenters, **result_tensors: Tensor | None
) -> None:
    """`result_tensors` are the arguments of `store_filter_results` from `labels` on."""
    _launch_scoring_kernel(
        _filter_kernel,
        X,
        row_indices,
        row_count,
        packed,
        max_statistics=packed.max_statistics,
        **result_tensors,
        ACCUMULATION_ERROR=compute_accumulation_error(packed),
        FLUSH_ERROR=compute_flush_error(X.shape[1]),
    )


@triton.jit(do_not_specialize=["row_count", "tile_count", "cluster_count"])
def _candidates_kernel(
    X: tl.tensor,
    row_statistics: tl.tensor,
    row_indices: tl.tensor,
    row_count: tl.tensor,
    origin_and_scale: tl.tensor,
    negated_centers: tl.tensor,
    half_squared_norms: tl.tensor,
    tile_count: tl.tensor,
    cluster_count: tl.tensor,
    thresholds: tl.tensor,
    candidate_bits: tl.tensor,
    FEATURE_COUNT: tl.constexpr,
    PADDED_FEATURE_COUNT: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_CENTERS: tl.constexpr,
) -> None:
    positions, row_mask, rows = compute_tile_indices(row_indices, row_count, TILE_ROWS)
    clamped_positions = tl.minimum(positions, row_count - 1)
    row_operand, _squared_norm, _squared_error = _load_row_operand(
        X, row_statistics, clamped_positions, rows, origin_and_scale, FEATURE_COUNT, PADDED_FEATURE_COUNT, TILE_COLUMNS
    )
    threshold = tl.load(thresholds + positions, row_mask, other=0.0)
    lanes = tl.arange(0, TILE_CENTERS)
    tile_words: tl.constexpr = TILE_CENTERS // WORD_BITS
    word_pointers = candidate_bits + positions[:, None] * tile_count * tile_words + tl.arange(0, tile_words)[None, :]
    for tile_index in range(tile_count):
        lane_bits = tl.where(tile_index * TILE_CENTERS + lanes < cluster_count, 1 << (lanes % WORD_BITS), 0)
        scores = _compute_scores(
            row_operand,
            negated_centers,
            half_squared_norms,
            tile_index,
            PADDED_FEATURE_COUNT,
            TILE_COLUMNS,
            TILE_CENTERS,
        )
        bits = tl.where(scores > threshold[:, None], 0, lane_bits[None, :])
        words = tl.sum(tl.reshape(bits, (TILE_ROWS, tile_words, WORD_BITS)), 2)
        tl.store(word_pointers + tile_index * tile_words, words.to(tl.int16), row_mask[:, None])


def find_candidates(X: Tensor, row_indices: Tensor, thresholds: Tensor, packed: PackedCenters) -> Tensor:
    """Return a bit set for each row in `row_indices`: the centers whose score does not exceed the row's threshold."""
    word_count = len(packed.half_squared_norms) // WORD_BITS.value
    candidate_bits = X.new_empty((len(row_indices), word_count), dtype=torch.int16)
    _launch_scoring_kernel(
        _candidates_kernel,
        X,
        row_indices,
        len(row_indices),
        packed,
        cluster_count=len(packed.centers),
        thresholds=thresholds,
        candidate_bits=candidate_bits,
    )
    return candidate_bits


def _launch_scoring_kernel(
    kernel: Any, X: Tensor, row_indices: Tensor | None, row_count: int, packed: PackedCenters, **arguments: Any
) -> None:
    """Launch `kernel` with `arguments` and those that `_filter_kernel` and `_candidates_kernel` share."""
    feature_count = X.shape[1]
    padded_cluster_count, padded_feature_count = packed.negated_float16.shape
    is_high_dim = feature_count > MAX_RESIDENT_FEATURES
    row_statistics = None
    if is_high_dim:
        X, row_statistics = pack_rows(X, row_indices, row_count, packed.origin_and_scale)
    tile_rows = choose_tile_rows(128, row_count)
    # With 128 registers per thread, two programs share a multiprocessor, and one multiplies while the other compares.
    # The row conversion then spills registers, once per program.
    max_registers = 128 if not is_high_dim and len(packed.centers) > 1024 else None
    kernel[(ceil_div(row_count, tile_rows),)](
        X,
        row_statistics,
        row_indices,
        row_count,
        packed.origin_and_scale,
        packed.negated_float16,
        packed.half_squared_norms,
        as_loop_bound(padded_cluster_count // packed.tile_centers),
        **arguments,
        FEATURE_COUNT=feature_count,
        PADDED_FEATURE_COUNT=padded_feature_count,
        TILE_ROWS=tile_rows,
        TILE_COLUMNS=HIGH_DIM_TILE_COLUMNS if is_high_dim else padded_feature_count,
        TILE_CENTERS=packed.tile_centers,
        num_warps=8,
        num_stages=3,  # Keeps shared memory within the 99 KB of the smallest supported GPUs.
        maxnreg=max_registers,
        enable_fp_fusion=True,
    )
