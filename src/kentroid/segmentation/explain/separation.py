"""How much each input column separates the clusters."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kentroid.core.types import Labels
from kentroid.engine.metric_learning import compute_cluster_means
from kentroid.model_selection.mixture.relevance import compute_chi_square_quantile
from kentroid.preprocessing.feature_matrix import FeatureMatrix

_MAX_SAMPLE_SIZE = 10_000
_MIN_SCORE = 0.02
_SIGNIFICANCE_LEVEL = 0.01
_MAX_TESTED_SCORE = 0.3  # The test is asymptotic, so it cannot reject a higher score in a table of few rows.
_MIN_CLASS_PURITY = 0.98


@dataclass(frozen=True, slots=True, kw_only=True)
class ColumnSeparation:
    """How much one input column separates the clusters.

    Attributes
    ----------
    column : str
        The column name.
    score : float
        The fraction of the scaled column's variance that is between the clusters, from 0 to 1. This is eta squared for
        a number, and Goodman and Kruskal's tau for a category.
    separates : bool
        Whether `score` is at least 0.02, and more than chance would give.
    determines_clusters : bool
        Whether the column is a category or a flag whose level alone gives the cluster of at least 98% of the rows.
    """

    column: str
    score: float
    separates: bool
    determines_clusters: bool


def rank_columns(
    matrix: FeatureMatrix, column_features: Mapping[str, range], labels: Labels, k: int
) -> list[ColumnSeparation]:
    """Score each column for the `labels` of the rows of `matrix`, and return the highest score first."""
    rows = slice(None, None, 1 + len(labels) // _MAX_SAMPLE_SIZE)
    X = matrix.values[rows].astype(np.float64)
    labels = labels[rows]
    weights = np.ones(len(X)) if matrix.weights is None else matrix.weights[rows]
    fractions = weights / weights.sum()
    is_high = X.max(axis=0) == X
    is_low = X.min(axis=0) == X
    X /= max(np.abs(X).max(), 1e-300)  # Squares of unscaled values could overflow.
    X -= fractions @ X
    cluster_fractions = np.bincount(labels, fractions, k)
    between_variances = cluster_fractions @ np.square(compute_cluster_means(X, fractions, labels, k))
    total_variances = fractions @ np.square(X)
    chance_score = float(compute_chi_square_quantile(k - 1, _SIGNIFICANCE_LEVEL)) * (fractions @ fractions)
    min_score = np.clip(chance_score, _MIN_SCORE, _MAX_TESTED_SCORE)

    def compute_purity(features: range) -> float:
        """Return the fraction of rows that are in the most frequent cluster of their level."""
        levels = is_high[:, features] & ~is_low[:, features]
        if len(features) == 1:
            levels = np.hstack([levels, is_low[:, features]])
        return sum(float(np.bincount(labels[level], fractions[level], k).max()) for level in levels.T)

    separations = []
    for name, features in column_features.items():
        score = min(1.0, float(between_variances[features].sum() / (total_variances[features].sum() or 1)))
        separates = bool(score >= min_score)
        separation = ColumnSeparation(
            column=name,
            score=round(score, 6),
            separates=separates,
            determines_clusters=separates and compute_purity(features) >= _MIN_CLASS_PURITY,
        )
        separations.append(separation)
    return sorted(separations, key=lambda separation: (-separation.score, separation.column))


def format_class_warnings(separations: list[ColumnSeparation]) -> list[str]:
    """Suggest removing a column from the inputs if the clusters only repeat its levels."""
    return [
        f"{separation.column} alone determines the clusters. If it holds known classes, evaluate against it with "
        "--label; to summarize it without using it as an input, pass it to --describe."
        for separation in separations
        if separation.determines_clusters and len(separations) > 1
    ]
