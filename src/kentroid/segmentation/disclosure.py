"""Application of the threshold rule of `preprocessing.disclosure` to the centers of a model that is shared."""

from dataclasses import replace
from functools import partial

import numpy as np

from kentroid.core.formatting import format_list
from kentroid.core.geometry import normalize_rows
from kentroid.core.types import FloatArray, Labels
from kentroid.preprocessing.disclosure import MIN_GROUP_SIZE, is_small_group, round_to_grid
from kentroid.segmentation.labeling import label_table
from kentroid.segmentation.model import Model
from kentroid.segmentation.result import SegmentationData
from kentroid.table.batch import Batch, BatchFunction

_MAX_RELATIVE_SHIFT = 0.25  # of the distance from a center to the nearest other center
_MAX_REFINEMENT_COUNT = 10


def coarsen_small_clusters(segmentation: SegmentationData) -> Model:
    """Return the model with the center of each small cluster rounded, because that center is nearly a row.

    A center's grid is refined until every row of the table has the label that the exact model predicts.
    """
    model = segmentation.model
    centers = model.encoded_centers
    steps = np.zeros(model.k)
    for cluster in np.flatnonzero(is_small_group(segmentation.sizes)):
        distances = np.hypot.reduce(np.abs(centers - centers[cluster]), axis=1)
        if distances.any():
            steps[cluster] = 2 * _MAX_RELATIVE_SHIFT * distances[distances > 0].min() / np.sqrt(centers.shape[1])
    if not steps.any():
        return model

    min_steps = steps / 2**_MAX_REFINEMENT_COUNT
    exact_labeling = label_table(segmentation.encoder, centers, model.geometry)
    while steps.any():
        rounded_centers = round_to_grid(centers, steps[:, None])
        if model.geometry.is_spherical:
            rounded_centers = np.where(steps[:, None] > 0, normalize_rows(rounded_centers), centers)
        labeling = label_table(segmentation.encoder, rounded_centers, model.geometry)
        count_changes = partial(_count_label_changes, exact_labeling.get_labels, labeling.get_labels, model.k)
        needs_refinement = (labeling.table.sum_batches(count_changes) > 0) & (steps > 0)
        if not needs_refinement.any():
            return replace(model, encoded_centers=rounded_centers)
        steps[needs_refinement] /= 2
        steps[steps < min_steps] = 0
    return model


def format_disclosure_notes(segmentation: SegmentationData, saved_model: Model) -> list[str]:
    """Return notes on how `saved_model`, the result of `coarsen_small_clusters`, stores the small clusters."""
    is_small = is_small_group(segmentation.sizes)
    is_rounded = (saved_model.encoded_centers != segmentation.model.encoded_centers).any(axis=1)
    treatments = {
        "rounded, so predict gives the same training labels but other distances": is_rounded,
        "exact, so it reveals the values of those rows": is_small & ~is_rounded,
    }
    return [
        f"The saved center of each cluster with fewer than {MIN_GROUP_SIZE} rows "
        f"({format_list(np.flatnonzero(applies).tolist())}) is {treatment}."
        for treatment, applies in treatments.items()
        if applies.any()
    ]


def _count_label_changes(
    get_old_labels: BatchFunction[Labels], get_new_labels: BatchFunction[Labels], k: int, batch: Batch
) -> FloatArray:
    """Count the rows that leave or join each cluster."""
    labels = np.array([get_old_labels(batch), get_new_labels(batch)])
    return np.bincount(labels[:, labels[0] != labels[1]].ravel(), minlength=k).astype(np.float64)
