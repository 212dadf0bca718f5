"""Detection of the rows of a numeric matrix that are sums of other rows.

Each match is scored in bits of evidence, the negated logarithm of a rough probability that it is a coincidence. A label
such as "Total" lowers the evidence that is required, but is never sufficient.
"""

import math
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kentroid.core.types import FloatArray, IntArray

_UNITS = 10.0 ** np.arange(-9, 10)
_RELATIVE_TOLERANCE = 1e-6  # For sums that were computed in float32.
_UNIT_SAMPLE_ROW_COUNT = 100
_BITS_PER_MISMATCH = 2  # A total can have a year, a rate or an average in some columns.
_MAX_MISMATCH_BITS = 8
_EMPTY_LABEL_BITS = 4
_MIN_BITS_WITH_LABEL = 4
_MIN_BITS_WITH_PARTIAL_LABEL = 10
_MIN_BITS_WITHOUT_LABEL = 16  # In addition to the logarithm of the number of candidates.
_MAX_LEVEL_COUNT = 6
_MAX_UNLABELED_GROUP_ROW_COUNT = 1000
_MAX_SPANNED_LABEL_COUNT = 3  # A group can have members such as "Total Gas".


class Label(IntEnum):
    """What the text of a row says about whether it is a total."""

    OTHER = 0
    EMPTY = 1  # The column that names the other rows is empty.
    PARTIAL = 2  # "East Total", "Total Gas"
    EXACT = 3  # "Total", "Subtotal"


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberRows:
    """The numbers of a table. One entry is a row, or an aggregate of consecutive rows that are not totals.

    Attributes
    ----------
    row_indices : ndarray of shape (entries,)
        The index in the table of each entry's first row.
    labels : ndarray of shape (entries,)
        The `Label` of each entry.
    cells : ndarray of shape (entries, columns)
        The numbers. Missing values and aggregates are NaN.
    moments : ndarray of shape (entries, 3, columns)
        The count, the sum and the sum of squares of the nonzero numbers.
    """

    row_indices: IntArray
    labels: IntArray
    cells: FloatArray
    moments: FloatArray

    @staticmethod
    def from_cells(first_row_index: int, labels: IntArray, cells: FloatArray) -> NumberRows:
        addends = np.where(np.isnan(cells), 0, cells)
        return NumberRows(
            row_indices=first_row_index + np.arange(len(cells)),
            labels=labels,
            cells=cells,
            moments=np.stack([addends != 0, addends, addends**2], axis=1),
        )

    @staticmethod
    def concatenate(parts: list[NumberRows]) -> NumberRows:
        names = [field.name for field in fields(NumberRows)]
        return NumberRows(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, selection: slice | NDArray[np.bool_]) -> NumberRows:
        return NumberRows(**{field.name: getattr(self, field.name)[selection] for field in fields(self)})

    def drop_rows(self, row_indices: list[int]) -> NumberRows:
        return self[~np.isin(self.row_indices, row_indices)] if row_indices else self

    def aggregate_rows(self, is_candidate: NDArray[np.bool_]) -> NumberRows:
        """Replace each run of rows that are not candidates with one aggregate."""
        starts = np.flatnonzero(is_candidate | np.concatenate([[True], is_candidate[:-1]]))
        return NumberRows(
            row_indices=self.row_indices[starts],
            labels=np.where(is_candidate[starts], self.labels[starts], Label.OTHER),
            cells=np.where(is_candidate[starts, None], self.cells[starts], np.nan),
            moments=np.add.reduceat(self.moments, starts),
        )

    @cached_property
    def cumulative_moments(self) -> FloatArray:
        """The sums of `moments` before each index, and of all entries."""
        return np.concatenate([np.zeros_like(self.moments[:1]), self.moments.cumsum(axis=0)])

    @cached_property
    def column_units(self) -> FloatArray:
        """The unit to which the numbers of each column may have been rounded."""
        return np.fmin.reduce(compute_last_digit_units(self.cells[:_UNIT_SAMPLE_ROW_COUNT]), axis=0, initial=1)


class _Evidence(NamedTuple):
    """How well each candidate row equals a sum."""

    bits: FloatArray
    is_exact: NDArray[np.bool_]  # Every number equals its sum without a rounding error.
    addend_count: FloatArray  # The most nonzero addends in a matching column.


