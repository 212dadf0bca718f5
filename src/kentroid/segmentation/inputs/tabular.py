"""Ordinary tables: scaled numeric columns and one-hot encoded categorical columns."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from kentroid.core.formatting import format_count, format_list
from kentroid.core.types import FloatArray
from kentroid.preprocessing.column_roles import ColumnRoles
from kentroid.preprocessing.drift import Drift, ReferenceHistogram, build_reference_histograms, find_drift
from kentroid.preprocessing.encoder import PreprocessorState, TabularEncoder
from kentroid.preprocessing.feature_matrix import Encoder, FeatureMatrix
from kentroid.preprocessing.missing_values import mask_missing_values
from kentroid.preprocessing.options import PreprocessingOptions
from kentroid.preprocessing.outliers import find_outliers
from kentroid.preprocessing.scaling import BINARY_STEP, FittedScaling, fit_scaling
from kentroid.preprocessing.training_sample import build_feature_matrix
from kentroid.segmentation.explain.description import ClusterDescription, Decision
from kentroid.segmentation.explain.distinguishing_features import create_cluster_names, find_distinguishing_features
from kentroid.segmentation.explain.profile import ColumnSummary, summarize_columns
from kentroid.segmentation.inputs.base import (
    FeatureSpace,
    PreparationRequest,
    PreparedData,
    format_masked_value_warnings,
)
from kentroid.segmentation.labeling import Labeling
from kentroid.table.batch import WeightFunction
from kentroid.table.table import Table
lazy from kentroid.projection.planar import Projection, choose_projection
lazy from kentroid.segmentation.inputs.schemas import TabularSchema

_PHRASES_PER_NAME = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class TabularSpace(FeatureSpace):
    kind = "columns"

    preprocessor: PreprocessorState
    histograms: dict[str, ReferenceHistogram]  # of the training data, for drift detection

    @classmethod
    def prepare_data(cls, request: PreparationRequest) -> PreparedData:
        column_roles = request.column_roles
        scaling, histograms = fit_columns(column_roles, request.options.scale, request.weights, request.reference_space)
        encoder = TabularEncoder(scaling.state, column_roles.table)
        matrix = build_feature_matrix(encoder, request.weights, request.k)
        return PreparedData(
            column_roles=column_roles,
            feature_space=TabularSpace(preprocessor=scaling.state, histograms=histograms),
            encoder=encoder,
            matrix=matrix,
            weights=request.weights,
            decisions=list_scaling_decisions(scaling, matrix, column_roles.table),
            describe_clusters=partial(_describe_clusters, column_roles, scaling),
            learns_metric_by_default=request.options.scale == "auto",
            column_features=scaling.state.feature_indices,
        )

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> Self:
        schema = TabularSchema.from_content(content)
        return cls(preprocessor=schema.to_preprocessor(), histograms=schema.to_histograms())

    def to_schema(self) -> TabularSchema:
        return TabularSchema.from_preprocessor(self.preprocessor, self.histograms)

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.preprocessor.input_names

    @property
    def feature_count(self) -> int:
        return self.preprocessor.feature_count

    @property
    def column_features(self) -> dict[str, range]:
        return self.preprocessor.feature_indices

    @property
    def scale(self) -> str:
        return self.preprocessor.scale

    @property
    def missing_values(self) -> dict[str, list[str]]:
        return self.preprocessor.missing_values

    @property
    def output_order(self) -> list[int]:
        return [index for name in self.input_names for index in self.preprocessor.feature_indices[name]]

    def rename_inputs(self, new_names: dict[str, str]) -> Self:
        state = self.preprocessor
        preprocessor = replace(
            state,
            input_names=tuple(new_names[name] for name in state.input_names),
            numeric_features=tuple(
                replace(feature, name=new_names[feature.name]) for feature in state.numeric_features
            ),
            categorical_features=tuple(
                replace(feature, name=new_names[feature.name]) for feature in state.categorical_features
            ),
            missing_values={new_names[name]: values for name, values in state.missing_values.items()},
        )
        histograms = {new_names[name]: histogram for name, histogram in self.histograms.items()}
        return replace(self, preprocessor=preprocessor, histograms=histograms)

    def create_encoder(self, table: Table) -> Encoder:
        return self.create_tabular_encoder(table)

    def create_masked_encoder(self, table: Table, masked_columns: list[str]) -> Encoder | None:
        return TabularEncoder(self.preprocessor, mask_missing_values(table, self.missing_values), masked_columns)

    def create_tabular_encoder(self, table: Table) -> TabularEncoder:
        return TabularEncoder(self.preprocessor, mask_missing_values(table, self.missing_values))

    def detect_drift(self, encoder: Any) -> list[Drift]:
        return find_drift(encoder, self.histograms)

    def format_unseen_level_warnings(self, encoder: Any) -> list[str]:
        level_counts = encoder.count_levels()
        unseen_counts = {
            feature.name: int(level_counts[feature.name][-1])
            for feature in self.preprocessor.categorical_features
            if not feature.pooled
        }
        return format_masked_value_warnings("a category that the model has not seen", unseen_counts)

    def derive_options(self, options: PreprocessingOptions) -> PreprocessingOptions:
        categorical_names = [feature.name for feature in self.preprocessor.categorical_features]
        return replace(options, columns=self.input_names, categorical=categorical_names, scale=self.scale)

    def fit_projection(self, points: FloatArray, weights: FloatArray, whitening: FloatArray | None) -> Projection:
        return choose_projection(self.preprocessor, points, weights, whitening)


def fit_columns(
    column_roles: ColumnRoles, scale: str, weights: WeightFunction, reference_space: FeatureSpace | None = None
) -> tuple[FittedScaling, dict[str, ReferenceHistogram]]:
    """Fit the scaling and the drift histograms. The log-transformed columns are those of `reference_space`, if any."""
    table = column_roles.table
    reference_state = reference_space.preprocessor if isinstance(reference_space, TabularSpace) else None
    scaling = fit_scaling(column_roles, scale, weights, reference_state)
    row_count = table.sum_batches(lambda batch: np.count_nonzero(weights(batch))) if weights else table.row_count
    return scaling, build_reference_histograms(scaling, int(row_count))


def _describe_clusters(
    column_roles: ColumnRoles, scaling: FittedScaling, centers: FloatArray, labeling: Labeling
) -> ClusterDescription:
    summaries = summarize_columns(column_roles, scaling.state.input_names, labeling)
    return describe_by_features(
        column_roles.table, scaling, centers, labeling, input_summaries=summaries, trait_summaries=summaries
    )


def describe_by_features(
    table: Table,
    scaling: FittedScaling,
    centers: FloatArray,
    labeling: Labeling,
    *,
    input_summaries: list[ColumnSummary],
    trait_summaries: list[ColumnSummary],
    trait_unit: str = "",
) -> ClusterDescription:
    """Describe each cluster by its distinguishing features among `trait_summaries`, which are in `trait_unit`."""
    features_by_cluster = find_distinguishing_features(scaling, trait_summaries, centers, labeling.shares)
    name_phrases = [[feature.phrase for feature in features] for features in features_by_cluster]
    heading = ""
    phrases = []
    if labeling.k > 1:
        unit_suffix = f", {trait_unit}" if trait_unit else ""
        heading = f"Distinguishing features{unit_suffix} (overall mean in parentheses)"
        phrases = [[feature.text for feature in features] or ["none"] for features in features_by_cluster]
    return ClusterDescription(
        names=create_cluster_names(name_phrases, _PHRASES_PER_NAME, "average"),
        heading=heading,
        phrases=phrases,
        traits=features_by_cluster,
        input_summaries=input_summaries,
        has_comparable_means=True,
        trait_summaries=trait_summaries,
        trait_unit=trait_unit,
        outliers=find_outliers(table, scaling.distributions),
    )


def list_scaling_decisions(scaling: FittedScaling, matrix: FeatureMatrix, table: Table) -> list[Decision]:
    state = scaling.state
    decisions = []

    def add_decision(topic: str, template: str, names: Collection[str], option: str) -> None:
        """Add a decision unless `names` is empty. The names replace "{}" in `template`."""
        if columns := [name for name in state.input_names if name in names]:
            text = template.replace("{}", format_list(columns))
            decisions.append(Decision(topic=topic, text=text, columns=tuple(columns), option=option))

    numeric = {feature.name for feature in state.numeric_features}
    if state.scale == "auto":
        binary = {feature.name for feature in state.numeric_features if (feature.low, feature.high) == (0, BINARY_STEP)}
        log_transformed = {feature.name for feature in state.numeric_features if feature.log_unit}
        shared_unit = set(scaling.shared_unit_columns)
        standardized = numeric - binary - shared_unit
        template = f"{format_count(len(standardized), 'column')} standardized, with outliers soft-clipped"
        add_decision("Scaled", template, standardized, "--scale")
        add_decision("Scaled", "{} by a common factor, as they share a unit", shared_unit, "--scale standard")
        add_decision("Logged", "{} (skewed, so log-transformed)", log_transformed, "--scale standard")
        add_decision("Flags", "{} (binary, so not standardized)", binary, "--scale standard")
    elif state.scale != "none":
        target = "mean 0 and variance 1" if state.scale == "standard" else "the range 0 to 1"
        add_decision("Scaled", f"{format_count(len(numeric), 'column')} to {target}", numeric, "--scale")

    categorical = {feature.name for feature in state.categorical_features}
    pooled = {feature.name for feature in state.categorical_features if feature.pooled}
    add_decision("Categories", "{} (one-hot encoded)", categorical, "--ignore")
    add_decision("Pooled", "the rare levels of {}", pooled, "--ignore")

    incomplete = {name for name, indices in state.feature_indices.items() if matrix.missing_counts[indices.start]}
    template = (
        f"kept {format_count(matrix.incomplete_count, 'row')} with missing values in {{}}, "
        "assigned by their other columns"
    )
    add_decision("Missing", template, incomplete, "--ignore")
    if len(matrix.values) < matrix.usable_count and not table.is_large:
        template = f"fitted on {len(matrix.values):,} rows, as one-hot encoding gives {state.feature_count:,} features"
        add_decision("Sampled", template, categorical, "--ignore")
    return decisions
