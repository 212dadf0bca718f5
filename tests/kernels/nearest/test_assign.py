"""Every filter gives the labels of exact arithmetic on adversarial inputs.

`simd/test_cpu_features.py` runs this file again for other instruction sets.
"""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import naive

from kentroid.backends.cpu import assignment
from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.kernels.nearest.float_filter import FLOAT32_FILTER, FLOAT64_FILTER
from kentroid.kernels.nearest.quantized_filter import INT8_FILTER, INT16_FILTER
from kentroid.kernels.simd import cpu_features

# The keys are test IDs. They omit "float32", so that `-k float32` selects by the dtype of the rows alone.
FILTER_DTYPES = {"f32-filter": FLOAT32_FILTER, "f64-filter": FLOAT64_FILTER}
if cpu_features.HAS_AVX2:
    FILTER_DTYPES["i16-filter"] = INT16_FILTER
    FILTER_DTYPES["i8-filter"] = INT8_FILTER

DISTRIBUTIONS = {
    "uniform": lambda rng, shape: rng.random(shape),
    "exact ties": lambda rng, shape: rng.integers(-2, 3, shape) * 1.0,
    "near ties": lambda rng, shape: rng.integers(0, 3, shape) / 10,
    "large offset": lambda rng, shape: rng.normal(size=shape) / 100 + 1e4,
    "clusters": lambda rng, shape: (
        rng.normal(size=(20, shape[1]))[rng.integers(20, size=shape[0])] * 3 + rng.normal(size=shape)
    ),
    "distant clusters": lambda rng, shape: rng.integers(2, size=(shape[0], 1)) * 1e5 + rng.normal(size=shape),
    "mixed scales": lambda rng, shape: rng.normal(size=shape) * np.logspace(-8, 8, shape[1]),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "scale 1e-30": lambda rng, shape: rng.normal(size=shape) * 1e-30,
    "scale 1e30": lambda rng, shape: rng.normal(size=shape) * 1e30,
}


@pytest.fixture(params=FILTER_DTYPES)
def _force_filter(request, monkeypatch):
    """Use one filter, regardless of the shape of the data and of the number of refinements."""
    monkeypatch.setattr(assignment, "select_filter_dtypes", lambda *_, **__: [FILTER_DTYPES[request.param]])


def assert_labels_stay_exact(X, k, rng):
    """Check each of nine Lloyd iterations, which include a relocation, a tiny perturbation and a reset."""
    points = naive.to_dense(X)
    initial_centers = points[rng.choice(len(points), k)]
    centers = initial_centers
    with CpuDataset(X) as dataset:
        assert_array_equal(dataset.assign_labels(centers), naive.assign_labels(X, centers))
        for iteration in range(9):
            statistics = dataset.compute_cluster_statistics(centers)
            expected_labels = naive.assign_labels(X, centers)
            assert_array_equal(dataset.assign_labels(centers), expected_labels)
            assert_array_equal(statistics.counts, np.bincount(expected_labels, minlength=k))
            is_nonempty = statistics.counts > 0
            expected_means = naive.compute_means(X, expected_labels)
            assert_allclose(statistics.means[is_nonempty], expected_means, rtol=2e-7, atol=1e-13 * np.abs(points).max())
            centers = np.where(is_nonempty[:, None], statistics.means, centers)
            if iteration == 4:
                centers[0] = points[-1]
            elif iteration == 5:
                centers *= 1 + 1e-7 * rng.normal(size=centers.shape)
            elif iteration == 7:
                centers = initial_centers


@pytest.mark.usefixtures("_force_filter")
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dense_labels_are_exact(distribution, dtype):
    rng = np.random.default_rng(0)
    for row_count, feature_count, k in [(1, 4, 1), (7, 5, 3), (300, 6, 17), (257, 19, 9), (200, 131, 70)]:
        X = DISTRIBUTIONS[distribution](rng, (row_count, feature_count)).astype(dtype)
        assert_labels_stay_exact(X, k, rng)


@pytest.mark.usefixtures("_force_filter")
def test_labels_are_exact_with_group_bounds():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(40, 200))[rng.integers(40, size=3000)] + rng.normal(size=(3000, 200))
    assert_labels_stay_exact(X, 100, rng)


@pytest.mark.usefixtures("_force_filter")
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_labels_are_exact_when_only_some_centers_move(distribution):
    rng = np.random.default_rng(6)
    X = DISTRIBUTIONS[distribution](rng, (300, 160))
    centers = (X[:70] + X[70:140]) / 2
    with CpuDataset(X) as dataset:
        dataset.compute_cluster_statistics(centers)
        for moved_count in (1, 17, 3, 48, 60, 2):
            moved_centers = rng.choice(70, moved_count, replace=False)
            centers[moved_centers] = (X[rng.choice(300, moved_count)] + centers[rng.choice(70, moved_count)]) / 2
            centers[moved_centers[0]] = centers[rng.integers(70)]  # A duplicate center ties for a whole cluster.
            assert_array_equal(dataset.assign_labels(centers), naive.assign_labels(X, centers))


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("feature_count", [1, 2, 3])
def test_low_dimensional_labels_are_exact(distribution, feature_count):
    rng = np.random.default_rng(2)
    X = DISTRIBUTIONS[distribution](rng, (400, feature_count))
    assert_labels_stay_exact(X, 150 if distribution == "uniform" else 20, rng)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_sparse_labels_are_exact(distribution):
    rng = np.random.default_rng(3)
    for row_count, feature_count, k, density in [(5, 3, 2, 1), (200, 40, 35, 0.1), (150, 6, 7, 1)]:
        shape = (row_count, feature_count)
        X = DISTRIBUTIONS[distribution](rng, shape) * (rng.random(shape) < density)
        assert_labels_stay_exact(sp.csr_array(X), k, rng)


@pytest.mark.usefixtures("_force_filter")
def test_label_of_extreme_outlier_is_exact():
    # Even in double-double, the distances from these rows to the two centers are equal.
    X = np.zeros((40, 8))
    X[:2, 0] = [1e37, -1e37]
    centers = np.zeros((2, 8))
    centers[:, 0] = [-1, 1]
    assert CpuDataset(X).assign_labels(centers)[:2].tolist() == [1, 0]


@pytest.mark.usefixtures("_force_filter")
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_value_raises_with_its_position(value):
    X = np.random.default_rng(4).random((100, 21))
    X[77, 20] = value
    with pytest.raises(ValueError, match="row 77, column 20"):
        CpuDataset(X).assign_labels(X[:5].copy())


@pytest.mark.parametrize(("row_count", "expected_filter"), [(2500, FLOAT32_FILTER), (9000, FLOAT64_FILTER)])
def test_coarse_filter_falls_back_to_finer_filter(row_count, expected_filter):
    X = DISTRIBUTIONS["distant clusters"](np.random.default_rng(5), (row_count, 64))
    centers = X[:64].copy()
    with CpuDataset(X) as dataset:
        dataset.compute_cluster_statistics(centers)
        assert dataset._assignment.distance_filter.packed_centers.filter_dtype is expected_filter
        assert_array_equal(dataset.assign_labels(centers), naive.assign_labels(X, centers))
