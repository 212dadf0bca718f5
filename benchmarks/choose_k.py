"""How often `choose_k` is correct, and its speed and the silhouette's against scikit-learn's."""

import argparse
import json
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from generators import make_groups, make_mixture, make_noise, make_unimodal
from sklearn import cluster, metrics
from timing import format_milliseconds, format_speedups, measure_best_time, print_header, print_machine, print_row

from kentroid import choose_k, silhouette_score

SHAPES = [
    (make_groups, 5_000, 2, 8, "f8"),
    (make_noise, 5_000, 50, 8, "f8"),
    (make_groups, 14_000, 12, 12, "f8"),
    (make_groups, 50_000, 300, 10, "f4"),
    (make_noise, 200_000, 5, 8, "f8"),
    (make_groups, 1_000_000, 20, 8, "f4"),
    (make_groups, 3_000_000, 3, 12, "f8"),
]


def benchmark_accuracy(data_directory: Path | None, seed: int) -> None:
    rng = np.random.default_rng(seed)
    collections: dict[str, Any] = {}
    if data_directory:
        cases = json.loads((data_directory / "labelled/expected.json").read_text())
        collections["labelled sets"] = [
            (np.load(data_directory / f"labelled/{case['name']}.npy"), case["accepted"]) for case in cases
        ]
    for name, generator, count in (("mixtures", make_mixture, 100), ("unimodal data", make_unimodal, 50)):
        collections[name] = [(X, [k]) for X, k in (generator(rng) for _ in range(count))]
    print_header("data", "correct", "correct or among the alternatives", "high", "medium", "low")
    for name, datasets in collections.items():
        by_confidence = defaultdict(list)
        shortlisted_count = 0
        for X, accepted in datasets:
            selection = choose_k(X, random_state=0)
            by_confidence[selection.confidence].append(selection.k in accepted)
            shortlisted_count += bool({selection.k, *selection.alternatives} & set(accepted))
        levels = [by_confidence[level] for level in ("high", "medium", "low")]
        print_row(
            name,
            f"{sum(map(sum, levels))} of {len(datasets)}",
            shortlisted_count,
            *(f"{sum(hits)} of {len(hits)}" for hits in levels),
        )


def run_scikit_learn_loop(X: Any) -> None:
    for k in range(1, 11):
        labels = cluster.KMeans(k, random_state=0).fit_predict(X)
        if k > 1:
            metrics.silhouette_score(X, labels, sample_size=5000, random_state=0)


def compare_times(name: str, kentroid_call: Any, peer_call: Any) -> float:
    kentroid_call()  # Warm-up, which compiles the kernels.
    times = measure_best_time(kentroid_call, 0.5)[0], measure_best_time(peer_call, 0.5)[0]
    print_row(name, *map(format_milliseconds, times), f"{times[1] / times[0]:.1f}x")
    return times[1] / times[0]


def benchmark_speed(seed: int) -> None:
    print_header("`choose_k(X, k=range(1, 11))`", "ms", "scikit-learn loop ms", "speedup")
    speedups = []
    for generator, row_count, feature_count, k, dtype in SHAPES:
        X = generator(row_count, feature_count, k, dtype, seed)
        name = f"{generator.__name__.removeprefix('make_')} {row_count:,} x {feature_count} {X.dtype}"
        speedups.append(
            compare_times(name, partial(choose_k, X, range(1, 11), random_state=0), partial(run_scikit_learn_loop, X))
        )
    print(f"\nSpeedup: {format_speedups(speedups)}.")
    print_header("exact silhouette", "ms", "scikit-learn ms", "speedup")
    for row_count, feature_count, dtype in (
        (20_000, 2, "f8"),
        (15_000, 20, "f4"),
        (10_000, 100, "f8"),
        (8_000, 768, "f4"),
    ):
        X = make_groups(row_count, feature_count, 16, dtype, seed)
        labels = cluster.KMeans(8, random_state=0).fit_predict(X)
        compare_times(
            f"{row_count:,} x {feature_count} {X.dtype}",
            partial(silhouette_score, X, labels),
            partial(metrics.silhouette_score, X, labels),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="directory with the labelled sets")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--parts", nargs="+", default=["accuracy", "speed"])
    options = parser.parse_args()
    print_machine()
    if "accuracy" in options.parts:
        benchmark_accuracy(options.data, options.seed)
    if "speed" in options.parts:
        benchmark_speed(options.seed)


if __name__ == "__main__":
    main()
