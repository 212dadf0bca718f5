"""Extension of the k path as far as the decision rule needs, and the special cases that the rule does not cover."""

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.metrics.criteria import compute_principal_axes
from kentroid.metrics.silhouette import estimate_silhouette
from kentroid.model_selection.decision_rule import (
    LOOKAHEAD_COUNT,
    SIGNIFICANT_Z_SCORE,
    KDecision,
    apply_decision_rule,
    compute_gain_ratios,
    create_nonspherical_decision,
    has_elbow,
)
from kentroid.model_selection.density_gaps import jitter_discrete_features, measure_density_gaps
from kentroid.model_selection.k_path import KPath, get_inertias

# Many groups look unimodal until k approaches their number, so the path is extended in stages.
_INITIAL_MAX_K = 19
EXTENDED_MAX_K = 67
FINAL_MAX_K = 256
_PROBE_COUNT = 6
_PROBE_GROWTH_FACTOR = 1.3
_MAX_PADDING_COUNT = 12  # values of k on each side of the candidates

_MIN_DENSITY_ROW_COUNT = 30  # Density gaps cannot be measured with fewer rows.
_MAX_REPEATED_POINT_COUNT = 12  # If the rows are copies of at most this many points, those points are the groups.
_MAX_PURSUIT_FEATURE_COUNT = 30
_MIN_PURSUIT_ROWS_PER_FEATURE = 30


