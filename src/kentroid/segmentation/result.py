"""`SegmentationData`: the values of a segmentation. `report` renders them, and `api` adds the public methods."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import polars as pl

from kentroid.core.formatting import format_number
from kentroid.core.types import FloatArray
from kentroid.model_selection.mixture.structure import TableStructure
from kentroid.model_selection.result import KSelection
from kentroid.preprocessing.feature_matrix import Encoder
from kentroid.preprocessing.outliers import Outlier
from kentroid.segmentation.explain.description import ClusterDescription, Decision
from kentroid.segmentation.explain.distinguishing_features import DistinguishingFeature
from kentroid.segmentation.explain.evaluation import Evaluation
from kentroid.segmentation.explain.profile import ColumnSummary
from kentroid.segmentation.explain.rules import Rules
from kentroid.segmentation.explain.separation import ColumnSeparation
from kentroid.segmentation.model import LabeledTable
from kentroid.segmentation.options import SegmentOptions
from kentroid.table.batch import WeightFunction
from kentroid.table.columns import make_unique_names

MIN_STABILITY = 0.6  # Hennig's threshold on the mean Jaccard similarity, below which a cluster is unreliable

_MAX_JSON_FAR_ROW_COUNT = 100
_MILLISECONDS_PER_DAY = 86_400_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SegmentationData(LabeledTable):
    """The clusters of a table and their description. `api.segment.Segmentation` documents the public attributes."""

    options: SegmentOptions
    encoder: Encoder  # of `source`
    fit_weights: WeightFunction  # 0 for a held-out row
    description: ClusterDescription
    described_summaries: list[ColumnSummary]  # of the columns in `options.describe`
    silhouette: float  # before whitening, which would inflate it
    cluster_silhouettes: FloatArray
    silhouette_samples: list[FloatArray]  # by cluster, for all rows or a sample
    cluster_stabilities: FloatArray  # the mean Jaccard similarity to the best match in a bootstrap resample
    typical_rows: list[list[int]]
    far_rows: list[int]
    choice: KSelection | None
    has_groups: bool | None
    structure: TableStructure | None
    separation: list[ColumnSeparation]
    decisions: list[Decision]
    evaluation: Evaluation | None
    rules: Rules | None
    kept: float | None

    @property
    def input_paths(self) -> list[Path]:
        previous_model = self.options.previous_model
        model_path = previous_model.path if previous_model else None
        return [*self.source.paths, *filter(None, [model_path])]

    @property
    def k(self) -> int:
        return self.model.k

    @property
    def names(self) -> list[str]:
        return list(self.model.names)

    @property
    def features(self) -> list[str]:
        return self.model.features

    @property
    def shares(self) -> FloatArray:
        return self.labeling.shares

    @property
    def inertia(self) -> float:
        return self.labeling.totals.inertia

    @property
    def stability(self) -> float:
        return float(self.shares @ self.cluster_stabilities)

    @property
    def is_size_constrained(self) -> bool:
        return self.options.size_constraints is not None

    @property
    def input_summaries(self) -> list[ColumnSummary]:
        return self.description.input_summaries

    @property
    def traits(self) -> list[list[DistinguishingFeature]]:
        return self.description.traits

    @property
    def suspects(self) -> list[Outlier]:
        return self.description.outliers

    @property
    def terms(self) -> list[list[str]] | None:
        return self.description.extra_fields.get("terms")

    @property
    def centers(self) -> pl.DataFrame:
        if not self.input_summaries:  # Documents have no means, and are represented by their top terms.
            return pl.DataFrame(self.description.extra_fields)
        return _build_cluster_frame({}, self.input_summaries)

    @property
    def profile(self) -> pl.DataFrame:
        columns = {
            "cluster": range(self.k),
            "name": self.names,
            "rows": self.sizes,
            "share": self.shares,
            "silhouette": self.cluster_silhouettes,
            "stability": self.cluster_stabilities,
            **self.description.extra_fields,
        }
        return _build_cluster_frame(columns, self.input_summaries + self.described_summaries)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `kentroid cluster --json` prints. Its row numbers start at 1."""
        content: dict[str, Any] = {
            "rows": self.source.row_count,
            "k": self.k,
            "inertia": self.inertia,
            "features": self.features,
            "kind": self.model.feature_space.kind,
            "scale": self.model.feature_space.scale,
            "metric": self.model.metric,
            "silhouette": self.silhouette,
            "stability": self.stability,
            "has_groups": self.has_groups,
            "separation": [asdict(separation) for separation in self.separation],
            "clusters": [self._serialize_cluster(cluster) for cluster in range(self.k)],
            "overall": self._serialize_means(None),
            "decisions": [asdict(decision) for decision in self.decisions],
            "suspects": [
                asdict(outlier) | {"rows": [index + 1 for index in outlier.rows]} for outlier in self.suspects
            ],
            "far_rows": [index + 1 for index in self.far_rows[:_MAX_JSON_FAR_ROW_COUNT]],
            "warnings": self.warnings,
            "notes": self.source.notes,
        }
        if self.choice:
            keys = ("k", "alternatives", "confidence", "elbow", "reason")
            content["choice"] = {key: getattr(self.choice, key) for key in keys}
        if self.evaluation:
            content["evaluation"] = self.evaluation.to_dict()
        if self.rules:
            content["rules"] = asdict(self.rules)
        if self.kept is not None:
            content["kept"] = self.kept
        return content

    def _serialize_cluster(self, cluster: int) -> dict[str, Any]:
        return {
            "id": cluster,
            "name": self.model.names[cluster],
            "size": int(self.sizes[cluster]),
            "share": float(self.shares[cluster]),
            "silhouette": float(self.cluster_silhouettes[cluster]),
            "stability": float(self.cluster_stabilities[cluster]),
            **self._serialize_means(cluster),
            **{key: values[cluster] for key, values in self.description.extra_fields.items()},
            "traits": [asdict(feature) for feature in self.traits[cluster]],
            "typical_rows": [index + 1 for index in self.typical_rows[cluster]],
        }

    def _serialize_means(self, cluster: int | None) -> dict[str, Any]:
        """Return the means of one cluster, or of all rows if `cluster` is None."""
        input_means = _group_means_by_column(self.input_summaries, cluster)
        return {
            "center": {name: value for name, value in input_means.items() if not isinstance(value, dict)},
            "levels": {name: value for name, value in input_means.items() if isinstance(value, dict)},
            "described": _group_means_by_column(self.described_summaries, cluster),
        }


def _group_means_by_column(summaries: list[ColumnSummary], cluster: int | None) -> dict[str, Any]:
    """Map each column to its JSON value, or to a dictionary with the frequency of each level."""
    means: dict[str, Any] = {}
    for summary in summaries:
        mean = summary.overall if cluster is None else float(summary.by_cluster[cluster])
        value: float | str | None = mean
        if not math.isfinite(mean):
            value = None
        elif summary.kind == "date":
            value = format_number(mean, "date")
        if summary.level is None:
            means[summary.column] = value
        else:
            means.setdefault(summary.column, {})[summary.level] = value
    return means


def _build_cluster_frame(leading_columns: dict[str, Any], summaries: list[ColumnSummary]) -> pl.DataFrame:
    columns = [pl.Series(name, values) for name, values in leading_columns.items()]
    for summary in summaries:
        column = pl.Series(summary.title, summary.by_cluster, nan_to_null=True)
        if summary.kind == "date":
            column = (column * _MILLISECONDS_PER_DAY).cast(pl.Int64).cast(pl.Datetime("ms"))
        columns.append(column)
    names = make_unique_names([column.name for column in columns])
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])
