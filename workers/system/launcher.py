"""The process that starts one command, times it, and ends everything that it started.

It starts once for every sample, so it is run by its path and imports only the standard library and `keeper`. Its
argument is JSON. It prints JSON when the command has ended, and ends the command if its own standard input is closed.
"""

import json
import os
import signal
import sys
import time
from _thread import start_new_thread
from pathlib import Path
from select import select
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernelfleet.workers.system import keeper
else:  # kernelfleet is not on this process's import path.
    sys.path.append(str(Path(__file__).parents[1]))
    import keeper


def main(arguments: list[str], cpus: list[int], timeout: float, output: str, errors: str) -> None:
    """Run a command on ``cpus``, with its standard output and error sent to the files ``output`` and ``errors``."""
    if sys.platform == "linux":
        keeper.adopt_orphans()
        os.sched_setaffinity(0, cpus)
    appending = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    streams = [(0, os.devnull, os.O_RDONLY), (1, output, appending), (2, errors, appending)]
    files = [(os.POSIX_SPAWN_OPEN, number, path, flags, 0o600) for number, path, flags in streams]
    start = time.perf_counter_ns()
    try:
        # Python ignores these two signals, and the command would inherit that.
        default_signals = (signal.SIGPIPE, signal.SIGXFSZ)
        process = os.posix_spawnp(
            arguments[0], arguments, os.environ, file_actions=files, setpgroup=0, setsigdef=default_signals
        )
    except OSError as error:
        print(json.dumps({"problem": f"cannot start {arguments[0]}: {error.strerror}"}))
        return
    was_stopped = False

    def stop_when_overdue() -> None:
        nonlocal was_stopped
        # Wait for the timeout, or for the parent to close this process's standard input.
        select([0], [], [], timeout)
        was_stopped = True
        keeper.kill(-process)
        keeper.kill(process)

    start_new_thread(stop_when_overdue, ())  # Unlike Thread.start, this does not wait, which would add to the time.
    _, status, usage = os.wait4(process, 0)
    wall_ns = time.perf_counter_ns() - start
    timed_out = was_stopped
    keeper.kill(-process)
    keeper.end_orphans()
    code = os.waitstatus_to_exitcode(status)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    print(json.dumps({"code": code, "timed_out": timed_out, "wall_ns": wall_ns, "cpu_seconds": cpu_seconds}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
