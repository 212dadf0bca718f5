"""int8 dot products on x86 CPUs without VNNI, which take half as many instructions as int16 ones.

`pmaddubsw` multiplies unsigned by signed bytes, and adds adjacent products into the two int16 halves of a 32-bit word.
Those are summed with wraparound over a block of `BLOCK_WORD_COUNT` words, and then widened. A block's sum starts at
minus the contribution of the centers' zero point, so it is exact if the true sum fits in int16. By the Cauchy-Schwarz
inequality, it does if the values in one half of a block have a norm of at most `MAX_BLOCK_NORM` before rounding.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kentroid.kernels.simd.codegen import (
    INT32,
    INT64,
    IntrinsicDefinition,
    emit_accumulation_loop,
    emit_call,
    emit_concatenate,
    emit_load,
    emit_min,
    emit_splat,
    emit_store,
    get_data_pointer,
)
from kentroid.kernels.simd.cpu_features import HAS_AVX512
from kentroid.kernels.simd.dot_products import CENTER_UNROLL
from kentroid.kernels.simd.layout import HALF_LANE_COUNT, LANE_COUNT
from kentroid.kernels.simd.vector import VectorType

BLOCK_WORD_COUNT = 16
MAX_MAGNITUDE = 90  # Also the centers' zero point. The sum of two products, 2 * 180 * 90, does not saturate.
MAX_BLOCK_NORM = 178.0  # Rounding 32 values adds at most 2.83, and 181^2 fits in int16.

_SEGMENT_SIZE = LANE_COUNT if HAS_AVX512 else HALF_LANE_COUNT  # The words in one register.
_SEGMENT_STARTS = range(0, LANE_COUNT, _SEGMENT_SIZE)
_WORDS = ir.VectorType(INT32, _SEGMENT_SIZE)
_HALVES = ir.VectorType(ir.IntType(16), 2 * _SEGMENT_SIZE)
_BYTES = ir.VectorType(ir.IntType(8), 4 * _SEGMENT_SIZE)
_MULTIPLY_ADD_BYTES = "llvm.x86.avx512.pmaddubs.w.512" if HAS_AVX512 else "llvm.x86.avx2.pmadd.ub.sw"
_MULTIPLY_ADD_HALVES = "llvm.x86.avx512.pmaddw.d.512" if HAS_AVX512 else "llvm.x86.avx2.pmadd.wd"


def _emit_segment_pointers(builder: Any, tile: Any, word: Any) -> list[Any]:
    """Return a pointer to each register of the vector `word` of `tile`."""
    words = builder.gep(builder.bitcast(tile, INT32.as_pointer()), [builder.mul(word, INT64(LANE_COUNT))])
    return [builder.gep(words, [INT64(start)]) for start in _SEGMENT_STARTS]


def _emit_load_segments(builder: Any, tile: Any, word: Any, segment_type: Any) -> list[Any]:
    pointers = _emit_segment_pointers(builder, tile, word)
    return [builder.bitcast(emit_load(builder, pointer, _SEGMENT_SIZE), segment_type) for pointer in pointers]


def _emit_block_count(builder: Any, start: Any, stop: Any) -> Any:
    return builder.udiv(builder.add(builder.sub(stop, start), INT64(BLOCK_WORD_COUNT - 1)), INT64(BLOCK_WORD_COUNT))


def _emit_block_range(builder: Any, block: Any, start: Any, stop: Any) -> tuple[Any, Any]:
    """Return the first word of `block`, and its number of words."""
    first_word = builder.add(start, builder.mul(block, INT64(BLOCK_WORD_COUNT)))
    return first_word, emit_min(builder, builder.sub(stop, first_word), INT64(BLOCK_WORD_COUNT))


@intrinsic
def store_zero_point_corrections(_: Any, row_tile: Any, start: Any, stop: Any, corrections: Any) -> IntrinsicDefinition:
    """Write the initial sums of each block of the words from `start` to `stop` of `row_tile` to `corrections`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows = get_data_pointer(context, builder, row_tile, arguments[0])
        out = get_data_pointer(context, builder, corrections, arguments[3])
        zero_points = _BYTES([MAX_MAGNITUDE] * _BYTES.count)

        def store_block(block: Any, _: Sequence[Any]) -> list[Any]:
            first_word, word_count = _emit_block_range(builder, block, *arguments[1:3])

            def subtract_word(offset: Any, sums: Sequence[Any]) -> list[Any]:
                segments = _emit_load_segments(builder, rows, builder.add(first_word, offset), _BYTES)
                products = [emit_call(builder, _MULTIPLY_ADD_BYTES, _HALVES, [zero_points, x]) for x in segments]
                return list(map(builder.sub, sums, products))

            sums = emit_accumulation_loop(builder, [_HALVES(None)] * len(_SEGMENT_STARTS), word_count, subtract_word)
            for pointer, segment in zip(_emit_segment_pointers(builder, out, block), sums, strict=True):
                emit_store(builder, pointer, builder.bitcast(segment, _WORDS))
            return []

        emit_accumulation_loop(builder, [], _emit_block_count(builder, *arguments[1:3]), store_block)

    return types.void(row_tile, types.intp, types.intp, corrections), codegen


