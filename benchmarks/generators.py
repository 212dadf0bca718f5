"""Synthetic datasets for the benchmarks."""

from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer

_WORDS_PER_DOCUMENT = 40


def make_groups(row_count: int, feature_count: int, k: int, dtype: str, seed: int) -> Any:
    """Return k / 2 overlapping Gaussian groups, so that a fit must split some and converges slowly."""
    rng = np.random.default_rng(seed)
    scale = 3.0 if feature_count <= 4 else 1.0 if feature_count <= 32 else 0.5
    means = rng.normal(size=(max(1, k // 2), feature_count)) * scale
    labels = rng.integers(len(means), size=row_count)
    return (means[labels] + rng.standard_normal((row_count, feature_count), np.float32)).astype(dtype)


def make_noise(row_count: int, feature_count: int, k: int, dtype: str, seed: int) -> Any:
    """Return uniform noise, on which distance bounds prune least."""
    return np.random.default_rng(seed).random((row_count, feature_count)).astype(dtype)


def make_topics(row_count: int, feature_count: int, k: int, dtype: str, seed: int) -> Any:
    """Return the TF-IDF matrix of documents with Zipf-distributed words, 40% of which depend on one of k topics."""
    rng = np.random.default_rng(seed)
    shape = (row_count, _WORDS_PER_DOCUMENT)
    ranks = (feature_count ** rng.random(shape)).astype(int) - 1
    is_topical = rng.random(shape) < 0.4
    topic_offsets = rng.integers(feature_count, size=k)[rng.integers(k, size=row_count), None]
    terms = ((ranks + is_topical * topic_offsets) % feature_count).ravel().astype(np.int32)
    documents = np.repeat(np.arange(row_count, dtype=np.int32), _WORDS_PER_DOCUMENT)
    counts = sp.csr_matrix((np.ones(terms.size), (documents, terms)), (row_count, feature_count))
    return TfidfTransformer().fit_transform(counts).astype(dtype)


def make_mixture(rng: np.random.Generator) -> tuple[Any, int]:
    """Return 2 to 50 Gaussian groups of unequal size and variance in 2 to 40 features, and their count.

    Two centers are at least four standard deviations of the wider group apart. In half of the mixtures the closest
    pair is at exactly that distance; in the others, at up to twice that distance.
    """
    k, feature_count = (int(np.exp(rng.uniform(np.log(2), np.log(maximum + 1)))) for maximum in (50, 40))
    deviations = rng.uniform(0.6, 1.4, k)
    min_distances = 4 * np.maximum.outer(deviations, deviations)
    centers = np.zeros((0, feature_count))
    box_size = 6.0
    while len(centers) < k:
        center = rng.uniform(0, box_size, feature_count)
        if (np.linalg.norm(centers - center, axis=1) >= min_distances[len(centers), : len(centers)]).all():
            centers = np.vstack([centers, center])
        else:
            box_size *= 1.01
    separations = np.linalg.norm(centers[:, None] - centers, axis=2) / min_distances + np.diag(np.full(k, np.inf))
    centers *= max(1, rng.uniform(0, 2)) / separations.min()
    labels = np.repeat(np.arange(k), (rng.uniform(1, 4, k) * rng.choice([30, 60, 120])).astype(int))
    residuals = deviations[labels, None] * rng.normal(size=(len(labels), feature_count))
    return rng.permutation(centers[labels] + residuals), k


def make_unimodal(rng: np.random.Generator) -> tuple[Any, int]:
    """Return one Gaussian, uniform, skewed or heavy-tailed group, correlated half of the time, and the count 1."""
    row_count = rng.choice([100, 200, 1000, 5000])
    feature_count = rng.choice([2, 3, 5, 10, 20, 40])
    samplers = [rng.normal, rng.uniform, rng.exponential, lambda size: rng.standard_t(5, size)]
    X = samplers[rng.integers(4)](size=(row_count, feature_count))
    return (X @ rng.normal(size=(feature_count, feature_count)) if rng.random() < 0.5 else X), 1


def make_customers(row_count: int) -> pl.DataFrame:
    """Return five overlapping groups with an identifier, eight numbers (two skewed, one incomplete) and a category."""
    rng = np.random.default_rng(0)
    labels = rng.choice(5, row_count, p=[0.35, 0.25, 0.2, 0.12, 0.08])
    x = [1.5 * rng.normal(size=5)[labels] + rng.normal(size=row_count) for _ in range(8)]
    columns = {
        "id": np.arange(1, row_count + 1),
        "age": (45 + 5 * x[0]).astype(int),
        "income": np.where(rng.random(row_count) < 0.01, np.nan, (60_000 + 7000 * x[1]).round()),
        "spend": np.exp(5 + x[2] / 2).round(2),
        "balance": np.exp(6 + x[3] / 2).round(2),
        "visits": rng.poisson(np.exp(2 + x[4] / 4)),
        "recency": (100 + 12 * x[5]).astype(int),
        "score": (50 + 6 * x[6]).round(1),
        "margin": (x[7] / 10).round(3),
        "region": pl.Series(["north", "south", "east", "west"]).gather(rng.integers(4, size=row_count)),
    }
    return pl.DataFrame(columns, nan_to_null=True)
