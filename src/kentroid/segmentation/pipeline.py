"""The stages of a segmentation: plan, preprocess, select k, fit, label, and explain."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kentroid.core.formatting import format_count, format_list, format_row_numbers
from kentroid.core.messages import Parameter
from kentroid.core.results import IterationState
from kentroid.core.sampling import create_rng
from kentroid.core.settings import SizeConstraints
from kentroid.core.types import FloatArray, IntArray, Labels
from kentroid.model_selection.mixture.structure import TableStructure
from kentroid.model_selection.result import replace_silhouettes
from kentroid.preprocessing.column_roles import ColumnRoles
from kentroid.preprocessing.encoder import TabularEncoder
from kentroid.preprocessing.feature_matrix import Encoder
from kentroid.preprocessing.options import PreprocessingOptions
from kentroid.runtime.blas import limit_blas_threads
from kentroid.segmentation.assignment import NO_CLUSTER
from kentroid.segmentation.explain.description import Decision
from kentroid.segmentation.explain.evaluation import ClassColumn, MaskFunction, evaluate_clusters, select_test_rows
from kentroid.segmentation.explain.profile import summarize_columns
from kentroid.segmentation.explain.rules import fit_rules
from kentroid.segmentation.explain.separation import ColumnSeparation, format_class_warnings, rank_columns
from kentroid.segmentation.feature_weighting import FeatureWeighting, analyze_table, list_weighting_decisions
from kentroid.segmentation.fit import (
    FitMethod,
    MatrixFit,
    create_fit_method,
    fit_matrix,
    refine_on_all_rows,
    select_weighting,
)
from kentroid.segmentation.fit_quality import FitQuality, evaluate_fit
from kentroid.segmentation.inputs.base import DescribeFunction, FeatureSpace, PreparedData
from kentroid.segmentation.inputs.detection import detect_input_kind
from kentroid.segmentation.k_selection import ResolvedK, resolve_k
from kentroid.segmentation.labeling import Labeling, label_table
from kentroid.segmentation.model import Model, format_unassigned_warnings
from kentroid.segmentation.options import SegmentOptions
from kentroid.segmentation.preprocess import prepare_weighted_input, read_row_weights
from kentroid.segmentation.result import MIN_STABILITY, SegmentationData
from kentroid.segmentation.size_constraints import check_all_rows_are_fitted, create_size_decision
from kentroid.segmentation.warm_start import WarmStart, create_warm_start
from kentroid.table.batch import Batch, WeightFunction
from kentroid.table.table import RowMatches, Table

type ProgressCallback = Callable[[str], None]

_NO_GROUPS_WARNING = (
    "There are no natural groups: data from one distribution with a single mode gives clusters like these. "
    "They can serve as segments, but their boundaries are arbitrary."
)


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class _Plan:
    """The options as they apply to one table. A warm start overrides `preprocessing` and `requested_k`."""

    table: Table
    options: SegmentOptions
    preprocessing: PreprocessingOptions
    requested_k: int | list[int] | None
    warm_start: WarmStart | None

    @property
    def fixed_k(self) -> int | None:
        return self.requested_k if isinstance(self.requested_k, int) else None


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class _TableContext:
    """What preprocessing determines about the table, apart from the features."""

    table: Table
    column_roles: ColumnRoles
    row_weights: WeightFunction
    fit_weights: WeightFunction  # `row_weights`, with 0 for the test rows
    class_column: ClassColumn | None
    is_test: MaskFunction | None
    rule_encoder: TabularEncoder | None


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class _Clustering:
    """The fit, in the engine's cluster numbering. It does not refer to the feature matrix."""

    feature_space: FeatureSpace
    encoder: Encoder
    describe_clusters: DescribeFunction
    centers: FloatArray
    whitening: FloatArray | None
    quality: FitQuality
    separations: list[ColumnSeparation]
    structure: TableStructure | None
    order: IntArray  # the engine's number for each output cluster, before all rows are labeled
    fixed_labels: Labels | None  # under size constraints, the label of each row of the table
    decisions: list[Decision]


