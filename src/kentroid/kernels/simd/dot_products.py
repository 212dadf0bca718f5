"""Micro-kernels: the innermost loops, between one tile and a few centers or rows.

They are written in LLVM IR, which fixes their unrolling and therefore their register use.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from kentroid.kernels.simd.codegen import (
    INT64,
    IntrinsicDefinition,
    emit_accumulation_loop,
    emit_call,
    emit_concatenate,
    emit_convert,
    emit_load,
    emit_math,
    emit_min,
    emit_splat,
    get_data_pointer,
)
from kentroid.kernels.simd.cpu_features import HAS_AVX512, HAS_VNNI
from kentroid.kernels.simd.layout import HALF_LANE_COUNT, LANE_COUNT
from kentroid.kernels.simd.vector import VectorType

# Unroll factors: enough independent accumulators to fill the pipelines, and few enough to fit in the registers.
CENTER_UNROLL = 8 if HAS_AVX512 else 4
ROW_UNROLL = 4 if HAS_AVX512 else 2


def _emit_multiply_add(builder: Any, accumulator: Any, rows: Any, center: Any, filter_dtype: Any) -> Any:
    """Add to each lane a float32 product, two int16 products, or four products of uint8 `rows` and int8 `center`."""
    if filter_dtype == types.float32:
        return emit_math(builder, "fmuladd", rows, center, accumulator)
    register_bits = 32 * accumulator.type.count
    operand_type = ir.VectorType(ir.IntType(filter_dtype.bitwidth), register_bits // filter_dtype.bitwidth)
    operands = [builder.bitcast(rows, operand_type), builder.bitcast(center, operand_type)]
    if HAS_VNNI:
        instruction = "vpdpbusd" if filter_dtype == types.int8 else "vpdpwssd"
        name = f"llvm.x86.avx512.{instruction}.{register_bits}"
        return emit_call(builder, name, accumulator.type, [accumulator, *operands])
    name = "llvm.x86.avx512.pmaddw.d.512" if HAS_AVX512 else "llvm.x86.avx2.pmadd.wd"
    return builder.add(accumulator, emit_call(builder, name, accumulator.type, operands))


@intrinsic
def compute_tile_dot_products(
    _: Any,
    filter_dtype: Any,
    row_tile: Any,
    column_start: Any,
    column_stop: Any,
    center_tiles: Any,
    center_index: Any,
    offsets: Any,
    first_center: Any,
    center_stop: Any,
) -> IntrinsicDefinition:
    """Return `CENTER_UNROLL` vectors of dot products between the 16 rows of `row_tile` and consecutive centers.

    Vector j is `offsets[first_center + j]` plus the dot products with the center whose column 0 is at the flat index
    `center_index + j` of `center_tiles`, over the columns from `column_start` to `column_stop`. It can be incomplete if
    `first_center + j >= center_stop`. The type of `filter_dtype` is the element type of the tiles. Integer types
    require AVX2.
    """
    return_type = types.UniTuple(VectorType(row_tile.dtype), CENTER_UNROLL)
    # The integer instructions take one register, so with AVX2 each vector is processed as two segments.
    segment_size = LANE_COUNT if filter_dtype == types.float32 or HAS_AVX512 else HALF_LANE_COUNT
    segment_starts = range(0, LANE_COUNT, segment_size)
    segment_count = len(segment_starts)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, rows, start_value, stop_value, centers, index_value, offsets_value, first_value, end_value = arguments
        row_data = get_data_pointer(context, builder, row_tile, rows)
        center_data = get_data_pointer(context, builder, center_tiles, centers)
        offset_data = get_data_pointer(context, builder, offsets, offsets_value)

        def broadcast_elements(data: Any, start: Any, center_count: int) -> list[Any]:
            """Broadcast one element for each center, and repeat the vector for each segment."""
            vectors = []
            for center in range(center_count):
                element = builder.load(builder.gep(data, [builder.add(start, INT64(center))]))
                vectors += [emit_splat(builder, element, segment_size)] * segment_count
            return vectors

        def accumulate_column(column: Any, sums: Sequence[Any]) -> list[Any]:
            center_count = len(sums) // segment_count
            column_index = builder.mul(builder.add(column, start_value), INT64(LANE_COUNT))
            row_segments = [
                emit_load(builder, builder.gep(row_data, [builder.add(column_index, INT64(start))]), segment_size)
                for start in segment_starts
            ]
            center_values = broadcast_elements(center_data, builder.add(index_value, column_index), center_count)
            terms = zip(sums, row_segments * center_count, center_values, strict=True)
            return [_emit_multiply_add(builder, *term, filter_dtype) for term in terms]

        sums = broadcast_elements(offset_data, first_value, CENTER_UNROLL)
        column_count = builder.sub(stop_value, start_value)
        middle = len(sums) // 2

        def accumulate_column_pair(pair: Any, sums: Sequence[Any]) -> list[Any]:
            column = builder.sub(column_count, builder.mul(builder.add(pair, INT64(1)), INT64(2)))
            first_sums = accumulate_column(column, sums[:middle])
            return first_sums + accumulate_column(builder.add(column, INT64(1)), sums[middle:])

        # If at most half of the centers remain, the unused accumulators process a second column in each iteration.
        is_half_block = builder.icmp_signed("<=", builder.sub(end_value, first_value), INT64(CENTER_UNROLL // 2))
        single_count = builder.select(is_half_block, builder.and_(column_count, INT64(1)), column_count)
        sums = emit_accumulation_loop(builder, sums, single_count, accumulate_column)
        pair_count = builder.select(is_half_block, builder.lshr(column_count, INT64(1)), INT64(0))
        zeros = [sums[0].type(None)] * middle
        pair_sums = emit_accumulation_loop(builder, sums[:middle] + zeros, pair_count, accumulate_column_pair)
        add = builder.fadd if filter_dtype == types.float32 else builder.add
        sums[:middle] = map(add, pair_sums[:middle], pair_sums[middle:])
        vectors = [
            emit_concatenate(builder, sums[start : start + segment_count])
            for start in range(0, len(sums), segment_count)
        ]
        return context.make_tuple(builder, return_type, vectors)

    intp = types.intp
    return return_type(filter_dtype, row_tile, intp, intp, center_tiles, intp, offsets, intp, intp), codegen


@intrinsic
def compute_tile_distances(
    _: Any, matrix: Any, first_row: Any, last_row: Any, tiles: Any, tile_index: Any
) -> IntrinsicDefinition:
    """Return `ROW_UNROLL` vectors of squared distances, from consecutive rows to the 16 points of a float64 tile.

    The tile starts at the flat index `tile_index` of `tiles`. Row indices above `last_row` are clamped to it.
    """
    vector_type = VectorType(types.float64)
    return_type = types.UniTuple(vector_type, ROW_UNROLL)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix_value, first_value, last_value, tiles_value, index_value = arguments
        array = context.make_array(matrix)(context, builder, matrix_value)
        tile_data = get_data_pointer(context, builder, tiles, tiles_value)
        column_count = builder.extract_value(array.shape, 1)
        rows = [builder.add(first_value, INT64(row_offset)) for row_offset in range(ROW_UNROLL)]
        rows = [emit_min(builder, row, last_value) for row in rows]
        row_pointers = [builder.gep(array.data, [builder.mul(row, column_count)]) for row in rows]

        def accumulate_column(column: Any, sums: Sequence[Any]) -> list[Any]:
            column_index = builder.add(index_value, builder.mul(column, INT64(LANE_COUNT)))
            points = emit_load(builder, builder.gep(tile_data, [column_index]))
            values = [emit_splat(builder, builder.load(builder.gep(pointer, [column]))) for pointer in row_pointers]
            differences = [builder.fsub(points, emit_convert(builder, x, ir.DoubleType())) for x in values]
            return [emit_math(builder, "fmuladd", d, d, total) for d, total in zip(differences, sums, strict=True)]

        zeros = [vector_type.llvm_type(None)] * ROW_UNROLL
        sums = emit_accumulation_loop(builder, zeros, column_count, accumulate_column)
        return context.make_tuple(builder, return_type, sums)

    return return_type(matrix, types.intp, types.intp, tiles, types.intp), codegen
