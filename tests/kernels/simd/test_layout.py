"""Padding and alignment."""

import numpy as np
import pytest

from kentroid.kernels.simd.layout import CACHE_LINE_BYTES, allocate_aligned_zeros, round_up


@pytest.mark.parametrize("shape", [(1,), (3, 5), (2, 7, 16)])
@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_allocated_zeros_start_on_cache_line(shape, dtype):
    array = allocate_aligned_zeros(shape, dtype)
    assert array.ctypes.data % CACHE_LINE_BYTES == 0
    assert array.shape == shape
    assert array.dtype == dtype
    assert not array.any()


def test_round_up_defaults_to_lane_count():
    assert [round_up(count) for count in (0, 1, 16, 17)] == [0, 16, 16, 32]
    assert round_up(5, 4) == 8
