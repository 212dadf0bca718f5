"""Latent semantic analysis (LSA): a truncated SVD of the TF-IDF matrix gives co-occurring terms similar vectors."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from kentroid.core.types import FloatArray
from kentroid.runtime.blas import limit_blas_threads
from kentroid.runtime.threads import parallel_map
from kentroid.text.vocabulary import SMALL_CORPUS_SIZE

type Float32Array = NDArray[np.float32]

_EXTRA_COMPONENT_COUNT = 20  # in addition to the number of clusters
_MAX_COMPONENT_COUNT = 256
_OVERSAMPLING_COUNT = 16
_POWER_ITERATION_COUNT = 4
_SAMPLE_ROW_COUNT = 32_768
_BLOCK_ROW_COUNT = 8192
_MAX_CONCURRENT_BLOCKS = 8  # Each block's product is as large as the basis, so this bounds the memory.
# Standard LSA uses the exponent 0. Leading components reflect topics and later ones wording, so they are weighted.
_SINGULAR_VALUE_EXPONENT = 0.75
# Standard LSA uses the exponent 1. A rare term lies mostly outside the subspace, so its vector is short although it is
# equally informative. The exponent reduces the differences between the norms.
_TERM_NORM_EXPONENT = 0.4
# The mean document vector does not discriminate. Subtracting only this fraction keeps every vector nonzero.
_CENTERING_FRACTION = 0.9
_INT8_MAX = 127


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class LsaProjection:
    """A vector for each term, quantized to int8 to keep saved models small."""

    directions: NDArray[np.int8]  # (term_count, component_count)
    scales: Float32Array  # (term_count,), the dequantization factors
    origin: Float32Array  # (component_count,), with a norm below 1

    @property
    def feature_count(self) -> int:
        return self.directions.shape[1]

    def transform(self, tfidf: csr_array) -> Float32Array:
        """Return a unit vector for each nonempty row and zeros for each empty row. Rows are independent."""
        term_vectors = self.directions * self.scales[:, None]
        vectors = np.empty((tfidf.shape[0], self.feature_count), np.float32)

        def transform_block(start: int) -> None:
            rows = tfidf[start : start + _BLOCK_ROW_COUNT]
            block = normalize_vectors(normalize_vectors(rows @ term_vectors) - self.origin)
            block[np.diff(rows.indptr) == 0] = 0
            vectors[start : start + _BLOCK_ROW_COUNT] = block

        parallel_map(transform_block, range(0, len(vectors), _BLOCK_ROW_COUNT), vectors.size)
        return vectors


def choose_component_count(n_clusters: int | None) -> int:
    """Return the LSA dimension for `n_clusters` topics. The minimum represents a small corpus without truncation."""
    return min(max((n_clusters or 0) + _EXTRA_COMPONENT_COUNT, SMALL_CORPUS_SIZE), _MAX_COMPONENT_COUNT)


@limit_blas_threads()
def fit_lsa(tfidf: csr_array, component_count: int) -> LsaProjection:
    """Fit the projection. `tfidf` has one row per distinct document, shuffled so that any prefix is a random sample."""
    components, singular_values = compute_truncated_svd(tfidf, component_count)
    term_vectors = components * (singular_values / singular_values[0]) ** _SINGULAR_VALUE_EXPONENT
    tiny = np.finfo(np.float32).tiny
    norms = np.maximum(np.linalg.norm(term_vectors, axis=1), tiny)
    max_magnitudes = np.maximum(np.abs(term_vectors).max(axis=1), tiny)
    uncentered = LsaProjection(
        directions=np.rint(term_vectors / max_magnitudes[:, None] * _INT8_MAX).astype(np.int8),
        scales=max_magnitudes / _INT8_MAX * norms ** (_TERM_NORM_EXPONENT - 1),
        origin=np.zeros_like(singular_values),
    )
    mean_vector = uncentered.transform(tfidf[:_BLOCK_ROW_COUNT]).mean(axis=0, dtype=np.float64)
    return replace(uncentered, origin=(_CENTERING_FRACTION * mean_vector).astype(np.float32))


def compute_truncated_svd(matrix: csr_array, component_count: int) -> tuple[Float32Array, Float32Array]:
    """Return the leading right singular vectors (as columns) and singular values.

    This is randomized subspace iteration (Halko, Martinsson and Tropp, 2011). The power iterations use a sample of the
    rows. The final product uses all rows, so that every term gets a vector.
    """
    blocks = [matrix[start : start + _BLOCK_ROW_COUNT] for start in range(0, matrix.shape[0], _BLOCK_ROW_COUNT)]
    sample_blocks = blocks[: _SAMPLE_ROW_COUNT // _BLOCK_ROW_COUNT]
    basis_size = min(component_count + _OVERSAMPLING_COUNT, *matrix.shape)
    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], basis_size), np.float32)
    for _ in range(_POWER_ITERATION_COUNT):
        basis = _orthonormalize_columns(_multiply_by_gram_matrix(sample_blocks, basis))
    product = _multiply_by_gram_matrix(blocks, basis)
    eigenvalues, eigenvectors = _compute_leading_eigenpairs(basis.T.astype(np.float64) @ product, component_count, 1e-5)
    return product @ (eigenvectors / eigenvalues).astype(np.float32), np.sqrt(eigenvalues).astype(np.float32)


def normalize_vectors(rows: Float32Array) -> Float32Array:
    """Scale each nonzero row to unit norm, in place."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    rows /= np.where(norms > 0, norms, 1)[:, None]
    return rows


def _multiply_by_gram_matrix(blocks: list[csr_array], basis: Float32Array) -> Float32Array:
    """Return `A.T @ A @ basis`, where `A` is the vertical concatenation of `blocks`."""
    total = np.zeros_like(basis)
    for start in range(0, len(blocks), _MAX_CONCURRENT_BLOCKS):
        block_group = blocks[start : start + _MAX_CONCURRENT_BLOCKS]
        operation_count = sum(block.nnz for block in block_group) * basis.shape[1]
        for product in parallel_map(lambda block: block.T @ (block @ basis), block_group, operation_count):
            total += product
    return total


def _orthonormalize_columns(matrix: Float32Array) -> Float32Array:
    columns = matrix.astype(np.float64)
    eigenvalues, eigenvectors = _compute_leading_eigenpairs(columns.T @ columns, matrix.shape[1], 1e-12)
    return (columns @ (eigenvectors / np.sqrt(eigenvalues))).astype(np.float32)


def _compute_leading_eigenpairs(
    symmetric_matrix: FloatArray, max_count: int, relative_tolerance: float
) -> tuple[FloatArray, FloatArray]:
    """Return the largest eigenvalues and their eigenvectors, in descending order.

    Eigenvalues up to `relative_tolerance` times the largest are rounding error, and are omitted.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(symmetric_matrix)
    indices = np.flatnonzero(eigenvalues > relative_tolerance * eigenvalues[-1])[::-1][:max_count]
    return eigenvalues[indices], eigenvectors[:, indices]
