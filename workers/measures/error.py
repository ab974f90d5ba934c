"""How far a verified variant's answer is from the reference's, relative to its scale."""

from kernelfleet.workers.measures._subjects import VariantSubject
from kernelfleet.workers.model.measures import Measure, Readings

_ERROR = Measure("error", better="lower", threshold=3.0, judge=True, exact=True, noise=0.1)
MEASURES = [_ERROR]


def of_variant(subject: VariantSubject) -> Readings:
    if subject.error is None:
        return {}
    reading = _ERROR.reading(subject.error)
    reading["floor"] = subject.rounding
    return {_ERROR.name: reading}
