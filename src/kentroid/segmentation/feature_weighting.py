"""Application of a table's detected structure to its fit: the weight of each feature, and a metric to start from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kentroid.core.formatting import format_list
from kentroid.core.types import FloatArray, IntArray
from kentroid.engine.metric_learning import LearnedMetric, compute_cluster_means, count_distinct_values, learn_metric
from kentroid.model_selection.mixture.feature_weights import compute_feature_weights
from kentroid.model_selection.mixture.knee import HIGH_SHARPNESS
from kentroid.model_selection.mixture.refinement import PartitionRefiner
from kentroid.model_selection.mixture.structure import (
    MAX_FEATURE_COUNT,
    TableStructure,
    detect_structure,
    select_sample_rows,
)
from kentroid.model_selection.mixture.variables import extract_variables
from kentroid.preprocessing.feature_matrix import FeatureMatrix
from kentroid.segmentation.explain.description import Decision
from kentroid.segmentation.inputs.base import PreparedData
from kentroid.segmentation.model import Model

# The diagonal of the final whitening for a feature of weight 0. It is too small to move a boundary, but it keeps the
# matrix invertible, and a gross error in such a column still shows in the row's distance.
_UNUSED_FEATURE_SCALE = 0.02


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class FeatureWeighting:
    """The space in which a table is clustered: its used features, each multiplied by its weight."""

    feature_weights: FloatArray  # shape (feature_count,); 0 for an unused feature
    level_counts: IntArray  # shape (used_count,): the number of distinct values
    is_flag: NDArray[np.bool_]  # shape (used_count,): whether it is an indicator and the only feature of its column
    group_metric: LearnedMetric | None = None  # of the groups at the mixture's knee, in the weighted space
    is_knee_sharp: bool = False

    def restrict_to_k(self, k: int) -> Self:
        """Drop `group_metric` if it is for another number of groups, unless those groups are beyond doubt."""
        applies = self.is_knee_sharp or self.group_metric is None or len(self.group_metric.centers) == k
        return self if applies else replace(self, group_metric=None)

    def create_refiner(self, points: NDArray[np.floating]) -> PartitionRefiner:
        """`points` are in the weighted space."""
        return PartitionRefiner(points, self.is_indicator, self.is_flag)

    @property
    def used_features(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.feature_weights)

    @property
    def is_indicator(self) -> NDArray[np.bool_]:
        return self.level_counts <= 2

    @property
    def is_identity(self) -> bool:
        return bool((self.feature_weights == 1).all())

    def transform_points(self, X: NDArray[np.floating]) -> NDArray[np.floating]:
        """Map rows to the weighted space. The result is `X` itself if every weight is 1."""
        if self.is_identity:
            return X
        points = X.take(self.used_features, axis=1)
        points *= self.feature_weights[self.used_features].astype(X.dtype)
        return points

    def transform_matrix(self, matrix: FeatureMatrix) -> FeatureMatrix:
        missing_mask = matrix.missing_mask[:, self.used_features]
        is_incomplete = missing_mask.any(axis=1)
        return replace(
            matrix,
            values=self.transform_points(matrix.values),
            incomplete_rows=matrix.incomplete_rows[is_incomplete],
            missing_mask=missing_mask[is_incomplete],
        )

    def expand_metric(self, metric: LearnedMetric, cluster_means: FloatArray) -> LearnedMetric:
        """Express `metric` of the weighted space in all features, of which the unused keep their `cluster_means`."""
        used = self.used_features
        weights = self.feature_weights[used]
        # The symmetric factor of the polar decomposition gives the same distances as the product itself.
        axes, scales, _ = np.linalg.svd(weights[:, None] * metric.whitening)
        whitening = _UNUSED_FEATURE_SCALE * np.eye(len(self.feature_weights))
        whitening[np.ix_(used, used)] = (axes * scales) @ axes.T
        centers = cluster_means.copy()
        centers[:, used] = metric.centers / weights
        return LearnedMetric(whitening=whitening, centers=centers)


def analyze_table(prepared: PreparedData, expected_k: int | None = None) -> TableStructure | None:
    """Detect the structure of an ordinary table. Return None for other input kinds, and for very wide tables."""
    if prepared.column_features is None or prepared.feature_space.feature_count > MAX_FEATURE_COUNT:
        return None
    return detect_structure(
        _sample_rows(prepared.matrix),
        list(prepared.column_features.values()),
        prepared.matrix.values.dtype.type,
        expected_k=expected_k,
        counts_groups=prepared.learns_metric_by_default,
    )


def create_weighting(prepared: PreparedData, structure: TableStructure) -> FeatureWeighting:
    """Return the weighting of `structure`, with the metric of its groups if their number is well defined."""
    sample = _sample_rows(prepared.matrix)
    weighting = _create_plain_weighting(prepared, sample, structure.feature_weights)
    if (labels := structure.labels) is None:
        return weighting
    k = structure.knees[0].k
    points = weighting.transform_points(sample)
    is_missing = np.isnan(points)
    if is_missing.any():
        observed_fractions = compute_cluster_means(1.0 - is_missing, None, labels, k)
        means = compute_cluster_means(np.nan_to_num(points), None, labels, k) / observed_fractions.clip(1e-9)
        points = np.where(is_missing, means[labels], points)
    rng = np.random.default_rng(0)
    metric = learn_metric(points, None, labels, k, rng, level_counts=weighting.level_counts, max_rounds=1)
    return replace(
        weighting,
        group_metric=metric,
        is_knee_sharp=structure.knees[0].sharpness >= HIGH_SHARPNESS and not structure.has_more_groups,
    )


def restore_weighting(prepared: PreparedData, model: Model) -> FeatureWeighting | None:
    """Return the weighting for a warm start from `model`, which leaves out the columns that `model` does not use."""
    previous_columns = getattr(model.feature_space, "column_features", None)
    if prepared.column_features is None or previous_columns is None or model.whitening is None:
        return None
    is_previously_used = model.whitening.diagonal() != _UNUSED_FEATURE_SCALE
    is_used = np.ones(prepared.feature_space.feature_count, bool)
    for name, features in prepared.column_features.items():
        is_used[features] = name not in previous_columns or is_previously_used[previous_columns[name]].any()
    sample = _sample_rows(prepared.matrix)
    variables = extract_variables(sample, list(prepared.column_features.values()))
    weights = compute_feature_weights(sample, variables, np.ones(len(variables), bool))
    return _create_plain_weighting(prepared, sample, np.where(weights > 0, weights, 1) * is_used)


def list_weighting_decisions(
    prepared: PreparedData, weighting: FeatureWeighting, structure: TableStructure | None
) -> list[Decision]:
    """Name the inputs that have no weight. `structure` is None in a warm start."""
    column_features = prepared.column_features or {}
    names_by_feature = {index: name for name, features in column_features.items() for index in features}
    duplicate_features = structure.duplicate_features if structure else {}
    names_by_reason: dict[str, list[str]] = {}
    for name in prepared.feature_space.input_names:
        features = column_features[name]
        if weighting.feature_weights[features].any():
            continue
        reason = "unrelated to the groups" if structure else "as in the previous model"
        if features.start in duplicate_features:
            reason = f"redundant with {names_by_feature[duplicate_features[features.start]]}"
        names_by_reason.setdefault(reason, []).append(name)
    return [
        Decision(
            topic="No weight",
            text=f"{format_list(names)} ({reason})",
            columns=tuple(names),
            option="--metric euclidean",
        )
        for reason, names in names_by_reason.items()
    ]


def _create_plain_weighting(
    prepared: PreparedData, sample: FloatArray, feature_weights: FloatArray
) -> FeatureWeighting:
    is_used = feature_weights > 0
    level_counts = count_distinct_values(sample)
    is_flag = level_counts <= 2
    for features in (prepared.column_features or {}).values():
        is_flag[features] &= len(features) == 1
    return FeatureWeighting(
        feature_weights=feature_weights, level_counts=level_counts[is_used], is_flag=is_flag[is_used]
    )


def _sample_rows(matrix: FeatureMatrix) -> FloatArray:
    """Return the rows of `select_sample_rows`, with NaN for missing values."""
    row_count, feature_count = matrix.values.shape
    row_indices = select_sample_rows(row_count, feature_count, matrix.weights)
    sample = matrix.values[row_indices].astype(np.float64, copy=False)
    is_incomplete = np.isin(row_indices, matrix.incomplete_rows)
    missing_mask = matrix.missing_mask[np.searchsorted(matrix.incomplete_rows, row_indices[is_incomplete])]
    sample[is_incomplete] = np.where(missing_mask, np.nan, sample[is_incomplete])
    return sample
