"""The refine stage: label ambiguous rows by float64 distances, and resolve near-ties with exact arithmetic."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kentroid.kernels.gpu.distances import (
    choose_tile_columns,
    compute_paired_squared_distances,
    compute_squared_distances,
)
from kentroid.kernels.gpu.launch import (
    as_loop_bound,
    ceil_div,
    choose_tile_rows,
    compute_tile_indices,
    next_power_of_two,
)
from kentroid.kernels.gpu.tensor_core_filter import WORD_BITS

# The status of a row, in ascending order of severity.
_RESOLVED = tl.constexpr(0)
_NEAR_TIE = tl.constexpr(1)
_NON_FINITE = tl.constexpr(2)

_UNDERFLOW_TOLERANCE = tl.constexpr(1e-300)
_MAX_TEMPORARY_SIZE = 2**24  # Elements in one temporary tensor of the exact arithmetic.


def refine_labels(X: Tensor, row_indices: Tensor, centers: Tensor, candidate_bits: Tensor, labels: Tensor) -> bool:
    """Label each row in `row_indices` with its nearest candidate. Return False if a distance is not finite."""
    statuses = refine_in_float64(X, row_indices, centers, candidate_bits, labels)
    worst_status = int(statuses.max())
    if worst_status == _NEAR_TIE.value:
        for positions in statuses.nonzero()[:, 0].split(max(1, _MAX_TEMPORARY_SIZE // len(centers))):
            tied_rows = row_indices[positions]
            labels[tied_rows] = _resolve_ties(X, tied_rows, centers, candidate_bits[positions])
    return worst_status != _NON_FINITE.value


def _compute_tie_ratio(feature_count: int) -> float:
    """Return the ratio below which two float64 squared distances may be in the wrong order."""
    return 1 + (feature_count + 4) * 2.0**-51


@triton.jit(do_not_specialize=["row_count", "word_count", "tile_count"])
def _refine_kernel(
    X: tl.tensor,
    row_indices: tl.tensor,
    row_count: tl.tensor,
    centers: tl.tensor,
    candidate_bits: tl.tensor,
    word_count: tl.tensor,
    tile_count: tl.tensor,
    labels: tl.tensor,
    statuses: tl.tensor,
    TIE_RATIO: tl.constexpr,
    FEATURE_COUNT: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    TILE_WORDS: tl.constexpr,
) -> None:
    positions, row_mask, rows = compute_tile_indices(row_indices, row_count, TILE_ROWS)
    smallest = tl.full((TILE_ROWS,), float("inf"), tl.float64)
    second_smallest = tl.full((TILE_ROWS,), float("inf"), tl.float64)
    nearest_index = tl.full((TILE_ROWS,), 0, tl.int32)
    is_non_finite = tl.full((TILE_ROWS,), 0, tl.int1)
    for tile_index in range(tile_count):
        word_indices = (tile_index * TILE_WORDS + tl.arange(0, TILE_WORDS))[None, :]
        word_pointers = candidate_bits + positions[:, None] * word_count + word_indices
        words = tl.load(word_pointers, row_mask[:, None] & (word_indices < word_count), other=0)
        pending = words.to(tl.int32) & (2**WORD_BITS - 1)
        while tl.max(pending) > 0:
            # Each row pops its lowest pending bit. The float32 exponent of a single bit is that bit's index.
            bit_indices = ((pending & -pending).to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
            word_candidates = tl.where(pending > 0, word_indices * WORD_BITS + bit_indices, word_count * WORD_BITS)
            candidate = tl.min(word_candidates, 1)
            pending = tl.where(word_candidates == candidate[:, None], pending & (pending - 1), pending)
            has_candidate = candidate < word_count * WORD_BITS
            squared_distance = compute_paired_squared_distances(
                X, rows, centers, tl.where(has_candidate, candidate, 0), FEATURE_COUNT, TILE_COLUMNS
            )
            is_non_finite |= has_candidate & ~(squared_distance < float("inf"))
            is_nearest = has_candidate & (squared_distance < smallest)
            is_second = has_candidate & (squared_distance < second_smallest)
            second_smallest = tl.where(is_nearest, smallest, tl.where(is_second, squared_distance, second_smallest))
            nearest_index = tl.where(is_nearest, candidate, nearest_index)
            smallest = tl.where(is_nearest, squared_distance, smallest)
    tl.store(labels + rows, nearest_index, row_mask)
    status = tl.where(second_smallest <= smallest * TIE_RATIO + _UNDERFLOW_TOLERANCE, _NEAR_TIE, _RESOLVED)
    tl.store(statuses + positions, tl.where(is_non_finite, _NON_FINITE, status), row_mask)


def refine_in_float64(
    X: Tensor, row_indices: Tensor, centers: Tensor, candidate_bits: Tensor, labels: Tensor
) -> Tensor:
    """Label the rows in `row_indices` by their float64 distances to their candidates, and return each row's status."""
    row_count, word_count = candidate_bits.shape
    feature_count = X.shape[1]
    tile_columns = choose_tile_columns(feature_count)
    tile_words = min(max(4, next_power_of_two(word_count)), 128)
    tile_rows = choose_tile_rows(min(128, 1024 // max(tile_columns, tile_words)), row_count)
    statuses = torch.empty_like(row_indices)
    _refine_kernel[(ceil_div(row_count, tile_rows),)](
        X,
        row_indices,
        row_count,
        centers,
        candidate_bits,
        word_count,
        as_loop_bound(ceil_div(word_count, tile_words)),
        labels,
        statuses,
        TIE_RATIO=_compute_tie_ratio(feature_count),
        FEATURE_COUNT=feature_count,
        TILE_ROWS=tile_rows,
        TILE_COLUMNS=tile_columns,
        TILE_WORDS=tile_words,
        enable_fp_fusion=True,
    )
    return statuses


def _resolve_ties(X: Tensor, row_indices: Tensor, centers: Tensor, candidate_bits: Tensor) -> Tensor:
    """Return each row's nearest candidate by pairwise elimination. The lower index wins an exact tie."""
    feature_count = X.shape[1]
    bit_indices = torch.arange(WORD_BITS.value, dtype=candidate_bits.dtype, device=candidate_bits.device)
    is_candidate = ((candidate_bits[:, :, None] >> bit_indices) & 1).flatten(1)
    # One element for each pair of a row and a candidate, sorted by the row's position and then by the candidate.
    positions, candidates = is_candidate.nonzero().T.contiguous()
    squared_distances = compute_squared_distances(X, row_indices[positions], centers, candidates.int())
    minima = squared_distances.new_full((len(row_indices),), torch.inf)
    minima.scatter_reduce_(0, positions, squared_distances, "amin")
    keep_mask = squared_distances <= minima[positions] * _compute_tie_ratio(feature_count) + _UNDERFLOW_TOLERANCE.value
    while len(positions := positions[keep_mask]) > len(row_indices):
        candidates = candidates[keep_mask]
        ranks = torch.arange(len(positions), device=positions.device) - torch.searchsorted(positions, positions)
        keep_mask = torch.ones_like(positions, dtype=torch.bool)
        # Each candidate of odd rank within its row is compared with its predecessor.
        for pairs in (ranks % 2).nonzero()[:, 0].split(max(1, _MAX_TEMPORARY_SIZE // (8 * feature_count))):
            points = X[row_indices[positions[pairs]]].double()
            is_nearer = _is_strictly_nearer(points, centers[candidates[pairs]], centers[candidates[pairs - 1]])
            keep_mask[pairs - is_nearer.long()] = False
    return candidates[keep_mask].int()


def _is_strictly_nearer(points: Tensor, candidate: Tensor, current: Tensor) -> Tensor:
    """Return for each point x whether 2 x . (candidate - current) + |current|^2 - |candidate|^2 > 0, exactly."""
    # Coordinates in which the two centers agree contribute exactly zero.
    is_equal = candidate == current
    points, candidate, current = (torch.where(is_equal, 0, values) for values in (points, candidate, current))
    left = torch.cat([2 * points, -2 * points, current, -candidate], 1)
    right = torch.cat([candidate, current, current, candidate], 1)
    return _is_sum_positive(torch.cat(_two_product(left, right), 1))


def _is_sum_positive(terms: Tensor) -> Tensor:
    """Return whether the exact sum of each row of `terms` is positive, by Rump, Ogita and Oishi's extraction.

    Each iteration moves the leading bits of all terms into an exact total, until the remainder cannot change its sign.
    """
    total = terms.new_zeros((len(terms), 1))
    while True:
        remainder_bound = terms.abs().sum(1, keepdim=True)
        is_undecided = (remainder_bound > 0) & (total.abs() <= 2 * remainder_bound) & (remainder_bound < 1e300)
        if not is_undecided.any():
            return total[:, 0] > 0
        terms = torch.where(is_undecided, terms, 0)
        pivot = 16 * remainder_bound
        total_high = (total + pivot) - pivot
        terms_high = (terms + pivot) - pivot
        terms -= terms_high
        terms = torch.cat([terms, torch.where(is_undecided, total - total_high, 0)], 1)
        total = torch.where(is_undecided, total_high + terms_high.sum(1, keepdim=True), total)


def _two_product(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rounded products and their rounding errors (Dekker's algorithm)."""
    left_high, left_low = _split_significand(left)
    right_high, right_low = _split_significand(right)
    products = left * right
    errors = (((left_high * right_high - products) + left_high * right_low) + left_low * right_high) + (
        left_low * right_low
    )
    return products, errors


def _split_significand(values: Tensor) -> tuple[Tensor, Tensor]:
    """Split each value into two addends of at most 26 significant bits."""
    high = ((values.view(torch.int64) + 2**26) & -(2**27)).view(torch.float64)
    return high, values - high
