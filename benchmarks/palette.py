"""Palettes of a 12-megapixel photo: time and error against scikit-learn, in Python and as a command."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from sklearn import cluster
from timing import format_milliseconds, format_speedups, measure_best_time, print_header, print_machine, print_row

from kentroid import palette

SIZE = (4000, 3000)
SCRIPT = """
import sys, numpy as np
from PIL import Image
from sklearn.cluster import KMeans
pixels = np.asarray(Image.open(sys.argv[1]))
model = KMeans(int(sys.argv[2]), random_state=0).fit(pixels.reshape(-1, 3).astype(np.float32))
image = Image.fromarray(model.labels_.astype(np.uint8).reshape(pixels.shape[:2]))
image.putpalette(model.cluster_centers_.round().astype(np.uint8).tobytes())
image.save(sys.argv[3])
"""


def load_photo(path: Path) -> Any:
    """Return the photo at `SIZE`. An upscaled one gets sensor noise, for a realistic count of distinct colors."""
    photo = Image.open(path).convert("RGB")
    pixels = np.asarray(ImageOps.fit(photo, SIZE, Image.Resampling.LANCZOS))
    if photo.width * photo.height >= pixels.size // 3:
        return pixels
    return (
        (pixels + 3 * np.random.default_rng(0).standard_normal(pixels.shape, np.float32))
        .round()
        .clip(0, 255)
        .astype(np.uint8)
    )


def compute_squared_error(pixels: Any, colors: Any, labels: Any) -> float:
    return sum(
        float(((pixel_row - colors[row_labels]) ** 2).sum())
        for pixel_row, row_labels in zip(pixels, labels, strict=True)
    )


def benchmark_calls(photos: dict[str, Any], color_counts: list[int], seed: int) -> None:
    """Time array in, labels out. scikit-learn gets float32, and its centers are rounded too."""
    print_header("photo", "colors", "k", "ms", "scikit-learn ms", "speedup", "squared error against it")
    speedups = []
    for name, pixels in photos.items():
        X = pixels.reshape(-1, 3).astype(np.float32)
        palette(pixels, 2)  # Warm-up, which compiles the kernels.
        for k in color_counts:
            seconds, result = measure_best_time(partial(palette, pixels, k, seed=seed), 0.5)
            peer_seconds, peer = measure_best_time(partial(cluster.KMeans(k, random_state=seed).fit, X), 0.5)
            peer_error = compute_squared_error(
                pixels, peer.cluster_centers_.astype(float).round(), peer.labels_.reshape(pixels.shape[:2])
            )
            excess = compute_squared_error(pixels, result.colours.astype(float), result.labels) / peer_error - 1
            speedups.append(peer_seconds / seconds)
            times = format_milliseconds(seconds), format_milliseconds(peer_seconds)
            print_row(name, f"{result.distinct_color_count:,}", k, *times, f"{speedups[-1]:.0f}x", f"{excess:+.2%}")
    print(f"\nSpeedup: {format_speedups(speedups)}.")


def benchmark_commands(photos: dict[str, Any], color_counts: list[int]) -> None:
    """Time JPEG in, PNG out, including interpreter startup."""
    print_header("photo", "k", "command ms", "scikit-learn script ms", "speedup")
    with tempfile.TemporaryDirectory() as directory:
        run = partial(subprocess.run, check=True, capture_output=True, cwd=directory)
        for name, pixels in photos.items():
            Image.fromarray(pixels).save(Path(directory, "in.jpg"), quality=95)
            for k in map(str, color_counts):
                kentroid_command = [sys.executable, "-m", "kentroid", "palette", "in.jpg", "-k", k, "-o", "out.png"]
                peer_command = [sys.executable, "-c", SCRIPT, "in.jpg", k, "out.png"]
                times = [measure_best_time(partial(run, command), 2)[0] for command in (kentroid_command, peer_command)]
                print_row(name, k, *map(format_milliseconds, times), f"{times[1] / times[0]:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("-k", type=int, nargs="+", default=[4, 8, 16, 64])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--parts", nargs="+", default=["python", "command"])
    options = parser.parse_args()
    print_machine()
    photos = {path.stem: load_photo(path) for path in options.photos}
    if "python" in options.parts:
        benchmark_calls(photos, options.k, options.seed)
    if "command" in options.parts:
        benchmark_commands(photos, options.k)


if __name__ == "__main__":
    main()
