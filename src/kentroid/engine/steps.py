"""The public `steps()`: Lloyd's algorithm one phase at a time, for teaching and animation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset, open_cpu_dataset
from kentroid.core.errors import InputError
from kentroid.core.geometry import Geometry
from kentroid.core.messages import Parameter
from kentroid.core.results import IterationState, Phase
from kentroid.core.sampling import create_rng
from kentroid.core.settings import FitSettings, check_choice, check_integer
from kentroid.core.types import FloatArray, Labels
from kentroid.engine.fit import fit_centers
from kentroid.engine.initialization import init_random_partition
from kentroid.engine.lloyd import iterate_lloyd


@dataclass(frozen=True, slots=True, eq=False)
class Snapshot:
    """The clusters after one phase of Lloyd's algorithm. The arrays are copies, so they can be kept or modified.

    Attributes
    ----------
    phase : {"start", "assign", "update"}
        The initialization, an assignment step or an update step.
    iteration : int
        0 for the initialization. An assignment step and the following update step have the same number.
    centers : ndarray of shape (k, n_features)
    labels : ndarray of shape (n_samples,)
        The cluster of each row, or -1 for a row that has not been assigned yet.
    inertia : float
        The within-cluster sum of squares of these labels and centers. It is infinite while no row is assigned.
    moved : int
        The number of rows whose label differs from that in the previous snapshot.
    """

    phase: Phase
    iteration: int
    centers: FloatArray
    labels: Labels
    inertia: float
    moved: int


def steps(
    X: Any,
    k: int,
    *,
    init: Any = "k-means++",
    sample_weight: Any = None,
    random_state: Any = None,
    max_iter: int = 10_000,
    metric: str = "euclidean",
) -> Iterator[Snapshot]:
    """Run Lloyd's algorithm without local search, and yield its state after each phase until no row changes cluster.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows to cluster.
    k : int
        The number of clusters.
    init : {"k-means++", "random", "random-partition", "random-location"} or array-like, default="k-means++"
        An initialization method of `KMeans`, or initial centers of shape (k, n_features). Only "random-partition"
        assigns labels in the first snapshot.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the initialization.
    max_iter : int, default=10000
        The maximum number of iterations.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows and centers are unit vectors, and the inertia is a sum of 1 - cosine.

    Returns
    -------
    iterator of Snapshot
        The initialization, then alternating assignment and update steps. An update step keeps the labels, except that
        an empty cluster receives the row to which its center is relocated.

    Raises
    ------
    InputError
        If the data or a parameter is invalid. The call itself raises it, not the first iteration.

    Examples
    --------
    >>> from kentroid import steps
    >>> X = [[0.0], [1.0], [9.0], [10.0]]
    >>> for snapshot in steps(X, 2, init=[[0.0], [1.0]]):
    ...     print(snapshot.phase, snapshot.labels, round(snapshot.inertia, 1))
    start [-1 -1 -1 -1] inf
    assign [0 1 1 1] 145.0
    update [0 1 1 1] 48.7
    assign [0 0 1 1] 17.6
    update [0 0 1 1] 1.0
    assign [0 0 1 1] 1.0
    """
    if callable(init):
        raise InputError(
            Parameter("init"),
            " must be the name of an initialization method or an array for steps(), not a callable. "
            "Call the function, and pass its result.",
        )
    check_integer("k", k)
    settings = FitSettings(n_clusters=k, init=init, n_init=1, max_iter=max_iter, search="none")
    check_choice("metric", metric, ("euclidean", "cosine"))
    with open_cpu_dataset(X, sample_weight, Geometry(metric)) as dataset:
        centers, labels = _initialize_clusters(dataset, settings, random_state)
    return _generate_snapshots(dataset, centers, labels, max_iter)


def _initialize_clusters(dataset: CpuDataset, settings: FitSettings, random_state: Any) -> tuple[FloatArray, Labels]:
    """Return the initial centers that `KMeans` would use, and the initial labels."""
    k = settings.n_clusters
    labels = np.full(dataset.row_count, -1, np.int32)
    if isinstance(settings.init, str) and settings.init == "random-partition" and k <= dataset.row_count:
        dataset.validate_finite()
        centers = init_random_partition(dataset, k, create_rng(random_state), labels_out=labels)
        settings = settings.with_initial_centers(centers)

    recorded_centers: list[FloatArray] = []

    def record_centers(state: IterationState) -> None:
        recorded_centers.append(state.centers.copy())

    # One iteration of a real fit raises every error that the generator would otherwise raise later.
    fit_centers(dataset, replace(settings, max_iter=1), random_state, record_centers)
    return recorded_centers[0], labels


def _generate_snapshots(
    dataset: CpuDataset, initial_centers: FloatArray, labels: Labels, max_iter: int
) -> Iterator[Snapshot]:
    weights = dataset.weights_or_ones
    with dataset:
        for state in iterate_lloyd(dataset, initial_centers, max_iter, tol=0):
            previous_labels = labels
            if state.phase == "assign":
                labels = dataset.assign_labels(state.centers)
            elif state.relocation is not None:
                labels = labels.copy()
                labels[state.relocation.row_indices] = state.relocation.clusters
            inertia = math.inf
            if labels.max() >= 0:
                # A random partition leaves rows of zero weight unassigned. They add no inertia with any label.
                squared_distances = dataset.compute_squared_distances(state.centers, np.maximum(labels, 0))
                inertia = float((weights * squared_distances).sum()) * dataset.geometry.inertia_scale
            dataset.thread_pool.stop_workers()  # The caller may never resume this generator.
            yield Snapshot(
                phase=state.phase,
                iteration=state.iteration,
                centers=state.centers.copy(),
                labels=labels.copy(),
                inertia=inertia,
                moved=int(np.count_nonzero(labels != previous_labels)),
            )
