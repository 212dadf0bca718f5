"""An explicit vector type for Numba, and its operations in portable LLVM IR.

A vector has 16 lanes on every CPU (8 for a half vector), and LLVM splits it over as many registers as it needs. Vectors
support arithmetic and comparison operators, and a scalar operand is broadcast to all lanes. A comparison returns a
mask, which is a vector of booleans.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from kentroid.kernels.simd.codegen import (
    INT32,
    INT64,
    LLVM_TYPES,
    IntrinsicDefinition,
    emit_call,
    emit_convert,
    emit_math,
    emit_slice,
    emit_splat,
    format_type_suffix,
)
from kentroid.kernels.simd.layout import LANE_COUNT

Vector = Any  # In annotations, a value of the Numba type `VectorType`.
_Emitter = Callable[..., Any]  # Takes an IR builder and LLVM vectors, and returns an LLVM value.


class VectorType(types.Type):
    """The Numba type of a vector of `lane_count` elements of the Numba type `dtype`."""

    def __init__(self, dtype: Any, lane_count: int = LANE_COUNT) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        super().__init__(f"Vector({dtype}, {lane_count})")

    @property
    def llvm_type(self) -> ir.VectorType:
        return ir.VectorType(LLVM_TYPES[self.dtype], self.lane_count)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    """Represents a vector as a single LLVM value."""

    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


def _define_operation(emit: _Emitter, operand_types: Sequence[Any], return_type: Any = None) -> IntrinsicDefinition:
    """Define an intrinsic on vectors and broadcast scalars. `return_type` defaults to that of the first vector."""
    vector_type = next(operand_type for operand_type in operand_types if isinstance(operand_type, VectorType))
    return (return_type or vector_type)(*operand_types), _create_codegen(emit)


def _create_codegen(emit: _Emitter) -> Callable[..., Any]:
    """Return a code generator that broadcasts scalar operands to the type of the last vector, then calls `emit`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_types = [operand_type for operand_type in signature.args if isinstance(operand_type, VectorType)]
        vector_type = vector_types[-1]
        vectors = []
        for operand_type, operand in zip(signature.args, arguments, strict=True):
            if isinstance(operand_type, VectorType):
                vectors.append(operand)
            else:
                scalar = context.cast(builder, operand, operand_type, vector_type.dtype)
                vectors.append(emit_splat(builder, scalar, vector_type.lane_count))
        return emit(builder, *vectors)

    return codegen


# Operators


def _emit_comparison(builder: Any, symbol: str, left: Any, right: Any) -> Any:
    """Emit a signed or an ordered comparison. The latter is false if an operand is NaN."""
    compare = builder.icmp_signed if isinstance(left.type.element, ir.IntType) else builder.fcmp_ordered
    return compare(symbol, left, right)


def _emit_arithmetic(builder: Any, instruction: str, left: Any, right: Any) -> Any:
    """Emit the integer or the floating-point form of `instruction`, such as "add" or "fadd"."""
    prefix = "" if isinstance(left.type.element, ir.IntType) else "f"
    return getattr(builder, prefix + instruction)(left, right)


def _register_operator(functions: Sequence[Any], emit: _Emitter, *, returns_mask: bool = False) -> None:
    """Implement binary operators for two vectors of one type, and for a vector and a scalar."""

    def infer_type(left: Any, right: Any) -> VectorType | None:
        vector_types = {operand_type for operand_type in (left, right) if isinstance(operand_type, VectorType)}
        if len(vector_types) != 1:
            return None
        vector_type = vector_types.pop()
        return VectorType(types.boolean, vector_type.lane_count) if returns_mask else vector_type

    for function in functions:
        type_callable(function)(lambda context: infer_type)
        for operand_types in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
            lower_builtin(function, *operand_types)(_create_codegen(emit))


def _register_arithmetic(functions: Sequence[Any], instruction: str) -> None:
    _register_operator(functions, lambda builder, a, b: _emit_arithmetic(builder, instruction, a, b))


def _register_comparison(function: Any, symbol: str) -> None:
    _register_operator([function], lambda builder, a, b: _emit_comparison(builder, symbol, a, b), returns_mask=True)


_register_arithmetic([operator.add, operator.iadd], "add")
_register_arithmetic([operator.sub, operator.isub], "sub")
_register_arithmetic([operator.mul, operator.imul], "mul")
_register_arithmetic([operator.truediv], "div")
_register_operator([operator.and_], lambda builder, a, b: builder.and_(a, b))
_register_operator([operator.lshift], lambda builder, a, b: builder.shl(a, b))
_register_comparison(operator.lt, "<")
_register_comparison(operator.le, "<=")
_register_comparison(operator.eq, "==")


# Construction


@intrinsic
def splat(_: Any, scalar: Any) -> IntrinsicDefinition:
    """Return a vector with `scalar` in every lane."""
    return VectorType(scalar)(scalar), lambda context, builder, _, arguments: emit_splat(builder, arguments[0])


@intrinsic
def get_lane_indices(_: Any) -> IntrinsicDefinition:
    """Return the int32 vector 0, 1, ..., 15."""
    vector_type = VectorType(types.int32)
    return vector_type(), lambda *_: ir.Constant(vector_type.llvm_type, list(range(LANE_COUNT)))


