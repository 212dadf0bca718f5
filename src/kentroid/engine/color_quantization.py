"""k-means on the colors of an image.

Each distinct color is one row, weighted by its pixel count. This has the same optimum as clustering the pixels.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.backends.cpu.thread_pool import ThreadPool
from kentroid.core.settings import FitSettings
from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.engine.fit import fit_centers
from kentroid.kernels.color_histogram import COLOR_CODE_COUNT, count_colors, label_pixels

ByteArray = NDArray[np.uint8]

_PIXELS_PER_CALL = 1 << 22  # Python handles Ctrl-C only between kernel calls.
_GRAY_CODE_STEP = 0x010101  # The 0xRRGGBB code of every gray is a multiple of this.


class ColorHistogram:
    """The distinct colors of RGB or RGBA `pixels` of shape (height, width, channels).

    Attributes
    ----------
    colors : ndarray of shape (m, 3)
        The colors in lexicographic order.
    weights : ndarray of shape (m,)
        The number of pixels of each color, each weighted by its opacity.
    """

    def __init__(self, pixels: ByteArray) -> None:
        self._image_shape = pixels.shape[:2]
        self._pixels = np.ascontiguousarray(pixels).reshape(-1, pixels.shape[2])
        self._pixels.flags.writeable = False
        pixel_count, channel_count = self._pixels.shape
        max_opacity = 255 if channel_count == 4 else 1
        histogram: IntArray = np.zeros(COLOR_CODE_COUNT, np.int32 if max_opacity * pixel_count < 2**31 else np.int64)
        codes = np.empty(min(pixel_count, COLOR_CODE_COUNT) + 1, np.int32)
        code_count = 0
        for start in range(0, pixel_count, _PIXELS_PER_CALL):
            stop = min(start + _PIXELS_PER_CALL, pixel_count)
            code_count = count_colors(self._pixels, start, stop, histogram, codes, code_count)
        self._codes = np.sort(codes[:code_count])
        self.weights: FloatArray = histogram[self._codes] / max_opacity
        self.colors: ByteArray = self._codes.astype(">i4").view(np.uint8).reshape(-1, 4)[:, 1:]

    def fit_palette(self, settings: FitSettings, random_state: Any) -> ByteArray:
        """Return `settings.n_clusters` colors, or all if there are no more. Each is the nearest to some pixel."""
        k = settings.n_clusters
        if len(self.colors) <= k:
            return self.colors
        is_grayscale = bool((self._codes % _GRAY_CODE_STEP == 0).all())  # A single feature is solved exactly.
        with CpuDataset(self.colors[:, :1] if is_grayscale else self.colors, self.weights) as dataset:
            centers = fit_centers(dataset, settings, random_state).centers
            # Rounding can merge two centers or leave one without pixels. Those are replaced by the farthest colors.
            while True:
                centers = np.unique(centers.round(), axis=0)
                centers = centers[dataset.compute_cluster_statistics(centers).counts > 0]
                if len(centers) == k:
                    return np.broadcast_to(centers, (k, 3)).astype(np.uint8)
                centers = np.vstack([centers, dataset.find_farthest_rows(centers, k - len(centers)).points])

    def assign_colors(self, palette: ByteArray) -> tuple[Labels, float]:
        """Return the index of each color's nearest `palette` entry, and the total squared error of all pixels.

        Ties are broken by color value, so the result does not depend on the order of `palette`.
        """
        order = np.lexsort(palette.T[::-1]).astype(np.int32)
        centers = palette[order].astype(np.float64)
        with CpuDataset(self.colors, self.weights) as dataset:
            labels = dataset.assign_labels(centers)
            return order[labels], float(dataset.compute_squared_distances(centers, labels) @ self.weights)

    def expand_labels(self, color_labels: Labels) -> NDArray[np.int16]:
        """Return the label of each pixel's color, with shape (height, width). Transparent pixels get -1."""
        labels_by_code = np.empty(COLOR_CODE_COUNT, np.int16)
        labels_by_code[self._codes] = color_labels
        pixel_labels = np.empty(self._image_shape, np.int16)

        def label_range(start: int, stop: int) -> None:
            label_pixels(self._pixels, start, stop, labels_by_code, pixel_labels)

        with ThreadPool() as thread_pool:
            thread_pool.map_ranges(label_range, pixel_labels.size, estimated_seconds=pixel_labels.size * 2e-9)
        return pixel_labels
