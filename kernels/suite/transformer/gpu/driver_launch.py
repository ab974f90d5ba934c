"""Launch an empty kernel by calling CUDA's driver directly, which costs about what a launch from C does."""

import ctypes
import functools
from collections.abc import Callable

from kernelfleet.kernels.errors import Unavailable

LIBRARY = "libcuda.so.1"
PTX = b".version 6.3\n.target sm_50\n.address_size 64\n.visible .entry nothing() { ret; }\n"


def reason_to_skip() -> str | None:
    from numba import cuda

    return "the simulator has no driver" if cuda.config.ENABLE_CUDASIM else None


def prepare() -> tuple[Callable[[], int]]:
    """Load the kernel into the current context, and return a function that launches it on the default stream."""
    driver, module, kernel = ctypes.CDLL(LIBRARY), ctypes.c_void_p(), ctypes.c_void_p()
    _check(driver.cuModuleLoadData(ctypes.byref(module), PTX))
    _check(driver.cuModuleGetFunction(ctypes.byref(kernel), module, b"nothing"))
    # One block of one thread, with no shared memory, stream or arguments.
    return (functools.partial(driver.cuLaunchKernel, kernel, *[1] * 6, 0, None, None, None),)


def launch(configured: Callable[[], int]) -> None:
    _check(configured())


def _check(code: int) -> None:
    if code:
        raise Unavailable(f"CUDA's driver gave the error {code}")
