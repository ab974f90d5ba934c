"""The counters of ``--counters``, for one call of a variant or one start of a command."""

import statistics

from kernelfleet.workers.measures._subjects import ProgramSubject, VariantSubject
from kernelfleet.workers.model.measures import Measure, Readings
from kernelfleet.workers.system import perf_events

_BY_NAME = {name: Measure(name, "ns" if name == "task_clock" else "", "lower") for name in perf_events.EVENTS}
MEASURES = list(_BY_NAME.values())

_BATCHES = 3


def of_variant(subject: VariantSubject) -> Readings:
    if not (subject.counters and (call := subject.call)):
        return {}

    def count(calls: int) -> dict[str, float]:
        with subject.running(), perf_events.Counters.of_this_process(subject.counters) as counters:
            before = counters.totals()
            call(calls)
            return counters.since(before)

    # A batch of no calls counts what surrounds the calls.
    batches = [(count(0), count(subject.calls)) for _ in range(_BATCHES if subject.calls > 1 else 1)]
    return _medians(
        [
            {name: max(0.0, full[name] - empty[name]) / subject.calls for name in full.keys() & empty.keys()}
            for empty, full in batches
        ]
    )


def of_program(subject: ProgramSubject) -> Readings:
    return _medians([start.counts for start in subject.starts])


def _medians(counts: list[dict[str, float]]) -> Readings:
    values = {name: [one[name] for one in counts if name in one] for name in _BY_NAME}
    return {name: _BY_NAME[name].reading(statistics.median(found)) for name, found in values.items() if found}
