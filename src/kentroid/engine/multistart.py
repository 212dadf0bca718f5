"""The work budget of a fit, and restarts of the local search on subsamples.

Small datasets are searched directly. Large ones are searched through small coresets, which cannot rank optima whose
inertias are within about a percent of each other. Several restarts therefore each search their own coreset, and
continue with Lloyd's algorithm on a larger common subset. The centers with the lowest inertia on all rows are selected.
"""

from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

import numpy as np

from kentroid.core.dataset import Dataset, LocalDataset
from kentroid.core.results import FitResult
from kentroid.core.settings import FitSettings
from kentroid.core.types import FloatArray
from kentroid.engine.initialization import generate_initial_centers
from kentroid.engine.lloyd import run_lloyd
from kentroid.engine.local_search import run_local_search, run_short_lloyd
from kentroid.engine.progress import report_progress
from kentroid.engine.sampling import open_coreset

MIN_RELATIVE_IMPROVEMENT = 3e-6  # An iteration that reduces inertia by a smaller fraction ends the fit.
_THOROUGH_BUDGET_MULTIPLIER = 30  # for work and swaps
_THOROUGH_SAMPLE_MULTIPLIER = 10
_MAX_DIRECT_SEARCH_VALUES = 300_000  # Each row counts as ten additional values.
_SWAPS_PER_CLUSTER = 55
_SAME_OPTIMUM_TOLERANCE = 1e-5  # relative difference in inertia


@dataclass(frozen=True, slots=True, kw_only=True)
class _SearchPlan:
    work_budget: float  # for all restarts together, in units of about a nanosecond
    restart_count: int  # below 2, the subset itself is searched once
    coreset_size: int  # rows that one restart searches
    subset_size: int  # rows from which the coresets are sampled, and on which the restarts are compared


def run_multistart(dataset: Dataset, settings: FitSettings, rng: np.random.Generator) -> tuple[FloatArray, float]:
    """Return centers to refine on all rows, and the `tol` at which that refinement has little left to gain."""
    k = int(settings.n_clusters)
    plan = _plan_search(dataset, settings)
    init_name = settings.init if isinstance(settings.init, str) else "explicit"
    report_progress("Initialization: %s, for %d centers.", init_name, k)
    with open_coreset(dataset, k, plan.subset_size, rng) as subset:
        if plan.restart_count < 2:
            centers = _initialize_and_search(subset, settings, plan.work_budget, rng)
            return centers, compute_refinement_tolerance(subset, centers)
        restarts, tol = _run_restarts(subset, settings, plan, rng)
    candidates = [restart.centers for restart in _select_distinct_optima(restarts)]
    best_centers = min(candidates, key=dataset.compute_inertia) if len(candidates) > 1 else candidates[0]
    return best_centers, tol


def compute_refinement_tolerance(dataset: Dataset, centers: FloatArray) -> float:
    """Return the `tol` at which an iteration reduces inertia by about `MIN_RELATIVE_IMPROVEMENT`.

    `tol` is relative to the mean feature variance, which with few features or many clusters is much larger than the
    inertia per row.
    """
    moments = dataset.moments
    weighted_variance = float(moments.variance.mean()) * moments.total_weight
    if weighted_variance == 0:
        return 0.0
    return MIN_RELATIVE_IMPROVEMENT * len(centers) * dataset.compute_inertia(centers) / weighted_variance


def get_budget_multiplier(settings: FitSettings) -> int:
    return _THOROUGH_BUDGET_MULTIPLIER if settings.search == "thorough" else 1


