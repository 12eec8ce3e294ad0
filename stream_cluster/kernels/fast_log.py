"""An approximate SIMD logarithm, for kernels that only compare sums of logarithms."""

from typing import Any

import numpy as np
from llvmlite import ir

from stream_cluster.kernels.codegen import intrinsic
from stream_cluster.kernels.jit import inline
from stream_cluster.kernels.simd import LANES, broadcast, multiply_add

_BITS = ir.VectorType(ir.IntType(32), LANES)


@intrinsic
def _extract_bits(_: Any, values: Any, mask: Any) -> Any:
    """Return `values & mask`, read as an integer and converted to float32."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = (builder.bitcast(argument, _BITS) for argument in arguments)
        return builder.sitofp(builder.and_(*bits), arguments[0].type)

    return values(values, values), generate_code


_EXPONENT_MASK, _FRACTION_MASK = np.array([0x7F800000, 0x007FFFFF], np.int32).view(np.float32)


@inline
def fast_log2(values: Any) -> Any:
    """Return log2 of positive `values` by a cubic in the mantissa: within 0.001, exact at powers of two."""
    step = broadcast(np.float32(2.0**-23))
    exponent = multiply_add(
        _extract_bits(values, broadcast(_EXPONENT_MASK)), step, broadcast(np.float32(-127))
    )
    fraction = _extract_bits(values, broadcast(_FRACTION_MASK)) * step
    polynomial = multiply_add(fraction, broadcast(np.float32(0.15922)), broadcast(np.float32(-0.582085)))
    return multiply_add(
        multiply_add(fraction, polynomial, broadcast(np.float32(1.422865))), fraction, exponent
    )
