"""Say in words how a process ended."""

import signal

_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}


def signal_name(code: int) -> str:
    """Name the signal behind a negative exit code. Real-time signals have only a number."""
    return _SIGNAL_NAMES.get(-code, f"signal {-code}")
