"""What users' code can change for all that runs after it in a process: the floating-point mode and the clocks.

They are saved when this module is imported, which a measuring process does before it loads any benchmark.
"""

import ctypes
import sys
import time

#: Bytes that are enough for ``fenv_t``, the C library's floating-point state, on any platform.
_FENV_BYTES = 256
_CLOCKS = {
    name: getattr(time, name)
    for clock in ("time", "monotonic", "perf_counter", "process_time", "thread_time", "clock_gettime")
    for name in (clock, f"{clock}_ns")
}
_process = ctypes.CDLL(None)
_saved = ctypes.create_string_buffer(_FENV_BYTES)
_process.fegetenv(_saved)


def _mode(smallest: float = sys.float_info.min, slight: float = sys.float_info.epsilon / 8) -> set[str]:
    """Find this thread's unusual settings by arithmetic, which works on every CPU.

    The numbers are arguments so that Python cannot work out the answers beforehand.
    """
    found = {
        "flush-to-zero on": smallest / 2 * 2 != smallest,
        "another rounding mode set": not 1 + slight == 1 - slight == 1,
    }
    return {setting for setting, is_set in found.items() if is_set}


_USUAL = _mode()


def restore_floating_point() -> str | None:
    """Put this thread's floating-point mode back. If it had changed, say how, in words that follow "it"."""
    changed = _mode() - _USUAL
    _process.fesetenv(_saved)
    if not changed:
        return None
    return f"left {' and '.join(sorted(changed))}, which changes other code's answers; restore it before returning"


def restore_clocks() -> str | None:
    """Put back the clocks in Python's ``time`` module. If one had been replaced, say so, in words that follow "it"."""
    if _CLOCKS.items() <= vars(time).items():
        return None
    replaced = next(name for name, clock in _CLOCKS.items() if vars(time).get(name) is not clock)
    vars(time).update(_CLOCKS)
    return f"replaced the clock, time.{replaced}"


def restore() -> str | None:
    """Put everything back, and say what had changed."""
    mode, clocks = restore_floating_point(), restore_clocks()
    return clocks or mode
