"""These are the NVIDIA GPU implementations of the transformer operations that the dispatcher chooses between.

Only ``launching`` and ``peers`` may be imported without numba-cuda.
"""
