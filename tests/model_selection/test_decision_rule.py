import math

import pytest

from kentroid.model_selection.decision_rule import apply_decision_rule, compute_gain_ratios, find_elbow
from kentroid.model_selection.density_gaps import DensityGaps

SEPARATED = DensityGaps(min_z_score=5, median_z_score=5, component_count=3)
UNIMODAL = DensityGaps(min_z_score=-1, median_z_score=-1, component_count=1)


def test_gain_ratio_divides_by_the_largest_of_the_next_three_decreases():
    log_inertias = [20, 14, 12, 9, 8, 7]
    inertias = {k: math.exp(value) for k, value in enumerate(log_inertias, 1)}
    assert compute_gain_ratios(inertias) == pytest.approx({2: 6 / 3, 3: 2 / 3})


def test_density_gaps_are_measured_only_for_the_best_k_if_it_is_conclusive():
    measured_k_values = []

    def measure_gaps(k):
        measured_k_values.append(k)
        return SEPARATED

    decision = apply_decision_rule({2: 1.0, 3: 6.0, 4: 1.0}, measure_gaps)
    assert (decision.k, decision.confidence, measured_k_values) == (3, "high", [3])


def test_high_gain_ratio_without_density_gaps_is_only_an_alternative():
    decision = apply_decision_rule({2: 1.0, 3: 6.0, 4: 1.0}, lambda k: UNIMODAL)
    assert (decision.k, decision.alternatives, decision.confidence) == (1, [3], "medium")


def test_elbow_is_farthest_below_the_chord():
    assert find_elbow({1: 100, 2: 60, 3: 10, 4: 8, 5: 7}) == 3
