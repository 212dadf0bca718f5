"""Helpers that emit LLVM IR, for writing Numba intrinsics. `builder` is always an `llvmlite.ir.IRBuilder`."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from kentroid.kernels.simd.layout import LANE_COUNT

# What the typing function of an intrinsic returns: a signature and its code generator.
IntrinsicDefinition = tuple[Any, Callable[..., Any]]

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
LLVM_TYPES = {
    types.boolean: ir.IntType(1),
    types.int32: INT32,
    types.int64: INT64,
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
}


def format_type_suffix(vector_type: ir.VectorType) -> str:
    """Return the suffix that selects an overload of an LLVM intrinsic, such as "v16f32"."""
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def get_data_pointer(context: Any, builder: Any, numba_type: Any, array: Any) -> Any:
    """Return the pointer to the first element of `array`, which is an array or already a pointer."""
    if isinstance(numba_type, types.CPointer):
        return array
    return context.make_array(numba_type)(context, builder, array).data


def emit_element_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the address of `array[index]`, for an intrinsic whose first two arguments are `array` and a flat `index`."""
    return builder.gep(get_data_pointer(context, builder, signature.args[0], arguments[0]), [arguments[1]])


def emit_call(builder: Any, name: str, return_type: Any, arguments: Sequence[Any], fastmath: Sequence[str] = ()) -> Any:
    """Declare the LLVM function `name` and emit a call to it."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments, fastmath=fastmath)


def emit_math(builder: Any, name: str, *vectors: Any) -> Any:
    """Emit the lane-wise function `llvm.<name>`, whose operands and result have one type."""
    vector_type = vectors[0].type
    return emit_call(builder, f"llvm.{name}.{format_type_suffix(vector_type)}", vector_type, vectors)


def emit_shuffle(builder: Any, first: Any, second: Any, indices: Sequence[int]) -> Any:
    """Emit the vector of the lanes at `indices` in the concatenation of `first` and `second`."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(indices)), list(indices)))


def emit_slice(builder: Any, vector: Any, start: int, lane_count: int) -> Any:
    """Emit `vector[start : start + lane_count]`."""
    return emit_shuffle(builder, vector, vector, range(start, start + lane_count))


def emit_concatenate(builder: Any, vectors: Sequence[Any]) -> Any:
    """Emit the concatenation of `vectors`, which have one type and whose number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    middle = len(vectors) // 2
    first = emit_concatenate(builder, vectors[:middle])
    second = emit_concatenate(builder, vectors[middle:])
    return emit_shuffle(builder, first, second, range(2 * first.type.count))


def emit_splat(builder: Any, scalar: Any, lane_count: int = LANE_COUNT) -> Any:
    """Emit a vector with `scalar` in every lane."""
    zeros = ir.Constant(ir.VectorType(scalar.type, lane_count), None)
    vector = builder.insert_element(zeros, scalar, INT32(0))
    return emit_shuffle(builder, vector, vector, [0] * lane_count)


def emit_min(builder: Any, first: Any, second: Any) -> Any:
    """Emit the minimum of two signed integers."""
    return builder.select(builder.icmp_signed("<", first, second), first, second)


def emit_load(builder: Any, pointer: Any, lane_count: int = LANE_COUNT, valid_count: Any = None) -> Any:
    """Emit an unaligned vector load. Lanes from `valid_count` on are zero, and their memory is not accessed."""
    vector_type = ir.VectorType(pointer.type.pointee, lane_count)
    pointer = builder.bitcast(pointer, vector_type.as_pointer())
    if valid_count is None:
        return builder.load(pointer, align=1)
    limit = builder.trunc(emit_min(builder, valid_count, INT64(lane_count)), INT32)
    lane_indices = ir.Constant(ir.VectorType(INT32, lane_count), list(range(lane_count)))
    mask = builder.icmp_signed("<", lane_indices, emit_splat(builder, limit, lane_count))
    name = f"llvm.masked.load.{format_type_suffix(vector_type)}.p0"
    return emit_call(builder, name, vector_type, [pointer, INT32(1), mask, vector_type(None)])


def emit_store(builder: Any, pointer: Any, vector: Any) -> None:
    """Emit an unaligned vector store."""
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """Emit a prefetch for reading, into all levels of the data cache."""
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, INT32(0), INT32(3), INT32(1)])


def emit_convert(builder: Any, vector: Any, element_type: Any) -> Any:
    """Emit the conversion of each lane to `element_type`. An integer can be narrowed but not widened."""
    source_type = vector.type.element
    target_type = ir.VectorType(element_type, vector.type.count)
    if source_type == element_type:
        return vector
    if isinstance(source_type, ir.IntType):
        convert = builder.trunc if isinstance(element_type, ir.IntType) else builder.sitofp
    elif isinstance(element_type, ir.IntType):
        convert = builder.fptosi
    else:
        convert = builder.fpext if element_type == ir.DoubleType() else builder.fptrunc
    return convert(vector, target_type)


def emit_accumulation_loop(
    builder: Any, initial_sums: Sequence[Any], iteration_count: Any, emit_step: Callable[..., Sequence[Any]]
) -> list[Any]:
    """Emit `for index in range(iteration_count): sums = emit_step(index, sums)`, and return the final sums.

    Each sum has its own stack slot, which LLVM promotes to registers.
    """
    slots = [cgutils.alloca_once_value(builder, initial_sum) for initial_sum in initial_sums]
    with cgutils.for_range(builder, iteration_count) as loop:
        sums = emit_step(loop.index, [builder.load(slot) for slot in slots])
        for slot, value in zip(slots, sums, strict=True):
            builder.store(value, slot)
    return [builder.load(slot) for slot in slots]
