"""Selection of the number of clusters for a table, from its `TableStructure`.

A knee of the mixture's likelihood decides k. Most real tables have none, and k is then the value whose k-means
partition has the best product of gain ratio and silhouette. Without groups, k is 1.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset, open_sample
from kentroid.core.dataset import Dataset, Sample
from kentroid.core.types import FloatArray
from kentroid.engine.metric_learning import count_distinct_values
from kentroid.engine.sampling import sample_coreset
from kentroid.metrics.silhouette import estimate_silhouette
from kentroid.model_selection.adaptive_search import EXTENDED_MAX_K, search_k
from kentroid.model_selection.candidates import validate_candidates
from kentroid.model_selection.decision_rule import (
    LOOKAHEAD_COUNT,
    MAX_ALTERNATIVE_COUNT,
    KDecision,
    compute_gain_ratios,
)
from kentroid.model_selection.evidence import DeferredEvidence, compute_evidence
from kentroid.model_selection.k_path import KPath, get_inertias
from kentroid.model_selection.mixture.knee import HIGH_SHARPNESS, TWO_WAY_FACTOR, Knee
from kentroid.model_selection.mixture.structure import TableStructure
from kentroid.model_selection.practical_k import PRACTICAL_K_VALUES, find_practical_k
from kentroid.model_selection.result import Evidence, KSelection, build_selection
from kentroid.model_selection.select_k import (
    MIN_SAMPLE_SIZE,
    check_range_boundary,
    create_practical_decision,
    select_k,
)

_MAX_SCORED_K = 10  # More groups than this need a knee, or density gaps.
_MAX_PRACTICAL_MIN_K = 5  # Unless the lower bound on k exceeds this, k stays within the practical range.
_MAX_CANDIDATE_K = 20  # A range that goes further is left to `select_k`.
_PATH_BUDGET_MULTIPLIER = 0.4
_SILHOUETTE_SAMPLE_SIZE = 1000
_MIN_ALTERNATIVE_FRACTION = 0.6  # of the best objective
_MIN_TWO_WAY_GAIN_RATIO = 2.5
_MIN_CONFIDENT_ROW_COUNT = 200
_MIN_CONTINUOUS_VALUE_COUNT = 20
_MAX_TILED_FEATURE_COUNT = 4
_MIN_CONTINUOUS_FRACTION = 0.2  # of the features
_SEED = 0


def select_table_k(
    dataset: Dataset, structure: TableStructure, candidates: Iterable[int] | None, *, exact: bool
) -> KSelection:
    """Recommend one of `candidates`, or any k for None. The result depends on no seed.

    `dataset` has the weighted features, and `exact` is as in `select_k`.
    """
    rng = np.random.default_rng(_SEED)
    candidates, warnings = validate_candidates(candidates, dataset.row_count)
    knees = [knee for knee in structure.knees if candidates is None or knee.k in candidates]
    if candidates and candidates[-1] > _MAX_CANDIDATE_K and not knees:
        selection = select_k(dataset, candidates, rng, exact=exact)
        return replace(selection, warnings=warnings + selection.warnings)

    sample = sample_coreset(dataset, EXTENDED_MAX_K, MIN_SAMPLE_SIZE, rng)
    centers_by_k: dict[int, FloatArray] = {}
    decision = _decide_from_knees(knees, structure) if knees else None
    if decision is None or structure.has_more_groups:
        with open_sample(sample) as coreset:
            path = KPath(coreset, rng)
            min_k = decision.k if decision else _MAX_SCORED_K
            needs_search = candidates is None or candidates[-1] > min_k
            finer_decision = _search_more_groups(path, structure, rng) if needs_search else None
            if finer_decision and finer_decision.k > min_k and (candidates is None or finer_decision.k in candidates):
                decision = finer_decision
            decision = decision or _decide_without_knee(path, structure, candidates, rng)
        centers_by_k = {k: fit.centers for k, fit in path.fits.items()}

    find_stable_k = partial(find_practical_k, sample, centers_by_k, candidates, _SEED)
    if candidates:
        warnings += check_range_boundary(
            structure.knees[0].k if structure.knees else decision.k, candidates, dataset.row_count
        )
        if decision.k not in candidates:
            decision = create_practical_decision(find_stable_k(), candidates)
    max_reported_k = min(dataset.row_count, max(_MAX_SCORED_K, max([decision.k, *decision.alternatives]) + 4))
    fit_centers = partial(_fit_centers, sample, centers_by_k, candidates or range(1, max_reported_k + 1))
    evidence: Evidence = DeferredEvidence(sample, dataset.row_count, fit_centers)
    if exact:
        evidence = compute_evidence(sample, fit_centers(), dataset.row_count, rng, dataset)
    return build_selection(decision, evidence=evidence, warnings=warnings, find_stable_k=find_stable_k)


def _fit_centers(sample: Sample, centers_by_k: dict[int, FloatArray], k_values: Iterable[int]) -> dict[int, FloatArray]:
    """Return the centers for `k_values`, from `centers_by_k` if it has them all."""
    if not centers_by_k.keys() >= set(k_values):
        with open_sample(sample) as coreset:
            path = KPath(coreset, np.random.default_rng(_SEED))
            path.extend(k_values)
        centers_by_k = {k: fit.centers for k, fit in path.fits.items()}
    return {k: centers_by_k[k] for k in k_values}


def _decide_from_knees(knees: list[Knee], structure: TableStructure) -> KDecision:
    """`knees` are those of `structure` that are among the candidates."""
    best, *others = knees
    is_best = best == structure.knees[0] and not structure.has_more_groups
    if np.isinf(best.sharpness):
        reason = f"The rows are copies of only {best.k} distinct points."
    else:
        reason = (
            f"In a mixture model, the step to {best.k} groups raises the log-likelihood {best.sharpness:.1f} times "
            "as much as any of the next three."
        )
    is_clear = (
        is_best and best.sharpness >= HIGH_SHARPNESS and all(knee.sharpness < best.sharpness / 2 for knee in others)
    )
    return KDecision(
        k=best.k,
        alternatives=[knee.k for knee in others[:MAX_ALTERNATIVE_COUNT]],
        confidence="high" if is_clear else "medium",
        reason=reason,
    )


def _decide_without_knee(
    path: KPath, structure: TableStructure, candidates: list[int] | None, rng: np.random.Generator
) -> KDecision:
    row_count = int(np.count_nonzero(path.dataset.weights_or_ones))
    max_k = _MAX_SCORED_K if structure.min_k > _MAX_PRACTICAL_MIN_K else PRACTICAL_K_VALUES[-1]
    max_k = candidates[-1] if candidates else min(max_k, max(2, row_count // 2), row_count - 1)
    lookahead_count = LOOKAHEAD_COUNT if structure.has_groups else 0
    path.extend(range(2, max(max_k, min(row_count, max_k + lookahead_count)) + 1), _PATH_BUDGET_MULTIPLIER)
    if path.fits[1].inertia == 0:
        return KDecision(k=1, alternatives=[], confidence="high", reason="All rows are identical.")
    if structure.has_groups is False:
        is_clear = row_count >= _MIN_CONFIDENT_ROW_COUNT and not structure.has_dependence
        reason = (
            "There are no natural groups: a mixture of groups fits no better than one distribution with a single mode."
            if structure.has_dependence
            else "There are no natural groups: the columns are independent, and none has more than one mode."
        )
        return KDecision(k=1, alternatives=[], confidence="high" if is_clear else "medium", reason=reason)

    candidates = candidates or list(range(2, max_k + 1))
    min_k = min(structure.min_k, max(candidates, default=1))
    return _decide_from_partitions(path, [k for k in candidates if k >= min_k], structure, rng)


def _search_more_groups(path: KPath, structure: TableStructure, rng: np.random.Generator) -> KDecision | None:
    """Look for more groups than the mixture has components, by the density gaps in the continuous features."""
    dataset = path.dataset
    X = dataset.matrix.array
    is_continuous = count_distinct_values(X[:: 1 + len(X) // 500]) >= _MIN_CONTINUOUS_VALUE_COUNT
    # In few dimensions, groups can tile the space so evenly that the first components gain little.
    may_tile = np.count_nonzero(is_continuous) <= _MAX_TILED_FEATURE_COUNT and (
        structure.has_groups or structure.has_dependence
    )
    if is_continuous.mean() < _MIN_CONTINUOUS_FRACTION or not (structure.has_more_groups or may_tile):
        return None
    if is_continuous.all():
        decision = search_k(path, None, rng)
    else:
        with CpuDataset(np.ascontiguousarray(X[:, is_continuous]), dataset.weights_or_none) as continuous:
            decision = search_k(KPath(continuous, rng), None, rng)
    return decision if decision.confidence != "low" else None


def _decide_from_partitions(
    path: KPath, k_values: list[int], structure: TableStructure, rng: np.random.Generator
) -> KDecision:
    dataset = path.dataset
    gain_ratios = compute_gain_ratios(get_inertias(path.fits)) if structure.has_groups else {}
    # A two-way split is weak if it has no elbow and no large gain in likelihood, or if it only sets one row apart.
    is_weak_two_way_split = 0 < gain_ratios.get(2, 0) < _MIN_TWO_WAY_GAIN_RATIO and structure.min_k < 2
    silhouettes = {}
    for k in k_values:
        labels = dataset.assign_labels(path.fits[k].centers)
        is_weak_two_way_split |= k == 2 and bool(np.bincount(labels).min() == 1)
        if 1 < k == len(np.unique(labels)) < dataset.row_count:
            X = dataset.matrix.array
            silhouettes[k] = estimate_silhouette(X, labels, dataset.weights_or_none, rng, _SILHOUETTE_SAMPLE_SIZE).mean
    if not silhouettes:
        reason = "There are too few distinct rows to compare values of k."
        return KDecision(k=min(k_values, default=1), alternatives=[], confidence="low", reason=reason)

    if is_weak_two_way_split and len(silhouettes) > 1:
        silhouettes.pop(2, None)
    two_way_factor = TWO_WAY_FACTOR if structure.has_groups else 1
    objectives = {
        k: gain_ratios.get(k, 1) * max(silhouette, 0.01) / (two_way_factor if k == 2 else 1)
        for k, silhouette in silhouettes.items()
    }
    best_k, *other_k_values = sorted(objectives, key=objectives.__getitem__, reverse=True)
    alternatives = [k for k in other_k_values if objectives[k] >= _MIN_ALTERNATIVE_FRACTION * objectives[best_k]]
    if structure.has_groups is None:
        reason = f"There are too few rows to test for groups, so {best_k} is selected by the silhouette."
    elif structure.knees:
        reason = f"Within the range, {best_k} has the best combination of elbow and silhouette."
    else:
        reason = f"The number of groups is not well defined; {best_k} has the best combination of elbow and silhouette."
    return KDecision(k=best_k, alternatives=alternatives[:2], confidence="low", reason=reason)
