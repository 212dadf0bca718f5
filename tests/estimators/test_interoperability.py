"""Export to scikit-learn, `kmeans_plusplus`, interrupted fits, half precision and columns of vectors."""

import tracemalloc
from importlib.metadata import version

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import cluster
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import kentroid
from kentroid import InputError, KMeans, MiniBatchKMeans, kmeans_plusplus
from kentroid.estimators.vector_column import convert_vector_column

LABELS = np.arange(200) % 4
VECTORS = (10 * np.eye(4, 6)[LABELS] + np.random.default_rng(0).normal(size=(200, 6))).astype("f4")
EXPORTED_METRICS = ["euclidean", "cosine", "mahalanobis"]


def test_version_is_that_of_the_distribution():
    assert kentroid.__version__ == version("kentroid")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("metric", EXPORTED_METRICS)
def test_exported_estimator_predicts_the_same(metric, dtype):
    X = pd.DataFrame(VECTORS.astype(dtype), columns=list("abcdef"))
    model = KMeans(7, metric=metric, random_state=0).fit(X)
    exported = model.to_sklearn()
    assert_array_equal(exported.predict(X), model.labels_)
    assert list(exported.feature_names_in_) == list("abcdef")


def test_exported_estimator_is_an_independent_sklearn_kmeans():
    model = MiniBatchKMeans(4, random_state=0).fit(VECTORS)
    exported = model.to_sklearn()
    assert type(exported) is cluster.KMeans
    assert vars(exported).keys() == vars(cluster.KMeans(4).fit(VECTORS)).keys()
    assert_allclose(exported.transform(VECTORS), model.transform(VECTORS), rtol=1e-4)
    assert len(exported.get_feature_names_out()) == 4
    assert not np.shares_memory(exported.cluster_centers_, model.cluster_centers_)


@pytest.mark.parametrize("metric", EXPORTED_METRICS)
def test_exported_estimator_loads_with_skops(metric):
    skops_io = pytest.importorskip("skops.io")
    model = KMeans(7, metric=metric, random_state=0).fit(VECTORS)
    assert_array_equal(skops_io.loads(skops_io.dumps(model.to_sklearn())).predict(VECTORS), model.labels_)


@pytest.mark.parametrize("metric", EXPORTED_METRICS)
def test_exported_estimator_converts_to_onnx(metric):
    skl2onnx = pytest.importorskip("skl2onnx")
    reference = pytest.importorskip("onnx.reference")
    model = KMeans(7, metric=metric, random_state=0).fit(VECTORS)
    evaluator = reference.ReferenceEvaluator(skl2onnx.to_onnx(model.to_sklearn(), VECTORS[:1]))
    assert_array_equal(evaluator.run(None, {"X": VECTORS})[0], model.labels_)


def test_export_rejects_haversine_and_unfitted_models():
    with pytest.raises(InputError, match="haversine"):
        KMeans(2, metric="haversine").fit(VECTORS[:, :2]).to_sklearn()
    with pytest.raises(NotFittedError):
        KMeans().to_sklearn()


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
@pytest.mark.parametrize("n_local_trials", [None, 1, 5])
def test_kmeans_plusplus_returns_weighted_rows_and_their_indices(convert, n_local_trials):
    X = np.tile(VECTORS + 1000 * np.eye(4, 6, dtype="f4")[LABELS], (2, 1))
    weights = np.arange(400) >= 200
    centers, indices = kmeans_plusplus(
        convert(X), 4, sample_weight=weights, n_local_trials=n_local_trials, random_state=0
    )
    assert_array_equal(centers, X[indices], strict=True)
    assert sorted(LABELS[indices - 200]) == [0, 1, 2, 3]
    assert weights[indices].all()