@limit_blas_threads()
def run_segmentation(
    table: Table,
    options: SegmentOptions,
    progress: ProgressCallback | None = None,
    structure: TableStructure | None = None,
) -> SegmentationData:
    """Cluster `table` and explain the clusters. `progress` is called with the name of each stage.

    `structure` is that of an earlier result for the same table and preprocessing, which saves detecting it again.
    """
    report_progress = progress or (lambda stage: None)
    rng = create_rng(options.seed)
    plan = _create_plan(table, options)

    report_progress("Preprocessing")
    context, prepared = _preprocess_table(plan, rng)

    report_progress("Fitting" if plan.fixed_k else "Selecting k")
    previous_model = plan.warm_start.model if plan.warm_start else None
    if structure is None and previous_model is None and plan.fixed_k != 1:
        structure = analyze_table(prepared, plan.fixed_k)
    weighting = select_weighting(prepared, plan.preprocessing.metric, structure, previous_model)
    # With its own generator, selecting k gives the same clusters as requesting that k.
    selection_rng = create_rng(options.seed)
    resolved_k = resolve_k(prepared, structure, weighting, plan.requested_k, options.size_constraints, selection_rng)
    options.check_name_count(resolved_k.k)
    if prepared.prepare_for_k and not plan.fixed_k:
        prepared = prepared.prepare_for_k(resolved_k.k)
    clustering = _fit_clusters(plan, prepared, structure, weighting, resolved_k, rng, report_progress)
    del prepared  # This frees the feature matrix.

    report_progress("Labeling rows")
    labeling, order = _label_rows(plan, context, clustering)
    return _explain_clusters(plan, context, resolved_k, clustering, labeling, order)


def _create_plan(table: Table, options: SegmentOptions) -> _Plan:
    if options.size_constraints:
        remedy = t"Use fewer rows, or omit {Parameter('size_min')} and {Parameter('size_max')}."
        if options.inherits_size_constraints:
            remedy = t"Use fewer rows, or remove the model's size constraints with {Parameter('size_min', 0)}."
        table = table.materialize("Applying size constraints to", remedy)
    warm_start = None
    if options.previous_model:
        table = options.previous_model.feature_space.adapt_table(table)
        warm_start = create_warm_start(options.previous_model, table, options)
    plan = _Plan(
        table=table,
        options=options,
        preprocessing=warm_start.preprocessing if warm_start else options.preprocessing,
        requested_k=warm_start.model.k if warm_start else options.requested_k,
        warm_start=warm_start,
    )
    if plan.fixed_k:
        options.check_name_count(plan.fixed_k)
    return plan


def _preprocess_table(plan: _Plan, rng: np.random.Generator) -> tuple[_TableContext, PreparedData]:
    options = plan.options
    reference_space = plan.warm_start.model.feature_space if plan.warm_start else None
    known_missing_values = reference_space.missing_values if reference_space else None
    detected_input = detect_input_kind(plan.table, plan.preprocessing, known_missing_values)
    column_roles = detected_input.column_roles
    label_names = column_roles.get_columns("label")
    class_column = ClassColumn.from_table(column_roles.table, label_names[0]) if label_names else None
    row_weights = read_row_weights(column_roles)
    prepared = prepare_weighted_input(detected_input, row_weights, reference_space, plan.fixed_k)
    table = prepared.feature_space.adapt_table(plan.table)

    is_test = None
    if class_column and options.test_size:
        # The first encoding only makes the split independent of the row order. It is then refitted without test rows.
        is_test = select_test_rows(class_column, prepared.encoder, row_weights, options.test_size, rng)
        del prepared
        training_weights = partial(_get_training_weights, is_test, row_weights)
        prepared = prepare_weighted_input(detected_input, training_weights, reference_space, plan.fixed_k)

    context = _TableContext(
        table=table,
        column_roles=column_roles,
        row_weights=row_weights,
        fit_weights=prepared.weights,
        class_column=class_column,
        is_test=is_test,
        rule_encoder=prepared.feature_space.create_tabular_encoder(table) if options.rules else None,
    )
    if options.size_constraints:
        check_all_rows_are_fitted(prepared.matrix, None if row_weights is None else row_weights(table.to_batch()))
    return context, prepared


