"""`KMeans` on device arrays and with `device="cuda"` matches the CPU back end."""

import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support import naive

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch

from kentroid import KMeans
from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.backends.gpu import matrix, open_gpu_dataset
from kentroid.backends.gpu.dataset import GpuDataset
from kentroid.backends.gpu.device import select_device
from kentroid.core.errors import InputError
from kentroid.engine.initialization import init_kmeans_plus_plus
from kentroid.runtime import memory

X, TRUE_LABELS = naive.make_blobs([[10, 40], [50, -20], [-30, 5]], rows_per_cluster=40, std=6)
INITIAL_CENTERS = X[[0, 40, 80]]


class FakeCupyArray:
    """The part of `cupy.ndarray` that the back end uses."""

    __module__ = "cupy"
    __cuda_array_interface__ = None

    def __init__(self, tensor):
        self.shape = tuple(tensor.shape)
        self.ndim = tensor.ndim
        self.__dlpack__ = tensor.__dlpack__
        self.__dlpack_device__ = tensor.__dlpack_device__


@pytest.fixture
def to_device(monkeypatch):
    """A function that creates a tensor that is dispatched to the GPU back end, in the interpreter too."""
    if select_device().type == "cpu":
        monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    return lambda values: torch.as_tensor(values).to(select_device())


def run_without_interpreter(code, **environment_overrides):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment | environment_overrides, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("metric", "dtype"),
    [("euclidean", "float16"), ("cosine", "float32"), ("haversine", "float64"), ("mahalanobis", "float32")],
)
def test_tensor_input_matches_the_cpu(to_device, metric, dtype):
    rows = X.astype(dtype)
    rows[7] = 0
    weights = np.arange(len(X)) % 3 * 0.7
    tensor = to_device(rows.T.copy()).T.requires_grad_()
    expected = KMeans(3, init=INITIAL_CENTERS, metric=metric, random_state=0).fit(rows, sample_weight=weights)
    actual = KMeans(3, init=to_device(INITIAL_CENTERS), metric=metric, random_state=0)
    actual.fit(tensor, sample_weight=to_device(weights))
    assert actual.labels_.device == tensor.device
    assert_array_equal(actual.labels_.cpu(), expected.labels_)
    assert actual.cluster_centers_.dtype == expected.cluster_centers_.dtype
    assert_allclose(actual.cluster_centers_, expected.cluster_centers_, rtol=1e-6)
    assert actual.inertia_ == pytest.approx(expected.inertia_, rel=1e-5)
    assert_array_equal(actual.predict(tensor).cpu(), expected.labels_)
    assert_allclose(actual.transform(tensor).cpu(), expected.transform(rows), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"init": "random-partition", "n_init": 1, "search": "none"}])
def test_fit_of_host_data_is_bitwise_identical_to_the_cpu(options):
    expected = KMeans(3, random_state=0, **options).fit(X)
    actual = KMeans(3, random_state=0, device="cuda", **options).fit(X)
    assert isinstance(actual.labels_, np.ndarray)
    assert_array_equal(actual.labels_, expected.labels_)
    assert_array_equal(actual.cluster_centers_, expected.cluster_centers_)


def test_kmeans_plus_plus_runs_on_the_device_and_matches_the_cpu(monkeypatch):
    monkeypatch.setattr(matrix.DeviceMatrix, "copy_to_host", None)
    rows = X.astype(np.float32) * 1e25
    weights = np.arange(len(X)) % 3 * 1.0
    actual = init_kmeans_plus_plus(open_gpu_dataset(rows, weights), 4, np.random.default_rng(0))
    expected = init_kmeans_plus_plus(CpuDataset(rows, weights), 4, np.random.default_rng(0))
    assert_array_equal(actual, expected)


def test_local_search_copies_only_a_sample_and_finds_a_rare_cluster(monkeypatch):
    rows, true_labels = naive.make_blobs([[0, 0], [30, 0]], rows_per_cluster=13_000)
    rows[:3] += 3000
    true_labels[:3] = 2
    open_on_host = GpuDataset.open_on_host
    copied_row_counts = []

    def record_row_count(dataset):
        copied_row_counts.append(dataset.row_count)
        return open_on_host(dataset)

    monkeypatch.setattr(GpuDataset, "open_on_host", record_row_count)
    assert naive.is_same_partition(KMeans(3, random_state=0, device="cuda").fit(rows).labels_, true_labels)
    assert 0 < max(copied_row_counts) < 2100


