"""Compare the default fit at large k with faiss and SuperKMeans: time, inertia, and the quality of an IVF index.

A time covers training and the assignment of every row. Inertia is recomputed from each library's centers. The index is
a `faiss.IndexIVFFlat` on those centers, queried with held-out rows, and recall@10 is interpolated at the point where a
query scans 1% of the rows on average. List imbalance is k times the sum of the squared list sizes, divided by n^2.

Requires faiss-cpu, huggingface_hub and safetensors. SuperKMeans may be installed for another interpreter.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np
from large_k_libraries import LIBRARIES
from timing import format_speedups, print_header, print_machine, print_row

QUERY_COUNT = 1000
NEIGHBOR_COUNT = 10
SCANNED_FRACTION = 0.01
WORD_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@functools.cache
def load_word_matrix() -> Any:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(WORD_MODEL, "model.safetensors"), "np") as file:
        return file.get_tensor("embeddings.word_embeddings.weight")


def load_words(row_count: int, feature_count: int) -> Any:
    """Return random rows of a real word-embedding matrix, reduced by PCA if `feature_count` is below its 384."""
    X = load_word_matrix()
    X = X[np.random.default_rng(0).permutation(len(X))[:row_count]]
    if feature_count == X.shape[1]:
        return X
    components = np.linalg.eigh(np.cov(X[:20_000].T)).eigenvectors[:, -feature_count:]
    return X @ components.astype(np.float32)


def make_mixture(row_count: int, feature_count: int) -> Any:
    """Return 500 overlapping groups of log-normal sizes, whose variances decay over the features like a spectrum."""
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(size=500)
    labels = rng.choice(len(sizes), row_count, p=sizes / sizes.sum())
    X = rng.standard_normal((row_count, feature_count), np.float32)
    X += rng.standard_normal((len(sizes), feature_count), np.float32)[labels]
    return X / np.sqrt(np.arange(1, feature_count + 1, dtype=np.float32))


class Case(NamedTuple):
    generate: Callable[[int, int], Any]
    row_count: int
    feature_count: int
    k: int


CASES = {
    "words-2000": Case(load_words, 80_000, 384, 2000),
    "words-1024": Case(load_words, 249_000, 384, 1024),
    "mixture-5000": Case(make_mixture, 400_000, 56, 5000),
    "mixture-1000": Case(make_mixture, 60_000, 768, 1000),
    "words-pca-8192": Case(load_words, 150_000, 96, 8192),
    "words-4096": Case(load_words, 249_000, 384, 4096),
    "words-16384": Case(load_words, 249_000, 384, 16_384),
    "mixture-65536": Case(make_mixture, 500_000, 32, 65_536),
}
QUICK_CASES = list(CASES)[:5]


class Quality(NamedTuple):
    inertia: float
    imbalance: float
    recall: float


def evaluate_centers(X: Any, queries: Any, expected_neighbors: Any, centers: Any) -> Quality:
    quantizer = faiss.IndexFlatL2(X.shape[1])
    quantizer.add(centers)
    squared_distances, labels = quantizer.search(X, 1)
    index = faiss.IndexIVFFlat(quantizer, X.shape[1], len(centers))
    index.add_core(len(X), faiss.swig_ptr(X), None, faiss.swig_ptr(labels))
    scanned_fractions = [0.0]
    recalls = [0.0]
    while scanned_fractions[-1] < SCANNED_FRACTION:
        faiss.cvar.indexIVF_stats.reset()
        neighbors = index.search(queries, NEIGHBOR_COUNT)[1]
        scanned_fractions.append(faiss.cvar.indexIVF_stats.ndis / (len(queries) * len(X)))
        recalls.append((neighbors[:, :, None] == expected_neighbors[:, None]).sum() / neighbors.size)
        # Approach the target in shrinking steps, so that the interpolation is between close points.
        index.nprobe += max(1, int(0.7 * index.nprobe * (SCANNED_FRACTION / scanned_fractions[-1] - 1)))
    return Quality(
        inertia=squared_distances.sum(dtype=np.float64),
        imbalance=index.invlists.imbalance_factor(),
        recall=np.interp(SCANNED_FRACTION, scanned_fractions, recalls),
    )


def compare_libraries(case_name: str, directory: Path, arguments: argparse.Namespace) -> tuple[float, float]:
    """Print a row for each library. Return our speedup over the faster peer, and our inertia relative to that peer."""
    case = CASES[case_name]
    rows = case.generate(case.row_count + QUERY_COUNT, case.feature_count)
    queries, X = np.split(rows, [QUERY_COUNT])
    input_path = directory / f"{case_name}.npy"
    np.save(input_path, X)
    expected_neighbors = faiss.knn(queries, X, NEIGHBOR_COUNT)[1]
    measurements = {}
    for library in LIBRARIES:
        output_path = directory / f"{case_name}-{library}.npz"
        if library == "kentroid" or not output_path.exists():
            python = arguments.superkmeans_python if library == "SuperKMeans" else sys.executable
            script = Path(__file__).with_name("large_k_libraries.py")
            subprocess.run([python, script, library, input_path, str(case.k), output_path], check=True)
        with np.load(output_path) as output:
            seconds = float(output["cpu_seconds" if arguments.cpu_time else "seconds"])
            quality = evaluate_centers(X, queries, expected_neighbors, output["centers"])
        measurements[library] = (seconds, quality.inertia)
        own_seconds, own_inertia = measurements["kentroid"]
        print_row(
            f"{case_name}: {case.row_count:,} x {case.feature_count}" if library == "kentroid" else "",
            library,
            f"{seconds:.1f}",
            f"{seconds / own_seconds:.1f}x",
            f"{quality.inertia / own_inertia - 1:+.2%}",
            f"{quality.imbalance:.2f}",
            f"{quality.recall:.3f}",
        )
    del measurements["kentroid"]
    peer_seconds, peer_inertia = min(measurements.values())
    return peer_seconds / own_seconds, own_inertia / peer_inertia


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES), help=f"default: {' '.join(QUICK_CASES)}")
    parser.add_argument("--superkmeans-python", default=sys.executable, help="an interpreter that has superkmeans")
    parser.add_argument("--cache-directory", type=Path, help="keep the peers' results here, and reuse them")
    parser.add_argument("--cpu-time", action="store_true", help="report CPU time, for one thread on a busy machine")
    arguments = parser.parse_args()
    print_machine()
    print_header("input and k", "library", "seconds", "relative time", "relative inertia", "imbalance", "recall@10")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.cache_directory or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        results = [compare_libraries(name, directory, arguments) for name in arguments.cases or QUICK_CASES]
    speedups, inertia_ratios = zip(*results, strict=True)
    print(f"\nSpeedup over the faster peer: {format_speedups(list(speedups))}.")
    print(f"Inertia relative to that peer: {max(inertia_ratios) - 1:+.2%} at worst.")


if __name__ == "__main__":
    main()
