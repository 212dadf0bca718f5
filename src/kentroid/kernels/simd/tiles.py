"""Tiles: 16 rows, transposed so that each column is one vector.

The intrinsics here select their rows as `matrix[base_row + row_offsets[position : position + 16]]`. They prefetch later
rows, so `PREFETCH_DISTANCE` more valid elements of the int32 list `row_offsets` must follow those of the tile.
"""

from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kentroid.kernels.simd.codegen import (
    INT64,
    LLVM_TYPES,
    IntrinsicDefinition,
    emit_accumulation_loop,
    emit_concatenate,
    emit_convert,
    emit_load,
    emit_math,
    emit_min,
    emit_prefetch,
    emit_shuffle,
    emit_slice,
    emit_splat,
    emit_store,
    get_data_pointer,
)
from kentroid.kernels.simd.layout import CACHE_LINE_BYTES, LANE_COUNT
from kentroid.kernels.simd.vector import VectorType

QUAD_SIZE = 4  # Columns are transposed in quads of four, so the length of a float tile is padded to a multiple of this.
PREFETCH_DISTANCE = 3 * LANE_COUNT  # In rows. A tile of short rows is processed in less than one memory latency.


def _emit_transpose(builder: Any, vectors: Sequence[Any]) -> list[Any]:
    """Transpose each of the four 4 x 4 blocks of the 4 x 16 matrix whose rows are `vectors`."""

    def shuffle_blocks(first: Any, second: Any, pattern: Sequence[int]) -> Any:
        indices = [block_start + lane for block_start in range(0, LANE_COUNT, QUAD_SIZE) for lane in pattern]
        return emit_shuffle(builder, first, second, indices)

    # The first stage interleaves single lanes, and the second interleaves pairs of lanes.
    interleaved = []
    for lane in (0, 2):
        pattern = (lane, LANE_COUNT + lane, lane + 1, LANE_COUNT + lane + 1)
        interleaved.append([shuffle_blocks(vectors[row], vectors[row + 1], pattern) for row in (0, 2)])
    return [
        shuffle_blocks(first, second, (lane, lane + 1, LANE_COUNT + lane, LANE_COUNT + lane + 1))
        for first, second in interleaved
        for lane in (0, 2)
    ]


