"""Vectors such as embeddings, which are clustered as they are. Their components are neither scaled nor described."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from kentroid.core.errors import InputError
from kentroid.core.formatting import format_count
from kentroid.core.geometry import COSINE, normalize_rows
from kentroid.core.types import FloatArray, IntArray, Precision
from kentroid.preprocessing.drift import Drift, create_drift, find_largest_shift
from kentroid.preprocessing.encoder import NumericFeature, PreprocessorState, TabularEncoder
from kentroid.preprocessing.feature_matrix import BatchEncoder, Encoder, FeatureMatrix
from kentroid.preprocessing.options import PreprocessingOptions
from kentroid.preprocessing.training_sample import build_feature_matrix
from kentroid.preprocessing.vectors import read_vectors
from kentroid.runtime.threads import map_row_blocks
from kentroid.segmentation.explain.description import ClusterDescription, Decision
from kentroid.segmentation.explain.distinguishing_features import name_by_typical_rows
from kentroid.segmentation.explain.profile import ColumnSummary
from kentroid.segmentation.inputs.base import FeatureSpace, PreparationRequest, PreparedData
from kentroid.segmentation.labeling import Labeling
from kentroid.table.batch import Batch
from kentroid.table.table import Table
lazy from kentroid.projection.planar import Projection, fit_pca
lazy from kentroid.segmentation.inputs.schemas import VectorSchema

_ALL_COLUMNS = "*"  # No column has this name.
_REFERENCE_ROW_COUNT = 2000
_RADIUS_MARGIN = 1.001  # Rows at equal distances from the mean must not drift through rounding errors.


class _VectorBatchEncoder(BatchEncoder):
    """Blocks in the precision of the vectors, with each vector contiguous.

    A vector with a non-finite component is missing as a whole, as is a zero vector if vectors are normalized.
    """

    can_compress_tails = False

    def __init__(
        self, names: tuple[str, ...], length: int, precision: Precision, is_normalized: bool, batch: Batch
    ) -> None:
        super().__init__(batch, feature_count=length, precision=precision, is_scaled=False)
        self._vectors = read_vectors(batch, names, length)
        self._is_normalized = is_normalized

    def scale_rows(self, rows: slice) -> FloatArray:
        vectors: FloatArray = self._vectors[rows].astype(self.precision, order="C", copy=not self._is_normalized)
        if self._is_normalized:
            vectors = normalize_rows(vectors)
        with np.errstate(all="ignore"):
            squared_norms = np.einsum("ij,ij->i", vectors, vectors)
        for row in np.flatnonzero(~np.isfinite(squared_norms)):  # The norm of a finite vector can overflow.
            if not np.isfinite(vectors[row]).all():
                vectors[row] = np.nan
        if self._is_normalized:
            vectors[squared_norms == 0] = np.nan
        return vectors.T


class _VectorEncoder(Encoder[_VectorBatchEncoder]):
    def __init__(self, table: Table, names: tuple[str, ...], length: int, *, is_normalized: bool) -> None:
        self._precision = _get_precision(table, names)
        create_batch_encoder = partial(_VectorBatchEncoder, names, length, self._precision, is_normalized)
        super().__init__(table, create_batch_encoder, feature_count=length, input_names=names)

    @property
    def precision(self) -> Precision:
        return self._precision


@dataclass(frozen=True, eq=False, kw_only=True)
class VectorSpace(FeatureSpace):
    """Vectors under the Euclidean metric or a learned one.

    For drift detection, `mean` and `radius` split the training vectors about evenly, by each component and by distance.
    `reference_counts` is the result of `_count_splits` on a sample of them.
    """

    kind = "vectors"
    unassigned_reason = "with a missing or non-finite vector"

    names: tuple[str, ...]  # one column of vectors, or one numeric column for each component
    mean: FloatArray
    radius: float
    reference_counts: tuple[int, ...]

    @classmethod
    def prepare_data(cls, request: PreparationRequest) -> PreparedData:
        table = request.column_roles.table
        names = tuple(request.column_roles.get_columns("vectors", "number"))
        vector = table.get_column(names[0]).vector
        length = vector.length if vector else len(names)
        encoder = _VectorEncoder(table, names, length, is_normalized=cls.geometry.is_spherical)
        matrix = build_feature_matrix(encoder, request.weights, request.k)
        subject = f"each row of {names[0]}" if len(names) == 1 else "each row"
        treatment = "normalized to unit length" if cls.geometry.is_spherical else "not scaled"
        text = f"{subject} is a vector of {format_count(length, 'number')}, {treatment}"
        return PreparedData(
            column_roles=request.column_roles,
            feature_space=cls._from_matrix(names, matrix),
            encoder=encoder,
            matrix=matrix,
            weights=request.weights,
            decisions=[Decision(topic="Vectors", text=text, columns=names, option="--metric")],
            describe_clusters=partial(_describe_clusters, names),
        )

    @classmethod
    def _from_matrix(cls, names: tuple[str, ...], matrix: FeatureMatrix) -> Self:
        """The rows of `matrix` are in pseudorandom order. The radius is measured on rows that are not in the mean."""
        sample = matrix.values[: 2 * _REFERENCE_ROW_COUNT].astype(np.float64)
        with np.errstate(all="ignore"):
            mean = sample[::2].sum(axis=0) / max(1, len(sample[::2]))
            distances = np.linalg.norm(sample[1::2] - mean, axis=1)
        radius = _RADIUS_MARGIN * float(np.median(distances)) if len(distances) else 0.0
        counts = _count_splits(sample[1::2], mean, radius)
        return cls(names=names, mean=mean, radius=radius, reference_counts=tuple(counts.tolist()))

    @classmethod
    def from_content(cls, content: dict[str, Any]) -> Self:
        schema = VectorSchema.from_content(content)
        return cls(
            names=schema.inputs,
            mean=np.array(schema.mean),
            radius=schema.radius,
            reference_counts=schema.counts,
        )

    def to_schema(self) -> VectorSchema:
        return VectorSchema(
            inputs=self.names,
            mean=self.mean.tolist(),
            radius=self.radius,
            counts=self.reference_counts,
        )

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.names

    @property
    def feature_count(self) -> int:
        return len(self.mean)

    def match_inputs(self, table: Table) -> dict[str, str]:
        """An array has no column names, so it corresponds to a column of vectors, in either direction."""
        vector_names = [column.name for column in table.columns if column.kind == "vector"]
        if table.is_array:
            self._check_length(table.name, len(table.columns))
            if len(self.names) == 1:
                return {self.names[0]: _ALL_COLUMNS}
        elif len(self.names) > 1 and len(vector_names) == 1:
            return dict.fromkeys(self.names, vector_names[0])
        return super().match_inputs(table)

    def rename_inputs(self, new_names: dict[str, str]) -> Self:
        names = tuple(dict.fromkeys(new_names[name] for name in self.names))
        if names == (_ALL_COLUMNS,):
            names = tuple(f"column_{index + 1}" for index in range(self.feature_count))
        return replace(self, names=names)

    def create_encoder(self, table: Table) -> Encoder:
        expected_kind = "vector" if len(self.names) == 1 else "number"
        for column in map(table.get_column, self.names):
            if column.kind not in (expected_kind, "empty"):
                raise table.create_kind_error(column.name, f"{expected_kind}s")
            if column.kind == "vector" and column.vector:
                if column.ambiguity:
                    raise InputError(column.ambiguity)
                self._check_length(f"column {column.name!r} of {table.name}", column.vector.length)
        return _VectorEncoder(table, self.names, self.feature_count, is_normalized=self.geometry.is_spherical)

    def _check_length(self, location: str, length: int) -> None:
        if length != self.feature_count:
            raise InputError(
                f"The vectors in {location} have length {length:,}, and the model's have length "
                f"{self.feature_count:,}. Compute them as the training vectors were, or fit a new model."
            )

    def create_tabular_encoder(self, table: Table) -> TabularEncoder:
        if len(self.names) == 1:
            return super().create_tabular_encoder(table)
        features = tuple(NumericFeature(name=name) for name in self.names)
        state = PreprocessorState(
            scale="none", input_names=self.names, numeric_features=features, categorical_features=(), missing_values={}
        )
        return TabularEncoder(state, table)

    def detect_drift(self, encoder: Any) -> list[Drift]:
        """Return at most one entry, for the component or the distance that has changed most."""
        count_rows = encoder.bind_function(partial(_count_batch_splits, self.mean, self.radius))
        *counts, row_count = encoder.table.sum_batches(count_rows, self.names)
        *training_counts, training_row_count = self.reference_counts
        shift = find_largest_shift(counts, row_count, training_counts, training_row_count)
        if shift is None:
            return []
        name = self.names[0] if len(self.names) == 1 else "vectors"
        description = f"of the vectors are above the training mean at index {shift.position}"
        if shift.position == self.feature_count:
            description = f"of the vectors are farther than {self.radius:.3g} from the training mean"
        return [create_drift(name, description, shift.fraction, shift.training_fraction)]

    def derive_options(self, options: PreprocessingOptions) -> PreprocessingOptions:
        return replace(options, columns=self.names, scale="none")

    def fit_projection(self, points: FloatArray, weights: FloatArray, whitening: FloatArray | None) -> Projection:
        return fit_pca(points, weights, whitening, "the vectors")


@dataclass(frozen=True, eq=False, kw_only=True)
class UnitVectorSpace(VectorSpace):
    """Vectors under the cosine metric."""

    kind = "unit vectors"
    geometry = COSINE
    unassigned_reason = "with a missing, zero or non-finite vector"


def _get_precision(table: Table, names: tuple[str, ...]) -> Precision:
    column = table.get_column(names[0])
    return column.vector.precision if column.vector else table.precision


def _count_splits(vectors: FloatArray, mean: FloatArray, radius: float) -> IntArray:
    """Count the vectors that are above `mean` in each component, farther than `radius` from it, and not missing."""
    offsets = vectors - mean
    distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    return np.count_nonzero(np.column_stack([offsets > 0, distances > radius, ~np.isnan(distances)]), axis=0)


def _count_batch_splits(mean: FloatArray, radius: float, encoder: BatchEncoder) -> IntArray:
    def count_block(rows: slice) -> IntArray:
        return _count_splits(encoder.scale_rows(rows).T, mean, radius)

    return np.sum(map_row_blocks(count_block, encoder.batch.row_count, encoder.feature_count), axis=0)


def _describe_clusters(names: tuple[str, ...], centers: FloatArray, labeling: Labeling) -> ClusterDescription:
    titles = names if len(names) > 1 else [f"{names[0]}[{index}]" for index in range(centers.shape[1])]
    return ClusterDescription(
        names=name_by_typical_rows(labeling.typical_rows),
        heading="",
        phrases=[],
        traits=[[] for _ in centers],
        input_summaries=[
            ColumnSummary(column=title, kind="number", by_cluster=components, overall=float(overall))
            for title, components, overall in zip(titles, centers.T, labeling.shares @ centers, strict=True)
        ],
    )
