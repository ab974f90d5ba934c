"""Shared memory in which the measuring process notes which variant it is running, and its deadline.

The supervisor reads it to blame a crash or a hang on the right variant, even after the process has died. A message for
every sample would wake the supervisor, and so disturb the measurement. In ``ab`` the measuring process may be another
version of kernelfleet, so the layout must stay as it is.
"""

import mmap
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

#: The running variant's index (-1 for none), and the deadline.
_SLOT = struct.Struct("qd")
SIZE = _SLOT.size
#: The minimum timeout for building a case, importing a library or compiling. That time does not count against the
#: variant's own timeout.
SETUP_SECONDS = 60.0


def read(memory: mmap.mmap, variants: Sequence[str]) -> tuple[str | None, float]:
    """Return the running variant, if any, and the `time.monotonic` at which the current step is overdue."""
    index, deadline = _SLOT.unpack(memory[:SIZE])
    return (variants[index] if index >= 0 else None), deadline


def extend(memory: mmap.mmap, timeout: float) -> None:
    """Record that no variant is running, and start a new deadline. Use it after the child has waited for its turn."""
    memory[:SIZE] = _SLOT.pack(-1, time.monotonic() + max(timeout, SETUP_SECONDS))


class Watch:
    """Records, for one case, which variant is running and how much of its timeout is left."""

    def __init__(self, memory: mmap.mmap, variants: Sequence[str], timeout: float) -> None:
        self._memory, self._variants = memory, list(variants)
        self._seconds_left = dict.fromkeys(variants, timeout)
        self._setup_timeout = max(timeout, SETUP_SECONDS)
        self._mark(None, self._setup_timeout)

    def seconds_left(self, name: str) -> float:
        return self._seconds_left[name]

    @contextmanager
    def variant(self, name: str) -> Iterator[None]:
        """Count the time in this block against the variant's timeout."""
        start = time.monotonic()
        with self._doing(name, self._seconds_left[name]):
            yield
        self._seconds_left[name] -= time.monotonic() - start

    @contextmanager
    def setting_up(self, name: str) -> Iterator[None]:
        """Blame the variant for a crash in this block, but do not count its time."""
        with self._doing(name, self._setup_timeout):
            yield

    @contextmanager
    def _doing(self, name: str, seconds: float) -> Iterator[None]:
        self._mark(name, seconds)
        try:
            yield
        finally:
            self._mark(None, self._setup_timeout)

    def _mark(self, name: str | None, seconds: float) -> None:
        index = -1 if name is None else self._variants.index(name)
        self._memory[:SIZE] = _SLOT.pack(index, time.monotonic() + seconds)
