"""These are the CPU kernels for the transformer operations that the dispatcher chooses an implementation for.

Matmul, dequantisation and SIMD attention are not here. They come from ``linear``, ``q4k`` and ``attention``.
"""
