"""The constants and lane-wise operations that the filters share.

A filter gives each pair of a row and a center a score: the squared distance, minus a term that depends only on the row.
A row's margin is the distance to its second-nearest center minus the distance to its nearest.
"""

from typing import Any

from kentroid.kernels.jit import inlined
from kentroid.kernels.simd.layout import ALL_LANES
from kentroid.kernels.simd.vector import Vector, maximum, minimum, sqrt, to_bitmask, where

MAX_SCORE = 1e38  # A sentinel that is never the minimum. Infinity would make differences NaN.
UNDERFLOW_ERROR = 1e-30  # Bounds the absolute error that underflow adds to a filter's squared distance.

# Factors that keep an upper or a lower bound valid when it is rounded to float32.
ROUND_UP = 1.0 + 2.0**-22
ROUND_DOWN = 1.0 - 2.0**-22

# What a filter returns for a tile of 16 rows: the provisional labels, and four vectors of bounds.
# 1. An upper bound on the squared distance to the provisional center.
# 2. A lower bound on the squared distance to every other center.
# 3. A score threshold. A center whose score is above it cannot be the nearest.
# 4. A lower bound on the squared distance to the centers above that threshold.
FilterResult = tuple[Vector, tuple[Vector, Vector, Vector, Vector]]


@inlined
def update_two_smallest(
    best_scores: Vector, second_scores: Vector, labels: Vector, scores: Vector, label: Any
) -> tuple[Vector, Vector, Vector]:
    """Return the two smallest scores of each lane and the label of the smallest, after including `scores`.

    `label` is a scalar or a vector. A NaN score does not change the label.
    """
    return (
        minimum(scores, best_scores),
        minimum(maximum(scores, best_scores), second_scores),
        where(scores < best_scores, label, labels),
    )


@inlined
def compute_margins(nearest_upper: Vector, others_lower: Vector) -> Vector:
    """Return lower bounds on the margins, from the first two bounds of a `FilterResult`."""
    return sqrt(others_lower) * ROUND_DOWN - sqrt(nearest_upper)


@inlined
def find_ambiguous_lanes(margins: Vector) -> int:
    """Return the bitmask of the lanes whose margin is not both positive and finite."""
    return ~to_bitmask(margins * 0.0 < margins) & ALL_LANES
