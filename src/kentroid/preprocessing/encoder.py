"""The fitted parameters that map columns to features, and the transform that applies them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, override

import numpy as np
from numpy.typing import NDArray

from kentroid.core.types import FloatArray, IntArray
from kentroid.preprocessing.feature_matrix import BatchEncoder, Encoder
from kentroid.table.batch import Batch
from kentroid.table.categories import MISSING_CODE
from kentroid.table.table import Table

OTHER_LEVEL = "(other)"
MAX_SCALED_VALUE = 1e100  # Its square must be representable in float64.
_ROUNDING_OFFSET = 3.0 * 2**21  # Adding and subtracting it rounds to a multiple of about 1e-9.


@dataclass(frozen=True, slots=True)
class NumericFeature:
    """The feature `(x - center) / scale`, where x is the column or, with a `log_unit`, its `apply_signed_log`.

    Beyond `low` and `high`, the excess is compressed to its inverse hyperbolic sine.
    """

    name: str
    kind: Literal["number", "boolean", "date"] = "number"  # See `Column.cast_to_float`.
    log_unit: float | None = None
    center: float = 0.0
    scale: float = 1.0
    low: float | None = None
    high: float | None = None

    def scale_values(self, values: FloatArray) -> FloatArray:
        """Return the feature before its tails are compressed."""
        if self.log_unit:
            values = apply_signed_log(values, self.log_unit)
        return (values - self.center) / self.scale


@dataclass(frozen=True, slots=True)
class CategoricalFeature:
    """A one-hot encoding: one feature for each of `levels`, which is `weight` in rows of that level and otherwise 0.

    If `pooled`, one more feature represents all other values. Otherwise, they are treated as missing.
    """

    name: str
    levels: tuple[str, ...]
    pooled: bool
    weight: float

    @property
    def all_levels(self) -> tuple[str, ...]:
        return (*self.levels, OTHER_LEVEL) if self.pooled else self.levels


@dataclass(frozen=True, eq=False)
class PreprocessorState:
    """The fitted preprocessing, as plain data that a saved model contains.

    Attributes
    ----------
    scale : str
        The value of the option `scale`.
    input_names : tuple of str
        The input columns in table order, for display.
    numeric_features, categorical_features : tuple
        The features, numeric ones first. Their order does not depend on the order of the table's columns.
    missing_values : dict
        The values that mean missing, by column.
    """

    scale: str
    input_names: tuple[str, ...]
    numeric_features: tuple[NumericFeature, ...]
    categorical_features: tuple[CategoricalFeature, ...]
    missing_values: dict[str, list[str]]

    @cached_property
    def feature_indices(self) -> dict[str, range]:
        """The indices of each input column's features."""
        indices = {feature.name: range(index, index + 1) for index, feature in enumerate(self.numeric_features)}
        start = len(indices)
        for feature in self.categorical_features:
            indices[feature.name] = range(start, start + len(feature.all_levels))
            start += len(feature.all_levels)
        return indices

    @cached_property
    def feature_names(self) -> list[str]:
        one_hot_names = [
            f"{feature.name}={level}" for feature in self.categorical_features for level in feature.all_levels
        ]
        return [feature.name for feature in self.numeric_features] + one_hot_names

    @property
    def feature_count(self) -> int:
        return len(self.feature_names)


def apply_signed_log(values: FloatArray, unit: float | FloatArray) -> FloatArray:
    """Return `sign(values) * log(1 + abs(values) / unit)`."""
    return np.copysign(np.log1p(np.abs(values) / unit), values)


