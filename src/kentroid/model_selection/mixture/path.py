"""Mixtures with 1, 2, 3, ... components, each fitted to both the normal scores and the values of the variables."""

import math

import numpy as np

from kentroid.core.types import FloatArray, IntArray, Precision
from kentroid.metrics.stability import cluster_resample
from kentroid.model_selection.mixture.em import MixtureFit, MixtureModel
from kentroid.model_selection.mixture.splitting import find_split

_SEARCH_BUDGET_MULTIPLIER = 0.3
_TRIAL_ITERATION_COUNT = 3
_MAX_ITERATION_COUNT = 15
_SPLIT_CANDIDATE_COUNT = 2
_MIN_SPLIT_ROW_COUNT = 10
_MIN_IMPROVEMENT = 2e-3  # of the log-likelihood per row


class MixturePath:
    """Fits of two models of the same rows. `score_fits[k - 1]` and `value_fits[k - 1]` have k components.

    Neither model suffices alone. Extra components fit the skew of the values, and they fit the distortion that the
    normal scores impose on the outer groups. Only real groups increase the likelihood of both.
    """

    def __init__(
        self, score_model: MixtureModel, value_model: MixtureModel, precision: Precision, rng: np.random.Generator
    ) -> None:
        self._score_model = score_model
        self._value_model = value_model
        self._points = score_model.compute_points()
        self._kmeans_points = self._points.astype(precision)  # Another dtype would compile the kernels again.
        self._value_points = value_model.compute_points()
        self._rng = rng
        labels = np.zeros(score_model.row_count, np.int64)
        self.score_fits = [score_model.fit_labels(labels, 1, max_iter=1)]
        self.value_fits = [value_model.fit_labels(labels, 1, max_iter=1)]

    @property
    def max_k(self) -> int:
        return len(self.score_fits)

    @property
    def numeric_count(self) -> int:
        return self._score_model.numeric_count

    @property
    def penalty(self) -> float:
        """The penalty of the Bayesian information criterion (BIC) for one component, in log-likelihood per row."""
        row_count = self._score_model.row_count
        return self._score_model.parameters_per_component * math.log(row_count) / (2 * row_count)

    def get_gains(self) -> FloatArray:
        """Return the log-likelihood that components 2, 3, ... add, for the scores and for the values."""
        return np.diff([[fit.log_likelihood for fit in fits] for fits in (self.score_fits, self.value_fits)])

    def add_component(self) -> None:
        """Fit the next k, and then improve the smaller ones by merging components."""
        k = self.max_k + 1
        model = self._score_model
        kmeans_labels = cluster_resample(
            self._kmeans_points, None, self._rng, n_clusters=k, budget_multiplier=_SEARCH_BUDGET_MULTIPLIER
        )
        partitions = [kmeans_labels, *self._propose_splits()]
        trials = [model.fit_labels(labels, k, _TRIAL_ITERATION_COUNT) for labels in partitions]
        best_trial = max(trials, key=lambda fit: fit.log_likelihood)
        self.score_fits.append(model.fit(best_trial.responsibilities, _MAX_ITERATION_COUNT))
        self.value_fits.append(self._fit_values(self.score_fits[-1]))
        while k > 2 and self._merge_components(k):
            k -= 1

    def _fit_values(self, score_fit: MixtureFit) -> MixtureFit:
        if not self._value_model.numeric_count:
            return score_fit
        return self._value_model.fit(score_fit.responsibilities, _MAX_ITERATION_COUNT)

    def _propose_splits(self) -> list[IntArray]:
        """Return the partitions that split the most promising components of the last fit."""
        labels = self.value_fits[-1].labels
        gains = []
        partitions = []
        for component in np.flatnonzero(np.bincount(labels) >= _MIN_SPLIT_ROW_COUNT):
            rows = np.flatnonzero(labels == component)
            split = find_split(self._value_points[rows], self.numeric_count)
            partition = labels.copy()
            partition[rows[split.is_moved]] = self.max_k
            gains.append(split.gain)
            partitions.append(partition)
        return [partitions[index] for index in np.argsort(gains, kind="stable")[-_SPLIT_CANDIDATE_COUNT:]]

    def _merge_components(self, k: int) -> bool:
        """Merge the two most overlapping of k components. Return whether that improved a fit with k - 1."""
        responsibilities = self.value_fits[k - 1].responsibilities.copy()
        overlaps = responsibilities @ responsibilities.T
        norms = np.sqrt(overlaps.diagonal()) + 1e-9
        overlaps /= np.outer(norms, norms)
        np.fill_diagonal(overlaps, -1)
        kept, removed = np.unravel_index(overlaps.argmax(), overlaps.shape)
        responsibilities[kept] += responsibilities[removed]
        responsibilities = np.delete(responsibilities, removed, axis=0)

        is_improved = False
        for model, fits in ((self._score_model, self.score_fits), (self._value_model, self.value_fits)):
            trial = model.fit(responsibilities, _TRIAL_ITERATION_COUNT)
            if trial.log_likelihood > fits[k - 2].log_likelihood + _MIN_IMPROVEMENT:
                fits[k - 2] = model.fit(trial.responsibilities, _MAX_ITERATION_COUNT)
                is_improved = True
        return is_improved
