"""The elbow and the criteria that are reported with a selection."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kentroid.backends.cpu.dataset import open_sample
from kentroid.core.dataset import Dataset, Sample
from kentroid.core.types import FloatArray
from kentroid.metrics.criteria import CriterionScores, compute_criteria
from kentroid.model_selection.decision_rule import find_elbow
from kentroid.model_selection.k_path import get_inertias, refine_path
from kentroid.model_selection.result import ComputedEvidence


def compute_evidence(
    sample: Sample,
    centers_by_k: dict[int, FloatArray],
    row_count: int,
    rng: np.random.Generator,
    dataset: Dataset | None,
) -> ComputedEvidence:
    """Score the centers for each k. The WCSS is that of `dataset` or, for None, an estimate from its `sample`."""
    with open_sample(sample) as coreset:
        scored_dataset = coreset if dataset is None else dataset
        fits = refine_path(scored_dataset, centers_by_k, max_iter=300 if coreset.row_count == row_count else 5)
        moments = scored_dataset.moments
        total_sum_of_squares = float(moments.variance.sum()) * moments.total_weight
        scores = compute_criteria(
            fits,
            coreset,
            rng,
            total_sum_of_squares=total_sum_of_squares,
            row_count=row_count,
            total_weight=moments.total_weight,
        )
    return ComputedEvidence(elbow=find_elbow({1: total_sum_of_squares} | get_inertias(fits)), scores=scores)


@dataclass(frozen=True, eq=False)
class DeferredEvidence:
    """Evidence that is estimated from `sample` on first access. `fit_centers` returns the centers for each k."""

    sample: Sample
    row_count: int
    fit_centers: Callable[[], dict[int, FloatArray]]

    @cached_property
    def _centers_by_k(self) -> dict[int, FloatArray]:
        return self.fit_centers()

    @cached_property
    def elbow(self) -> int:
        with open_sample(self.sample) as coreset:
            moments = coreset.moments
            inertias = {k: coreset.compute_inertia(centers) for k, centers in self._centers_by_k.items()}
        return find_elbow({1: float(moments.variance.sum()) * moments.total_weight} | inertias)

    @cached_property
    def scores(self) -> list[CriterionScores]:
        return compute_evidence(self.sample, self._centers_by_k, self.row_count, np.random.default_rng(0), None).scores
