"""The histogram of rows along the line through two centers, in which model selection looks for a density gap."""

import math

import numpy as np

from kentroid.kernels.jit import inlined, kernel
from kentroid.kernels.row_formats import Array
from kentroid.kernels.simd.layout import LANE_COUNT
from kentroid.kernels.simd.memory import allocate_on_stack, load_unchecked, store_unchecked, store_vector
from kentroid.kernels.simd.vector import splat


@inlined
def _project_row(
    distances: Array, row: int, first_cluster: int, second_cluster: int, squared_separation: float
) -> tuple[float, float]:
    """Return the row's position on the line from the first center (0) to the second (1), and its squared residual."""
    first_distance = load_unchecked(distances, first_cluster * distances.shape[1] + row)
    second_distance = load_unchecked(distances, second_cluster * distances.shape[1] + row)
    position = (first_distance * first_distance - second_distance * second_distance) * (0.5 / squared_separation) + 0.5
    return position, first_distance * first_distance - position * position * squared_separation


@kernel
def compute_density_profile(
    distances: Array,
    labels: Array,
    weights: Array,
    first_cluster: int,
    second_cluster: int,
    squared_separation: float,
    histogram: Array,
) -> None:
    """Add rows to `histogram`, by their position on the line from the first center (0) to the second (1).

    `distances` has shape (k, n), `weights` is not empty, and `squared_separation` is the squared distance between the
    two centers. `histogram` has shape (2, bins), covers the positions from -1 to 2, and receives the weights and the
    squared weights.

    The rows of both clusters are counted. Another row is counted if its squared distance from the line (its residual)
    is at most the mean plus one standard deviation of theirs, averaged over the two clusters.
    """
    row_count = labels.size
    bin_count = histogram.shape[1]

    # moments[2 * order + side] is the weighted sum of (residual / squared_separation) ** order in one of the clusters.
    moments = allocate_on_stack(LANE_COUNT, np.float64)
    store_vector(moments, 0, splat(0.0))
    for row in range(row_count):
        label = load_unchecked(labels, row)
        if label == first_cluster or label == second_cluster:  # noqa: SIM109 - `in` would compile a loop.
            term = load_unchecked(weights, row)
            residual = _project_row(distances, row, first_cluster, second_cluster, squared_separation)[1]
            relative_residual = residual / squared_separation
            for index in range(0 if label == first_cluster else 1, 6, 2):
                store_unchecked(moments, index, load_unchecked(moments, index) + term)
                term *= relative_residual
    first_weight = load_unchecked(moments, 0)
    second_weight = load_unchecked(moments, 1)
    max_residual = 1e-9 * squared_separation
    for side in range(2):
        mean = load_unchecked(moments, 2 + side) / load_unchecked(moments, side)
        mean_square = load_unchecked(moments, 4 + side) / load_unchecked(moments, side)
        max_residual += 0.5 * squared_separation * (mean + math.sqrt(abs(mean_square - mean * mean)))

    for row in range(row_count):
        position, residual = _project_row(distances, row, first_cluster, second_cluster, squared_separation)
        label = load_unchecked(labels, row)
        weight = load_unchecked(weights, row)
        if (label == first_cluster) | (label == second_cluster):
            # Leave-one-out correction: a row biases its own center toward itself, which in high dimensions creates a
            # spurious density gap.
            cluster_weight, sign = (first_weight, 1.0) if label == first_cluster else (second_weight, -1.0)
            bias = residual / squared_separation + position * (position - 1.0)
            position += sign * bias * weight / max(cluster_weight - weight, weight)
        elif residual > max_residual:
            continue
        if -1.0 <= position < 1.99:
            index = int((position + 1.0) * bin_count / 3.0)
            store_unchecked(histogram, index, load_unchecked(histogram, index) + weight)
            square_index = bin_count + index
            store_unchecked(histogram, square_index, load_unchecked(histogram, square_index) + weight * weight)
