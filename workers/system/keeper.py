"""Kill the processes that a user's code leaves behind, even after ``setsid``, a double fork or a crash.

The process forks. The child does the work. The parent, called the keeper, only waits. It is a subreaper, so it inherits
every orphaned descendant. It kills them all when the work ends, when it gets SIGTERM, or when its own parent dies.

``python keeper.py PARENT PROGRAM ARGUMENT...`` runs any program in that way, where ``PARENT`` is the id of the process
that starts the keeper. In ``ab`` another version of kernelfleet may be on the import path, and `launcher` has
no kernelfleet on its path, so this file imports only the standard library.
"""

import ctypes
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    import subprocess

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_AWAITED = {signal.SIGTERM, signal.SIGCHLD}
_ENDING_SECONDS = 10


def continue_under_keeper(parent: int) -> None:
    """Fork, and return only in the child, which never outlives ``parent``. Call it before any thread starts.

    Outside Linux there is no fork, and a thread exits this process when ``parent`` dies.
    """
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform != "linux":
        threading.Thread(target=_poll_parent, args=(parent,), daemon=True).start()
        return
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _end_with_parent(parent, signal.SIGTERM)
    adopt_orphans()
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    keeper = os.getpid()
    if worker := os.fork():
        _keep(worker)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED)
    _end_with_parent(keeper, signal.SIGKILL)
    with suppress(OSError):  # If memory runs out, the OOM killer should pick this process first.
        Path("/proc/self/oom_score_adj").write_text("1000")


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end(process: "subprocess.Popen[Any]") -> None:
    """End a process that was started in a session of its own, and whatever it started."""
    process.terminate()
    deadline = time.monotonic() + _ENDING_SECONDS
    while process.poll() is None and time.monotonic() < deadline:  # Popen.wait backs off, and would oversleep.
        time.sleep(0.001)
    _kill(-process.pid)  # Kill its process group too, which is the only clean-up where there is no keeper.
    process.wait()


def _end_orphans() -> None:
    """Kill every descendant, a generation at a time: each one's children become this process's when it dies."""
    while True:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:  # There are no children left.
            return
        for child in _children():
            _kill(child)
        time.sleep(0.001)


def _kill(target: int) -> None:
    """Kill a process, or with a negative id a process group, unless it has gone already."""
    with suppress(OSError):
        os.kill(target, signal.SIGKILL)


def _children() -> Iterator[int]:
    """Yield the ids of this process's children, on Linux."""
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError, IndexError):
            parent = int((path / "stat").read_bytes().rpartition(b") ")[2].split()[1])
            if parent == os.getpid():
                yield int(path.name)


def _poll_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _end_with_parent(parent: int, by: signal.Signals) -> None:
    """Have Linux send this process the signal ``by`` when ``parent`` dies. Exit now if it has died already."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, by)
    if os.getppid() != parent:
        os._exit(1)


def _keep(worker: int) -> NoReturn:
    """Wait for the forked child ``worker``, kill its leftover processes, and exit with its exit code or signal."""
    code = _exit_code_of(worker)
    _end_orphans()
    if code < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _AWAITED)
        os.kill(os.getpid(), -code)
    os._exit(code)


def _exit_code_of(worker: int) -> int:
    """Wait for the forked child's exit code. If SIGTERM arrives first, kill the child and return ``-SIGTERM``."""
    while signal.sigwait(_AWAITED) == signal.SIGCHLD:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == worker:
                return os.waitstatus_to_exitcode(ended[1])
    os.kill(worker, signal.SIGKILL)
    os.waitpid(worker, 0)
    return -signal.SIGTERM


if __name__ == "__main__":
    continue_under_keeper(int(sys.argv[1]))
    os.execv(sys.argv[2], sys.argv[2:])
