"""The default fit's inertia and time: against published optima and bkmeans, and scikit-learn on large inputs."""

import argparse
import csv
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from bkmeans import BKMeans
from inputs import list_inputs
from lloyd import compute_inertia
from sklearn import cluster
from timing import format_milliseconds, format_speedups, print_header, print_machine, print_row

from kentroid import KMeans

ROUNDING_TOLERANCE = 2e-5  # Published values are rounded.
METHODS = {
    "scikit-learn": cluster.KMeans,
    "bkmeans": BKMeans,
    '`search="none"`': partial(KMeans, search="none"),
    '`search="auto"`': KMeans,
    '`search="thorough"`': partial(KMeans, search="thorough"),
}


def run_fits(create_estimator: Callable[..., Any], X: Any, k: int, seed_count: int) -> Any:
    """Return one row of inertia and seconds per seed."""
    results = []
    for seed in range(seed_count):
        start = time.perf_counter()
        centers = create_estimator(n_clusters=k, random_state=seed).fit(X).cluster_centers_
        results.append((time.perf_counter() - start, centers))
    return np.array([(compute_inertia(X, centers), seconds) for seconds, centers in results])


def benchmark_published_optima(directory: Path) -> None:
    with (directory / "best_known.csv").open() as file:
        cases = [
            (np.load(directory / f"{row['name']}.npy"), int(row["k"]), float(row["value"]))
            for row in csv.DictReader(file)
        ]
    for X, k, _ in cases:
        KMeans(k).fit(X)  # Warm-up, which compiles the kernels.
    print_header("cases", "method", "optimum reached", "mean excess", "ms per fit")
    for name, is_small in (("small", True), ("larger", False)):
        selected_cases = [case for case in cases if (len(case[0]) < 1000 and case[1] <= 10) == is_small]
        for method, create_estimator in METHODS.items():
            runs = np.vstack(
                [
                    run_fits(create_estimator, X, k, 5 if is_small else 2) / [best_inertia, 1]
                    for X, k, best_inertia in selected_cases
                ]
            )
            excess = runs[:, 0] - 1
            cells = (
                f"{(excess < ROUNDING_TOLERANCE).mean():.0%}",
                f"{excess.mean():.3%}",
                format_milliseconds(runs[:, 1].mean()),
            )
            print_row(f"{len(selected_cases)} {name}", method, *cells)


def benchmark_large_inputs(data_directory: Path | None, seed: int) -> None:
    print_header(
        "input", "ms", "scikit-learn ms", "speedup", "inertia against its best of three: median", "worst of three"
    )
    speedups = []
    for case in list_inputs(data_directory, seed):
        X = case.load()
        if X.shape[0] < 50_000:
            continue
        KMeans(case.k, max_iter=1).fit(X[:20_000])  # Warm-up, which compiles the kernels.
        kentroid_runs, peer_runs = (
            run_fits(create_estimator, X, case.k, 3) for create_estimator in (KMeans, cluster.KMeans)
        )
        times, excess = (
            np.median([kentroid_runs[:, 1], peer_runs[:, 1]], axis=1),
            kentroid_runs[:, 0] / peer_runs[:, 0].min() - 1,
        )
        speedups.append(times[1] / times[0])
        print_row(
            case.describe(X),
            *map(format_milliseconds, times),
            f"{speedups[-1]:.1f}x",
            f"{np.median(excess):+.2%}",
            f"{excess.max():+.2%}",
        )
    print(f"\nSpeedup: {format_speedups(speedups)}.")


def benchmark_one_feature() -> None:
    X = np.random.default_rng(0).lognormal(size=(1_000_000, 1))
    KMeans(2).fit(X[:100])
    print_header("k", "ms for a million values")
    for k in (2, 10, 100, 1000):
        print_row(k, format_milliseconds(run_fits(KMeans, X, k, 1)[0, 1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="directory with the real inputs and the published optima")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--parts", nargs="+", default=["published", "large", "one-column"])
    options = parser.parse_args()
    print_machine()
    if options.data and "published" in options.parts:
        benchmark_published_optima(options.data / "optima")
    if "large" in options.parts:
        benchmark_large_inputs(options.data, options.seed)
    if "one-column" in options.parts:
        benchmark_one_feature()


if __name__ == "__main__":
    main()
