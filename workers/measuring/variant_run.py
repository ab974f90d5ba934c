"""One variant while its case is measured: its arguments, its timers and its samples."""

import functools
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelfleet.kernels import Backend, Variant
from kernelfleet.kernels.api import threads_of
from kernelfleet.kernels.host.facts import HOST
from kernelfleet.workers.devices.buffers import Buffers
from kernelfleet.workers.devices.interface import TimerRequest
from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.devices.timers import Arguments, NativeCode, Timer, Timing
from kernelfleet.workers.measures import VariantSubject
from kernelfleet.workers.measuring.arguments import PreparedArguments
from kernelfleet.workers.measuring.snapshots import finishing
from kernelfleet.workers.measuring.spot_checks import SpotChecks
from kernelfleet.workers.measuring.threads import Pools
from kernelfleet.workers.measuring.verification import Wrong, changed_input
from kernelfleet.workers.measuring.watch import Watch
from kernelfleet.workers.model.measures import Readings
from kernelfleet.workers.model.records import CPU, NUMBA
from kernelfleet.workers.system import process_state

if TYPE_CHECKING:
    from kernelfleet.workers.measuring.compiled_function import CompiledFunction

#: Samples are short so that rounds are short. What disturbs one variant then disturbs its rivals too.
SAMPLE_NS = 400_000
#: ``ab`` takes even shorter samples, which keeps the two sides closer in time. That made the ratio between them up to
#: three times less noisy, and never more so.
SHORT_SAMPLE_NS = 100_000
#: A lead-in is a few untimed calls before a sample, which refill the caches and wake threads. A call that takes longer
#: than this needs none.
LEAD_IN_BELOW_NS = 10_000_000
#: For a cold case, the lead-in goes through up to half of the copies of the arrays, for at most about this long.
COLD_LEAD_IN_NS = 4_000_000
WARM_UP_SECONDS = 0.03
#: If a call is far slower than its flops and bytes can explain, the variant may still be loading or tuning something.
#: Its warm-up may then go on until either of these limits is reached.
LONG_WARM_UP_SECONDS, LONG_WARM_UP_BATCHES = 1.0, 50
#: The most times that the inputs are refilled during one sample: if that is a copy in memory, and if it is slower.
_MOST_REFILLS, _MOST_SLOW_REFILLS = 32, 4
#: The chance that a sample of many calls is followed by two checked ones.
_CHANCE_OF_CHECK = 1 / 16
#: How many more calls are checked if a check failed after someone had tampered with the buffers.
_RECHECKS = 12


class Rotation:
    """Tracks which copy of the buffers is next. Variants share it, so none gets a copy that another has just warmed."""

    def __init__(self) -> None:
        self._next = 0

    def take(self, calls: int) -> int:
        """Return the number of the copy for the first of some calls, before it is wrapped round."""
        self._next += calls
        return self._next - calls


