"""The process that starts one command under a `keeper`, times it, and prints JSON that says how it ended.

It starts once for every sample, so it is run by its path and imports only the standard library and files
beside it. Its argument is JSON.
"""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernelfleet.workers.system import keeper, memory, perf_events
else:  # kernelfleet is not on this process's import path.
    sys.path.append(str(Path(__file__).parent))
    import keeper
    import memory
    import perf_events


def main(
    parent: int, arguments: list[str], cpus: list[int], output: str, errors: str, with_memory: bool, counters: list[str]
) -> None:
    """Run a command on ``cpus``, with its standard output and error sent to the files ``output`` and ``errors``.

    ``with_memory`` measures its peak memory. That adds a little to ``wall_ns`` and to the counts.
    """
    keeper.continue_under_keeper(parent)
    # A script may signal its whole process group, so it gets its own. Outside Linux there is no keeper, and the command
    # must stay in the group that `keeper.end` kills.
    group = 0 if sys.platform == "linux" else os.getpgrp()
    spare = set()
    if sys.platform == "linux":
        spare = os.sched_getaffinity(0) - set(cpus)
        os.sched_setaffinity(0, cpus)
    appending = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    streams = [(0, os.devnull, os.O_RDONLY), (1, output, appending), (2, errors, appending)]
    files = [(os.POSIX_SPAWN_OPEN, number, path, flags, 0o600) for number, path, flags in streams]
    # Python ignores these two signals, and the command would inherit that.
    default_signals = (signal.SIGPIPE, signal.SIGXFSZ)
    starter = _small_starter(arguments[0]) if with_memory else None
    command = [starter, *arguments] if starter else arguments
    counting = perf_events.Counters.of_next_command(counters)
    before = counting.totals()
    start = time.perf_counter_ns()
    try:
        process = os.posix_spawnp(
            command[0], command, os.environ, file_actions=files, setpgroup=group, setsigdef=default_signals
        )
    except OSError as error:
        print(json.dumps({"problem": f"cannot start {arguments[0]}: {error.strerror}"}))
        return
    _, status, usage = os.wait4(process, 0)
    peak_bytes = None
    if starter and (orphans := memory.children_of(os.getpid())):
        watcher = memory.TreeWatcher(spare)
        _, status, usage = os.wait4(min(orphans), 0)
        peak_bytes = max(usage.ru_maxrss << 10, watcher.peak_bytes)
    wall_ns = time.perf_counter_ns() - start
    report = {"code": os.waitstatus_to_exitcode(status), "wall_ns": wall_ns, "peak_bytes": peak_bytes}
    print(json.dumps(report | {"cpu_seconds": usage.ru_utime + usage.ru_stime, "counts": counting.since(before)}))


def _small_starter(program: str) -> str | None:
    """Return a small program that forks a command and leaves it to this process, or None if that cannot be done.

    Linux starts a process's peak memory at the size of the process that it came from, which would be this Python.
    """
    has_children = Path(f"/proc/self/task/{os.getpid()}/children").exists()
    starter = shutil.which("setsid", path=os.defpath)
    if not (has_children and starter and shutil.which(program)) or program.startswith("-"):
        return None
    keeper.adopt_orphans()
    return starter


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
