"""Refinement of the rows that a filter leaves ambiguous: float64 distances, and exact arithmetic for near-ties."""

import numpy as np

from kentroid.kernels.compensated import (
    DISTANCE_RELATIVE_ERROR,
    DOUBLE_DOUBLE_RELATIVE_ERROR,
    add_compensated,
    compute_squared_distance,
)
from kentroid.kernels.jit import kernel, subroutine
from kentroid.kernels.row_formats import Array, Matrix, get_entry, get_row_range
from kentroid.kernels.simd.memory import allocate_on_stack, load_unchecked, store_unchecked
from kentroid.kernels.simd.vector import compute_product_error

_MAX_EXPANSION_SIZE = 2100  # The components of an expansion do not overlap, and float64 spans fewer bits than this.


@subroutine
def _grow_expansion(expansion: Array, size: int, a: float, b: float) -> int:
    """Add `a * b` exactly to `expansion[:size]`, and return the new size.

    An expansion is a sum of nonzero, nonoverlapping components in order of increasing magnitude, so its sign is that of
    the last component. This is Shewchuk's Grow-Expansion with zero elimination.
    """
    for term in (compute_product_error(a, b), a * b):
        if term != 0.0:
            new_size = 0
            for index in range(size):
                term, error = add_compensated(term, 0.0, load_unchecked(expansion, index))
                store_unchecked(expansion, new_size, error)
                new_size += error != 0.0
            store_unchecked(expansion, new_size, term)
            size = min(new_size + (term != 0.0), _MAX_EXPANSION_SIZE - 1)
    return size


@subroutine
def is_strictly_nearer(
    rows: Matrix, row: int, centers: Array, squared_norms: Array, candidate: int, current: int
) -> bool:
    """Return whether `2 row . (candidate - current) + |current|^2 - |candidate|^2` is positive, in exact arithmetic.

    Sparse rows tie often and their centers have many columns, so they use the double-double `squared_norms`. A
    difference within the error of those counts as a tie.
    """
    expansion = allocate_on_stack(_MAX_EXPANSION_SIZE, np.float64)
    size = 0
    feature_count = rows.shape[1]
    start, stop = get_row_range(rows, row)
    for index in range(start, stop):
        column, value = get_entry(rows, start, index)
        current_value = load_unchecked(centers, current * feature_count + column) * 1.0
        candidate_value = load_unchecked(centers, candidate * feature_count + column) * 1.0
        if current_value != candidate_value:
            size = _grow_expansion(expansion, size, value, -2.0 * current_value)
            size = _grow_expansion(expansion, size, value, 2.0 * candidate_value)
            if not squared_norms.size:
                size = _grow_expansion(expansion, size, current_value, current_value)
                size = _grow_expansion(expansion, size, candidate_value, -candidate_value)
    for part in range(2 if squared_norms.size else 0):
        size = _grow_expansion(expansion, size, load_unchecked(squared_norms, 2 * current + part), 1.0)
        size = _grow_expansion(expansion, size, load_unchecked(squared_norms, 2 * candidate + part), -1.0)
    tolerance = 0.0
    if squared_norms.size:
        max_norm = max(load_unchecked(squared_norms, 2 * current), load_unchecked(squared_norms, 2 * candidate))
        tolerance = DOUBLE_DOUBLE_RELATIVE_ERROR * max_norm
    return size > 0 and load_unchecked(expansion, size - 1) > tolerance


@subroutine
def refine_label(
    rows: Matrix, row: int, centers: Array, squared_norms: Array, candidates: Array, start: int, count: int
) -> tuple[int, float, float]:
    """Find the nearest of the ascending center indices `candidates[start : start + count]`. Ties go to the first.

    Returns its index, or -1 if a distance is not finite, and the two smallest squared distances.
    """
    nearest = -1
    nearest_squared = np.inf
    second_squared = np.inf
    for index in range(start, start + count):
        candidate = load_unchecked(candidates, index)
        squared_distance = compute_squared_distance(rows, row, centers, candidate, squared_norms)
        if not squared_distance < np.inf:
            return -1, nearest_squared, second_squared
        is_nearer = squared_distance < nearest_squared
        if abs(squared_distance - nearest_squared) <= 4.0 * DISTANCE_RELATIVE_ERROR * squared_distance:
            is_nearer = is_strictly_nearer(rows, row, centers, squared_norms, candidate, nearest)
        farther_squared = nearest_squared if is_nearer else squared_distance
        second_squared = farther_squared if farther_squared < second_squared else second_squared
        if is_nearer:
            nearest = candidate
            nearest_squared = squared_distance
    return nearest, nearest_squared, second_squared


@kernel
def assign_labels_exactly(
    rows: Matrix, centers: Array, squared_norms: Array, center_indices: Array, labels: Array, start: int, stop: int
) -> None:
    """Label `rows[start:stop]` without a filter, which is faster for very few rows.

    `center_indices` is `arange(k)` in int32. A row with a distance that is not finite gets the label -1.
    """
    for row in range(start, stop):
        label = refine_label(rows, row, centers, squared_norms, center_indices, 0, center_indices.size)[0]
        store_unchecked(labels, row, label)
