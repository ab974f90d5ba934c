"""The process that starts one command, times it, and ends everything that it started.

It is run by its path, with nothing but the standard library, since it starts once for every sample. Its argument is
JSON. It prints JSON when the command has ended, and ends the command if its own standard input is closed.
"""

import json
import os
import signal
import sys
import time
from _thread import start_new_thread
from select import select

_BECOME_SUBREAPER = 36


def _children() -> list[int]:
    """Return this process's children on Linux, which include every orphan of the command."""
    found = []
    for name in os.listdir("/proc") if sys.platform == "linux" else ():  # noqa: PTH208
        try:
            with open(f"/proc/{int(name)}/stat", "rb") as file:  # noqa: PTH123
                parent = int(file.read().rpartition(b") ")[2].split()[1])
        except (OSError, ValueError, IndexError):
            continue
        if parent == os.getpid():
            found.append(int(name))
    return found


def _kill(target: int) -> None:
    try:  # noqa: SIM105
        os.kill(target, signal.SIGKILL)
    except OSError:
        pass


def _end_orphans() -> None:
    """Kill what is left, a generation at a time: each one's children become this process's when it dies."""
    while True:
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        for child in _children():
            _kill(child)
        time.sleep(0.002)


def main(arguments: list[str], cpus: list[int], timeout: float, output: str, errors: str) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_BECOME_SUBREAPER, 1)
        os.sched_setaffinity(0, cpus)
    appending = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    streams = [(0, os.devnull, os.O_RDONLY), (1, output, appending), (2, errors, appending)]
    files = [(os.POSIX_SPAWN_OPEN, number, path, flags, 0o600) for number, path, flags in streams]
    start = time.perf_counter_ns()
    try:
        # Python ignores these two signals, and the command would inherit that.
        usual = (signal.SIGPIPE, signal.SIGXFSZ)
        process = os.posix_spawnp(arguments[0], arguments, os.environ, file_actions=files, setpgroup=0, setsigdef=usual)
    except OSError as error:
        print(json.dumps({"problem": f"cannot start {arguments[0]}: {error.strerror}"}))
        return
    was_stopped = False

    def stop_when_overdue() -> None:
        nonlocal was_stopped
        select([0], [], [], timeout)
        was_stopped = True
        _kill(-process)
        _kill(process)

    start_new_thread(stop_when_overdue, ())
    _, status, usage = os.wait4(process, 0)
    wall_ns, timed_out = time.perf_counter_ns() - start, was_stopped
    _kill(-process)
    _end_orphans()
    code, cpu_seconds = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
    print(json.dumps({"code": code, "timed_out": timed_out, "wall_ns": wall_ns, "cpu_seconds": cpu_seconds}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
