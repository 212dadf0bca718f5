import numpy as np
import pytest
from scipy import stats

from kentroid.model_selection.mixture.em import MixtureModel
from kentroid.model_selection.mixture.variables import encode_one_hot


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=200)
    values = rng.normal(labels, size=(2, 200))
    codes = np.where(rng.random(200) < 0.5, labels, rng.integers(3, size=200))
    return values - values.mean(axis=1, keepdims=True), codes, labels


def test_iteration_matches_naive_posterior(rows):
    values, codes, labels = rows
    means = np.array([values[:, labels == component].mean(axis=1) for component in range(3)])
    covariance = np.cov(values - means[labels].T, bias=True) + 0.005 * np.eye(2)
    densities = []
    for component in range(3):
        is_member = labels == component
        probabilities = (np.bincount(codes[is_member]) + np.bincount(codes) / 200) / (is_member.sum() + 1)
        normal_densities = stats.multivariate_normal(means[component], covariance).pdf(values.T)
        densities.append(is_member.mean() * normal_densities * probabilities[codes])

    fit = MixtureModel(values, [encode_one_hot(codes, 3)]).fit_labels(labels, 3, max_iter=1)
    np.testing.assert_allclose(fit.responsibilities, densities / np.sum(densities, axis=0), atol=1e-5)
    ridge_term = 0.005 * np.trace(np.linalg.inv(covariance)) / 2
    expected = np.log(np.sum(densities, axis=0)).mean() + np.log(2 * np.pi) - ridge_term
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-5)


def test_weights_equal_repeated_rows(rows):
    values, _, labels = rows
    counts = np.arange(200) % 3
    weighted = MixtureModel(values, [], weights=counts * 1.0).fit_labels(labels, 3, max_iter=5)
    repeated = MixtureModel(values.repeat(counts, axis=1), []).fit_labels(labels.repeat(counts), 3, max_iter=5)
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood, abs=1e-2)
    assert (weighted.labels.repeat(counts) == repeated.labels).mean() > 0.97