def _get_training_weights(is_test: MaskFunction, row_weights: WeightFunction, batch: Batch) -> FloatArray:
    return np.where(is_test(batch), 0.0, 1.0 if row_weights is None else row_weights(batch))


def _fit_clusters(
    plan: _Plan,
    prepared: PreparedData,
    structure: TableStructure | None,
    weighting: FeatureWeighting | None,
    resolved_k: ResolvedK,
    rng: np.random.Generator,
    report_progress: ProgressCallback,
) -> _Clustering:
    matrix = prepared.matrix
    table = prepared.encoder.table
    warm_start = plan.warm_start
    method = create_fit_method(prepared, plan.options, plan.preprocessing.metric, resolved_k.k, weighting)
    initial_labels = warm_start.get_initial_labels(matrix) if warm_start else None
    fit = fit_matrix(matrix, method, rng, initial_labels, partial(_report_iteration, report_progress))
    if table.is_large:
        fit = replace(fit, centers=refine_on_all_rows(prepared, method, fit, report_progress))

    report_progress("Checking stability")
    quality = evaluate_fit(matrix, method, fit, rng)

    fixed_labels = None
    if method.constraints:
        fixed_labels = np.full(table.row_count, NO_CLUSTER, np.int32)
        fixed_labels[matrix.row_indices] = fit.labels
    order = warm_start.match_cluster_order(fit.labels, matrix) if warm_start else _sort_clusters(fit, matrix.weights)
    method_decisions = _list_method_decisions(method, prepared.feature_space)
    if method.weighting:
        method_decisions += list_weighting_decisions(prepared, method.weighting, structure)
    separations = []
    if prepared.column_features and resolved_k.k > 1:
        separations = rank_columns(matrix, prepared.column_features, fit.labels, resolved_k.k)
    return _Clustering(
        feature_space=prepared.feature_space,
        encoder=prepared.encoder,
        describe_clusters=prepared.describe_clusters,
        centers=fit.centers,
        whitening=fit.whitening,
        quality=quality,
        separations=separations,
        structure=structure,
        order=order,
        fixed_labels=fixed_labels,
        decisions=prepared.decisions + resolved_k.decisions + method_decisions,
    )


def _report_iteration(report_progress: ProgressCallback, state: IterationState) -> None:
    report_progress(f"Fitting: iteration {state.iteration}, {state.moved_row_count:,} rows moved")


def _sort_clusters(fit: MatrixFit, weights: FloatArray | None) -> IntArray:
    """Order the clusters by decreasing weight, and break ties by their centers."""
    return np.lexsort([*fit.centers.T.round(6), -np.bincount(fit.labels, weights)])


def _list_method_decisions(method: FitMethod, feature_space: FeatureSpace) -> list[Decision]:
    decisions = []
    if method.learns_metric:
        text = "Mahalanobis, learned from the within-cluster covariance"
        columns = feature_space.input_names
        decisions.append(Decision(topic="Metric", text=text, columns=columns, option="--metric euclidean"))
    if method.constraints:
        decisions.append(create_size_decision(method.constraints))
    return decisions


def _label_rows(plan: _Plan, context: _TableContext, clustering: _Clustering) -> tuple[Labeling, IntArray]:
    """Label every row of the table. Also return the engine's number for each cluster of that labeling."""
    geometry = replace(clustering.feature_space.geometry, whitening=clustering.whitening)

    def label_in_order(order: IntArray) -> Labeling:
        fixed_labels = clustering.fixed_labels
        if fixed_labels is not None:
            fixed_labels = np.append(np.argsort(order), NO_CLUSTER)[fixed_labels]
        return label_table(
            clustering.encoder,
            clustering.centers[order],
            geometry,
            weights=context.row_weights,
            fit_weights=context.fit_weights,
            fixed_labels=fixed_labels,
        )

    order = clustering.order
    labeling = label_in_order(order)
    # Rows outside the feature matrix can change the ranking by size.
    if not plan.warm_start and (np.diff(labeling.shares) > 0).any():
        order = order[np.argsort(-labeling.shares, kind="stable")]
        labeling = label_in_order(order)
    return labeling, order


