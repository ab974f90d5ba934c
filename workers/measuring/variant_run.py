"""One variant while its case is measured: its arguments, its timers and its samples."""

import functools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from kernelfleet.kernels import Backend, Variant
from kernelfleet.workers.devices.buffers import Buffers
from kernelfleet.workers.devices.interface import Placement, TimerRequest
from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.devices.timers import Arguments, Batch, NativeCode, Timer, Timing
from kernelfleet.workers.measuring.threads import Pools
from kernelfleet.workers.measuring.watch import Watch
from kernelfleet.workers.model.records import CPU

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


class Rotation:
    """Tracks which copy of the buffers is next. Variants share it, so none gets a copy that another has just warmed."""

    def __init__(self) -> None:
        self._next = 0

    def run(self, batch: Batch, calls: int) -> float:
        """Run a batch on the next copies, and return the nanoseconds per call."""
        self._next += calls
        return max(1, batch(self._next - calls, calls)) / calls


class VariantRun:
    """The state of one variant during a `Trial`."""

    def __init__(self, variant: Variant, pools: Pools, watch: Watch, rotation: Rotation, short_samples: bool) -> None:
        self.variant = variant
        self.device = DEVICES[variant.device]
        self._pools, self._watch, self._rotation = pools, watch, rotation
        self._wanted_threads = len(pools.cpus) if variant.threads == "all" else variant.threads
        self._pinned = self._wanted_threads == 1
        # Threads and GPUs take a while to wake after the other side's turn, which a short sample would not hide.
        is_short = short_samples and variant.threads == 1 and variant.device == CPU
        self._sample_ns = SHORT_SAMPLE_NS if is_short else SAMPLE_NS
        self._placement: Placement | None = None
        #: The variant's arguments after ``prepare``: one tuple for each copy of the case's arrays.
        self._sets: list[Arguments] = []
        self._native: NativeCode | None = None
        self._compiled: CompiledFunction | None = None
        #: The longest that one call should take, judging by the case's work.
        self._plausible_ns = 0.0
        #: The compiler that built a compiled variant, with its version.
        self.compiler: str | None = None
        self.timings: list[Timing] = []
        #: The largest relative error found by each verification.
        self.errors: list[float] = []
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

    def setting_up(self) -> AbstractContextManager[None]:
        """Blame the variant for a crash in this block, but do not count its time."""
        return self._watch.setting_up(self.variant.name)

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
            self._launching_cpu = next((cpu for cpu in self._pools.cpus if cpu in nearby), None)
            if self._launching_cpu is None:
                self.noise.add("far from the GPU's NUMA node")

    def use(self, function: "CompiledFunction") -> None:
        """Give a compiled variant the function that was built for it."""
        self._compiled = function

    def look_for_pools(self) -> None:
        """Search for thread pools again before the next call, because the variant has loaded a library."""
        self._pools.look_again()

    def attach(self, buffers: Buffers) -> None:
        """Prepare the variant's arguments from these buffers, and compile for them."""
        with self.setting_up():
            self._pools.limit(1)
            self._move_near_device()
            case, prepare = buffers.case, self.variant.prepare
            # A generous bound: 1 ms, plus 10 ns for each flop or byte.
            self._plausible_ns = 1e6 + 10 * max(case.flops, case.bytes, case.footprint)
            self._placement = self.device.place(buffers, self.variant.arrays)
            self._sets = self._placement.sets
            if prepare:
                self._sets = [_as_tuple(prepare(*arguments)) for arguments in self._sets]
            if self._compiled:
                self._compiled.attach(self._sets)
            if not self.timings:
                self.device.compile(self._function)
                self._native = self._compiled or _jitted_code(self._function, self._sets)
            for timing in self.timings:
                timing.batch = timing.timer.bind(self._sets)

    def detach(self) -> None:
        """Let go of the buffers, and of what was prepared from them."""
        self._sets, self._placement = [], None
        if self._compiled:
            self._compiled.detach()
        for timing in self.timings:
            timing.batch = _detached

    def call(self) -> Any:
        """Call the variant once, for verification."""
        assert self._placement
        with self._running():
            returned = self._placement.call(self._function, self._sets[0])
        self._pools.unpin()
        return returned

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
            arguments=self._sets[0],
            cold=self.cold,
            from_python=from_python,
            flag=self.noise.add,
        )
        self.timings = self.device.timings(request)

    def sample(self) -> None:
        """Take one sample with each timer."""
        assert self._placement
        start = time.monotonic()
        # For a cold case, the lead-in replaces the cache's contents. Otherwise this variant would pay for writing back
        # what the previous one left there.
        lead_in = max(1, min(len(self._sets) // 2, int(COLD_LEAD_IN_NS / self.call_ns)))
        with self._running():
            for timing in self.timings:
                self._placement.restore()
                if self.call_ns < LEAD_IN_BELOW_NS:
                    self._rotation.run(timing.batch, lead_in)
                timing.samples.append(self._rotation.run(timing.batch, timing.calls_per_sample))
        self.charge(time.monotonic() - start)

    def time_one_call(self) -> float:
        """Return the nanoseconds of a single call on the first copy. It is not kept as a sample."""
        with self._running():
            return self.timings[0].batch(0, 1)

    def charge(self, seconds: float) -> None:
        """Count time against the variant's sampling budget."""
        self.sampling_s += seconds
        self.measuring_s += seconds

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Run the variant on its CPUs and against its timeout. A crash in this block is blamed on it."""
        with self._watch.variant(self.variant.name):
            self._pools.enter(self._wanted_threads, self._pinned)
            self._move_near_device()
            yield
        if self._wanted_threads > 1 and "spinning" not in self.noise and not self._pools.settle():
            self.noise.add("spinning")

    def _move_near_device(self) -> None:
        """Move this thread to the GPU's NUMA node, so that transfers do not also cross the link between sockets."""
        if self._launching_cpu is not None:
            self._pools.move_to(self._launching_cpu)

    def _warm_up(self, timer: Timer) -> Timing:
        with self.setting_up():
            self._pools.unpin()
            timing = Timing(timer, timer.bind(self._sets))
            timing.batch(0, 0)  # Compiles the loop.
            self._pools.enter(self._wanted_threads, self._pinned)
            timer.floor()
        start = time.monotonic()
        with self._running():
            self.threads = self._driver_threads or self._pools.read_back()
            if not self._pinned:
                self._pinned = self._pools.pin_helpers(
                    self._wanted_threads, lambda: self._rotation.run(timing.batch, 1)
                )
        with self._running():
            timing.call_ns = self._run_until_steady(timing)
        timing.calls_per_sample = timer.calls_to_fill(self._sample_ns, timing.call_ns)
        self.measuring_s += time.monotonic() - start
        return timing

    def _run_until_steady(self, timing: Timing) -> float:
        """Return the best time of a call, once three full-length batches in a row agree within 5% or time is up."""
        assert self._placement
        times: list[float] = []
        calls, start = 1, time.monotonic()
        while True:
            self._placement.restore()
            call_ns = self._rotation.run(timing.batch, calls)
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


def _as_tuple(prepared: Any) -> Arguments:
    if not isinstance(prepared, tuple | list):
        raise TypeError(f"prepare must return the variant's arguments as a tuple, not {type(prepared).__name__}")
    return tuple(prepared)


def _detached(first: int, calls: int) -> int:
    raise RuntimeError("the variant has no buffers")
