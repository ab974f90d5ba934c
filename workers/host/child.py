"""The process that measures. It may be killed at any moment, and never outlives its parent.

`messages` describes what it receives and sends.
"""

import gc
import mmap
import os
import resource
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.kernels.host.cache import check_cache
from kernelfleet.kernels.host.facts import HOST
from kernelfleet.workers.measuring import watch
from kernelfleet.workers.model.plain import from_plain
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.runners.messages import ChildSetup
from kernelfleet.workers.system import keeper

#: The garbage collector's threshold. Importing and compiling make many objects and little garbage, so at Python's
#: default of 700, collections take a fifth of the start-up time.
_OBJECTS_PER_COLLECTION = 1_000_000
#: Garbage is also collected after a case if the peak memory has grown by this much since the last such collection.
_GROWTH_PER_COLLECTION_KIB = 128 << 10


def _peak_kib() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak >> 10 if sys.platform == "darwin" else peak


def _serve(connection: Connection, memory: mmap.mmap, setup: ChildSetup) -> None:
    """Measure each task that arrives."""
    # These load numpy, whose thread pools must start after this process has moved to its CPUs.
    from kernelfleet.workers.measuring.loading import LoadedBenchmarks
    from kernelfleet.workers.measuring.threads import Pools
    from kernelfleet.workers.measuring.trial import Context, ProcessPoisoned, Trial

    def report(result: Result) -> None:
        if result.status == "crashed":  # Compilers report a full disk in many ways, and it is not the variant's fault.
            check_cache()
        connection.send({"type": "result", "result": vars(result)})

    def report_fallback(result: Result) -> None:
        connection.send({"type": "fallback", "result": vars(result)})

    def wait_for_turn() -> bool:
        connection.send({"type": "ready"})
        return bool(connection.recv()["go_on"])

    hardware = setup.machine.hardware
    HOST.threads, HOST.caches, HOST.all_caches = len(setup.cpus), hardware.caches, hardware.all_caches
    library = LoadedBenchmarks(setup.benchmarks, setup.files)
    context = Context(
        setup.machine, setup.settings, setup.core_class, Pools(setup.cpus), report, report_fallback, wait_for_turn
    )
    peak_when_collected = _peak_kib()
    while True:
        message = connection.recv()
        task = from_plain(Task, message["task"])
        progress = watch.Watch(memory, task.variants, setup.settings.timeout)
        try:
            Trial(context, library.benchmark_of(task), task, progress).run(message["memory"])
        except InputError as error:
            for result in task.unmeasured(setup.machine.name, "lost", str(error)):
                report(result)
        except ProcessPoisoned:
            os._exit(0)
        # Arrays that are held in reference cycles must not pile up from case to case.
        if _peak_kib() > peak_when_collected + _GROWTH_PER_COLLECTION_KIB:
            gc.collect()
            peak_when_collected = _peak_kib()
        connection.send({"type": "done"})


def main(parent: int, channel: int, shared: int) -> None:
    """Run the measuring process.

    ``parent`` is the id of the supervisor's process. ``channel`` is the file descriptor of the pipe to it, and
    ``shared`` is that of the shared memory that `watch` describes.
    """
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    keeper.continue_under_keeper(parent)
    os.set_inheritable(channel, False)
    connection = Connection(channel)
    os.register_at_fork(after_in_child=connection.close)  # A fork by user code must not use the pipe.
    connection.send({"type": "started", "pid": os.getpid()})
    setup = ChildSetup.from_message(connection.recv())
    if sys.platform == "linux":
        os.sched_setaffinity(0, setup.cpus)
    try:
        _serve(connection, mmap.mmap(shared, watch.SIZE), setup)
    except InfrastructureError as error:
        connection.send({"type": "host_failed", "reason": str(error)})
        while True:  # The supervisor may still be sending. It ends this process once it has read the reason.
            connection.recv()


if __name__ == "__main__":
    with suppress(EOFError):
        main(*map(int, sys.argv[1:]))
