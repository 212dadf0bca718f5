"""Vectors: the CPU time of `segment`, on an array and on a column of vectors, against `KMeans` with the same k."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl
from generators import make_groups
from timing import compute_geometric_mean, print_header, print_machine, print_row

from kentroid import KMeans, segment

# The row count, the vector length, k and the metric.
CASES = [
    (5000, 384, 10, "euclidean"),
    (20_000, 384, 50, "cosine"),
    (50_000, 768, 20, "euclidean"),
    (100_000, 384, 100, "cosine"),
    (50_000, 384, 256, "euclidean"),
    (100_000, 256, 1000, "euclidean"),
]


def measure_cpu_time(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the shorter time of two calls, as the first may load kernels, and the last result."""
    times = []
    for _ in range(2):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return min(times), result


def compare_case(row_count: int, length: int, k: int, metric: str, seed: int) -> list[float]:
    """Print one row, and return the time of each `segment` call relative to `KMeans`."""
    X = make_groups(row_count, length, k, "f4", seed)
    frame = pl.DataFrame({"id": range(row_count), "vector": X})
    baseline_seconds, model = measure_cpu_time(partial(KMeans(k, metric=metric, random_state=seed).fit, X))
    array_seconds, _ = measure_cpu_time(partial(segment, X, k, metric=metric, seed=seed))
    column_seconds, segmentation = measure_cpu_time(partial(segment, frame, k, metric=metric, seed=seed))
    print_row(
        f"{row_count:,} x {length}, k={k}, {metric}",
        f"{baseline_seconds:.2f}",
        *(f"{seconds:.2f} ({seconds / baseline_seconds:.1f}x)" for seconds in (array_seconds, column_seconds)),
        f"{segmentation.inertia / model.inertia_:.4f}",
    )
    return [array_seconds / baseline_seconds, column_seconds / baseline_seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print_machine()
    print_header("input", "KMeans (s)", "segment, array (s)", "segment, column (s)", "relative inertia")
    ratios = [ratio for case in CASES for ratio in compare_case(*case, arguments.seed)]
    print(f"\nAt most {max(ratios):.1f}x the time of KMeans, {compute_geometric_mean(ratios):.1f}x in geometric mean.")


if __name__ == "__main__":
    main()
