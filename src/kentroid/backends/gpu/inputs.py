"""Conversion of tensors, CuPy arrays and host data to a `GpuDataset`, and of its results to the input's array type."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kentroid.backends.cpu.dataset import open_cpu_dataset
from kentroid.backends.gpu.dataset import GpuDataset
from kentroid.backends.gpu.device import as_tensor, select_device, upload_float64, use_device
from kentroid.backends.gpu.matrix import DeviceMatrix
from kentroid.backends.validation import check_shape, create_dtype_error, create_zero_weights_error, validate_weights
from kentroid.core.errors import InputError
from kentroid.core.extras import import_optional
from kentroid.core.geometry import Geometry, check_coordinates
from kentroid.runtime.memory import fits_in_memory

_FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def create_dataset(X: Any, weights: Any, geometry: Geometry) -> GpuDataset:
    if hasattr(X, "tocsr") or (isinstance(X, Tensor) and X.layout != torch.strided):
        raise InputError(
            "The GPU back end requires dense input, but the data is sparse. Cluster it on the CPU, which supports "
            "sparse matrices, or convert it to a dense array."
        )
    tensor = _view_as_device_tensor(X)
    device = select_device(None if tensor is None else tensor.device)
    with use_device(device):
        if tensor is None:
            matrix = _create_matrix_from_host(X, weights, geometry, device)
        else:
            matrix = _create_matrix_from_tensor(tensor, weights, geometry)
        if geometry.name == "cosine":
            _exclude_zero_rows(matrix)
    return GpuDataset(matrix, geometry, None if tensor is None else _get_output_converter(X))


def _view_as_device_tensor(values: Any) -> Tensor | None:
    """Return a tensor view of a device array, or None for host data.

    DLPack makes PyTorch's current stream wait for the stream of the array's library.
    """
    if isinstance(values, Tensor):
        return values.detach() if values.is_cuda or values.device == select_device() else None
    if not hasattr(type(values), "__cuda_array_interface__"):
        return None
    select_device()  # Raises if PyTorch cannot use a GPU.
    if not hasattr(values, "__dlpack__"):
        raise InputError(f"{type(values).__name__} does not support DLPack. Pass a PyTorch tensor or a CuPy array.")
    has_negative_stride = min(getattr(values, "strides", ()), default=0) < 0  # PyTorch cannot represent those.
    return torch.from_dlpack(values.copy() if has_negative_stride else values)


def _get_output_converter(X: Any) -> Callable[[Tensor], Any]:
    """CuPy input gets CuPy arrays, whose stream `from_dlpack` makes wait for PyTorch's. Other input gets tensors."""
    is_cupy = any(base.__module__.partition(".")[0] == "cupy" for base in type(X).__mro__)
    return import_optional("cupy", extra="gpu").from_dlpack if is_cupy else Tensor.detach


def _create_matrix_from_host(X: Any, weights: Any, geometry: Geometry, device: torch.device) -> DeviceMatrix:
    """The CPU back end validates and embeds host data, so the rows are bitwise identical on both back ends."""
    if isinstance(X, Tensor):
        X = X.detach().to("cpu", torch.float64 if X.dtype == torch.bfloat16 else X.dtype)
    X = np.asarray(X)
    check_shape(X.shape)
    precision = geometry.get_precision(X.dtype.kind == "f" and X.itemsize == 4)
    convert: Callable[[np.ndarray], Tensor] = as_tensor
    has_native_layout = X.dtype in (np.float16, np.float32, np.float64) and X.flags.c_contiguous and X.flags.aligned
    if not (has_native_layout and geometry.is_identity):
        if fits_in_memory(X.size) or geometry.name == "haversine":
            X = _embed_on_host(geometry, X).numpy()
        else:
            convert = partial(_embed_on_host, geometry)
    return DeviceMatrix(X, _convert_weights(weights, len(X), device), precision, device, convert)


