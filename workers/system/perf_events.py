"""Linux's ``perf_event_open``. Only user space is counted, which needs no privilege.

`launcher` uses this too, so it imports only the standard library.
"""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

_HARDWARE, _SOFTWARE = 0, 1
#: Each event's ``type`` and ``config``, from linux/perf_event.h.
EVENTS = {
    "cycles": (_HARDWARE, 0),
    "instructions": (_HARDWARE, 1),
    "cache_references": (_HARDWARE, 2),
    "cache_misses": (_HARDWARE, 3),
    "branches": (_HARDWARE, 4),
    "branch_misses": (_HARDWARE, 5),
    "ref_cycles": (_HARDWARE, 9),
    "task_clock": (_SOFTWARE, 1),
    "page_faults": (_SOFTWARE, 2),
    "minor_faults": (_SOFTWARE, 5),
    "major_faults": (_SOFTWARE, 6),
}
_SYSTEM_CALLS = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319}
_DISABLED, _INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR, _ENABLE_ON_EXEC = 1, 1 << 1, 1 << 5, 1 << 6, 1 << 12
_WITH_TIMES_ENABLED_AND_RUNNING, _CLOSE_ON_EXEC = 3, 8
#: The first version of ``struct perf_event_attr``: type, size, config, period, sample type, read format and flags.
_ATTRIBUTES = struct.Struct("IIQQQQQ16x")
#: With more events than the CPU has counters, they take turns. A count is scaled up if it ran this share of the time.
_LEAST_SHARE = 0.25


class Total(NamedTuple):
    events: int = 0
    enabled_ns: int = 0
    running_ns: int = 0


def scaled(total: Total) -> float | None:
    """Return the count for the whole time that it was enabled, or None if it ran for too little of that."""
    if total.running_ns < _LEAST_SHARE * total.enabled_ns:
        return None
    return total.events * total.enabled_ns / total.running_ns if total.running_ns else 0.0


def _open(name: str, thread: int, flags: int) -> int:
    number = _SYSTEM_CALLS.get(os.uname().machine) if sys.platform == "linux" else None
    if number is None:
        raise OSError(errno.ENOSYS, "not Linux")
    kind, config = EVENTS[name]
    flags |= _INHERIT | _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
    packed = _ATTRIBUTES.pack(kind, _ATTRIBUTES.size, config, 0, 0, _WITH_TIMES_ENABLED_AND_RUNNING, flags)
    arguments = map(ctypes.c_long, (thread, -1, -1, _CLOSE_ON_EXEC))
    descriptor = ctypes.CDLL(None, use_errno=True).syscall(
        ctypes.c_long(number), ctypes.create_string_buffer(packed), *arguments
    )
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


def why_unavailable(name: str) -> str | None:
    try:
        os.close(_open(name, 0, 0))
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM):
            return "perf_event_open is forbidden; set kernel.perf_event_paranoid to 2, and allow it in a container"
        return "its CPU, hypervisor or system offers no such counter"
    return None


class Counters:
    """Open counters, for a ``with`` block. One that this host lacks is left out."""

    def __init__(self, names: Iterable[str], threads: Sequence[int], flags: int) -> None:
        self._descriptors: dict[str, list[int]] = {}
        for name in names:
            for thread in threads:
                with suppress(OSError):  # The thread may also have ended.
                    descriptor = _open(name, thread, flags)
                    self._descriptors.setdefault(name, []).append(descriptor)

    @classmethod
    def of_this_process(cls, names: Iterable[str]) -> Self:
        threads = os.listdir("/proc/self/task") if sys.platform == "linux" else []  # noqa: PTH208
        return cls(names, list(map(int, threads)), 0)

    @classmethod
    def of_next_command(cls, names: Iterable[str]) -> Self:
        """Count the programs that this thread starts from now on, and all that they start, but not this thread."""
        return cls(names, [0], _DISABLED | _ENABLE_ON_EXEC)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for descriptors in self._descriptors.values():
            for descriptor in descriptors:
                os.close(descriptor)

    def totals(self) -> dict[str, list[bytes]]:
        return {name: [os.read(one, 24) for one in descriptors] for name, descriptors in self._descriptors.items()}

    def since(self, before: dict[str, list[bytes]]) -> dict[str, float]:
        """Return what was counted since some `totals`, without any event that had too little of the time."""
        counts = {}
        for name, totals in self.totals().items():
            ends = [
                (struct.unpack("QQQ", old), struct.unpack("QQQ", new))
                for old, new in zip(before[name], totals, strict=True)
            ]
            total = Total(*(sum(new[field] - old[field] for old, new in ends) for field in range(3)))
            if (count := scaled(total)) is not None:
                counts[name] = count
        return counts
