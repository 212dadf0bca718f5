"""Time Lloyd's algorithm and `predict` against the peers, from the same initial centers, each in its own process."""

import argparse
import faulthandler
import importlib
import multiprocessing
import os
import pickle
import sys
import tempfile
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from inputs import list_inputs
from peers import list_libraries
from sklearn.metrics import pairwise_distances_argmin_min
from timing import (
    format_milliseconds,
    format_speedups,
    measure_best_time,
    measure_peak_memory,
    print_header,
    print_machine,
    print_row,
)

MAX_ITERATIONS = 50
INERTIA_TOLERANCE = 1e-3  # A peer counts if its inertia is no more than this fraction above ours.
PREDICTORS = {"kentroid": "kentroid", "scikit-learn": "sklearn.cluster"}


class Measurement(NamedTuple):
    seconds: float
    memory: float
    centers: Any
    predict_seconds: float | None


def time_library(name: str, input_path: Path, timeout_seconds: float) -> Measurement:
    warnings.simplefilter("ignore")
    X, initial_indices = pickle.loads(input_path.read_bytes())
    prepare = list_libraries(X, len(initial_indices))[name]
    if name == "kentroid" or X.size < 10**6:
        prepare(X, initial_indices, 1)()  # Warm-up: compiles, imports and starts threads.
    fit = prepare(X, initial_indices, MAX_ITERATIONS)
    faulthandler.dump_traceback_later(timeout_seconds, exit=True, file=os.open(os.devnull, os.O_WRONLY))
    seconds, memory, centers = measure_peak_memory(fit)
    faulthandler.cancel_dump_traceback_later()
    if seconds < 1.0:
        seconds = min(seconds, measure_best_time(fit)[0])
    if name not in PREDICTORS:
        return Measurement(seconds, memory, centers, None)
    model = importlib.import_module(PREDICTORS[name]).KMeans(len(initial_indices), init=centers, max_iter=1).fit(X)
    model.predict(X)
    return Measurement(seconds, memory, centers, measure_best_time(lambda: model.predict(X), 0.3)[0])


def time_libraries(X: Any, k: int, seed: int, names: list[str] | None) -> dict[str, Measurement]:
    """Time each library. A peer times out well after scikit-learn's time, because it cannot be the fastest."""
    measurements: dict[str, Measurement] = {}
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "input")
        input_path.write_bytes(pickle.dumps((X, np.random.default_rng(seed + 1).choice(X.shape[0], k, replace=False))))
        for name in list_libraries(X, k):
            if names is not None and name not in (*PREDICTORS, *names):
                continue
            timeout_seconds = (
                0.5 + 1.3 * measurements["scikit-learn"].seconds if "scikit-learn" in measurements else 3600
            )
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as executor:
                try:
                    measurements[name] = executor.submit(time_library, name, input_path, timeout_seconds).result()
                except BrokenExecutor:
                    continue
                except Exception as error:
                    if name in PREDICTORS:
                        raise
                    print(f"{name} did not run: {str(error)[:100]}", file=sys.stderr)
    return measurements


def compute_inertia(X: Any, centers: Any) -> float:
    """Return the inertia as scikit-learn computes it in float64, so that all libraries are scored alike."""
    if not np.isfinite(centers).all():
        return np.inf
    return float((pairwise_distances_argmin_min(X.astype(np.float64), np.array(centers, np.float64))[1] ** 2).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="directory with the real inputs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", help="indices of the inputs to run, from 0")
    parser.add_argument("--peers", nargs="*", help="which peers to run besides scikit-learn; default all")
    parser.add_argument("--details", action="store_true", help="also print each peer's time and inertia")
    options = parser.parse_args()
    multiprocessing.set_forkserver_preload(["sklearn.cluster", "peers"])
    print_machine()
    print_header("input", "ms", "fastest peer", "ms", "fit", "`predict`", "inertia against scikit-learn", "MB (peer)")
    fit_speedups, predict_speedups, differences = [], [], []
    for index, case in enumerate(list_inputs(options.data, options.seed)):
        if options.only and index not in options.only:
            continue
        X = case.load()
        measurements = time_libraries(X, case.k, options.seed, options.peers)
        kentroid_result, reference = measurements.pop("kentroid"), measurements["scikit-learn"]
        kentroid_inertia = compute_inertia(X, kentroid_result.centers)
        ranked_names = sorted(measurements, key=lambda name: measurements[name].seconds)
        # Rounding can send an exact peer to another local optimum, so scikit-learn always counts.
        peer = next(
            name
            for name in ranked_names
            if name in PREDICTORS
            or compute_inertia(X, measurements[name].centers) <= kentroid_inertia * (1 + INERTIA_TOLERANCE)
        )
        fit_speedups.append(measurements[peer].seconds / kentroid_result.seconds)
        predict_speedups.append(reference.predict_seconds / kentroid_result.predict_seconds)
        differences.append(kentroid_inertia / compute_inertia(X, reference.centers) - 1)
        print_row(
            case.describe(X),
            format_milliseconds(kentroid_result.seconds),
            peer,
            format_milliseconds(measurements[peer].seconds),
            f"{fit_speedups[-1]:.1f}x",
            f"{predict_speedups[-1]:.1f}x",
            f"{differences[-1]:+.3%}",
            f"{kentroid_result.memory / 1e6:,.0f} ({measurements[peer].memory / 1e6:,.0f})",
        )
        if options.details:
            for name in ranked_names:
                excess = compute_inertia(X, measurements[name].centers) / kentroid_inertia - 1
                print(f"<!-- {name}: {format_milliseconds(measurements[name].seconds)} ms, inertia {excess:+.2%} -->")
    print(f"\nFit: {format_speedups(fit_speedups)}. Predict: {format_speedups(predict_speedups)}.")
    if max(map(abs, differences)) > INERTIA_TOLERANCE:
        sys.exit(f"On some input, the inertia differs from scikit-learn's by more than {INERTIA_TOLERANCE:.1%}.")


if __name__ == "__main__":
    main()
