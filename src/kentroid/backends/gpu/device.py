"""Device selection, available memory, and transfers from the host."""

import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.kernels.gpu.launch import IS_INTERPRETED

# Transfers are split into chunks of this size, so that the host fills one pinned buffer while another is in transit.
_TRANSFER_CHUNK_BYTES = 2**25
_MIN_COMPUTE_CAPABILITY = 8


def select_device(device: torch.device | None = None) -> torch.device:
    """Return `device` or the current GPU, or raise `InputError` if it is unusable. The interpreter uses the host."""
    if IS_INTERPRETED and (device is None or device.type == "cpu"):
        return torch.device("cpu")
    if torch.version.cuda is None:
        raise InputError(
            f"No GPU is available: PyTorch {torch.__version__} is built without CUDA. ",
            "Install a CUDA build of PyTorch, or omit ",
            Parameter("device"),
            " to use the CPU.",
        )
    if not torch.cuda.is_available():
        raise InputError(
            "No GPU is available: PyTorch finds no CUDA device. ",
            "Check the driver (nvidia-smi) and CUDA_VISIBLE_DEVICES, or omit ",
            Parameter("device"),
            " to use the CPU.",
        )
    device = device or torch.device("cuda", torch.cuda.current_device())
    major, minor = torch.cuda.get_device_capability(device)
    if major < _MIN_COMPUTE_CAPABILITY:
        raise InputError(
            f"The GPU ({torch.cuda.get_device_name(device)}) has compute capability {major}.{minor}, but Triton "
            f"requires {_MIN_COMPUTE_CAPABILITY}.0 or later. Use a newer GPU, or cluster a copy of the data on the CPU."
        )
    return device


def get_available_device_memory(device: torch.device) -> float:
    """Return the free bytes on `device`, including those that PyTorch has reserved but not allocated."""
    if device.type != "cuda":
        return np.inf
    free_bytes, _total_bytes = torch.cuda.mem_get_info(device)
    return free_bytes + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


@contextmanager
def use_device(device: torch.device) -> Iterator[None]:
    """Make `device` current, and convert out-of-memory errors to `InputError`.

    Triton launches kernels on the current device, regardless of the device that holds their arguments.
    """
    try:
        with torch.cuda.device(device if device.type == "cuda" else -1), np.errstate(all="ignore"):
            yield
    except RuntimeError as error:
        # If other processes have filled the GPU, the driver fails with an error that is not `torch.OutOfMemoryError`.
        if "out of memory" not in str(error):
            raise
        sentences = str(error).partition("\n")[0].split(". ")
        raise InputError(
            f"The GPU has insufficient memory ({'. '.join(sentences[:3])}). ",
            "Free GPU memory, pass fewer rows, or pass host data with ",
            Parameter("device", "cuda"),
            ", which is transferred in batches.",
        ) from error


def run_on_device[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a method so that it runs inside `use_device(self.device)`."""

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        with use_device(self.device):
            return method(self, *args, **kwargs)

    return cast(Method, wrapper)


def as_tensor(array: np.ndarray) -> Tensor:
    """Return a host tensor that is a view of `array` if that is contiguous, and otherwise a copy."""
    flat_array = array.ravel()
    if not flat_array.flags.writeable:  # PyTorch warns about read-only arrays, although this back end never writes.
        interface = flat_array.__array_interface__ | {"data": (flat_array.ctypes.data, False)}
        flat_array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=flat_array))
    return torch.from_numpy(flat_array).view(array.shape)


def upload_float64(values: Any, device: torch.device) -> Tensor:
    """Copy an array to `device` as float64. The caller may overwrite `values` as soon as this returns."""
    source = as_tensor(np.asarray(values, np.float64))
    return copy_to_device(source, torch.empty(source.shape, dtype=source.dtype, device=device))


def copy_to_device(source: Tensor, target: Tensor) -> Tensor:
    """Copy asynchronously through pinned buffers, which PyTorch reuses only after their transfers have completed."""
    chunk_rows = max(1, _TRANSFER_CHUNK_BYTES * len(source) // max(1, source.nbytes))
    for source_chunk, target_chunk in zip(source.split(chunk_rows), target.split(chunk_rows), strict=True):
        target_chunk.copy_(allocate_pinned_like(source_chunk).copy_(source_chunk), non_blocking=True)
    return target


def allocate_pinned_like(template: Tensor) -> Tensor:
    return torch.empty(template.shape, dtype=template.dtype, device="cpu", pin_memory=not IS_INTERPRETED)


def stream_batches(host_batches: list[Any], convert: Callable[[Any], Tensor], template: Tensor) -> Iterator[Tensor]:
    """Yield `convert(batch)` for each host batch, double-buffered on the device of `template`, one converted row.

    Each tensor is valid until the next is requested, and the next is transferred in the meantime. A separate thread
    issues the transfer, because the calling thread blocks on the device while it processes a batch.
    """
    device = template.device
    device_module = torch.get_device_module(device)
    compute_stream = device_module.current_stream(device)
    copy_stream = device_module.Stream()
    buffers = [template.new_empty((len(host_batches[0]), template.shape[1])) for _ in host_batches[:2]]

    def transfer_batch(batch_index: int) -> Tensor:
        host_batch = host_batches[batch_index]
        with use_device(device), device_module.stream(copy_stream), torch.inference_mode():
            return copy_to_device(convert(host_batch), buffers[batch_index % 2][: len(host_batch)])

    try:
        with ThreadPoolExecutor(1) as executor:
            copy_stream.wait_stream(compute_stream)  # Earlier kernels may still use the buffers' memory.
            pending_transfer = executor.submit(transfer_batch, 0)
            for next_index in range(1, len(host_batches) + 1):
                batch = pending_transfer.result()
                compute_stream.wait_stream(copy_stream)
                if next_index < len(host_batches):
                    copy_stream.wait_stream(compute_stream)  # The next transfer overwrites the previous batch.
                    pending_transfer = executor.submit(transfer_batch, next_index)
                yield batch
    finally:
        compute_stream.wait_stream(copy_stream)