class TabularBatchEncoder(BatchEncoder):
    """Applies `state` to one batch. The features of `masked_columns` are missing in every row.

    Attributes
    ----------
    category_codes : dict
        For each categorical feature, the result of `CategoryCodes.recode` with its levels.
    """

    def __init__(self, state: PreprocessorState, batch: Batch, masked_columns: Sequence[str] = ()) -> None:
        super().__init__(batch, feature_count=state.feature_count, is_scaled=state.scale != "none")
        self.state = state
        self.category_codes = {feature.name: _encode_levels(batch, feature) for feature in state.categorical_features}
        self._masked_indices = [index for name in masked_columns for index in state.feature_indices[name]]

        features = state.numeric_features
        self._read_block = batch.create_block_reader([feature.name for feature in features])
        self._log_indices = [index for index, feature in enumerate(features) if feature.log_unit]
        self._log_units = _to_column_vector([feature.log_unit for feature in features if feature.log_unit])
        self._centers = _to_column_vector([feature.center for feature in features])
        self._scales = _to_column_vector([feature.scale for feature in features])
        self._lows = _to_column_vector([-np.inf if feature.low is None else feature.low for feature in features])
        self._highs = _to_column_vector([np.inf if feature.high is None else feature.high for feature in features])
        self._has_tails = bool(np.isfinite(self._lows).any() or np.isfinite(self._highs).any())

    @override
    def scale_rows(self, rows: slice) -> FloatArray:
        block = np.empty((self.feature_count, rows.stop - rows.start))
        numeric_block = block[: len(self.state.numeric_features)]
        if len(numeric_block):
            numeric_block[:] = self._read_block(rows)
        if self.is_scaled:
            self._scale_in_place(numeric_block)
        for feature in self.state.categorical_features:
            codes = self.category_codes[feature.name][rows]
            indices = self.state.feature_indices[feature.name]
            one_hot_block = block[indices.start : indices.stop]
            np.multiply(codes == np.arange(len(indices), dtype=np.int8)[:, None], feature.weight, out=one_hot_block)
            # The code `len(indices)` occurs only for other values that are not pooled.
            one_hot_block[:, (codes == MISSING_CODE) | (codes == len(indices))] = np.nan
        block[self._masked_indices] = np.nan
        return block

    @override
    def compress_tails(self, block: FloatArray) -> FloatArray:
        if self._has_tails:
            numeric_block = block[: len(self.state.numeric_features)]
            flat_indices = np.flatnonzero((numeric_block < self._lows) | (numeric_block > self._highs))
            feature_indices = flat_indices // block.shape[1]
            values = numeric_block.flat[flat_indices]
            bounds = np.clip(values, self._lows[feature_indices, 0], self._highs[feature_indices, 0])
            numeric_block.flat[flat_indices] = bounds + np.arcsinh(values - bounds)
        return block

    def _scale_in_place(self, block: FloatArray) -> None:
        with np.errstate(over="ignore"):
            block[self._log_indices] = apply_signed_log(block[self._log_indices], self._log_units)
            block -= self._centers
            block /= self._scales
        # A change of unit alters the last digits, which would otherwise break ties differently.
        block += _ROUNDING_OFFSET
        block -= _ROUNDING_OFFSET
        np.clip(block, -MAX_SCALED_VALUE, MAX_SCALED_VALUE, out=block)


class TabularEncoder(Encoder[TabularBatchEncoder]):
    """Applies `state` to a table, after checking the kinds of its numeric inputs."""

    def __init__(self, state: PreprocessorState, table: Table, masked_columns: Sequence[str] = ()) -> None:
        for feature in state.numeric_features:
            _check_column_kind(table, feature)
        super().__init__(
            table,
            partial(TabularBatchEncoder, state, masked_columns=masked_columns),
            feature_count=state.feature_count,
            input_names=state.input_names,
            has_categories=bool(state.categorical_features),
        )
        self.state = state

    def count_levels(self) -> dict[str, IntArray]:
        """For each categorical feature, count the rows that are missing, that have each level, and all others."""
        if not self.has_categories:
            return {}
        batch_counts = list(self.map_batches(_count_batch_levels))
        return {name: np.sum([counts[name] for counts in batch_counts], axis=0) for name in batch_counts[0]}


def _to_column_vector(values: Sequence[float]) -> FloatArray:
    return np.array(values, np.float64)[:, None]


def _check_column_kind(table: Table, feature: NumericFeature) -> None:
    kind = table.get_column(feature.name).kind
    if feature.kind == "date":
        if kind not in ("date", "empty"):
            raise table.create_kind_error(feature.name, "dates")
    elif kind in ("text", "date", "vector"):
        raise table.create_kind_error(feature.name, "numbers")


def _encode_levels(batch: Batch, feature: CategoricalFeature) -> NDArray[np.int8]:
    codes = batch.get_categories(feature.name).recode(feature.levels)
    if "NA" in feature.levels and (cells := batch.read_string_cells(feature.name)) is not None:
        # In a table of few rows, type inference may have masked "NA" although it is a level of this feature.
        codes[(cells == "NA").fill_null(False).to_numpy()] = feature.levels.index("NA")
    return codes


def _count_batch_levels(encoder: TabularBatchEncoder) -> dict[str, IntArray]:
    return {
        feature.name: np.bincount(
            encoder.category_codes[feature.name] - MISSING_CODE, minlength=len(feature.levels) + 2
        )
        for feature in encoder.state.categorical_features
    }
