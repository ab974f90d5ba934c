"""One variant while its case is measured."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from kernelfleet.kernels import Variant, indirect
from kernelfleet.workers.host.watch import Watch
from kernelfleet.workers.measuring import native_loop
from kernelfleet.workers.measuring.buffers import Buffers
from kernelfleet.workers.measuring.threads import Pools
from kernelfleet.workers.measuring.timers import Batch, Timer, native_timer, python_timer

#: Samples are short so that rounds are: what disturbs one variant then disturbs its rivals too.
SAMPLE_NS = 400_000
#: Below this, an indirect call would be over half a percent of the time.
INLINE_BELOW_NS = 500
#: Above this, calling from Python adds under 0.2%, and a second call path would only double the cost.
ONE_PATH_ABOVE_NS = 200_000
#: Above this, a call spends too little of its time refilling caches and waking threads to need a lead-in.
LEAD_IN_BELOW_NS = 10_000_000
COLD_LEAD_IN_NS = 4_000_000
WARM_UP_SECONDS = 0.03
#: A call far slower than its work explains may still be loading or tuning something, so it gets longer to settle.
PATIENT_SECONDS, PATIENT_CALLS = 1.0, 50


@dataclass
class Track:
    """The samples taken by one timer."""

    timer: Timer
    batch: Batch
    calls: int = 1
    samples: list[float] = field(default_factory=list)


class Rotation:
    """Which copy of the buffers is next. Variants share it, so none is handed a copy that another has just warmed."""

    def __init__(self) -> None:
        self._next = 0

    def run(self, batch: Batch, calls: int) -> float:
        """Nanoseconds per call."""
        self._next += calls
        return max(1, batch(self._next - calls, calls)) / calls


class Contender:
    def __init__(self, variant: Variant, pools: Pools, watch: Watch, rotation: Rotation) -> None:
        self.variant, self._pools, self._watch, self._rotation = variant, pools, watch, rotation
        self._count = len(pools.cpus) if variant.threads == "all" else variant.threads
        self._pinned = self._count == 1
        self.tracks: list[Track] = []
        self._restore: Callable[[], object] = _unattached
        self._sets: list[native_loop.Arguments] = []
        self._mirror: Any = None
        self.errors: list[float] = []
        self.noise: set[str] = set()
        self.threads = self._count
        self.call_ns = self._plausible_ns = 0.0
        self.measuring_s = self.sampling_s = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        """Everything that runs the variant does so in here: on its CPUs, against its timeout, and taking the blame."""
        with self._watch.variant(self.variant.name):
            self._pools.enter(self._count, self._pinned)
            yield
        if self._count > 1 and "spinning" not in self.noise and not self._pools.settle():
            self.noise.add("spinning")

    def attach(self, buffers: Buffers) -> None:
        """Prepare the arguments from these buffers, and compile for them."""
        with self._watch.setting_up(self.variant.name):
            self._pools.limit(1)
            case = buffers.case
            self._plausible_ns = 1e6 + 10 * max(case.flops, case.bytes, case.footprint)
            self._restore, prepare = buffers.restore_in_place, self.variant.prepare
            sets = self._on_gpu(buffers) if self.variant.device == "cuda" else buffers.sets
            self._sets = [_as_tuple(prepare(*arguments)) for arguments in sets] if prepare else sets
            if not self.tracks:
                self._compiled = indirect.compile_for(self.variant.function, self._sets[0])
            for track in self.tracks:
                track.batch = track.timer.bind(self._sets)

    def _on_gpu(self, buffers: Buffers) -> list[native_loop.Arguments]:
        from kernelfleet.workers.devices.cuda import Mirror

        mirror = self._mirror = Mirror(buffers)

        def restore() -> None:
            if any(position < len(buffers.case.inputs) for position in buffers.case.written):
                buffers.restore_in_place()
                mirror.push()

        self._restore = restore
        return [mirror.arguments]

    def detach(self) -> None:
        """Let go of the buffers, and of what was prepared from them."""
        self._sets, self._mirror = [], None
        self._restore = _unattached
        for track in self.tracks:
            track.batch = _unattached

    @property
    def jitted(self) -> bool:
        return self._compiled is not None

    @property
    def seconds_left(self) -> float:
        return self._watch.seconds_left(self.variant.name)

    def call(self) -> Any:
        with self.running():
            if self._mirror:
                return self._mirror.call(self.variant.function, self._sets[0])
            return self.variant.function(*self._sets[0])

    def warm_up(self, among_python: bool, natively: bool = True) -> None:
        """Choose the call paths and batch sizes, and run until the time is steady. Earlier samples are dropped."""
        if self._mirror:
            return self._warm_up_on_gpu()
        python = self._track(python_timer(self.variant.function))
        with self.running():
            self.threads = self._pools.read_back()
            if not self._pinned:
                self._pinned = self._pools.pin_helpers(self._count, lambda: self._rotation.run(python.batch, 1))
        self._steady(python)
        self.tracks = [python]
        if natively and self.jitted and not (among_python and self.call_ns > ONE_PATH_ABOVE_NS):
            native = self._native_track(indirect.address_of(self._compiled, self._sets[0]))
            if self.call_ns < INLINE_BELOW_NS:
                native = self._native_track(None)
            self.tracks = [native, python] if among_python else [native]

    def _warm_up_on_gpu(self) -> None:
        from kernelfleet.workers.devices.cuda import device_timer, waiting_timer

        self.tracks = [self._track(timer(self.variant.function)) for timer in (device_timer, waiting_timer)]
        for track in reversed(self.tracks):
            self._steady(track)

    def sample(self) -> None:
        start = time.monotonic()
        # A cold lead-in turns the cache over, or this variant would pay to write back the last one's lines.
        lead_in = max(1, min(len(self._sets) // 2, int(COLD_LEAD_IN_NS / self.call_ns)))
        with self.running():
            for track in self.tracks:
                self._restore()
                if self.call_ns < LEAD_IN_BELOW_NS:
                    self._rotation.run(track.batch, lead_in)
                track.samples.append(self._rotation.run(track.batch, track.calls))
        self.charge(time.monotonic() - start)

    def charge(self, seconds: float) -> None:
        self.sampling_s += seconds
        self.measuring_s += seconds

    def _track(self, timer: Timer) -> Track:
        with self._watch.setting_up(self.variant.name):
            track = Track(timer, timer.bind(self._sets))
            track.batch(0, 0)  # Compiles the loop.
            timer.floor()
        return track

    def _native_track(self, address: int | None) -> Track:
        track = self._track(native_timer(self.variant.function, address, rotates=len(self._sets) > 1))
        self._steady(track)
        return track

    def _steady(self, track: Track) -> None:
        """Grow the batch to a sample's length, until three in a row agree within 5% or the time is up."""
        times: list[float] = []
        start = time.monotonic()
        with self.running():
            while True:
                self._restore()
                self.call_ns = self._rotation.run(track.batch, track.calls)
                wanted = math.ceil(SAMPLE_NS / self.call_ns)
                if wanted > 2 * track.calls:
                    track.calls, times = min(wanted, 100 * track.calls), []
                    continue
                times.append(self.call_ns)
                steady = len(times) >= 3 and max(times[-3:]) < 1.05 * min(times[-3:])
                elapsed = time.monotonic() - start
                patient = len(times) < PATIENT_CALLS and elapsed < min(PATIENT_SECONDS, self.seconds_left / 4)
                if (steady or elapsed > WARM_UP_SECONDS) and not (patient and self.call_ns > self._plausible_ns):
                    break
        self.call_ns = min(times)
        track.calls = math.ceil(SAMPLE_NS / self.call_ns)
        self.measuring_s += time.monotonic() - start


def _as_tuple(prepared: Any) -> tuple[Any, ...]:
    if not isinstance(prepared, tuple | list):
        raise TypeError(f"prepare must return the variant's arguments as a tuple, not {type(prepared).__name__}")
    return tuple(prepared)


def _unattached(*_: int) -> int:
    raise RuntimeError("the variant has no buffers")
