"""Labels on the device match exact arithmetic, on worst-case inputs for the filters."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import naive

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch

from kentroid.backends.gpu import assignment, open_gpu_dataset
from kentroid.backends.gpu.device import select_device
from kentroid.kernels.gpu import packing
from kentroid.kernels.gpu.distances import compute_squared_distances
from kentroid.kernels.gpu.launch import IS_INTERPRETED


class FilterCall(NamedTuple):
    active_count: int
    ambiguous_count: int


def to_device(X, dtype=torch.float64):
    return torch.as_tensor(X).to(select_device(), dtype)


def assert_exact_labels(X, centers, dtype=torch.float64):
    X = to_device(X, dtype)
    expected_labels = naive.assign_labels(X.double().cpu().numpy(), centers)
    assert_array_equal(open_gpu_dataset(X).assign_labels(centers).cpu(), expected_labels)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["default_filter", "tensor_core_filter"], autouse=True)
def _select_filter(request, monkeypatch):
    if request.param == "tensor_core_filter":
        monkeypatch.setattr(packing, "LOW_DIM_MAX_FEATURES", 0)


@pytest.fixture
def filter_calls(monkeypatch):
    """A `FilterCall` for each call of `filter_rows`."""
    filter_rows = assignment.filter_rows
    calls = []

    def record_call(X, row_indices, *args):
        ambiguous_rows, thresholds = filter_rows(X, row_indices, *args)
        active_count = len(X if row_indices is None else row_indices)
        calls.append(FilterCall(active_count=active_count, ambiguous_count=len(ambiguous_rows)))
        return ambiguous_rows, thresholds

    monkeypatch.setattr(assignment, "filter_rows", record_call)
    return calls


@pytest.mark.parametrize(
    ("feature_count", "cluster_count", "dtype"),
    [
        (1, 1, torch.float16),
        (8, 16, torch.bfloat16),
        (17, 65, torch.float32),
        (128, 130, torch.float64),
        (129, 3, torch.float16),
        (200, 140, torch.bfloat16),
    ],
)
def test_labels_are_exact_for_any_shape_and_dtype(rng, feature_count, cluster_count, dtype):
    assert_exact_labels(rng.normal(size=(257, feature_count)), rng.normal(size=(cluster_count, feature_count)), dtype)


@pytest.mark.parametrize(("feature_count", "cluster_count"), [(2, 70), (130, 9)])
def test_ties_are_broken_by_the_lowest_index(rng, feature_count, cluster_count):
    X = rng.integers(-2, 3, (200, feature_count))
    centers = rng.integers(-2, 3, (cluster_count, feature_count)).astype(float)
    assert_exact_labels(X, centers, torch.float16)


def test_near_ties_are_resolved_beyond_float64_precision(rng):
    # Permutations of one center are equidistant from the diagonal, although their rounded distances differ.
    centers = rng.permuted(np.tile(rng.normal(size=7), (6, 1)), axis=1)
    X = np.repeat(rng.normal(size=(60, 1)), 7, axis=1)
    X[20:, 0] = np.nextafter(X[20:, 0], rng.choice([-9, 9], 40))
    X[50:] = rng.normal(size=(10, 7)) * 1e-100
    assert_exact_labels(X, centers)


def test_candidates_in_different_word_tiles_are_compared(rng):
    centers = rng.normal(size=(2100, 2))
    centers[2090] = centers[5] + 1e-9
    assert_exact_labels(centers[5] + rng.normal(size=(30, 2)) * 1e-9, centers)


@pytest.mark.parametrize(
    ("offset", "scale", "dtype"),
    [
        (1e9, 1, torch.float64),
        (0, 1e-120, torch.float64),
        (0, 1e140, torch.float64),
        (0, 1e-39, torch.float32),
        (0, 5e37, torch.float32),
    ],
)
def test_filter_is_effective_at_any_offset_and_scale(rng, filter_calls, offset, scale, dtype):
    assert_exact_labels(offset + scale * rng.normal(size=(300, 5)), offset + scale * rng.normal(size=(9, 5)), dtype)
    assert filter_calls[0].ambiguous_count < 30


def test_values_outside_the_float16_range_make_only_their_own_rows_ambiguous(rng, filter_calls):
    X = rng.normal(size=(600, 4))
    centers = rng.normal(size=(9, 4))
    X[:8] *= 10.0 ** np.array([1.5, 1.7, 1.9, 2.1, 3, 9, 30, 100])[:, None]
    centers[:4] = X[[1, 2, 5, 7]] * 1.01
    assert_exact_labels(X, centers)
    assert 1 <= filter_calls[0].ambiguous_count < 30


@pytest.mark.parametrize("feature_count", [3, 200])
def test_labels_are_exact_under_worst_case_tensor_core_error(rng, monkeypatch, filter_calls, feature_count):
    if IS_INTERPRETED:
        from triton.runtime.interpreter import TensorHandle, interpreter_builder

        def compute_dot_with_max_error(left_handle, right_handle, accumulator, *_):
            left = left_handle.data.astype(float)
            right = right_handle.data.astype(float)
            for operand in (left, right):
                assert ((abs(operand) >= 2.0**-14) | (operand == 0)).all()
                assert np.isfinite(operand).all()
            max_error = 1.25 * left.shape[1] * 2.0**-23 * (abs(left) @ abs(right) + abs(accumulator.data))
            result = left @ right + accumulator.data + max_error * rng.choice([-1, 1], max_error.shape)
            return TensorHandle(result.astype(np.float32), accumulator.dtype.scalar)

        monkeypatch.setattr(interpreter_builder, "create_dot", compute_dot_with_max_error)
    # Pairs of close centers far from the origin, and rows at log-uniform distances from the midpoint of a pair.
    centers = np.repeat(rng.normal(size=(4, feature_count)), 2, axis=0)
    centers += rng.normal(size=(8, feature_count)) * np.repeat([1, 0.3, 0.1, 0.01], 2)[:, None]
    pair_starts = 2 * rng.integers(4, size=1500)
    fractions = 0.5 + rng.choice([-1, 1], 1500) * 10 ** rng.uniform(-7, -0.3, 1500)
    X = centers[pair_starts] + fractions[:, None] * (centers[pair_starts + 1] - centers[pair_starts])
    assert_exact_labels(X, centers)
    assert 0 < filter_calls[0].ambiguous_count < 1500


def test_row_offsets_do_not_overflow_32_bits():
    # In the interpreter, the operating system maps only the pages that are accessed.
    X = torch.empty((2**24 + 1, 128), dtype=torch.float16, device=select_device())
    X[-1] = 3
    row_indices = to_device([2**24], torch.int32)
    labels = torch.zeros_like(row_indices)
    assert compute_squared_distances(X, row_indices, to_device(np.ones((1, 128))), labels).tolist() == [4 * 128]


def test_bounds_prune_most_rows_and_keep_labels_exact(rng, filter_calls):
    X, _ = naive.make_blobs(rng.normal(size=(5, 6)) * 2, rows_per_cluster=300, std=1)
    centers = X[::250].copy()
    with open_gpu_dataset(X) as dataset:
        for _ in range(8):
            means = dataset.compute_cluster_statistics(centers).means.copy()
            assert_array_equal(dataset.assign_labels(centers), naive.assign_labels(X, centers))
            centers = means
    assert len(filter_calls) == 8
    assert filter_calls[0].active_count == len(X)
    assert filter_calls[-1].active_count < len(X) / 4
