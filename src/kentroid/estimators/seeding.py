"""k-means++ seeding with the interface of scikit-learn."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.backends.validation import is_half_precision
from kentroid.core.sampling import create_rng
from kentroid.core.settings import check_integer
from kentroid.core.types import FloatArray, IntArray
from kentroid.engine.initialization import init_kmeans_plus_plus
from kentroid.engine.lloyd import check_cluster_count
from kentroid.estimators.vector_column import convert_vector_column
from kentroid.kernels.sampling import sample_by_potential
from kentroid.runtime.blas import limit_blas_threads


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
) -> tuple[Any, IntArray]:
    """Select initial centers by greedy k-means++, as a drop-in replacement for `sklearn.cluster.kmeans_plusplus`.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows to select from, in host memory.
    n_clusters : int
        The number of centers.
    sample_weight : array-like of shape (n_samples,), default=None
        The non-negative weight of each row.
    x_squared_norms : ignored
        Accepted for compatibility with scikit-learn.
    random_state : int, RandomState, Generator or None, default=None
        The seed.
    n_local_trials : int, default=None
        The number of candidates for each center. 1 is the original k-means++. The default is at least
        `2 + log(n_clusters)`, and is faster because one pass over `X` selects several centers.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
        The selected rows: float32 for float32 input, and otherwise float64.
    indices : ndarray of shape (n_clusters,)
        Their indices in `X`.

    Examples
    --------
    >>> from kentroid import kmeans_plusplus
    >>> centers, indices = kmeans_plusplus([[0, 0], [0, 0], [9, 9]], 2, random_state=0)
    >>> sorted(centers.tolist())
    [[0.0, 0.0], [9.0, 9.0]]
    """
    check_integer("n_clusters", n_clusters)
    if n_local_trials is not None:
        check_integer("n_local_trials", n_local_trials)
    rng = create_rng(random_state)
    X = convert_vector_column(X)
    if not is_half_precision(X):
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False)
    with limit_blas_threads(), CpuDataset(X, sample_weight) as dataset:
        check_cluster_count(dataset, n_clusters)
        dataset.validate_finite()
        if n_local_trials is None:
            indices = _find_row_indices(dataset, init_kmeans_plus_plus(dataset, n_clusters, rng))
        else:
            indices = _select_one_per_pass(dataset, n_clusters, n_local_trials, rng)
        return dataset.matrix.get_dense_rows(indices).astype(dataset.precision), indices


def _find_row_indices(dataset: CpuDataset, centers: FloatArray) -> IntArray:
    """Return the index of a row of positive weight that equals each center."""
    labels = dataset.assign_labels(centers)
    squared_distances = dataset.compute_squared_distances(centers, labels)
    squared_distances[dataset.weights_or_ones == 0] = np.inf
    order = np.lexsort((squared_distances, labels))
    with CpuDataset(centers) as center_dataset:  # A repeated center has no rows, so it uses those of its first copy.
        return order[np.searchsorted(labels[order], center_dataset.assign_labels(centers))]


def _select_one_per_pass(dataset: CpuDataset, k: int, trial_count: int, rng: np.random.Generator) -> IntArray:
    weights = dataset.weights_or_ones
    min_squared_distances = np.full(dataset.row_count, np.inf)
    indices = np.empty(k, np.int64)
    for position in range(k):
        trials = np.empty(trial_count if position else 1, np.int64)
        sample_by_potential(dataset.kernel_weights, min_squared_distances, np.sort(rng.random(len(trials))), trials)
        distances = dataset.compute_distances(dataset.matrix.get_dense_rows(trials))
        squared_distances = np.minimum(np.square(distances.T, dtype=np.float64, order="C"), min_squared_distances)
        best_trial = np.argmin(squared_distances @ weights)
        indices[position] = trials[best_trial]
        min_squared_distances = squared_distances[best_trial]
    return indices
