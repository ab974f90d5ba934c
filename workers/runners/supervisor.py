"""Run measurements in a child process, and restart it when a variant crashes, hangs or takes too much memory.

Only that variant's result is lost, and the others go on in the new process.
"""

import mmap
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from multiprocessing import Pipe
from pathlib import Path

import psutil

from kernelfleet.kernels.errors import InfrastructureError
from kernelfleet.workers.detection.limits import free_memory
from kernelfleet.workers.detection.machines import process_environment
from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.measuring import watch
from kernelfleet.workers.model.plain import from_plain
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.records import Result, Status
from kernelfleet.workers.runners.messages import CHILD_MODULE, ChildSetup
from kernelfleet.workers.system import keeper, own_code
from kernelfleet.workers.system.exit_codes import signal_name
from kernelfleet.workers.system.user_files import importing_from

_POLL_MILLISECONDS = 100
#: How long a child that has closed its pipe gets to exit. On a crowded host that can take seconds.
_EXIT_SECONDS = 15
#: Signals that may come from an operator or from Ray, and not from a fault. A variant killed by one gets one retry.
_SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM)
_FAULTS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS)
_SHARE_OF_FREE_MEMORY = 0.8


@dataclass
class _ChildFailed(Exception):
    """The child has died, or must be killed."""

    #: The variant that was running, if any.
    variant: str | None
    status: Status
    reason: str
    perhaps_killed_from_outside: bool = False
    #: Whether it died as a process does whose memory has been overwritten.
    is_fault: bool = False


def _environment(setup: ChildSetup) -> dict[str, str]:
    hardware = setup.machine.hardware
    variables = process_environment(hardware.isa)
    if cache := variables.get("KERNELFLEET_CACHE"):  # A user's file may change the child's folder.
        variables["KERNELFLEET_CACHE"] = str(Path(cache).absolute())
    for kind, device in DEVICES.items():
        variables |= device.child_environment(hardware, setup.cpus, setup.gpu_ids.get(kind))
    if setup.import_path:
        variables = importing_from(setup.import_path, variables)
    if setup.own_folders:
        root, folder, *origins = setup.own_folders
        variables = own_code.preferring(Path(root), Path(folder), origins, variables)
    return variables


def _with_cause(fallback: Result, cause: str) -> Result:
    *earlier, last = fallback.doubts or [""]
    return replace(fallback, doubts=[*earlier, last + cause])


class _Child:
    """One measuring process, with the pipe and the shared memory through which it is supervised."""

    def __init__(self, setup: ChildSetup) -> None:
        self._setup = setup
        self._has_setup = False
        #: Whether the child has sent any reply to a task, which shows that it survived importing the benchmarks.
        self.has_answered = False
        #: Whether a variant has been wrong in it. That one may also have written to memory far from its arrays.
        self.is_suspect = False
        #: In ``ab``, whether the child is waiting for `answer` to give it its turn.
        self.is_ready = False
        #: For each variant of the task that has passed already, its result if the child dies on an unusual input.
        self.fallbacks: dict[str, Result] = {}
        self._resources = ExitStack()
        self._connection, childs_end = Pipe()
        self._resources.enter_context(self._connection)
        self._poller = select.poll()  # The connection's own poll builds a new one at every call.
        self._poller.register(self._connection, select.POLLIN)
        self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with childs_end, tempfile.TemporaryFile() as shared:
            shared.truncate(watch.SIZE)
            self._memory = self._resources.enter_context(mmap.mmap(shared.fileno(), watch.SIZE))
            descriptors = (childs_end.fileno(), shared.fileno())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", CHILD_MODULE, str(os.getpid()), *map(str, descriptors)],
                env=_environment(setup),
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
            )
        #: The id of the process that measures. On Linux the process started here becomes a `keeper` and forks that
        #: process, whose ``started`` message then corrects this id.
        self._measuring_pid = self._process.pid

    def measure(self, task: Task, share_of_free_memory: float) -> Iterator[Result | None]:
        """Send a task to the child, and yield its results. May raise `_ChildFailed`.

        None is yielded as a heartbeat: once when the task has been sent, at every poll that finds no message, and for
        as long as the child is waiting for its turn.
        """
        settings = self._setup.settings
        watch.Watch(self._memory, task.variants, settings.timeout)  # Sets the first deadline.
        self.fallbacks.clear()
        self._log.seek(0)
        self._log.truncate()
        resident = self._resident_bytes()
        allowed = resident + int(share_of_free_memory * free_memory())
        if settings.memory:
            allowed = min(allowed, int(settings.memory * 2**30))
        try:
            if not self._has_setup:
                self._connection.send(self._setup.to_message())
                self._has_setup = True
            self._connection.send({"type": "task", "task": asdict(task), "memory": allowed - resident})
            yield None
            while True:
                if not self._poller.poll(_POLL_MILLISECONDS):
                    self._check_limits(task, allowed)
                    yield None
                    continue
                message = self._connection.recv()
                if message["type"] == "started":
                    self._measuring_pid = message["pid"]
                    continue
                if message["type"] == "host_failed":
                    raise InfrastructureError(message["reason"])
                self.has_answered = True
                if message["type"] == "done":
                    return
                if message["type"] == "result":
                    self.is_suspect |= message["result"]["status"] == "wrong"
                    yield from_plain(Result, message["result"])
                elif message["type"] == "fallback":
                    self.fallbacks[message["result"]["variant"]] = from_plain(Result, message["result"])
                elif message["type"] == "ready":
                    self.is_ready = True
                    while self.is_ready:
                        yield None
        except (EOFError, ConnectionError):
            raise self._cause_of_death(task) from None

    def answer(self, go_on: bool) -> None:
        self.is_ready = False
        watch.extend(self._memory, self._setup.settings.timeout)  # Waiting for a turn does not count as a hang.
        with suppress(ConnectionError):  # If the child has died, the next poll reports it.
            self._connection.send({"type": "turn", "go_on": go_on})

    def _resident_bytes(self) -> int:
        try:
            return psutil.Process(self._measuring_pid).memory_info().rss
        except psutil.Error:
            return 0

    def _check_limits(self, task: Task, allowed: int) -> None:
        variant, deadline = watch.read(self._memory, task.variants)
        if self._process.poll() is not None:  # It has died, but a fork of it may be holding the pipe open.
            raise EOFError
        if time.monotonic() > deadline:
            limit = f"not done within the timeout of {self._setup.settings.timeout:g} s; raise --timeout"
            reason = limit if variant else "building the case or its reference did not end; raise --timeout"
            raise _ChildFailed(variant, "timeout", reason)
        if self._resident_bytes() > allowed:
            limit = f"more than the {allowed / 2**30:.2f} GiB of memory that can be used"
            if variant:
                raise _ChildFailed(variant, "crashed", f"took {limit}")
            raise _ChildFailed(None, "skipped", f"too large for this host's memory: it needs {limit}")

    def _cause_of_death(self, task: Task) -> _ChildFailed:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        code = self._process.returncode or 0
        variant, _ = watch.read(self._memory, task.variants)
        reason = f"killed by {signal_name(code)}" if code < 0 else f"exited with code {code}"
        if not variant:
            reason += " while the case was being set up"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
        if last_line := self._log.read().decode(errors="replace").strip().rpartition("\n")[2]:
            reason += f": {last_line}"
        return _ChildFailed(variant, "crashed", reason, -code in _SENT_FROM_OUTSIDE, -code in _FAULTS)

    def close(self) -> None:
        keeper.end(self._process)
        self._resources.close()


