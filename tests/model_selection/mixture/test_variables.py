import numpy as np

from kentroid.model_selection.mixture.variables import extract_variables


def extract_from_columns(X):
    return extract_variables(X * 1.0, [range(index, index + 1) for index in range(X.shape[1])])


def test_dummy_columns_are_one_category_with_or_without_a_dropped_level():
    rng = np.random.default_rng(0)
    first = np.eye(3)[rng.integers(3, size=300)]
    second = np.eye(4)[rng.integers(4, size=300)][:, 1:]
    variables = extract_from_columns(np.column_stack([first, second, rng.integers(2, size=300)]))
    features_and_levels = sorted((sorted(variable.feature_indices), variable.level_count) for variable in variables)
    assert features_and_levels == [([0, 1, 2], 3), ([3, 4, 5], 4), ([6], 2)]


def test_rare_flags_that_never_coincide_stay_separate():
    X = np.zeros((300, 2))
    X[:5, 0] = 1
    X[5:10, 1] = 1
    assert len(extract_from_columns(X)) == 2


def test_constant_and_empty_columns_are_no_variables():
    X = np.column_stack([np.ones(10), np.full(10, np.nan), np.arange(10)])
    assert [variable.feature_indices for variable in extract_from_columns(X)] == [[2]]
