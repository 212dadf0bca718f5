"""Decoding of images to 8-bit sRGB pixels in display orientation."""

import io
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
lazy from PIL import ImageCms

from kentroid.core.errors import InputError
from kentroid.io.byte_stream import get_standard_input, parse_input_path
from kentroid.io.errors import create_corrupt_file_error, create_read_error

MAX_PIXELS = 250_000_000

_GRAYSCALE_MODES = ("1", "L", "LA", "La")
_PIXEL_LIMIT_LOCK = threading.Lock()


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class DecodedImage:
    """An image in 8-bit sRGB.

    Attributes
    ----------
    name : str
        The name of the image in messages.
    pixels : ndarray of shape (height, width, 3) or (height, width, 4)
        RGB values, or RGBA values if any pixel is not opaque.
    notes : list of str
        What the decoder skipped or converted.
    path : Path or None
        The file that was read, which no output may overwrite.
    """

    name: str
    pixels: NDArray[np.uint8]
    notes: list[str]
    path: Path | None = None

    @property
    def alpha(self) -> NDArray[np.uint8] | None:
        """The alpha channel, or None if the image is opaque."""
        return self.pixels[..., 3] if self.pixels.shape[2] == 4 else None


def read_image(source: Any) -> DecodedImage:
    """Decode a path, "-" for standard input, a Pillow image or an array."""
    if isinstance(source, Image.Image):
        name = "The image"
        with _guard_decoding(name):
            pixels, notes = _decode_image(source, name, is_owned=False)
        return DecodedImage(name=name, pixels=pixels, notes=notes)
    if not isinstance(source, str | os.PathLike):
        name = "The array"
        return DecodedImage(name=name, pixels=_convert_array(np.asarray(source), name), notes=[])

    path = parse_input_path(source)
    name = "Standard input" if path is None else path.name
    try:
        file = io.BytesIO(get_standard_input().read()) if path is None else path.open("rb")
    except OSError as error:
        raise create_read_error(path or name, error) from error
    with file, _guard_decoding(name):
        pixels, notes = _decode_image(Image.open(file), name, is_owned=True)
    return DecodedImage(name=name, pixels=pixels, notes=notes, path=path and path.absolute())


@contextmanager
def _override_pixel_limit() -> Iterator[None]:
    """Apply `MAX_PIXELS` in place of Pillow's limit, and restore that on exit.

    Pillow's default rejects the photos of some phones. Its decoders read the limit from a module attribute, and have no
    parameter for it.
    """
    with _PIXEL_LIMIT_LOCK:
        previous_limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = previous_limit


@contextmanager
def _guard_decoding(name: str) -> Iterator[None]:
    """Enforce `MAX_PIXELS`, and raise `InputError` in place of Pillow's errors."""
    with _override_pixel_limit(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # Warnings about corrupt metadata.
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        try:
            yield
        except InputError, MemoryError:
            raise
        except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
            pixel_count = int(str(error).partition("(")[2].split()[0])  # "Image size (N pixels) exceeds ..."
            raise _create_size_error(name, pixel_count) from error
        except UnidentifiedImageError as error:
            raise _create_format_error(name) from error
        except Exception as error:  # Each decoder raises its own exception types.
            raise create_corrupt_file_error(name, "an image", error) from error


def _create_format_error(name: str) -> InputError:
    return InputError(
        f"{name} is not an image in a supported format. Save it as PNG, JPEG, WebP, AVIF, TIFF, GIF or BMP."
    )


def _create_size_error(name: str, pixel_count: int) -> InputError:
    return InputError(f"{name} has {pixel_count:,} pixels, and the limit is {MAX_PIXELS:,}. Downscale it first.")


def _decode_image(image: Image.Image, name: str, *, is_owned: bool) -> tuple[NDArray[np.uint8], list[str]]:
    """Return the pixels and notes. `is_owned` means that `image` is not the caller's, and can be modified in place."""
    if image.format == "EPS":  # PostScript is a program, which Pillow would run with Ghostscript.
        raise _create_format_error(name)
    if image.width * image.height > MAX_PIXELS:
        raise _create_size_error(name, image.width * image.height)
    notes = []
    if is_owned:
        # The other frames of a phone's JPEG (MPO) are previews and depth maps, and those of a PSD file are layers.
        if image.format not in ("MPO", "PSD") and getattr(image, "is_animated", False):
            notes.append(f"{name} has several frames, and only the first was used.")
        ImageOps.exif_transpose(image, in_place=True)
    else:
        image = ImageOps.exif_transpose(image)
    icc_profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):
        image = _reduce_bit_depth(image, name)

    is_grayscale = image.mode in _GRAYSCALE_MODES
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if is_grayscale else "RGBA")
        alpha = image.getchannel("A")
    if icc_profile and image.mode != "LAB":
        color_mode = "CMYK" if image.mode == "CMYK" else "RGB"
        image = _convert_to_srgb(image, "L" if is_grayscale else color_mode, icc_profile, notes)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is not None:
        image.putalpha(alpha)
    return _convert_array(np.asarray(image), name), notes