def test_tensor_is_converted_in_batches_if_a_copy_exceeds_device_memory(to_device, monkeypatch):
    monkeypatch.setattr(matrix, "get_available_device_memory", lambda _: 0)
    monkeypatch.setattr(matrix, "MAX_BATCH_ROWS", 64)
    rows = X.astype(np.int16)
    model = KMeans(3, init=INITIAL_CENTERS, metric="cosine")
    assert_array_equal(model.fit(to_device(rows)).labels_.cpu(), model.fit(rows).labels_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_memmap_is_streamed_if_it_exceeds_host_and_device_memory(monkeypatch, tmp_path, metric):
    monkeypatch.setattr(matrix, "get_available_device_memory", lambda _: 0)
    monkeypatch.setattr(matrix, "MAX_BATCH_ROWS", 48)
    np.save(tmp_path / "rows.npy", np.vstack([X, [0, 0]]).astype(np.float16))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    expected = KMeans(3, init=INITIAL_CENTERS, metric=metric).fit(rows)
    expected_distances = expected.transform(rows)
    monkeypatch.setattr(memory, "get_available_memory", lambda: 0)
    actual = KMeans(3, init=INITIAL_CENTERS, metric=metric, device="cuda").fit(rows)
    assert_array_equal(actual.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(actual.labels_, expected.labels_)
    assert_allclose(actual.transform(rows), expected_distances)


def test_cupy_input_returns_cupy_labels(to_device, monkeypatch):
    if select_device().type == "cpu":
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=FakeCupyArray, from_dlpack=FakeCupyArray))
    cupy = pytest.importorskip("cupy")
    labels = KMeans(3, init=INITIAL_CENTERS).fit(X).predict(cupy.from_dlpack(to_device(X)))
    assert type(labels) is cupy.ndarray
    assert_array_equal(torch.from_dlpack(labels).cpu(), TRUE_LABELS)


def test_unpickled_model_predicts_without_importing_torch(to_device, tmp_path):
    model = KMeans(3, init=INITIAL_CENTERS, device="cuda").fit(to_device(X))
    pickle_path = tmp_path / "model.pickle"
    pickle_path.write_bytes(pickle.dumps((model, X)))
    process = run_without_interpreter(
        f"import pickle, sys; model, X = pickle.load(open({str(pickle_path)!r}, 'rb'));"
        "assert (model.predict(X) == model.labels_).all() and 'torch' not in sys.modules"
    )
    assert process.returncode == 0, process.stderr


def test_missing_gpu_raises_input_error():
    code = "from kentroid.backends.gpu import open_gpu_dataset; open_gpu_dataset([[1.0]])"
    assert "InputError: No GPU is available" in run_without_interpreter(code, CUDA_VISIBLE_DEVICES="").stderr


def test_missing_extra_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(InputError, match=r"pip install .*\[gpu\]"):
        KMeans(3, device="cuda").fit(X)


def test_out_of_memory_error_is_converted_to_input_error(monkeypatch):
    def raise_out_of_memory(*_args, **_kwargs):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has 1 GiB free. Also")

    monkeypatch.setattr(torch.Tensor, "new_zeros", raise_out_of_memory)
    with pytest.raises(InputError, match=r"insufficient memory \(.*2\.00 GiB\. GPU 0 has 1 GiB free\)\. Free GPU"):
        KMeans(3, device="cuda").fit(X)


@pytest.mark.parametrize(
    ("rows", "weights", "options", "message"),
    [
        (np.where(np.arange(240).reshape(-1, 2) == 15, np.nan, X), None, {}, "NaN, first at row 7, column 1"),
        (np.where(X[9, 0] == X, np.inf, X), None, {"metric": "cosine"}, "infinity, first at row 9, column 0"),
        (X * 1e200, None, {}, "range of float64"),
        (X * 1j, None, {}, "real numbers"),
        (X * 3, None, {"metric": "haversine"}, "Latitudes must be between"),
        (X, -np.ones(len(X)), {}, "not negative"),
        (X, np.zeros(len(X)), {}, "All weights are zero"),
        (X, np.ones(3), {}, "one weight for each"),
    ],
)
def test_invalid_input_raises_input_error(to_device, rows, weights, options, message):
    with pytest.raises(InputError, match=message):
        KMeans(3, **options).fit(to_device(rows), sample_weight=None if weights is None else to_device(weights))


def test_sparse_input_is_rejected():
    with pytest.raises(InputError, match="requires dense input"):
        KMeans(3, device="cuda").fit(sp.csr_array(X))