def compute_last_digit_units(numbers: FloatArray) -> FloatArray:
    """Return the greatest power of ten of which each number is a multiple: 0.1 for 2.5, and 100 for 300."""
    quotients = np.abs(numbers[..., None]) / _UNITS
    is_multiple = np.abs(quotients - np.rint(quotients)) <= 1e-14 * quotients
    return np.where(np.isnan(numbers), np.nan, np.where(is_multiple, _UNITS, _UNITS[0]).max(axis=-1))


def find_sum_rows(rows: NumberRows) -> list[int]:
    """Return the table indices of the subtotals at all levels and of the grand total."""
    row_indices: list[int] = []
    for _ in range(_MAX_LEVEL_COUNT):
        if len(rows) < 3:
            return row_indices
        subtotal_indices = _find_labeled_subtotals(rows) or _find_unlabeled_subtotals(rows)
        if not subtotal_indices:
            return row_indices + (_find_grand_total(rows) or _find_total_with_breakdown(rows))
        row_indices += subtotal_indices
        rows = rows.drop_rows(subtotal_indices)
    return row_indices


def _compute_evidence(rows: NumberRows, indices: IntArray, moments: FloatArray) -> _Evidence:
    """Compare the entries at `indices` with the sums in the corresponding entries of `moments`."""
    evidence = _Evidence(np.zeros(len(indices)), np.zeros(len(indices), bool), np.zeros(len(indices)))
    cells = rows.cells[indices]
    errors = np.abs(cells - moments[:, 1])
    # The rounding errors of the addends grow as the root of their count. The total can be rounded to an integer.
    tolerances = rows.column_units * np.sqrt(moments[:, 0]) + _RELATIVE_TOLERANCE * np.abs(cells)
    is_close = ((errors <= tolerances + 0.5) & (moments[:, 0] > 0) & (cells != 0)).any(axis=1)
    if not is_close.any():
        return evidence

    cells = cells[is_close]
    errors = errors[is_close]
    counts, sums, squares = moments[is_close].transpose(1, 0, 2)
    cell_units = np.maximum(compute_last_digit_units(cells), rows.column_units)
    is_match = errors <= tolerances[is_close] + np.minimum(cell_units, 1) / 2
    # If the other addends are negligible, the row merely repeats the largest one.
    counts = np.where(np.isclose(squares, sums**2, rtol=1e-3, atol=0), np.minimum(counts, 1), counts)
    is_informative = is_match & (counts >= 2)
    digit_bits = np.log2(np.fmax(np.abs(sums) / np.maximum(cell_units, 2 * errors), 1))
    # An ordinary row is unlikely to be as large as the sum of many similar rows.
    min_squares = sums**2 / np.maximum(counts, 1) + np.finfo(float).tiny  # Cancellation can give a smaller `squares`.
    effective_counts = np.maximum(sums**2 / np.maximum(squares, min_squares), 1)
    match_bits = np.where(is_informative, digit_bits + 2 * np.log2(effective_counts), 0).sum(axis=1)
    mismatch_counts = (~is_match & ~np.isnan(cells)).sum(axis=1)
    evidence.bits[is_close] = match_bits - np.minimum(_BITS_PER_MISMATCH * mismatch_counts, _MAX_MISMATCH_BITS)
    evidence.is_exact[is_close] = ~(errors > _RELATIVE_TOLERANCE * np.abs(cells)).any(axis=1)
    evidence.addend_count[is_close] = np.where(is_match, counts, 0).max(axis=1)
    return evidence


def _compute_group_evidence(rows: NumberRows, indices: IntArray, group_starts: IntArray) -> _Evidence:
    """Compare each entry at `indices` with the sum of the entries from its group's start up to it."""
    return _compute_evidence(rows, indices, rows.cumulative_moments[indices] - rows.cumulative_moments[group_starts])


def _find_grand_total(rows: NumberRows) -> list[int]:
    """Return the index of the row that sums all other rows, if there is one."""
    evidence = _compare_with_other_rows(rows)
    min_bits = np.full(len(rows), _MIN_BITS_WITHOUT_LABEL + math.log2(len(rows)))
    min_bits[[0, -1]] = _MIN_BITS_WITHOUT_LABEL
    min_bits[rows.labels == Label.EMPTY] -= _EMPTY_LABEL_BITS
    min_bits[rows.labels == Label.PARTIAL] = _MIN_BITS_WITH_PARTIAL_LABEL
    min_bits[rows.labels == Label.EXACT] = _MIN_BITS_WITH_LABEL
    is_total = (evidence.bits >= min_bits) | (evidence.is_exact & (rows.labels == Label.EXACT))
    # The columns of a tiny table are not independent evidence if they are proportional, as in evenly spaced rows.
    is_total &= evidence.addend_count >= np.where(rows.labels == Label.OTHER, np.where(evidence.is_exact, 3, 5), 2)
    if not is_total.any():
        return []
    index = np.where(is_total, evidence.bits, -np.inf).argmax()
    row_indices = [int(rows.row_indices[index])]
    # In a geometric series such as 1, 2, 4, 8, the next largest row also sums the rest.
    is_series = 3 * _compare_with_other_rows(rows.drop_rows(row_indices)).bits.max() > evidence.bits[index]
    return [] if is_series and rows.labels[index] == Label.OTHER else row_indices


