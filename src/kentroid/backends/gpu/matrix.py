"""The matrix of a GPU dataset, which the kernels process one batch at a time."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kentroid.backends.gpu.device import copy_to_device, get_available_device_memory, stream_batches
from kentroid.core.types import Precision
from kentroid.kernels.gpu.launch import ceil_div

MAX_BATCH_BYTES = 2**30
MAX_BATCH_ROWS = 2**24
_STATE_BYTES_PER_ROW = 16  # The label, the accumulated label, the bound, and the returned label.
_TEMPORARY_BYTES_PER_BATCH_ROW = 96  # The maximum, which is reached while the accumulator sorts its updates.
_USABLE_MEMORY_FRACTION = 0.9
_LOCATION_SAMPLE_SIZE = 255


class DeviceMatrix:
    """Rows from `source`, a device tensor or a host array, which `convert` maps to contiguous floating-point tensors.

    If that requires a copy, the copy stays on the device if it fits, and is otherwise recreated in each pass. The
    batches are the same in both cases, so results do not depend on the available memory. `weights` are float64 on the
    device, or None for all ones.
    """

    def __init__(
        self,
        source: Any,
        weights: Tensor | None,
        precision: Precision,
        device: torch.device,
        convert: Callable[[Any], Tensor] = Tensor.contiguous,
    ) -> None:
        self._source = source
        self._convert = convert
        self._is_host_source = isinstance(source, np.ndarray)
        self._first_row = convert(source[:1]).to(device)
        self.weights = weights
        self.precision = precision
        self.device = device
        self.row_count = len(source)
        self.feature_count = self._first_row.shape[1]
        self.dtype = self._first_row.dtype
        self.output_dtype = torch.float32 if precision is np.float32 else torch.float64
        self.zero_row_mask: Tensor | None = None  # For cosine: the rows that have no direction, and keep label 0.
        # A multiple of 16 gives every batch the alignment of the first, so Triton compiles each kernel only once.
        rows_within_limit = MAX_BATCH_BYTES // (self.feature_count * max(4, self.dtype.itemsize))
        self._batch_rows = min(MAX_BATCH_ROWS, max(16, rows_within_limit // 16 * 16))
        self._resident_rows = self._load_resident_rows()

    def _load_resident_rows(self) -> Tensor | None:
        """Return all converted rows as one device tensor, or None if that requires a copy that does not fit."""
        source = self._source
        if not self._is_host_source and source.is_contiguous() and self._first_row.data_ptr() == source.data_ptr():
            return source
        row_bytes = self._first_row.nbytes
        temporary_bytes = min(self._batch_rows, self.row_count) * (3 * row_bytes + _TEMPORARY_BYTES_PER_BATCH_ROW)
        required_bytes = self.row_count * (row_bytes + _STATE_BYTES_PER_ROW) + temporary_bytes
        if required_bytes >= _USABLE_MEMORY_FRACTION * get_available_device_memory(self.device):
            return None
        resident_rows = self._first_row.new_empty((self.row_count, self.feature_count))
        for source_batch, target in zip(self._split_source(), resident_rows.split(self._batch_rows), strict=True):
            if self._is_host_source:
                copy_to_device(self._convert(source_batch), target)
            else:
                target.copy_(self._convert(source_batch))
        return resident_rows

    def _split_source(self) -> list[Any]:
        return [self._source[start : start + self._batch_rows] for start in range(0, self.row_count, self._batch_rows)]

    def iterate_batches(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield each batch's row range and its rows on the device, which are valid until the next is requested."""
        if self._resident_rows is not None:
            batches: Iterator[Tensor] = iter(self._resident_rows.split(self._batch_rows))
        elif self._is_host_source:
            batches = stream_batches(self._split_source(), self._convert, self._first_row)
        else:
            batches = map(self._convert, self._split_source())
        for batch_index, batch in enumerate(batches):
            start = batch_index * self._batch_rows
            yield slice(start, start + len(batch)), batch

    def get_weights(self, rows: slice | Tensor) -> Tensor | None:
        return None if self.weights is None else self.weights[rows]

    def apply_weights(self, rows: slice | Tensor, values: Tensor) -> Tensor:
        """Return `values` multiplied by the weights of `rows`."""
        return values if self.weights is None else values * self.weights[rows]

    def take_rows(self, row_indices: Tensor) -> Tensor:
        if self._resident_rows is not None:
            return self._resident_rows[row_indices]
        if not len(row_indices):
            return self._first_row[:0]
        source_indices = row_indices.cpu().numpy() if self._is_host_source else row_indices
        return self._convert(self._source[source_indices]).to(self.device)

    def copy_to_host(self, row_indices: Tensor | None = None) -> np.ndarray:
        """Return the rows in `row_indices`, or all rows, in the dtype that the CPU back end would use."""
        if self._is_host_source:
            source_rows = self._source if row_indices is None else self._source[row_indices.cpu().numpy()]
            return self._convert(source_rows).to(self.output_dtype).numpy()
        if row_indices is not None:
            return self.take_rows(row_indices).to(self.output_dtype).cpu().numpy()
        host_rows = torch.empty((self.row_count, self.feature_count), dtype=self.output_dtype, device="cpu")
        for row_range, batch in self.iterate_batches():
            host_rows[row_range] = batch.to(self.output_dtype)
        return host_rows.numpy()

    @cached_property
    def median_and_radius(self) -> tuple[Tensor, Tensor]:
        """Robust location and scale: the median of evenly spaced rows, and the 98th percentile of distances to it."""
        stride = ceil_div(self.row_count, _LOCATION_SAMPLE_SIZE)
        sample = self.take_rows(torch.arange(0, self.row_count, stride, device=self.device)).double()
        median = sample.sort(0).values[len(sample) // 2]
        radius = (sample - median).norm(dim=1).sort().values[len(sample) * 49 // 50]
        return median, radius

    def find_first_non_finite(self) -> tuple[int, int, float] | None:
        """Return the row index, column index and value of the first NaN or infinity, if there is one."""
        for row_range, batch in self.iterate_batches():
            for batch_row in (~batch.isfinite().all(1)).nonzero()[:1, 0].tolist():
                row_index = row_range.start + batch_row
                row = batch[batch_row] if self._is_host_source else self._source[row_index]
                values = row.double().cpu().numpy()
                for column_index in np.flatnonzero(~np.isfinite(values))[:1]:
                    return row_index, column_index, values[column_index]
        return None