class VariantRun:
    """The state of one variant during a `Trial`."""

    def __init__(self, variant: Variant, pools: Pools, watch: Watch, rotation: Rotation, short_samples: bool) -> None:
        self.variant = variant
        self.device = DEVICES[variant.device]
        self.pools, self._watch, self._rotation = pools, watch, rotation
        self._wanted_threads = threads_of(variant.threads, len(pools.cpus))
        self._pinned = self._wanted_threads == 1
        # Threads and GPUs take a while to wake after the other side's turn, which a short sample would not hide.
        is_short = short_samples and variant.threads == 1 and variant.device == CPU
        self._sample_ns = SHORT_SAMPLE_NS if is_short else SAMPLE_NS
        self._arguments: PreparedArguments | None = None
        #: Whether a call overwrites a copy of an input that ``prepare`` made.
        self.uses_up_prepared = False
        #: Set once the variant has been verified against a reference.
        self.spot_checks: SpotChecks | None = None
        #: How long the last call for verification took.
        self.last_call_ns = 1
        self._rng = random.Random()
        self._native: NativeCode | None = None
        self._compiled: CompiledFunction | None = None
        #: The longest that one call should take, judging by the case's work.
        self._plausible_ns = 0.0
        #: See `Result.compiler`.
        self.compiler: str | None = None
        #: What a built-in kernel chose by timing this host.
        self.picks: dict[str, int] = {}
        #: Only for a configuration of a compiled variant: a hash of what was built.
        self.machine_code: str | None = None
        #: A compiled variant's library.
        self.library: Path | None = None
        #: The spacing around 1 of the coarsest type among its answers.
        self.rounding = 0.0
        self.readings: Readings = {}
        self.timings: list[Timing] = []
        #: The largest relative error found by each verification.
        self.errors: list[float] = []
        self.doubts: list[str] = []
        #: Noise flags for this variant's result. ``spinning`` means that its threads stayed busy after it returned.
        self.noise: set[str] = set()
        self.threads = self._wanted_threads
        #: Seconds spent on warming up and sampling, and on sampling alone.
        self.measuring_s = self.sampling_s = 0.0
        self.backend = variant.backend
        #: Whether the CPU does the work. That includes a device whose driver runs on the CPU.
        self.is_on_cpu = variant.device == CPU
        #: Whether the case's data must be out of the caches at every call.
        self.cold = False
        #: The number of threads of a GPU API's driver that runs on the CPU, such as PoCL.
        self._driver_threads: int | None = None
        #: The CPU to launch from, if some are nearer to the device than others.
        self._launching_cpu: int | None = None

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        return self._compiled or self.variant.instantiate()

    @property
    def is_attached(self) -> bool:
        return self._arguments is not None

    @property
    def arguments(self) -> PreparedArguments:
        assert self._arguments
        return self._arguments

    @property
    def is_alone_on_cpu(self) -> bool:
        """Whether no other thread has any business running its work."""
        return self.variant.device == CPU and self._wanted_threads == 1 and self.variant.backend.is_cpu

    @property
    def is_native(self) -> bool:
        """Whether a compiled loop can call the variant without going through Python. Known after `attach`."""
        return self._native is not None

    @property
    def is_jitted(self) -> bool:
        return self.is_native and not self._compiled

    @property
    def call_ns(self) -> float:
        return self.timings[0].call_ns

    @property
    def seconds_left(self) -> float:
        return self._watch.seconds_left(self.variant.name)

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Blame the variant for a crash in this block, but do not count its time.

        Loading a library that was built with ``-ffast-math`` changes the floating-point mode, so that is only undone.
        """
        with self._watch.setting_up(self.variant.name):
            try:
                yield
            finally:
                process_state.restore_floating_point()
                if fault := process_state.restore_clocks():
                    raise Wrong(f"it {fault}")

    def open_device(self) -> None:
        """Record which GPU driver runs the variant, if any, and choose a CPU near its GPU to launch from."""
        with self.setting_up():
            driver, nearby = self.device.driver(), self.device.nearby_cpus()
        if driver:
            self.compiler = driver.name
        if driver and driver.cpu_threads:
            self.threads = self._driver_threads = driver.cpu_threads
            self.backend, self.is_on_cpu = Backend.CPU_SIMD, True
        if nearby and self._wanted_threads == 1:
            self._launching_cpu = next((cpu for cpu in self.pools.cpus if cpu in nearby), None)
            if self._launching_cpu is None:
                self.noise.add("far from the GPU's NUMA node")

    def use(self, function: "CompiledFunction") -> None:
        """Give a compiled variant the function that was built for it."""
        self._compiled = function

    def look_for_pools(self) -> None:
        """Search for thread pools again before the next call, because the variant has loaded a library."""
        self.pools.look_again()

    def attach(self, buffers: Buffers) -> None:
        """Prepare the variant's arguments from these buffers, and compile for them."""
        with self.setting_up():
            self.pools.limit(1)
            self._move_near_device()
            case = buffers.case
            # A generous bound: 1 ms, plus 10 ns for each flop or byte.
            self._plausible_ns = 1e6 + 10 * max(case.flops, case.bytes, case.footprint)
            placement = self.device.place(buffers, self.variant.arrays)
            HOST.picks_used.clear()
            self._arguments = PreparedArguments(buffers, placement, self.variant.prepare)
            sets = self._arguments.sets
            if self._compiled:
                self._compiled.attach(sets)
            if not self.timings:
                self.device.compile(self._function)
                self._native = self._compiled or _jitted_code(self._function, sets)
            self.picks |= HOST.picks_used
            if self.is_jitted or (self.picks and not self._compiled):
                self.compiler = " ".join([NUMBA, *(f"{name}={value}" for name, value in self.picks.items())])
            for timing in self.timings:
                timing.batch = timing.timer.bind(sets)

    def detach(self) -> None:
        """Let go of the buffers, and of what was prepared from them."""
        self._arguments = None
        if self._compiled:
            self._compiled.detach()
        for timing in self.timings:
            timing.batch = _detached

    def time_conversion_too(self) -> None:
        """Count the conversion of the variant's answer to an array as part of each call from Python."""
        self._function = finishing(self._function)

    def refill(self, first: int = 0, count: int = 1) -> None:
        """Undo what calls did to their inputs, in some consecutive copies."""
        self.arguments.refill(first, count, self.uses_up_prepared)
        if self.uses_up_prepared and self._compiled:
            self._compiled.attach(self.arguments.sets)

    def call(self) -> Any:
        """Call the variant once on the first copy, for verification. The inputs are not refilled."""
        function = self._compiled.on_dirty_stack if self._compiled else self._function
        with self._running():
            start = time.perf_counter_ns()
            returned = self.arguments.placement.call(function, self.arguments.sets[0])
            self.last_call_ns = max(1, time.perf_counter_ns() - start)
        self.pools.unpin()
        return returned

    def check_calls(self, count: int) -> None:
        """Make some calls one after another, and check each."""
        with self._running():
            self._check_calls(count)

    def warm_up(self, has_python_rival: bool, from_python: bool = False) -> None:
        """Choose the timers and batch sizes, and run until the time is steady. Earlier samples are dropped.

        ``has_python_rival`` says that another variant of the case can be timed only from Python, so that this one needs
        a Python timing too for the comparison. With ``from_python``, it gets only that timing.
        """
        native = None if from_python else self._native
        request = TimerRequest(
            function=self._function,
            native=native,
            has_python_rival=has_python_rival,
            warm_up=self._warm_up,
            running=self._running,
            arguments=self.arguments.sets[0],
            cold=self.cold,
            from_python=from_python,
            flag=self.noise.add,
        )
        self.timings = self.device.timings(request)

    def sample(self) -> None:
        """Take one sample with each timer.

        A sample of one call is checked. Other samples are followed by checked calls: the first, and then some at
        random.
        """
        start = time.monotonic()
        # For a cold case, the lead-in replaces the cache's contents. Otherwise this variant would pay for writing back
        # what the previous one left there.
        lead_in = max(1, min(len(self.arguments.sets) // 2, int(COLD_LEAD_IN_NS / self.call_ns)))
        checks = self.spot_checks if self.variant.device == CPU else None
        # A timer drops what a call returns.
        checks_sample = (
            checks is not None and self.timings[0].calls_per_sample == 1 and bool(self.arguments.buffers.case.outputs)
        )
        with self._running():
            for timing in self.timings:
                if self.call_ns < LEAD_IN_BELOW_NS:
                    self._time(timing, lead_in)
                is_checked = checks_sample and timing.calls_per_sample == 1
                timing.samples.append(self._time(timing, timing.calls_per_sample, is_checked))
            if checks and not checks_sample and (not checks.count or self._rng.random() < _CHANCE_OF_CHECK):
                self._check_calls(2)
        self.charge(time.monotonic() - start)

    def time_one_call(self) -> float:
        """Return the nanoseconds of a single call on the first copy. It is not kept as a sample."""
        with self._running():
            return self._time(self.timings[0], 1, first=0)

    def as_subject(self, kept_bytes: int, counters: Sequence[str]) -> VariantSubject:
        """Offer the variant to the measures other than time, once it has been timed."""

        @contextmanager
        def running() -> Iterator[None]:
            with self._running():
                timing.batch = timing.timer.bind(self.arguments.sets)
                yield
                if self._uses_up_inputs:
                    self.refill(0, min(calls, len(self.arguments.sets)))

        timing = self.timings[0]
        calls = (
            min(timing.calls_per_sample, len(self.arguments.sets)) if self._uses_up_inputs else timing.calls_per_sample
        )
        may_call = self.variant.device == CPU and self.seconds_left > 3 * self.call_ns / 1e9
        call = (lambda count: timing.batch(0, count)) if may_call else None
        error = max(self.errors, default=None)
        return VariantSubject(running, call, calls, error, self.rounding, self.library, kept_bytes, counters)

    def charge(self, seconds: float) -> None:
        """Count time against the variant's sampling budget."""
        self.sampling_s += seconds
        self.measuring_s += seconds

    @property
    def _uses_up_inputs(self) -> bool:
        return self.uses_up_prepared or self.arguments.buffers.is_in_place

    def _time(self, timing: Timing, calls: int, is_checked: bool = False, first: int | None = None) -> float:
        """Make some calls, by default on the next copies, and return the nanoseconds per call.

        If calls use up their inputs, the clock is stopped to refill them before any copy is used again.
        """
        first = self._rotation.take(calls) if first is None else first
        copies, total, left = len(self.arguments.sets), 0.0, calls
        while left:
            first %= copies
            count = min(left, copies - first) if self._uses_up_inputs else left
            if self.uses_up_prepared:
                timing.batch = timing.timer.bind(self.arguments.sets)
            batch = functools.partial(timing.batch, first, count)
            total += (self._checked(batch, first) if is_checked else batch()) - timing.empty_ns
            if self._uses_up_inputs:
                self.refill(first, count)
            first, left = first + count, left - count
        return max(1, total) / calls

    def _check_calls(self, count: int, may_forgive: bool = True) -> None:
        arguments, returned = self.arguments, None
        for _ in range(count):
            call = functools.partial(arguments.placement.call, self._function, arguments.sets[0])
            returned = self._checked(call, 0, returned, may_forgive)
            self.refill()

    def _checked(self, call: Callable[[], Any], copy: int, last: Any = None, may_forgive: bool = True) -> Any:
        """Make a checked call. The buffers are shared, so a failure counts only if no rival can have caused it."""
        assert self.spot_checks
        buffers, returned = self.arguments.buffers, None

        def keep() -> Any:
            nonlocal returned
            return (returned := call())

        try:
            self.spot_checks.around(keep, buffers, copy, self.pools.settle, last)
        except Wrong as wrong:
            changed = changed_input(buffers, copy)
            buffers.load(buffers.case, buffers.guards)
            if not may_forgive or changed is None:
                reason = wrong if changed is None else f"it changed its input, argument {changed + 1}"
                raise type(wrong)(f"in a repeated call, {reason}") from None
            self._check_calls(_RECHECKS, may_forgive=False)
        return returned

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Run the variant on its CPUs and against its timeout. A crash in this block is blamed on it.

        So is a change to the state of the process, which is undone.
        """
        with self._watch.variant(self.variant.name), np.errstate():
            self.pools.enter(self._wanted_threads, self._pinned)
            self._move_near_device()
            process_state.restore()  # A builder or a reference may have changed it.
            try:
                yield
            finally:
                faults = [process_state.restore()]
                if self._compiled and self._wanted_threads > 1:
                    self._compiled.loaded.on_openmp_threads(
                        self._wanted_threads, lambda: faults.append(process_state.restore_floating_point())
                    )
                if fault := next(filter(None, faults), None):
                    raise Wrong(f"it {fault}")
        if self._wanted_threads > 1 and "spinning" not in self.noise and not self.pools.settle():
            self.noise.add("spinning")

    def _move_near_device(self) -> None:
        """Move this thread to the GPU's NUMA node, so that transfers do not also cross the link between sockets."""
        if self._launching_cpu is not None:
            self.pools.move_to(self._launching_cpu)

    def _warm_up(self, timer: Timer) -> Timing:
        with self.setting_up():
            self.pools.unpin()
            timing = Timing(self._with_few_refills(timer), timer.bind(self.arguments.sets))
            timing.batch(0, 0)  # Compiles the loop.
            self.pools.enter(self._wanted_threads, self._pinned)
            timer.floor()
            if self._uses_up_inputs and self.variant.device == CPU:  # The clock is read too often to ignore that.
                timing.empty_ns = statistics.fmean(sorted(timing.batch(0, 0) for _ in range(40))[:30])
        start = time.monotonic()
        with self._running():
            self.threads = self._driver_threads or self.pools.read_back()
            if not self._pinned:
                self._pinned = self.pools.pin_helpers(self._wanted_threads, lambda: self._time(timing, 1))
        with self._running():
            timing.call_ns = self._run_until_steady(timing)
        timing.calls_per_sample = timing.timer.calls_to_fill(self._sample_ns, timing.call_ns)
        self.measuring_s += time.monotonic() - start
        return timing

    def _with_few_refills(self, timer: Timer) -> Timer:
        if not self._uses_up_inputs:
            return timer
        is_slow = self.uses_up_prepared or self.variant.device != CPU
        most = _MOST_SLOW_REFILLS if is_slow else _MOST_REFILLS * len(self.arguments.sets)
        return replace(timer, most_calls=min(most, timer.most_calls or most))

    def _run_until_steady(self, timing: Timing) -> float:
        """Return the best time of a call, once three full-length batches in a row agree within 5% or time is up."""
        times: list[float] = []
        calls, start = 1, time.monotonic()
        while True:
            call_ns = self._time(timing, calls)
            wanted = timing.timer.calls_to_fill(self._sample_ns, call_ns)
            if wanted > 2 * calls:
                calls, times = min(wanted, 100 * calls), []
                continue
            times.append(call_ns)
            elapsed = time.monotonic() - start
            is_steady = len(times) >= 3 and max(times[-3:]) < 1.05 * min(times[-3:])
            may_still_settle = (
                call_ns > self._plausible_ns
                and len(times) < LONG_WARM_UP_BATCHES
                and elapsed < min(LONG_WARM_UP_SECONDS, self.seconds_left / 4)
            )
            if (is_steady or elapsed > WARM_UP_SECONDS) and not may_still_settle:
                return min(times)


def _jitted_code(function: Callable[..., Any], sets: list[Arguments]) -> NativeCode | None:
    """Return a numba function's machine code, or None if only Python can call the function."""
    # Starting numba costs more than measuring twenty small cases, so only its own functions pay for it.
    if "numba" in sys.modules and hasattr(function, "py_func"):
        from kernelfleet.workers.measuring.jitted import compile_jitted

        return compile_jitted(function, sets)
    return None


def _detached(first: int, calls: int) -> int:
    raise RuntimeError("the variant has no buffers")
