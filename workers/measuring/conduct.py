"""The checks that a variant must pass, in the order in which a `Trial` makes them. Each may raise `Wrong`."""

import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from kernelfleet.workers.devices.buffers import Buffers
from kernelfleet.workers.measuring import verification
from kernelfleet.workers.measuring.scales import Scales
from kernelfleet.workers.measuring.snapshots import is_finished
from kernelfleet.workers.measuring.spot_checks import SpotChecks
from kernelfleet.workers.measuring.variant_run import VariantRun
from kernelfleet.workers.measuring.verification import Damage, Wrong
from kernelfleet.workers.model.records import CPU
from kernelfleet.workers.system import memory

#: Threads that go on for this much CPU time after a single-threaded variant has returned are doing its work.
_LINGERING_SECONDS = 0.02
#: A variant gets at least this many checked calls, or as many as fit in this time.
_FEWEST_CHECKED_CALLS, _CHECKING_NS = 12, 20_000_000
#: A lone call follows a pause. If none of these tries comes within a factor plus some time of the timed calls, then
#: those did less work. The margins allow for caches and a branch predictor that have gone cold.
_PAUSE_NS, _LONE_TRIES, _LONE_FACTOR, _LONE_EXTRA_NS = 200_000, 30, 5, 20_000


#: What each library has kept from a first call, such as a workspace. It stays loaded for this process's later cases.
kept_bytes: dict[Path | None, int] = {}
#: Less than this may be only a page of the stack or of the heap, which can be 2 MiB.
_LEAST_KEPT_BYTES = 3 << 20


def verify(run: VariantRun, buffers: Buffers, truth: list[Scales] | None) -> None:
    """Verify a variant on the values now in the buffers, and set up the checks of its timed calls on those values."""
    returned: Any = None
    is_first_compiled_call = run.library is not None and run.variant.device == CPU and not run.timings
    held = 0

    def settle() -> None:
        lingering.append(_settle(run))
        if is_first_compiled_call and (kept := memory.held_bytes() - held) >= _LEAST_KEPT_BYTES:
            kept_bytes[run.library] = kept_bytes.get(run.library, 0) + kept

    def call() -> Any:
        nonlocal returned, held
        held = memory.held_bytes() if is_first_compiled_call else 0
        return (returned := run.call())

    run.attach(buffers)
    copies = run.arguments.copies_of_inputs()
    lingering: list[float] = []
    try:
        verified = verification.verify(call, buffers, truth, run.variant.tolerance, settle)
        if verified and truth:
            run.errors.append(verified.error)
            run.rounding = max(_rounding(answer.dtype) for answer in verified.answers)
            run.spot_checks = SpotChecks(verified.answers, truth, run.variant.tolerance)
        if not buffers.case.outputs and truth and not is_finished(returned):
            run.time_conversion_too()
        with run.setting_up():
            run.uses_up_prepared |= run.arguments.were_used_up(copies)
        run.refill()
        if lingering[0] > _LINGERING_SECONDS:  # A first call may only have started a library's threads.
            _refuse_lingering(run)
    except BaseException:
        buffers.load(buffers.case, buffers.guards)  # The next variant gets clean inputs.
        raise


def _rounding(dtype: np.dtype[Any]) -> float:
    if dtype.kind in "iub":
        return 0.0
    return float(np.finfo(dtype).eps) if dtype.kind in "fc" else 2.0**-7  # bfloat16, which numpy does not know.


def finish_checks(run: VariantRun, buffers: Buffers) -> None:
    """Check some more calls on the first inputs, if sampling checked too few."""
    if not run.spot_checks:
        return
    fitting = int(_CHECKING_NS / (run.call_ns if run.timings else run.last_call_ns))
    wanted = min(_FEWEST_CHECKED_CALLS, max(2, fitting)) - run.spot_checks.count
    may_idle = run.is_alone_on_cpu and bool(run.timings) and run.timings[0].calls_per_sample > 1
    if (wanted <= 0 and not may_idle) or run.seconds_left < 6 * run.last_call_ns / 1e9:
        return
    if not run.is_attached:
        run.attach(buffers)
    run.check_calls(wanted)
    if _settle(run) > _LINGERING_SECONDS:
        _refuse_lingering(run)
    if may_idle:
        _refuse_idling(run, run.spot_checks)


def _settle(run: VariantRun) -> float:
    """Wait for a single-threaded variant's leftover threads, and return the CPU seconds that they took meanwhile."""
    if not run.is_alone_on_cpu or not run.pools.was_idle:
        return 0
    before = time.process_time() - time.thread_time()
    with run.setting_up():
        if not run.pools.settle():
            raise Damage("it leaves a thread running that does not stop. If that is its pool's, declare threads=")
    return time.process_time() - time.thread_time() - before


def _refuse_lingering(run: VariantRun) -> None:
    run.call()
    seconds = _settle(run)
    run.refill()
    if seconds > _LINGERING_SECONDS:
        raise Damage(
            f"it leaves work running in a thread, for {seconds * 1e3:,.0f} ms after it has returned. "
            "If that is its pool's, declare threads="
        )


def _refuse_idling(run: VariantRun, checks: SpotChecks) -> None:
    """Catch a variant that works only when it can tell that it is being checked: by a pause, or by its output."""
    timed_ns, lone_ns = statistics.median(run.timings[0].samples), []
    for _ in range(_LONE_TRIES):
        checks.spoil(run.arguments.buffers, 0)
        until = time.perf_counter_ns() + _PAUSE_NS
        while time.perf_counter_ns() < until:
            pass
        lone_ns.append(run.time_one_call())
        if lone_ns[-1] < _LONE_FACTOR * timed_ns + _LONE_EXTRA_NS or run.seconds_left < 4 * lone_ns[-1] / 1e9:
            return
    raise Wrong(
        f"it skips work while it is timed: a call takes {timed_ns / 1e3:,.1f} µs among others, and at least "
        f"{min(lone_ns) / 1e3:,.1f} µs alone"
    )
