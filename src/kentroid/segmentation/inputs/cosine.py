"""Rows compared by cosine distance, such as embeddings: each row is normalized to unit length."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kentroid.core.errors import InputError
from kentroid.core.formatting import format_count
from kentroid.core.geometry import COSINE, normalize_rows
from kentroid.core.messages import Parameter
from kentroid.core.types import FloatArray
from kentroid.preprocessing.column_roles import ColumnRoles
from kentroid.preprocessing.drift import Drift
from kentroid.preprocessing.encoder import PreprocessorState, TabularBatchEncoder, TabularEncoder
from kentroid.preprocessing.feature_matrix import BatchEncoder, Encoder
from kentroid.preprocessing.scaling import FittedScaling
from kentroid.preprocessing.training_sample import build_feature_matrix
from kentroid.segmentation.explain.description import ClusterDescription, Decision
from kentroid.segmentation.explain.profile import ColumnSummary, summarize_columns
from kentroid.segmentation.inputs.base import PreparationRequest, PreparedData
from kentroid.segmentation.inputs.images import describe_images
from kentroid.segmentation.inputs.tabular import TabularSpace, describe_by_features, fit_columns, list_scaling_decisions
from kentroid.segmentation.labeling import Labeling
from kentroid.table.batch import Batch
from kentroid.table.table import Table
lazy from kentroid.projection.planar import Projection, fit_column_pca

_STD_SAMPLE_SIZE = 5000


class _NormalizingBatchEncoder(BatchEncoder):
    """Missing values count as 0. A zero vector has no direction, so all of its features are missing."""

    def __init__(self, state: PreprocessorState, batch: Batch) -> None:
        super().__init__(batch, feature_count=state.feature_count)
        self._tabular_encoder = TabularBatchEncoder(state, batch)

    def scale_rows(self, rows: slice) -> FloatArray:
        points = normalize_rows(np.nan_to_num(self._tabular_encoder.encode_rows(rows), copy=False).T)
        points[~points.any(axis=1)] = np.nan
        return points.T


class UnitVectorEncoder(Encoder[BatchEncoder]):
    """Maps the features of `tabular_encoder` to the unit sphere, with a batch encoder of `batch_encoder_type`."""

    def __init__(
        self,
        tabular_encoder: TabularEncoder,
        batch_encoder_type: Callable[[PreprocessorState, Batch], BatchEncoder],
        feature_count: int,
    ) -> None:
        super().__init__(
            tabular_encoder.table,
            partial(batch_encoder_type, tabular_encoder.state),
            feature_count=feature_count,
            input_names=tabular_encoder.input_names,
            has_categories=tabular_encoder.has_categories,
        )
        self.tabular_encoder = tabular_encoder


@dataclass(frozen=True, eq=False, kw_only=True)
class CosineSpace(TabularSpace):
    kind = "directions"
    geometry = COSINE
    unassigned_reason = "with only zeros and missing values"

    @classmethod
    def prepare_data(cls, request: PreparationRequest) -> PreparedData:
        column_roles = request.column_roles
        table = column_roles.table
        scaling, histograms = fit_columns(column_roles, request.options.scale, request.weights, request.reference_space)
        state = scaling.state
        if state.feature_count < 2:
            raise InputError(
                t"Cosine distance needs at least two features, but {state.input_names[0]!r} is the only input. "
                t"Add inputs with {Parameter('columns')}, or omit {Parameter('metric', 'cosine')}."
            )
        encoder = UnitVectorEncoder(TabularEncoder(state, table), _NormalizingBatchEncoder, state.feature_count)
        matrix = build_feature_matrix(encoder, request.weights, request.k)
        sample = matrix.values[:: 1 + len(matrix.values) // _STD_SAMPLE_SIZE]
        normalized_stds = sample.std(axis=0) if matrix.usable_count else np.empty(0)
        return PreparedData(
            column_roles=column_roles,
            feature_space=cls(preprocessor=state, histograms=histograms),
            encoder=encoder,
            matrix=matrix,
            weights=request.weights,
            decisions=list_scaling_decisions(scaling, matrix, table) + _list_cosine_decisions(table, state.input_names),
            describe_clusters=partial(_describe_clusters, column_roles, scaling, normalized_stds),
        )

    def create_encoder(self, table: Table) -> Encoder:
        return UnitVectorEncoder(self.create_tabular_encoder(table), _NormalizingBatchEncoder, self.feature_count)

    def create_masked_encoder(self, table: Table, masked_columns: list[str]) -> None:
        return None

    def detect_drift(self, encoder: Any) -> list[Drift]:
        return super().detect_drift(encoder.tabular_encoder)

    def format_unseen_level_warnings(self, encoder: Any) -> list[str]:
        return super().format_unseen_level_warnings(encoder.tabular_encoder)

    def fit_projection(self, points: FloatArray, weights: FloatArray, whitening: FloatArray | None) -> Projection:
        return fit_column_pca(self.preprocessor, points, weights, None)


def _list_cosine_decisions(table: Table, input_names: tuple[str, ...]) -> list[Decision]:
    text = f"cosine: each row of {format_count(len(input_names), 'column')} is normalized to unit length"
    decisions = [Decision(topic="Metric", text=text, columns=input_names, option="--metric")]
    if incomplete_names := tuple(name for name in input_names if table.get_column(name).missing_count):
        text = f"missing values count as 0, in {format_count(len(incomplete_names), 'column')}"
        decisions.append(Decision(topic="Missing", text=text, columns=incomplete_names, option="--ignore"))
    return decisions


def _describe_clusters(
    column_roles: ColumnRoles,
    scaling: FittedScaling,
    normalized_stds: FloatArray,
    centers: FloatArray,
    labeling: Labeling,
) -> ClusterDescription:
    table = column_roles.table
    numeric_features = scaling.state.numeric_features
    if table.image_shape and len(numeric_features) == len(table.columns):
        return describe_images(column_roles, centers, labeling)
    # Effect sizes are in standard deviations of each column, which normalization has reduced.
    scaled_stds = [scaling.distributions[feature.name].std / feature.scale for feature in numeric_features]
    padded_stds = np.pad(scaled_stds, (0, len(normalized_stds) - len(scaled_stds)))
    std_ratios = padded_stds / np.where(normalized_stds > 0, normalized_stds, 1)
    summaries = summarize_columns(column_roles, scaling.state.input_names, labeling)
    return describe_by_features(
        table,
        scaling,
        centers * std_ratios,
        labeling,
        input_summaries=summaries,
        trait_summaries=[_summarize_center_component(summary, scaling, centers, labeling) for summary in summaries],
        trait_unit="in unit-length rows",
    )


def _summarize_center_component(
    summary: ColumnSummary, scaling: FittedScaling, centers: FloatArray, labeling: Labeling
) -> ColumnSummary:
    """Replace a column's means with its component of each center. Means depend on row norms, and clusters do not."""
    if summary.kind != "number" or scaling.distributions[summary.column].distinct_count <= 2:
        return summary
    components = centers[:, scaling.state.feature_indices[summary.column].start]
    return replace(summary, by_cluster=components, overall=float(labeling.shares @ components))
