import numpy as np
import pytest
from scipy import stats

from kentroid.model_selection.mixture.normal_scores import compute_normal_scores

UNIMODAL_SAMPLERS = {
    "uniform": lambda rng: rng.random(2000),
    "lognormal": lambda rng: rng.lognormal(0, 1.5, 2000),
    "cauchy": lambda rng: rng.standard_cauchy(2000),
    "counts": lambda rng: rng.poisson(2, 2000) * 1.0,
    "ratings": lambda rng: rng.binomial(4, 0.7, 2000) * 1.0,
    "zero-inflated": lambda rng: (rng.random(2000) < 0.5) * rng.lognormal(3, 0.7, 2000),
    "capped": lambda rng: np.minimum(rng.normal(size=2000), 1.2),
}


@pytest.mark.parametrize("name", UNIMODAL_SAMPLERS)
def test_unimodal_values_get_normal_scores(name):
    rng = np.random.default_rng(0)
    result = compute_normal_scores(UNIMODAL_SAMPLERS[name](rng), rng)
    assert not result.is_multimodal
    assert stats.kstest(result.scores, "norm").statistic < 0.06


@pytest.mark.parametrize("fraction", [0.5, 0.02])
def test_gap_between_groups_is_preserved(fraction):
    rng = np.random.default_rng(0)
    is_far = rng.random(2000) < fraction
    result = compute_normal_scores(rng.normal(20.0 * is_far), rng)
    assert result.is_multimodal
    assert result.scores[is_far].min() > result.scores[~is_far].max()


def test_scores_ignore_the_unit_and_keep_missing_values():
    values = np.append(np.random.default_rng(0).poisson(5, 300) * 1.0, np.nan)
    scores, rescaled = (
        compute_normal_scores(array, np.random.default_rng(1)).scores for array in (values, 100 * values + 7)
    )
    assert np.isnan(scores).tolist() == np.isnan(values).tolist()
    np.testing.assert_allclose(rescaled, scores, atol=1e-9)