class Supervisor:
    """Measures for one machine. Use it from one thread: Linux ends the child when the thread that started it ends."""

    def __init__(self, setup: ChildSetup) -> None:
        self._setup = setup
        self._child: _Child | None = None

    def start(self) -> _Child:
        """Start the child if it is not running. Measuring does this too."""
        if self._child is None:
            self._child = _Child(self._setup)
        return self._child

    def measure(self, task: Task, processes_at_once: int = 1) -> Iterator[Result | None]:
        """Yield one result for each variant, and None every so often while waiting.

        ``processes_at_once`` is how many processes set up a case at the same time, as the two sides of ``ab`` may. They
        divide the free memory between them.
        """
        may_retry = True
        retried: set[str | None] = set()
        while task.variants:
            remaining = list(task.variants)
            child = self.start()
            try:
                for result in child.measure(task, _SHARE_OF_FREE_MEMORY / processes_at_once):
                    if result:
                        remaining.remove(result.variant)
                    yield result
            except _ChildFailed as failure:
                self.close()
                blamed = [failure.variant] if failure.variant in remaining else []
                may_be_innocent = failure.perhaps_killed_from_outside or (child.is_suspect and failure.is_fault)
                if may_be_innocent and failure.variant not in retried:
                    retried.add(failure.variant)
                    blamed = []
                elif not blamed and remaining == task.variants:
                    # An earlier case may have corrupted the process or used up its memory, so try once more in a new
                    # one.
                    blamed = [] if may_retry and failure.status != "timeout" else list(remaining)
                    may_retry = False
                    if not child.has_answered:  # Importing another file may have killed it, so preload none.
                        self._setup = replace(self._setup, benchmarks={})
                failed = replace(task, variants=blamed)
                for result in failed.unmeasured(self._setup.machine.name, failure.status, failure.reason):
                    passed = child.fallbacks.get(result.variant)
                    yield _with_cause(passed, failure.reason) if passed else result
                remaining = [name for name in remaining if name not in blamed]
            task = replace(task, variants=remaining)

    @property
    def is_ready(self) -> bool:
        """Whether the child is waiting for its turn. That happens in ``ab``, where two processes take turns."""
        return bool(self._child and self._child.is_ready)

    def answer(self, go_on: bool) -> None:
        """Reply to a child that is waiting for its turn: take the turn if ``go_on``, or else finish the task."""
        assert self._child
        self._child.answer(go_on)

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None