class _SelectedRows:
    """Emits access to the 16 rows of a tile.

    The first four arguments of the intrinsic must be `matrix`, `base_row`, `row_offsets` and `position`.
    """

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        matrix, base_row, row_offsets, position = arguments[:4]
        array = context.make_array(signature.args[0])(context, builder, matrix)
        self._builder = builder
        self._data = array.data
        self._base_row = base_row
        self._row_offsets = builder.gep(get_data_pointer(context, builder, signature.args[2], row_offsets), [position])
        self._columns_per_line = 8 * CACHE_LINE_BYTES // signature.args[0].dtype.bitwidth
        self.column_count = builder.extract_value(array.shape, 1)
        self.row_pointers = [self._emit_row_pointer(INT64(lane)) for lane in range(LANE_COUNT)]

    def _emit_row_pointer(self, index: Any) -> Any:
        builder = self._builder
        row_offset = builder.sext(builder.load(builder.gep(self._row_offsets, [index])), INT64)
        return builder.gep(self._data, [builder.mul(builder.add(self._base_row, row_offset), self.column_count)])

    def load_quad(self, column: Any, valid_count: Any = None) -> list[Any]:
        """Load four columns of every row, as four vectors that `_emit_transpose` converts to columns."""
        builder = self._builder
        quads = [emit_load(builder, builder.gep(row, [column]), QUAD_SIZE, valid_count) for row in self.row_pointers]
        return [emit_concatenate(builder, quads[start::QUAD_SIZE]) for start in range(QUAD_SIZE)]

    def prefetch_row_ends(self) -> None:
        """Prefetch the first cache line, and for longer rows the last, of the tile `PREFETCH_DISTANCE` rows ahead."""
        builder = self._builder
        row_pointers = [self._emit_row_pointer(INT64(PREFETCH_DISTANCE + lane)) for lane in range(LANE_COUNT)]
        for pointer in row_pointers:
            emit_prefetch(builder, pointer)
        with builder.if_then(builder.icmp_signed(">", self.column_count, INT64(self._columns_per_line // 4))):
            for pointer in row_pointers:
                emit_prefetch(builder, builder.gep(pointer, [builder.sub(self.column_count, INT64(1))]))

    def prefetch_next_tile(self, quad: Any) -> None:
        """Prefetch as many bytes of the next tile as one quad reads of this tile, to keep the memory bus busy."""
        builder = self._builder
        quads_per_line = self._columns_per_line // QUAD_SIZE
        rows_per_quad = LANE_COUNT // quads_per_line
        next_line = builder.add(builder.udiv(quad, INT64(quads_per_line)), INT64(1))
        column = builder.mul(next_line, INT64(self._columns_per_line))
        first_lane = builder.mul(builder.urem(quad, INT64(quads_per_line)), INT64(rows_per_quad))
        with builder.if_then(builder.icmp_signed("<", column, builder.sub(self.column_count, INT64(1)))):
            for lane in range(rows_per_quad):
                row_pointer = self._emit_row_pointer(builder.add(first_lane, INT64(LANE_COUNT + lane)))
                emit_prefetch(builder, builder.gep(row_pointer, [column]))

    def emit_quad_loop(self, emit_body: Callable[[Any, Any], None]) -> None:
        """Emit `emit_body(quad, first_column)` for each quad of at least four columns. The last two can overlap."""
        builder = self._builder
        last_start = builder.sub(self.column_count, INT64(QUAD_SIZE))
        quad_count = builder.udiv(builder.add(self.column_count, INT64(QUAD_SIZE - 1)), INT64(QUAD_SIZE))
        with cgutils.for_range(builder, quad_count) as loop:
            emit_body(loop.index, emit_min(builder, builder.mul(loop.index, INT64(QUAD_SIZE)), last_start))


def _emit_column_pointer(builder: Any, tile: Any, first_column: Any, column_offset: int) -> Any:
    return builder.gep(tile, [builder.mul(builder.add(first_column, INT64(column_offset)), INT64(LANE_COUNT))])


def _emit_store_quad(builder: Any, tile: Any, first_column: Any, columns: Sequence[Any]) -> None:
    for column_offset, vector in enumerate(columns):
        emit_store(builder, _emit_column_pointer(builder, tile, first_column, column_offset), vector)


@intrinsic
def pack_float_tile(
    _: Any,
    matrix: Any,
    base_row: Any,
    row_offsets: Any,
    position: Any,
    origin: Any,
    scale: Any,
    out: Any,
    out_index: Any,
) -> IntrinsicDefinition:
    """Write `(rows - origin) * scale` as a float32 tile at `out[out_index]`, and return the squared norms of its rows.

    `origin` is float64, padded with zeros to a multiple of four, and exactly representable in the dtype of `matrix`.
    """
    return_type = VectorType(types.float32)
    input_type = LLVM_TYPES[matrix.dtype]

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = _SelectedRows(context, builder, signature, arguments)
        origin_value, scale_value, out_value, out_index_value = arguments[4:]
        origin_data = get_data_pointer(context, builder, origin, origin_value)
        tile = builder.gep(get_data_pointer(context, builder, out, out_value), [out_index_value])
        scales = emit_convert(builder, emit_splat(builder, scale_value), input_type)

        def pack_quad(quad: Any, sums: Sequence[Any], valid_count: Any = None) -> list[Any]:
            if valid_count is None:
                rows.prefetch_next_tile(quad)
            first_column = builder.mul(quad, INT64(QUAD_SIZE))
            origin_quad = emit_load(builder, builder.gep(origin_data, [first_column]), QUAD_SIZE)
            origins = emit_concatenate(builder, [emit_convert(builder, origin_quad, input_type)] * QUAD_SIZE)
            vectors = []
            for values in rows.load_quad(first_column, valid_count):
                scaled = builder.fmul(builder.fsub(values, origins), scales)
                vectors.append(emit_convert(builder, scaled, LLVM_TYPES[types.float32]))
            columns = _emit_transpose(builder, vectors)
            _emit_store_quad(builder, tile, first_column, columns)
            return [emit_math(builder, "fmuladd", x, x, total) for x, total in zip(columns, sums, strict=True)]

        rows.prefetch_row_ends()
        full_quad_count = builder.udiv(rows.column_count, INT64(QUAD_SIZE))
        remainder = builder.urem(rows.column_count, INT64(QUAD_SIZE))
        sums = emit_accumulation_loop(builder, [return_type.llvm_type(None)] * QUAD_SIZE, full_quad_count, pack_quad)
        partial_quad_count = builder.zext(builder.icmp_unsigned(">", remainder, INT64(0)), INT64)
        sums = emit_accumulation_loop(
            builder, sums, partial_quad_count, lambda _, sums: pack_quad(full_quad_count, sums, remainder)
        )
        return builder.fadd(builder.fadd(*sums[:2]), builder.fadd(*sums[2:]))

    return return_type(matrix, types.intp, row_offsets, types.intp, origin, types.float64, out, types.intp), codegen


@intrinsic
def pack_word_tile(
    _: Any, matrix: Any, base_row: Any, row_offsets: Any, position: Any, tile: Any
) -> IntrinsicDefinition:
    """Transpose 16 rows of an int32 `matrix`, which has at least four columns, into `tile`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows = _SelectedRows(context, builder, signature, arguments)
        tile_data = get_data_pointer(context, builder, tile, arguments[4])

        def pack_quad(quad: Any, first_column: Any) -> None:
            rows.prefetch_next_tile(quad)
            _emit_store_quad(builder, tile_data, first_column, _emit_transpose(builder, rows.load_quad(first_column)))

        rows.prefetch_row_ends()
        rows.emit_quad_loop(pack_quad)

    return types.void(matrix, types.intp, row_offsets, types.intp, tile), codegen


@intrinsic
def unpack_word_tile(
    _: Any, matrix: Any, base_row: Any, row_offsets: Any, position: Any, tile: Any
) -> IntrinsicDefinition:
    """Transpose `tile` into 16 rows of an int32 `matrix`. This is the inverse of `pack_word_tile`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows = _SelectedRows(context, builder, signature, arguments)
        tile_data = get_data_pointer(context, builder, tile, arguments[4])

        def unpack_quad(quad: Any, first_column: Any) -> None:
            columns = [
                emit_load(builder, _emit_column_pointer(builder, tile_data, first_column, column_offset))
                for column_offset in range(QUAD_SIZE)
            ]
            vectors = _emit_transpose(builder, columns)
            for lane, row_pointer in enumerate(rows.row_pointers):
                values = emit_slice(builder, vectors[lane % QUAD_SIZE], lane - lane % QUAD_SIZE, QUAD_SIZE)
                emit_store(builder, builder.gep(row_pointer, [first_column]), values)

        rows.emit_quad_loop(unpack_quad)

    return types.void(matrix, types.intp, row_offsets, types.intp, tile), codegen
