"""MiniBatchKMeans against scikit-learn's, with the defaults of both: `fit`, and `partial_fit` over 50 batches.

Times and inertias are means over the seeds.

    python benchmarks/minibatch.py [--data DIRECTORY] [--seeds 3] [--only TEXT]
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from generators import make_groups, make_noise, make_topics
from inputs import list_real_inputs, list_synthetic_inputs
from sklearn import cluster
from timing import format_milliseconds, format_speedups, print_header, print_machine, print_row

import kentroid

SHAPES = [
    (make_groups, 5000, 4, 6, "f8"),
    (make_groups, 200_000, 8, 12, "f8"),
    (make_groups, 1_000_000, 12, 30, "f4"),
    (make_noise, 200_000, 20, 50, "f4"),
    (make_groups, 100_000, 128, 256, "f4"),
    (make_topics, 50_000, 30_000, 20, "f8"),
]


def run_fit(model: Any, X: Any) -> Any:
    return model.fit(X)


def run_partial_fits(model: Any, X: Any) -> Any:
    batch_size = max(-(-X.shape[0] // 50), 3 * model.n_clusters)
    for start in range(0, X.shape[0], batch_size):
        model.partial_fit(X[start : start + batch_size])
    return model


def measure_fits(run: Callable[..., Any], estimator_class: Any, X: Any, k: int, seed_count: int) -> np.ndarray:
    """Return the mean seconds, inertia on all rows, and empty cluster count."""
    results = []
    for seed in range(seed_count):
        start = time.perf_counter()
        model = run(estimator_class(k, random_state=seed), X)
        seconds = time.perf_counter() - start
        results.append((seconds, -model.score(X), k - len(np.unique(model.predict(X)))))
    return np.mean(results, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    inputs = list_synthetic_inputs(SHAPES, seed=1) + list_real_inputs(options.data)
    print_machine()
    print_header("input", "call", "ms", "scikit-learn ms", "speedup", "inertia against its", "its empty clusters")
    speedups: dict[str, list[float]] = {"fit": [], "partial_fit": []}
    for case in inputs:
        if options.only not in case.name:
            continue
        X = case.load()
        for name, run in (("fit", run_fit), ("partial_fit", run_partial_fits)):
            run(kentroid.MiniBatchKMeans(case.k), X)  # Warm-up, which compiles the kernels.
            cluster.MiniBatchKMeans(2).partial_fit(X[:2000])  # Starts its threads.
            kentroid_result, peer_result = (
                measure_fits(run, module.MiniBatchKMeans, X, case.k, options.seeds) for module in (kentroid, cluster)
            )
            speedups[name].append(peer_result[0] / kentroid_result[0])
            times = (
                format_milliseconds(kentroid_result[0]),
                format_milliseconds(peer_result[0]),
                f"{peer_result[0] / kentroid_result[0]:.1f}x",
            )
            print_row(
                case.describe(X),
                name,
                *times,
                f"{kentroid_result[1] / peer_result[1] - 1:+.2%}",
                f"{peer_result[2]:.1f}",
            )
    for name, values in speedups.items():
        print(f"\n{name}: {format_speedups(values)}")


if __name__ == "__main__":
    main()
