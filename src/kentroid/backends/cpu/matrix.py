"""Validated matrices in host memory, in the two formats that the kernels accept."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kentroid.backends.cpu.thread_pool import ThreadPool
from kentroid.backends.validation import check_shape, create_dtype_error, is_half_precision, validate_weights
from kentroid.core.errors import InputError
from kentroid.core.geometry import Geometry, normalize_rows
from kentroid.core.types import FloatArray, IntArray, Precision
from kentroid.kernels import compensated, reductions
from kentroid.kernels.row_formats import Array, CsrMatrix
from kentroid.kernels.simd.layout import round_up

# The kernels take an empty array in place of None, so that each is compiled for one signature.
_NO_NORMS = np.empty((0, 2))
_NO_WEIGHTS = np.empty(0)


class DenseMatrix:
    """A C-contiguous float32 or float64 array, with its row weights.

    Attributes
    ----------
    array : ndarray of shape (n, d)
    kernel_rows : ndarray of shape (n, d)
        The read-only view of `array` that the kernels take.
    kernel_weights : ndarray of shape (n,) or (0,)
        Empty if all weights are one.
    precision : type
        The dtype of results, which can be wider than that of `array`.
    dtypes : tuple
        The dtypes that select a kernel's compiled specialization.
    """

    is_sparse = False

    def __init__(self, array: Array, kernel_weights: FloatArray, precision: Precision) -> None:
        self.array = array
        self.kernel_rows: Any = create_read_only_view(array)
        self.kernel_weights = kernel_weights
        self.precision = precision
        self.row_count, self.feature_count = array.shape
        self.value_count: int = array.size
        self.dtypes: tuple[Any, ...] = (array.dtype,)

    def get_dense_rows(self, indices: IntArray | slice) -> FloatArray:
        """Return rows as a dense float64 array."""
        return np.asarray(self.array[indices], dtype=np.float64)

    def take_rows(self, indices: IntArray) -> Array:
        """Return rows in this matrix's format and dtype."""
        return self.array.take(indices, axis=0)  # Several times faster than indexing when there are few features.

    def find_zero_rows(self) -> IntArray:
        candidates = np.flatnonzero(self.array[:, 0] == 0)
        return candidates[~np.any(self.array, axis=1)[candidates]] if len(candidates) else candidates

    def estimate_origin(self) -> FloatArray:
        """Return the median of a few rows, which is robust to outliers, padded to whole SIMD vectors."""
        sample = self._sample_evenly(min(255, 9 + self.row_count // 64))
        origin = np.zeros(round_up(self.feature_count))
        origin[: self.feature_count] = np.sort(sample.T)[:, len(sample) // 2]
        return origin

    def estimate_precise_origin(self) -> FloatArray:
        """Return the mean of a larger sample, clipped to the quartiles of a small one.

        The int8 filter's error grows with the centers' distance from the origin, which a noisy median can double.
        """
        sorted_columns = np.sort(self._sample_evenly(31).T)
        lower_quartile = sorted_columns[:, sorted_columns.shape[1] // 4]
        upper_quartile = sorted_columns[:, 3 * sorted_columns.shape[1] // 4]
        sample = self._sample_evenly(min(2048, self.row_count // 8 + 1))
        origin = np.zeros(round_up(self.feature_count))
        with np.errstate(all="ignore"):
            origin[: self.feature_count] = sample.mean(axis=0).clip(lower_quartile, upper_quartile)
        return origin

    def compute_center_norms(self, centers: FloatArray, thread_pool: ThreadPool) -> FloatArray:
        """Return an empty array: only the distance kernels for sparse rows need the centers' norms."""
        return _NO_NORMS

    def compute_bounding_box(self) -> tuple[Array, Array]:
        return self.array.min(axis=0), self.array.max(axis=0)

    def find_first_non_finite(self) -> tuple[int, int, float] | None:
        """Return the row index, column index and value of the first NaN or infinity, if there is one."""
        block_rows = 1 + 2**20 // self.feature_count
        for start in range(0, self.row_count, block_rows):
            locations = np.argwhere(~np.isfinite(self.array[start : start + block_rows]))
            if len(locations):
                row, column = locations[0]
                return start + row, column, self.array[start + row, column]
        return None

    def _sample_evenly(self, approximate_size: int) -> Array:
        return self.array[:: max(1, self.row_count // approximate_size)]


class SparseMatrix:
    """A float32 or float64 CSR matrix without duplicate entries. It has the interface of `DenseMatrix`."""

    is_sparse = True

    def __init__(self, array: Any, kernel_weights: FloatArray, precision: Precision) -> None:
        self.array = array
        self.kernel_rows: Any = CsrMatrix(
            data=create_read_only_view(array.data),
            indices=create_read_only_view(array.indices),
            indptr=create_read_only_view(array.indptr),
            shape=array.shape,
        )
        self.kernel_weights = kernel_weights
        self.precision = precision
        self.row_count, self.feature_count = array.shape
        self.value_count: int = int(array.nnz)
        self.dtypes: tuple[Any, ...] = (array.dtype, array.indices.dtype, array.indptr.dtype)

    def get_dense_rows(self, indices: IntArray | slice) -> FloatArray:
        return self.array[indices].astype(np.float64).toarray()

    def take_rows(self, indices: IntArray) -> Any:
        return self.array[indices]

    def find_zero_rows(self) -> IntArray:
        cumulative_nonzeros = np.r_[0, np.cumsum(self.array.data != 0)]  # A stored value may be zero.
        return np.flatnonzero(np.diff(cumulative_nonzeros[self.array.indptr]) == 0)

    def estimate_origin(self) -> FloatArray:
        """Return zeros, since any other origin would make the rows dense."""
        return np.zeros(round_up(self.feature_count))

    def estimate_precise_origin(self) -> FloatArray:
        return self.estimate_origin()

    def compute_center_norms(self, centers: FloatArray, thread_pool: ThreadPool) -> FloatArray:
        """Return the centers' squared norms as double-doubles. The padding repeats the last one."""
        k = len(centers)
        squared_norms = np.zeros((round_up(k), 2))
        task = partial(compensated.compute_squared_norms, centers, squared_norms)
        thread_pool.map_ranges(task, k, estimated_seconds=centers.size * 4e-10)
        squared_norms[k:] = squared_norms[k - 1]
        return squared_norms

    def compute_bounding_box(self) -> tuple[Array, Array]:
        return self.array.min(axis=0).toarray().ravel(), self.array.max(axis=0).toarray().ravel()

    def find_first_non_finite(self) -> tuple[int, int, float] | None:
        offsets = np.flatnonzero(~np.isfinite(self.array.data))
        if not len(offsets):
            return None
        row = int(np.searchsorted(self.array.indptr, offsets[0], "right")) - 1
        return row, self.array.indices[offsets[0]], self.array.data[offsets[0]]


Matrix = DenseMatrix | SparseMatrix


def create_matrix(X: Any, weights: Any, thread_pool: ThreadPool) -> Matrix:
    """Validate `X` and `weights`. They are copied only if the kernels do not accept their dtype or layout.

    `X` can be a `Matrix`, whose rows and precision are kept.
    """
    if isinstance(X, Matrix):
        return type(X)(X.array, _create_kernel_weights(weights, X.row_count), X.precision)
    if is_half_precision(X):  # NumPy cannot view a bfloat16 tensor, so it is widened in blocks.
        check_shape(X.shape)
        kernel_weights = _create_kernel_weights(weights, X.shape[0])
        return DenseMatrix(_copy_in_blocks(X, np.float32, thread_pool, _widen_block), kernel_weights, np.float64)
    is_sparse = hasattr(X, "tocsr")
    X = X.tocsr() if is_sparse else np.asarray(X)
    check_shape(X.shape)
    if X.dtype.kind not in "biuf":
        raise create_dtype_error(X.dtype)
    kernel_weights = _create_kernel_weights(weights, X.shape[0])
    precision: Precision = np.float32 if X.dtype.kind == "f" and X.dtype.itemsize == 4 else np.float64
    storage_dtype = np.float32 if X.dtype.itemsize <= 2 else precision  # float32 represents narrower types exactly.
    if not is_sparse:
        is_native = X.dtype == storage_dtype and X.flags.c_contiguous and X.flags.aligned
        array = X if is_native else _copy_in_blocks(X, storage_dtype, thread_pool, np.asarray)
        return DenseMatrix(array, kernel_weights, precision)

    if X.nnz and not 0 <= X.indices[: X.nnz].min() <= X.indices[: X.nnz].max() < X.shape[1]:
        raise InputError(f"The sparse matrix has column indices outside its {X.shape[1]:,} columns. Rebuild it.")
    matrix = SparseMatrix(X.astype(storage_dtype, copy=False), kernel_weights, precision)
    # Text vectorizers leave column indices unsorted, which is harmless. Only duplicates require a copy.
    if not X.has_canonical_format and reductions.has_duplicate_columns(matrix.kernel_rows, np.full(X.shape[1], -1)):
        canonical = matrix.array.copy()
        canonical.sum_duplicates()
        return SparseMatrix(canonical, kernel_weights, precision)
    return matrix


def create_embedded_matrix(X: Any, geometry: Geometry, thread_pool: ThreadPool) -> Matrix:
    """Validate `X`, and return its rows embedded by `geometry`, without weights."""
    if geometry.name == "cosine" and is_half_precision(X):
        # float32 keeps 13 more bits than the input has, and blocks avoid a second full copy.
        check_shape(X.shape)
        array = _copy_in_blocks(X, np.float32, thread_pool, lambda block: normalize_rows(_widen_block(block)))
        return DenseMatrix(array, _NO_WEIGHTS, np.float64)
    matrix = create_matrix(X, None, thread_pool)
    if geometry.name == "euclidean":
        return matrix
    return create_matrix(geometry.embed(matrix.array.astype(matrix.precision, copy=False)), None, thread_pool)


def stack_matrices(matrices: list[Any]) -> Any:
    """Concatenate the rows of arrays or CSR matrices. The result is CSR if the last of them is."""
    if not hasattr(matrices[-1], "tocsr"):
        return np.concatenate(matrices)
    from scipy.sparse import csr_array, vstack

    return vstack([csr_array(matrix) for matrix in matrices], format="csr")


def create_read_only_view(array: Array) -> Array:
    """With this view, a kernel is compiled once for writable and read-only input, and can modify neither."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _create_kernel_weights(weights: Any, row_count: int) -> FloatArray:
    return _NO_WEIGHTS if weights is None else validate_weights(weights, row_count)


def _widen_block(block: Any) -> Array:
    """Return a float16 or bfloat16 array or tensor as a float32 array."""
    return block.detach().float().numpy() if hasattr(block, "detach") else np.asarray(block, np.float32)


def _copy_in_blocks(X: Any, dtype: Precision, thread_pool: ThreadPool, convert: Callable[[Any], Array]) -> Array:
    """Return an aligned, C-contiguous array of `dtype` that holds `convert(block)` for each block of rows of `X`."""
    result = np.empty(X.shape, dtype)
    block_rows = 1 + 2**15 // X.shape[1]  # A block fits in the CPU cache.

    def copy_rows(start: int, stop: int) -> None:
        for block_start in range(start, stop, block_rows):
            block = slice(block_start, min(block_start + block_rows, stop))
            result[block] = convert(X[block])

    thread_pool.map_ranges(copy_rows, len(X), estimated_seconds=result.size * 1e-9)
    return result
