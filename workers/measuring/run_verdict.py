"""What a run's results add up to: its findings, what it could not judge, its warnings and its exit code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelfleet.kernels.api import case_id
from kernelfleet.workers.measuring.call_overhead import overhead_warnings
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.records import FAILED, WEAK, Result
from kernelfleet.workers.stats.standings import speed_up


@dataclass(frozen=True)
class RunVerdict:
    #: A message for each variant that is not faster than the one that it must beat.
    findings: list[str]
    #: A message for each that was timed, and could not be compared with the one that it must beat. Also one for
    #: each program that could not be held to its ISA cap.
    gaps: list[str]
    warnings: list[str]
    statuses: set[str]

    @property
    def exit_code(self) -> int:
        """3 if anything was lost or unjudged, or nothing was measured. Otherwise 1 for a failure or a finding, or 0."""
        if self.gaps or "lost" in self.statuses or not self.statuses - {"skipped"}:
            return 3
        return int(bool(self.findings) or not self.statuses.isdisjoint(FAILED))

    @property
    def lines(self) -> list[str]:
        by_label = {"finding": self.findings, "incomplete": self.gaps, "warning": self.warnings}
        return [f"{label}: {message}" for label, messages in by_label.items() for message in messages]


def verdict_on_run(results: Sequence[Result], plan: Plan) -> RunVerdict:
    findings, gaps = [], []
    for result, rival in _required_wins(results, plan):
        ratio = speed_up(result, rival)
        if ratio and ratio.median <= 1:
            findings.append(f"{result.machine}: {_id(result)} is not faster than {rival.variant}")
        elif not ratio and rival.status not in FAILED:  # A rival that failed is a finding already.
            why = f"was {rival.status}: {rival.reason}" if rival.reason else "was not timed beside it"
            gaps.append(f"{result.machine}: {_id(result)} must beat {rival.variant}, which {why}")
    gaps += unmet_caps(results)
    warnings = [*overhead_warnings(results, plan), *_doubts(results)]
    return RunVerdict(findings, gaps, warnings, {result.status for result in results})


def unmet_caps(results: Sequence[Result]) -> list[str]:
    """Name each program that was to be measured under an ISA cap, and could not be."""
    unmet = (result for result in results if result.skip_kind == "above_cap")
    return list(dict.fromkeys(f"{one.machine}: {case_id(one.benchmark, one.params)}: {one.reason}" for one in unmet))


def _required_wins(results: Sequence[Result], plan: Plan) -> Iterator[tuple[Result, Result]]:
    """Yield each timed result that must beat a rival, with the rival's result, on whichever device that is.

    A rival that ``-k`` left out has no result. A further GPU has a process of its own, with only that GPU's variants.
    """
    by_key = {result.key: result for result in results} if plan.must_beat else {}
    for (machine, case, slot), result in by_key.items():
        rules = plan.must_beat.get(result.benchmark, {}) | plan.must_beat.get(case, {})
        if (
            result.samples_ns
            and (name := rules.get(result.variant))
            and (rival := by_key.get((machine, case, name + slot.removeprefix(result.variant))))
        ):
            yield result, rival


def _doubts(results: Sequence[Result]) -> list[str]:
    """Give each weakness of a benchmark, and each kind of failure of a variant, for the first case that has it."""
    found: dict[tuple[str, str, str], str] = {}
    for result in results:
        for doubt in result.doubts or ():
            if doubt.startswith(WEAK):
                found.setdefault((result.benchmark, "", doubt), f"{case_id(result.benchmark, result.params)}: {doubt}")
            else:
                kind = doubt.partition(":")[0].partition("=")[0]
                message = f"{_id(result)} is right on its builder's inputs, but {doubt}"
                found.setdefault((result.benchmark, result.variant, kind), message)
    return list(found.values())


def _id(result: Result) -> str:
    return f"{case_id(result.benchmark, result.params)}/{result.variant}"
