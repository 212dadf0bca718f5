"""An unconstrained fit: initialization, local search, and Lloyd's algorithm on all rows."""

from operator import attrgetter
from typing import Any

import numpy as np

from kentroid.backends.cpu.dataset import open_sample
from kentroid.core.dataset import Dataset
from kentroid.core.results import FitResult, IterationCallback
from kentroid.core.sampling import create_rng
from kentroid.core.settings import FitSettings
from kentroid.core.types import FloatArray
from kentroid.engine.initialization import generate_initial_centers, get_explicit_initial_centers
from kentroid.engine.large_k import refine_large_k, search_large_k, uses_large_k_search
from kentroid.engine.lloyd import check_cluster_count, run_lloyd
from kentroid.engine.multistart import run_multistart
from kentroid.engine.optimal_1d import MAX_1D_ROWS, solve_optimal_1d
from kentroid.engine.progress import add_iteration_logging, report_progress
from kentroid.engine.sampling import open_coreset, sample_coreset


def fit_centers(
    dataset: Dataset, settings: FitSettings, random_state: Any = None, callback: IterationCallback | None = None
) -> FitResult:
    """Return the best centers found. `callback` receives the states of Lloyd's algorithm on all rows."""
    k = int(settings.n_clusters)
    check_cluster_count(dataset, k)
    callback = add_iteration_logging(callback)
    if not settings.uses_search:
        initializations = _initialize_without_search(dataset, settings, random_state)
        results = (
            run_lloyd(dataset, centers, settings.max_iter, settings.tol, callback) for centers in initializations
        )
        return min(results, key=attrgetter("inertia"))

    rng = create_rng(random_state)
    if dataset.feature_count == 1 and dataset.row_count <= MAX_1D_ROWS:
        report_progress("Initialization: exact search for %d centers on one feature.", k)
        sample_size = dataset.sample_limits.max_1d_rows or dataset.row_count
        with open_sample(sample_coreset(dataset, k, sample_size, rng)) as sample:
            centers = solve_optimal_1d(sample, k)
        return run_lloyd(dataset, centers, settings.max_iter, settings.tol, callback)

    if uses_large_k_search(dataset, settings):
        return refine_large_k(dataset, _sort_centers(search_large_k(dataset, settings, rng)), settings, callback)

    centers, refinement_tolerance = run_multistart(dataset, settings, rng)
    tol = min(settings.tol, refinement_tolerance)
    result = run_lloyd(dataset, _sort_centers(centers), settings.max_iter, tol, callback)
    if result.iteration_count < settings.max_iter:
        return result
    # On data without clusters, centers from a sample converge as slowly as new ones, so they get a second run.
    return run_lloyd(dataset, result.centers, settings.max_iter, tol, callback)


def _initialize_without_search(dataset: Dataset, settings: FitSettings, random_state: Any) -> list[FloatArray]:
    """Return the initial centers for each of the `n_init` runs of a fit with `search="none"`."""
    if not isinstance(settings.init, str):
        return get_explicit_initial_centers(settings, dataset.feature_count)
    k = int(settings.n_clusters)
    rng = create_rng(random_state)
    report_progress("Initialization: %s, for %d centers.", settings.init, k)
    with open_coreset(dataset, k, max(7000, 100 * k), rng) as coreset:
        return generate_initial_centers(settings, coreset, rng)


def _sort_centers(centers: FloatArray) -> FloatArray:
    """Sort along a fixed direction, so that the same clusters get the same labels for any seed. Duplicates go last."""
    projections = np.einsum("kd,d->k", centers, np.linspace(1, 2, centers.shape[1]))
    is_duplicate = np.ones(len(centers), bool)
    is_duplicate[np.unique(projections, return_index=True)[1]] = False
    return centers[np.lexsort([projections, is_duplicate])]
