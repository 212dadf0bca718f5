"""Iterated local search under size constraints: perturb the centers, run Lloyd's algorithm, and keep improvements.

The unconstrained local search moves one row at a time, which tight constraints do not allow.
"""

from operator import attrgetter

import numpy as np

from kentroid.backends.cpu.constrained import ConstrainedDataset
from kentroid.core.results import FitResult, IterationCallback
from kentroid.core.settings import FitSettings
from kentroid.core.types import FloatArray
from kentroid.engine.initialization import init_kmeans_plus_plus, init_random_rows
from kentroid.engine.lloyd import iterate_lloyd, run_lloyd
from kentroid.engine.multistart import compute_refinement_tolerance, get_budget_multiplier
from kentroid.engine.progress import add_iteration_logging, report_progress

_MAX_TRIAL_ITERATIONS = 30
_REQUIRED_CONFIRMATIONS = 3  # Consecutive restarts that must reproduce the best inertia to end the search early.
_RELATIVE_TOLERANCE = 1e-4  # Smaller relative changes of inertia are negligible.
_MAX_CATCH_UP_ITERATIONS = 8  # A trial ends if, at its current rate, it needs more iterations to reach the best.


def run_iterated_search(
    dataset: ConstrainedDataset,
    initial_centers: FloatArray,
    settings: FitSettings,
    rng: np.random.Generator,
    callback: IterationCallback | None,
) -> FitResult:
    """Search from the unconstrained optimum `initial_centers`. `callback` receives only the final run on all rows."""
    k = dataset.cluster_count
    row_count = dataset.row_count
    budget_multiplier = get_budget_multiplier(settings)
    # In units of about a nanosecond: enough for small datasets, plus a fraction of the work of one run.
    work_budget = budget_multiplier * (min(4e6 + 500 * row_count * min(k, 20), 1e8) + 30 * row_count * k)
    sample_size = max(2000, 100 * k) * (5 if settings.search == "thorough" else 1)
    search_dataset = dataset
    if row_count > 3 * sample_size:
        subsample = dataset.subsample(sample_size, rng)
        if subsample.moments.total_weight:
            search_dataset = subsample

    report_progress("Search: perturbations under size constraints on %d rows.", search_dataset.row_count)
    best = _run_trials(search_dataset, initial_centers, work_budget, budget_multiplier * _REQUIRED_CONFIRMATIONS, rng)
    if search_dataset is not dataset:
        # A uniform sample misses the rare distant rows that the unconstrained fit has accounted for.
        candidates = [run_lloyd(dataset, centers, max_iter=5, tol=0) for centers in (initial_centers, best.centers)]
        best = min(candidates, key=attrgetter("inertia"))
    tol = min(settings.tol, compute_refinement_tolerance(dataset, best.centers))
    return run_lloyd(dataset, best.centers, settings.max_iter, tol, add_iteration_logging(callback))


def _run_trials(
    dataset: ConstrainedDataset,
    initial_centers: FloatArray,
    work_budget: float,
    required_confirmations: int,
    rng: np.random.Generator,
) -> FitResult:
    """Apply the perturbations in round-robin order. One that improves the inertia is applied again."""
    best = _run_trial(dataset, initial_centers, best_inertia=np.inf)
    max_total_work = work_budget + dataset.total_work
    failure_count = 0
    confirmation_count = 0
    while best.inertia and confirmation_count < required_confirmations:
        if dataset.total_work >= max_total_work and failure_count >= 2:
            break
        perturb = _PERTURBATIONS[failure_count % len(_PERTURBATIONS)]
        trial = _run_trial(dataset, perturb(dataset, best.centers, rng), best.inertia)
        if perturb in _RESTARTS:
            is_same_optimum = abs(trial.inertia / best.inertia - 1) < _RELATIVE_TOLERANCE
            confirmation_count = confirmation_count + 1 if is_same_optimum else 0
        if not trial.inertia < best.inertia * (1 - _RELATIVE_TOLERANCE):
            failure_count += 1
        if trial.inertia < best.inertia:
            best = trial
    return best


def _run_trial(dataset: ConstrainedDataset, initial_centers: FloatArray, best_inertia: float) -> FitResult:
    """Run Lloyd's algorithm while it improves, and while it can still reach `best_inertia`."""
    previous_inertia = np.inf
    for state in iterate_lloyd(dataset, initial_centers, _MAX_TRIAL_ITERATIONS, tol=0):
        if state.phase == "assign":
            inertia = dataset.compute_inertia(state.centers)
            min_improvement = max(_RELATIVE_TOLERANCE * inertia, (inertia - best_inertia) / _MAX_CATCH_UP_ITERATIONS)
            if previous_inertia - inertia <= min_improvement:
                break
            previous_inertia = inertia
    inertia = dataset.compute_inertia(state.centers)
    return FitResult(centers=state.centers, inertia=inertia, iteration_count=state.iteration)


def _restart_from_random_rows(dataset: ConstrainedDataset, centers: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Random rows follow the density of the data, as the centers of equal-sized clusters do."""
    return init_random_rows(dataset, len(centers), rng)


def _restart_from_kmeans_plus_plus(
    dataset: ConstrainedDataset, centers: FloatArray, rng: np.random.Generator
) -> FloatArray:
    return init_kmeans_plus_plus(dataset, len(centers), rng)


def _swap_center(dataset: ConstrainedDataset, centers: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Replace one random center with a random row."""
    new_center = init_random_rows(dataset, 1, rng)[0]
    centers = centers.copy()
    centers[rng.integers(len(centers))] = new_center
    return centers


def _jitter_centers(dataset: ConstrainedDataset, centers: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Move each center part of the way to a random row of its cluster, which lets small clusters change."""
    order = rng.permutation(dataset.row_count)
    clusters, first_indices = np.unique(dataset.assign_labels(centers)[order], return_index=True)
    targets = dataset.matrix.get_dense_rows(order[first_indices])
    centers = centers.copy()
    centers[clusters] += rng.uniform(0.3, 0.7) * (targets - centers[clusters])
    return centers


_RESTARTS = (_restart_from_random_rows, _restart_from_kmeans_plus_plus)
_PERTURBATIONS = (
    _restart_from_random_rows,
    _swap_center,
    _jitter_centers,
    _restart_from_kmeans_plus_plus,
    _swap_center,
)
