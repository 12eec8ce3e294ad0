"""Add a point's weighted offset from a center to a row of sums, in float64 vector registers.

In few dimensions a scalar loop costs more than the search, since LLVM checks for aliasing at every row.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from stream_cluster.core.arrays import Floats, Matrix
from stream_cluster.kernels.codegen import emit_broadcast, emit_pointer, intrinsic
from stream_cluster.kernels.jit import inline


def _create_adder(lane_count: int) -> Callable[..., Any]:
    float64_vector = ir.VectorType(ir.DoubleType(), lane_count)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def emit_address(array: int, start: int) -> Any:
            vector_type = ir.VectorType(context.get_data_type(signature.args[array].dtype), lane_count)
            return emit_pointer(
                context, builder, signature.args[array], arguments[array], arguments[start], vector_type
            )

        sums = emit_address(0, 2)
        center = emit_address(1, 2)
        point = builder.load(emit_address(3, 4), align=4)
        point = point if point.type == float64_vector else builder.fpext(point, float64_vector)
        weight = emit_broadcast(builder, arguments[5], lane_count)
        offset = builder.fmul(weight, builder.fsub(point, builder.load(center, align=8)))
        builder.store(builder.fadd(builder.load(sums, align=8), offset), sums, align=8)

    @intrinsic
    def add_lanes(_: Any, sums: Any, centers: Any, row: Any, points: Any, point: Any, weight: Any) -> Any:
        signature = types.void(sums, centers, types.intp, points, types.intp, types.float64)
        return (signature, generate_code) if sums.layout == centers.layout == points.layout == "C" else None

    return add_lanes


_add_eight, _add_four, _add_two, _add_one = map(_create_adder, (8, 4, 2, 1))


@inline
def add_offset(sums: Floats, centers: Floats, row: int, points: Matrix, i: int, weight: float) -> None:
    """`sums[row] += weight * (points[i] - centers[row])`. Bounds are not checked."""
    dimension_count = points.shape[1]
    row_offset = row * dimension_count
    point_offset = i * dimension_count
    j = 0
    while j + 8 <= dimension_count:
        _add_eight(sums, centers, row_offset + j, points, point_offset + j, weight)
        j += 8
    if dimension_count & 4:
        _add_four(sums, centers, row_offset + j, points, point_offset + j, weight)
        j += 4
    if dimension_count & 2:
        _add_two(sums, centers, row_offset + j, points, point_offset + j, weight)
        j += 2
    if dimension_count & 1:
        _add_one(sums, centers, row_offset + j, points, point_offset + j, weight)
