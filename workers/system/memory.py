"""Resident memory, from Linux's /proc. `launcher` uses this too, so it imports only the standard library."""

import ctypes
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

_PR_SET_THP_DISABLE, _PR_GET_THP_DISABLE = 41, 42
#: A process with less memory of its own than this, such as a shell, does not make a tree count as several processes.
_SMALL_BYTES = 4 << 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.1
#: A look at a tree is followed by a pause of at least this many times the CPU time that looks usually take.
_PAUSE_FACTOR = 100


def _sizes(path: str) -> dict[str, int]:
    """Return the lines of a file such as /proc/self/status that are sizes, in bytes. It is empty if there is none."""
    try:
        lines = Path(path).read_bytes().splitlines()
    except OSError:
        return {}
    return {line.partition(b":")[0].decode(): int(line.split()[1]) << 10 for line in lines if line.endswith(b" kB")}


def held_bytes() -> int:
    """Return the memory that this process has in use, apart from its files' pages and what ``free`` has kept."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)
    sizes = _sizes("/proc/self/status")
    return sizes.get("RssAnon", 0) + sizes.get("RssShmem", 0)


def growth_during(work: Callable[[], object]) -> int | None:
    """Return by how much this process's memory grows at most during some work, or None if that cannot be known."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    was_disabled = prctl(_PR_GET_THP_DISABLE, 0, 0, 0, 0)
    prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0)  # One byte could otherwise bring in 2 MiB.
    try:
        held_bytes()  # What the work takes from the allocator is now not resident yet.
        try:
            Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
        except OSError:
            return None
        before = _sizes("/proc/self/status")
        work()
        after = _sizes("/proc/self/status")
    finally:
        prctl(_PR_SET_THP_DISABLE, int(was_disabled > 0), 0, 0, 0)
    if "RssFile" not in after:
        return None
    return max(0, after["VmHWM"] - before["VmRSS"] - max(0, after["RssFile"] - before["RssFile"]))


def children_of(process: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in Path(f"/proc/{process}/task").iterdir():
            found += map(int, (thread / "children").read_bytes().split())
    return found


def _descendants(process: int) -> Iterator[int]:
    for child in children_of(process):
        yield child
        yield from _descendants(child)


class TreeWatcher:
    """Looks now and then at what this process's descendants hold together, from one of ``cpus`` if there are any.

    The kernel records each process's own peak, so only the times when several are large matter here.
    """

    def __init__(self, cpus: Collection[int]) -> None:
        self.peak_bytes = 0
        threading.Thread(target=self._watch, args=(cpus,), daemon=True).start()

    def _watch(self, cpus: Collection[int]) -> None:
        if cpus and sys.platform == "linux":
            os.sched_setaffinity(0, cpus)
        pause, known = _FIRST_PAUSE, set[int]()
        costs = deque([0.0], maxlen=3)  # One look that a busy host held up must not put off the next.
        while True:
            time.sleep(pause)
            start = time.thread_time()
            sizes = {child: _sizes(f"/proc/{child}/status") for child in _descendants(os.getpid())}
            large = {child for child, its in sizes.items() if its.get("RssAnon", 0) > _SMALL_BYTES}
            # A new child shows its parent's memory until it has started its own program.
            if len(lasting := large & known) > 1:
                shares = [_sizes(f"/proc/{child}/smaps_rollup") for child in lasting]  # A shared page counts once.
                own = sum(share.get("Pss_Anon", 0) + share.get("Pss_Shmem", 0) for share in shares)
                self.peak_bytes = max(self.peak_bytes, own + max(sizes[child]["RssFile"] for child in lasting))
            known = large
            costs.append(time.thread_time() - start)
            pause = max(min(1.3 * pause, _LONGEST_PAUSE), min(1.0, _PAUSE_FACTOR * min(costs)))
