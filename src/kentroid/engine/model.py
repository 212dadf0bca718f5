"""The complete fit that the estimator and segmentation share: centers, labels and inertia."""

from typing import Any, cast

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.core.dataset import Dataset
from kentroid.core.errors import InputError
from kentroid.core.geometry import Geometry
from kentroid.core.messages import Parameter
from kentroid.core.results import FittedModel, IterationCallback
from kentroid.core.settings import FitSettings, SizeConstraints
from kentroid.core.types import FloatArray, Precision
from kentroid.engine.constrained import fit_constrained
from kentroid.engine.fit import fit_centers
from kentroid.engine.metric_learning import LearnedMetric, learn_metric_from_dataset
from kentroid.engine.progress import report_progress


def fit_model(
    dataset: Dataset,
    settings: FitSettings,
    *,
    constraints: SizeConstraints | None = None,
    random_state: Any = None,
    callback: IterationCallback | None = None,
    output_precision: Precision | None = None,
) -> FittedModel:
    """Fit centers to `dataset`, and label its rows.

    Parameters
    ----------
    dataset : Dataset
    settings : FitSettings
    constraints : SizeConstraints or None
        If active, the labels are the assignment of minimum inertia that satisfies them, instead of the nearest centers.
    random_state : int, RandomState, Generator or None
    callback : callable or None
        Receives each state of Lloyd's algorithm on all rows.
    output_precision : type or None
        If given, the centers are also mapped back to the input's features and rounded to this dtype. Unconstrained
        labels are those of the rounded centers, so they equal what a stored model predicts.

    Returns
    -------
    FittedModel
    """
    if constraints is not None and constraints.is_active:
        check_constraints_supported(dataset, constraints)
        result, labels = fit_constrained(cast(CpuDataset, dataset), settings, constraints, random_state, callback)
        centers, output_centers = round_centers(result.centers, dataset.geometry, output_precision)
        empty_cluster_count = len(centers) - int(np.count_nonzero(np.bincount(labels)))
        inertia = result.inertia
    else:
        result = fit_centers(dataset, settings, random_state, callback)
        centers, output_centers = round_centers(result.centers, dataset.geometry, output_precision)
        empty_cluster_count = dataset.compute_cluster_statistics(centers).empty_cluster_count
        labels = dataset.assign_labels(centers)
        is_reembedded = output_precision is not None and not dataset.geometry.is_identity
        inertia = dataset.compute_inertia(centers) if is_reembedded else result.inertia
    return FittedModel(
        centers=centers,
        output_centers=output_centers,
        labels=labels,
        inertia=inertia,
        iteration_count=result.iteration_count,
        empty_cluster_count=empty_cluster_count,
    )


def fit_metric(dataset: Dataset, settings: FitSettings, rng: np.random.Generator) -> LearnedMetric:
    """Learn a Mahalanobis metric, starting from the clusters of a Euclidean fit."""
    centers = fit_centers(dataset, settings, rng).centers
    report_progress("Metric learning: %d features.", dataset.feature_count)
    return learn_metric_from_dataset(dataset, centers, rng)


def check_constraints_supported(dataset: Dataset, constraints: SizeConstraints | None) -> None:
    """Raise `InputError` if `constraints` are active and the back end of `dataset` cannot enforce them."""
    if constraints is not None and constraints.is_active and not dataset.supports_size_constraints:
        raise InputError(
            Parameter("size_min"),
            " and ",
            Parameter("size_max"),
            " assign all rows jointly, so they require the data in this machine's memory. "
            "Pass a NumPy array or a sparse matrix without ",
            Parameter("device", "cuda"),
            ", or remove the size constraints.",
        )


def round_centers(
    centers: FloatArray, geometry: Geometry, output_precision: Precision | None
) -> tuple[FloatArray, FloatArray]:
    """Return the centers as a stored model gives them: embedded again, and in the input's features."""
    if output_precision is None:
        return centers, centers
    output_centers: Any = geometry.restore(centers).astype(output_precision, order="C", copy=False)
    return geometry.embed(output_centers.astype(np.float64, copy=False)), output_centers
