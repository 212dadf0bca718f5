"""The features in which each cluster differs most from the whole table, and the cluster names derived from them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from kentroid.core.formatting import escape_text
from kentroid.core.types import FloatArray
from kentroid.preprocessing.encoder import OTHER_LEVEL
from kentroid.preprocessing.scaling import FittedScaling
from kentroid.segmentation.explain.profile import ColumnSummary

MIN_EFFECT_SIZE = 0.25  # "higher" or "lower"
LARGE_EFFECT_SIZE = 0.6  # "high" or "low"
MAX_FEATURES_PER_CLUSTER = 4

_MAX_EXTRA_PHRASE_COUNT = 2


@dataclass(frozen=True, slots=True, kw_only=True)
class DistinguishingFeature:
    """A column, or a level of one, in which a cluster differs from the whole table.

    Attributes
    ----------
    column : str
        The column name.
    level : str or None
        The level of a categorical column. `value` and `overall` are then its frequencies.
    value, overall : float
        The mean in the cluster and in the whole table.
    effect : float
        The signed effect size, approximately in standard deviations of the column.
    phrase : str
        A short form for cluster names, such as "high Income".
    text : str
        The column and both means, such as "Income 74,000 (52,000)".
    """

    column: str
    level: str | None
    value: float
    overall: float
    effect: float
    phrase: str
    text: str


def find_distinguishing_features(
    scaling: FittedScaling, summaries: list[ColumnSummary], centers: FloatArray, cluster_fractions: FloatArray
) -> list[list[DistinguishingFeature]]:
    """Return the features with the largest effect sizes in each cluster, at most one per column."""
    center_offsets = centers - cluster_fractions @ centers
    effects = np.zeros((len(summaries), len(centers)))
    for index, summary in enumerate(summaries):
        effects[index] = _compute_effect_sizes(scaling, summary, center_offsets)

    features_by_cluster = []
    for cluster, cluster_effects in enumerate(effects.T):
        features: dict[str, DistinguishingFeature] = {}
        for index in np.argsort(-np.abs(cluster_effects).round(9), kind="stable"):
            effect = float(cluster_effects[index])
            if abs(effect) < MIN_EFFECT_SIZE or len(features) == MAX_FEATURES_PER_CLUSTER:
                break
            summary = summaries[index]
            if summary.column not in features:
                features[summary.column] = _create_feature(summary, cluster, effect)
        features_by_cluster.append(list(features.values()))
    return features_by_cluster


def _compute_effect_sizes(scaling: FittedScaling, summary: ColumnSummary, center_offsets: FloatArray) -> FloatArray:
    differences = np.nan_to_num(summary.by_cluster - summary.overall)
    distribution = scaling.distributions.get(summary.column)
    if distribution is None:
        if summary.level == OTHER_LEVEL:
            return np.zeros_like(differences)
        # An overrepresented level is more informative than an underrepresented one.
        return np.where(differences > 0, 2.0, 1.5) * differences
    if distribution.distinct_count < 2:
        return np.zeros_like(differences)
    if distribution.distinct_count == 2:
        return 2 * differences / np.ptp(distribution.values)
    # The encoded centers are robust to outliers and the raw means are not, so both must differ in the same direction.
    state = scaling.state
    feature_index = state.feature_indices[summary.column].start
    offsets = center_offsets[:, feature_index]
    encoded_std = 1 if state.scale == "auto" else distribution.std / state.numeric_features[feature_index].scale
    return np.where(offsets * np.sign(differences) > 0, offsets / encoded_std, 0)


def _create_feature(summary: ColumnSummary, cluster: int, effect: float) -> DistinguishingFeature:
    value = float(summary.by_cluster[cluster])
    title = escape_text(summary.title, 40)
    formatted_values = summary.format_values()
    return DistinguishingFeature(
        column=summary.column,
        level=summary.level,
        value=value,
        overall=summary.overall,
        effect=effect,
        phrase=_choose_qualifier(summary.kind, value, effect) + title,
        text=f"{title} {formatted_values[cluster]} ({formatted_values[-1]})",
    )


def _choose_qualifier(kind: str, value: float, effect: float) -> str:
    """Return the prefix of a phrase, such as "high " in "high Income"."""
    if kind in ("level", "flag"):
        if effect > 0:
            return "" if value > 0.5 else "more "
        return "not " if value < 0.1 else "less "
    if abs(effect) >= LARGE_EFFECT_SIZE:
        negative, positive = ("early ", "late ") if kind == "date" else ("low ", "high ")
    else:
        negative, positive = ("earlier ", "later ") if kind == "date" else ("lower ", "higher ")
    return positive if effect > 0 else negative


def name_by_typical_rows(typical_rows: list[list[int]]) -> list[str]:
    """Name each cluster after its most typical row, for inputs whose features mean nothing on their own."""
    return [f"like row {rows[0] + 1}" if rows else f"cluster {cluster}" for cluster, rows in enumerate(typical_rows)]


def create_cluster_names(phrases: list[list[str]], phrase_count: int, default_name: str) -> list[str]:
    """Join the first `phrase_count` phrases of each cluster, or up to two more where that makes its name unique."""
    names = [""] * len(phrases)
    for count in range(phrase_count, phrase_count + _MAX_EXTRA_PHRASE_COUNT + 1):
        name_counts = Counter(names)
        for cluster, name in enumerate(names):
            if not name or name_counts[name] > 1:
                names[cluster] = ", ".join(phrases[cluster][:count]) or default_name
    name_counts = Counter(names)
    return [name if name_counts[name] == 1 else f"{name} ({cluster})" for cluster, name in enumerate(names)]
