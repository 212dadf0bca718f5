"""The input checks and errors that all back ends share."""

from typing import Any, Protocol

import numpy as np

from kentroid.core.errors import InputError
from kentroid.core.types import FloatArray

# The range of coordinate differences whose squares keep full precision in float64.
MIN_EXTENT = 1e-130
MAX_EXTENT = 1e150


class SupportsFindNonFinite(Protocol):
    def find_first_non_finite(self) -> tuple[int, int, float] | None:
        """Return the row index, column index and value of the first NaN or infinity, if there is one."""


def is_half_precision(X: Any) -> bool:
    """Return whether `X` is a float16 or bfloat16 array or tensor. NumPy gets bfloat16 from `ml_dtypes`."""
    dtype = getattr(X, "dtype", None)
    return getattr(dtype, "itemsize", None) == 2 and str(dtype).endswith("float16")


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise InputError(
            f"The data must be two-dimensional with at least one row and one column, but has shape {tuple(shape)}."
        )


def validate_weights(weights: Any, row_count: int) -> FloatArray:
    """Return `weights` as a contiguous float64 array of finite, non-negative values. A scalar is broadcast."""
    weights = np.asarray(weights)
    if weights.dtype.kind == "c":
        raise InputError(f"Weights must be real numbers, but have dtype {weights.dtype}.")
    weights = np.require(np.full(row_count, weights) if weights.ndim == 0 else weights, np.float64, ("C", "A", "W"))
    check_weights_shape(weights.shape, row_count)
    if not 0 <= weights.min() <= weights.max() < np.inf:
        row = int(np.argmin(np.isfinite(weights) & (weights >= 0)))
        raise InputError(f"Weights must be finite and not negative, but row {row:,} has weight {weights[row]}.")
    return weights


def check_weights_shape(shape: tuple[int, ...], row_count: int) -> None:
    if shape != (row_count,):
        raise InputError(
            f"There must be one weight for each of the {row_count:,} rows, but the weights have shape {shape}."
        )


def create_dtype_error(dtype: object) -> InputError:
    return InputError(f"The data must be real numbers, but has dtype {dtype}.")


def create_zero_weights_error() -> InputError:
    return InputError("All weights are zero. At least one row must have a positive weight.")


def create_range_error(matrix: SupportsFindNonFinite | None = None, centers: np.ndarray | None = None) -> InputError:
    """Return the error for a distance or sum that is not finite, with its cause.

    The kernels detect non-finite results at no cost, so the input is searched only after such a failure.
    """
    if matrix is not None and (location := matrix.find_first_non_finite()):
        row, column, value = location
        description = "NaN" if np.isnan(value) else "infinity"
        return InputError(
            f"The data contains {description}, first at row {row:,}, column {column:,} (counted from 0). "
            "Remove or impute such values."
        )
    if centers is not None and not np.isfinite(centers).all():
        return InputError("The centers contain NaN or infinity.")
    return InputError(
        "Squared distances or weighted sums exceed the range of float64. Rescale the data, centers or weights so that "
        f"differences are between {MIN_EXTENT:g} and {MAX_EXTENT:g}."
    )
