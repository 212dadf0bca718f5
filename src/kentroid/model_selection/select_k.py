"""Selection of the number of clusters for numeric data."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from kentroid.backends.cpu.dataset import open_sample
from kentroid.core.dataset import Dataset
from kentroid.engine.sampling import sample_coreset
from kentroid.metrics.criteria import CriterionScores
from kentroid.model_selection.adaptive_search import EXTENDED_MAX_K, FINAL_MAX_K, search_k
from kentroid.model_selection.candidates import validate_candidates
from kentroid.model_selection.decision_rule import (
    MAX_ALTERNATIVE_COUNT,
    MODERATE_GAIN_RATIO,
    KDecision,
    compute_gain_ratios,
)
from kentroid.model_selection.evidence import compute_evidence
from kentroid.model_selection.k_path import KPath, get_inertias
from kentroid.model_selection.practical_k import find_practical_k
from kentroid.model_selection.result import KSelection, build_selection
from kentroid.runtime.blas import limit_blas_threads

MIN_SAMPLE_SIZE = 5000
_SAMPLE_ROWS_PER_CLUSTER = 150


@limit_blas_threads()
def select_k(
    dataset: Dataset, candidates: Iterable[int] | None, rng: np.random.Generator, *, exact: bool = True
) -> KSelection:
    """Recommend one of `candidates`, or a k from 1 to `FINAL_MAX_K` if that is None.

    The decision is made on a coreset. If `exact`, the reported WCSS is computed on all rows; otherwise it is estimated
    from the coreset. The recommended k is the same in both cases.
    """
    candidates, warnings = validate_candidates(candidates, dataset.row_count)
    max_k = EXTENDED_MAX_K if candidates is None else candidates[-1]
    sample = sample_coreset(dataset, max_k, max(MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_CLUSTER * max_k), rng)
    with open_sample(sample) as coreset:
        path = KPath(coreset, rng)
        decision = search_k(path, candidates, rng)
        centers_by_k = {k: fit.centers for k, fit in path.fits.items()}
        find_stable_k = partial(find_practical_k, sample, centers_by_k, candidates, int(rng.integers(2**63)))
        if candidates is None:
            max_reported_k = max(10, max([decision.k, *decision.alternatives]) + 4)
            reported_k_values = [k for k in centers_by_k if k <= max_reported_k]
            if decision.k > 0.9 * FINAL_MAX_K:
                warnings.append(f"There may be more than {decision.k} groups. Specify a range of k to search further.")
        else:
            reported_k_values = candidates
            warnings += check_range_boundary(decision.k, candidates, dataset.row_count)
            gain_ratios = compute_gain_ratios(get_inertias(path.fits))
            decision = _restrict_to_candidates(decision, candidates, gain_ratios, find_stable_k)
    reported_centers = {k: centers_by_k[k] for k in reported_k_values}
    evidence = compute_evidence(sample, reported_centers, dataset.row_count, rng, dataset if exact else None)
    if decision.confidence == "low" and decision.k > 1:
        decision = _add_conventional_alternatives(decision, evidence.scores, evidence.elbow)
    return build_selection(decision, evidence=evidence, warnings=warnings, find_stable_k=find_stable_k)


def check_range_boundary(best_k: int, candidates: list[int], row_count: int) -> list[str]:
    """Return a warning if `best_k` suggests that the range of `candidates` is too narrow."""
    range_text = format_range(candidates)
    if best_k in candidates:
        is_at_boundary = best_k == candidates[-1] < row_count or best_k == candidates[0] > 2
        if len(candidates) > 1 and is_at_boundary:
            return [f"The best k, {best_k}, is at the edge of the range {range_text}. Widen the range to confirm it."]
    elif best_k > 1:
        return [f"The best k is past the edge of the range {range_text}: {best_k} scores better. Widen the range."]
    return []


def _restrict_to_candidates(
    decision: KDecision, candidates: list[int], gain_ratios: dict[int, float], find_stable_k: Callable[[], int]
) -> KDecision:
    """Return a decision whose k and alternatives are all among `candidates`."""
    alternatives = [k for k in decision.alternatives if k in candidates]
    if decision.k in candidates:
        return replace(decision, alternatives=alternatives)
    range_text = format_range(candidates)
    if decision.k == 1:
        return create_practical_decision(find_stable_k(), candidates)
    # Beyond the last group, the gain ratios are noise, so ties and missing ratios go to the value nearest the best k.
    k = max(candidates, key=lambda k: (max(gain_ratios.get(k, 0), MODERATE_GAIN_RATIO), -abs(k - decision.k)))
    has_elbow = gain_ratios.get(k, 0) > MODERATE_GAIN_RATIO
    criterion = "has the sharpest elbow" if has_elbow else "is nearest to the best k, and no value has an elbow"
    return KDecision(
        k=k,
        alternatives=[alternative for alternative in alternatives if alternative != k],
        confidence="low",
        reason=f"In {range_text}, {k} {criterion}.",
    )


def create_practical_decision(k: int, candidates: list[int]) -> KDecision:
    """Return the decision for data without groups, if `candidates` exclude 1."""
    reason = f"There are no natural groups; {k} is a practical number of segments in {format_range(candidates)}."
    return KDecision(k=k, alternatives=[], confidence="low", reason=reason, is_practical=True)


def format_range(candidates: list[int]) -> str:
    return f"{candidates[0]}..{candidates[-1]}"


def _add_conventional_alternatives(decision: KDecision, scores: list[CriterionScores], elbow: int) -> KDecision:
    """Append the k with the highest silhouette and the elbow to the alternatives of a low-confidence decision."""
    silhouettes = {score.k: score.silhouette for score in scores if score.silhouette is not None}
    best_silhouette_k = max(silhouettes, key=silhouettes.__getitem__, default=decision.k)
    alternatives = [k for k in dict.fromkeys([*decision.alternatives, best_silhouette_k, elbow]) if k != decision.k]
    return replace(decision, alternatives=alternatives[:MAX_ALTERNATIVE_COUNT])
