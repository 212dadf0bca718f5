"""The GPU back end. PyTorch manages the memory and Triton runs the kernels; only `open_gpu_dataset` imports them."""

from typing import Any

from kentroid.core.dataset import LocalDataset
from kentroid.core.extras import import_optional
from kentroid.core.geometry import EUCLIDEAN, Geometry


def open_gpu_dataset(X: Any, weights: Any = None, geometry: Geometry = EUCLIDEAN) -> LocalDataset:
    """Open a CUDA tensor or CuPy array on its own GPU, or host data on the current GPU."""
    import_optional("torch", extra="gpu")
    import_optional("triton", extra="gpu")
    from kentroid.backends.gpu.inputs import create_dataset

    return create_dataset(X, weights, geometry)
