"""The process that starts one command under a `keeper`, times it, and prints JSON that says how it ended.

It starts once for every sample, so it is run by its path and imports only the standard library and `keeper`. Its
argument is JSON.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernelfleet.workers.system import keeper
else:  # kernelfleet is not on this process's import path.
    sys.path.append(str(Path(__file__).parent))
    import keeper


def main(parent: int, arguments: list[str], cpus: list[int], output: str, errors: str) -> None:
    """Run a command on ``cpus``, with its standard output and error sent to the files ``output`` and ``errors``."""
    keeper.continue_under_keeper(parent)
    # A script may signal its whole process group, so it gets its own. Outside Linux there is no keeper, and the command
    # must stay in the group that `keeper.end` kills.
    group = 0 if sys.platform == "linux" else os.getpgrp()
    if sys.platform == "linux":
        os.sched_setaffinity(0, cpus)
    appending = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    streams = [(0, os.devnull, os.O_RDONLY), (1, output, appending), (2, errors, appending)]
    files = [(os.POSIX_SPAWN_OPEN, number, path, flags, 0o600) for number, path, flags in streams]
    # Python ignores these two signals, and the command would inherit that.
    default_signals = (signal.SIGPIPE, signal.SIGXFSZ)
    start = time.perf_counter_ns()
    try:
        process = os.posix_spawnp(
            arguments[0], arguments, os.environ, file_actions=files, setpgroup=group, setsigdef=default_signals
        )
    except OSError as error:
        print(json.dumps({"problem": f"cannot start {arguments[0]}: {error.strerror}"}))
        return
    _, status, usage = os.wait4(process, 0)
    wall_ns = time.perf_counter_ns() - start
    code = os.waitstatus_to_exitcode(status)
    print(json.dumps({"code": code, "wall_ns": wall_ns, "cpu_seconds": usage.ru_utime + usage.ru_stime}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
