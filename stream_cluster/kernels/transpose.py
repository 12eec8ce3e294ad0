"""Transpose rows of points into a float32 tile, in 8 × 8 blocks in vector registers.

With few centers, a scalar transpose takes longer than the search itself.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from stream_cluster.core.arrays import Float32s, Floats, Matrix
from stream_cluster.kernels.codegen import emit_broadcast, intrinsic
from stream_cluster.kernels.jit import inline

BLOCK_SIZE = 8

_FLOAT64_VECTOR = ir.VectorType(ir.DoubleType(), BLOCK_SIZE)
_FLOAT32_VECTOR = ir.VectorType(ir.FloatType(), BLOCK_SIZE)
_INDEX_VECTOR = ir.VectorType(ir.IntType(32), BLOCK_SIZE)
_INTERLEAVE_MASKS = [
    _INDEX_VECTOR([lane // 2 + lane % 2 * BLOCK_SIZE + half for lane in range(BLOCK_SIZE)])
    for half in (0, BLOCK_SIZE // 2)
]


@intrinsic
def _transpose_block(
    _: Any, points: Any, origin: Any, tile: Any, row: Any, j: Any, lane: Any, scale: Any
) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [context.make_array(signature.args[n])(context, builder, arguments[n]) for n in range(3)]
        row, column, lane, scale = arguments[3:]

        def emit_address(array: Any, first: Any, row_offset: int, column_offset: Any) -> Any:
            dimension_count = builder.extract_value(array.shape, len(array.shape.type) - 1)
            start = builder.add(
                builder.mul(builder.add(first, first.type(row_offset)), dimension_count), column_offset
            )
            vector_type = ir.VectorType(
                context.get_data_type(signature.args[arrays.index(array)].dtype), BLOCK_SIZE
            )
            return builder.bitcast(builder.gep(array.data, [start]), vector_type.as_pointer())

        origin_value = builder.load(emit_address(arrays[1], row.type(0), 0, column), align=8)
        factor = emit_broadcast(builder, scale, BLOCK_SIZE)
        block = []
        for row_offset in range(BLOCK_SIZE):
            values = builder.load(emit_address(arrays[0], row, row_offset, column), align=4)
            values = values if values.type == _FLOAT64_VECTOR else builder.fpext(values, _FLOAT64_VECTOR)
            block.append(
                builder.fptrunc(builder.fmul(builder.fsub(values, origin_value), factor), _FLOAT32_VECTOR)
            )
        for _ in range(3):  # three rounds of interleaving the upper and lower halves transpose the block
            row_pairs = zip(block[: BLOCK_SIZE // 2], block[BLOCK_SIZE // 2 :], strict=True)
            block = [
                builder.shuffle_vector(upper, lower, half)
                for upper, lower in row_pairs
                for half in _INTERLEAVE_MASKS
            ]
        for row_offset, values in enumerate(block):
            builder.store(values, emit_address(arrays[2], column, row_offset, lane), align=4)

    signature = types.void(points, origin, tile, types.intp, types.intp, types.intp, types.float64)
    return (signature, generate_code) if points.layout == origin.layout == tile.layout == "C" else None


@inline
def fill_tile(
    points: Matrix, start: int, point_count: int, origin: Floats, scale: float, tile: Float32s
) -> None:
    """Set `tile[j, i] = (points[start + i, j] - origin[j]) * scale` for i below `point_count`."""
    dimension_count = points.shape[1]
    transposed_count = point_count // BLOCK_SIZE * BLOCK_SIZE if dimension_count >= BLOCK_SIZE else 0
    for i in range(0, transposed_count, BLOCK_SIZE):
        for j in range(0, dimension_count, BLOCK_SIZE):
            _transpose_block(points, origin, tile, start + i, min(j, dimension_count - BLOCK_SIZE), i, scale)
    for j in range(dimension_count if transposed_count < point_count else 0):
        origin_value = origin[j]
        for i in range(np.uint64(transposed_count), np.uint64(point_count)):
            tile[j, i] = (points[np.uint64(start) + i, j] - origin_value) * scale
