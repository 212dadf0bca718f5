"""k-means with constraints on the number of rows in each cluster (Bradley, Bennett and Demiriz, 2000)."""

from typing import Any

import numpy as np

from kentroid.backends.cpu.constrained import ConstrainedDataset
from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.core.results import FitResult, IterationCallback
from kentroid.core.sampling import create_rng
from kentroid.core.settings import FitSettings, SizeConstraints, check_integer
from kentroid.core.types import Labels
from kentroid.engine.fit import fit_centers
from kentroid.engine.iterated_search import run_iterated_search

MAX_CLUSTERS = 10_000  # Memory is quadratic in k: 1.2 GB at this value.


def fit_constrained(
    dataset: CpuDataset,
    settings: FitSettings,
    constraints: SizeConstraints,
    random_state: Any = None,
    callback: IterationCallback | None = None,
) -> tuple[FitResult, Labels]:
    """Return a fit and the optimal feasible labels for its centers. The inertia is that of those labels."""
    k = int(settings.n_clusters)
    check_size_constraints(constraints, dataset.row_count, k)
    size_min, size_max = _resolve_sizes(constraints, dataset.row_count)
    unconstrained = fit_centers(dataset, settings, random_state, callback)
    labels = dataset.assign_labels(unconstrained.centers)
    sizes = np.bincount(labels, minlength=k)
    if size_min <= sizes.min() and sizes.max() <= size_max:
        return unconstrained, labels

    dataset.clear_cache()
    constrained_dataset = ConstrainedDataset(dataset, k, size_min, size_max)
    if settings.uses_search:
        rng = create_rng(random_state)
        result = run_iterated_search(constrained_dataset, unconstrained.centers, settings, rng, callback)
    else:
        result = fit_centers(constrained_dataset, settings, random_state, callback)
    return result, constrained_dataset.assign_labels(result.centers)


def check_size_constraints(constraints: SizeConstraints, row_count: int, k: int) -> None:
    """Raise `InputError` if `constraints` are invalid, or infeasible for `k` clusters of `row_count` rows."""
    if not constraints.is_active:
        return
    size_min, size_max = _resolve_sizes(constraints, row_count)
    if k * size_max < row_count:
        raise InputError(
            f"{k:,} clusters of at most {size_max:,} rows cannot hold {row_count:,} rows. "
            f"Allow {_divide_rounding_up(row_count, k):,} rows per cluster"
            f"{_suggest_cluster_counts(row_count, size_min, size_max)}."
        )
    if k * size_min > row_count:
        raise InputError(
            f"{k:,} clusters of at least {size_min:,} rows need {k * size_min:,} rows, but there are {row_count:,}. "
            f"Lower the minimum to {row_count // k:,}{_suggest_cluster_counts(row_count, size_min, size_max)}."
        )
    if k > MAX_CLUSTERS:
        raise InputError(
            f"Size constraints support up to {MAX_CLUSTERS:,} clusters, not {k:,}. "
            "Split the rows into a few large clusters first, and cluster each of those."
        )


def clip_cluster_count(k: int, row_count: int, constraints: SizeConstraints) -> int:
    """Return the feasible number of clusters that is nearest to `k`, or raise `InputError` if there is none."""
    size_min, size_max = _resolve_sizes(constraints, row_count)
    min_k, max_k = _compute_feasible_range(row_count, size_min, size_max)
    if max_k == 0:
        raise InputError(
            f"A cluster of at least {size_min:,} rows cannot be formed from {row_count:,} rows. Lower the minimum."
        )
    if min_k > max_k:
        raise InputError(
            f"No number of clusters of {size_min:,} to {size_max:,} rows holds exactly {row_count:,} rows. "
            f"Lower the minimum to {row_count // min_k:,}, "
            f"or raise the maximum to {_divide_rounding_up(row_count, max_k):,}."
        )
    return min(max(k, min_k), max_k)


def _resolve_sizes(constraints: SizeConstraints, row_count: int) -> tuple[int, int]:
    """Validate `constraints`, and return the minimum and maximum size with defaults in place of None."""
    size_min = constraints.size_min
    size_max = constraints.size_max
    if size_min is not None:
        check_integer("size_min", size_min, minimum=0)
    if size_max is not None:
        check_integer("size_max", size_max, minimum=1)
    if size_min is not None and size_max is not None and size_min > size_max:
        raise InputError(
            Parameter("size_min"),
            f" ({size_min:,}) is greater than ",
            Parameter("size_max"),
            f" ({size_max:,}). Swap them, or change one.",
        )
    return int(size_min or 0), min(int(size_max or row_count), row_count)


def _compute_feasible_range(row_count: int, size_min: int, size_max: int) -> tuple[int, int]:
    """Return the minimum and maximum feasible number of clusters."""
    return _divide_rounding_up(row_count, size_max), row_count // max(size_min, 1)


def _suggest_cluster_counts(row_count: int, size_min: int, size_max: int) -> str:
    """Return a clause for an error message that names the feasible values of k, or "" if none is useful."""
    min_k, max_k = _compute_feasible_range(row_count, size_min, size_max)
    if min_k > max_k or max_k == 1:
        return ""
    if min_k == max_k:
        return f", or use {min_k:,} clusters"
    if max_k == row_count:
        return f", or use at least {min_k:,} clusters"
    if min_k == 1:
        return f", or use at most {max_k:,} clusters"
    return f", or use {min_k:,} to {max_k:,} clusters"


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
