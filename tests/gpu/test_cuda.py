"""Behavior that Triton's interpreter cannot test: CuPy, streams, concurrent programs, and large inputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch

from kentroid import KMeans
from kentroid.backends.gpu import matrix
from kentroid.core.errors import InputError

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")

CLUSTER_COUNT = 100
DELAY_CYCLES = 500_000_000  # About 0.3 s, so that a consumer that ignores the stream order reads stale memory.


def generate_rows(row_count=100_000, column_count=64, dtype=np.float32):
    """Return overlapping groups, in which many rows are almost equidistant from two centers."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(150, column_count)) * 0.5
    return (means[rng.integers(len(means), size=row_count)] + rng.normal(size=(row_count, column_count))).astype(dtype)


def create_model(X, cluster_count=CLUSTER_COUNT, **options):
    return KMeans(cluster_count, init=X[:cluster_count].astype(float), max_iter=8, tol=0, **options)


def assert_same_fit(actual, expected):
    assert_array_equal(actual.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(torch.from_dlpack(actual.labels_).cpu(), torch.from_dlpack(expected.labels_).cpu())
    assert actual.inertia_ == pytest.approx(expected.inertia_, rel=1e-6)


def force_batched_transfers(monkeypatch):
    monkeypatch.setattr(matrix, "get_available_device_memory", lambda _: 0)
    monkeypatch.setattr(matrix, "MAX_BATCH_ROWS", 16_000)


def require_free_memory(byte_count):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < byte_count:
        pytest.skip(f"requires {byte_count:,} bytes of free GPU memory")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("column_count", "cluster_count"), [(3, 7), (16, 32), (64, 100), (128, 1100), (300, 200)])
def test_fit_matches_the_cpu(column_count, cluster_count, dtype):
    X = generate_rows(column_count=column_count, dtype=dtype)
    actual = create_model(X, cluster_count).fit(torch.from_numpy(X).cuda())
    assert_same_fit(actual, create_model(X, cluster_count).fit(X))


@pytest.mark.parametrize("layout", ["C", "F", "reversed", "unaligned"])
def test_cupy_input_matches_the_cpu(cupy, layout):
    X = generate_rows()
    weights = np.arange(len(X)) % 4 * 0.5
    if layout == "reversed":
        device_rows = cupy.asarray(X[::-1])[::-1]
    elif layout == "unaligned":
        device_rows = cupy.asarray(np.insert(X, 0, 0))[1:].reshape(X.shape)
    else:
        device_rows = cupy.asarray(X, order=layout)
    expected = create_model(X).fit(X, sample_weight=weights)
    actual = create_model(X).set_params(init=device_rows[:CLUSTER_COUNT])
    actual.fit(device_rows, sample_weight=cupy.asarray(weights))
    assert isinstance(actual.labels_, cupy.ndarray)
    assert_same_fit(actual, expected)
    assert_allclose(actual.transform(device_rows[:1000]).get(), expected.transform(X[:1000]), rtol=1e-4)


def test_fit_waits_for_the_current_torch_stream():
    X = generate_rows()
    source = torch.from_numpy(X).cuda()
    expected = create_model(X).fit(source)
    device_rows = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        assert_same_fit(create_model(X).fit(device_rows.copy_(source)), expected)


def test_fit_waits_for_the_current_cupy_stream(cupy):
    X = generate_rows()
    source = cupy.asarray(X)
    expected = create_model(X).fit(source)
    device_rows = cupy.zeros_like(source)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(DELAY_CYCLES)
        device_rows[...] = source
        actual = create_model(X).fit(device_rows)
        assert_array_equal(actual.predict(device_rows).get(), expected.labels_.get())
    assert_same_fit(actual, expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("use_default_stream", [True, False])
def test_batched_host_input_matches_the_cpu(monkeypatch, metric, use_default_stream):
    force_batched_transfers(monkeypatch)
    X = generate_rows()
    with torch.cuda.stream(None if use_default_stream else torch.cuda.Stream()):
        actual = create_model(X, metric=metric, device="cuda").fit(X)
    assert_same_fit(actual, create_model(X, metric=metric).fit(X))


def test_a_transfer_does_not_overwrite_a_batch_in_use(monkeypatch):
    force_batched_transfers(monkeypatch)
    X = generate_rows()
    device_matrix = matrix.DeviceMatrix(X, None, np.float32, torch.device("cuda", 0), torch.from_numpy)
    copies = []
    for _, batch in device_matrix.iterate_batches():
        torch.cuda._sleep(DELAY_CYCLES // 10)
        copies.append(batch.clone())
    assert_array_equal(torch.cat(copies).cpu(), X)


@pytest.mark.parametrize("is_batched", [False, True])
def test_the_same_seed_gives_a_bitwise_identical_fit(monkeypatch, is_batched):
    if is_batched:
        force_batched_transfers(monkeypatch)
    X = generate_rows(300_000)
    weights = np.random.default_rng(1).random(len(X))
    first, second = (KMeans(CLUSTER_COUNT, random_state=0, device="cuda").fit(X, None, weights) for _ in range(2))
    assert_same_fit(first, second)
    assert (first.inertia_, first.n_iter_) == (second.inertia_, second.n_iter_)


@pytest.mark.parametrize(("row_count", "column_count"), [(2**24 + 1000, 128), (2**28 + 1000, 8), (2_800_000, 768)])
def test_fit_with_more_than_2_to_the_31_cells(row_count, column_count):
    require_free_memory(20 * 2**30)
    X = torch.empty((row_count, column_count), dtype=torch.float16, device="cuda")
    X.uniform_(-1, 1, generator=torch.Generator("cuda").manual_seed(0))
    X[-500:] += 1000  # A cluster beyond offset 2^31, distant enough to dominate the inertia.
    model = KMeans(4, random_state=0, max_iter=3).fit(X)
    last_label = int(model.labels_[-1])
    assert int((model.labels_ == last_label).sum()) == 500
    assert_allclose(model.cluster_centers_[last_label], X[-500:].double().mean(0).cpu(), rtol=1e-12)
    assert_array_equal(model.labels_[-5000:].cpu(), model.predict(X[-5000:].cpu().numpy()))


def test_transform_with_more_than_2_to_the_31_distances():
    require_free_memory(12 * 2**30)
    X = generate_rows(2**21 + 1000, 3)
    model = create_model(X, 1024).fit(X[:5000])
    assert_allclose(model.transform(torch.from_numpy(X).cuda())[-2000:].cpu(), model.transform(X[-2000:]), rtol=1e-4)


def test_an_allocation_failure_raises_input_error():
    X = generate_rows(10_000, 3)
    model = create_model(X, 10_000).fit(X)
    with pytest.raises(InputError, match="insufficient memory"):
        model.transform(torch.zeros((50_000_000, 3), device="cuda"))  # The output would take 2 TB.
