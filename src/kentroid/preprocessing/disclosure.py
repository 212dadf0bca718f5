"""The threshold rule of statistical disclosure control, for saved models and default reports.

They state a value, level or mean only if at least `MIN_GROUP_SIZE` rows share it. A parameter that would equal a
rarer value is averaged over several rows, or rounded to a coarse grid. This prevents reading a row's values from a
file. It is not differential privacy: exact means remain, and can be combined with knowledge of the other rows.
"""

import numpy as np

from kentroid.core.types import FloatArray, IntArray
from kentroid.statistics.distribution import compute_quantiles

MIN_GROUP_SIZE = 3  # In a group of two, either member can derive the other's value from the mean.


def is_small_group(row_counts: IntArray) -> np.ndarray:
    """Return whether each group has at least one row and fewer than `MIN_GROUP_SIZE`."""
    return (row_counts > 0) & (row_counts < MIN_GROUP_SIZE)


def estimate_median(sorted_values: FloatArray, row_counts: IntArray, weights: FloatArray) -> float:
    """Return the weighted median if enough rows share it, and otherwise the mean of the rows around it."""
    median = compute_quantiles(sorted_values, weights, 0.5)
    index = np.searchsorted(sorted_values, median)
    if row_counts[index] >= MIN_GROUP_SIZE:
        return float(median)
    return float(get_adjacent_rows(sorted_values, row_counts, np.array([index])).mean())


def get_adjacent_rows(sorted_values: FloatArray, row_counts: IntArray, indices: IntArray) -> FloatArray:
    """Return, for each of `sorted_values[indices]`, the values of the few rows around the boundary that follows it."""
    cumulative_counts = np.cumsum(row_counts)
    row_count = cumulative_counts[-1]
    window_size = min(MIN_GROUP_SIZE + 1, row_count)
    starts = (cumulative_counts[indices] - window_size // 2).clip(0, row_count - window_size)
    ranks = starts[:, None] + np.arange(window_size)
    return sorted_values[np.searchsorted(cumulative_counts, ranks, side="right")]


def round_to_grid(values: FloatArray, max_steps: FloatArray) -> FloatArray:
    """Round to multiples of the largest power of two in `max_steps`, or not at all where that is 0.

    An arbitrary step could be recovered from the result, and would reveal the values from which it was computed.
    """
    steps = floor_to_power_of_two(max_steps)
    return np.where(max_steps > 0, np.round(values / steps) * steps, values)


def floor_to_power_of_two(values: FloatArray) -> FloatArray:
    return np.ldexp(0.5, np.frexp(values)[1])
