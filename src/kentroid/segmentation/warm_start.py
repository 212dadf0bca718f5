"""Warm start from a previous model (`from_model`), so that clusters keep their numbers and names."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter, join_parts
from kentroid.core.types import IntArray, Labels
from kentroid.engine.constrained import check_size_constraints
from kentroid.preprocessing.feature_matrix import Encoder, FeatureMatrix
from kentroid.preprocessing.options import ColumnPatterns, PreprocessingOptions
from kentroid.segmentation.assignment import NO_CLUSTER, Assignment
from kentroid.segmentation.explain.evaluation import compute_contingency_table, match_clusters
from kentroid.segmentation.labeling import Labeling, label_table
from kentroid.segmentation.model import Model
from kentroid.segmentation.options import SegmentOptions
from kentroid.segmentation.size_constraints import format_size_range
from kentroid.table.batch import Batch, BatchFunction
from kentroid.table.table import Table


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class WarmStart:
    """A previous model applied to the new table."""

    model: Model  # with the input names of the new table
    preprocessing: PreprocessingOptions  # as for the model's training table
    labeling: Labeling  # the initial labels
    warnings: list[str]

    def get_initial_labels(self, matrix: FeatureMatrix) -> Labels:
        """Return the previous model's label for each row of `matrix`."""
        row_indices = matrix.row_indices.astype(np.int64)
        return self.labeling.table.gather_rows(self.labeling.get_labels, row_indices).clip(0)

    def match_cluster_order(self, labels: Labels, matrix: FeatureMatrix) -> IntArray:
        """Return, for each previous cluster number, the new cluster that inherits it."""
        k = self.model.k
        return np.array(match_clusters(compute_contingency_table(self.get_initial_labels(matrix), labels, k, k)))

    def compute_unchanged_fraction(self, labeling: Labeling) -> float:
        """Return the fraction of rows whose label in `labeling` is their initial label."""
        get_initial_labels = self.labeling.get_labels
        get_labels = labeling.get_labels
        unchanged_rows = labeling.table.find_rows(lambda batch: get_initial_labels(batch) == get_labels(batch))
        return unchanged_rows.row_count / labeling.table.row_count


def create_warm_start(model: Model, table: Table, options: SegmentOptions) -> WarmStart:
    model = model.align_inputs(table)
    _check_compatible_options(model, options)
    if options.inherits_size_constraints:
        _check_inherited_constraints(model, table)
    feature_space = model.feature_space
    encoder = feature_space.create_encoder(table)
    drifts = feature_space.detect_drift(encoder)
    labeling = _compute_initial_labeling(model, table, encoder, [drift.column for drift in drifts])

    warnings = [f"{drift.column} has drifted: {drift.message}" for drift in drifts]
    if options.missing is None:
        warnings += feature_space.format_sentinel_warnings(table, encoder)
    for cluster in np.flatnonzero(labeling.totals.sizes == 0):
        warnings.append(f"No row belongs to the previous cluster {cluster}, so its number and name are reused.")
    preprocessing = replace(feature_space.derive_options(options.preprocessing), metric=model.metric)
    return WarmStart(model=model, preprocessing=preprocessing, labeling=labeling, warnings=warnings)


def _check_compatible_options(model: Model, options: SegmentOptions) -> None:
    model_options = model.feature_space.derive_options(PreprocessingOptions())
    is_conflicting = {
        "k": options.requested_k not in (None, model.k),
        "columns": options.columns is not None,
        "ignore": options.ignore is not None,
        "categorical": options.categorical is not None,
        "scale": options.scale not in ("auto", model.feature_space.scale),
        "metric": options.metric not in (None, model.metric),
        "geo": _join_patterns(options.geo) not in (None, _join_patterns(model_options.geo)),
        "text": _join_patterns(options.text) not in (None, model_options.text),
        "embed": options.embed not in (None, model_options.embed),
        "init": options.init != "k-means++",
        "n_init": options.n_init != "auto",
        "search": options.search == "thorough",
    }
    if conflicts := [Parameter(name) for name, has_conflict in is_conflicting.items() if has_conflict]:
        raise InputError(
            t"{Parameter('from_model')} reuses the model's {model.k} clusters, inputs and scaling, so it cannot be "
            t"combined with {join_parts(' or ', conflicts)}. Omit that, or fit without {Parameter('from_model')}."
        )
    if model.is_weighted and options.weights is None:
        raise InputError(t"The model was fitted with row weights. Name their column with {Parameter('weights')}.")


def _check_inherited_constraints(model: Model, table: Table) -> None:
    try:
        check_size_constraints(model.size_constraints, table.row_count, model.k)
    except InputError as error:
        raise InputError(
            t"The model's size constraints cannot be met by {model.k:,} clusters of {table.row_count:,} rows: each "
            t"must have {format_size_range(model.size_constraints)}. Replace them with {Parameter('size_min')} or "
            t"{Parameter('size_max')}, or remove them with {Parameter('size_min', 0)}."
        ) from error


def _join_patterns(patterns: ColumnPatterns) -> str | None:
    return patterns if patterns is None or isinstance(patterns, str) else ",".join(patterns)


def _compute_initial_labeling(model: Model, table: Table, encoder: Encoder, drifted_columns: list[str]) -> Labeling:
    """Label the table, without `drifted_columns` where possible: a change of unit would give wrong clusters."""
    labeling = label_table(encoder, model.encoded_centers, model.geometry)
    masked_encoder = model.feature_space.create_masked_encoder(table, drifted_columns) if drifted_columns else None
    if masked_encoder is None:
        return labeling
    masked_labeling = label_table(masked_encoder, model.encoded_centers, model.geometry)
    if np.count_nonzero(masked_labeling.totals.sizes) < np.count_nonzero(labeling.totals.sizes):
        return labeling
    get_assignment = partial(_coalesce_assignments, masked_labeling.get_assignment, labeling.get_assignment)
    return replace(labeling, get_assignment=get_assignment)


def _coalesce_assignments(
    get_preferred: BatchFunction[Assignment], get_fallback: BatchFunction[Assignment], batch: Batch
) -> Assignment:
    preferred_labels = get_preferred(batch).labels
    fallback = get_fallback(batch)
    return replace(fallback, labels=np.where(preferred_labels == NO_CLUSTER, fallback.labels, preferred_labels))
