"""The vector length, and the padding and alignment of the arrays that are passed to kernels."""

import ctypes
import math
from typing import Any

import numpy as np

LANE_COUNT = 16
HALF_LANE_COUNT = LANE_COUNT // 2
ALL_LANES = (1 << LANE_COUNT) - 1  # The bitmask with every lane set.
CACHE_LINE_BYTES = 64


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: type[np.generic]) -> Any:
    """Return an array of zeros that starts on a cache line, so that no vector load crosses a cache line boundary."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer.data))
    return np.ndarray(shape, dtype, buffer, -address % CACHE_LINE_BYTES)


def round_up(count: int, multiple: int = LANE_COUNT) -> int:
    """Return the smallest multiple of `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple
