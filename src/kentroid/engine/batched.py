"""Many independent fits in compiled code, parallel over the problems."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

import numpy as np

from kentroid.backends.cpu.batched import ProblemResults, solve_problems
from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.backends.cpu.matrix import DenseMatrix, create_embedded_matrix, create_matrix
from kentroid.backends.cpu.thread_pool import ThreadPool
from kentroid.core.errors import InputError
from kentroid.core.geometry import Geometry
from kentroid.core.settings import FitSettings
from kentroid.core.types import FloatArray, IntArray, Precision
from kentroid.engine.initialization import INITIALIZERS
from kentroid.kernels.batched.workspace import BatchedSettings
from kentroid.kernels.row_formats import Array

_MIN_RELATIVE_GAIN = 1e-3  # After the search, Lloyd's algorithm stops once an update gains less than this.
_TYPICAL_PASS_COUNT = 8
_MIN_PARALLEL_SECONDS = 2e-3  # Preparing each range of problems takes a fraction of a millisecond.


@dataclass(frozen=True, slots=True, eq=False)
class Problems:
    """Dense matrices with the same features and dtype, and optionally their weights and embedded initial centers."""

    matrices: Sequence[Any]
    row_counts: IntArray
    weights: Sequence[FloatArray] | None
    initial_centers: FloatArray | None
    geometry: Geometry
    precision: Precision


@dataclass(frozen=True, slots=True, eq=False)
class BatchedResult:
    """The results of `fit_batched`. Index b of each attribute belongs to problem b.

    Attributes
    ----------
    cluster_centers : ndarray of shape (n_problems, n_clusters, n_features)
        The centers: float32 for float32 input, and otherwise float64.
    labels : ndarray of shape (n_problems, n_samples), or list of ndarray
        The cluster of each row. It is a list unless `X` is an array.
    inertia : ndarray of shape (n_problems,)
        The inertia, in the units of `KMeans.inertia_`.
    n_iter : ndarray of shape (n_problems,)
        The number of iterations of Lloyd's algorithm on all rows.
    """

    cluster_centers: Any
    labels: Any
    inertia: FloatArray
    n_iter: IntArray


def estimate_pass_seconds(row_count: int, feature_count: int, k: int) -> float:
    """Return the approximate time to assign `row_count` rows and to sum them."""
    return row_count * (feature_count + 8) * (k + 16) * 2e-11


def fit_problems(
    problems: Problems, settings: FitSettings, rng: np.random.Generator, result: BatchedResult
) -> IntArray:
    """Write the best of `n_init` runs of each problem to `result`, and return each problem's number of empty clusters.

    The inertia is not finite, or is not written, for a problem whose values are invalid or out of the kernel's range.
    """
    problem_count = len(problems.matrices)
    geometry = problems.geometry
    seeds = rng.integers(2**63, size=(settings.initialization_count, problem_count), dtype=np.uint64)
    empty_cluster_counts = np.zeros(problem_count, np.int64)

    def fit_range(start: int, stop: int) -> None:
        try:
            best = _run_restarts(problems, settings, seeds, start, stop)
        except InputError:  # The caller repeats these problems one at a time, to locate the fault.
            return
        centers = geometry.restore(best.centers.reshape(-1, best.centers.shape[2]))
        result.cluster_centers[start:stop] = centers.reshape(stop - start, settings.n_clusters, -1)
        bounds = [0, *np.cumsum(problems.row_counts[start:stop]).tolist()]
        result.labels[start:stop] = [best.labels[first:last] for first, last in pairwise(bounds)]
        result.inertia[start:stop] = best.inertias * geometry.inertia_scale
        result.n_iter[start:stop] = best.iteration_counts
        empty_cluster_counts[start:stop] = best.empty_cluster_counts

    feature_count = problems.matrices[0].shape[1]
    pass_seconds = estimate_pass_seconds(int(problems.row_counts.sum()), feature_count, settings.n_clusters)
    estimated_seconds = pass_seconds * _TYPICAL_PASS_COUNT * len(seeds)
    with ThreadPool() as thread_pool:
        thread_pool.map_ranges(
            fit_range, problem_count, estimated_seconds if estimated_seconds > _MIN_PARALLEL_SECONDS else 0
        )
    return empty_cluster_counts


def _run_restarts(problems: Problems, settings: FitSettings, seeds: Array, start: int, stop: int) -> ProblemResults:
    """Return the best run of each problem from `start` to `stop`. `seeds` has one row for each run."""
    kernel_settings = BatchedSettings(
        max_iter=int(settings.max_iter),
        tol=float(settings.tol),
        min_relative_gain=_MIN_RELATIVE_GAIN if settings.tol else 0.0,
        uses_kmeans_plus_plus=problems.initial_centers is None and settings.init == "k-means++",
        uses_search=settings.uses_search,
        is_spherical=problems.geometry.is_spherical,
        round_to_float32=problems.geometry.get_precision(problems.precision is np.float32) is np.float32,
    )
    matrix, zero_rows = _concatenate_problems(problems, start, stop)
    row_starts = np.r_[0, np.cumsum(problems.row_counts[start:stop])]
    best = None
    for run_seeds in seeds[:, start:stop]:
        if problems.initial_centers is None:
            centers = _generate_initial_centers(matrix, row_starts, settings, run_seeds)
        else:
            centers = np.array(problems.initial_centers[start:stop], order="C")
        results = solve_problems(matrix, row_starts, centers, run_seeds, kernel_settings)
        best = results if best is None else _select_best(best, results, np.diff(row_starts))
    assert best is not None
    best.labels[zero_rows] = 0
    return best


def _concatenate_problems(problems: Problems, start: int, stop: int) -> tuple[DenseMatrix, IntArray]:
    """Return the embedded rows of some problems, and the indices of those that have no direction and so no weight."""
    matrices = problems.matrices[start:stop]
    rows = matrices.reshape(-1, matrices.shape[2]) if isinstance(matrices, np.ndarray) else np.concatenate(matrices)
    weights = None if problems.weights is None else np.concatenate(problems.weights[start:stop])
    thread_pool = ThreadPool(1)
    matrix = create_embedded_matrix(rows, problems.geometry, thread_pool)
    zero_rows = matrix.find_zero_rows() if problems.geometry.name == "cosine" else np.empty(0, np.int64)
    if len(zero_rows):
        weights = np.ones(matrix.row_count) if weights is None else weights
        weights[zero_rows] = 0
    return cast(DenseMatrix, create_matrix(matrix, weights, thread_pool)), zero_rows


def _generate_initial_centers(
    matrix: DenseMatrix, row_starts: IntArray, settings: FitSettings, seeds: Array
) -> FloatArray:
    """Return the centers of a random initializer for each problem, or zeros if the kernel runs k-means++."""
    centers = np.zeros((len(seeds), settings.n_clusters, matrix.feature_count))
    if settings.init == "k-means++":
        return centers
    initializer = INITIALIZERS[cast(str, settings.init)]
    for index, seed in enumerate(seeds):
        rows = slice(row_starts[index], row_starts[index + 1])
        with CpuDataset(
            matrix.array[rows], matrix.kernel_weights[rows] if len(matrix.kernel_weights) else None
        ) as dataset:
            centers[index] = initializer(dataset, settings.n_clusters, np.random.default_rng(seed))
    return centers


def _select_best(best: ProblemResults, results: ProblemResults, row_counts: IntArray) -> ProblemResults:
    """Overwrite the problems in `best` whose inertia is lower in `results`, and return it."""
    is_better = results.inertias < best.inertias
    for field in best._fields:
        mask = is_better.repeat(row_counts) if field == "labels" else is_better
        getattr(best, field)[mask] = getattr(results, field)[mask]
    return best
