"""The one record of a stored result, and the views that say which of its fields each command gives as JSON."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kernelfleet.kernels.api import case_id
from kernelfleet.workers.model.measures import TIME, Reading, Readings
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.stats.medians import Estimate, estimate
from kernelfleet.workers.stats.standings import Standing

#: What JSON, CSV and pandas get of a record.
Row = dict[str, Any]


@dataclass(frozen=True)
class Share:
    """The name of the ceiling that limits a result, and the fraction of that ceiling that the result reaches."""

    ceiling: str
    share: float


@dataclass(frozen=True, kw_only=True)
class Record(Result):
    """A result, with its place in the history and the figures that follow from it.

    A query fills in what its view shows. The other fields keep their defaults.
    """

    run: int = 0
    branch: str | None = None
    commit: str | None = None
    project: str | None = None
    #: The measure that `value` is of.
    measure: str = TIME
    hardware_class: str | None = None
    environment_id: int | None = None
    #: Its place in the history: the time of its commit, or else of its measurement.
    history_time: str = ""
    share: Share | None = None
    standing: Standing = field(default_factory=Standing)
    #: Only for ``q4k_whole``: how many values an iterator reads in the time that this takes to decode a whole block.
    break_even_k: float | None = None

    @property
    def id(self) -> str:
        return result_id(self)

    @property
    def age(self) -> tuple[str, str, int]:
        """The key that sorts records from the oldest to the newest, as the store does."""
        return self.history_time, self.measured_at, self.run

    @property
    def series(self) -> tuple[str, str, str, str | None, str | None]:
        return self.machine, self.id, self.device, self.branch, self.project

    @property
    def readings(self) -> Readings:
        return self.measures or {}

    @property
    def reading(self) -> Reading | None:
        return self.readings.get(self.measure)

    @property
    def value(self) -> float | None:
        return reading["value"] if (reading := self.reading) else self.median_ns

    @property
    def unit(self) -> str:
        return reading["unit"] if (reading := self.reading) else "ns" * (self.measure == TIME)

    @property
    def time_ns(self) -> float:
        """The median, or 0 if there is none."""
        return self.median_ns or 0.0

    @property
    def spread_ns(self) -> float:
        """The longer half of the median's interval."""
        return max((self.high_ns or self.time_ns) - self.time_ns, self.time_ns - (self.low_ns or self.time_ns))

    @property
    def from_python(self) -> Estimate | None:
        """The time of a call from Python, for a result whose main time is on another clock."""
        if self.pruned and "from_python" in self.pruned:
            return Estimate(*self.pruned["from_python"])
        return estimate(self.python_samples_ns) if self.python_samples_ns else None

    @property
    def python_ns(self) -> list[float] | None:
        return list(self.from_python) if self.from_python else None

    @property
    def sample_count(self) -> int:
        return int(self.pruned["samples"]) if self.pruned else len(self.samples_ns)

    @property
    def was_verified(self) -> bool:
        """Whether its answer was checked: against a reference, or by its program's ``check``."""
        return self.error is not None if self.verified is None else self.verified

    @property
    def gflops(self) -> float | None:
        return _quotient(self.flops, self.median_ns)

    @property
    def gbytes_per_s(self) -> float | None:
        return _quotient(self.bytes, self.median_ns)

    @property
    def items_per_s(self) -> float | None:
        return _product(_quotient(self.items, self.median_ns), 1e9)

    @property
    def flops_per_byte(self) -> float | None:
        return _quotient(self.flops, self.bytes)

    @property
    def cycles(self) -> float | None:
        return _product(self.median_ns, self.cpu_ghz)

    @property
    def best_cycles(self) -> float | None:
        return _product(self.best_ns, self.cpu_ghz)

    @property
    def cycles_per_multiply_add(self) -> float | None:
        return _quotient(_product(2, self.cycles), self.flops)

    @property
    def cycles_per_op(self) -> float | None:
        return _quotient(self.cycles, self.flops or self.items)

    @property
    def ceiling(self) -> str | None:
        return self.share.ceiling if self.share else None

    @property
    def ceiling_share(self) -> float | None:
        return self.share.share if self.share else None

    @property
    def telling_share(self) -> Share | None:
        """Its share, if that is worth showing. Under 1%, that ceiling is not what holds the variant back."""
        return self.share if self.share and self.share.share >= 0.01 else None


#: The defaults that the class does not hold.
_DEFAULTS = {name: value for name, value in vars(Record("", "", {}, "", "ok")).items() if not hasattr(Record, name)}


R = TypeVar("R", bound=Record)


def record_of(values: Mapping[str, Any]) -> Record:
    return quickly_made(Record, values)


def quickly_made(kind: type[R], values: Mapping[str, Any]) -> R:
    """Return ``kind(**values)`` in a tenth of the time, since a history may hold millions."""
    record = object.__new__(kind)
    object.__setattr__(record, "__dict__", {**_DEFAULTS, **values})
    return record


def result_id(result: Result) -> str:
    """Return a result's id, such as ``linear[t=8,k=512,n=64]/simd``, which can be given to ``-k``."""
    return f"{case_id(result.benchmark, result.params)}/{result.variant}"


def _product(first: float | None, second: float | None) -> float | None:
    return first * second if first and second else None


def _quotient(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


class JsonView:
    """Turns a record into a `Row`. Each word of ``columns`` is an attribute's name, or ``COLUMN=ATTRIBUTE``."""

    def __init__(self, columns: str) -> None:
        self._names = [word.partition("=")[0] for word in columns.split()]
        self._values = operator.attrgetter(*(word.rpartition("=")[2] for word in columns.split()))

    def __call__(self, record: object) -> Row:
        return dict(zip(self._names, self._values(record), strict=True))


_OF_A_RUN = """
    run id machine benchmark params variant status reason device measured_at role backend clock floor_ns {samples}
    calls_per_sample median_ns low_ns high_ns best_ns flops bytes items item_unit written_bytes footprint_bytes
    arithmetic cold error cpu_ghz noise threads core_class definition_hash code_hash needs compiler config program
    verified=was_verified measuring_s samples=sample_count hardware_class gflops gbytes_per_s items_per_s cycles
    best_cycles cycles_per_multiply_add ceiling ceiling_share cycles_per_op over_baseline=standing.over_baseline
    over_peer=standing.over_peer rank=standing.rank break_even_k doubts label measures=readings
"""
RESULTS_VIEW = JsonView(_OF_A_RUN.format(samples=""))
SAMPLES_VIEW = JsonView(_OF_A_RUN.format(samples="samples_ns python_samples_ns"))
HISTORY_VIEW = JsonView("""
    run machine device id benchmark params variant branch measured_at commit status reason median_ns low_ns high_ns
    best_ns noise threads definition_hash code_hash hardware_class project measure value unit
""")
LATEST_VIEW = JsonView("""
    variant device branch run commit status reason median_ns low_ns high_ns best_ns noise threads definition_hash
    code_hash environment_id flops bytes items footprint_bytes written_bytes cold arithmetic cpu_ghz role backend clock
    item_unit benchmark params id machine hardware_class measured_at history_time python_ns
    project measure value unit
""")
