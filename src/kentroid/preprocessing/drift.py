"""Detection of data drift between a table and a model's training data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kentroid.core.formatting import format_number, format_percent
from kentroid.core.types import FloatArray, IntArray
from kentroid.preprocessing.disclosure import MIN_GROUP_SIZE, get_adjacent_rows, round_to_grid
from kentroid.preprocessing.encoder import CategoricalFeature, NumericFeature, TabularEncoder
from kentroid.preprocessing.scaling import FittedScaling
from kentroid.statistics.distribution import Distribution, compute_distributions, compute_quantiles

# A fraction has drifted if it changed by `MIN_SHIFT`, and a G-test finds the change significant (p < 1e-6).
MIN_SHIFT = 0.15
MIN_G_STATISTIC = 24.0
_CUT_PROBABILITIES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MIN_DOMINANT_FRACTION = 0.25
_OUTER_CUT_Z_SCORES = (-3.0, 3.0)


@dataclass(frozen=True, slots=True)
class ReferenceHistogram:
    """The row counts of a training column: in the bins that `cuts` separate, or of each level and then all others."""

    missing_count: int
    counts: tuple[int, ...]
    cuts: tuple[float, ...] = ()


@dataclass(frozen=True, slots=True)
class Drift:
    """A change in one input column. The field names are keys of the JSON output.

    Attributes
    ----------
    column : str
        The column's name.
    message : str
        A sentence that describes the change.
    share, training_share : float
        The fraction of rows that the message refers to, in the new data and in the training data.
    """

    column: str
    message: str
    share: float
    training_share: float


class Shift(NamedTuple):
    """The position of a count that has drifted, and its fraction in the new data and in the training data."""

    position: int
    fraction: float
    training_fraction: float


def build_reference_histograms(scaling: FittedScaling, row_count: int) -> dict[str, ReferenceHistogram]:
    """Return the histogram of each input over the `row_count` training rows."""
    histograms = {}
    for name, distribution in scaling.distributions.items():
        cuts = _merge_small_bins(distribution, _choose_cuts(distribution))
        histograms[name] = ReferenceHistogram(
            missing_count=distribution.missing_count,
            counts=tuple(_count_bins(distribution, cuts).tolist()),
            cuts=tuple(cuts.tolist()),
        )
    for feature in scaling.state.categorical_features:
        row_counts = dict(scaling.category_counts[feature.name].select("level", "row_count").iter_rows())
        non_missing_count = sum(row_counts.values())
        level_counts = [row_counts[level] for level in feature.levels]
        histograms[feature.name] = ReferenceHistogram(
            missing_count=row_count - non_missing_count, counts=(*level_counts, non_missing_count - sum(level_counts))
        )
    return histograms


def find_drift(encoder: TabularEncoder, histograms: Mapping[str, ReferenceHistogram]) -> list[Drift]:
    """Compare the encoder's table with the training `histograms`. Return at most one drift for each input, in order."""
    state = encoder.state
    drifts = {}
    distributions = compute_distributions(encoder.table, [feature.name for feature in state.numeric_features])
    for numeric_feature in state.numeric_features:
        name = numeric_feature.name
        counts = _count_bins(distributions[name], histograms[name].cuts)
        value_drift = _find_numeric_drift(numeric_feature, counts, histograms[name])
        drifts[name] = value_drift or _find_missing_drift(
            name, distributions[name].missing_count, counts, histograms[name]
        )
    level_counts = encoder.count_levels()
    for categorical_feature in state.categorical_features:
        name = categorical_feature.name
        missing_count = level_counts[name][0]
        counts = level_counts[name][1:]
        value_drift = _find_categorical_drift(categorical_feature, counts, histograms[name])
        drifts[name] = value_drift or _find_missing_drift(name, missing_count, counts, histograms[name])
    return [drift for name in state.input_names if (drift := drifts[name])]


def create_drift(name: str, description: str, fraction: float, training_fraction: float) -> Drift:
    """Return the drift of the column `name`. `description` follows a percentage: "of the values are missing"."""
    message = f"{format_percent(fraction)} {description}, against {format_percent(training_fraction)} in training."
    return Drift(column=name, message=message, share=fraction, training_share=training_fraction)


def find_largest_shift(counts: ArrayLike, total: int, training_counts: ArrayLike, training_total: int) -> Shift | None:
    """Compare `counts / total` with `training_counts / training_total`, and return the largest drift, if any."""
    if not total or not training_total or not np.size(counts):
        return None
    counts = np.asarray(counts, np.float64)
    training_counts = np.asarray(training_counts, np.float64)
    # One 2 x 2 contingency table for each count, along the last axis.
    observed = np.array([[counts, total - counts], [training_counts, training_total - training_counts]])
    expected = observed.sum(axis=0) * np.array([total, training_total])[:, None, None] / (total + training_total)
    ratios = np.divide(observed, expected, out=np.ones_like(observed), where=observed > 0)
    g_statistics = 2 * (observed * np.log(ratios)).sum(axis=(0, 1))
    fractions = counts / total
    training_fractions = training_counts / training_total
    shifts = np.abs(fractions - training_fractions) * (g_statistics >= MIN_G_STATISTIC)
    position = int(np.argmax(shifts))
    if shifts[position] >= MIN_SHIFT:
        return Shift(position, float(fractions[position]), float(training_fractions[position]))
    return None


