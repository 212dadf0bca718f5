"""Random size-constrained assignment problems, and independent checks of their solutions."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def make_degenerate_data(rng, row_count, feature_count):
    """Return rows with ties, heavy tails, duplicates or sorted columns, and weights that may be None or zero."""
    variant = rng.integers(4)
    X = [
        rng.integers(-2, 3, (row_count, feature_count)),
        rng.lognormal(size=(row_count, feature_count)),
        rng.normal(size=(3, feature_count))[rng.integers(3, size=row_count)],
        np.sort(rng.normal(size=(row_count, feature_count)), axis=0),
    ][variant].astype(float)
    weights = [None, rng.integers(0, 3, row_count).astype(float), rng.lognormal(0, 2, row_count)][rng.integers(3)]
    if weights is not None:
        weights[0] = 1
    return X, weights


def sample_feasible_sizes(rng, row_count, k):
    """Return `size_min` and `size_max`, each of which is inactive, tight or in between."""
    tight_min = row_count // k
    tight_max = -(-row_count // k)
    size_min = rng.choice([0, tight_min, rng.integers(tight_min + 1)])
    size_max = rng.choice([row_count, tight_max, min(row_count, tight_max + rng.integers(9))])
    return int(size_min), int(size_max)


def compute_cost_matrix(X, centers, weights=None):
    squared_distances = ((X[:, None].astype(float) - centers) ** 2).sum(axis=2)
    return squared_distances if weights is None else squared_distances * weights[:, None]


def compute_optimal_cost(costs, size_min, size_max):
    """Solve the problem as a linear assignment of rows to `size_max` slots per cluster.

    Dummy rows fill the unused slots, but may not take the first `size_min` of a cluster.
    """
    row_count, k = costs.shape
    slot_costs = np.repeat(costs, size_max, axis=1)
    dummy_costs = np.tile(np.where(np.arange(size_max) < size_min, np.inf, 0), (k * size_max - row_count, k))
    all_costs = np.vstack([slot_costs, dummy_costs])
    return all_costs[linear_sum_assignment(all_costs)].sum()


def assert_optimal(costs, labels, size_min, size_max):
    """Assert feasibility and, by Floyd-Warshall, that the residual graph has no negative cycle. Returns the cost."""
    row_count, k = costs.shape
    sizes = np.bincount(labels, minlength=k)
    assert size_min <= sizes.min() <= sizes.max() <= size_max
    assigned_costs = costs[np.arange(row_count), labels]
    path_costs = np.full((k + 1, k + 1), np.inf)  # Paths through the last node change cluster sizes.
    np.minimum.at(path_costs[:k, :k], labels, costs - assigned_costs[:, None])
    path_costs[:k, k] = np.where(sizes < size_max, 0, np.inf)
    path_costs[k, :k] = np.where(sizes > size_min, 0, np.inf)
    path_costs += 1e-11 * assigned_costs.mean()
    for node in range(k + 1):
        path_costs = np.minimum(path_costs, path_costs[:, [node]] + path_costs[node])
    assert path_costs.diagonal().min() >= 0
    return assigned_costs.sum()
