"""Hamerly-style pruning, with one bound per row.

A row's bound is the value of its center's `cumulative_shifts` entry below which its label cannot change.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kentroid.kernels.gpu.launch import ceil_div, choose_tile_rows, reserve_slots


@triton.jit
def store_filter_results(
    rows: tl.tensor,
    row_mask: tl.tensor,
    nearest_index: tl.tensor,
    margin: tl.tensor,
    threshold: tl.tensor,
    labels: tl.tensor,
    bounds: tl.tensor,
    cumulative_shifts: tl.tensor,
    ambiguous_rows: tl.tensor,
    thresholds: tl.tensor,
    ambiguous_count: tl.tensor,
) -> None:
    """Label the rows whose `margin` is positive, and append the others to `ambiguous_rows`.

    `margin` is a lower bound on how much nearer center `nearest_index` is than any other center.
    """
    is_certain = margin > 0
    tl.store(labels + rows, nearest_index, row_mask & is_certain)
    if bounds is not None:
        cumulative_shift = tl.load(cumulative_shifts + nearest_index, is_certain, other=0.0).to(tl.float32)
        bound = (margin + cumulative_shift) * (1 - 2.0**-21)
        tl.store(bounds + rows, tl.where(is_certain, bound, -1.0), row_mask)
    is_ambiguous = row_mask & ~is_certain
    slots = reserve_slots(ambiguous_count, is_ambiguous)
    tl.store(ambiguous_rows + slots, rows.to(tl.int32), is_ambiguous)
    tl.store(thresholds + slots, threshold, is_ambiguous)


@triton.jit(do_not_specialize=["row_count"])
def _active_rows_kernel(
    labels: tl.tensor,
    bounds: tl.tensor,
    cumulative_shifts: tl.tensor,
    row_count: tl.tensor,
    active_rows: tl.tensor,
    active_count: tl.tensor,
    TILE_ROWS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    row_mask = rows < row_count
    cumulative_shift = tl.load(cumulative_shifts + tl.load(labels + rows, row_mask, other=0)).to(tl.float32)
    is_active = row_mask & ~(tl.load(bounds + rows, row_mask, other=0.0) > cumulative_shift)
    tl.store(active_rows + reserve_slots(active_count, is_active), rows, is_active)


def find_active_rows(labels: Tensor, bounds: Tensor, cumulative_shifts: Tensor) -> Tensor:
    """Return the indices of the rows that `bounds` cannot prune, in any order."""
    row_count = len(labels)
    tile_rows = choose_tile_rows(2048, row_count)
    active_rows = torch.empty_like(labels)
    active_count = labels.new_zeros(1)
    _active_rows_kernel[(ceil_div(row_count, tile_rows),)](
        labels,
        bounds,
        cumulative_shifts,
        row_count,
        active_rows,
        active_count,
        TILE_ROWS=tile_rows,
        num_warps=8,
        enable_fp_fusion=True,
    )
    return active_rows[: int(active_count)]
