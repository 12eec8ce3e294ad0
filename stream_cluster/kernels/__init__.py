"""JIT set-up, SIMD intrinsics, distance kernels and searches. Only this package imports numba."""
