"""A mergeable, bounded-size summary of a numeric column.

A sketch has two parts. The histogram keeps the smallest and largest values exactly, and the others in bins that are as
narrow as its capacity allows. The distinct sample keeps the values with the smallest hashes, to estimate the number of
distinct values. Merging two sketches gives the sketch of their combined rows, so the result depends on neither the
batching nor the order of the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from kentroid.core.types import FloatArray, IntArray
from kentroid.runtime.threads import parallel_map
from kentroid.table.batch import Batch, WeightFunction
from kentroid.table.hashing import mix_keys
from kentroid.table.table import Table

# Integers are sampled in aligned runs of this length, so that the sample shows how many of them are consecutive.
_RUN_LENGTH = 8
# An irrational factor (the golden ratio minus 1) keeps round fractions of the range off the bin edges.
_POSITION_SCALE = 0.6180339887498949
_EXACT_BINS = -1
_INTEGER_PROBE_COUNT = 100


@dataclass(frozen=True, slots=True)
class SketchSettings:
    """What all sketches of one column must share to be mergeable."""

    minimum: float
    maximum: float
    is_integer: bool
    capacity: int  # The maximum number of bins, apart from `capacity // 8` exact values at each end.


@dataclass(frozen=True, slots=True, eq=False)
class Histogram:
    """Disjoint bins in ascending order, each with the smallest and largest value that it contains."""

    lows: FloatArray
    highs: FloatArray
    counts: IntArray
    weights: FloatArray | None  # The total sample weight in each bin, if the rows are weighted.
    shift: int  # The low bits of a value's position that binning ignores, or `_EXACT_BINS` for one value in each bin.

    @property
    def is_exact(self) -> bool:
        return self.shift == _EXACT_BINS

    @property
    def weights_or_counts(self) -> np.ndarray:
        return self.counts if self.weights is None else self.weights

    def merge(self, other: Histogram) -> Histogram:
        """Return the bins of both histograms. They may overlap until `compress` is called."""
        order = np.argsort(np.concatenate([self.lows, other.lows]), kind="stable")
        weights = None
        if self.weights is not None and other.weights is not None:
            weights = np.concatenate([self.weights, other.weights])[order]
        union = Histogram(
            lows=np.concatenate([self.lows, other.lows])[order],
            highs=np.concatenate([self.highs, other.highs])[order],
            counts=np.concatenate([self.counts, other.counts])[order],
            weights=weights,
            shift=max(self.shift, other.shift),
        )
        return union._combine_bins(find_run_starts(union.lows), union.shift)

    def compress(self, settings: SketchSettings) -> Histogram:
        """Increase `shift` until at most `settings.capacity` bins lie between the exact ends."""
        capacity = settings.capacity
        end_count = capacity // 8
        if self.is_exact and len(self.lows) <= capacity + 2 * end_count:
            return self
        # Bins are defined on the relative position in the range, so they do not depend on the column's unit.
        # Halving the values prevents overflow.
        offsets = self.lows[end_count:-end_count] / 2 - settings.minimum / 2
        positions = offsets / (settings.maximum / 2 - settings.minimum / 2) * _POSITION_SCALE
        bits = positions.view(np.int64)
        changed_bits = bits[1:] ^ bits[:-1]
        shift = max(self.shift, 0)
        if len(changed_bits) >= capacity:
            shift = max(shift, int(np.partition(changed_bits, -capacity)[-capacity]).bit_length())
        is_bin_start = np.r_[np.ones(end_count + 1, bool), changed_bits >> shift > 0, np.ones(end_count, bool)]
        return self._combine_bins(np.flatnonzero(is_bin_start), shift)

    def _combine_bins(self, starts: IntArray, shift: int) -> Histogram:
        return Histogram(
            lows=self.lows[starts],
            highs=np.maximum.reduceat(self.highs, starts),
            counts=np.add.reduceat(self.counts, starts),
            weights=None if self.weights is None else np.add.reduceat(self.weights, starts),
            shift=shift,
        )


@dataclass(frozen=True, slots=True, eq=False)
class DistinctSample:
    """The distinct values whose hashes lie in the lowest `2**-level` of the hash range, ascending, with row counts."""

    values: FloatArray
    counts: IntArray
    level: int

    def merge(self, other: DistinctSample) -> DistinctSample:
        """Return the values of both samples. They may exceed the level until `compress` is called."""
        values = np.concatenate([self.values, other.values])
        order = np.argsort(values, kind="stable")
        values = values[order]
        counts = np.concatenate([self.counts, other.counts])[order]
        starts = find_run_starts(values)
        return DistinctSample(
            values=values[starts], counts=np.add.reduceat(counts, starts), level=max(self.level, other.level)
        )

    def compress(self, settings: SketchSettings) -> DistinctSample:
        """Increase `level` until at most half of `settings.capacity` values remain."""
        max_size = settings.capacity // 2
        if self.level == 0 and len(self.values) <= max_size:
            return self
        keys = np.floor(self.values / _RUN_LENGTH) if settings.is_integer else self.values
        hashes = mix_keys(keys.view(np.uint64))
        level = self.level
        if len(hashes) > max_size:
            level = max(level, 65 - int(np.partition(hashes, max_size)[max_size]).bit_length())
        is_sampled = hashes < np.uint64(2 ** (64 - level))
        return DistinctSample(values=self.values[is_sampled], counts=self.counts[is_sampled], level=level)

    def estimate_distinct_count(self, row_count: int) -> int:
        """Estimate the number of distinct values among the `row_count` non-missing rows."""
        from_level = len(self.values) * 2**self.level
        # This estimate is exact for a column without duplicates, but too high if an unsampled value fills most rows.
        from_duplicates = row_count * len(self.values) // max(1, int(self.counts.sum()))
        return from_duplicates if from_duplicates < 1.5 * from_level else from_level

    def estimate_consecutive_count(self, distinct_count: int) -> int:
        """Estimate the number of pairs that differ by 1 among `distinct_count` distinct integers."""
        is_pair_in_run = (np.diff(self.values) == 1) & (self.values[1:] % _RUN_LENGTH > 0)
        pair_count = np.count_nonzero(is_pair_in_run)
        estimate = distinct_count * pair_count * _RUN_LENGTH / ((_RUN_LENGTH - 1) * max(1, len(self.values)))
        return min(distinct_count - 1, round(estimate))


@dataclass(frozen=True, slots=True, eq=False)
class HistogramSketch:
    """The sketch of some rows of one column. `mean` is computed from the values rather than from the bins."""

    settings: SketchSettings
    histogram: Histogram
    distinct_sample: DistinctSample
    mean: float
    missing_count: int

    @classmethod
    def from_values(cls, values: FloatArray, weights: FloatArray | None, settings: SketchSettings) -> Self:
        """Sketch `values`, which have NaN for missing values, with positive `weights`."""
        sorted_values, sorted_weights = sort_non_missing(values + 0.0, weights)  # Adding 0 turns -0 into 0.
        starts = find_run_starts(sorted_values)
        distinct_values = sorted_values[starts]
        counts = np.diff(starts, append=len(sorted_values))
        histogram = Histogram(
            lows=distinct_values,
            highs=distinct_values,
            counts=counts,
            weights=None if sorted_weights is None else np.add.reduceat(sorted_weights, starts),
            shift=_EXACT_BINS,
        )
        bin_weights = histogram.weights_or_counts
        return cls(
            settings=settings,
            histogram=histogram.compress(settings),
            distinct_sample=DistinctSample(values=distinct_values, counts=counts, level=0).compress(settings),
            mean=float(distinct_values @ (bin_weights / bin_weights.sum())) if len(starts) else 0.0,
            missing_count=len(values) - len(sorted_values),
        )

    def merge(self, other: HistogramSketch) -> HistogramSketch:
        weight = float(self.histogram.weights_or_counts.sum())
        other_weight = float(other.histogram.weights_or_counts.sum())
        return HistogramSketch(
            settings=self.settings,
            histogram=self.histogram.merge(other.histogram).compress(self.settings),
            distinct_sample=self.distinct_sample.merge(other.distinct_sample).compress(self.settings),
            mean=self.mean + (other.mean - self.mean) * (other_weight / (weight + other_weight or 1)),
            missing_count=self.missing_count + other.missing_count,
        )


def sketch_columns(table: Table, names: Sequence[str], weights: WeightFunction) -> dict[str, HistogramSketch]:
    """Sketch the columns `names` in two passes, of which the first finds their ranges. Zero-weight rows are ignored."""
    batch_ranges = np.array(list(table.map_batches(partial(_compute_batch_ranges, names), names)))
    capacity = _choose_capacity(len(table.columns))
    settings = {
        name: SketchSettings(
            minimum=batch_ranges[:, index, 0].min(),
            maximum=batch_ranges[:, index, 1].max(),
            is_integer=bool(batch_ranges[:, index, 2].all()),
            capacity=capacity,
        )
        for index, name in enumerate(names)
    }
    sketches: dict[str, HistogramSketch] = {}
    for batch_sketches in table.map_batches(partial(_sketch_batch, settings, weights), names):
        for name, sketch in batch_sketches.items():
            sketches[name] = sketches[name].merge(sketch) if name in sketches else sketch
    return sketches


def sort_non_missing(values: FloatArray, weights: FloatArray | None) -> tuple[FloatArray, FloatArray | None]:
    """Return the values that are not NaN in ascending order, and their weights."""
    non_missing_count = len(values) - int(np.count_nonzero(np.isnan(values)))
    if weights is None:
        return np.sort(values)[:non_missing_count], None
    order = np.argsort(values)[:non_missing_count]
    return values[order], weights[order]


def find_run_starts(sorted_values: FloatArray) -> IntArray:
    """Return the index of the first occurrence of each distinct value."""
    return np.flatnonzero(np.r_[len(sorted_values) > 0, sorted_values[1:] != sorted_values[:-1]])


def select_weighted_rows(batch: Batch, weights: WeightFunction) -> tuple[slice | np.ndarray, FloatArray | None]:
    """Return an index of the rows with positive weight, and their weights."""
    if weights is None:
        return slice(None), None
    row_weights = weights(batch)
    rows = slice(None) if row_weights.all() else row_weights > 0
    return rows, row_weights[rows]


def _choose_capacity(column_count: int) -> int:
    """Use fewer bins for a wider table, which bounds the total size of a batch's sketches."""
    if column_count <= 64:
        return 16384
    return 1024 if column_count <= 1024 else 256


def _compute_batch_ranges(names: Sequence[str], batch: Batch) -> list[tuple[float, float, bool]]:
    """Return the minimum and maximum of each column, and whether all of its values are integers."""

    def compute_range(name: str) -> tuple[float, float, bool]:
        values = batch.get_floats(name)
        # The first rows usually show a fraction, which saves the full comparison.
        has_fraction = any((part > np.floor(part)).any() for part in (values[:_INTEGER_PROBE_COUNT], values))
        return np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf), not has_fraction

    return parallel_map(compute_range, names, batch.row_count * len(names))


def _sketch_batch(
    settings: dict[str, SketchSettings], weights: WeightFunction, batch: Batch
) -> dict[str, HistogramSketch]:
    rows, row_weights = select_weighted_rows(batch, weights)

    def sketch_column(name: str) -> HistogramSketch:
        return HistogramSketch.from_values(batch.get_floats(name)[rows], row_weights, settings[name])

    sketches = parallel_map(sketch_column, settings, batch.row_count * len(settings))
    return dict(zip(settings, sketches, strict=True))
