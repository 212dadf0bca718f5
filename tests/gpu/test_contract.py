"""The contract suite of all back ends, for rows that stay on the device and for rows that are streamed in batches."""

import runpy
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

from kentroid.backends.gpu import matrix, open_gpu_dataset

_suite = runpy.run_path(str(Path(__file__).parents[1] / "backends" / "test_contract.py"))
globals().update({name: value for name, value in _suite.items() if name.startswith("test_") or name == "case"})


def test_labels_are_exact_for_any_small_matrix():
    """These matrices fit in one batch, so the streamed variant would repeat the same test."""
    _suite["test_labels_are_exact_for_any_small_matrix"](open_gpu_dataset)


def open_streamed_dataset(X, weights=None):
    batch_rows = 16 * (1 + len(np.asarray(X)) // 48)
    with (
        patch.object(matrix, "get_available_device_memory", return_value=0),
        patch.object(matrix, "MAX_BATCH_ROWS", batch_rows),
    ):
        return open_gpu_dataset(X, weights)


@pytest.fixture(params=[open_gpu_dataset, open_streamed_dataset], ids=["resident", "streamed"], scope="module")
def open_dataset(request):
    return request.param