def _explain_clusters(
    plan: _Plan,
    context: _TableContext,
    resolved_k: ResolvedK,
    clustering: _Clustering,
    labeling: Labeling,
    order: IntArray,
) -> SegmentationData:
    warm_start = plan.warm_start
    column_roles = context.column_roles
    quality = clustering.quality
    centers = clustering.centers[order]
    stabilities = quality.cluster_stabilities[order]
    description = clustering.describe_clusters(centers, labeling)
    model = Model(
        feature_space=clustering.feature_space,
        encoded_centers=centers,
        whitening=clustering.whitening,
        names=tuple(plan.options.cluster_names or (warm_start.model.names if warm_start else description.names)),
        sizes=tuple(labeling.totals.sizes.tolist()),
        is_weighted=context.row_weights is not None,
        input_formats=column_roles.table.get_formats(clustering.feature_space.input_names),
        size_constraints=plan.options.size_constraints or SizeConstraints(),
    )
    far_rows = labeling.find_far_rows(model.metric)
    selection = resolved_k.selection
    has_groups = clustering.structure.has_groups_at(model.k) if clustering.structure else None
    if selection:
        selection = replace_silhouettes(selection, {model.k: quality.silhouette} if model.k > 1 else {})
        is_untested = clustering.structure is not None and clustering.structure.has_groups is None
        has_groups = None if is_untested and selection.has_groups else selection.has_groups
    warnings = [
        *(selection.warnings if selection else []),
        *([_NO_GROUPS_WARNING] if has_groups is False and not selection else []),
        *(warm_start.warnings if warm_start else []),
        *format_unassigned_warnings(clustering.feature_space, labeling),
        *format_class_warnings(clustering.separations),
        *(outlier.message for outlier in description.outliers),
        *_format_quality_warnings(far_rows, stabilities),
    ]
    return SegmentationData(
        source=context.table,
        model=model,
        labeling=labeling,
        warnings=warnings,
        options=plan.options,
        encoder=clustering.encoder,
        fit_weights=context.fit_weights,
        description=description,
        described_summaries=summarize_columns(column_roles, column_roles.described_columns, labeling),
        silhouette=quality.silhouette,
        cluster_silhouettes=quality.cluster_silhouettes[order],
        silhouette_samples=[quality.silhouette_samples[cluster] for cluster in order],
        cluster_stabilities=stabilities,
        typical_rows=labeling.typical_rows,
        far_rows=far_rows.row_indices,
        choice=selection,
        has_groups=has_groups,
        structure=clustering.structure,
        separation=clustering.separations,
        decisions=clustering.decisions,
        evaluation=evaluate_clusters(context.class_column, labeling, context.is_test) if context.class_column else None,
        rules=fit_rules(context.rule_encoder, labeling) if context.rule_encoder else None,
        kept=warm_start.compute_unchanged_fraction(labeling) if warm_start else None,
    )


def _format_quality_warnings(far_rows: RowMatches, stabilities: FloatArray) -> list[str]:
    warnings = []
    if far_rows.row_count:
        warnings.append(
            f"Far from every cluster: {format_count(far_rows.row_count, 'row')}, "
            f"farthest first ({format_row_numbers(far_rows.row_indices)})."
        )
    if unstable := np.flatnonzero(stabilities < MIN_STABILITY).tolist():
        subject = f"Cluster {unstable[0]} is" if len(unstable) == 1 else f"Clusters {format_list(unstable)} are"
        warnings.append(f"{subject} unstable under bootstrap resampling. Try another -k.")
    return warnings
