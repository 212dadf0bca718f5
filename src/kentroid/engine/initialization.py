"""Initial centers: k-means++, the random initializers, and centers that the user supplies."""

import math
from collections.abc import Callable

import numpy as np

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.core.dataset import LocalDataset
from kentroid.core.errors import InputError
from kentroid.core.settings import FitSettings
from kentroid.core.types import FloatArray, Labels
from kentroid.kernels.sampling import select_separated_candidates
from kentroid.kernels.simd.layout import round_up

_MAX_CANDIDATES = 256  # per pass
_MAX_CANDIDATE_VALUES = 2**19  # per pass; candidates are dense even if the rows are sparse


def init_kmeans_plus_plus(
    dataset: LocalDataset, k: int, rng: np.random.Generator, existing_centers: FloatArray | None = None
) -> FloatArray:
    """Return `k` centers by greedy k-means++ (Arthur and Vassilvitskii, 2007), starting with `existing_centers`.

    Candidates are sampled in proportion to their potential, and those that reduce the total most are kept. Once there
    are many centers, new ones rarely compete for the same rows, so one pass adds several. A candidate is discarded if
    it is closer to a better candidate of the same pass than to every earlier center.
    """
    centers = np.empty((k, dataset.feature_count))
    min_distances = dataset.create_min_distances()
    trials_per_center = 2 + int(math.log(k))
    max_candidates = min(_MAX_CANDIDATES, _MAX_CANDIDATE_VALUES // dataset.feature_count)
    max_centers_per_pass = max(1, max_candidates // trials_per_center)
    new_centers = min_distances.sample_candidates(rng.random(1))[0] if existing_centers is None else existing_centers
    center_count = len(new_centers)
    centers[:center_count] = new_centers
    while center_count < k:
        min_distances.add_centers(new_centers)
        requested_count = min(k - center_count, 1 + center_count // 8, max_centers_per_pass)
        quantiles = np.sort(rng.random(round_up(requested_count * trials_per_center)))
        candidates, squared_distances = min_distances.sample_candidates(quantiles)
        order = np.argsort(-min_distances.compute_potential_reductions(candidates), kind="stable")
        selected_count = select_separated_candidates(candidates, squared_distances, order, requested_count)
        new_centers = candidates[order[:selected_count]]
        centers[center_count : center_count + selected_count] = new_centers
        center_count += selected_count
    return centers


def init_random_rows(dataset: CpuDataset, k: int, rng: np.random.Generator) -> FloatArray:
    """Return `k` rows sampled by weight without replacement. They repeat only if fewer have a positive weight."""
    weights = dataset.weights_or_none
    if weights is None:
        return dataset.matrix.get_dense_rows(rng.choice(dataset.row_count, k, replace=False))
    distinct_count = min(k, int(np.count_nonzero(weights)))
    row_indices = rng.choice(dataset.row_count, distinct_count, replace=False, p=weights / weights.sum())
    return dataset.matrix.get_dense_rows(np.resize(row_indices, k))


def init_random_partition(
    dataset: CpuDataset, k: int, rng: np.random.Generator, labels_out: Labels | None = None
) -> FloatArray:
    """Return the means of a random partition into `k` clusters of equal size.

    `labels_out` receives the label of each row with a positive weight.
    """
    from scipy.sparse import csr_array, issparse

    weights = dataset.weights_or_none
    row_indices = rng.permutation(dataset.row_count if weights is None else np.flatnonzero(weights))
    row_indices = np.resize(row_indices, max(k, len(row_indices)))
    row_weights = np.ones(len(row_indices)) if weights is None else weights[row_indices]
    labels = np.arange(len(row_indices)) % k
    if labels_out is not None:
        labels_out[row_indices] = labels
    X = dataset.matrix.array
    fractions = (row_weights / np.bincount(labels, row_weights)[labels]).astype(X.dtype)
    means = csr_array((fractions, (labels, row_indices)), (k, dataset.row_count)) @ X
    return np.asarray(means.toarray() if issparse(means) else means, np.float64)


def init_random_locations(dataset: CpuDataset, k: int, rng: np.random.Generator) -> FloatArray:
    """Return `k` points sampled uniformly from the bounding box of the rows."""
    dataset.validate_finite()
    return rng.uniform(*dataset.matrix.compute_bounding_box(), size=(k, dataset.feature_count))


INITIALIZERS: dict[str, Callable[[CpuDataset, int, np.random.Generator], FloatArray]] = {
    "k-means++": init_kmeans_plus_plus,
    "random": init_random_rows,
    "random-partition": init_random_partition,
    "random-location": init_random_locations,
}


def generate_initial_centers(
    settings: FitSettings, dataset: LocalDataset, rng: np.random.Generator
) -> list[FloatArray]:
    """Return one array of initial centers for each of the `n_init` runs."""
    k = int(settings.n_clusters)
    if not isinstance(settings.init, str):
        return get_explicit_initial_centers(settings, dataset.feature_count)
    if settings.init == "k-means++":
        return [init_kmeans_plus_plus(dataset, k, rng) for _ in range(settings.initialization_count)]
    initializer = INITIALIZERS[settings.init]
    with dataset.open_on_host() as host_dataset:  # The random initializers compute no distances.
        return [initializer(host_dataset, k, rng) for _ in range(settings.initialization_count)]


def get_explicit_initial_centers(settings: FitSettings, feature_count: int) -> list[FloatArray]:
    """Return the validated centers of an array or callable `settings.init`, for each of the `n_init` runs."""
    initializations = []
    for _ in range(settings.initialization_count):
        values = settings.init() if callable(settings.init) else settings.init
        centers = validate_centers(values, feature_count, "initial centers")
        if len(centers) != settings.n_clusters:
            raise InputError(
                f"The shape of the initial centers {centers.shape} does not match the number of clusters "
                f"{settings.n_clusters}."
            )
        initializations.append(centers)
    return initializations


def validate_centers(values: object, feature_count: int, description: str, *, keep_float32: bool = False) -> FloatArray:
    """Return user-supplied centers as a C-contiguous float64 array. `description` names them in error messages."""
    centers = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    if centers.dtype.kind == "c":
        raise InputError(f"The {description} must be real numbers, but have dtype {centers.dtype}.")
    dtype = np.float32 if keep_float32 and centers.dtype == np.float32 else np.float64
    centers = np.require(centers, dtype, ("C", "A", "W", "E"))
    if centers.ndim != 2 or centers.shape[1] != feature_count or not len(centers):
        raise InputError(
            f"The shape of the {description} {centers.shape} does not match the number of features of the data "
            f"{feature_count}."
        )
    return centers
