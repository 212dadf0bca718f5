import numpy as np

from kentroid.model_selection.mixture.knee import count_large_components, find_knees, has_significant_gain


def test_knee_is_the_last_large_gain():
    gains = np.array([[0.5, 0.1, 0.3, 0.03, 0.02, 0.03], [0.6, 0.3, 0.4, 0.0, 0.0, 0.0]])
    assert [knee.k for knee in find_knees(gains, penalty=0.01, numeric_count=5)] == [4]


def test_gradual_decrease_has_no_knee_but_bounds_k():
    gains = np.tile([0.6, 0.4, 0.3, 0.15, 0.12, 0.1], (2, 1))
    assert find_knees(gains, penalty=0.01, numeric_count=5) == []
    assert count_large_components(gains, penalty=0.01) == 4


def test_gains_of_the_values_alone_are_no_evidence_of_groups():
    assert not has_significant_gain(np.array([[0.01, 0.0, 0.01], [0.3, 0.2, 0.1]]), penalty=0.01)


def test_small_gains_are_groups_only_if_the_values_are_a_gaussian_mixture():
    score_gains = [0.03, 0.02, 0.03, 0.0, 0.0, 0.0]
    assert has_significant_gain(np.array([score_gains, [0.08, 0.05, 0.07, 0.0, 0.0, 0.0]]), penalty=0.004)
    assert not has_significant_gain(np.array([score_gains, [0.08, 0.05, 0.07, 0.03, 0.02, 0.03]]), penalty=0.004)