def search_k(path: KPath, candidates: list[int] | None, rng: np.random.Generator) -> KDecision:
    """Extend `path` until the decision rule can select k. The result may be outside the sorted `candidates`."""
    row_count = int(np.count_nonzero(path.dataset.weights_or_ones))
    k_limit = min(row_count, max(10, row_count // 4 + LOOKAHEAD_COUNT))
    if candidates is None:
        path.extend(range(2, min(k_limit, _INITIAL_MAX_K) + 1))
    else:
        k_values = _pad_candidates(candidates, k_limit)
        path.extend(k_values[: k_values.index(candidates[-1]) + 1 + LOOKAHEAD_COUNT])
        path.extend(k_values, budget_multiplier=0.25)  # The rest only detects a range that ends too early.

    if decision := _decide_for_repeated_points(path, row_count):
        return decision
    if row_count < _MIN_DENSITY_ROW_COUNT:
        return _decide_by_silhouette(path, row_count, rng)

    with jitter_discrete_features(path.dataset, rng) as jittered:
        decision = _decide_from_path(path, jittered)
        while candidates is None and (max_k := _choose_next_max_k(path, jittered, k_limit, decision)):
            path.extend(range(path.max_k + 1, max_k + 1))
            decision = _decide_from_path(path, jittered)
        if decision.k > 1:
            return decision
        return _decide_by_projection_pursuit(jittered, rng) or decision


def _pad_candidates(candidates: list[int], k_limit: int) -> list[int]:
    """Return `candidates` and equally spaced values on both sides, for the gain ratios and to detect a better k."""
    step = max(1, (candidates[-1] - candidates[0]) // max(1, len(candidates) - 1))
    larger_count = min(candidates[-1] // step, _MAX_PADDING_COUNT) + LOOKAHEAD_COUNT
    smaller = range(candidates[0] - step, 1, -step)[:_MAX_PADDING_COUNT]
    larger = range(candidates[-1] + step, k_limit + 1, step)[:larger_count]
    return sorted({*smaller, *candidates, *larger})


def _decide_from_path(path: KPath, jittered: CpuDataset) -> KDecision:
    gain_ratios = compute_gain_ratios(get_inertias(path.fits))
    return apply_decision_rule(gain_ratios, lambda k: measure_density_gaps(jittered, path.fits[k].centers))


def _choose_next_max_k(path: KPath, jittered: CpuDataset, k_limit: int, decision: KDecision) -> int | None:
    """Return the k to extend the path to, or None if larger k shows neither an elbow nor density gaps."""
    max_k = path.max_k
    k_limit = min(k_limit, FINAL_MAX_K + LOOKAHEAD_COUNT)
    if max_k >= k_limit:
        return None
    is_conclusive = decision.k > 1 and decision.confidence != "low"
    if max_k >= EXTENDED_MAX_K:
        fits = {max_k: path.fits[max_k]}
        next_max_k = min(k_limit, 2 * max_k)
    else:
        smaller_k = round(max_k / _PROBE_GROWTH_FACTOR)
        probe_k_values = {
            min(k_limit, round(max_k * _PROBE_GROWTH_FACTOR**exponent)) for exponent in range(1, _PROBE_COUNT + 1)
        }
        fits = {smaller_k: path.fits[smaller_k]} | path.probe_larger_k(sorted(probe_k_values))
        next_max_k = min(k_limit, EXTENDED_MAX_K)
        if has_elbow(get_inertias(fits)):
            return next_max_k
    if is_conclusive:
        return None
    z_scores = (measure_density_gaps(jittered, fit.centers).median_z_score for fit in fits.values())
    return next_max_k if any(z_score > SIGNIFICANT_Z_SCORE for z_score in z_scores) else None


def _decide_for_repeated_points(path: KPath, row_count: int) -> KDecision | None:
    """Return the number of distinct rows if it is small and they are repeated, and otherwise None."""
    point_count = min((k for k, fit in path.fits.items() if fit.inertia == 0), default=row_count)
    if point_count == 1:
        reason = "All rows are identical."
    elif point_count <= min(_MAX_REPEATED_POINT_COUNT, row_count // 3):
        reason = f"The rows are copies of only {point_count} distinct points."
    else:
        return None
    return KDecision(k=point_count, alternatives=[], confidence="high", reason=reason)


def _decide_by_silhouette(path: KPath, row_count: int, rng: np.random.Generator) -> KDecision:
    dataset = path.dataset
    silhouettes = {}
    for k, fit in path.fits.items():
        if 1 < k < row_count:
            labels = dataset.assign_labels(fit.centers)
            silhouettes[k] = estimate_silhouette(dataset.matrix.array, labels, dataset.weights_or_none, rng).mean
    if not silhouettes:
        return KDecision(k=1, alternatives=[], confidence="low", reason="There are too few rows to detect groups.")
    best_k, *other_k_values = sorted(silhouettes, key=silhouettes.__getitem__, reverse=True)
    reason = (
        f"{best_k} clusters have the highest silhouette ({silhouettes[best_k]:.2f}); "
        "there are too few rows to test for density gaps."
    )
    alternatives = [k for k in other_k_values[:2] if silhouettes[k] > 0.9 * silhouettes[best_k]]
    return KDecision(k=best_k, alternatives=alternatives, confidence="low", reason=reason)


def _decide_by_projection_pursuit(dataset: CpuDataset, rng: np.random.Generator) -> KDecision | None:
    """Detect parallel elongated groups, which look unimodal except along the direction of minimum kurtosis.

    That direction is an eigenvector of the fourth-moment matrix of the whitened rows (Peña, Prieto and Viladomat,
    2010). `dataset` must have explicit weights.
    """
    max_feature_count = min(_MAX_PURSUIT_FEATURE_COUNT, dataset.row_count // _MIN_PURSUIT_ROWS_PER_FEATURE)
    if dataset.matrix.is_sparse or not 1 < dataset.feature_count <= max_feature_count:
        return None
    weights = dataset.kernel_weights
    variances, axes = compute_principal_axes(dataset)
    has_variance = variances > 1e-10 * variances.max()
    whitening = axes[:, has_variance] / np.sqrt(variances[has_variance])
    whitened = np.einsum("ni,ij->nj", dataset.matrix.array - dataset.moments.mean, whitening)
    kurtosis_matrix = np.einsum("n,ni,nj->ij", weights * (whitened * whitened).sum(axis=1), whitened, whitened)
    direction = np.linalg.eigh(kurtosis_matrix).eigenvectors[:, :1]
    with CpuDataset(np.einsum("ni,ij->nj", whitened, direction).astype(dataset.precision), weights) as projected:
        path = KPath(projected, rng)
        path.extend(range(2, 11))
        gain_ratios = compute_gain_ratios(get_inertias(path.fits))
        separated_k_values = [
            k
            for k in gain_ratios
            if measure_density_gaps(projected, path.fits[k].centers).min_z_score > 1.5 * SIGNIFICANT_Z_SCORE
        ]
    if not separated_k_values:
        return None
    return create_nonspherical_decision(max(separated_k_values, key=gain_ratios.__getitem__))
