"""Prints the PTX of every CUDA kernel, by name. It needs no GPU."""

import json
from types import SimpleNamespace

from numba import cuda, float32, int32, int64, uint8

from kernelfleet.kernels.suite.transformer.gpu import limits, products, streaming

# A device function asks for the current GPU's version when it is first called.
cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))

flat, rows, cube = float32[::1], float32[:, ::1], float32[:, :, ::1]
KERNELS = {
    streaming._silu: (flat, flat),
    streaming._add: (flat, flat, flat),
    streaming._copy: (flat, flat),
    streaming._look_up: (int32[::1], rows, rows),
    streaming._row_sums: (rows, flat),
    streaming._rms_norm: (rows, flat, rows),
    streaming._softmax: (rows, rows),
    streaming._rope: (rows, rows, rows),
    streaming._dequantize: (uint8[:, ::1], rows),
    products._tiled: (rows, rows, rows),
    products._dots: (rows, rows, rows),
    products._attention: (cube, cube, cube, cube),
    limits._read: (flat,),
    limits._fma: (flat, int64),
    limits._nothing: (),
}


def ptx(kernel, types):
    return cuda.compile_ptx(kernel.py_func, types, cc=(8, 0), fastmath=bool(kernel.targetoptions.get("fastmath")))[0]


print(json.dumps({kernel.py_func.__name__: ptx(kernel, types) for kernel, types in KERNELS.items()}))
