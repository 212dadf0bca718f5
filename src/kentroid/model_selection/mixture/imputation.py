"""Nearest-neighbor imputation. Unlike the mean, a neighbor's value does not create a group between the real ones."""

import numpy as np

from kentroid.core.types import FloatArray, IntArray

_MAX_DONOR_COUNT = 1000


def find_donor_rows(points: FloatArray, is_missing: np.ndarray) -> IntArray:
    """Return, for each variable and row, the row from which to take the value. That is the row itself if it has one.

    `points` has shape (feature_count, n) with NaN for missing values, and `is_missing` has shape (variable_count, n).
    """
    donor_rows = np.tile(np.arange(points.shape[1]), (len(is_missing), 1))
    is_observed = (~np.isnan(points.T)).astype(np.float32)
    values = np.nan_to_num(points.T).astype(np.float32)
    # The squared distance over a recipient's observed features, up to a constant. A donor's missing value costs as
    # much as a random one.
    recipient_terms = np.hstack([is_observed, -2 * values])
    donor_terms = np.hstack([np.square(values) + 1 - is_observed, values])
    for variable_index in np.flatnonzero(is_missing.any(axis=1)):
        recipients = np.flatnonzero(is_missing[variable_index])
        donors = np.flatnonzero(~is_missing[variable_index])[:_MAX_DONOR_COUNT]
        nearest = (recipient_terms[recipients] @ donor_terms[donors].T).argmin(axis=1)
        # Rows with nothing to compare take successive donors, because one donor for all would be a point mass.
        is_empty = ~is_observed[recipients].any(axis=1)
        nearest[is_empty] = np.arange(np.count_nonzero(is_empty)) % len(donors)
        donor_rows[variable_index, recipients] = donors[nearest]
    return donor_rows
