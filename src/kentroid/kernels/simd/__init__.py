"""A portable SIMD layer for Numba: a vector type, memory intrinsics, 16-row tiles and dot-product micro-kernels.

Only compiled code can call the intrinsics. Those that have a NumPy or LLVM counterpart (`minimum`, `where`, `fma`,
`splat`) use its name.
"""
