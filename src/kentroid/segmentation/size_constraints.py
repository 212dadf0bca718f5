"""The checks and the stability refit that a segmentation needs under `size_min` and `size_max`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.core.errors import InputError
from kentroid.core.formatting import format_count
from kentroid.core.geometry import Geometry
from kentroid.core.messages import Parameter
from kentroid.core.settings import FitSettings, SizeConstraints
from kentroid.core.types import FloatArray, Labels
from kentroid.engine.constrained import clip_cluster_count
from kentroid.engine.fit import fit_centers
from kentroid.engine.model import fit_model
from kentroid.preprocessing.feature_matrix import FeatureMatrix
from kentroid.segmentation.explain.description import Decision


def check_all_rows_are_fitted(matrix: FeatureMatrix, row_weights: FloatArray | None) -> None:
    """The constraints hold only if every row that gets a label is part of the fit."""
    if row_weights is not None and (zero_weight_count := int(np.count_nonzero(row_weights == 0))):
        raise InputError(
            f"Size constraints count the fitted rows, which excludes {format_count(zero_weight_count, 'row')} of "
            "weight 0. Give every row a positive weight, or remove those rows."
        )
    if len(matrix.values) < matrix.usable_count:
        raise InputError(
            t"Size constraints require all {matrix.usable_count:,} rows in memory, but one-hot encoding gives so many "
            t"features that only {len(matrix.values):,} are loaded. Exclude some categorical columns with "
            t"{Parameter('ignore')}."
        )


def find_feasible_k_values(constraints: SizeConstraints, row_count: int, candidates: list[int] | None) -> Sequence[int]:
    """Return the values of k, among `candidates` if there are any, for which the constraints can be satisfied."""
    min_k = clip_cluster_count(1, row_count, constraints)
    max_k = clip_cluster_count(row_count, row_count, constraints)
    feasible_range = range(min_k, max_k + 1)
    if candidates is None:
        return feasible_range
    feasible_candidates = [k for k in candidates if k in feasible_range]
    if not feasible_candidates:
        raise InputError(
            t"For {row_count:,} rows in clusters of {format_size_range(constraints)}, k must be from {min_k:,} to "
            t"{max_k:,}. Include such a value in {Parameter('k')}, or relax the size constraints."
        )
    return feasible_candidates


def cluster_constrained_resample(
    X: Any,
    weights: FloatArray,
    rng: np.random.Generator,
    *,
    k: int,
    constraints: SizeConstraints,
    row_count: int,
    geometry: Geometry,
) -> Labels:
    """Cluster a bootstrap resample of `row_count` rows, with the constraints scaled to its number of distinct rows."""
    sampled_rows = np.flatnonzero(weights)
    sampled_fraction = len(sampled_rows) / row_count
    k = min(k, len(sampled_rows))
    scaled_constraints = SizeConstraints(
        size_min=math.floor((constraints.size_min or 0) * sampled_fraction),
        size_max=math.ceil((constraints.size_max or row_count) * sampled_fraction),
    )
    labels = np.zeros(len(X), np.int32)
    with CpuDataset(X[sampled_rows], weights[sampled_rows], geometry=geometry) as dataset:
        # A constrained local search on every resample would cost more than the fit itself.
        settings = FitSettings(k, init=fit_centers(dataset, FitSettings(k), rng).centers)
        labels[sampled_rows] = fit_model(dataset, settings, constraints=scaled_constraints, random_state=rng).labels
    return labels


def create_size_decision(constraints: SizeConstraints) -> Decision:
    text = (
        f"each cluster has {format_size_range(constraints)}, so a row's cluster may differ from its nearest center, "
        "which predict uses"
    )
    return Decision(topic="Sizes", text=text, option="--size-min" if constraints.size_max is None else "--size-max")


def format_size_range(constraints: SizeConstraints) -> str:
    if constraints.size_max is None:
        return f"at least {format_count(constraints.size_min or 0, 'row')}"
    max_rows = format_count(constraints.size_max, "row")
    if not constraints.size_min:
        return f"at most {max_rows}"
    return max_rows if constraints.size_min == constraints.size_max else f"{constraints.size_min:,} to {max_rows}"
