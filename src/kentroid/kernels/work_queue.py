"""A lock-free queue of chunk indices, for threads that stay inside a kernel between iterations.

Waking a Python thread takes about as long as an iteration over 50,000 rows. Workers therefore spin-wait for the next
iteration inside the kernel, and return only after a timeout or when a stop is requested.

The queue is an int64 array of `QUEUE_SIZE` slots, initially zero. Only the main thread enqueues.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kentroid.kernels.jit import inlined
from kentroid.kernels.row_formats import Array
from kentroid.kernels.simd.codegen import IntrinsicDefinition, emit_call, emit_element_pointer
from kentroid.kernels.simd.cpu_features import HAS_AVX2
from kentroid.kernels.simd.memory import load_unchecked, store_unchecked

# The slots of the queue. The three counts only increase, so a sequence number is never reused.
_DEQUEUED_COUNT = 0
_ENQUEUED_COUNT = 1
COMPLETED_COUNT = 2
_CHUNK_OFFSET = 3  # The chunk index minus the sequence number.
STOP_REQUESTED = 4
FIRST_USER_SLOT = 5  # The kernel that uses the queue defines the remaining slots.
QUEUE_SIZE = 16

_MAX_SPIN_COUNT = 20_000  # Polls of an idle queue before a worker returns: a few tenths of a millisecond.


@intrinsic
def _load_atomic(_: Any, array: Any, index: Any) -> IntrinsicDefinition:
    """Return `array[index]`, with acquire ordering."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(emit_element_pointer(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, types.intp), codegen


@intrinsic
def fetch_and_add(_: Any, array: Any, index: Any, increment: Any) -> IntrinsicDefinition:
    """Atomically add `increment` to `array[index]`, and return the previous value."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = emit_element_pointer(context, builder, signature, arguments)
        return builder.atomic_rmw("add", pointer, arguments[2], "acq_rel")

    return types.int64(array, types.intp, types.int64), codegen


@intrinsic
def _compare_and_swap(_: Any, array: Any, index: Any, expected: Any, value: Any) -> IntrinsicDefinition:
    """Atomically set `array[index]` to `value` if it equals `expected`, and return whether it did."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = emit_element_pointer(context, builder, signature, arguments)
        result = builder.cmpxchg(pointer, *arguments[2:], "acq_rel", "acquire")
        return builder.extract_value(result, 1)

    return types.boolean(array, types.intp, types.int64, types.int64), codegen


@intrinsic
def _pause_cpu(_: Any) -> IntrinsicDefinition:
    """Issue the x86 spin-wait hint. On other CPUs this does nothing."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if HAS_AVX2:
            emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])

    return types.void(), codegen


@inlined
def enqueue_chunks(queue: Array, chunk_start: int, chunk_stop: int) -> None:
    """Enqueue `range(chunk_start, chunk_stop)`. All earlier chunks must be completed."""
    store_unchecked(queue, _CHUNK_OFFSET, chunk_start - load_unchecked(queue, _ENQUEUED_COUNT))
    fetch_and_add(queue, _ENQUEUED_COUNT, chunk_stop - chunk_start)


@inlined
def dequeue_chunk(queue: Array, is_main_thread: bool) -> int:
    """Wait for a chunk and return its index. The caller must increment `COMPLETED_COUNT` after processing it.

    Returns -1 to the main thread when all chunks are completed, and to a worker on timeout or `STOP_REQUESTED`.
    """
    spin_count = 0
    while True:
        sequence_number = _load_atomic(queue, _DEQUEUED_COUNT)
        enqueued_count = _load_atomic(queue, _ENQUEUED_COUNT)
        if sequence_number < enqueued_count:
            if _compare_and_swap(queue, _DEQUEUED_COUNT, sequence_number, sequence_number + 1):
                return sequence_number + load_unchecked(queue, _CHUNK_OFFSET)
        elif is_main_thread:
            if _load_atomic(queue, COMPLETED_COUNT) == enqueued_count:
                return -1
        elif spin_count > _MAX_SPIN_COUNT or _load_atomic(queue, STOP_REQUESTED) != 0:
            return -1
        # The timeout advances only while no chunk is in progress.
        spin_count += _load_atomic(queue, COMPLETED_COUNT) == enqueued_count
        _pause_cpu()
