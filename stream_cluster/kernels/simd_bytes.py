"""Intrinsics on 64-byte blocks and 64-bit words. Bounds are not checked, so arrays must be padded."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stream_cluster.kernels.codegen import emit_broadcast, emit_pointer, intrinsic

BLOCK_BYTES = 64

_BYTES = ir.VectorType(ir.IntType(8), BLOCK_BYTES)
_WORD = ir.IntType(64)


def _emit_byte_broadcast(builder: Any, value: Any) -> Any:
    return emit_broadcast(builder, builder.trunc(value, ir.IntType(8)), BLOCK_BYTES)


@intrinsic
def match_byte_range(_: Any, array: Any, start: Any, low: Any, high: Any) -> Any:
    """Return a mask in which bit i is set if `low <= array[start + i] <= high`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, start, low, high = arguments
        block = builder.load(emit_pointer(context, builder, signature.args[0], array, start, _BYTES), align=1)
        shifted = builder.sub(block, _emit_byte_broadcast(builder, low))
        in_range = builder.icmp_unsigned("<=", shifted, _emit_byte_broadcast(builder, builder.sub(high, low)))
        return builder.bitcast(in_range, _WORD)

    return types.int64(array, types.int64, types.int64, types.int64), generate_code


@intrinsic
def copy_block(_: Any, source: Any, start: Any, target: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, start, target, offset = arguments
        block = builder.load(
            emit_pointer(context, builder, signature.args[0], source, start, _BYTES), align=1
        )
        builder.store(
            block, emit_pointer(context, builder, signature.args[2], target, offset, _BYTES), align=1
        )

    return types.void(source, types.int64, target, types.int64), generate_code


@intrinsic
def load_int64(_: Any, array: Any, start: Any) -> Any:
    """Load the 8 bytes at `start` as a little-endian integer."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, start = arguments
        return builder.load(emit_pointer(context, builder, signature.args[0], array, start, _WORD), align=1)

    return types.int64(array, types.int64), generate_code


@intrinsic
def prefetch_element(_: Any, array: Any, offset: Any) -> Any:
    """Prefetch the element at flat `offset` into the CPU cache."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, offset = arguments
        address = emit_pointer(context, builder, signature.args[0], array, offset, ir.IntType(8))
        flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # read access, highest locality, data cache
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"),
            [address, *flags],
        )

    return types.void(array, types.int64), generate_code


@intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit, or 64 if `bits` is 0."""
    return types.int64(types.int64), lambda _c, builder, _s, arguments: builder.cttz(
        arguments[0], ir.IntType(1)(0)
    )


@intrinsic
def count_leading_zeros(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _c, builder, _s, arguments: builder.ctlz(
        arguments[0], ir.IntType(1)(0)
    )


@intrinsic
def mix_hash(_: Any, left: Any, right: Any) -> Any:
    """The two halves of the 128-bit product, xored: one step of a fast hash."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int128 = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, int128) for argument in arguments))
        return builder.xor(
            builder.trunc(product, _WORD), builder.trunc(builder.lshr(product, int128(64)), _WORD)
        )

    return types.int64(types.int64, types.int64), generate_code