@intrinsic
def compute_tile_byte_products(
    _: Any, row_tile: Any, start: Any, stop: Any, center_tiles: Any, center_index: Any, corrections: Any
) -> IntrinsicDefinition:
    """Return `CENTER_UNROLL` vectors of dot products, as `compute_tile_dot_products` does.

    The rows are signed, the centers have the zero point `MAX_MAGNITUDE`, and `corrections` belongs to `row_tile`.
    """
    return_type = types.UniTuple(VectorType(types.int32), CENTER_UNROLL)
    segment_count = len(_SEGMENT_STARTS)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = get_data_pointer(context, builder, row_tile, arguments[0])
        centers = builder.gep(get_data_pointer(context, builder, center_tiles, arguments[3]), [arguments[4]])
        initial_sums = get_data_pointer(context, builder, corrections, arguments[5])
        ones = _HALVES([1] * _HALVES.count)

        def add_block(block: Any, totals: Sequence[Any]) -> list[Any]:
            first_word, word_count = _emit_block_range(builder, block, *arguments[1:3])

            def add_word(offset: Any, sums: Sequence[Any]) -> list[Any]:
                word = builder.add(first_word, offset)
                segments = _emit_load_segments(builder, rows, word, _BYTES)
                center_words = builder.gep(centers, [builder.mul(word, INT64(LANE_COUNT))])
                products = []
                for center in range(CENTER_UNROLL):
                    center_word = builder.load(builder.gep(center_words, [INT64(center)]))
                    values = builder.bitcast(emit_splat(builder, center_word, _SEGMENT_SIZE), _BYTES)
                    products += [emit_call(builder, _MULTIPLY_ADD_BYTES, _HALVES, [values, x]) for x in segments]
                return list(map(builder.add, sums, products))

            sums = _emit_load_segments(builder, initial_sums, block, _HALVES) * CENTER_UNROLL
            sums = emit_accumulation_loop(builder, sums, word_count, add_word)
            widened = [emit_call(builder, _MULTIPLY_ADD_HALVES, _WORDS, [halves, ones]) for halves in sums]
            return list(map(builder.add, totals, widened))

        zeros = [_WORDS(None)] * (CENTER_UNROLL * segment_count)
        totals = emit_accumulation_loop(builder, zeros, _emit_block_count(builder, *arguments[1:3]), add_block)
        vectors = [
            emit_concatenate(builder, totals[index : index + segment_count])
            for index in range(0, len(totals), segment_count)
        ]
        return context.make_tuple(builder, return_type, vectors)

    return return_type(row_tile, types.intp, types.intp, center_tiles, types.intp, corrections), codegen
