"""Counter-based random numbers. Each depends only on a key, so it is the same for any batching and on any machine."""

import numpy as np
from numpy.typing import NDArray

from kentroid.core.types import FloatArray, IntArray
from kentroid.table.batch import Batch

type HashKeys = NDArray[np.uint64]

_SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
_SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def mix_keys(keys: HashKeys, salt: int = 0) -> HashKeys:
    """Hash `keys` with the output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    hashes = keys + np.uint64((salt + 1) * _SPLITMIX_INCREMENT % 2**64)
    for shift, multiplier in _SPLITMIX_ROUNDS:
        hashes ^= hashes >> np.uint64(shift)
        hashes *= np.uint64(multiplier)
    return hashes ^ (hashes >> np.uint64(31))


def hash_to_uniform(keys: HashKeys, salt: int = 0) -> FloatArray:
    """Map each key to a uniform number in [0, 1). Different values of `salt` give independent numbers."""
    mantissas = mix_keys(keys, salt) >> np.uint64(11)
    return mantissas.view(np.int64).astype(np.float64) * 2.0**-53


def sample_batch_rows(batch: Batch, probability: float | FloatArray) -> IntArray:
    """Return the batch-local indices of a Bernoulli sample that is keyed on each row's index in the table."""
    keys = np.arange(batch.start, batch.start + batch.row_count, dtype=np.uint64)
    return np.flatnonzero(hash_to_uniform(keys) < probability)
