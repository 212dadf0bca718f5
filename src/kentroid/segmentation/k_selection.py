"""Determine the number of clusters for a preprocessed table."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.core.dataset import Dataset
from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.core.settings import SizeConstraints
from kentroid.core.types import FloatArray
from kentroid.engine.constrained import check_size_constraints
from kentroid.model_selection.mixture.structure import MIN_ROW_COUNT, TableStructure
from kentroid.model_selection.result import KSelection, scale_wcss
from kentroid.segmentation.batched_dataset import PresampledDataset, open_batched_dataset
from kentroid.segmentation.explain.description import Decision
from kentroid.segmentation.feature_weighting import FeatureWeighting
from kentroid.segmentation.inputs.base import PreparedData
from kentroid.segmentation.size_constraints import find_feasible_k_values
lazy from kentroid.model_selection.select_k import select_k
lazy from kentroid.model_selection.table_k import select_table_k


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ResolvedK:
    k: int
    selection: KSelection | None = None  # None if the caller or the size constraints determined k
    decisions: list[Decision] = field(default_factory=list)


def resolve_k(
    prepared: PreparedData,
    structure: TableStructure | None,
    weighting: FeatureWeighting | None,
    requested_k: int | list[int] | None,
    constraints: SizeConstraints | None,
    rng: np.random.Generator,
) -> ResolvedK:
    """Validate an integer `requested_k`, or select k from a list of candidates or, for None, from all values."""
    X = prepared.matrix.values
    if isinstance(requested_k, int):
        _check_requested_k(prepared, requested_k, constraints)
        return ResolvedK(k=requested_k)

    feasible_values = find_feasible_k_values(constraints, len(X), requested_k) if constraints else None
    if feasible_values and len(feasible_values) == 1:
        k = feasible_values[0]
        return _create_constrained_k(k, f"{k:,} is the only value that the size constraints allow")

    selection = select_k_for_data(prepared, structure, weighting, requested_k, rng, exact=False)
    k = get_fitted_k(selection, prepared)
    if feasible_values:
        alternatives = [alternative for alternative in selection.alternatives if alternative in feasible_values]
        if k not in feasible_values:
            return _select_nearest_feasible_k(k, alternatives, feasible_values)
        selection = replace(selection, alternatives=alternatives)
    return ResolvedK(k=k, selection=selection)


def get_fitted_k(selection: KSelection, prepared: PreparedData) -> int:
    """Return the k to fit, which exceeds 1 even without natural groups, unless all rows are identical."""
    are_rows_identical = selection.k == 1 and not np.ptp(prepared.matrix.values, axis=0).any()
    return 1 if are_rows_identical else selection.split


def _check_requested_k(prepared: PreparedData, k: int, constraints: SizeConstraints | None) -> None:
    row_count = len(prepared.matrix.values)
    if k > row_count:
        raise InputError(
            t"{k:,} clusters require at least as many rows, but {prepared.column_roles.table.name} has {row_count:,} "
            t"to fit on. Use a smaller {Parameter('k')}."
        )
    if constraints:
        check_size_constraints(constraints, row_count, k)


def _select_nearest_feasible_k(best_k: int, alternatives: list[int], feasible_values: Sequence[int]) -> ResolvedK:
    """Prefer any value to 1, then one of `alternatives`, then the value nearest to `best_k`."""
    k = min(feasible_values, key=lambda value: (value == 1, value not in alternatives, abs(value - best_k)))
    reason = f"{best_k:,} fits the data best, but violates the size constraints; {k:,} is the best feasible value"
    return _create_constrained_k(k, reason)


def _create_constrained_k(k: int, reason: str) -> ResolvedK:
    return ResolvedK(k=k, decisions=[Decision(topic="k", text=reason, option="-k")])


def select_k_for_data(
    prepared: PreparedData,
    structure: TableStructure | None,
    weighting: FeatureWeighting | None,
    candidates: Iterable[int] | None,
    rng: np.random.Generator,
    *,
    exact: bool,
) -> KSelection:
    """Compare `candidates` and recommend one. With `exact`, each WCSS is computed on all rows instead of a sample.

    `structure` decides only under automatic scaling. Any other scale requests textbook k-means on its features.
    """
    X = prepared.matrix.values
    weights = prepared.matrix.weights
    is_large = prepared.encoder.table.is_large
    geometry = prepared.feature_space.fit_geometry
    # `has_groups` is None for too few rows, which `select_table_k` handles, and for too many variables.
    if not prepared.learns_metric_by_default or (
        structure and structure.has_groups is None and len(X) >= MIN_ROW_COUNT
    ):
        structure = None
    with ExitStack() as stack:
        if structure is None and not is_large:
            selection = prepared.feature_space.select_k(X, weights, candidates, rng, exact=exact)
        else:
            points = weighting.transform_points(X) if weighting else X
            training_sample = stack.enter_context(CpuDataset(points, weights, geometry=geometry))
            dataset: Dataset = training_sample
            if is_large and exact:
                transform = partial(_impute_and_weigh, np.average(X, axis=0, weights=weights), weighting)
                context = open_batched_dataset(prepared.encoder, prepared.weights, transform, geometry)
                dataset = stack.enter_context(context)
            if is_large:
                dataset = cast(Dataset, PresampledDataset(dataset, training_sample, prepared.matrix.usable_count))
            if structure is None:
                selection = select_k(dataset, candidates, rng, exact=exact)
            else:
                selection = select_table_k(dataset, structure, candidates, exact=exact)
    return scale_wcss(selection, prepared.feature_space.geometry.inertia_scale)


def _impute_and_weigh(means: FloatArray, weighting: FeatureWeighting | None, points: FloatArray) -> Any:
    imputed = np.where(np.isnan(points), means, points)
    return weighting.transform_points(imputed) if weighting else imputed
