"""The ops on an NVIDIA GPU. Only ``launching`` may be imported without numba-cuda."""
