"""Loads, stores, prefetches and stack allocation.

`array` is a C-contiguous array of any shape, or a pointer from `allocate_on_stack`. `index` is a flat index, and it is
not checked against the bounds.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kentroid.kernels.simd.codegen import (
    INT32,
    LLVM_TYPES,
    IntrinsicDefinition,
    emit_convert,
    emit_element_pointer,
    emit_load,
    emit_prefetch,
    emit_store,
    get_data_pointer,
)
from kentroid.kernels.simd.layout import CACHE_LINE_BYTES, HALF_LANE_COUNT, LANE_COUNT
from kentroid.kernels.simd.vector import VectorType


def _define_load(lane_count: int, array: Any, *index_types: Any) -> IntrinsicDefinition:
    """Define a vector load. A second index argument is the number of valid lanes."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = emit_element_pointer(context, builder, signature, arguments)
        return emit_load(builder, pointer, lane_count, *arguments[2:])

    return VectorType(array.dtype, lane_count)(array, *index_types), codegen


@intrinsic
def load_vector(_: Any, array: Any, index: Any) -> IntrinsicDefinition:
    """Load 16 elements."""
    return _define_load(LANE_COUNT, array, types.intp)


@intrinsic
def load_masked(_: Any, array: Any, index: Any, valid_count: Any) -> IntrinsicDefinition:
    """Load at most `valid_count` of 16 elements. The other lanes are zero, and their memory is not accessed."""
    return _define_load(LANE_COUNT, array, types.intp, types.intp)


@intrinsic
def load_half(_: Any, array: Any, index: Any) -> IntrinsicDefinition:
    """Load 8 elements."""
    return _define_load(HALF_LANE_COUNT, array, types.intp)


@intrinsic
def load_half_masked(_: Any, array: Any, index: Any, valid_count: Any) -> IntrinsicDefinition:
    """Load at most `valid_count` of 8 elements. The other lanes are zero, and their memory is not accessed."""
    return _define_load(HALF_LANE_COUNT, array, types.intp, types.intp)


@intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> IntrinsicDefinition:
    """Store a vector or a half vector, converted to the dtype of `array`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        converted = emit_convert(builder, arguments[2], LLVM_TYPES[array.dtype])
        emit_store(builder, emit_element_pointer(context, builder, signature, arguments), converted)

    return types.void(array, types.intp, vector), codegen


@intrinsic
def load_unchecked(_: Any, array: Any, index: Any) -> IntrinsicDefinition:
    """Load one element, without Numba's wraparound of negative indices. An int32 is widened to intp."""
    return_type = types.intp if array.dtype == types.int32 else array.dtype

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(emit_element_pointer(context, builder, signature, arguments))
        return context.cast(builder, value, array.dtype, return_type)

    return return_type(array, types.intp), codegen


@intrinsic
def store_unchecked(_: Any, array: Any, index: Any, value: Any) -> IntrinsicDefinition:
    """Store one element, converted to the dtype of `array`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        converted = context.cast(builder, arguments[2], value, array.dtype)
        builder.store(converted, emit_element_pointer(context, builder, signature, arguments))

    return types.void(array, types.intp, value), codegen


@intrinsic
def gather(_: Any, array: Any, indices: Any) -> IntrinsicDefinition:
    """Return `array[indices]` for a vector of indices."""
    vector_type = VectorType(array.dtype)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = get_data_pointer(context, builder, array, arguments[0])
        result = vector_type.llvm_type(None)
        for lane in map(INT32, range(LANE_COUNT)):
            pointer = builder.gep(data, [builder.extract_element(arguments[1], lane)])
            result = builder.insert_element(result, builder.load(pointer), lane)
        return result

    return vector_type(array, indices), codegen


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> IntrinsicDefinition:
    """Prefetch the cache line of `array[index]`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, emit_element_pointer(context, builder, signature, arguments))

    return types.void(array, types.intp), codegen


@intrinsic(prefer_literal=True)
def allocate_on_stack(_: Any, size: Any, dtype: Any) -> IntrinsicDefinition:
    """Return a pointer to `size` uninitialized elements, which are valid until the calling function returns.

    `size` must be a literal or a global constant, not an expression.
    """
    element_type = dtype.instance_type

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = cgutils.alloca_once(builder, LLVM_TYPES[element_type], size=size.literal_value, zfill=False)
        pointer.align = CACHE_LINE_BYTES
        return pointer

    return types.CPointer(element_type)(size, dtype), codegen
