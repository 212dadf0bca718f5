"""`find_nearest_centers` against brute force."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

from kentroid import InputError, KMeans, MiniBatchKMeans
from kentroid.backends import dispatch
from kentroid.backends.cpu import thread_pool, top_n
from kentroid.kernels.nearest.quantized_filter import INT8_FILTER, INT16_FILTER
from kentroid.kernels.simd import cpu_features


def create_model(centers, **parameters):
    model = KMeans(len(centers), **parameters)
    model.cluster_centers_ = centers
    return model


def assert_matches_brute_force(X, centers, n_centers, convert=np.asarray):
    distances, labels = create_model(centers).find_nearest_centers(convert(X), n_centers)
    expected = cdist(X, centers)
    assert_array_equal(labels, expected.argsort(axis=1, kind="stable")[:, :n_centers])
    assert_allclose(distances, np.sort(expected)[:, :n_centers], rtol=1e-6)
    assert (np.diff(distances) >= 0).all()


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    feature_count = rng.choice([1, 2, 7, 33, 70, 200, 391])
    k = rng.choice([1, 2, 9, 17, 100, 700])
    shape = (k + rng.choice([1, 15, 17, 1100]), feature_count)
    values = (rng.integers(-2, 3, shape) if seed % 2 else rng.normal(size=shape)).astype("f4")
    assert_matches_brute_force(values[k:], values[:k], min(k, rng.choice([1, 2, 5, 30, 700])))


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
@pytest.mark.parametrize("scale", [2.0**-200, 1.0, 2.0**200])
def test_ties_and_duplicate_centers_go_to_lowest_index(convert, scale):
    X = np.random.default_rng(0).integers(-1, 2, (500, 5)) * scale
    assert_matches_brute_force(X, X[:90].copy(), 12, convert)


@pytest.mark.parametrize("feature_count", [3, 200])
def test_tight_distant_clusters_and_outliers_match_brute_force(feature_count):
    rng = np.random.default_rng(0)
    X = 1e8 * rng.normal(size=(3, feature_count))[rng.integers(3, size=2500)] + rng.normal(size=(2500, feature_count))
    X[-1] *= 100
    assert_matches_brute_force(X[300:], X[:300], 6)


@pytest.mark.skipif(not cpu_features.HAS_AVX2, reason="the integer filters require AVX2")
@pytest.mark.parametrize("filter_dtype", [INT8_FILTER, INT16_FILTER], ids=["int8", "int16"])
@pytest.mark.parametrize("feature_count", [16, 67, 1000])
def test_integer_filters_do_not_overflow(filter_dtype, feature_count, monkeypatch):
    monkeypatch.setattr(top_n, "select_filter_dtypes", lambda *_, **__: [filter_dtype])
    rng = np.random.default_rng(0)
    # Parallel vectors with equal magnitudes reach the limits of the quantization.
    densities = rng.choice([0.02, 0.1, 0.5, 1], (150, 1))
    values = rng.choice([-1, 1], (150, feature_count)) * (rng.random((150, feature_count)) < densities)
    values[:8] = np.arange(feature_count) < 2 ** np.arange(8)[:, None]
    X = np.stack([values, -values], axis=1).reshape(300, -1).astype("f4")
    assert_matches_brute_force(np.vstack([X, np.zeros((400, feature_count), "f4")]), X, 5)


def test_near_ties_are_ordered_exactly():
    rng = np.random.default_rng(0)
    centers = 1 + rng.integers(-3, 4, (30, 3)) * 2.0**-52
    X = np.vstack([rng.normal(size=(20, 3)), np.full((1, 3), 1e60)])
    labels = create_model(centers).find_nearest_centers(X, 7)[1]
    for row, row_labels in zip(X, labels, strict=True):
        exact = [sum((Fraction(a) - Fraction(b)) ** 2 for a, b in zip(row, center, strict=True)) for center in centers]
        assert row_labels.tolist() == sorted(range(30), key=exact.__getitem__)[:7]


@pytest.mark.parametrize(
    "model",
    [
        *(KMeans(9, metric=metric, random_state=0) for metric in ("euclidean", "cosine", "haversine", "mahalanobis")),
        MiniBatchKMeans(9, random_state=0),
    ],
    ids=repr,
)
def test_result_agrees_with_transform_and_predict(model):
    X = np.random.default_rng(0).uniform(-80, 80, (400, 2))
    X[3] = 0
    distances, labels = model.fit(X).find_nearest_centers(X, n_centers=4)
    assert_array_equal(labels, model.transform(X).argsort(axis=1, kind="stable")[:, :4])
    assert_allclose(distances, np.sort(model.transform(X))[:, :4])
    assert_array_equal(model.find_nearest_centers(X)[1][:, 0], model.predict(X))


def test_result_is_independent_of_storage_and_thread_count(tmp_path, monkeypatch):
    dask_array = pytest.importorskip("dask.array")
    X = np.random.default_rng(0).normal(size=(20_000, 6)).astype("f4")
    model = create_model(X[:300].copy())
    expected = model.find_nearest_centers(X, 3)
    np.save(tmp_path / "X.npy", X)
    monkeypatch.setattr(dispatch, "_PARTITION_VALUES", 20_000)
    monkeypatch.setattr(thread_pool, "get_thread_count", lambda: 3)
    for source in (X, np.load(tmp_path / "X.npy", mmap_mode="r"), dask_array.from_array(X, chunks=(7000, 4))):
        for values, expected_values in zip(model.find_nearest_centers(source, 3), expected, strict=True):
            assert_array_equal(np.asarray(values), expected_values, strict=True)


def test_tensor_input_gives_tensors_on_its_device(monkeypatch):
    torch = pytest.importorskip("torch")
    X = np.random.default_rng(0).normal(size=(3000, 6)).astype("f4")
    model = create_model(X[:50].copy())
    expected = model.find_nearest_centers(X, 3)
    tensor = torch.from_numpy(X).to("cuda" if torch.cuda.is_available() else "cpu")
    for module in ("estimators.base", "backends.top_n"):
        monkeypatch.setattr(f"kentroid.{module}.is_on_gpu", torch.is_tensor)
    monkeypatch.setattr(dispatch, "_PARTITION_VALUES", 5000)
    for values, expected_values in zip(model.find_nearest_centers(tensor, 3), expected, strict=True):
        assert values.device == tensor.device
        assert_array_equal(values.cpu().numpy(), expected_values, strict=True)


def test_no_distance_table_is_allocated():
    X = np.random.default_rng(0).normal(size=(20_000, 4)).astype("f4")
    model = create_model(X[:2000].copy())
    model.find_nearest_centers(X, 5)
    tracemalloc.start()
    model.find_nearest_centers(X, 5)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20_000 * 2000


def test_invalid_arguments_are_rejected():
    model = create_model(np.eye(3))
    for n_centers in (0, 4, 1.5):
        with pytest.raises(InputError, match="n_centers"):
            model.find_nearest_centers(np.eye(3), n_centers)
    with pytest.raises(InputError, match="NaN, first at row 1, column 2"):
        model.find_nearest_centers([[0, 0, 0], [0, 0, np.nan]], 2)
    with pytest.raises(NotFittedError):
        KMeans().find_nearest_centers(np.eye(3))
