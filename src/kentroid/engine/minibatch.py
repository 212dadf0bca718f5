"""Mini-batch k-means (Sculley, "Web-scale k-means clustering", 2010).

Each center is the running mean of all rows that have been assigned to it.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset, open_sample
from kentroid.backends.cpu.matrix import stack_matrices
from kentroid.core.dataset import Dataset, Sample
from kentroid.core.settings import FitSettings, MiniBatchSettings
from kentroid.core.types import FloatArray
from kentroid.engine.initialization import generate_initial_centers
from kentroid.engine.lloyd import check_cluster_count, project_centers
from kentroid.engine.local_search import run_local_search

_COST_SPIKE_RATIO = 2.0  # A batch with this multiple of the typical inertia has rows from a new distribution.
_MIN_RELATIVE_IMPROVEMENT = 1e-3  # of the smoothed inertia, to count as a new minimum
_MAX_PREFETCH_VALUES = 1 << 23
# The attribute names in pickles of release 0.1.0.
_RENAMED_ATTRIBUTES = {"usual_cost": "typical_inertia", "reviewed_at": "weight_at_reassignment"}


@dataclass(slots=True, eq=False)
class MiniBatchState:
    """The centers, and the total weight of the rows that each has been assigned."""

    centers: FloatArray  # (k, d)
    weights: FloatArray  # (k,)
    typical_inertia: float = 0.0  # per unit of weight; an exponential moving average over batches
    weight_at_reassignment: float = 0.0  # the total weight when centers were last reassigned

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        _, slot_values = state
        for name, value in slot_values.items():
            setattr(self, _RENAMED_ATTRIBUTES.get(name, name), value)

    def update(self, batch: Dataset, reassignment_ratio: float, rng: np.random.Generator) -> float:
        """Update the centers from `batch`, and return its inertia per unit of weight before the update."""
        statistics = batch.compute_cluster_statistics(self.centers)
        batch_weight = float(statistics.weights.sum())
        if not batch_weight:
            return 0.0
        weights = self.weights + statistics.weights
        inertia = batch.compute_inertia(self.centers) / batch_weight
        if self._needs_reassignment(weights, inertia, reassignment_ratio):
            self._reassign_centers(batch, batch_weight, rng)
            self.weight_at_reassignment = float(weights.sum())
            self.typical_inertia = max(batch.compute_inertia(self.centers) / batch_weight, self.typical_inertia)
            return inertia
        # In-place operations, because the centers can be much larger than a batch.
        means = statistics.means - self.centers
        means *= (statistics.weights / np.where(weights > 0, weights, 1))[:, None]
        means += self.centers
        self.centers = project_centers(batch, means, fallback=self.centers) if batch.geometry.is_spherical else means
        self.weights = weights
        self.typical_inertia = 0.8 * (self.typical_inertia or inertia) + 0.2 * inertia
        return inertia

    def _needs_reassignment(self, new_weights: FloatArray, inertia: float, reassignment_ratio: float) -> bool:
        """Return whether a center is underweight, or the batch's `inertia` per unit of weight is a spike."""
        if not reassignment_ratio or not inertia:
            return False
        min_weight = new_weights.min()
        is_underweight = min_weight < reassignment_ratio * new_weights.max()
        # Exponential backoff, since a rare cluster stays underweight. An empty cluster is retried sooner.
        is_due = new_weights.sum() >= (8 if min_weight else 2) * self.weight_at_reassignment
        is_spike = inertia > _COST_SPIKE_RATIO * self.typical_inertia and self.weights.any()
        return bool((is_underweight and is_due) or is_spike)

    def _reassign_centers(self, batch: Dataset, batch_weight: float, rng: np.random.Generator) -> None:
        """Run a local search on the batch together with the weighted centers, which represent all earlier rows.

        A center therefore moves elsewhere only if that lowers the total inertia, and a rare cluster keeps its center.
        """
        sample = batch.sample_rows(max(1000, 10 * len(self.centers)), rng, self.centers)
        sample_weights = np.ones(sample.matrix.shape[0]) if sample.weights is None else sample.weights
        combined = Sample(
            matrix=stack_matrices([self.centers.astype(sample.matrix.dtype), sample.matrix]),
            weights=np.r_[self.weights, sample_weights * (batch_weight / sample_weights.sum())],
            geometry=sample.geometry,
        )
        with open_sample(combined) as dataset:
            centers = _run_short_search(dataset, self.centers, rng)
            self.centers = project_centers(batch, centers, fallback=self.centers)
            self.weights = dataset.compute_cluster_statistics(self.centers).weights.copy()


Learner = MiniBatchState  # The class name in pickles of release 0.1.0.