# Lane-wise operations


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> IntrinsicDefinition:
    """Return `a * b + c`, as one fused instruction if the CPU has it."""
    return _define_operation(lambda builder, *vectors: emit_math(builder, "fmuladd", *vectors), (a, b, c))


@intrinsic
def compute_product_error(_: Any, a: Any, b: Any) -> IntrinsicDefinition:
    """Return the exact rounding error of `a * b` (TwoProduct), for vectors or two float64 scalars."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        suffix = format_type_suffix(a.type) if isinstance(a.type, ir.VectorType) else "f64"
        return emit_call(builder, f"llvm.fma.{suffix}", a.type, [a, b, builder.fneg(builder.fmul(a, b))])

    if isinstance(a, VectorType):
        return _define_operation(emit, (a, b))
    return types.float64(types.float64, types.float64), lambda context, builder, _, arguments: emit(builder, *arguments)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> IntrinsicDefinition:
    """Return the lane-wise minimum, or `b` where either operand is NaN."""
    return _define_operation(lambda builder, a, b: builder.select(_emit_comparison(builder, "<", a, b), a, b), (a, b))


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> IntrinsicDefinition:
    """Return the lane-wise maximum, or `b` where either operand is NaN."""
    return _define_operation(lambda builder, a, b: builder.select(_emit_comparison(builder, ">", a, b), a, b), (a, b))


@intrinsic
def where(_: Any, mask: Any, if_true: Any, if_false: Any) -> IntrinsicDefinition:
    """Return `if_true` in the lanes where `mask` is set and `if_false` in the others. One of them can be a scalar."""
    return_type = if_true if isinstance(if_true, VectorType) else if_false
    return _define_operation(lambda builder, *vectors: builder.select(*vectors), (mask, if_true, if_false), return_type)


def _create_math_intrinsic(name: str) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        return emit_math(builder, name, vector)

    return intrinsic(lambda _, vector: _define_operation(emit, (vector,)))


def _create_conversion_intrinsic(dtype: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        return emit_convert(builder, vector, LLVM_TYPES[dtype])

    return intrinsic(lambda _, vector: _define_operation(emit, (vector,), VectorType(dtype, vector.lane_count)))


sqrt = _create_math_intrinsic("sqrt")
absolute = _create_math_intrinsic("fabs")
rint = _create_math_intrinsic("rint")
as_int32 = _create_conversion_intrinsic(types.int32)
as_float32 = _create_conversion_intrinsic(types.float32)
as_float64 = _create_conversion_intrinsic(types.float64)


@intrinsic
def bitcast(_: Any, vector: Any) -> IntrinsicDefinition:
    """Reinterpret the bits of a float32 vector as int32, or those of an int32 vector as float32."""
    return_type = VectorType(types.int32 if vector.dtype == types.float32 else types.float32)
    return _define_operation(lambda builder, v: builder.bitcast(v, return_type.llvm_type), (vector,), return_type)


# Horizontal operations


def _create_reduction_intrinsic(name: str) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        function_name = f"llvm.vector.reduce.{name}.{format_type_suffix(vector.type)}"
        return emit_call(builder, function_name, vector.type.element, [vector], fastmath=("nnan", "nsz"))

    return intrinsic(lambda _, vector: _define_operation(emit, (vector,), vector.dtype))


# The minimum and the maximum of a floating-point vector. The result is undefined if a lane is NaN.
reduce_min = _create_reduction_intrinsic("fmin")
reduce_max = _create_reduction_intrinsic("fmax")


@intrinsic
def reduce_sum(_: Any, vector: Any) -> IntrinsicDefinition:
    """Return the sum of the lanes. They are added pairwise, in the same order on every CPU."""

    def emit(builder: Any, vector: Any) -> Any:
        while vector.type.count > 1:
            half_count = vector.type.count // 2
            low_half = emit_slice(builder, vector, 0, half_count)
            high_half = emit_slice(builder, vector, half_count, half_count)
            vector = _emit_arithmetic(builder, "add", low_half, high_half)
        return builder.extract_element(vector, INT32(0))

    return _define_operation(emit, (vector,), vector.dtype)


@intrinsic
def extract_lane(_: Any, vector: Any, lane: Any) -> IntrinsicDefinition:
    """Return `vector[lane]`."""
    return vector.dtype(vector, types.intp), lambda context, builder, _, arguments: builder.extract_element(*arguments)


# Bitmasks. A loop over the set bits takes `count_trailing_zeros(bitmask)` and clears it with `bitmask &= bitmask - 1`.


@intrinsic
def to_bitmask(_: Any, mask: Any) -> IntrinsicDefinition:
    """Return `mask` as an integer, with lane 0 in the least significant bit."""

    def emit(builder: Any, vector: Any) -> Any:
        return builder.zext(builder.bitcast(vector, ir.IntType(mask.lane_count)), INT64)

    return _define_operation(emit, (mask,), types.intp)


@intrinsic
def count_trailing_zeros(_: Any, bitmask: Any) -> IntrinsicDefinition:
    """Return the index of the lowest set bit."""
    return types.intp(types.intp), lambda context, builder, _, arguments: builder.cttz(arguments[0], ir.IntType(1)(0))


@intrinsic
def count_set_bits(_: Any, bitmask: Any) -> IntrinsicDefinition:
    """Return the population count."""
    return types.intp(types.intp), lambda context, builder, _, arguments: builder.ctpop(arguments[0])
