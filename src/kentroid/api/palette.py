"""`palette()`: color quantization of an image by k-means."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.figure import Figure
lazy from PIL.Image import Image

from kentroid.core.errors import InputError
from kentroid.core.formatting import escape_text, format_count, format_list, format_table
from kentroid.core.messages import Parameter
from kentroid.core.sampling import create_rng
from kentroid.core.settings import FitSettings, check_integer
from kentroid.core.types import FloatArray, Labels, PathLike
from kentroid.engine.color_quantization import ByteArray, ColorHistogram
from kentroid.io.image import DecodedImage, read_image
from kentroid.io.image_output import encode_image, get_image_format, render_image
from kentroid.report.views import get_output_format
from kentroid.runtime.atomic_write import atomic_write, check_writable
from kentroid.runtime.blas import limit_blas_threads
from kentroid.segmentation.saved_file import MAX_PALETTE_SIZE
lazy from kentroid.api.palette_file import PaletteSchema, serialize_palette, validate_palette
lazy from kentroid.report.html import render_palette
lazy from kentroid.report.palette_data import PaletteData
lazy from kentroid.report.plots.palette import plot_palette

# An image has drifted if its error exceeds both this multiple of the training error and this many of 255 steps.
_DRIFT_ERROR_RATIO = 2
_MIN_DRIFT_ERROR = 5.0


@limit_blas_threads()
def palette(image: Any, k: int = 8, *, search: str = "auto", seed: Any = 0) -> RecoloredImage:
    """Find the `k` colors that represent an image with the least squared error in sRGB.

    Parameters
    ----------
    image : path, PIL.Image.Image or array-like
        An image file, "-" for standard input, a Pillow image, or an array of shape (height, width) or
        (height, width, channels).
    k : int, default 8
        The number of colors, at most 4,096.
    search : {"auto", "none", "thorough"}, default "auto"
        The budget of the local search, as for `KMeans`.
    seed : int, default 0
        The random seed.

    Returns
    -------
    RecoloredImage
        The colors, most frequent first, and the image in those colors.

    Examples
    --------
    >>> import numpy as np
    >>> from kentroid import palette
    >>> pixels = np.array([[[200, 0, 0], [202, 0, 0], [204, 0, 0], [0, 0, 255]]], np.uint8)
    >>> result = palette(pixels, k=2)
    >>> result.names
    ['#ca0000', '#0000ff']
    >>> result.labels.tolist()
    [[0, 0, 0, 1]]
    """
    check_integer("k", k)
    if k > MAX_PALETTE_SIZE:
        raise InputError(
            t"A palette has at most {MAX_PALETTE_SIZE:,} colors, not {k:,}. Use a smaller {Parameter('k')}."
        )
    settings = FitSettings(k, search=search)
    rng = create_rng(seed)
    source, histogram = _read_histogram(image)
    colors = histogram.fit_palette(settings, rng)
    labels, inertia = histogram.assign_colors(colors)
    order = np.argsort(-np.bincount(labels, histogram.weights), kind="stable")
    return _recolor_image(
        source,
        histogram,
        Palette(colours=colors[order], error=_compute_rms_error(histogram, inertia)),
        labels=np.argsort(order).astype(np.int32)[labels],
        inertia=inertia,
        warnings=[f"{source.name} has only {format_count(len(colors), 'color')}."] if len(colors) < k else [],
        drift=[],
    )


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class Palette:
    """A list of colors that can be applied to other images.

    Attributes
    ----------
    colours : ndarray of shape (k, 3)
        The sRGB colors, as uint8.
    names : list of str
        The colors as CSS codes, such as "#1a2b3c".
    error : float
        The root mean square error on the training image.
    """

    colours: ByteArray
    error: float

    @property
    def names(self) -> list[str]:
        return [f"#{color.tobytes().hex()}" for color in self.colours]

    def __repr__(self) -> str:
        return f"<kentroid palette of {format_count(len(self.colours), 'color')}: {format_list(self.names, 8)}>"

    def predict(self, image: Any) -> RecoloredImage:
        """Replace each pixel of an image with the nearest of these colors, which keep their order.

        Parameters
        ----------
        image : path, PIL.Image.Image or array-like
            The image, as for `palette`.

        Returns
        -------
        RecoloredImage
            Its `drift` has a message if the error is much larger than on the training image.
        """
        source, histogram = _read_histogram(image)
        labels, inertia = histogram.assign_colors(self.colours)
        error = _compute_rms_error(histogram, inertia)
        drift = []
        if error > max(_DRIFT_ERROR_RATIO * self.error, _MIN_DRIFT_ERROR):
            drift.append(
                f"The palette fits this image poorly: its error is {error:.1f}, against {self.error:.1f} in training."
            )
        return _recolor_image(source, histogram, self, labels=labels, inertia=inertia, warnings=[], drift=drift)

    def serialize(self) -> bytes:
        """Return the content of a palette file."""
        return serialize_palette(PaletteSchema(colours=self.names, error=self.error))

    @classmethod
    def deserialize(cls, content: dict[str, Any], file_name: str) -> Self:
        """Validate the parsed content of a palette file and convert it."""
        schema = validate_palette(content, file_name)
        colors = [list(bytes.fromhex(code.removeprefix("#"))) for code in schema.colours]
        return cls(colours=np.array(colors, np.uint8), error=schema.error)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RecoloredImage:
    """An image in the colors of a palette. Each pixel is weighted by its opacity.

    Attributes
    ----------
    colours : ndarray of shape (k, 3)
        The sRGB colors, as uint8.
    names : list of str
        The colors as CSS codes, such as "#1a2b3c".
    shares : ndarray of shape (k,)
        Each color's fraction of the pixels.
    labels : ndarray of shape (height, width)
        The index of each pixel's color, or -1 for a fully transparent pixel.
    image : PIL.Image.Image
        The recolored image: RGB, or RGBA if the original has transparency.
    inertia : float
        The sum of squared distances from the pixels to their colors.
    error : float
        The root mean square of those distances, where a channel ranges from 0 to 255.
    distinct_color_count : int
        The number of colors in the original.
    warnings : list of str
        Notes on how the image was read, and on having fewer than `k` colors.
    drift : list of str
        After `predict`, a message if the palette fits the image poorly.
    palette : Palette
        The colors alone, which `save` writes.
    """

    palette: Palette
    shares: FloatArray
    labels: NDArray[np.int16]
    inertia: float
    error: float
    distinct_color_count: int
    warnings: list[str]
    drift: list[str]
    source: DecodedImage

    @property
    def colours(self) -> ByteArray:
        return self.palette.colours

    @property
    def names(self) -> list[str]:
        return self.palette.names

    @cached_property
    def image(self) -> Image:
        return render_image(self.labels, self.colours, self.source.alpha)

    def predict(self, image: Any) -> RecoloredImage:
        """Apply these colors to another image.

        Parameters
        ----------
        image : path, PIL.Image.Image or array-like
            The image, as for `palette`.

        Returns
        -------
        RecoloredImage
            See `Palette.predict`.
        """
        return self.palette.predict(image)

    def write(self, path: PathLike) -> None:
        """Write the recolored image.

        Parameters
        ----------
        path : str or path-like
            The output file, which must end in .png, .webp, .tif, .gif or .bmp.
        """
        self._write_file(path, self.encode_image(get_image_format(path)))

    def save(self, path: PathLike) -> None:
        """Write the palette as JSON, for `load` and `kentroid predict`.

        Parameters
        ----------
        path : str or path-like
            The output file.
        """
        self._write_file(path, self.palette.serialize())

    def report(self, path: PathLike) -> None:
        """Write a self-contained HTML page with the colors and both images.

        Parameters
        ----------
        path : str or path-like
            The output file, which must end in .html or .htm.
        """
        get_output_format("report", path)
        self._write_file(path, self.render_html().encode())

    def plot(self, view: str | None = None) -> Figure:
        """Plot the colors with their shares, and the original and recolored images.

        Parameters
        ----------
        view : {"colours"}, optional
            Plot only the colors.

        Returns
        -------
        matplotlib.figure.Figure
            A new figure.
        """
        return plot_palette(self._build_palette_data(), view)

    def encode_image(self, image_format: str = "png") -> bytes:
        """Return the content that `write` writes, in `image_format`."""
        return encode_image(self.labels, self.colours, self.source.alpha, image_format)

    def render_html(self, *, full_page: bool = True) -> str:
        """Return the page that `report` writes, or without `full_page`, a fragment for a notebook."""
        return render_palette(self._build_palette_data(), full_page=full_page)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `kentroid palette --json` prints."""
        height, width = self.labels.shape
        transparent_count, *sizes = np.bincount(self.labels.ravel() + 1, minlength=len(self.colours) + 1).tolist()
        colors = zip(self.names, self.colours.tolist(), self.shares.tolist(), sizes, strict=True)
        return {
            "width": width,
            "height": height,
            "rows": width * height,
            "transparent": transparent_count,
            "distinct": self.distinct_color_count,
            "k": len(self.colours),
            "inertia": self.inertia,
            "error": self.error,
            "colours": [
                {"id": index, "hex": code, "rgb": rgb, "share": share, "size": size}
                for index, (code, rgb, share, size) in enumerate(colors)
            ],
            "warnings": self.warnings,
            "drift": self.drift,
        }

    def format_summary(self, *, use_color: bool = False) -> str:
        """Return the printed text. `use_color` appends a swatch to each line, as ANSI escape codes."""
        colors = self.colours.tolist()
        rows: list[list[object]] = [["#", "color", "red", "green", "blue", "share"]]
        for index, (code, percentage) in enumerate(zip(self.names, self._format_percentages(), strict=True)):
            rows.append([index, code, *colors[index], percentage])
        header, *color_lines = format_table(rows, left_aligned={1})
        if use_color:
            color_lines = [
                f"{line}  \x1b[48;2;{red};{green};{blue}m      \x1b[0m"
                for line, (red, green, blue) in zip(color_lines, colors, strict=True)
            ]
        lines = [self._format_title(), self._format_caption(), "", header, *color_lines]
        if messages := self.warnings + self.drift:
            lines += ["", *map(escape_text, messages)]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.format_summary()

    def _repr_html_(self) -> str:
        return self.render_html(full_page=False)

    def _format_title(self) -> str:
        return f"{escape_text(self.source.name)} in {format_count(len(self.colours), 'color')}"

    def _format_caption(self) -> str:
        height, width = self.labels.shape
        alpha = self.source.alpha
        transparent_count = 0 if alpha is None else self.labels.size - np.count_nonzero(alpha)
        transparency = f" ({transparent_count:,} transparent)" if transparent_count else ""
        return (
            f"{width:,} x {height:,} pixels{transparency} had {format_count(self.distinct_color_count, 'color')}. "
            f"The root mean square error is {self.error:.1f}, in 8-bit RGB steps."
        )

    def _format_percentages(self) -> list[str]:
        return ["<0.1%" if 0 < share < 0.0005 else f"{share:.1%}" for share in self.shares]

    def _build_palette_data(self) -> PaletteData:
        return PaletteData(
            title=self._format_title(),
            caption=self._format_caption(),
            warnings=self.warnings + self.drift,
            pixels=self.source.pixels,
            labels=self.labels,
            colors=self.colours,
            hex_codes=self.names,
            fractions=self.shares,
            percentages=self._format_percentages(),
        )

    def _write_file(self, path: PathLike, content: bytes) -> None:
        check_writable(path, [] if self.source.path is None else [self.source.path])
        with atomic_write(path) as file:
            file.write(content)


def _read_histogram(image: Any) -> tuple[DecodedImage, ColorHistogram]:
    source = read_image(image)
    histogram = ColorHistogram(source.pixels)
    if not len(histogram.colors):
        raise InputError(f"{source.name} is fully transparent, so it has no colors. Use an image with visible pixels.")
    return source, histogram


def _compute_rms_error(histogram: ColorHistogram, inertia: float) -> float:
    return math.sqrt(inertia / histogram.weights.sum())


def _recolor_image(
    source: DecodedImage,
    histogram: ColorHistogram,
    color_palette: Palette,
    *,
    labels: Labels,
    inertia: float,
    warnings: list[str],
    drift: list[str],
) -> RecoloredImage:
    """`labels` has the palette index of each distinct color in `histogram`."""
    return RecoloredImage(
        palette=color_palette,
        shares=np.bincount(labels, histogram.weights, len(color_palette.colours)) / histogram.weights.sum(),
        labels=histogram.expand_labels(labels),
        inertia=inertia,
        error=_compute_rms_error(histogram, inertia),
        distinct_color_count=len(labels),
        warnings=source.notes + warnings,
        drift=drift,
        source=source,
    )
