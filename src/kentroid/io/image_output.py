"""Lossless encoding of a color-quantized image."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kentroid.core.errors import InputError
from kentroid.core.types import PathLike

# The formats that preserve exact colors, with their arguments to `Image.save`.
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"format": "PNG"},
    "webp": {"format": "WEBP", "lossless": True, "exact": True},
    "tif": {"format": "TIFF", "compression": "tiff_adobe_deflate"},
    "tiff": {"format": "TIFF", "compression": "tiff_adobe_deflate"},
    "gif": {"format": "GIF"},
    "bmp": {"format": "BMP"},
}
_MAX_SIDE_LENGTHS = {"webp": 16_383, "gif": 65_535}
_MAX_INDEXED_COLOR_COUNT = 256
_FAST_PNG_PIXEL_COUNT = 5_000_000  # Above this size, the default compression level takes half of the command's time.


def get_image_format(path: PathLike) -> str:
    """Return the lowercase extension of `path` if it is a lossless format, and "png" for standard output."""
    image_format = "png" if os.fspath(path) == "-" else Path(path).suffix[1:].lower()
    if image_format not in _SAVE_OPTIONS:
        is_jpeg = image_format in ("jpg", "jpeg")
        reason = "JPEG is lossy, and would turn the palette into thousands of colors. " if is_jpeg else ""
        raise InputError(
            f"The image cannot be written to {os.fspath(path)!r}. {reason}"
            "Use a file name that ends in .png, .webp, .tif, .gif or .bmp."
        )
    return image_format


def render_image(labels: NDArray[np.int16], colors: NDArray[np.uint8], alpha: NDArray[np.uint8] | None) -> Image.Image:
    """Return `colors[labels]` as an RGB or RGBA image without metadata.

    Transparent pixels have the label -1. They get the first color, so that their original color is not disclosed.
    """
    image = Image.fromarray(colors.take(labels, axis=0, mode="clip"))
    if alpha is not None:
        image.putalpha(Image.fromarray(alpha))
    return image


def encode_image(
    labels: NDArray[np.int16], colors: NDArray[np.uint8], alpha: NDArray[np.uint8] | None, image_format: str
) -> bytes:
    """Return a file with exactly these colors and this alpha channel, or raise `InputError` if the format cannot."""
    color_count = len(colors)
    _check_format_limits(image_format, max(labels.shape), color_count, alpha)
    save_options = dict(_SAVE_OPTIONS[image_format])
    if alpha is None and color_count <= _MAX_INDEXED_COLOR_COUNT:
        image = _render_indexed_image(labels, colors)
    elif image_format == "gif":  # Transparent pixels get an additional palette entry.
        image = _render_indexed_image(np.where(labels < 0, color_count, labels), np.vstack([colors, colors[:1]]))
        save_options["transparency"] = color_count
    else:
        image = render_image(labels, colors, alpha)
    if image_format == "png" and labels.size > _FAST_PNG_PIXEL_COUNT:
        save_options["compress_level"] = 2
    buffer = io.BytesIO()
    image.save(buffer, **save_options)
    return buffer.getvalue()


def _render_indexed_image(labels: NDArray[np.int16], colors: NDArray[np.uint8]) -> Image.Image:
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette(colors.tobytes())
    return image


def _check_format_limits(
    image_format: str, side_length: int, color_count: int, alpha: NDArray[np.uint8] | None
) -> None:
    max_side_length = _MAX_SIDE_LENGTHS.get(image_format, 2**31)
    max_gif_color_count = _MAX_INDEXED_COLOR_COUNT - (alpha is not None)
    if side_length > max_side_length:
        limit = f"at most {max_side_length:,} pixels per side, and the image has {side_length:,}"
    elif image_format == "gif" and color_count > max_gif_color_count:
        limit = f"at most {max_gif_color_count} colors for this image, and the palette has {color_count:,}"
    elif image_format == "bmp" and alpha is not None:
        limit = "no transparency, which the image has"
    elif image_format == "gif" and alpha is not None and ((alpha > 0) & (alpha < 255)).any():
        limit = "no partly transparent pixels, which the image has"
    else:
        return
    raise InputError(f"A .{image_format} file supports {limit}. Write a .png file instead.")
