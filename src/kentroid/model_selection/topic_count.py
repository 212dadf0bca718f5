"""Selection of the number of topics for unit-length document vectors.

Real topics nest and overlap, so they are seldom separated by density gaps, and the silhouette keeps increasing with k.
The rule therefore uses the gain in explained variance from each additional cluster. If that gain decreases sharply
after some k whose clusters explain much of the variance, that k is selected. Otherwise no k is distinguished, and the
elbow gives a useful granularity.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kentroid.backends.cpu.dataset import CpuDataset, open_sample
from kentroid.core.errors import InputError
from kentroid.core.geometry import COSINE
from kentroid.core.messages import Parameter
from kentroid.core.types import FloatArray, IntArray
from kentroid.metrics.criteria import CriterionScores, compute_criteria
from kentroid.model_selection.candidates import validate_candidates
from kentroid.model_selection.decision_rule import LOOKAHEAD_COUNT, MAX_ALTERNATIVE_COUNT, KDecision, find_elbow
from kentroid.model_selection.k_path import KPath, fit_single_cluster, refine_path
from kentroid.model_selection.result import ComputedEvidence, KSelection, build_selection

MAX_TOPIC_COUNT = 60
_MIN_SAMPLE_SIZE = 5000
_SAMPLE_ROWS_PER_TOPIC = 40

_MODERATE_GAIN_RATIO = 1.5
_HIGH_GAIN_RATIO = 2.0
_VERY_HIGH_GAIN_RATIO = 4.0
_MIN_GAIN_RATIO_FOR_TWO = 3.0  # The first split has the largest gain in any case, and two topics are uninformative.
# Fractions of the variance. Two languages or sources also give a high gain ratio, but explain little of the variance.
_MIN_EXPLAINED_FRACTION = 0.2
_MIN_EXPLAINED_FRACTION_FOR_TWO = 0.3
_MIN_OVERLAPPING_TOPIC_COUNT = 3
_MAX_REPEATED_DOCUMENT_COUNT = 5  # If the documents are copies of at most this many texts, those are the topics.
_NEGLIGIBLE_VARIANCE = 1e-6


def select_topic_count(
    vectors: NDArray[np.floating],
    weights: FloatArray | None,
    candidates: Iterable[int] | None,
    rng: np.random.Generator,
    *,
    exact: bool = True,
) -> KSelection:
    """Recommend one of `candidates`, or at most `MAX_TOPIC_COUNT` if that is None.

    The result is 1 only if no larger k is feasible. If `exact`, the reported WCSS is computed on all rows; otherwise it
    is estimated from a sample. The recommended k is the same in both cases.
    """
    candidates, warnings = validate_candidates(candidates, len(vectors))
    sample_size = max(_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_TOPIC * max(candidates or [0]))
    # Duplicates are removed, so that a heavily repeated text does not dominate the variance.
    distinct_indices = _find_distinct_rows(vectors, weights)
    distinct_count = len(distinct_indices)
    with CpuDataset(vectors[distinct_indices[:sample_size]], geometry=COSINE) as sample:
        path = KPath(sample, rng)
        path.extend(k for k in _list_k_values(candidates, distinct_count) if k <= sample.row_count)
        variances = _compute_variance_curve(path)

    feasible_k_values = [k for k in candidates or variances if k in variances]
    if not feasible_k_values:
        raise InputError(
            f"Only {distinct_count} documents have distinct words. Set ",
            Parameter("k"),
            f" to a range within 1..{distinct_count}.",
        )
    elbow = find_elbow({k: path.fits[k].inertia for k in (1, *feasible_k_values)})
    decision = _apply_topic_rule(variances, feasible_k_values, elbow)
    is_repetitive = distinct_count <= min(len(vectors) / 2, _MAX_REPEATED_DOCUMENT_COUNT)
    if decision.confidence == "low" and is_repetitive and distinct_count in feasible_k_values:
        reason = f"After tokenization, all documents are copies of {distinct_count}."
        decision = KDecision(k=distinct_count, alternatives=[], confidence="high", reason=reason)
    if candidates and len(candidates) > 1 and decision.k == candidates[-1] < distinct_count:
        warnings.append(f"The best k, {decision.k}, is at the edge of the range. Widen the range to confirm it.")
    centers_by_k = {k: path.fits[k].centers for k in feasible_k_values}
    scores = _score_all_documents(vectors, weights, centers_by_k, sample_size, rng, exact=exact)
    evidence = ComputedEvidence(elbow=elbow, scores=scores)
    return build_selection(decision, evidence=evidence, warnings=warnings, find_stable_k=lambda: decision.k)


def _find_distinct_rows(vectors: NDArray[np.floating], weights: FloatArray | None) -> IntArray:
    """Return one index per distinct row with positive weight, sorted by hash so that the row order has no effect."""
    bits = np.ascontiguousarray(vectors, np.float32).view(np.uint32)
    multipliers = np.random.default_rng(0).integers(2**64, size=bits.shape[1], dtype=np.uint64)
    row_hashes = np.einsum("ij,j->i", bits, multipliers)
    row_indices = np.arange(len(row_hashes)) if weights is None else np.flatnonzero(weights)
    return row_indices[np.unique(row_hashes[row_indices], return_index=True)[1]]


def _list_k_values(candidates: list[int] | None, document_count: int) -> Iterable[int]:
    """Return the ascending values of k to fit. Candidates are padded with the neighbors that their gain ratios need."""
    if candidates is None:
        return range(1, min(MAX_TOPIC_COUNT, math.ceil(2 * math.sqrt(document_count))) + 1)
    larger = range(candidates[-1] + 1, candidates[-1] + LOOKAHEAD_COUNT + 1)
    return sorted({1, max(1, candidates[0] - 1), *candidates, *larger})


def _compute_variance_curve(path: KPath) -> dict[int, float]:
    """Return the within-cluster variance for each k, up to the first k at which it is negligible.

    It is measured around the unnormalized cluster means. Centers on the sphere would overstate the first gains.
    """
    variances = {}
    for k, fit in path.fits.items():
        statistics = path.dataset.compute_cluster_statistics(fit.centers)
        is_nonempty = statistics.counts > 0
        means = statistics.means[is_nonempty]
        mean_squared_norm = np.average((means * means).sum(axis=1), weights=statistics.weights[is_nonempty])
        variances[k] = max(1 - float(mean_squared_norm), 0)
        if variances[k] < _NEGLIGIBLE_VARIANCE:
            break
    return variances


def _compute_gain_ratios(variances: dict[int, float]) -> dict[int, float]:
    """Return each k's decrease in variance, divided by the largest later decrease."""
    k_values = list(variances)
    gains = [(variances[k] - variances[next_k]) / (next_k - k) for k, next_k in pairwise(k_values)]
    # The last values of k have too few later gains to be compared with.
    omitted_count = min(LOOKAHEAD_COUNT, max(len(k_values) // 3, 1))
    return {k: gains[index] / max(*gains[index + 1 :], 1e-9) for index, k in enumerate(k_values[1:-omitted_count])}


def _apply_topic_rule(variances: dict[int, float], feasible_k_values: list[int], elbow: int) -> KDecision:
    gain_ratios = {k: ratio for k, ratio in _compute_gain_ratios(variances).items() if k in feasible_k_values}
    if gain_ratios.get(2, 0) < _MIN_GAIN_RATIO_FOR_TWO:
        gain_ratios.pop(2, None)

    def is_eligible(k: int) -> bool:
        min_fraction = _MIN_EXPLAINED_FRACTION_FOR_TWO if k == 2 else _MIN_EXPLAINED_FRACTION
        explained_fraction = 1 - variances[k] / variances[1]
        return gain_ratios[k] > _MODERATE_GAIN_RATIO and explained_fraction > min_fraction

    # The square root favors individual topics over groups of topics.
    ranking = sorted(filter(is_eligible, gain_ratios), key=lambda k: -gain_ratios[k] * math.sqrt(k))
    if high_gain_k := next((k for k in ranking if gain_ratios[k] > _HIGH_GAIN_RATIO), None):
        best_k, *alternatives = (k for k in ranking if k <= 2 * high_gain_k)
        return KDecision(
            k=best_k,
            alternatives=alternatives[:MAX_ALTERNATIVE_COUNT],
            confidence="high" if gain_ratios[best_k] > _VERY_HIGH_GAIN_RATIO else "medium",
            reason=(
                f"The step to {best_k} topics explains {gain_ratios[best_k]:.1f} times as much variance as any later "
                "step."
            ),
        )

    best_k = min(feasible_k_values, key=lambda k: abs(k - max(elbow, _MIN_OVERLAPPING_TOPIC_COUNT)))
    alternatives = [k for k in gain_ratios if k not in (2, best_k) and k <= 3 * best_k]
    alternatives.sort(key=lambda k: -gain_ratios[k])
    reason = (
        f"The topics overlap, so no k is clearly best. Beyond {best_k}, each additional topic explains less variance. "
        "Use a smaller k for broad themes, or a larger k for detail."
    )
    return KDecision(k=best_k, alternatives=sorted(alternatives[:2]), confidence="low", reason=reason)


def _score_all_documents(
    vectors: NDArray[np.floating],
    weights: FloatArray | None,
    centers_by_k: dict[int, FloatArray],
    sample_size: int,
    rng: np.random.Generator,
    *,
    exact: bool,
) -> list[CriterionScores]:
    """Compute the criteria for all rows, including duplicates and weights."""
    with (
        CpuDataset(vectors, weights, geometry=COSINE) as dataset,
        open_sample(dataset.sample_rows(sample_size, rng)) as sample,
    ):
        total_weight = dataset.moments.total_weight
        scored_dataset = dataset if exact else sample
        weight_ratio = total_weight / scored_dataset.moments.total_weight
        total_sum_of_squares = fit_single_cluster(scored_dataset).inertia * weight_ratio
        fits = {
            k: replace(fit, inertia=fit.inertia * weight_ratio)
            for k, fit in refine_path(scored_dataset, centers_by_k, max_iter=3).items()
        }
        return compute_criteria(
            fits,
            sample,
            rng,
            total_sum_of_squares=total_sum_of_squares,
            row_count=len(vectors),
            total_weight=total_weight,
        )