def _reduce_bit_depth(image: Image.Image, name: str) -> Image.Image:
    """Rescale a 16-bit, 32-bit or floating-point grayscale image to 8 bits. `Image.convert` would clip it at 255."""
    intensities = np.asarray(image)
    transparent_value = image.info.get("transparency")
    rescaled_image = Image.fromarray(_rescale_to_uint8(intensities, name))
    if transparent_value is not None:
        rescaled_image.putalpha(Image.fromarray(intensities != transparent_value))
    return rescaled_image


def _convert_to_srgb(image: Image.Image, mode: str, icc_profile: bytes, notes: list[str]) -> Image.Image:
    """Convert `image` from `icc_profile`, whose color space is `mode`, and append what was done to `notes`."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(icc_profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        notes.append("The image's color profile is unusable, so its colors were interpreted as sRGB.")
        return image
    # Variants of the sRGB profile differ by rounding, which must not change the exact colors of a logo.
    color_grid = (np.indices((18, 18, 18)).T.reshape(1, -1, 3) * 15).astype(np.uint8)
    probe = Image.fromarray(color_grid).convert(mode)
    if abs(np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))).max() <= 1:
        return image
    notes.append("Colors were converted from the image's ICC profile to sRGB.")
    return transform.apply(image if image.mode == mode else image.convert(mode))


def _convert_array(array: NDArray[Any], name: str) -> NDArray[np.uint8]:
    """Return contiguous RGB pixels, or RGBA pixels if any is not opaque."""
    if array.ndim not in (2, 3) or not array.size or array.shape[2:] > (4,):
        raise InputError(
            f"{name} has shape {array.shape}. An image has shape (height, width), or (height, width, channels) with "
            "gray, gray and alpha, RGB or RGBA channels."
        )
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise _create_size_error(name, array.shape[0] * array.shape[1])
    pixels = np.atleast_3d(_rescale_to_uint8(array, name))
    if pixels.shape[2] in (2, 4) and pixels[..., -1].min() == 255:
        pixels = pixels[..., :-1]
    if pixels.shape[2] == 1:
        pixels = pixels[..., [0, 0, 0]]
    elif pixels.shape[2] == 2:
        pixels = pixels[..., [0, 0, 0, 1]]
    return np.ascontiguousarray(pixels)


def _rescale_to_uint8(array: NDArray[Any], name: str) -> NDArray[np.uint8]:
    """Map white to 255. White is inferred as 1 or 255 for floats and booleans, and as 255 or 65,535 for integers."""
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind not in "biuf":
        raise InputError(f"An image is a path, a Pillow image or an array of numbers, not an array of {array.dtype}.")
    min_value = float(array.min())
    max_value = float(array.max())
    if array.dtype.kind in "bf":
        white_level = 1 if max_value < 2 else 255
        tolerance = 0.1  # Resampling overshoots the range.
    else:
        is_uint16 = array.dtype.kind == "u" and array.dtype.itemsize == 2
        white_level = 65_535 if max_value > 255 or is_uint16 else 255
        tolerance = 0
    if not -tolerance * white_level <= min_value <= max_value <= (1 + tolerance) * white_level:
        raise InputError(f"{name} has values from {min_value:g} to {max_value:g}. Scale them to [0, 1] or [0, 255].")
    return (array * np.float32(255 / white_level)).round().clip(0, 255).astype(np.uint8)
