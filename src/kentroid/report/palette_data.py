"""The values that the figure and the HTML page of a color palette show."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kentroid.core.types import FloatArray

_MAX_PREVIEW_SIDE = 900


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class PaletteData:
    """An image, its palette, and the fraction of its pixels that each color represents."""

    title: str
    caption: str
    warnings: list[str]
    pixels: NDArray[np.uint8]  # (height, width, 3 or 4)
    labels: NDArray[np.int16]  # (height, width); -1 for a transparent pixel
    colors: NDArray[np.uint8]  # (k, 3)
    hex_codes: list[str]
    fractions: FloatArray
    percentages: list[str]  # The formatted `fractions`.

    def build_previews(self) -> dict[str, NDArray[np.uint8]]:
        """Return the original and the recolored image by title, with at most `_MAX_PREVIEW_SIDE` pixels per side.

        Pixels are subsampled, because interpolation would produce colors that are not in the palette.
        """
        stride = math.ceil(max(self.labels.shape) / _MAX_PREVIEW_SIDE)
        labels = self.labels[::stride, ::stride]
        original = self.pixels[::stride, ::stride].copy()
        recolored = original.copy()
        recolored[..., :3] = self.colors[labels]
        # The RGB values of transparent pixels are invisible in the image, and must not be disclosed.
        original[labels < 0] = 0
        recolored[labels < 0] = 0
        return {"Original": original, "Recolored": recolored}
