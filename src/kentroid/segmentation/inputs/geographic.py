"""Latitude and longitude, clustered as unit vectors on the sphere."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from kentroid.core.geometry import Geometry
from kentroid.core.types import FloatArray
from kentroid.preprocessing.disclosure import is_small_group
from kentroid.preprocessing.encoder import NumericFeature, PreprocessorState, TabularBatchEncoder, TabularEncoder
from kentroid.preprocessing.feature_matrix import BatchEncoder, Encoder
from kentroid.preprocessing.geographic import find_null_island_outliers, normalize_coordinates
from kentroid.preprocessing.missing_values import mask_missing_values
from kentroid.preprocessing.options import PreprocessingOptions
from kentroid.preprocessing.training_sample import build_feature_matrix
from kentroid.segmentation.assignment import Assignment
from kentroid.segmentation.explain.description import ClusterDescription, Decision
from kentroid.segmentation.explain.profile import ColumnSummary
from kentroid.segmentation.inputs.base import PreparationRequest, PreparedData
from kentroid.segmentation.inputs.cosine import CosineSpace, UnitVectorEncoder
from kentroid.segmentation.inputs.tabular import fit_columns
from kentroid.segmentation.labeling import Labeling
from kentroid.table.batch import Batch, BatchFunction, WeightFunction
from kentroid.table.table import Table
lazy from kentroid.projection.geographic import fit_map_projection, format_degrees
lazy from kentroid.projection.planar import Projection
lazy from kentroid.segmentation.inputs.schemas import GeographicSchema

_HAVERSINE = Geometry("haversine")
_FEATURE_COUNT = 3
_MAX_NAME_DECIMALS = 10


class _GeographicBatchEncoder(BatchEncoder):
    """If either coordinate of a row is missing, all of its features are."""

    def __init__(self, state: PreprocessorState, batch: Batch) -> None:
        super().__init__(batch, feature_count=_FEATURE_COUNT, precision=np.float64)
        self._tabular_encoder = TabularBatchEncoder(state, batch)

    def scale_rows(self, rows: slice) -> FloatArray:
        coordinates = self._tabular_encoder.scale_rows(rows)
        return np.where(np.isnan(coordinates).any(axis=0), np.nan, _HAVERSINE.embed(coordinates.T).T)


@dataclass(frozen=True, eq=False, kw_only=True)
class GeographicSpace(CosineSpace):
    """The preprocessor has two unscaled features: the latitude and then the longitude."""

    kind = "places"
    geometry = _HAVERSINE
    unassigned_reason = "without both a latitude and a longitude"
    inertia_unit = " km\N{SUPERSCRIPT TWO}"

    @classmethod
    def prepare_data(cls, request: PreparationRequest) -> PreparedData:
        column_roles = request.column_roles
        names = tuple(request.options.geo or ())
        table = normalize_coordinates(column_roles.table, *names)
        state = PreprocessorState(
            scale="none",
            input_names=names,
            numeric_features=tuple(NumericFeature(name=name) for name in names),
            categorical_features=(),
            missing_values={name: values for name, values in column_roles.missing_values.items() if name in names},
        )
        _, histograms = fit_columns(replace(column_roles, table=table, distributions={}), "none", request.weights)
        encoder = UnitVectorEncoder(TabularEncoder(state, table), _GeographicBatchEncoder, _FEATURE_COUNT)
        decision = Decision(
            topic="Places",
            text=f"{' and '.join(names)} are clustered by great-circle distance, in km",
            columns=names,
            option="--geo" if request.options.metric else "--scale none",
        )
        return PreparedData(
            column_roles=column_roles,
            feature_space=cls(preprocessor=state, histograms=histograms),
            encoder=encoder,
            matrix=build_feature_matrix(encoder, request.weights, request.k),
            weights=request.weights,
            decisions=[decision],
            describe_clusters=partial(_describe_clusters, column_roles.table, names),
        )

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> Self:
        schema = GeographicSchema.from_content(content)
        return cls(preprocessor=schema.to_preprocessor(), histograms=schema.to_histograms())

    @property
    def feature_count(self) -> int:
        return _FEATURE_COUNT

    @property
    def output_order(self) -> list[int]:
        return list(range(_FEATURE_COUNT))

    def create_encoder(self, table: Table) -> Encoder:
        return UnitVectorEncoder(self.create_tabular_encoder(table), _GeographicBatchEncoder, _FEATURE_COUNT)

    def create_tabular_encoder(self, table: Table) -> TabularEncoder:
        masked_table = mask_missing_values(table, self.missing_values)
        return TabularEncoder(self.preprocessor, normalize_coordinates(masked_table, *self.input_names))

    def derive_options(self, options: PreprocessingOptions) -> PreprocessingOptions:
        return replace(options, geo=self.input_names)

    def fit_projection(self, points: FloatArray, weights: FloatArray, whitening: FloatArray | None) -> Projection:
        return fit_map_projection(points)


def _describe_clusters(
    table: Table, column_names: tuple[str, ...], centers: FloatArray, labeling: Labeling
) -> ClusterDescription:
    k = labeling.k
    reduce_batch = partial(_reduce_batch_distances, labeling.get_assignment, labeling.weights, k)
    batch_statistics = np.array(list(table.map_batches(reduce_batch)))
    max_distances = batch_statistics[:, 0].max(axis=0)
    _, distance_sums, resultant_lengths = batch_statistics.sum(axis=0)
    cluster_weights = labeling.totals.weights
    mean_distances = distance_sums / np.where(cluster_weights > 0, cluster_weights, 1)

    # The coordinates of each center, and then of the mean direction of all rows.
    coordinates = _HAVERSINE.restore(np.vstack([centers, resultant_lengths @ centers]))
    names = _format_center_names(coordinates[:k], mean_distances)
    is_small = is_small_group(labeling.totals.sizes)
    longitude_name = column_names[1]
    if table.find_rows(lambda batch: batch.get_floats(longitude_name) > 180).row_count:
        coordinates[:, 1] %= 360  # The table uses longitudes from 0 to 360.

    return ClusterDescription(
        # A name is saved and reported, and the center of a small cluster is the location of its rows.
        names=[f"cluster {cluster}" if is_small[cluster] else name for cluster, name in enumerate(names)],
        heading="Center and radius of each cluster",
        phrases=[
            [name, f"mean distance {_format_distance(mean_distance)}, maximum {_format_distance(max_distance)}"]
            for name, mean_distance, max_distance in zip(names, mean_distances, max_distances, strict=True)
        ],
        traits=[[] for _ in range(k)],
        input_summaries=[
            ColumnSummary(column=name, kind="number", by_cluster=values[:k], overall=float(values[k]))
            for name, values in zip(column_names, coordinates.T, strict=True)
        ],
        extra_fields={"mean_km": mean_distances.tolist(), "farthest_km": max_distances.tolist()},
        outliers=find_null_island_outliers(table, *column_names),
    )


def _reduce_batch_distances(
    get_assignment: BatchFunction[Assignment], weights: WeightFunction, k: int, batch: Batch
) -> FloatArray:
    """Return three rows, by cluster: the maximum distance, the weighted sum of distances, and the resultant length.

    The sum of a cluster's unit vectors is parallel to its center, so its length is the sum of their cosines to it.
    """
    assignment = get_assignment(batch)
    is_assigned = assignment.labels >= 0
    labels = assignment.labels[is_assigned]
    distances = assignment.distances[is_assigned]
    row_weights = np.ones(len(labels)) if weights is None else weights(batch)[is_assigned]
    max_distances = np.zeros(k)
    np.maximum.at(max_distances, labels, distances)
    cosines = np.cos(distances / _HAVERSINE.inertia_scale**0.5)
    distance_sums = np.bincount(labels, row_weights * distances, k)
    resultant_lengths = np.bincount(labels, row_weights * cosines, k)
    return np.array([max_distances, distance_sums, resultant_lengths])


def _format_distance(distance_km: float) -> str:
    """Format a distance with a resolution of at most one meter."""
    return f"{distance_km:,.0f} km" if distance_km >= 100 else f"{round(distance_km, 3):.3g} km"


def _format_center_names(coordinates: FloatArray, mean_distances_km: FloatArray) -> list[str]:
    """Format each center with the decimals that suit the cluster radius, or more if that makes the names unique."""
    typical_radius_km = np.median(mean_distances_km)
    min_decimals = 1 if typical_radius_km > 50 else 2 if typical_radius_km > 5 else 3
    for decimals in range(min_decimals, _MAX_NAME_DECIMALS + 1):
        names = [
            f"{format_degrees(latitude, 'NS', decimals)} {format_degrees(longitude, 'EW', decimals)}"
            for latitude, longitude in coordinates
        ]
        if len(set(names)) == len(names):
            break
    return names
