import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from kentroid.text.lsa import compute_truncated_svd


@pytest.mark.parametrize(("shape", "rank"), [((300, 200), 5), ((5, 40), 5), ((40, 3), 3)])
def test_truncated_svd_matches_exact_svd(shape, rank):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1])) + rng.normal(size=shape) / 10
    components, singular_values = compute_truncated_svd(csr_array(matrix.astype(np.float32)), 5)
    expected = np.linalg.svd(matrix)
    assert_allclose(singular_values, expected.S[:rank], rtol=1e-4)
    assert_allclose(np.abs(expected.Vh[:rank] @ components), np.eye(rank), atol=1e-3)
