"""Table lookup and compress-store, with the fastest instructions that the CPU has."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

from kentroid.kernels.jit import inlined
from kentroid.kernels.simd.codegen import IntrinsicDefinition, emit_call, emit_concatenate, emit_slice
from kentroid.kernels.simd.cpu_features import HAS_AVX2, HAS_AVX512
from kentroid.kernels.simd.layout import HALF_LANE_COUNT, LANE_COUNT
from kentroid.kernels.simd.memory import gather, load_half, load_vector, store_unchecked, store_vector
from kentroid.kernels.simd.vector import (
    Vector,
    count_set_bits,
    count_trailing_zeros,
    get_lane_indices,
    to_bitmask,
    where,
)

_REGISTER_LANE_COUNT = LANE_COUNT if HAS_AVX512 else HALF_LANE_COUNT
_MAX_PERMUTED_TABLE_SIZE = 128 if HAS_AVX512 else 32  # For larger tables, a gather is faster than permutations.
_load_register = load_vector if HAS_AVX512 else load_half


@intrinsic
def _permute_register(_: Any, register: Any, indices: Any, prototype: Any) -> IntrinsicDefinition:
    """Return `register[indices % _REGISTER_LANE_COUNT]` for float32. The result has the type of `prototype`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = "llvm.x86.avx512.permvar.sf.512" if HAS_AVX512 else "llvm.x86.avx2.permps"
        table, index_vector, _ = arguments
        results = []
        for start in range(0, LANE_COUNT, _REGISTER_LANE_COUNT):
            index_register = emit_slice(builder, index_vector, start, _REGISTER_LANE_COUNT)
            results.append(emit_call(builder, name, table.type, [table, index_register]))
        return emit_concatenate(builder, results)

    return prototype(register, indices, prototype), codegen


@intrinsic
def _compress_lanes(_: Any, mask: Any, vector: Any) -> IntrinsicDefinition:
    """Move the int32 lanes that `mask` selects to the front. The remaining lanes are undefined."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = [arguments[1], arguments[0], vector.llvm_type(ir.Undefined)]
        return emit_call(builder, f"llvm.experimental.vector.compress.v{LANE_COUNT}i32", vector.llvm_type, operands)

    return vector(mask, vector), codegen


def _look_up_portable(table: NDArray[np.float32], indices: Vector) -> Vector:
    return gather(table, indices)


def _look_up_avx(table: NDArray[np.float32], indices: Vector) -> Vector:
    if table.size > _MAX_PERMUTED_TABLE_SIZE:
        return gather(table, indices)
    values = load_vector(table, 0)
    values = _permute_register(_load_register(table, 0), indices, values)
    for start in range(_REGISTER_LANE_COUNT, table.size, _REGISTER_LANE_COUNT):
        values = where(indices < start, values, _permute_register(_load_register(table, start), indices, values))
    return values


def _append_indices_avx512(out: NDArray[np.int32], count: int, mask: Vector, offset: int) -> int:
    store_vector(out, count, _compress_lanes(mask, get_lane_indices() + offset))
    return count + count_set_bits(to_bitmask(mask))


def _append_indices_portable(out: NDArray[np.int32], count: int, mask: Vector, offset: int) -> int:
    bitmask = to_bitmask(mask)
    while bitmask:
        store_unchecked(out, count, offset + count_trailing_zeros(bitmask))
        count += 1
        bitmask &= bitmask - 1
    return count


# look_up_values(table, indices) returns `table[indices]`, for a float32 table whose size is a multiple of 16.
look_up_values = inlined(_look_up_avx if HAS_AVX2 else _look_up_portable)

# append_lane_indices(out, count, mask, offset) appends `offset + lane` to the int32 list `out[:count]` for each lane
# that is set in `mask`, and returns the new count. `out` needs capacity for 16 more elements.
append_lane_indices = inlined(_append_indices_avx512 if HAS_AVX512 else _append_indices_portable)
