"""The most memory that a program's processes hold at once, or that a variant's call needs beyond its arguments."""

from kernelfleet.workers.measures._subjects import ProgramSubject, VariantSubject
from kernelfleet.workers.model.measures import Measure, Readings
from kernelfleet.workers.system import memory

_PEAK = Measure("peak_memory", "bytes", "lower", threshold=0.1, least_change=1 << 20, judge=True, noise=0.01)
MEASURES = [_PEAK]


def of_variant(subject: VariantSubject) -> Readings:
    if (call := subject.call) is None:
        return {}
    with subject.running():
        growth = memory.growth_during(lambda: call(1))
    return {} if growth is None else {_PEAK.name: _PEAK.reading(growth + subject.kept_bytes)}


def of_program(subject: ProgramSubject) -> Readings:
    peaks = [start.peak_bytes for start in subject.starts if start.peak_bytes]
    return {_PEAK.name: _PEAK.reading(max(peaks))} if peaks else {}
