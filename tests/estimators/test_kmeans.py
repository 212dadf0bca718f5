import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import naive

from kentroid import KMeans

TRUE_CENTERS = np.array([[0.0, 0.0], [10.0, 0.0], [0.0, 10.0]])
X, TRUE_LABELS = naive.make_blobs(TRUE_CENTERS)
INPUT_CONVERTERS = {
    "list": np.ndarray.tolist,
    "float32": lambda X: X.astype("f4"),
    "float16": lambda X: X.astype("f2"),
    "uint8": lambda X: (X * 10 + 50).astype("u1"),
    "int64": lambda X: (X * 1e12).astype("i8"),
    "big-endian": lambda X: X.astype(">f8"),
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "coo": sp.coo_array,
    "float32 at 1e20": lambda X: (X * 1e20).astype("f4"),
    "float64 at 1e-100": lambda X: X * 1e-100,
    "float64 at 1e100": lambda X: X * 1e100,
}


def append_row_with(value):
    return np.vstack([X, [[0, value]]])


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@parametrize_with_checks([KMeans()])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_has_all_public_attributes_and_parameters_of_scikit_learn():
    model = KMeans(3).fit(X)
    reference = cluster.KMeans(3).fit(X)
    assert {name for name in dir(reference) if not name.startswith("_")} <= set(dir(model))
    assert cluster.KMeans().get_params().items() <= KMeans().get_params().items()
    assert model.labels_.dtype == reference.labels_.dtype


@pytest.mark.parametrize("library", [pd, pl])
def test_supports_dataframes_pipelines_and_set_output(library):
    frame = library.DataFrame({"a": X[:, 0], "b": X[:, 1]})
    model = KMeans(3, random_state=0).set_output(transform=library.__name__).fit(frame)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert list(model.transform(frame).columns) == ["kmeans0", "kmeans1", "kmeans2"]
    assert list(model.fit_transform(frame).columns) == ["kmeans0", "kmeans1", "kmeans2"]
    with pytest.raises(ValueError, match="order"):
        model.predict(frame[["b", "a"]])
    assert not hasattr(model.fit(X), "feature_names_in_")
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    grid_search = GridSearchCV(pipeline, {"kmeans__n_clusters": [1, 3]}, cv=2)
    assert grid_search.fit(frame).best_params_ == {"kmeans__n_clusters": 3}


def test_pickle_keeps_the_fit_and_clone_discards_it():
    model = KMeans(3, search="none", random_state=1).fit(X)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.labels_)
    with pytest.raises(NotFittedError):
        clone(model).predict(X)


def test_inference_uses_modified_cluster_centers():
    model = KMeans(3, random_state=0).fit(X)
    model.predict(X)
    model.cluster_centers_[0] = 5
    assert_array_equal(model.predict(X), naive.assign_labels(X, model.cluster_centers_))
    centers = TRUE_CENTERS[:2]
    model.cluster_centers_ = np.asfortranarray(centers, np.float32)
    assert_array_equal(model.predict(X), naive.assign_labels(X, centers))
    assert model.score(X) == pytest.approx(-naive.compute_inertia(X, centers))
    assert_allclose(model.transform(X) ** 2, naive.compute_squared_distances(X, centers))
    model.cluster_centers_[1, 1] = np.nan
    for method in (model.predict, model.transform):
        with pytest.raises(ValueError, match="centers contain NaN"):
            method(X)


@pytest.mark.parametrize("input_type", INPUT_CONVERTERS)
def test_groups_are_recovered_for_any_dtype_layout_and_magnitude(input_type):
    data = INPUT_CONVERTERS[input_type](X)
    model = KMeans(3, random_state=0).fit(data)
    assert naive.is_same_partition(model.labels_, TRUE_LABELS)
    assert model.cluster_centers_.dtype == (np.float32 if input_type.startswith("float32") else np.float64)
    assert_array_equal(model.predict(data), model.labels_)
    assert model.inertia_ == pytest.approx(naive.compute_inertia(data, model.cluster_centers_), rel=1e-9, abs=0)


def test_duplicate_sparse_entries_are_summed_without_modifying_the_input():
    half_values = np.tile(X[:, ::-1] / 2, 2).ravel()
    column_indices = np.tile([1, 0, 1, 0], len(X))
    matrix = sp.csr_array((half_values.copy(), column_indices, np.arange(len(X) + 1) * 4), shape=X.shape)
    expected_inertia = KMeans(3, init=TRUE_CENTERS).fit(X).inertia_
    assert KMeans(3, init=TRUE_CENTERS).fit(matrix).inertia_ == pytest.approx(expected_inertia)
    assert_array_equal(matrix.data, half_values)


@pytest.mark.parametrize("search", ["none", "thorough"])
def test_arguments_are_neither_modified_nor_aliased(search):
    originals = (X, np.linspace(1, 2, len(X)), TRUE_CENTERS)
    data, weights, initial_centers = (array.copy() for array in originals)
    model = KMeans(3, init=initial_centers, search=search, copy_x=False).fit(data, sample_weight=weights)
    for argument, original in zip((data, weights, initial_centers), originals, strict=True):
        assert_array_equal(argument, original)
        assert not np.shares_memory(argument, model.cluster_centers_)


def test_callable_init_receives_the_same_random_state_as_in_scikit_learn():
    random_values = []

    def initialize_centers(data, n_clusters, random_state):
        random_values.append(random_state.randint(10**9))
        return data[:n_clusters]

    KMeans(3, init=initialize_centers, random_state=0).fit(X)
    cluster.KMeans(3, init=initialize_centers, random_state=0).fit(X)
    assert random_values[:10] == random_values[10:]


