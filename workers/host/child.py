"""The process that measures. It may be killed at any moment, and never outlives its parent.

It receives the machine, then one task at a time. For each it sends results, then None. If the task is in step,
it also sends `watch.READY` before each round, and waits for an answer.
"""

import ctypes
import functools
import mmap
import os
import resource
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from kernelfleet.workers.host import watch


def _end_with_parent(parent: int) -> None:
    def poll() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
        if os.getppid() != parent:
            os._exit(1)
        with suppress(OSError):  # If memory runs out, this process should be the one to go.
            Path("/proc/self/oom_score_adj").write_text("1000")
    else:
        threading.Thread(target=poll, daemon=True).start()


def main(parent: int, channel: int, shared: int) -> None:
    _end_with_parent(parent)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.set_inheritable(channel, False)
    connection, memory = Connection(channel), mmap.mmap(shared, watch.SIZE)
    machine, settings, files, core_class, cpus = connection.recv()
    if sys.platform == "linux":
        os.sched_setaffinity(0, cpus)

    # Only now, so that thread pools start on the right CPUs.
    from kernelfleet.kernels import Benchmark, InputError, catalog
    from kernelfleet.kernels.host import HOST
    from kernelfleet.workers.measuring.threads import Pools
    from kernelfleet.workers.measuring.trial import Bench, Trial
    from kernelfleet.workers.measuring.verification import Overrun
    from kernelfleet.workers.planning import user_files

    @functools.cache
    def load(origin: str) -> dict[str, Benchmark]:
        return (
            catalog.load_file(user_files.locate(origin, files[origin]))
            if origin in files
            else catalog.load_module(origin)
        )

    def go_on() -> bool:
        connection.send(watch.READY)
        return bool(connection.recv())

    HOST.threads, HOST.caches, HOST.all_caches = len(cpus), machine.hardware.caches, machine.hardware.all_caches
    pools = Pools(cpus)
    while True:
        task, free_memory = connection.recv()
        bench = Bench(machine, settings, core_class, pools, watch.Watch(memory, task.variants, settings.timeout), go_on)
        try:
            benchmark = load(task.origin).get(task.benchmark)
            if benchmark is None or not set(task.variants) <= set(benchmark.variants):
                raise InputError(f"{task.origin} declares other benchmarks or variants here; use needs instead")
            Trial(bench, benchmark, task, connection.send).run(free_memory)
        except InputError as error:
            for result in task.unmeasured(machine.name, "lost", str(error)):
                connection.send(result)
        except Overrun:
            os._exit(0)
        connection.send(None)


if __name__ == "__main__":
    with suppress(EOFError):
        main(*map(int, sys.argv[1:]))
