"""One color for each cluster, the same in every view and for every k, for a white background.

The first six colors are Okabe and Ito's. The others come from a farthest-point traversal, in which the distance between
two colors is the smallest over normal vision and three kinds of color blindness. Beyond about a dozen clusters, color
alone is not enough for any viewer, so views also number the centers.
"""

from functools import cache

import numpy as np

from kentroid.core.types import FloatArray

UNASSIGNED_COLOR = "#a6a6a6"  # For rows without a cluster. No cluster color resembles it.
DISTINCT_COLOR_COUNT = 100  # Colors repeat after this many clusters.

_OKABE_ITO_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
# Contrast with white: a small marker must be visible, and must differ from black text.
_MIN_CONTRAST = 1.7
_MAX_CONTRAST = 13
# Oklab chroma: neither gray nor oversaturated.
_MIN_CHROMA = 0.07
_MAX_CHROMA = 0.2
# Most viewers have normal vision, and should see different hues, not only different lightness.
_NORMAL_VISION_DISTANCE_FACTOR = 1.6

# On linear RGB: normal vision, then protanopia, deuteranopia and tritanopia (Machado, Oliveira and Fernandes, 2009).
_VISION_MATRICES = np.array(
    [
        np.eye(3),
        [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]],
        [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.011820, 0.042940, 0.968881]],
        [[1.255528, -0.076749, -0.178779], [-0.078411, 0.930809, 0.147602], [0.004733, 0.691367, 0.303900]],
    ]
)
# Ottosson's Oklab color space, in which Euclidean distance approximates perceived difference.
_RGB_TO_LMS = np.array([[0.412221, 0.536333, 0.051446], [0.211903, 0.680700, 0.107397], [0.088302, 0.281719, 0.629979]])
_LMS_TO_OKLAB = np.array(
    [[0.210454, 0.793618, -0.004072], [1.977998, -2.428592, 0.450594], [0.025904, 0.782772, -0.808676]]
)


def get_cluster_colors(k: int) -> list[str]:
    """Return the colors of clusters 0 to k - 1, as "#rrggbb"."""
    palette = _OKABE_ITO_COLORS if k <= len(_OKABE_ITO_COLORS) else _build_palette()
    return [palette[cluster % DISTINCT_COLOR_COUNT] for cluster in range(k)]


def choose_text_color(background: str) -> str:
    """Return black or white, whichever has the higher contrast with `background`."""
    return "#ffffff" if _compute_contrast_with_white([background])[0] > 21**0.5 else "#000000"


def simulate_color_vision(colors: list[str]) -> FloatArray:
    """Return the Oklab coordinates of `colors` under each of `_VISION_MATRICES`, with shape (4, colors, 3)."""
    perceived = np.clip(_convert_to_linear_rgb(colors) @ _VISION_MATRICES.transpose(0, 2, 1), 0, 1)
    return np.cbrt(perceived @ _RGB_TO_LMS.T) @ _LMS_TO_OKLAB.T


def parse_hex_colors(colors: list[str]) -> FloatArray:
    """Return the red, green and blue of each "#rrggbb", from 0 to 1."""
    return np.array([list(bytes.fromhex(color[1:])) for color in colors]) / 255


def format_hex_color(rgb: FloatArray) -> str:
    """Return "#rrggbb" for red, green and blue from 0 to 1."""
    return "#" + bytes((255 * rgb).round().astype(np.uint8)).hex()


@cache
def _build_palette() -> tuple[str, ...]:
    """Extend the Okabe-Ito colors to `DISTINCT_COLOR_COUNT` colors by farthest-point traversal of an RGB grid."""
    levels = [f"{level:02x}" for level in range(0, 239, 17)]
    fixed_colors = [UNASSIGNED_COLOR, *_OKABE_ITO_COLORS]
    candidates = fixed_colors + [f"#{red}{green}{blue}" for red in levels for green in levels for blue in levels]
    oklab = simulate_color_vision(candidates)
    contrast = _compute_contrast_with_white(candidates)
    chroma = np.hypot(oklab[0, :, 1], oklab[0, :, 2])
    is_usable = (contrast > _MIN_CONTRAST) & (contrast < _MAX_CONTRAST)
    is_usable &= (chroma > _MIN_CHROMA) & (chroma < _MAX_CHROMA)

    min_distances = np.where(is_usable, np.inf, 0)
    selected = []
    for step in range(1 + DISTINCT_COLOR_COUNT):
        index = step if step < len(fixed_colors) else int(np.argmax(min_distances))
        distances = np.linalg.norm(oklab - oklab[:, [index]], axis=2)
        distances[0] /= _NORMAL_VISION_DISTANCE_FACTOR
        min_distances = np.minimum(min_distances, distances.min(axis=0))
        selected.append(candidates[index])
    return tuple(selected[1:])


def _convert_to_linear_rgb(colors: list[str]) -> FloatArray:
    srgb = parse_hex_colors(colors)
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def _compute_contrast_with_white(colors: list[str]) -> FloatArray:
    """Return the WCAG contrast ratio of each color, from 1 to 21."""
    luminance = _convert_to_linear_rgb(colors) @ [0.2126, 0.7152, 0.0722]
    return 1.05 / (luminance + 0.05)
