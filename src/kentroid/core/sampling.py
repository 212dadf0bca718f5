"""Random generators, and the allocation of samples to rows, clusters and partitions.

Importance sampling follows Bachem, Lucic and Krause, "Practical coreset constructions for machine learning", 2017.
`_INERTIA_FRACTION` of a sample is allocated in proportion to inertia, which finds rare distant rows. The remainder is
stratified by cluster: mostly in proportion to weight, and partly in equal parts, which covers small clusters. The
functions here only compute rates; each back end samples its own rows at those rates.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.core.types import FloatArray

_INERTIA_FRACTION = 0.5
# These two divide the stratified part of a sample.
_PROPORTIONAL_FRACTION = 0.75
_EQUAL_FRACTION = 1 - _PROPORTIONAL_FRACTION
_MIN_ROWS_PER_STRATUM = 10
# Without a salt, data that was generated from the same seed would be correlated with the samples of it.
_SEED_SALT = 0x6B656E74


def create_rng(random_state: Any) -> np.random.Generator:
    """Convert `random_state` to a generator. As in scikit-learn, None uses NumPy's global random state."""
    if random_state is None or random_state is np.random or isinstance(random_state, np.random.RandomState):
        return np.random.default_rng((random_state or np.random).randint(2**31, size=4, dtype=np.int64))
    if isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return np.random.default_rng([int(random_state), _SEED_SALT])
    raise InputError(
        Parameter("random_state"),
        f" must be an integer of at least 0, a RandomState or a Generator, not {random_state!r}.",
    )


@dataclass(frozen=True, slots=True, eq=False)
class SamplingRates:
    """A row's expected count in a sample is `weight * (squared_distance * inertia_rate + cluster_rates[label])`."""

    inertia_rate: float
    cluster_rates: FloatArray  # (k,)


def compute_sampling_rates(
    size: float, cluster_weights: FloatArray, total_weight: float, inertia: float
) -> SamplingRates:
    """Return the rates of an importance sample of about `size` rows, from the clusters of some reference centers."""
    stratified_size = (1 - _INERTIA_FRACTION) * size
    # The rate of an empty cluster is only ever multiplied by zero weights, so any finite value will do.
    divisors = len(cluster_weights) * np.where(cluster_weights > 0, cluster_weights, 1)
    with np.errstate(all="ignore"):
        cluster_rates = stratified_size * (
            _PROPORTIONAL_FRACTION / np.float64(total_weight) + _EQUAL_FRACTION / divisors
        )
    inertia_rate = _INERTIA_FRACTION * size / inertia if inertia > 0 else 0.0
    return SamplingRates(inertia_rate=inertia_rate, cluster_rates=cluster_rates)


def allocate_to_partitions(size: int, weight_fractions: FloatArray, inertias: FloatArray) -> FloatArray:
    """Return the part of an importance sample of `size` rows that each partition contributes."""
    if not inertias.any():
        return size * weight_fractions
    return size * ((1 - _INERTIA_FRACTION) * weight_fractions + _INERTIA_FRACTION * (inertias / inertias.sum()))


def compute_stratified_rates(size: int, cluster_weights: FloatArray) -> FloatArray:
    """Return each cluster's inclusion probability per unit of weight, for a stratified sample of about `size` rows."""
    fractions = _PROPORTIONAL_FRACTION * cluster_weights / cluster_weights.sum() + _EQUAL_FRACTION / len(
        cluster_weights
    )
    stratum_sizes = np.maximum(size * fractions, _MIN_ROWS_PER_STRATUM)
    return stratum_sizes / np.where(cluster_weights > 0, cluster_weights, 1)


def compute_thresholded_probabilities(
    rate: float, weights: FloatArray, squared_distances: FloatArray, threshold: float
) -> FloatArray:
    """Return inclusion probabilities of `rate` per unit of weight, which grow linearly above a squared distance.

    Unlike `compute_sampling_rates`, this needs no totals over the data. A row's probability depends only on the row,
    so a single pass gives the same sample for any batch size and row order.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        return (rate * weights * (squared_distances / threshold).clip(min=1)).clip(max=1)
