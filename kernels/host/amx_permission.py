"""Ask Linux for permission to use the AMX tile registers.

Linux grants them to each process on request. Without that, the first use of one raises SIGILL.
"""

import ctypes
import functools
import os
import sys

#: The number of the ``arch_prctl`` system call, and its arguments ``ARCH_REQ_XCOMP_PERM`` and ``XFEATURE_XTILEDATA``.
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18


@functools.cache
def refusal() -> str | None:
    """Ask for the tiles, on an x86 host that has them. Returns why they cannot be used, or None if they can."""
    if sys.platform != "linux":
        return "AMX is only supported on Linux"
    if ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))):
        return f"the OS refused permission to use AMX ({os.strerror(ctypes.get_errno())})"
    return None
