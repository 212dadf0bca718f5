"""The frames of the animation: a replay of plain Lloyd iterations from a segmentation's `init` and `seed`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from kentroid.core.formatting import format_count, format_number
from kentroid.core.geometry import COSINE, EUCLIDEAN
from kentroid.core.types import FloatArray, Labels
from kentroid.engine.steps import Snapshot, steps
from kentroid.preprocessing.training_sample import sort_rows_by_hash
from kentroid.report.scatter_data import (
    ScatterData,
    build_cluster_scatter,
    impute_from_centers,
    shrink_spherical_centers,
)
from kentroid.segmentation.assignment import NO_CLUSTER
from kentroid.segmentation.explain.evaluation import compute_contingency_table, match_clusters
from kentroid.segmentation.result import SegmentationData

_SLOW_ITERATION_COUNT = 3  # The first iterations last longer, and interpolate the movement of the centers.
_MAX_SHOWN_ITERATION_COUNT = 14  # In a longer run, the later iterations are sampled on a logarithmic scale.
_INIT_CAPTIONS = {
    "k-means++": "k-means++ puts each center on a point, favoring those far from the other centers.",
    "random": "Each center starts on a random point.",
    "random-location": "Each center starts at a random position within the range of the points.",
    "random-partition": "Each center starts at the mean of its randomly assigned points.",
}


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Frame:
    title: str
    caption: str
    duration_ms: int
    labels: Labels  # NO_CLUSTER for a gray point.
    centers: FloatArray | None = None
    boundary_centers: FloatArray | None = None  # The centers whose Voronoi edges are drawn.
    previous_centers: FloatArray | None = None  # A line is drawn from each to its current position.
    is_result: bool = False  # Whether the cluster numbers and the metric are the segmentation's, not the replay's.


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class AnimationData:
    scatter: ScatterData
    frames: list[Frame]
    matched_clusters: list[int]  # For each cluster of the replay, the one whose number and color it takes.


def build_animation_data(segmentation: SegmentationData) -> AnimationData:
    """Replay Lloyd's algorithm on the plotted rows. If it ends elsewhere, add a frame with the actual result."""
    k = segmentation.k
    scatter = build_cluster_scatter(segmentation)
    if _contains_all_rows(scatter, segmentation):
        scatter = _sort_in_training_order(scatter, segmentation)
    points = impute_from_centers(scatter.points, scatter.labels, scatter.centers)
    weights = _compute_point_weights(scatter, segmentation)
    snapshots = _run_lloyd(segmentation, points, weights)
    matches = match_clusters(compute_contingency_table(snapshots[-1].labels, scatter.labels, k, k))
    matched_clusters = [int(match or 0) for match in matches]
    frames = list(_build_frames(snapshots, segmentation.options.init))

    changed_count = int(np.count_nonzero(np.take(matched_clusters, snapshots[-1].labels) != scatter.labels))
    metric_changes_boundaries = segmentation.model.whitening is not None and scatter.projection.is_bivariate
    if changed_count or metric_changes_boundaries:
        geometry = segmentation.model.feature_space.geometry
        squared_distances = np.square(points - scatter.centers[scatter.labels]).sum(axis=1)
        inertia = geometry.inertia_scale * float(weights @ squared_distances)
        cause = _explain_difference(segmentation, scatter, inertia, snapshots[-1].inertia)
        if changed_count:
            outcome = f"{changed_count:,} of {len(points):,} points end in another cluster"
        else:
            outcome = "no point changes cluster"
        centers = scatter.centers
        if geometry.name == "cosine":
            centers = shrink_spherical_centers(centers, points, scatter.labels)
        frames.append(
            Frame(
                title="The result",
                caption=f"{cause}: {outcome}.",
                duration_ms=4500,
                labels=scatter.labels,
                centers=centers,
                boundary_centers=centers,
                is_result=True,
            )
        )
    return AnimationData(scatter=scatter, frames=frames, matched_clusters=matched_clusters)


def _contains_all_rows(scatter: ScatterData, segmentation: SegmentationData) -> bool:
    return len(scatter.points) == scatter.total_row_count and not segmentation.encoder.table.is_large


def _compute_point_weights(scatter: ScatterData, segmentation: SegmentationData) -> FloatArray:
    if segmentation.fit_weights is None:
        return scatter.sampling_weights
    # Rows are gathered in table order, which the points may not be in.
    sorted_indices, inverse = np.unique(scatter.row_indices, return_inverse=True)
    fit_weights = segmentation.encoder.table.gather_rows(segmentation.fit_weights, sorted_indices)
    return scatter.sampling_weights * fit_weights[inverse]


def _sort_in_training_order(scatter: ScatterData, segmentation: SegmentationData) -> ScatterData:
    """Sort the points like the training matrix, so that the same seed gives the same initial centers.

    Rows of weight 0, which that matrix omits, come last.
    """
    encoder = segmentation.encoder.to_batch()
    fit_weights = None if segmentation.fit_weights is None else segmentation.fit_weights(encoder.batch)
    order = np.searchsorted(scatter.row_indices, sort_rows_by_hash(encoder, fit_weights))
    if fit_weights is not None:
        order = np.r_[order, np.flatnonzero(fit_weights[scatter.row_indices] == 0)]
    return replace(
        scatter,
        points=scatter.points[order],
        labels=scatter.labels[order],
        row_indices=scatter.row_indices[order],
        sampling_weights=scatter.sampling_weights[order],
    )