def _plan_search(dataset: Dataset, settings: FitSettings) -> _SearchPlan:
    k = int(settings.n_clusters)
    row_count = dataset.row_count
    limits = dataset.sample_limits
    is_thorough = settings.search == "thorough"
    budget_multiplier = get_budget_multiplier(settings)
    sample_multiplier = _THOROUGH_SAMPLE_MULTIPLIER if is_thorough else 1

    # A fraction of the work of Lloyd's algorithm, plus enough for a small dataset to reach its optimum in milliseconds.
    proportional_work = k * (1.5 * row_count + 0.03 * dataset.value_count)
    base_work = min(7e5 * k, 3e7, 1e11 / row_count)
    work_budget = budget_multiplier * (proportional_work + base_work)
    max_work = budget_multiplier * limits.max_search_work + limits.extra_search_work_fraction * work_budget

    # Estimating a center takes many more rows if they are sparse.
    is_sparse = dataset.value_count < row_count * dataset.feature_count
    coreset_size = max(2000, (1000 if is_sparse else 150) * k)
    if limits.max_search_values is not None:
        coreset_size = min(coreset_size, max(2000, 25 * k, limits.max_search_values // dataset.feature_count))
    coreset_size *= sample_multiplier

    max_restart_count = 6 if dataset.feature_count <= 12 or is_thorough else 3
    restart_count = min(row_count // (8 * coreset_size), max_restart_count)
    if dataset.value_count + 10 * row_count <= budget_multiplier * _MAX_DIRECT_SEARCH_VALUES:
        subset_size = row_count
    elif restart_count < 2:
        subset_size = coreset_size
    else:
        subset_size = min(row_count // 8, 100 * coreset_size)
    if limits.max_subset_values is not None:
        max_subset_size = limits.max_subset_values * row_count // max(1, dataset.value_count)
        subset_size = min(subset_size, max(4 * coreset_size, max_subset_size))

    return _SearchPlan(
        work_budget=min(work_budget, max_work),
        restart_count=restart_count,
        coreset_size=coreset_size,
        subset_size=subset_size,
    )


def _run_restarts(
    subset: LocalDataset, settings: FitSettings, plan: _SearchPlan, rng: np.random.Generator
) -> tuple[list[FitResult], float]:
    """Return the result of each restart on `subset`, and the refinement tolerance of the last."""
    restarts: list[FitResult] = []
    for _ in range(plan.restart_count):
        if restarts:
            coreset = subset.open_subset(plan.coreset_size, rng, reference_centers=restarts[-1].centers)
        else:
            coreset = open_coreset(subset, int(settings.n_clusters), plan.coreset_size, rng)
        with coreset:
            centers = _initialize_and_search(coreset, settings, plan.work_budget / plan.restart_count, rng)
        report_progress("Search: refining restart %d on %d rows.", len(restarts) + 1, subset.row_count)
        tol = compute_refinement_tolerance(subset, centers)
        restarts.append(run_lloyd(subset, centers, max_iter=40, tol=tol))
        # On well-separated clusters, every restart converges immediately to the same optimum.
        converged_immediately = all(restart.iteration_count <= 2 for restart in restarts)
        if len(restarts) > 1 and converged_immediately and len(_select_distinct_optima(restarts)) == 1:
            break
    return restarts, tol


def _initialize_and_search(
    dataset: LocalDataset, settings: FitSettings, work_budget: float, rng: np.random.Generator
) -> FloatArray:
    """Run a local search from the best of the `n_init` initializations."""
    k = int(settings.n_clusters)
    with open_coreset(dataset, k, max(3000, 25 * k), rng) as coreset:
        initializations = generate_initial_centers(settings, coreset, rng)
    initial_centers = initializations[0]
    if len(initializations) > 1:
        initial_centers = min(initializations, key=lambda centers: run_short_lloyd(dataset, centers).inertia)
    report_progress("Search: center swaps and Hartigan moves on %d rows.", dataset.row_count)
    max_swaps = get_budget_multiplier(settings) * _SWAPS_PER_CLUSTER * k
    return run_local_search(
        dataset, initial_centers, rng, max_swaps=max_swaps, work_budget=work_budget, min_swaps=1 + k // 3
    )


def _select_distinct_optima(restarts: list[FitResult]) -> list[FitResult]:
    """Return `restarts` by ascending inertia, without those that repeat the inertia of their predecessor."""
    ranked = sorted(restarts, key=attrgetter("inertia"))
    return ranked[:1] + [
        restart
        for previous, restart in pairwise(ranked)
        if restart.inertia > previous.inertia * (1 + _SAME_OPTIMUM_TOLERANCE)
    ]
