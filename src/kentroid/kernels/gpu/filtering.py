"""The filter stage of filter-and-refine: label each row that low-precision arithmetic can label with certainty."""

import math

import torch
from torch import Tensor

from kentroid.kernels.gpu.low_dim_filter import launch_low_dim_filter
from kentroid.kernels.gpu.packing import PackedCenters
from kentroid.kernels.gpu.tensor_core_filter import (
    MAX_ACCUMULATION_ERROR,
    compute_accumulation_error,
    launch_tensor_core_filter,
)


def filter_rows(
    X: Tensor,
    row_indices: Tensor | None,
    packed: PackedCenters,
    labels: Tensor,
    bounds: Tensor | None,
    cumulative_shifts: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Update `labels` and `bounds` for the rows in `row_indices`, or for all rows if it is None.

    Returns the ambiguous rows, which are left unlabeled, and for each the largest score its nearest center can have.
    """
    row_count = len(X) if row_indices is None else len(row_indices)
    ambiguous_rows = labels.new_empty(row_count)
    thresholds = labels.new_empty(row_count, dtype=torch.float32)
    if compute_accumulation_error(packed) > MAX_ACCUMULATION_ERROR:
        all_rows = torch.arange(row_count, out=ambiguous_rows) if row_indices is None else row_indices
        return all_rows, thresholds.fill_(math.inf)

    counter = labels.new_zeros(1)
    launch_filter = launch_tensor_core_filter if packed.scaled_float32 is None else launch_low_dim_filter
    launch_filter(
        X,
        row_indices,
        row_count,
        packed,
        labels=labels,
        bounds=bounds,
        cumulative_shifts=cumulative_shifts,
        ambiguous_rows=ambiguous_rows,
        thresholds=thresholds,
        ambiguous_count=counter,
    )
    ambiguous_count = int(counter)
    return ambiguous_rows[:ambiguous_count], thresholds[:ambiguous_count]
