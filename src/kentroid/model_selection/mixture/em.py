"""A mixture model for numeric and categorical variables, fitted by expectation-maximization (EM).

The numeric variables are Gaussian with one covariance for all components, which corresponds to k-means with a
Mahalanobis metric. The categorical variables are independent within a component.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kentroid.core.types import FloatArray, IntArray

_RIDGE = 0.005  # relative to the variance of a variable
_TOLERANCE = 5e-4  # of the log-likelihood per row
_MIN_LOG_RATIO = -30.0  # Smaller responsibilities would give subnormal products, which are slow.


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class MixtureFit:
    responsibilities: NDArray[np.float32]  # shape (k, n)
    log_likelihood: float  # per row, up to a constant

    @property
    def labels(self) -> IntArray:
        return self.responsibilities.argmax(axis=0)

    @property
    def entropy(self) -> float:
        """The mean entropy of a row's responsibilities, which is near 0 if the components do not overlap."""
        return float(-(self.responsibilities * np.log(self.responsibilities)).sum(axis=0).mean())


class MixtureModel:
    """The complete rows to which mixtures are fitted.

    Parameters
    ----------
    numeric_values : ndarray of shape (numeric_count, n)
        The standardized numeric variables.
    indicators : sequence of ndarray of shape (level_count, n)
        The one-hot encoding of each categorical variable.
    weights : ndarray of shape (n,), optional
        The weight of each row.
    shrinkage : float
        The fraction by which the covariances between different variables are reduced.
    """

    def __init__(
        self,
        numeric_values: FloatArray,
        indicators: Sequence[FloatArray],
        *,
        weights: FloatArray | None = None,
        shrinkage: float = 0.0,
    ) -> None:
        self.numeric_count, self.row_count = numeric_values.shape
        self._weights = np.ones(self.row_count) if weights is None else weights / weights.mean()
        # The last feature is constant, so that one product gives the sums and the sizes of the components.
        self._features = np.concatenate([numeric_values, *indicators, np.ones((1, self.row_count))], dtype=np.float32)
        self._weighted_features = np.ascontiguousarray((self._features * self._weights).T, np.float32)
        values = self._features[: self.numeric_count].astype(np.float64)
        identity = np.eye(self.numeric_count)
        self._second_moments = values * self._weights @ values.T / self.row_count + _RIDGE * identity
        self._covariance_factors = 1 - shrinkage * (1 - identity)
        self._level_frequencies = (self._features[self.numeric_count : -1] @ self._weights / self.row_count).clip(1e-9)
        self.parameters_per_component = len(self._features) - len(indicators)

    def compute_points(self) -> FloatArray:
        """Return rows for Euclidean methods. Indicators are scaled as in correspondence analysis."""
        points = self._features[:-1].T.astype(np.float64, order="C")
        frequencies = self._level_frequencies
        points[:, self.numeric_count :] -= frequencies
        points[:, self.numeric_count :] /= np.sqrt(2 * frequencies)
        return points

    def fit_labels(self, labels: IntArray, k: int, max_iter: int) -> MixtureFit:
        """Run EM from a partition."""
        return self.fit((labels == np.arange(k)[:, None]).astype(np.float32), max_iter)

    def fit(self, responsibilities: NDArray[np.float32], max_iter: int) -> MixtureFit:
        """Run EM from `responsibilities`."""
        log_likelihood = -np.inf
        for _ in range(max_iter):
            previous_log_likelihood = log_likelihood
            responsibilities, log_likelihood = self._run_iteration(responsibilities)
            if log_likelihood - previous_log_likelihood < _TOLERANCE:
                break
        return MixtureFit(responsibilities=responsibilities, log_likelihood=log_likelihood)

    def _run_iteration(self, responsibilities: NDArray[np.float32]) -> tuple[NDArray[np.float32], float]:
        numeric_count = self.numeric_count
        totals = (responsibilities @ self._weighted_features).astype(np.float64)
        sums = totals[:, :numeric_count]
        sizes = totals[:, -1:] + 1e-9
        means = sums / sizes
        covariance = (self._second_moments - means.T @ sums / self.row_count) * self._covariance_factors
        precision = np.linalg.inv(covariance)

        # The log density of a component is linear in the features, apart from a term that all components share.
        coefficients = np.empty(totals.shape, np.float32)
        coefficients[:, :numeric_count] = slopes = means @ precision
        level_counts = totals[:, numeric_count:-1] + self._level_frequencies
        coefficients[:, numeric_count:-1] = np.log(level_counts / (sizes + 1))
        coefficients[:, -1] = np.log(sizes[:, 0] / self.row_count) - 0.5 * np.vecdot(slopes, means)
        shared_term = -0.5 * (np.linalg.slogdet(covariance)[1] + np.vdot(precision, self._second_moments))

        densities = coefficients @ self._features
        max_log_densities = densities.max(axis=0)
        densities -= max_log_densities
        np.exp(np.maximum(densities, _MIN_LOG_RATIO, out=densities), out=densities)
        row_totals = densities.sum(axis=0)
        densities /= row_totals
        row_terms = (max_log_densities + np.log(row_totals)) @ self._weights
        return densities, float(row_terms / self.row_count + shared_term)
