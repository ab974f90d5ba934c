"""Linux grants the AMX tile registers to each process on request. Without that, the first use is SIGILL."""

import ctypes
import functools
import os
import sys

_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18


@functools.cache
def refusal() -> str | None:
    """Ask for the tiles, on an x86 host that has them. Returns why they cannot be used, or None if they can."""
    if sys.platform != "linux":
        return "AMX is only supported on Linux"
    if ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))):
        return f"the OS refused permission to use AMX ({os.strerror(ctypes.get_errno())})"
    return None