def initialize_state(
    dataset: Dataset, settings: FitSettings, sample_size: int, rng: np.random.Generator
) -> MiniBatchState:
    """Return a state with centers that are initialized on about `sample_size` rows, and with zero weights."""
    check_cluster_count(dataset, settings.n_clusters)
    with open_sample(dataset.sample_rows(sample_size, rng)) as sample:
        initializations = generate_initial_centers(settings, sample, rng)
        centers = min(initializations, key=sample.compute_inertia) if len(initializations) > 1 else initializations[0]
        if settings.uses_search:
            centers = _run_short_search(sample, centers, rng)
    return MiniBatchState(centers=project_centers(dataset, centers), weights=np.zeros(len(centers)))


def compute_batch_size(dataset: Dataset, k: int, minibatch_settings: MiniBatchSettings) -> int:
    """Return the rows per batch. A step rewrites all centers, so a batch with fewer values than those saves no time."""
    min_batch_size = k * dataset.feature_count * dataset.row_count // max(1, dataset.value_count)
    return min(max(minibatch_settings.batch_size, min_batch_size), dataset.row_count)


def run_minibatch_steps(
    state: MiniBatchState,
    dataset: Dataset,
    minibatch_settings: MiniBatchSettings,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
) -> Iterator[float]:
    """Update `state` from random batches, and yield the smoothed inertia per unit of weight after each.

    It stops after `max_iter` epochs, when the total squared shift is at most `tol` times the mean variance, or when
    the smoothed inertia has had no new minimum for `max_no_improvement * batch_size` rows.
    """
    batch_size = compute_batch_size(dataset, len(state.centers), minibatch_settings)
    max_no_improvement = minibatch_settings.max_no_improvement
    shift_tolerance = tol * float(dataset.moments.variance.mean()) if tol else 0.0
    min_smoothing_factor = 2 * batch_size / (dataset.row_count + 1)
    smoothed_inertia = 0.0
    min_smoothed_inertia = np.inf
    steps_without_improvement = 0.0  # in batches of the requested `batch_size`
    with closing(_generate_batches(dataset, batch_size, rng)) as batches:
        for step, batch in enumerate(islice(batches, max_iter * dataset.row_count // batch_size)):
            previous_centers = state.centers
            inertia = state.update(batch, minibatch_settings.reassignment_ratio, rng)
            # This is an arithmetic mean until the moving average has its full span.
            smoothed_inertia += (inertia - smoothed_inertia) * min(1, max(1 / max(1, step), min_smoothing_factor))
            yield smoothed_inertia
            if step == 0:  # The first batch only measures the initialization.
                continue
            if smoothed_inertia < min_smoothed_inertia * (1 - _MIN_RELATIVE_IMPROVEMENT):
                min_smoothed_inertia = smoothed_inertia
                steps_without_improvement = 0
            else:
                steps_without_improvement += max(1, batch_size / minibatch_settings.batch_size)
            if max_no_improvement is not None and steps_without_improvement >= max_no_improvement:
                return
            if tol and np.square(state.centers - previous_centers).sum() <= shift_tolerance:
                return


def _generate_batches(dataset: Dataset, batch_size: int, rng: np.random.Generator) -> Generator[CpuDataset, None, None]:
    """Yield random batches indefinitely. Many are sampled at once, since out-of-core each sample costs a pass."""
    max_prefetch_count = max(1, _MAX_PREFETCH_VALUES * dataset.row_count // (batch_size * max(1, dataset.value_count)))
    prefetch_count = min(dataset.sample_limits.initial_prefetch_batches or max_prefetch_count, max_prefetch_count)
    while True:
        sample = dataset.sample_rows(prefetch_count * batch_size, rng)
        if sample.weights is None:
            order = rng.permutation(sample.matrix.shape[0])
            weights = None
        else:
            order = rng.permutation(np.flatnonzero(sample.weights))
            # A mean of one gives the same scale whether the sample is a weighted draw or all rows.
            weights = sample.weights[order] / sample.weights[order].mean()
        shuffled = sample.matrix[order] if hasattr(sample.matrix, "tocsr") else sample.matrix.take(order, axis=0)
        batch_count = max(1, round(len(order) / batch_size))
        for start, stop in pairwise(np.linspace(0, len(order), 1 + batch_count).astype(int)):
            batch_weights = None if weights is None else weights[start:stop]
            with CpuDataset(shuffled[start:stop], batch_weights, geometry=sample.geometry) as batch:
                yield batch
        prefetch_count = min(2 * prefetch_count, max_prefetch_count)


def _run_short_search(dataset: CpuDataset, initial_centers: FloatArray, rng: np.random.Generator) -> FloatArray:
    k = len(initial_centers)
    work_budget = min(k * (20 * dataset.row_count + 0.1 * dataset.value_count), 2e7)
    return run_local_search(dataset, initial_centers, rng, max_swaps=5 * k, work_budget=work_budget)
