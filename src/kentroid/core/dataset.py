"""The protocols through which the engine accesses data, and the records that they return.

Only `assign_labels` and `compute_distances` return a value for every row, so the rows can stay on disk, on other
machines or on a GPU. Every method takes the centers as an argument. Whatever a back end keeps between calls is a
private cache that affects the running time and never the result, so callers may pass any centers in any order.
"""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from kentroid.core.geometry import EUCLIDEAN, Geometry
from kentroid.core.types import FloatArray, IntArray, Labels, Precision


@dataclass(frozen=True, slots=True, eq=False)
class Moments:
    """The weighted mean and variance of each feature."""

    total_weight: float
    mean: FloatArray  # (d,)
    variance: FloatArray  # (d,)


@dataclass(slots=True, eq=False)
class ClusterStatistics:
    """The clusters that a set of centers induces. The next call to the dataset may overwrite this record."""

    means: FloatArray  # (k, d), rounded to the dataset's precision; undefined for an empty cluster
    weights: FloatArray  # (k,)
    counts: IntArray  # (k,) rows of positive weight
    empty_cluster_count: int
    moved_row_count: int  # rows whose label changed since the previous statistics; all rows if none are cached


@dataclass(frozen=True, slots=True, eq=False)
class FarthestRows:
    """Rows with a positive weight and a positive distance to their center, farthest first, then by row index."""

    row_indices: IntArray  # (m,)
    points: FloatArray  # (m, d)
    weights: FloatArray  # (m,)
    labels: Labels  # (m,)
    squared_distances: FloatArray  # (m,)


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """Rows in host memory. Each weight is proportional to the weight of the rows that it represents."""

    matrix: Any  # (m, d) array or CSR matrix, already embedded
    weights: FloatArray | None  # (m,); None means all ones
    geometry: Geometry = EUCLIDEAN


@dataclass(frozen=True, slots=True, kw_only=True)
class SampleLimits:
    """A back end's limits on the samples that the engine draws from it. The defaults impose none.

    Attributes
    ----------
    max_1d_rows : int or None
        The size of the sample on which a single feature is solved exactly.
    max_subset_values : int or None
        The number of stored values in the subset on which restarts are compared.
    max_search_values : int or None
        The number of values in the sample of one local search.
    max_search_work : float
        The work budget of a local search is capped at this many work units (about a nanosecond each), plus
        `extra_search_work_fraction` times the uncapped budget.
    extra_search_work_fraction : float
        See `max_search_work`.
    initial_prefetch_batches : int or None
        The number of mini-batches in the first sample. None prefetches the maximum at once, which suits a back end
        for which every sample costs a pass over the data.
    allows_large_k_search : bool
        Whether the default fit for large k may run on a sample in host memory. False suits a back end on which
        k-means++ and Lloyd's algorithm are much faster than on the CPU.
    """

    max_1d_rows: int | None = None
    max_subset_values: int | None = None
    max_search_values: int | None = None
    max_search_work: float = math.inf
    extra_search_work_fraction: float = 0.0
    initial_prefetch_batches: int | None = None
    allows_large_k_search: bool = True


class Dataset(Protocol):
    """Weighted rows, embedded in Euclidean space.

    Centers are always C-contiguous float64 arrays of shape (k, d). Ties are broken by the lowest center index.
    """

    @property
    def row_count(self) -> int: ...

    @property
    def feature_count(self) -> int: ...

    @property
    def value_count(self) -> int:
        """The number of stored values: `row_count * feature_count` unless the rows are sparse."""

    @property
    def precision(self) -> Precision:
        """The dtype of the centers and distances that the user receives."""

    @property
    def geometry(self) -> Geometry:
        """The geometry in which the rows are embedded. If it is spherical, centers must be unit vectors too."""

    @property
    def moments(self) -> Moments: ...

    @property
    def sample_limits(self) -> SampleLimits: ...

    @property
    def supports_size_constraints(self) -> bool:
        """Whether all rows are in one matrix in host memory, as the constrained assignment requires."""

    def validate_finite(self) -> None:
        """Raise `InputError` if a value is NaN or infinite, or if the variance overflows."""

    def compute_cluster_statistics(self, centers: FloatArray) -> ClusterStatistics:
        """Assign each row to its nearest center, and return the mean, weight and size of each cluster."""

    def compute_inertia(self, centers: FloatArray) -> float:
        """Return the weighted sum of squared distances to the nearest centers."""

    def find_farthest_rows(self, centers: FloatArray, count: int) -> FarthestRows:
        """Return at most `count` rows with the largest distances to their nearest centers."""

    def sample_rows(self, size: int, rng: np.random.Generator, reference_centers: FloatArray | None = None) -> Sample:
        """Return about `size` rows, or all rows if `size >= row_count`.

        Rows are sampled by weight or, with `reference_centers`, by importance (see `kentroid.core.sampling`).
        """

    def open_subset(
        self, size: int, rng: np.random.Generator, reference_centers: FloatArray | None = None
    ) -> "LocalDataset":
        """Return the rows of `sample_rows` as a dataset: on the same GPU for rows on a GPU, else in host memory."""

    def assign_labels(self, centers: FloatArray) -> Labels:
        """Return the index of each row's nearest center."""

    def compute_distances(self, centers: FloatArray) -> Any:
        """Return the Euclidean distance from each row to each center, with shape (n, k)."""


class MinDistances(Protocol):
    """The state of k-means++: each row's squared distance to the nearest center chosen so far.

    The weighted sum of these distances is the potential.
    """

    def sample_candidates(self, quantiles: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the rows at ascending `quantiles` of the cumulative potential, and their squared distances.

        If the potential is zero or infinite, the cumulative weight is used instead.
        """

    def compute_potential_reductions(self, candidates: FloatArray) -> FloatArray:
        """Return how much each candidate would reduce the potential as a new center, up to a common factor."""

    def add_centers(self, centers: FloatArray) -> None:
        """Update the minimum distances for new centers."""


class LocalDataset(Dataset, Protocol):
    """A dataset on this machine's CPU or GPU, which initialization and local search can pass over many times.

    Leaving its `with` block releases its threads or device memory. A subset returns labels as NumPy arrays.
    """

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception_info: object) -> None: ...

    def create_min_distances(self) -> MinDistances:
        """Return the k-means++ state before the first center, in which every distance is infinite."""

    def open_on_host(self) -> AbstractContextManager[Any]:
        """Return a context manager for these rows as a `CpuDataset`: the dataset itself, or a copy."""

    def clear_cache(self) -> None:
        """Free the memory that accelerates the next `compute_cluster_statistics`."""
