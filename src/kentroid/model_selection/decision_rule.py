"""The rule that selects k from the WCSS curve and the density gaps between clusters.

The *gain ratio* of k is the decrease in log WCSS from the previous k, divided by the largest of the next three
decreases. A k is eligible if its gain ratio is high, or if significant density gaps separate all its neighboring
clusters. The eligible k with the highest objective, gain ratio x sqrt(k), is selected. The square root favors the
individual groups over coarser groups of groups. The result is 1 if no eligible k has any density gap, and no gaps
persist at larger k either.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Literal

from kentroid.model_selection.density_gaps import DensityGaps

Confidence = Literal["high", "medium", "low"]

LOOKAHEAD_COUNT = 3  # the number of larger k values that a gain ratio needs
MAX_ALTERNATIVE_COUNT = 3
SIGNIFICANT_Z_SCORE = 2.0
_WEAK_Z_SCORE = 0.5
HIGH_GAIN_RATIO = 2.0
MODERATE_GAIN_RATIO = 1.5
_MIN_PERSISTENCE = 4  # the number of k values at which disconnected components must appear
_ELBOW_SLOPE_RATIO = 1.4


@dataclass(frozen=True, slots=True, kw_only=True)
class KDecision:
    """A selected k and its justification. The first four fields are those of `KSelection`."""

    k: int
    alternatives: list[int]
    confidence: Confidence
    reason: str
    is_practical: bool = False  # whether k > 1 although there are no natural groups


def compute_gain_ratios(inertias: dict[int, float]) -> dict[int, float]:
    """Return the gain ratio of each ascending k that has a predecessor and `LOOKAHEAD_COUNT` successors."""
    k_values = [k for k, inertia in inertias.items() if inertia > 0]
    decreases = [math.log(inertias[k] / inertias[next_k]) / (next_k - k) for k, next_k in pairwise(k_values)]
    return {
        k_values[index + 1]: decreases[index] / max(*decreases[index + 1 : index + 1 + LOOKAHEAD_COUNT], 1e-9)
        for index in range(len(decreases) - LOOKAHEAD_COUNT)
    }


def apply_decision_rule(gain_ratios: dict[int, float], measure_gaps: Callable[[int], DensityGaps]) -> KDecision:
    """Select k. `measure_gaps(k)` is expensive, so it is called lazily, in descending order of the objective."""
    measure_gaps = functools.cache(measure_gaps)
    objectives = {k: gain_ratio * math.sqrt(k) for k, gain_ratio in gain_ratios.items()}
    ranking = sorted(objectives, key=objectives.__getitem__, reverse=True)

    def is_separated(k: int) -> bool:
        gaps = measure_gaps(k)
        return gaps.min_z_score > _WEAK_Z_SCORE and gaps.median_z_score > SIGNIFICANT_Z_SCORE

    def iterate_eligible() -> Iterator[int]:
        return (k for k in ranking if gain_ratios[k] > HIGH_GAIN_RATIO or is_separated(k))

    if not any(measure_gaps(k).median_z_score > _WEAK_Z_SCORE for k in iterate_eligible()):
        return _decide_from_weak_evidence(ranking, gain_ratios, measure_gaps)

    best_k = next(iterate_eligible())
    alternatives = [
        k
        for k in ranking
        if k != best_k
        and gain_ratios[k] > MODERATE_GAIN_RATIO
        and objectives[k] > objectives[best_k] / 2
        and (gain_ratios[k] > HIGH_GAIN_RATIO or measure_gaps(k).median_z_score > SIGNIFICANT_Z_SCORE)
    ]
    confidence: Confidence
    if gain_ratios[best_k] < HIGH_GAIN_RATIO:
        confidence = "low"
        alternatives += islice((k for k in iterate_eligible() if k != best_k and k not in alternatives), 2)
    elif all(objectives[k] < 0.75 * objectives[best_k] for k in alternatives):
        confidence = "high"
    else:
        confidence = "medium"
    return KDecision(
        k=best_k,
        alternatives=alternatives[:MAX_ALTERNATIVE_COUNT],
        confidence=confidence,
        reason=_format_reason(best_k, gain_ratios[best_k], is_separated(best_k)),
    )


def create_nonspherical_decision(group_count: int) -> KDecision:
    """Return the decision for groups that are separated but not spherical."""
    reason = (
        f"Density gaps separate the rows into {group_count} groups, but they are not spherical, so Euclidean k-means "
        "may split them. The Mahalanobis metric handles elongated groups."
    )
    return KDecision(k=group_count, alternatives=[1], confidence="low", reason=reason)


def has_elbow(inertias: dict[int, float]) -> bool:
    """Return whether log WCSS against log k, at widely spaced k, flattens as it does beyond the number of groups."""
    if not all(inertias.values()):
        return True
    slopes = [math.log(inertias[k] / inertias[next_k]) / math.log(next_k / k) for k, next_k in pairwise(inertias)]
    return any(
        slope > _ELBOW_SLOPE_RATIO * later_slope
        for index, slope in enumerate(slopes)
        for later_slope in slopes[index + 1 : index + 3]
    )


def find_elbow(inertias: dict[int, float]) -> int:
    """Return the k whose WCSS is farthest below the chord between the endpoints of the curve."""
    min_k = min(inertias)
    max_k = max(inertias)
    total_decrease = inertias[min_k] - inertias[max_k]
    return max(inertias, key=lambda k: (inertias[min_k] - inertias[k]) * (max_k - min_k) - total_decrease * (k - min_k))


def _decide_from_weak_evidence(
    ranking: list[int], gain_ratios: dict[int, float], measure_gaps: Callable[[int], DensityGaps]
) -> KDecision:
    """Select k if no eligible k has a density gap: from the median gap, from connected components, or else 1."""
    mostly_separated = [
        k
        for k in ranking
        if measure_gaps(k).median_z_score
        > SIGNIFICANT_Z_SCORE * (0.75 if gain_ratios[k] > MODERATE_GAIN_RATIO else 1.5)
    ]
    if mostly_separated:
        best_k, *other_k_values = mostly_separated
        reason = f"No k is clearly best, but at {best_k} density gaps separate most neighboring clusters."
        return KDecision(k=best_k, alternatives=[*other_k_values[:2], 1], confidence="low", reason=reason)

    # Elongated or curved groups need several clusters each, but the gaps between the groups persist over many k.
    component_counts = sorted((measure_gaps(k).component_count for k in ranking), reverse=True)
    if len(component_counts) >= _MIN_PERSISTENCE and component_counts[_MIN_PERSISTENCE - 1] > 1:
        return create_nonspherical_decision(component_counts[_MIN_PERSISTENCE - 1])

    alternatives = [k for k in ranking if gain_ratios[k] > HIGH_GAIN_RATIO][:MAX_ALTERNATIVE_COUNT]
    reason = "There are no natural groups: no value of k gives clusters that are separated by density gaps."
    return KDecision(k=1, alternatives=alternatives, confidence="medium" if alternatives else "high", reason=reason)


def _format_reason(k: int, gain_ratio: float, is_separated: bool) -> str:
    separation = "density gaps separate all neighboring clusters"
    if gain_ratio < MODERATE_GAIN_RATIO:
        return f"At {k} {separation}, although the WCSS curve has no clear elbow."
    gain = f"The step to {k} clusters reduces log WCSS {gain_ratio:.1f} times as much as any of the next three"
    return f"{gain}, and {separation}." if is_separated else f"{gain}, although some clusters overlap."
