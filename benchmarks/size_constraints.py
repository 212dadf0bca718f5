"""Size constraints: time and inertia against k-means-constrained, and the time on inputs that are too large for it."""

import argparse
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from generators import make_groups, make_noise, make_topics
from timing import format_milliseconds, format_speedups, measure_best_time, print_header, print_machine, print_row

from kentroid import KMeans

Case = tuple[str, Any, int, float]  # A name, X, k, and the allowed relative deviation from equal sizes.


def make_skewed(row_count: int, feature_count: int, sigma: float, seed: int) -> Any:
    return np.random.default_rng(seed).lognormal(0, sigma, (row_count, feature_count))


def generate_comparison_cases(data_directory: Path | None, seed: int) -> Iterator[Case]:
    yield "groups", make_groups(300, 2, 6, "f8", seed), 4, 0
    yield "teams", make_noise(400, 5, 0, "f8", seed), 80, 0
    yield "skewed", make_skewed(5000, 3, 1, seed), 10, 0.1
    yield "groups", make_groups(3000, 50, 16, "f8", seed), 12, 0.3
    if data_directory:
        yield "iris", np.load(data_directory / "optima/iris.npy"), 3, 0
        yield "cities", np.load(data_directory / "optima/gr202.npy"), 8, 0.1
        yield "pen digits", np.load(data_directory / "optima/pendigit.npy").astype("f8"), 10, 0.05
    yield "noise", make_noise(10_000, 2, 0, "f8", seed), 20, 0


def generate_large_cases(seed: int) -> Iterator[Case]:
    yield "noise", make_noise(100_000, 2, 0, "f8", seed), 50, 0
    yield "groups", make_groups(100_000, 32, 60, "f4", seed), 50, 0.1
    yield "skewed", make_skewed(100_000, 3, 1, seed), 50, 0
    yield "very skewed", make_skewed(100_000, 2, 2, seed), 50, 0
    yield "sparse", make_topics(100_000, 30_000, 50, "f8", seed), 50, 0
    yield "teams", make_noise(10_000, 5, 0, "f8", seed), 2500, 0
    yield "skewed", make_skewed(100_000, 2, 1, seed), 1000, 0
    yield "skewed", make_skewed(1_000_000, 2, 1, seed), 20, 0


def compute_size_parameters(X: Any, k: int, size_tolerance: float) -> dict[str, int]:
    equal_size = X.shape[0] / k
    return {
        "n_clusters": k,
        "size_min": int(equal_size * (1 - size_tolerance)),
        "size_max": math.ceil(equal_size * (1 + size_tolerance)),
    }


def describe_case(name: str, X: Any, k: int, size_tolerance: float) -> str:
    return f"{name} {X.shape[0]:,} x {X.shape[1]:,}, k={k:,}, " + (
        f"sizes within {size_tolerance:.0%}" if size_tolerance else "equal"
    )


def compute_inertia(X: Any, labels: Any) -> float:
    """Return the inertia about the cluster means, so that both libraries are scored alike."""
    return sum(((X[labels == label] - X[labels == label].mean(axis=0)) ** 2).sum() for label in np.unique(labels))


def measure_fit(estimator_class: Callable[..., Any], X: Any, parameters: dict[str, Any]) -> tuple[float, float]:
    """Return the seconds and the inertia of a fit."""
    seconds, model = measure_best_time(partial(estimator_class(**parameters).fit, X), 0.05)
    sizes = np.bincount(model.labels_, minlength=parameters["n_clusters"])
    if not parameters["size_min"] <= sizes.min() <= sizes.max() <= parameters["size_max"]:
        raise SystemExit(f"{estimator_class.__name__} violated the size constraints.")
    return seconds, compute_inertia(X, model.labels_)


def compare_with_peer(title: str, cases: list[Case], seeds: range, options: Callable[[Any, int, int], Any]) -> None:
    from k_means_constrained import KMeansConstrained

    print_header(title, "ms", "k-means-constrained ms", "speedup", "inertia against it: mean", "worst")
    speedups = []
    for name, X, k, size_tolerance in cases:
        runs = [compute_size_parameters(X, k, size_tolerance) | options(X, k, seed) for seed in seeds]
        KMeans(**runs[0]).fit(X)  # Warm-up, which compiles the kernels.
        kentroid_runs, peer_runs = (
            np.array([measure_fit(estimator_class, X, parameters) for parameters in runs])
            for estimator_class in (KMeans, KMeansConstrained)
        )
        times, excess = (kentroid_runs[:, 0].mean(), peer_runs[:, 0].mean()), kentroid_runs[:, 1] / peer_runs[:, 1] - 1
        speedups.append(times[1] / times[0])
        cells = f"{speedups[-1]:.0f}x", f"{excess.mean():+.2%}", f"{excess.max():+.2%}"
        print_row(describe_case(name, X, k, size_tolerance), *map(format_milliseconds, times), *cells)
    print(f"\nSpeedup: {format_speedups(speedups)}.")


def benchmark_large_cases(seed: int) -> None:
    print_header("input", "seconds", "iterations")
    for name, X, k, size_tolerance in generate_large_cases(seed):
        KMeans(5, size_min=1000).fit(X[:5000])  # Warm-up, which compiles the kernels.
        seconds, model = measure_best_time(
            partial(KMeans(**compute_size_parameters(X, k, size_tolerance), random_state=seed).fit, X), 0.05
        )
        print_row(describe_case(name, X, k, size_tolerance), f"{seconds:.2f}", model.n_iter_)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="directory with the real inputs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=3, help="seeds to average over")
    parser.add_argument("--parts", nargs="+", default=["same-start", "defaults", "large"])
    options = parser.parse_args()
    print_machine()
    cases, seeds = (
        list(generate_comparison_cases(options.data, options.seed)),
        range(options.seed, options.seed + options.runs),
    )

    def sample_initial_centers(X: Any, k: int, seed: int) -> dict[str, Any]:
        return {"init": X[np.random.default_rng(seed).choice(len(X), k, replace=False)], "n_init": 1}

    if "same-start" in options.parts:
        compare_with_peer("one run from the same start", cases, seeds, sample_initial_centers)
    if "defaults" in options.parts:
        compare_with_peer("default settings", cases, seeds, lambda X, k, seed: {"random_state": seed})
    if "large" in options.parts:
        benchmark_large_cases(options.seed)


if __name__ == "__main__":
    main()
