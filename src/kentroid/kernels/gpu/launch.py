"""Tile sizes and indexing shared by all kernels, and the two adjustments that Triton's interpreter requires."""

from typing import Any

import triton
import triton.language as tl

IS_INTERPRETED = bool(triton.knobs.runtime.interpret)
_MAX_INTERPRETED_TILE_ROWS = 4096


def next_power_of_two(value: int) -> int:
    return 1 << max(0, value - 1).bit_length()


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def choose_tile_rows(gpu_tile_rows: int, row_count: int) -> int:
    """Return the rows per program. The interpreter gets larger tiles, because its cost is per program."""
    if not IS_INTERPRETED:
        return gpu_tile_rows
    return max(gpu_tile_rows, min(next_power_of_two(row_count) // 2, _MAX_INTERPRETED_TILE_ROWS))


def as_loop_bound(count: int) -> Any:
    """Wrap a kernel argument that is passed to `range`. Triton 3.6's interpreter requires a constant with NumPy 2.4."""
    return tl.constexpr(count) if IS_INTERPRETED else count


@triton.jit
def compute_tile_indices(row_indices: tl.tensor, row_count: tl.tensor, TILE_ROWS: tl.constexpr) -> tuple:
    """Return this program's positions in `range(row_count)`, the mask of those in range, and their row indices.

    Position i refers to row `row_indices[i]`, or to row i if `row_indices` is None. Positions out of range repeat the
    last row, so that loads need no row mask.
    """
    positions = tl.program_id(0).to(tl.int64) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    rows = tl.minimum(positions, row_count - 1)
    if row_indices is not None:
        rows = tl.load(row_indices + rows).to(tl.int64)
    return positions, positions < row_count, rows


@triton.jit
def load_rows(X: tl.tensor, rows: tl.tensor, columns: tl.tensor, FEATURE_COUNT: tl.constexpr) -> tl.tensor:
    """Load a tile of `X`, with zeros in the columns from `FEATURE_COUNT` on."""
    return tl.load(X + rows[:, None] * FEATURE_COUNT + columns[None, :], (columns < FEATURE_COUNT)[None, :], other=0.0)


@triton.jit
def reserve_slots(counter: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Return a slot for each element of `mask`, in a list of length `counter` that programs append to in any order."""
    increments = mask.to(tl.int32)
    slot_count = tl.sum(increments)
    first_slot = tl.atomic_add(counter, slot_count, slot_count > 0, sem="relaxed")
    return first_slot + tl.cumsum(increments, 0) - increments
