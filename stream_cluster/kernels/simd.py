"""A SIMD vector of float32 or float64 values, for kernels.

LLVM does not keep a block of accumulators in registers by itself; these intrinsics make that explicit and
portable. Vectors of one precision support `+`, `-`, `*` and `/`.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

from stream_cluster.kernels.codegen import emit_broadcast, emit_pointer, intrinsic

_CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _CPU_FEATURES else 8
"""The widest vector that keeps a kernel's accumulators in registers. Stored data must not depend on it."""


class _SimdVectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


def _get_vector_type(dtype: Any) -> Any:
    return ir.VectorType(ir.FloatType() if dtype == types.float32 else ir.DoubleType(), LANES)


register_model(_SimdVectorType)(
    lambda manager, value_type: models.PrimitiveModel(manager, value_type, _get_vector_type(value_type.dtype))
)


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = _get_vector_type(signature.args[0].dtype)
    return emit_pointer(context, builder, signature.args[0], arguments[0], arguments[1], vector)


def _is_contiguous_float_array(array: Any) -> bool:
    return bool(array.dtype in (types.float32, types.float64) and array.layout == "C")


@intrinsic
def load_vector(_: Any, array: Any, start: Any) -> Any:
    """Load `LANES` values from flat offset `start` of a C-contiguous array. Bounds are not checked."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, arguments), align=4)

    return (
        (_SimdVectorType(array.dtype)(array, types.intp), generate_code)
        if _is_contiguous_float_array(array)
        else None
    )


@intrinsic
def store_vector(_: Any, array: Any, start: Any, values: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _emit_address(context, builder, signature, arguments), align=4)

    return (
        (types.void(array, types.intp, _SimdVectorType(array.dtype)), generate_code)
        if _is_contiguous_float_array(array)
        else None
    )


def _generate_broadcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return emit_broadcast(builder, arguments[-1], LANES)


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """The same float32 value in every lane."""
    return _SimdVectorType(types.float32)(types.float32), _generate_broadcast


@intrinsic
def broadcast_like(_: Any, prototype: Any, value: Any) -> Any:
    """The same value in every lane, in the precision of an array or of other lanes."""
    return _SimdVectorType(prototype.dtype)(prototype, prototype.dtype), _generate_broadcast


@intrinsic
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Return `then if left < right else otherwise`, lane by lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return then(left, left, then, then), generate_code


@intrinsic
def compare_less(_: Any, left: Any, right: Any) -> Any:
    """An integer with a bit set for each lane in which `left` is less."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered("<", *arguments), ir.IntType(LANES))
        return builder.zext(mask, ir.IntType(64))

    return types.int64(left, left), generate_code


def _create_llvm_call(name: str) -> Callable[..., Any]:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        dtype = signature.return_type.dtype
        value_type = ir.FunctionType(_get_vector_type(dtype), [_get_vector_type(dtype)] * len(arguments))
        full_name = f"llvm.{name}.v{LANES}f{dtype.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, value_type, full_name), arguments)

    return generate_code


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    return left(left, left, left), _create_llvm_call("fmuladd")


@intrinsic
def vector_abs(_: Any, values: Any) -> Any:
    return values(values), _create_llvm_call("fabs")


@intrinsic
def vector_sqrt(_: Any, values: Any) -> Any:
    return values(values), _create_llvm_call("sqrt")


def _create_reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while half := vector.type.count // 2:
            half_masks = (
                ir.VectorType(ir.IntType(32), half)(list(range(offset, offset + half)))
                for offset in (0, half)
            )
            vector = combine(builder, *(builder.shuffle_vector(vector, vector, mask) for mask in half_masks))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return generate_code


@intrinsic
def reduce_min(_: Any, values: Any) -> Any:
    """Return the minimum over the lanes, none of which may be NaN."""
    return values.dtype(values), _create_reduction(
        lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
    )


@intrinsic
def reduce_sum(_: Any, values: Any) -> Any:
    return values.dtype(values), _create_reduction(lambda builder, a, b: builder.fadd(a, b))


def _register_operator(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: a if isinstance(a, _SimdVectorType) and a == b else None)
    lower_builtin(operation, _SimdVectorType, _SimdVectorType)(
        lambda _c, builder, _s, operands: getattr(builder, instruction)(*operands)
    )


_register_operator(operator.add, "fadd")
_register_operator(operator.iadd, "fadd")
_register_operator(operator.truediv, "fdiv")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
