"""The estimators with memmaps, and with Dask collections on worker processes."""

import gc
import os
import pickle
import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs

from kentroid import InputError, KMeans, MiniBatchKMeans
from kentroid.backends import dispatch
from kentroid.core.settings import FitSettings
from kentroid.engine.fit import fit_centers

da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

X = make_blobs(60_000, 4, centers=6, cluster_std=3, random_state=0)[0]
WEIGHTS = np.r_[np.zeros(20_001), np.random.default_rng(0).random(39_999)]
UNEVEN_CHUNKS = ((20_000, 0, 1, 15_000, 24_999), (3, 1))
INITIAL_CENTERS = np.vstack([X[:5], X[:1] + 1e3])  # The last cluster is initially empty.


@pytest.fixture(scope="module")
def shared_client():
    with distributed.Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, set_as_default=False
    ) as client:
        yield client


@pytest.fixture
def client(shared_client):
    shared_client.wait_for_workers(2)
    with shared_client.as_current():
        yield shared_client


def assert_fit_matches_in_memory(data, partitioned_weights=WEIGHTS, **parameters):
    """Check that fitting `data`, a partitioned copy of X with WEIGHTS, matches the in-memory fit. Return the model."""
    expected = KMeans(6, init=INITIAL_CENTERS, tol=0, **parameters).fit(X, sample_weight=WEIGHTS)
    model = KMeans(6, init=INITIAL_CENTERS, tol=0, **parameters).fit(data, sample_weight=partitioned_weights)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.labels_, expected.labels_)
    assert model.n_iter_ == expected.n_iter_
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-12)
    assert_array_equal(model.predict(data), expected.labels_)
    assert_allclose(model.transform(data), expected.transform(X))
    return model


def test_memmap_larger_than_memory_is_fitted_out_of_core(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "_PARTITION_VALUES", 50_000)
    monkeypatch.setattr("kentroid.runtime.memory.get_available_memory", lambda: 3_000_000)
    np.save(tmp_path / "X.npy", np.asfortranarray(X))
    memmap = np.load(tmp_path / "X.npy", "r+")
    assert_fit_matches_in_memory(memmap)
    memmap[59_000, 2] = np.nan
    with pytest.raises(InputError, match=r"from row 50,004: .* NaN, first at row 8,996, column 2"):
        KMeans(2).fit(memmap)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_fit_with_uneven_chunks_matches_in_memory_fit(client, metric):
    model = assert_fit_matches_in_memory(da.from_array(X, UNEVEN_CHUNKS), metric=metric)
    assert isinstance(model.labels_, da.Array)


def test_dask_array_is_fitted_without_a_client():
    assert_fit_matches_in_memory(da.from_array(X, UNEVEN_CHUNKS), da.from_array(WEIGHTS, 7000))


def test_dask_dataframe_with_unknown_partition_lengths(client):
    feature_names = list("abcd")
    frame = pd.DataFrame(np.vstack([X, np.full((30_000, 4), 1e6)]), columns=feature_names).assign(weight=1.0)
    frame.loc[: len(X) - 1, "weight"] = WEIGHTS
    filtered = dd.from_pandas(frame, 7).query("a < 1e6")
    model = assert_fit_matches_in_memory(filtered[feature_names], filtered["weight"])
    assert_fit_matches_in_memory(filtered[feature_names])
    assert model.feature_names_in_.tolist() == feature_names
    with pytest.raises(ValueError, match="same order"):
        model.predict(filtered[feature_names[::-1]])
    with pytest.raises(InputError, match="column 'name' has dtype"):
        KMeans(2).fit(filtered.assign(name="x"))


@pytest.mark.parametrize("model", [KMeans(6), KMeans(6, metric="mahalanobis"), MiniBatchKMeans(6)], ids=repr)
def test_default_distributed_fit_is_deterministic_and_as_good_as_in_memory(client, model):
    data = np.vstack([X, X[:3] + 5000])
    dask_array = da.from_array(data, (9000, 4))
    model.set_params(random_state=0)
    first_centers = model.fit(dask_array).cluster_centers_
    assert_array_equal(model.fit(dask_array).cluster_centers_, first_centers)
    distributed_inertia = model.inertia_
    assert distributed_inertia <= 1.03 * model.fit(data).inertia_


def test_auto_n_clusters_works_on_a_dask_array(client):
    data = make_blobs(60_000, 4, centers=5, random_state=0)[0]
    assert KMeans("auto", random_state=0).fit(da.from_array(data, (9000, 4))).n_clusters_ == 5


def test_killed_worker_does_not_change_the_result(client):
    def kill_worker(state):
        if (state.phase, state.iteration) == ("update", 3):
            process_ids = client.run(os.getpid)
            worker_address = next(address for address, keys in client.has_what().items() if keys)
            os.kill(process_ids[worker_address], 9)

    with dispatch.open_dataset(da.from_array(X, UNEVEN_CHUNKS)) as dataset:
        result = fit_centers(dataset, FitSettings(6, INITIAL_CENTERS, tol=0), callback=kill_worker)
    assert result.iteration_count > 3
    assert_array_equal(result.centers, KMeans(6, init=INITIAL_CENTERS, tol=0).fit(X).cluster_centers_)


def test_worker_memory_is_constant_during_the_fit_and_released_after_it(client):
    def get_worker_bytes():
        return sum(client.run(lambda dask_worker: dask_worker.state.nbytes).values())

    gc.collect()
    byte_counts = []
    settings = FitSettings(6, INITIAL_CENTERS, tol=0, max_iter=12)
    with dispatch.open_dataset(da.from_array(X, (5000, 4))) as dataset:
        fit_centers(dataset, settings, callback=lambda state: byte_counts.append(get_worker_bytes()))
    assert X.nbytes <= byte_counts[-1] < 1.1 * X.nbytes
    assert max(byte_counts[8:]) < 1.1 * X.nbytes
    deadline = time.monotonic() + 20
    while get_worker_bytes() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert get_worker_bytes() == 0


def test_invalid_dask_input_raises_descriptive_error(client):
    invalid_data = X.copy()
    invalid_data[50_000, 1] = np.inf
    with pytest.raises(InputError, match=r"partition 4: .* infinity, first at row 14,999, column 1"):
        KMeans(2).fit(da.from_array(invalid_data, UNEVEN_CHUNKS))
    with pytest.raises(InputError, match="partitions are empty"):
        KMeans(2).fit(da.from_array(X[:0]))
    with pytest.raises(InputError, match="one weight for each of the 60,000 rows"):
        KMeans(2).fit(da.from_array(X), sample_weight=WEIGHTS[1:])
    with pytest.raises(InputError, match="`size_min` and `size_max`"):
        KMeans(2, size_min=5).fit(da.from_array(X))


def test_pickle_does_not_contain_the_training_data(client):
    model = KMeans(6, random_state=0).fit(da.from_array(X, (9000, 4)))
    content = pickle.dumps(model)
    assert len(content) < 5000
    assert_array_equal(pickle.loads(content).predict(X), model.labels_)
