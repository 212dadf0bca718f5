"""Passes over pixels that use tables indexed by the 24-bit color code 0xRRGGBB.

`pixels` is a uint8 array of shape (n, 3) for RGB or (n, 4) for RGBA.
"""

import numpy as np

from kentroid.kernels.jit import inlined, kernel
from kentroid.kernels.row_formats import Array
from kentroid.kernels.simd.memory import load_unchecked, prefetch, store_unchecked

COLOR_CODE_COUNT = 1 << 24
_PREFETCH_DISTANCE = 24  # In pixels.


@inlined
def _get_color_code(pixels: Array, pixel: int) -> np.intp:
    index = pixel * pixels.shape[1]
    red = np.intp(load_unchecked(pixels, index))
    green = np.intp(load_unchecked(pixels, index + 1))
    blue = np.intp(load_unchecked(pixels, index + 2))
    return (red << 16) | (green << 8) | blue


@inlined
def _get_pixel_weight(pixels: Array, pixel: int) -> np.intp:
    """Return the alpha of an RGBA pixel, or 1 for an RGB pixel."""
    return np.intp(load_unchecked(pixels, 4 * pixel + 3)) if pixels.shape[1] == 4 else np.intp(1)


@kernel
def count_colors(pixels: Array, start: int, stop: int, histogram: Array, codes: Array, code_count: int) -> int:
    """Add `pixels[start:stop]` to `histogram`, with weight 1 for RGB and the alpha for RGBA.

    Appends each new color to the list `codes[:code_count]`, and returns the new count. The append is branchless, so
    `codes` needs capacity for one more element than it receives.
    """
    for pixel in range(start, stop):
        prefetch(histogram, _get_color_code(pixels, min(pixel + _PREFETCH_DISTANCE, stop - 1)))
        code = _get_color_code(pixels, pixel)
        weight = _get_pixel_weight(pixels, pixel)
        previous_weight = load_unchecked(histogram, code)
        store_unchecked(histogram, code, previous_weight + weight)
        store_unchecked(codes, code_count, code)
        code_count += 1 if (previous_weight == 0) & (weight > 0) else 0
    return code_count


@kernel
def label_pixels(pixels: Array, start: int, stop: int, labels_by_code: Array, labels: Array) -> None:
    """Write the labels of `pixels[start:stop]` to `labels[start:stop]`. A fully transparent pixel gets -1."""
    for pixel in range(start, stop):
        is_visible = _get_pixel_weight(pixels, pixel)
        label = load_unchecked(labels_by_code, _get_color_code(pixels, pixel)) if is_visible else -1
        store_unchecked(labels, pixel, label)
