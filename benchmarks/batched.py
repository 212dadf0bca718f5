"""Compare `fit_batched` with a loop over `faiss.Kmeans`, on product quantization codebooks and on many small groups.

Both use their defaults, and a time covers training and the assignment of every row. The inertia is summed over the
problems. Requires faiss-cpu, huggingface_hub and safetensors.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
from large_k import load_words, make_mixture
from timing import format_milliseconds, format_speedups, measure_best_time, print_header, print_machine, print_row

from kentroid import fit_batched


def split_features(generate: Callable[[int, int], Any], row_count: int, feature_count: int, count: int) -> Any:
    """Return the `count` subspaces of a product quantizer, as a view."""
    return generate(row_count, feature_count).reshape(row_count, count, -1).transpose(1, 0, 2)


def split_rows(generate: Callable[[int, int], Any], feature_count: int, count: int) -> list[Any]:
    """Return `count` groups of 100 to 200 rows."""
    stops = np.cumsum(np.random.default_rng(0).integers(100, 201, count))
    return np.split(generate(stops[-1], feature_count), stops[:-1])


CASES = [
    ("PQ, mixture, 96 x 65,536 x 8", partial(split_features, make_mixture, 65_536, 768, 96), 256),
    ("PQ, words, 48 x 65,536 x 8", partial(split_features, load_words, 65_536, 384, 48), 256),
    ("PQ, words, 16 x 30,000 x 24", partial(split_features, load_words, 30_000, 384, 16), 256),
    ("PQ, words, 96 x 65,536 x 4", partial(split_features, load_words, 65_536, 384, 96), 16),
    ("5,000 groups, mixture, 6 features", partial(split_rows, make_mixture, 6, 5000), 5),
    ("5,000 groups, mixture, 48 features", partial(split_rows, make_mixture, 48, 5000), 12),
    ("3,000 groups, mixture, 128 features", partial(split_rows, make_mixture, 128, 3000), 32),
    ("1,600 groups, words, 96 features", partial(split_rows, load_words, 96, 1600), 10),
    ("1,600 groups, words, 384 features", partial(split_rows, load_words, 384, 1600), 8),
]


def fit_with_faiss(problems: Any, k: int) -> float:
    """Return the total inertia."""
    inertia = 0.0
    for X in map(np.ascontiguousarray, problems):
        model = faiss.Kmeans(X.shape[1], k, min_points_per_centroid=1)  # This only silences a warning.
        model.train(X)
        inertia += model.index.search(X, 1)[0].sum(dtype=np.float64)
    return inertia


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=2.0, help="seconds for which each call is repeated")
    budget_seconds = parser.parse_args().budget
    print_machine()
    print_header("input", "k", "kentroid (ms)", "faiss (ms)", "speedup", "inertia vs. faiss")
    speedups = []
    for name, load, k in CASES:
        problems = load()
        fit_batched(problems[:8], k)  # Compiles or loads the kernels.
        seconds, result = measure_best_time(partial(fit_batched, problems, k, random_state=0), budget_seconds)
        faiss_seconds, faiss_inertia = measure_best_time(partial(fit_with_faiss, problems, k), budget_seconds)
        speedups.append(faiss_seconds / seconds)
        print_row(
            name,
            k,
            format_milliseconds(seconds),
            format_milliseconds(faiss_seconds),
            f"{speedups[-1]:.1f}x",
            f"{result.inertia.sum() / faiss_inertia - 1:+.2%}",
        )
    print(f"\nSpeedup: {format_speedups(speedups)}")


if __name__ == "__main__":
    main()
