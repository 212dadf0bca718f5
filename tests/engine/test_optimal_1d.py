import numpy as np
import pytest
from support import naive

from kentroid import KMeans

DISTRIBUTIONS = {
    "skewed": lambda rng: rng.lognormal(size=60),
    "evenly spaced": lambda rng: np.arange(60.0),
    "repeated": lambda rng: rng.integers(0, 14, 60) * 1.0,
    "widely separated": lambda rng: rng.normal(size=60) + rng.integers(3, size=60) * 1e10,
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_single_feature_is_solved_exactly(distribution, is_weighted):
    rng = np.random.default_rng(2)
    values = DISTRIBUTIONS[distribution](rng)
    weights = rng.uniform(0.1, 5, 60) if is_weighted else np.ones(60)
    for k in (1, 2, 5, 13, 23, 41, 60):
        if k <= len(set(values)):
            model = KMeans(k).fit(values[:, None], sample_weight=weights if is_weighted else None)
            expected_inertia = naive.compute_optimal_1d_inertia(values, weights, k)
            assert model.inertia_ == pytest.approx(expected_inertia, rel=1e-7, abs=1e-9)


def test_fewer_distinct_values_of_positive_weight_than_clusters():
    X = np.array([[1.0], [1.0], [4.0], [9.0]])
    with pytest.warns(Warning, match="distinct clusters"):
        model = KMeans(3).fit(X, sample_weight=[1, 1, 2, 0])
    assert model.inertia_ == 0
    assert set(model.cluster_centers_.ravel()) == {1, 4}