def test_verbose_prints_non_increasing_inertia(capsys):
    KMeans(3, init=X[:3], verbose=1).fit(X)
    iteration_lines = capsys.readouterr().out.splitlines()[1:-1]
    inertias = [float(line.split()[-1].removesuffix(".")) for line in iteration_lines]
    assert inertias[0] == pytest.approx(naive.compute_inertia(X, X[:3]))
    assert inertias == sorted(inertias, reverse=True)


def test_empty_cluster_warning_is_attributed_to_the_caller():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)") as records:
        KMeans(3, random_state=0).fit(np.repeat(X[:2], 5, axis=0))
    assert records[0].filename == __file__


@pytest.mark.parametrize(
    ("parameters", "data", "weights", "message"),
    [
        *(
            ({"init": init}, append_row_with(np.nan), None, "NaN, first at row 180, column 1")
            for init in ("k-means++", "random", "random-partition", "random-location", TRUE_CENTERS)
        ),
        ({}, sp.csr_array(append_row_with(np.inf)), None, "infinity, first at row 180, column 1"),
        ({}, append_row_with(np.nan)[:, 1:], None, "NaN"),
        ({}, np.tile(append_row_with(np.nan), (600, 1)), None, "NaN"),
        ({}, sp.csr_array((np.ones(3), [0, 1, 7], [0, 1, 2, 3]), (3, 2)), None, "outside its 2 columns"),
        ({}, X * 1e170, None, "range of float64"),
        ({}, X * 1e-170, None, "range of float64"),
        ({}, X[:2], None, "3 clusters need at least as many rows, but there are 2"),
        ({}, X[:, 0], None, "2D array"),
        ({}, X, -np.ones(180), "row 0 has weight -1"),
        ({}, X, np.zeros(180), "All weights are zero"),
        ({}, X, np.ones(7), "each of the 180 rows"),
        ({"init": TRUE_CENTERS[:2]}, X, None, "number of clusters"),
        ({"init": np.eye(3)}, X, None, "number of features"),
        ({"init": TRUE_CENTERS * np.nan}, X, None, "centers contain NaN"),
        ({"init": "best"}, X, None, "`init` must be one of"),
        ({"n_clusters": 2.5}, X, None, "`n_clusters` must be an integer"),
        ({"n_clusters": "auto", "init": TRUE_CENTERS}, X, None, "fixes the number of clusters"),
        ({"max_iter": 0}, X, None, "max_iter"),
        ({"tol": -1}, X, None, "tol"),
        ({"search": "hard"}, X, None, "`search` must be one of"),
        ({"random_state": -1}, X, None, "`random_state`"),
        ({"metric": "mahalanobis"}, sp.csr_array(X), None, "dense rows"),
    ],
)
def test_invalid_input_raises_descriptive_error(parameters, data, weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**{"n_clusters": 3} | parameters).fit(data, sample_weight=weights)


def test_auto_n_clusters_selects_the_number_of_groups():
    model = KMeans("auto", random_state=0).fit(X)
    assert (model.n_clusters, model.n_clusters_) == ("auto", 3)
    assert naive.is_same_partition(model.labels_, TRUE_LABELS)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_mahalanobis_metric_recovers_elongated_groups(dtype):
    spherical_data, true_labels = naive.make_blobs([[0, 0], [9, 5]], rows_per_cluster=300, std=1)
    data = (spherical_data * [3, 1] - np.outer(true_labels, [20, 0])).astype(dtype)

    def count_errors(labels):
        return min((labels != true_labels).sum(), (labels == true_labels).sum())

    euclidean_model = KMeans(2, random_state=0).fit(data)
    model = KMeans(2, metric="mahalanobis", random_state=0).fit(data)
    assert count_errors(model.labels_) < count_errors(euclidean_model.labels_) / 3
    assert_allclose(model.cluster_centers_, naive.compute_means(data, model.labels_), atol=0.05)
    assert_array_equal(model.predict(data), model.labels_)
    assert model.score(data) == pytest.approx(-model.inertia_)
    assert not hasattr(model.set_params(metric="euclidean").fit(data), "whitening_")


def test_failed_refit_leaves_the_model_unchanged():
    model = KMeans(3, metric="mahalanobis", random_state=0).fit(X)
    expected_distances = model.transform(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(append_row_with(np.nan))
    assert_array_equal(model.transform(X), expected_distances)


def test_cluster_indices_are_independent_of_seed_and_dtype():
    data = np.repeat(np.eye(6), 20, axis=0) + np.random.default_rng(0).normal(size=(120, 6)) / 50
    models = [KMeans(6, random_state=seed).fit(data.astype(dtype)) for seed in range(3) for dtype in ("f4", "f8")]
    assert len({tuple(model.labels_) for model in models}) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine", "mahalanobis"])
def test_size_constraints_apply_to_labels_but_not_to_predict(metric):
    data = np.random.default_rng(0).lognormal(size=(300, 2))
    model = KMeans(5, size_min=55, size_max=65, metric=metric, random_state=0).fit(data)
    cluster_sizes = np.bincount(model.labels_)
    assert 55 <= cluster_sizes.min() <= cluster_sizes.max() <= 65
    assert model.inertia_ > -model.score(data)
    assert len(model.predict(data[:3])) == 3
    assert KMeans("auto", size_max=20, random_state=0).fit(data).n_clusters_ == 15
