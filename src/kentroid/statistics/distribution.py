"""The distribution of a numeric column, in the form that preprocessing needs. It does not depend on the row order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from kentroid.core.types import FloatArray, IntArray
from kentroid.runtime.threads import parallel_map
from kentroid.statistics.histogram_sketch import (
    HistogramSketch,
    select_weighted_rows,
    sketch_columns,
    sort_non_missing,
)
from kentroid.table.batch import WeightFunction
from kentroid.table.table import Table

_MAX_BIN_COUNT = 8192
_EXACT_END_COUNT = 2048
_CHUNK_SIZE = 1 << 16  # Bounds the size of temporary arrays.


@dataclass(frozen=True, slots=True, eq=False)
class Distribution:
    """A weighted histogram of a column, with summary statistics.

    Attributes
    ----------
    values : ndarray
        The distinct values in ascending order. If there are many, the smallest and largest are kept, and one value
        represents each bin between them.
    counts : ndarray
        The number of rows for each of `values`.
    fractions : ndarray
        The fraction of the total weight for each of `values`.
    distinct_count, missing_count : int
        The numbers of distinct and of missing values.
    consecutive_count : int
        The number of pairs of distinct values that differ by exactly 1, or 0 unless `is_integer`.
    is_integer : bool
        Whether all values are integers.
    mean, std : float
        The weighted mean and standard deviation.
    exact_mean : float or None
        The mean of the rows if the other statistics are estimated from a sketch, and otherwise None.
    """

    values: FloatArray
    counts: IntArray
    fractions: FloatArray
    distinct_count: int
    missing_count: int
    consecutive_count: int
    is_integer: bool
    mean: float
    std: float
    exact_mean: float | None = None

    @classmethod
    def from_values(cls, values: FloatArray, weights: FloatArray | None = None) -> Self:
        """Compute exact statistics of `values`, which have NaN for missing values, with positive `weights`."""
        sorted_values, sorted_weights = sort_non_missing(values, weights)
        row_count = len(sorted_values)
        if row_count == 0:
            return cls._create_empty(missing_count=len(values))

        is_new_value = sorted_values[1:] != sorted_values[:-1]
        distinct_count = 1 + int(np.count_nonzero(is_new_value))
        is_lossless = distinct_count <= _MAX_BIN_COUNT
        if is_lossless:
            starts = np.concatenate([[0], np.flatnonzero(is_new_value) + 1])
        else:
            starts = _compute_equal_frequency_starts(row_count)
        # Each bin is represented by its median, and bins with the same median are combined.
        sizes = np.diff(starts, append=row_count)
        bin_values, first_bins = np.unique(sorted_values[starts + sizes // 2], return_index=True)
        counts = np.add.reduceat(sizes, first_bins)
        bin_weights = counts if sorted_weights is None else np.add.reduceat(sorted_weights, starts[first_bins])

        if is_lossless:  # The bins give the same statistics as the rows, with less work.
            sorted_values = bin_values
            sorted_weights = bin_weights.astype(np.float64)
        is_integer = bool((bin_values == np.rint(bin_values)).all())
        mean, std = compute_mean_and_std(sorted_values, sorted_weights)
        return cls(
            values=bin_values,
            counts=counts,
            fractions=bin_weights / bin_weights.sum(),
            distinct_count=distinct_count,
            missing_count=len(values) - row_count,
            consecutive_count=_count_consecutive(sorted_values) if is_integer else 0,
            is_integer=is_integer,
            mean=mean,
            std=std,
        )

    @classmethod
    def from_sketch(cls, sketch: HistogramSketch) -> Self:
        """Estimate the statistics from `sketch`. They are exact if each of its bins holds one value."""
        histogram = sketch.histogram
        if len(histogram.counts) == 0:
            return cls._create_empty(missing_count=sketch.missing_count)

        values = np.where(histogram.lows == histogram.highs, histogram.lows, histogram.lows / 2 + histogram.highs / 2)
        if histogram.is_exact:
            distinct_count = len(values)
            consecutive_count = _count_consecutive(values)
        else:
            row_count = int(histogram.counts.sum())
            distinct_count = max(len(values), sketch.distinct_sample.estimate_distinct_count(row_count))
            consecutive_count = sketch.distinct_sample.estimate_consecutive_count(distinct_count)
        bin_weights = histogram.weights_or_counts
        mean, std = compute_mean_and_std(values, bin_weights.astype(np.float64))
        return cls(
            values=values,
            counts=histogram.counts,
            fractions=bin_weights / bin_weights.sum(),
            distinct_count=distinct_count,
            missing_count=sketch.missing_count,
            consecutive_count=consecutive_count if sketch.settings.is_integer else 0,
            is_integer=sketch.settings.is_integer,
            mean=mean,
            std=std,
            exact_mean=None if histogram.is_exact else sketch.mean,
        )

    @classmethod
    def _create_empty(cls, missing_count: int) -> Self:
        return cls(
            values=np.empty(0),
            counts=np.empty(0, np.int64),
            fractions=np.empty(0),
            distinct_count=0,
            missing_count=missing_count,
            consecutive_count=0,
            is_integer=False,
            mean=0.0,
            std=0.0,
        )

    @property
    def non_missing_count(self) -> int:
        return int(self.counts.sum())

    @property
    def value_range(self) -> tuple[float, float]:
        """The minimum and maximum."""
        return float(self.values[0]), float(self.values[-1])


def compute_distributions(
    table: Table, names: Sequence[str], weights: WeightFunction = None
) -> dict[str, Distribution]:
    """Return the distribution of each non-text column in `names`, over the rows with positive weight.

    A large table is summarized by mergeable sketches. The one batch of a small table gives exact statistics.
    """
    if not names:
        return {}
    if table.is_large:
        sketches = sketch_columns(table, names, weights)
        return {name: Distribution.from_sketch(sketch) for name, sketch in sketches.items()}

    batch = table.to_batch()
    rows, row_weights = select_weighted_rows(batch, weights)
    if row_weights is not None and np.ptp(row_weights) == 0:
        row_weights = None

    def compute_distribution(name: str) -> Distribution:
        return Distribution.from_values(batch.get_floats(name)[rows], row_weights)

    return dict(zip(names, parallel_map(compute_distribution, names, batch.row_count * len(names)), strict=True))


def compute_mean_and_std(sorted_values: FloatArray, weights: FloatArray | None) -> tuple[float, float]:
    """Return the mean and standard deviation. Values are rescaled first, so that their squares cannot overflow."""
    scale = max(abs(sorted_values[0]), abs(sorted_values[-1])) or 1.0
    total_weight = len(sorted_values) if weights is None else weights.sum()

    def compute_moment(origin: float, order: int) -> float:
        total = 0.0
        for start in range(0, len(sorted_values), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            terms = (sorted_values[chunk] / scale - origin) ** order
            total += np.sum(terms if weights is None else terms * weights[chunk])
        return float(total / total_weight)

    scaled_mean = compute_moment(origin=0, order=1)
    scaled_variance = compute_moment(origin=scaled_mean, order=2)
    return float(scaled_mean * scale), float(np.sqrt(scaled_variance) * scale)


def compute_quantiles(sorted_values: FloatArray, weights: ArrayLike, probabilities: ArrayLike) -> FloatArray:
    """Return, for each probability, the first value at which the cumulative weight reaches that fraction."""
    cumulative_weights = np.cumsum(weights)
    # The tolerance keeps rounding errors in the cumulative sum from selecting the next value.
    targets = np.multiply(probabilities, cumulative_weights[-1] * (1 - 1e-9))
    return sorted_values[np.searchsorted(cumulative_weights, targets)]


def _compute_equal_frequency_starts(row_count: int) -> IntArray:
    """Return the first rank of each bin: one row for each bin at both ends, and equal sizes between them."""
    last_start = row_count - _EXACT_END_COUNT
    middle = np.linspace(_EXACT_END_COUNT, last_start, _MAX_BIN_COUNT, endpoint=False).astype(np.int64)
    return np.unique(np.concatenate([np.arange(_EXACT_END_COUNT), middle, np.arange(last_start, row_count)]))


def _count_consecutive(sorted_values: FloatArray) -> int:
    chunks = (sorted_values[start : start + _CHUNK_SIZE + 1] for start in range(0, len(sorted_values), _CHUNK_SIZE))
    return sum(int(np.count_nonzero(np.diff(chunk) == 1)) for chunk in chunks)
