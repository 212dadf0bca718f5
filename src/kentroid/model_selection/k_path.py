"""Warm-started fits for increasing k."""

from collections.abc import Iterable

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset, compute_pairwise_distances
from kentroid.core.dataset import Dataset
from kentroid.core.results import FitResult
from kentroid.core.types import FloatArray
from kentroid.engine.initialization import init_kmeans_plus_plus
from kentroid.engine.lloyd import run_lloyd
from kentroid.engine.local_search import run_local_search
from kentroid.engine.optimal_1d import solve_optimal_1d

# The local search continues from one k to the next, so each added center needs only a small budget.
_SWAPS_PER_CENTER = 60
_WORK_BUDGET_PER_CENTER = 2e6


class KPath:
    """Fits for ascending values of k, whose inertia never increases with k.

    A forward pass initializes each fit from the previous one. A backward pass merges two clusters of each fit, and
    replaces the previous fit if that is better.

    Attributes
    ----------
    dataset : CpuDataset
    fits : dict
        The fit for each k, in ascending order. It always includes k = 1.
    """

    def __init__(self, dataset: CpuDataset, rng: np.random.Generator) -> None:
        self.dataset = dataset
        self.fits: dict[int, FitResult] = {1: fit_single_cluster(dataset)}
        self._rng = rng

    @property
    def max_k(self) -> int:
        return max(self.fits)

    def extend(self, k_values: Iterable[int], budget_multiplier: float = 1.0) -> None:
        """Fit those of the ascending `k_values` that exceed `max_k`."""
        previous_max_k = self.max_k
        for k in k_values:
            if k > self.max_k:
                self.fits[k] = self._add_centers(self.fits[self.max_k].centers, k, budget_multiplier)
        for k in sorted(self.fits, reverse=True):
            if k > max(2, previous_max_k) and k - 1 in self.fits:
                merged_centers = self._merge_cheapest_pair(self.fits[k].centers)
                merged_fit = run_lloyd(self.dataset, merged_centers, max_iter=10, tol=1e-4)
                self.fits[k - 1] = min(self.fits[k - 1], merged_fit, key=lambda fit: fit.inertia)

    def probe_larger_k(self, k_values: Iterable[int]) -> dict[int, FitResult]:
        """Return the fit for `max_k` and low-budget fits for ascending larger `k_values`, without storing them."""
        previous_k = self.max_k
        fits = {previous_k: self.fits[previous_k]}
        for k in k_values:
            fits[k] = self._add_centers(fits[previous_k].centers, k, budget_multiplier=1 / (k - previous_k))
            previous_k = k
        return fits

    def _add_centers(self, centers: FloatArray, k: int, budget_multiplier: float) -> FitResult:
        """Extend `centers` to `k` centers with k-means++, and optimize them. One feature is solved exactly."""
        dataset = self.dataset
        if dataset.feature_count == 1:
            return run_lloyd(dataset, solve_optimal_1d(dataset, k), max_iter=2, tol=0)
        added_count = k - len(centers)
        improved_centers = run_local_search(
            dataset,
            init_kmeans_plus_plus(dataset, k, self._rng, centers),
            self._rng,
            max_swaps=_SWAPS_PER_CENTER * added_count,
            work_budget=_WORK_BUDGET_PER_CENTER * added_count * budget_multiplier,
        )
        return run_lloyd(dataset, improved_centers, max_iter=30, tol=1e-6)

    def _merge_cheapest_pair(self, centers: FloatArray) -> FloatArray:
        """Remove an empty cluster, or else merge the two clusters with the smallest Ward linkage cost."""
        weights = self.dataset.compute_cluster_statistics(centers).weights.copy()
        if not weights.all():
            return np.delete(centers, np.argmin(weights), axis=0)
        merge_costs = compute_pairwise_distances(centers) ** 2 / np.add.outer(1 / weights, 1 / weights)
        np.fill_diagonal(merge_costs, np.inf)
        pair = list(np.unravel_index(np.argmin(merge_costs), merge_costs.shape))
        merged_center = np.average(centers[pair], axis=0, weights=weights[pair])
        return np.vstack([np.delete(centers, pair, axis=0), merged_center])


def fit_single_cluster(dataset: Dataset) -> FitResult:
    """Return the fit for k = 1. Lloyd's algorithm projects the mean onto the sphere if the geometry requires it."""
    return run_lloyd(dataset, dataset.moments.mean[None], max_iter=2, tol=0)


def get_inertias(fits: dict[int, FitResult]) -> dict[int, float]:
    return {k: fit.inertia for k, fit in fits.items()}


def refine_path(dataset: Dataset, initial_centers: dict[int, FloatArray], max_iter: int) -> dict[int, FitResult]:
    """Run Lloyd's algorithm on `dataset` for each ascending k.

    If a fit is worse than the previous one, it is restarted from the previous centers plus duplicates of them, which
    empty-cluster relocation then moves. Inertia therefore never increases with k.
    """
    fits: dict[int, FitResult] = {}
    previous_fit = None
    for k, centers in initial_centers.items():
        fit = run_lloyd(dataset, centers, max_iter, tol=1e-4)
        if previous_fit is not None and fit.inertia > previous_fit.inertia:
            fit = run_lloyd(dataset, np.resize(previous_fit.centers, centers.shape), max_iter, tol=1e-4)
        fits[k] = fit
        previous_fit = fit
    return fits
