"""Helpers that emit LLVM IR, shared by the intrinsics."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
"""numba's decorator, with a type annotation."""


def emit_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, pointee: Any) -> Any:
    """Return the address of the element at flat `offset` of `array`, as a pointer to type `pointee`."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), pointee.as_pointer())


def emit_broadcast(builder: Any, value: Any, lane_count: int) -> Any:
    """Return a vector that holds the scalar `value` in each of `lane_count` lanes."""
    undefined = ir.VectorType(value.type, lane_count)(ir.Undefined)
    vector = builder.insert_element(undefined, value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), lane_count)(None))
