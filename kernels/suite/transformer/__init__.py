"""Kernels for eleven transformer operations, on the CPU and on NVIDIA GPUs. The ``dispatch`` family measures them."""