def _compare_with_other_rows(rows: NumberRows) -> _Evidence:
    return _compute_evidence(rows, np.arange(len(rows)), rows.cumulative_moments[-1] - rows.moments)


def _find_total_with_breakdown(rows: NumberRows) -> list[int]:
    """Return the indices of a first or last row and its parts, as in "Nation, North, South", if the rest sum to it."""
    for ordered_rows in (rows, rows[::-1]):
        cumulative_moments = ordered_rows.cumulative_moments
        ends = np.arange(3, min(_MAX_UNLABELED_GROUP_ROW_COUNT, len(rows) // 2 + 1))
        indices = np.zeros_like(ends)
        part_bits = _compute_evidence(ordered_rows, indices, cumulative_moments[ends] - cumulative_moments[1]).bits
        if part_bits.any():
            rest_bits = _compute_evidence(ordered_rows, indices, cumulative_moments[-1] - cumulative_moments[ends]).bits
            bits = np.minimum(part_bits, rest_bits)
            if bits.max() >= _MIN_BITS_WITHOUT_LABEL:
                return ordered_rows.row_indices[: ends[bits.argmax()]].tolist()
    return []


def _find_labeled_subtotals(rows: NumberRows) -> list[int]:
    """Return the indices of the labeled rows that sum the rows before them, or else the rows after them."""
    if not (rows.labels >= Label.PARTIAL).any():
        return []
    return max(_find_labeled_group_ends(rows), _find_labeled_group_ends(rows[::-1]), key=len)


def _find_labeled_group_ends(rows: NumberRows) -> list[int]:
    indices = np.flatnonzero(rows.labels >= Label.PARTIAL)
    is_certain = np.zeros(len(indices), bool)
    is_probable = np.zeros(len(indices), bool)
    is_repetition = np.zeros(len(indices), bool)  # The total of a group of one row.
    group_starts = indices + 1
    for _ in range(1 + _MAX_SPANNED_LABEL_COUNT):
        group_starts = np.concatenate([[0], group_starts[:-1]])
        evidence = _compute_group_evidence(rows, indices, group_starts)
        is_certain |= evidence.bits >= _MIN_BITS_WITHOUT_LABEL + math.log2(len(indices))
        is_probable |= (evidence.bits >= _MIN_BITS_WITH_LABEL) | (evidence.is_exact & (evidence.addend_count >= 2))
        is_repetition |= evidence.is_exact & (evidence.addend_count == 1)
    is_match = is_probable | is_repetition
    # Weak matches confirm each other, unless they are a few among many labeled rows.
    if is_probable.any() and is_match.sum() >= max(2, len(indices) / 2):
        is_certain = is_match
    return rows.row_indices[indices[is_certain]].tolist()


def _find_unlabeled_subtotals(rows: NumberRows) -> list[int]:
    """Return the indices of subtotals whose groups partition the rows, apart from a first or last grand total."""
    for ordered_rows in (rows, rows[::-1]):
        for start in (0, 1):
            if row_indices := _partition_into_groups(ordered_rows, start):
                return row_indices
    return []


def _partition_into_groups(rows: NumberRows, start: int) -> list[int]:
    """Return the last row of each group from `start`, if each sums its group and at most one row remains."""
    row_indices = []
    bits = 0.0
    while len(rows) - start > 1:
        indices = np.arange(start + 1, min(start + _MAX_UNLABELED_GROUP_ROW_COUNT + 1, len(rows)))
        group_bits = _compute_group_evidence(rows, indices, np.array([start])).bits
        if group_bits.max() < _MIN_BITS_WITH_LABEL:
            return []
        bits += group_bits.max()
        start = int(indices[group_bits.argmax()]) + 1
        row_indices.append(int(rows.row_indices[start - 1]))
    group_count = len(row_indices)
    min_bits = _MIN_BITS_WITHOUT_LABEL + group_count * (math.log2(len(rows) / max(group_count, 1)) + 4)
    return row_indices if group_count >= 2 and bits >= min_bits else []