def _embed_on_host(geometry: Geometry, X: np.ndarray) -> Tensor:
    with open_cpu_dataset(X, None, geometry) as dataset:
        return as_tensor(dataset.matrix.array)


def _create_matrix_from_tensor(X: Tensor, weights: Any, geometry: Geometry) -> DeviceMatrix:
    check_shape(tuple(X.shape))
    if X.is_complex():
        raise create_dtype_error(X.dtype)
    precision = geometry.get_precision(X.dtype == torch.float32)
    embed: Callable[[Tensor], Tensor] = _convert_to_float
    if geometry.name == "cosine":
        embed = _normalize_rows
    elif geometry.name == "haversine":
        if X.shape[1] != 2 or (X.double().abs() > X.new_tensor([90, 360], dtype=torch.float64)).any():
            check_coordinates(X.double().cpu().numpy())
        embed = _convert_to_unit_vectors
    elif geometry.whitening is not None:
        embed = partial(_whiten_rows, upload_float64(geometry.whitening, X.device))
    return DeviceMatrix(X, _convert_weights(weights, len(X), X.device), precision, X.device, embed)


def _convert_weights(weights: Any, row_count: int, device: torch.device) -> Tensor | None:
    """Return validated float64 weights on `device`. Device weights are copied to the host only if they are invalid."""
    if weights is None:
        return None
    tensor = _view_as_device_tensor(weights)
    if tensor is not None and tensor.shape == (row_count,) and not tensor.is_complex():
        tensor = tensor.to(device, torch.float64).contiguous()
        if ((tensor >= 0) & (tensor < torch.inf)).all() and tensor.any():
            return tensor
    host_weights = validate_weights(weights if tensor is None else tensor.tolist(), row_count)
    if not host_weights.any():
        raise create_zero_weights_error()
    return upload_float64(host_weights, device)


def _exclude_zero_rows(matrix: DeviceMatrix) -> None:
    """Give zero weight to the all-zero rows, whose cosine distance is undefined."""
    is_zero = torch.cat([(batch == 0).all(1) for _, batch in matrix.iterate_batches()])
    if is_zero.any():
        matrix.zero_row_mask = is_zero
        matrix.weights = (~is_zero).double() if matrix.weights is None else matrix.weights.masked_fill(is_zero, 0)


# Each of the following functions is `Geometry.embed` of one metric, for a batch on the device.


def _convert_to_float(batch: Tensor) -> Tensor:
    if batch.dtype in _FLOAT_DTYPES:
        return batch.contiguous()
    # float32 represents integers of up to 16 bits exactly.
    return batch.to(torch.float32 if batch.itemsize <= 2 else torch.float64).contiguous()


def _normalize_rows(batch: Tensor) -> Tensor:
    batch = batch.to(torch.float32 if batch.dtype == torch.float32 else torch.float64).contiguous()
    max_magnitudes = torch.maximum(batch.amax(1, keepdim=True), -batch.amin(1, keepdim=True))
    # Dividing by the largest power of two up to `max_magnitudes` is exact, and keeps the squares in range.
    powers_of_two = max_magnitudes / (2 * max_magnitudes.frexp().mantissa)
    batch = batch / torch.where((max_magnitudes > 0) & (max_magnitudes < torch.inf), powers_of_two, 1)
    norms = batch.square().sum(1, keepdim=True).sqrt()
    return batch.div_(torch.where((norms > 0) & (norms < torch.inf), norms, 1))


def _convert_to_unit_vectors(coordinates: Tensor) -> Tensor:
    latitudes, longitudes = coordinates.double().T
    radii = torch.where(latitudes.abs() == 90, 0, latitudes.deg2rad().cos())
    longitudes = (longitudes - 360 * (longitudes / 360 + 0.5).floor()).deg2rad()
    return torch.stack([radii * longitudes.cos(), radii * longitudes.sin(), latitudes.deg2rad().sin()], 1)


def _whiten_rows(whitening: Tensor, batch: Tensor) -> Tensor:
    return batch.double() @ whitening