@pytest.mark.parametrize("n_local_trials", [None, 2])
def test_kmeans_plusplus_repeats_rows_only_after_all_distinct_ones(n_local_trials):
    centers, _ = kmeans_plusplus([[0], [0], [1], [1], [2]], 5, n_local_trials=n_local_trials, random_state=0)
    assert set(centers.ravel()) == {0, 1, 2}
    with pytest.raises(InputError, match="NaN"):
        kmeans_plusplus([[0], [np.nan]], 2, n_local_trials=n_local_trials)


@pytest.mark.parametrize("estimator_type", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("is_refit", [False, True])
def test_interrupted_fit_leaves_estimator_unfitted(estimator_type, is_refit):
    def interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    model = estimator_type(3).fit(VECTORS) if is_refit else estimator_type(3)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(init=interrupt).fit(VECTORS[:, :2])
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    with pytest.raises(NotFittedError):
        model.predict(VECTORS[:, :2])


def convert_to_half(X, kind):
    """Return `X` in half precision, and the same values in float32."""
    if kind == "torch.bfloat16":
        tensor = pytest.importorskip("torch").from_numpy(X).bfloat16()
        return tensor, tensor.float().numpy()
    array = X.astype(pytest.importorskip("ml_dtypes").bfloat16 if kind == "bfloat16" else kind)
    return array, array.astype("f4")


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["float16", "bfloat16", "torch.bfloat16"])
def test_half_precision_fit_matches_float32_without_float64_copy(kind, metric):
    rng = np.random.default_rng(0)
    X, widened = convert_to_half(
        rng.standard_normal((20_000, 256), "f4") + 9 * np.eye(4, 256, dtype="f4").repeat(5000, 0), kind
    )
    model = KMeans(4, init=widened[::5000], metric=metric)
    expected_labels = model.fit_predict(widened)
    tracemalloc.start()
    model.fit(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 3.25 * X.nbytes
    assert model.cluster_centers_.dtype == np.float64
    assert_array_equal(model.labels_, expected_labels)
    assert_array_equal(model.predict(X), expected_labels)


VECTOR_COLUMNS = {
    "pandas arrays": lambda rows: pd.Series(rows),
    "pandas frame": lambda rows: pd.DataFrame({"vector": rows}),
    "pandas Arrow": lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
    "Polars list": lambda rows: pl.Series(pa.array(rows)),
    "Polars frame": lambda rows: pl.DataFrame({"vector": pa.array(rows)}),
    "Arrow slice": lambda rows: pa.array([rows[0], *rows])[1:],
    "Arrow chunks": lambda rows: pa.chunked_array([pa.array(rows[:1]), pa.array(rows[1:])]),
    "Arrow table": lambda rows: pa.table({"vector": rows}),
}


@pytest.mark.parametrize("create_column", VECTOR_COLUMNS.values(), ids=VECTOR_COLUMNS)
def test_vector_column_equals_matrix(create_column):
    expected = KMeans(4, random_state=0).fit(VECTORS)
    column = create_column(list(VECTORS))
    assert_array_equal(KMeans(4, random_state=0).fit(column).cluster_centers_, expected.cluster_centers_, strict=True)
    assert_array_equal(expected.predict(column), expected.labels_)


@pytest.mark.parametrize("create_column", VECTOR_COLUMNS.values(), ids=VECTOR_COLUMNS)
@pytest.mark.parametrize(("cell", "message"), [(None, "no vector in row 2"), (VECTORS[0, :4], "row 2 has 4")])
def test_null_or_ragged_vector_is_rejected(create_column, cell, message):
    with pytest.raises(InputError, match=message):
        KMeans(2).fit(create_column([*VECTORS[:2], cell, VECTORS[3]]))


def test_contiguous_arrow_vectors_are_not_copied():
    array = pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 6)
    for column in (array, pl.Series(array), pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS)):
        assert np.shares_memory(convert_vector_column(column), VECTORS)


def test_single_numeric_column_stays_a_feature():
    for frame in (pd.DataFrame({"x": [0.0, 1, 9]}), pl.DataFrame({"x": [0.0, 1, 9]})):
        assert list(KMeans(2).fit(frame).feature_names_in_) == ["x"]
