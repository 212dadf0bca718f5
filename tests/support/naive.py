"""Slow, obviously correct reference implementations of what the engine computes."""

from fractions import Fraction

import numpy as np
import scipy.sparse as sp


def to_dense(X):
    return np.asarray(X.toarray() if sp.issparse(X) else X, np.float64)


def compute_squared_distances(X, centers):
    X = to_dense(X)
    return np.column_stack([((X - center) ** 2).sum(axis=1) for center in to_dense(centers)])


def assign_labels(X, centers):
    """Return the labels of exact arithmetic: near-ties are resolved with fractions, and ties by the lowest index.

    For sparse rows, distances that differ by at most 2^-96 times the centers' squared norms are tied.
    """
    tie_tolerance = Fraction(1, 2**96) if sp.issparse(X) else 0
    X = to_dense(X)
    centers = to_dense(centers)
    squared_distances = compute_squared_distances(X, centers)
    labels = squared_distances.argmin(axis=1)
    is_candidate = squared_distances <= squared_distances.min(axis=1, keepdims=True) * (1 + 1e-11)
    for row in np.flatnonzero(is_candidate.sum(axis=1) > 1):
        candidates = np.flatnonzero(is_candidate[row])
        is_varying = np.ptp(centers[candidates], axis=0) > 0
        point = [Fraction(value) for value in X[row, is_varying]]
        exact_distances = [
            sum((x - Fraction(c)) ** 2 for x, c in zip(point, centers[candidate, is_varying], strict=True))
            for candidate in candidates
        ]
        threshold = min(exact_distances) + tie_tolerance * Fraction((centers[candidates] ** 2).sum(axis=1).max())
        labels[row] = candidates[[distance <= threshold for distance in exact_distances].index(True)]
    return labels


def compute_inertia(X, centers, weights=None):
    return float((compute_squared_distances(X, centers).min(axis=1) * (1 if weights is None else weights)).sum())


def compute_means(X, labels, weights=None):
    """Return the weighted mean of each non-empty cluster."""
    X = to_dense(X)
    masks = [labels == cluster for cluster in np.unique(labels)]
    return np.array([np.average(X[mask], 0, None if weights is None else weights[mask]) for mask in masks])


def compute_optimal_1d_inertia(values, weights, k):
    """Return the minimum inertia of `k` clusters of `values`, by the O(k n^2) dynamic program over intervals."""
    order = np.argsort(values)
    values = values[order]
    weights = weights[order]
    count = len(values)
    interval_inertias = np.full((count + 1, count + 1), np.inf)
    for start in range(count + 1):
        interval_inertias[start, start] = 0
        for stop in range(start + 1, count + 1):
            offsets = values[start:stop] - values[start]
            deviations = offsets - np.average(offsets, weights=weights[start:stop])
            interval_inertias[start, stop] = weights[start:stop] @ deviations**2
    prefix_inertias = interval_inertias[0]
    for _ in range(k - 1):
        prefix_inertias = (prefix_inertias[:, None] + interval_inertias).min(axis=0)
    return prefix_inertias[-1]


def make_blobs(centers, rows_per_cluster=60, std=0.5, seed=0):
    """Return normally distributed rows around each center, and the true label of each row."""
    centers = np.asarray(centers, np.float64)
    labels = np.repeat(np.arange(len(centers)), rows_per_cluster)
    noise = np.random.default_rng(seed).normal(size=(len(labels), centers.shape[1]))
    return centers[labels] + std * noise, labels


def is_same_partition(labels, expected_labels):
    """Return whether two labelings are equal up to a permutation of the cluster numbers."""
    label_pairs = set(zip(labels.tolist(), expected_labels.tolist(), strict=True))
    return len(label_pairs) == len(set(labels)) == len(set(expected_labels))
