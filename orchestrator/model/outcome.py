"""What every gate returns, and the one rule that turns it into an exit code.

A gate that could judge too little does not pass: it exits with `INCOMPLETE`.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.model.measures import TIME, Declarations, MeasureDeclaration
from kernelfleet.workers.stats.significance import THRESHOLD

R = TypeVar("R")
PASSED, FINDING, INCOMPLETE = 0, 1, 3
_MOST_NAMED = 10


@dataclass(frozen=True)
class GateOptions:
    #: The smallest change that counts, as a share of the time or of ``measure``. None leaves it to the project.
    given_threshold: float | None = None
    #: Whether anything inconclusive makes the outcome incomplete.
    strict: bool = False
    #: The one measure to judge. None judges time, and after it each other measure that is judged by default.
    measure: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.threshold < math.inf:
            raise InputError(f"the threshold must be a positive share such as 0.05, not {self.threshold!r}")

    @property
    def threshold(self) -> float:
        return THRESHOLD if self.given_threshold is None else self.given_threshold

    @property
    def main_measure(self) -> str:
        return self.measure or TIME

    def applied_to(self, declared: Declarations) -> dict[str, MeasureDeclaration]:
        """Return a project's declarations with these options on top."""
        own = declared.get(self.main_measure, {}).copy()
        own["judge"] = True
        if self.given_threshold is not None:
            own["threshold"] = self.given_threshold
        return {**declared, self.main_measure: own}

    def for_time(self, declared: Declarations) -> "GateOptions":
        """Return these options with the threshold that holds for times in a project."""
        return replace(self, given_threshold=self.applied_to(declared).get(TIME, {}).get("threshold"))


@dataclass(frozen=True)
class Unjudged:
    """Something that a gate could not judge."""

    name: str
    #: A few words that follow a count in the summary, such as ``too short``.
    why: str
    #: False if it is no longer measured, as with the series of a retired host. It then does not affect the exit code.
    is_current: bool = True


@dataclass(frozen=True)
class Outcome(Generic[R]):
    rows: list[R]
    #: The answer in a few words, such as ``2 open findings``.
    headline: str
    #: What the gate counts, in the plural: ``series``, ``hosts`` or ``results``.
    unit: str
    judged: int
    unjudged: list[Unjudged] = field(default_factory=list)
    #: How many have no time to judge because their newest result was wrong, crashed or timed out.
    failing: int = 0
    #: How many of the judged and the failing are still being measured. None means all of them.
    current: int | None = None
    findings: int = 0
    #: How many were judged without a clear answer.
    inconclusive: int = 0
    #: A message for each thing that was planned and not measured. Any one makes the outcome incomplete.
    gaps: list[str] = field(default_factory=list)
    #: Caveats, and what to try next.
    notes: list[str] = field(default_factory=list)
    strict: bool = False

    @property
    def incomplete_because(self) -> list[str]:
        """Return the reasons why too little was judged. If there are any, the exit code is `INCOMPLETE`."""
        decided = self.judged + self.failing if self.current is None else self.current
        undecided = [entry for entry in self.unjudged if entry.is_current]
        reasons = list(self.gaps)
        if not decided and not undecided and not reasons:
            reasons.append("there is nothing to judge")
        elif len(undecided) > decided:
            reasons.append(f"most of the newest {self.unit} could not be judged: {listed(undecided)}")
        elif self.strict and undecided:
            reasons.append(f"--strict was given, and some {self.unit} could not be judged: {listed(undecided)}")
        if self.strict and self.inconclusive:
            reasons.append(f"--strict was given, and {self.inconclusive:,} of the {self.unit} had no clear verdict")
        return reasons

    @property
    def exit_code(self) -> int:
        if self.incomplete_because:
            return INCOMPLETE
        return FINDING if self.findings else PASSED

    @property
    def summary(self) -> str:
        """Return a line such as ``judged 212 of 230 series; 12 too short, 6 now failing``."""
        counts = Counter(entry.why for entry in self.unjudged) + Counter({"now failing": self.failing})
        head = f"judged {self.judged:,} of {self.judged + counts.total():,} {self.unit}"
        rest = ", ".join(f"{count:,} {why}" for why, count in counts.items())
        return f"{head}; {rest}" if rest else head

    @property
    def closing_lines(self) -> list[str]:
        """Return what every front end says after the rows. The summary comes last."""
        return [*self.notes, *(f"incomplete: {reason}" for reason in self.incomplete_because), self.summary]


def listed(things: list[Unjudged]) -> str:
    """Name the first few, and count the rest."""
    names = ", ".join(thing.name for thing in things[:_MOST_NAMED])
    return names if len(things) <= _MOST_NAMED else f"{names} and {len(things) - _MOST_NAMED:,} more"
