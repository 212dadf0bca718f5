"""Compare `find_nearest_centers` with `faiss.knn`, on real word embeddings and on a synthetic mixture.

The centers are rows that are not among the queries. "Agreement" is the fraction of labels that are equal; faiss
computes in float32, so it orders some near-ties differently. Requires faiss-cpu, huggingface_hub and safetensors.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import faiss
from large_k import load_words, make_mixture
from timing import format_milliseconds, format_speedups, measure_best_time, print_header, print_machine, print_row

from kentroid import KMeans


class Case(NamedTuple):
    generate: Callable[[int, int], Any]
    row_count: int
    feature_count: int
    k: int
    n_centers: int


CASES = [
    Case(load_words, 100_000, 384, 1024, 1),
    Case(load_words, 80_000, 384, 2000, 8),
    Case(load_words, 40_000, 384, 4096, 32),
    Case(load_words, 10_000, 384, 65_536, 10),
    Case(load_words, 50_000, 96, 8192, 16),
    Case(make_mixture, 40_000, 768, 1000, 4),
    Case(make_mixture, 30_000, 1536, 1500, 10),
    Case(make_mixture, 30_000, 128, 4096, 100),
    Case(make_mixture, 100_000, 56, 5000, 5),
    Case(make_mixture, 500_000, 16, 256, 2),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=2.0, help="seconds for which each call is repeated")
    budget_seconds = parser.parse_args().budget
    print_machine()
    print_header("input", "n_centers", "kentroid (ms)", "faiss (ms)", "speedup", "agreement")
    speedups = []
    for generate, row_count, feature_count, k, n_centers in CASES:
        values = generate(row_count + k, feature_count)
        X = values[k:]
        model = KMeans(k)
        model.cluster_centers_ = values[:k].copy()
        model.find_nearest_centers(X[:2048], n_centers)  # Compiles or loads the kernels.
        seconds, (_, labels) = measure_best_time(partial(model.find_nearest_centers, X, n_centers), budget_seconds)
        faiss_seconds, (_, faiss_labels) = measure_best_time(
            partial(faiss.knn, X, model.cluster_centers_, n_centers), budget_seconds
        )
        speedups.append(faiss_seconds / seconds)
        print_row(
            f"{generate.__name__.partition('_')[2]} {row_count:,} x {feature_count:,}, k={k:,}",
            n_centers,
            format_milliseconds(seconds),
            format_milliseconds(faiss_seconds),
            f"{speedups[-1]:.1f}x",
            f"{(labels == faiss_labels).mean():.2%}",
        )
    print(f"\nSpeedup: {format_speedups(speedups)}")


if __name__ == "__main__":
    main()
