"""The interface of an input kind: a `FeatureSpace`, which a model stores, and the `PreparedData` that is clustered."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.core.errors import InputError
from kentroid.core.formatting import format_count
from kentroid.core.geometry import COSINE, EUCLIDEAN, Geometry
from kentroid.core.messages import Parameter
from kentroid.core.types import FloatArray
from kentroid.model_selection.result import KSelection
from kentroid.preprocessing.column_roles import ColumnRoles
from kentroid.preprocessing.drift import Drift
from kentroid.preprocessing.encoder import TabularEncoder
from kentroid.preprocessing.feature_matrix import Encoder, FeatureMatrix
from kentroid.preprocessing.options import PreprocessingOptions
from kentroid.segmentation.explain.description import ClusterDescription, Decision
from kentroid.segmentation.labeling import Labeling
from kentroid.table.batch import WeightFunction
from kentroid.table.column_selection import match_columns
from kentroid.table.table import Table
lazy from kentroid.model_selection.select_k import select_k
lazy from kentroid.projection.planar import Projection
lazy from kentroid.segmentation.inputs.schemas import FeatureSpaceSchema

# Takes the encoded centers, of shape (k, feature_count), and the labeling, both in the final cluster order.
type DescribeFunction = Callable[[FloatArray, Labeling], ClusterDescription]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class PreparationRequest:
    """The arguments of `FeatureSpace.prepare_data`."""

    column_roles: ColumnRoles
    options: PreprocessingOptions
    weights: WeightFunction  # Only rows of positive weight are used.
    reference_space: FeatureSpace | None  # the space of the previous model in a warm start
    k: int | None  # if it is known


class FeatureSpace(ABC):
    """A fitted mapping from the rows of any table to feature vectors. It contains no rows.

    There is one subclass for each input kind, listed in `registry`. The methods that take an `encoder` require one
    from `create_encoder`.
    """

    kind: ClassVar[str]  # the value of `kind` in model files and JSON output
    geometry: ClassVar[Geometry] = EUCLIDEAN
    unassigned_reason: ClassVar[str] = "with all inputs missing"  # follows "rows" in messages
    inertia_unit: ClassVar[str] = ""

    @classmethod
    @abstractmethod
    def prepare_data(cls, request: PreparationRequest) -> PreparedData:
        """Fit a space of this kind to a table, and build the feature matrix."""

    @classmethod
    @abstractmethod
    def from_content(cls, content: dict[str, Any]) -> Self:
        """Load the space from a parsed model file. Raise `msgspec.ValidationError` if it violates the kind's schema."""

    @abstractmethod
    def to_schema(self) -> FeatureSpaceSchema:
        """Return the fields that this space contributes to a model file."""

    @property
    @abstractmethod
    def input_names(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def feature_count(self) -> int: ...

    @property
    def scale(self) -> str:
        return "none"

    @property
    def missing_values(self) -> dict[str, list[str]]:
        """The values that are read as missing, by column."""
        return {}

    @property
    def output_order(self) -> list[int]:
        """The feature indices in the order in which `Model.transform` returns them."""
        return list(range(self.feature_count))

    @property
    def fit_geometry(self) -> Geometry:
        """The geometry of the encoded rows. Every spherical metric encodes rows as unit vectors."""
        return COSINE if self.geometry.is_spherical else EUCLIDEAN

    def adapt_table(self, table: Table) -> Table:
        """Return `table` in a form that this space can encode."""
        return table

    def match_inputs(self, table: Table) -> dict[str, str]:
        """Map each input that `table` contains to its column name there."""
        return match_columns(table, self.input_names)

    @abstractmethod
    def rename_inputs(self, new_names: dict[str, str]) -> Self:
        """Return the same space with each input renamed."""

    @abstractmethod
    def create_encoder(self, table: Table) -> Encoder: ...

    def create_masked_encoder(self, table: Table, masked_columns: list[str]) -> Encoder | None:
        """Return an encoder that treats `masked_columns` as missing, or None if this kind needs all of its inputs."""
        return None

    def create_tabular_encoder(self, table: Table) -> TabularEncoder:
        """Return an encoder of the inputs as numbers and categories, to which rules can refer."""
        raise InputError(
            t"{Parameter('rules')} compares columns with thresholds, which does not apply to {self.kind}. Omit it."
        )

    @abstractmethod
    def detect_drift(self, encoder: Any) -> list[Drift]:
        """Compare the table of `encoder` with the training data."""

    def format_sentinel_warnings(self, table: Table, encoder: Encoder) -> list[str]:
        """Return a warning for each column of `table` in which `encoder` masks a missing-value code."""
        masked_counts = {
            name: encoder.table.get_column(name).missing_count - table.get_column(name).missing_count
            for name in self.missing_values
        }
        return format_masked_value_warnings("a missing-value code", masked_counts)

    def format_unseen_level_warnings(self, encoder: Any) -> list[str]:
        """Return a warning for each categorical column with a level that the training data lacked."""
        return []

    @abstractmethod
    def derive_options(self, options: PreprocessingOptions) -> PreprocessingOptions:
        """Return `options`, changed to preprocess another table as the training table was."""

    @abstractmethod
    def fit_projection(self, points: FloatArray, weights: FloatArray, whitening: FloatArray | None) -> Projection:
        """Fit a 2-D projection for plots to `points`, which are encoded and have no missing values."""

    def select_k(
        self,
        X: Any,
        weights: FloatArray | None,
        candidates: Iterable[int] | None,
        rng: np.random.Generator,
        *,
        exact: bool,
    ) -> KSelection:
        """Select k for the encoded rows `X` of a small table."""
        with CpuDataset(X, weights, geometry=self.fit_geometry) as dataset:
            return select_k(dataset, candidates, rng, exact=exact)


def format_masked_value_warnings(description: str, row_counts: dict[str, int]) -> list[str]:
    return [
        f"{name} has {description} in {format_count(row_count, 'row')}, which is treated as missing."
        for name, row_count in row_counts.items()
        if row_count > 0
    ]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class PreparedData:
    """A preprocessed table. `matrix.values` and `matrix.weights` are the input of the engine."""

    column_roles: ColumnRoles
    feature_space: FeatureSpace
    encoder: Encoder
    matrix: FeatureMatrix
    weights: WeightFunction
    decisions: list[Decision]
    describe_clusters: DescribeFunction  # It must not refer to `matrix`, which is freed before the call.
    learns_metric_by_default: bool = False
    column_features: dict[str, range] | None = None  # each input's feature indices; set only for ordinary tables
    prepare_for_k: Callable[[int], PreparedData] | None = None  # set if the best features depend on k
