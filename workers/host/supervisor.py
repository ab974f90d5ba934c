"""Keeps a child process measuring, so that a variant that crashes, hangs or eats memory costs only its own result."""

import mmap
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from multiprocessing import Pipe

import psutil

from kernelfleet.workers.detection.limits import free_memory
from kernelfleet.workers.detection.machines import process_environment
from kernelfleet.workers.host import watch
from kernelfleet.workers.model.plan import Plan, Task
from kernelfleet.workers.model.records import Machine, Result, Status
from kernelfleet.workers.planning.user_files import importing_from

_POLL_SECONDS = 0.1
_SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM)
_SHARE_OF_FREE_MEMORY = 0.8
_POOL_SIZES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


@dataclass
class _Death(Exception):
    """The child is gone. ``variant`` was at work, or None if no variant was."""

    variant: str | None
    status: Status
    reason: str
    #: By a signal that others send too: an operator, or Ray as it ends a worker.
    perhaps_outside: bool = False


class _Child:
    def __init__(
        self,
        machine: Machine,
        plan: Plan,
        core_class: str | None,
        cpus: Sequence[int],
        gpu: str | None,
        path: Sequence[str],
    ) -> None:
        self._settings = plan.settings
        environment = process_environment(machine.hardware.isa) | dict.fromkeys(_POOL_SIZES, str(len(cpus)))
        # Idle OpenBLAS threads spin for 2^24 cycles and not 2^28. That outlasts the gaps within a sample.
        environment["OPENBLAS_THREAD_TIMEOUT"] = "24"
        if machine.hardware.architecture == "x86_64":  # Likewise OpenMP's: about 1 ms, and not 7.
            environment.setdefault("GOMP_SPINCOUNT", "50000")
        if gpu is not None:
            environment |= {"CUDA_VISIBLE_DEVICES": gpu, "NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS": "0"}
            if "CUDA_VISIBLE_DEVICES" not in os.environ:  # Then GPUs are numbered as nvidia-smi does.
                environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        if path:
            environment = importing_from(path, environment)
        self._held = ExitStack()
        self._connection, theirs = Pipe()
        self._held.enter_context(self._connection)
        self._log = self._held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with theirs, tempfile.TemporaryFile() as shared:
            shared.truncate(watch.SIZE)
            self._memory = self._held.enter_context(mmap.mmap(shared.fileno(), watch.SIZE))
            passed = (theirs.fileno(), shared.fileno())
            self._process = psutil.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.child", *map(str, (os.getpid(), *passed))],
                env=environment,
                pass_fds=passed,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
            )
        self.is_ready = False
        self._unsent = [(machine, plan.settings, plan.files, core_class, list(cpus))]

    def measure(self, task: Task) -> Iterator[Result | None]:
        """Yields results, and None at every poll. Raises `_Death`."""
        watch.Watch(self._memory, task.variants, self._settings.timeout)  # Starts the clock.
        self._log.seek(0)
        self._log.truncate()
        held = self._resident()
        allowed = held + int(_SHARE_OF_FREE_MEMORY * free_memory())
        allowed = min(allowed, int((self._settings.memory or allowed) * 2**30))
        try:
            while self._unsent:
                self._connection.send(self._unsent.pop())
            self._connection.send((task, allowed - held))
            while True:
                if not self._connection.poll(_POLL_SECONDS):
                    self._check(task, allowed)
                    yield None
                elif (result := self._connection.recv()) is None:
                    return
                elif result != watch.READY:
                    yield result
                else:
                    self.is_ready = True
                    while self.is_ready:
                        yield None
        except (EOFError, ConnectionError):
            raise self._post_mortem(task) from None

    def answer(self, go_on: bool) -> None:
        self.is_ready = False
        with suppress(ConnectionError):  # The next poll finds out why.
            self._connection.send(go_on)

    def _resident(self) -> int:
        try:
            return self._process.memory_info().rss
        except psutil.Error:
            return 0

    def _check(self, task: Task, allowed: int) -> None:
        variant, deadline = watch.read(self._memory, task.variants)
        if self._process.poll() is not None:  # A process that it forked may hold the pipe open.
            raise EOFError
        if time.monotonic() > deadline:
            limit = f"not done within the timeout of {self._settings.timeout:g} s"
            raise _Death(variant, "timeout", limit if variant else "building the case or its reference did not end")
        if self._resident() > allowed:
            limit = f"more than the {allowed / 2**30:.2f} GiB of memory that can be used"
            if variant:
                raise _Death(variant, "crashed", f"took {limit}")
            raise _Death(None, "skipped", f"too large for this host's memory: it needs {limit}")

    def _post_mortem(self, task: Task) -> _Death:
        with suppress(psutil.TimeoutExpired):
            self._process.wait(2)
        code = self._process.returncode or 0
        cause = (
            f"killed by {signal.Signals(-code).name}" if -code in signal.valid_signals() else f"exited with code {code}"
        )
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        variant, _ = watch.read(self._memory, task.variants)
        when = "" if variant else " while the case was being set up"
        return _Death(
            variant, "crashed", cause + when + (f": {last_words}" if last_words else ""), -code in _SENT_FROM_OUTSIDE
        )

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)  # With whatever it started.
        self._process.wait()
        self._held.close()


class Supervisor:
    """Measures for one machine. Use it from one thread: Linux ends the child when the thread that started it ends."""

    def __init__(
        self,
        machine: Machine,
        plan: Plan,
        core_class: str | None,
        cpus: Sequence[int],
        gpu: str | None = None,
        path: Sequence[str] = (),
    ) -> None:
        """The child sees ``gpu`` alone, as ``CUDA_VISIBLE_DEVICES`` names it, and imports from ``path`` first."""
        self._machine, self._recipe = machine, (machine, plan, core_class, cpus, gpu, path)
        self._child: _Child | None = None

    def measure(self, task: Task) -> Iterator[Result | None]:
        """Yields one result for each variant, and None every so often while it waits."""
        second_chance, excused = True, set[str | None]()
        while task.variants:
            self._child = self._child or _Child(*self._recipe)
            left = list(task.variants)
            try:
                for result in self._child.measure(task):
                    if result:
                        left.remove(result.variant)
                    yield result
            except _Death as death:
                self.close()
                blamed = [death.variant] if death.variant in left else []
                if death.perhaps_outside and death.variant not in excused:
                    excused.add(death.variant)
                    blamed = []
                elif not blamed and left == task.variants:
                    # An earlier case may have left the process damaged or swollen, so a fresh one tries first.
                    blamed = [] if second_chance and death.status != "timeout" else list(left)
                    second_chance = False
                yield from replace(task, variants=blamed).unmeasured(self._machine.name, death.status, death.reason)
                left = [name for name in left if name not in blamed]
            task = replace(task, variants=left)

    @property
    def is_ready(self) -> bool:
        """Whether a task that is measured in step is waiting to be told if it may take a round."""
        return bool(self._child and self._child.is_ready)

    def answer(self, go_on: bool) -> None:
        assert self._child
        self._child.answer(go_on)

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None
