"""The interface that turns rows into features, and the matrix of features that is clustered."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kentroid.core.types import FloatArray, IntArray, Precision
from kentroid.table.batch import Batch, BatchFunction
from kentroid.table.table import Table


class BatchEncoder(ABC):
    """Computes the features of one batch, in blocks of shape (feature_count, rows) with NaN for missing values.

    Parameters
    ----------
    batch : Batch
        The rows to encode.
    feature_count : int
        The number of features.
    precision : numpy.float32 or numpy.float64, optional
        The type in which the features are clustered. The default is that of the batch.
    is_scaled : bool
        Whether the features have a magnitude of about 1.
    """

    can_compress_tails = True  # False spares callers a copy of each block.

    def __init__(
        self, batch: Batch, *, feature_count: int, precision: Precision | None = None, is_scaled: bool = True
    ) -> None:
        self.batch = batch
        self.feature_count = feature_count
        self.precision = precision or batch.precision
        self.is_scaled = is_scaled

    @abstractmethod
    def scale_rows(self, rows: slice) -> FloatArray:
        """Return a new block of features, before `compress_tails`."""

    def compress_tails(self, block: FloatArray) -> FloatArray:
        """Soft-clip the extreme values of a block from `scale_rows` in place, and return it."""
        return block

    def encode_rows(self, rows: slice) -> FloatArray:
        """Return a new block of the features that are clustered."""
        return self.compress_tails(self.scale_rows(rows))


class Encoder[BatchEncoderType: BatchEncoder]:
    """Runs functions on the `BatchEncoder` of each batch of a table.

    Parameters
    ----------
    table : Table
        The rows to encode.
    create_batch_encoder : callable
        Returns the encoder of a batch. It may be sent to Dask workers, so it must not refer to the table.
    feature_count : int
        The number of features.
    input_names : sequence of str
        The columns whose values are preloaded for each batch.
    has_categories : bool
        Whether some features are one-hot encoded.
    """

    def __init__(
        self,
        table: Table,
        create_batch_encoder: Callable[[Batch], BatchEncoderType],
        *,
        feature_count: int,
        input_names: Sequence[str] = (),
        has_categories: bool = False,
    ) -> None:
        self.table = table
        self.create_batch_encoder = create_batch_encoder
        self.feature_count = feature_count
        self.input_names = input_names
        self.has_categories = has_categories
        self._batch_encoder: BatchEncoderType | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_batch_encoder": None}

    @property
    def precision(self) -> Precision:
        """The table's precision, for memory estimates."""
        return self.table.precision

    def to_batch(self) -> BatchEncoderType:
        """Return the encoder of `table.to_batch()`, which is cached."""
        if self._batch_encoder is None:
            self._batch_encoder = self.create_batch_encoder(self.table.to_batch())
        return self._batch_encoder

    def bind_function[Result](self, function: Callable[[BatchEncoderType], Result]) -> BatchFunction[Result]:
        """Convert a function of a batch's encoder to a function of a batch of `table`."""
        if self.table.is_large:
            return partial(_call_with_encoder, function, self.create_batch_encoder)
        # The only batch stays loaded, so its encoder is reused.
        return lambda batch: function(self.to_batch())

    def map_batches[Result](self, function: Callable[[BatchEncoderType], Result]) -> Iterator[Result]:
        """Do `Table.map_batches` with each batch's encoder."""
        return self.table.map_batches(self.bind_function(function), self.input_names)

    def cache_per_batch[Result](self, function: Callable[[BatchEncoderType], Result]) -> BatchFunction[Result]:
        """Do `Table.cache_per_batch` with each batch's encoder."""
        return self.table.cache_per_batch(self.bind_function(function), self.input_names)


@dataclass(frozen=True, slots=True, eq=False)
class FeatureMatrix:
    """The encoded training rows, in an order that their values determine.

    Attributes
    ----------
    values : ndarray of shape (n, feature_count)
        The features. A missing value is imputed with its feature's weighted mean.
    row_indices : ndarray of shape (n,)
        The index of each row in the table.
    weights : ndarray of shape (n,) or None
        Positive sample weights, or None if all are 1.
    incomplete_rows : ndarray
        The indices of the rows of `values` that have missing values.
    missing_mask : ndarray of shape (len(incomplete_rows), feature_count)
        Which values of those rows are missing.
    usable_count : int
        The number of table rows with a value and a positive weight. It exceeds n if the matrix is a sample.
    incomplete_count : int
        The number of usable rows with missing values. For a small table, only the rows of `values` are counted.
    missing_counts : ndarray of shape (feature_count,)
        The number of those rows in which each feature is missing.
    """

    values: NDArray[np.floating]
    row_indices: IntArray
    weights: FloatArray | None
    incomplete_rows: IntArray
    missing_mask: NDArray[np.bool_]
    usable_count: int
    incomplete_count: int
    missing_counts: IntArray

    @classmethod
    def from_features(
        cls, values: NDArray[np.floating], row_indices: IntArray, weights: FloatArray | None, usable_count: int
    ) -> Self:
        """Create a matrix from `values` with NaN for missing values, which are imputed in place."""
        if weights is not None and (weights == 1).all():
            weights = None
        incomplete_rows = np.flatnonzero(np.isnan(values).any(axis=1))
        missing_mask = np.isnan(values[incomplete_rows])
        for feature_index in np.flatnonzero(missing_mask.any(axis=0)):
            _impute_mean(values[:, feature_index], incomplete_rows[missing_mask[:, feature_index]], weights)
        return cls(
            values=values,
            row_indices=row_indices,
            weights=weights,
            incomplete_rows=incomplete_rows,
            missing_mask=missing_mask,
            usable_count=usable_count,
            incomplete_count=len(incomplete_rows),
            missing_counts=np.count_nonzero(missing_mask, axis=0),
        )


def _call_with_encoder[BatchEncoderType, Result](
    function: Callable[[BatchEncoderType], Result], create_encoder: Callable[[Batch], BatchEncoderType], batch: Batch
) -> Result:
    return function(create_encoder(batch))


def _impute_mean(feature: NDArray[np.floating], missing_rows: IntArray, weights: FloatArray | None) -> None:
    """Set the `missing_rows` of `feature` to the weighted mean of the others, or to 0 if there are none."""
    observed_weights = np.ones(len(feature)) if weights is None else weights.copy()
    observed_weights[missing_rows] = 0
    feature[missing_rows] = 0
    if observed_weights.any():
        feature[missing_rows] = np.average(feature, weights=observed_weights)