def _run_lloyd(segmentation: SegmentationData, points: FloatArray, weights: FloatArray) -> list[Snapshot]:
    """Return the snapshots of plain Lloyd iterations, with inertia in the segmentation's unit."""
    geometry = segmentation.model.feature_space.geometry
    replay_geometry = COSINE if geometry.is_spherical else EUCLIDEAN  # Geographic points are already unit vectors.
    inertia_scale = geometry.inertia_scale / replay_geometry.inertia_scale
    snapshots = steps(
        points,
        segmentation.k,
        init=segmentation.options.init,
        metric=replay_geometry.name,
        sample_weight=None if (weights == 1).all() else weights,
        random_state=segmentation.options.seed,
    )
    scaled_snapshots = [replace(snapshot, inertia=snapshot.inertia * inertia_scale) for snapshot in snapshots]
    if geometry.name == "cosine":
        return list(_shrink_snapshot_centers(scaled_snapshots, points))
    return scaled_snapshots


def _shrink_snapshot_centers(snapshots: list[Snapshot], points: FloatArray) -> Iterator[Snapshot]:
    """Apply `shrink_spherical_centers`. An assignment step keeps the previous positions, so that no center moves."""
    for snapshot in snapshots:
        if snapshot.phase != "assign":
            has_labels = snapshot.labels.min() >= 0
            centers = snapshot.centers
            if has_labels:
                centers = shrink_spherical_centers(centers, points, snapshot.labels)
        yield replace(snapshot, centers=centers)


def _explain_difference(
    segmentation: SegmentationData, scatter: ScatterData, inertia: float, replay_inertia: float
) -> str:
    """Return why the segmentation, whose `inertia` is measured on the plotted points, differs from the replay."""
    uses_search = segmentation.options.search != "none"
    if segmentation.is_size_constrained:
        return "With the size constraints"
    if segmentation.model.whitening is not None:
        return "With the search and the learned metric" if uses_search else "With the learned metric"
    if segmentation.kept is not None:
        return "The fit started from the previous model"
    if not _contains_all_rows(scatter, segmentation):
        return "The fit used all rows"
    if inertia < replay_inertia:
        method = "The search" if uses_search else "Another initialization"
        return f"{method} reached WCSS {format_number(inertia, digits=4)}"
    return "The fit converged to another solution"


def _build_frames(snapshots: list[Snapshot], init: str) -> Iterator[Frame]:
    first = snapshots[0]
    last = snapshots[-1]
    yield Frame(
        title="The points",
        caption=f"k-means will look for {format_count(len(first.centers), 'cluster')}.",
        duration_ms=1400,
        labels=np.full_like(first.labels, NO_CLUSTER),
    )
    if init == "random-partition":
        caption = "Each point is assigned to a random cluster."
        yield Frame(title="Initialization", caption=caption, duration_ms=1600, labels=first.labels)
    yield Frame(
        title="Initialization",
        caption=_INIT_CAPTIONS[init],
        duration_ms=1800,
        labels=first.labels,
        centers=first.centers,
    )
    shown_iterations = _select_iterations(last.iteration)
    for previous, snapshot in pairwise(snapshots):
        if snapshot.iteration in shown_iterations:
            yield from _build_step_frames(previous, snapshot)
    yield Frame(
        title=f"Converged after {format_count(last.iteration, 'iteration')}",
        caption=f"No label changes. WCSS {format_number(last.inertia, digits=4)}.",
        duration_ms=3000,
        labels=last.labels,
        centers=last.centers,
        boundary_centers=last.centers,
    )


def _select_iterations(iteration_count: int) -> set[int]:
    if iteration_count <= _MAX_SHOWN_ITERATION_COUNT:
        return set(range(iteration_count + 1))
    sample_size = _MAX_SHOWN_ITERATION_COUNT - _SLOW_ITERATION_COUNT
    later_iterations = np.geomspace(_SLOW_ITERATION_COUNT, iteration_count, sample_size).round().astype(int)
    return {*range(_SLOW_ITERATION_COUNT + 1), *later_iterations.tolist()}


def _build_step_frames(previous: Snapshot, snapshot: Snapshot) -> Iterator[Frame]:
    """Yield the frames of one assignment or update step."""
    is_slow = snapshot.iteration <= _SLOW_ITERATION_COUNT
    is_assignment = snapshot.phase == "assign"
    description = _describe_assignment(snapshot) if is_assignment else "Each center moves to the mean of its points."
    frame = Frame(
        title=f"Iteration {snapshot.iteration}: {'assign' if is_assignment else 'update'}",
        caption=f"{description} WCSS {format_number(snapshot.inertia, digits=4)}.",
        duration_ms=1300 if is_slow else 450,
        labels=snapshot.labels,
        centers=snapshot.centers,
        boundary_centers=snapshot.centers if is_assignment else previous.centers,
        previous_centers=None if is_assignment else previous.centers,
    )
    if is_slow and not is_assignment:
        for fraction in (0.2, 0.5, 0.8):
            centers = previous.centers + fraction * (snapshot.centers - previous.centers)
            yield replace(frame, caption=description, duration_ms=90, centers=centers)
    yield frame


def _describe_assignment(snapshot: Snapshot) -> str:
    if snapshot.iteration == 1:
        return "Each point is assigned to its nearest center."
    if snapshot.moved:
        return f"{format_count(snapshot.moved, 'point')} changed to a nearer center."
    return "No point changes cluster."