def _choose_cuts(distribution: Distribution) -> FloatArray:
    """Return bin edges at some percentiles, with a separate bin for the mode, which may be most of the rows.

    An edge is next to a value only if `MIN_GROUP_SIZE` rows share it. Otherwise, it is a rounded mean of several rows.
    """
    values = distribution.values
    counts = distribution.counts
    if not distribution.distinct_count:
        return np.empty(0)
    mode_index = np.argmax(counts)
    if len(values) > 1:
        percentiles = compute_quantiles(
            np.delete(values, mode_index), np.delete(counts, mode_index), _CUT_PROBABILITIES
        )
        indices = np.searchsorted(values, np.unique(percentiles))
    else:
        indices = np.array([mode_index])
    is_shared = counts >= MIN_GROUP_SIZE
    lower_indices = np.array([indices[0], mode_index])
    upper_indices = np.append(indices, mode_index)
    lower_values = values[lower_indices[is_shared[lower_indices]]]
    upper_values = np.unique(values[upper_indices[is_shared[upper_indices]]])
    windows = get_adjacent_rows(values, counts, indices[~is_shared[indices]])
    averages = round_to_grid(windows.mean(axis=1), np.ptp(windows, axis=1) / windows.shape[1])

    # The margin tolerates rounding errors in new values.
    gaps = np.diff(np.union1d(upper_values, averages))
    margin = 1e-6 * (gaps.min() if len(gaps) else distribution.std or abs(distribution.mean) or 1)
    cuts = [np.nextafter(lower_values - margin, -np.inf), upper_values + margin, averages + margin]
    if not (is_shared[0] and is_shared[-1]):
        # In place of the extremes, these edges detect values far outside the range of a small table.
        cuts.append(distribution.mean + distribution.std * np.array(_OUTER_CUT_Z_SCORES))
    return np.unique(np.concatenate(cuts))


def _merge_small_bins(distribution: Distribution, cuts: FloatArray) -> FloatArray:
    """Remove cuts until each bin is empty or has at least `MIN_GROUP_SIZE` rows."""
    row_count = distribution.non_missing_count
    kept_cuts = []
    previous_rank = 0
    for cut, rank in zip(cuts.tolist(), np.cumsum(_count_bins(distribution, cuts))[:-1].tolist(), strict=True):
        if not (0 < rank - previous_rank < MIN_GROUP_SIZE or 0 < row_count - rank < MIN_GROUP_SIZE):
            kept_cuts.append(cut)
            previous_rank = rank
    return np.array(kept_cuts)


def _count_bins(distribution: Distribution, cuts: ArrayLike) -> IntArray:
    cuts = np.asarray(cuts)
    bin_indices = np.searchsorted(cuts, distribution.values)
    return np.bincount(bin_indices, weights=distribution.counts, minlength=len(cuts) + 1).astype(np.int64)


def _find_missing_drift(name: str, missing_count: int, counts: IntArray, reference: ReferenceHistogram) -> Drift | None:
    shift = find_largest_shift(
        counts=[missing_count],
        total=missing_count + int(counts.sum()),
        training_counts=[reference.missing_count],
        training_total=reference.missing_count + sum(reference.counts),
    )
    if shift is None:
        return None
    return create_drift(name, "of the values are missing", shift.fraction, shift.training_fraction)


def _find_categorical_drift(
    feature: CategoricalFeature, counts: IntArray, reference: ReferenceHistogram
) -> Drift | None:
    shift = find_largest_shift(counts, int(counts.sum()), reference.counts, sum(reference.counts))
    if shift is None:
        return None
    level_text = [*map(repr, feature.levels), "rare or new ones"][shift.position]
    return create_drift(feature.name, f"of the values are {level_text}", shift.fraction, shift.training_fraction)


def _find_numeric_drift(feature: NumericFeature, counts: IntArray, reference: ReferenceHistogram) -> Drift | None:
    """Compare the fractions above each cut: over all values and then, if one bin dominates, without that bin."""
    training_counts = np.array(reference.counts)
    population = "values"
    shift = _find_cumulative_shift(counts, training_counts)
    mode_index = np.argmax(training_counts)
    if shift is None and training_counts[mode_index] >= _MIN_DOMINANT_FRACTION * training_counts.sum():
        is_other_bin = np.arange(len(counts)) != mode_index
        population = "less common values"
        shift = _find_cumulative_shift(counts * is_other_bin, training_counts * is_other_bin)
    if shift is None:
        return None
    cut = reference.cuts[shift.position]
    if feature.kind == "boolean":
        cut_text = "'no'"
    else:
        cut_text = format_number(round(cut, 5) if abs(cut) > 0.01 else cut, feature.kind)
    description = f"of the {population} are above {cut_text}"
    return create_drift(feature.name, description, shift.fraction, shift.training_fraction)


def _find_cumulative_shift(counts: IntArray, training_counts: IntArray) -> Shift | None:
    total = int(counts.sum())
    training_total = int(training_counts.sum())
    return find_largest_shift(
        counts=total - np.cumsum(counts)[:-1],
        total=total,
        training_counts=training_total - np.cumsum(training_counts)[:-1],
        training_total=training_total,
    )
