"""The records that the engine returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from kentroid.core.types import FloatArray, IntArray, Labels

Phase = Literal["start", "assign", "update"]


@dataclass(frozen=True, slots=True, eq=False)
class Relocation:
    """The rows that an update step moved into empty clusters: `row_indices[i]` went to `clusters[i]`."""

    row_indices: IntArray
    clusters: IntArray


@dataclass(slots=True, eq=False)
class IterationState:
    """The state of Lloyd's algorithm after one phase."""

    phase: Phase
    iteration: int
    centers: FloatArray  # (k, d); the next update step overwrites it
    moved_row_count: int  # rows that changed cluster in the latest assignment step
    relocation: Relocation | None = None  # set by an update step that found empty clusters


@dataclass(frozen=True, slots=True, eq=False)
class FitResult:
    """Centers and their inertia."""

    centers: FloatArray  # (k, d)
    inertia: float
    iteration_count: int


@dataclass(frozen=True, slots=True, eq=False)
class FittedModel:
    """The result of `fit_model`. `labels`, `inertia` and `empty_cluster_count` refer to `centers`."""

    centers: FloatArray  # (k, d), in the dataset's embedded space
    output_centers: FloatArray  # in the input's coordinates and `output_precision`, if that was given; else `centers`
    labels: Labels  # (n,), in the back end's array type
    inertia: float  # in the embedded space; `Geometry.inertia_scale` converts it to the metric's unit
    iteration_count: int
    empty_cluster_count: int


IterationCallback = Callable[[IterationState], None]
