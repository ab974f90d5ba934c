"""Which variant wins each case of a run, and the times behind each ratio. The CLI and the dashboard show these."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernelfleet.orchestrator.analysis import leads
from kernelfleet.orchestrator.analysis.leads import Lead
from kernelfleet.orchestrator.analysis.processors import THE_CPU, processor_of
from kernelfleet.orchestrator.analysis.winners import CaseVerdict, verdict_on
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.formats.wins import Contest, most_wins
from kernelfleet.orchestrator.model.results import Record, Share
from kernelfleet.orchestrator.services.results import Report
from kernelfleet.workers.model.records import FAILED, Machine, Result
from kernelfleet.workers.stats.standings import by_case, paths_of

#: Below this share of its ceiling, a kernel is held back by something else, so naming the ceiling would mislead.
_LEAST_SHARE = 0.05


@dataclass(frozen=True)
class CaseSummary:
    verdict: CaseVerdict
    #: The winner's share of the ceiling that limits it. None if that is unknown or below `_LEAST_SHARE`.
    share: Share | None


@dataclass(frozen=True)
class ComparedRow:
    """A result's row, with the comparisons behind its ratios."""

    row: Record
    #: Its lead over the baseline, and its lead over the best peer.
    leads: tuple[Lead | None, Lead | None]
    #: Its time from Python, if any variant of the case was timed on a second call path to be compared so.
    python_ns: float | None


def winners_of(report: Report, results: Sequence[Result]) -> list[CaseSummary]:
    """Judge each case among some of a report's results, on each machine and device that timed it."""
    found = []
    for case in by_case(results):
        if verdict := verdict_on(case):
            share = report.ceilings.share_of(verdict.winner, report.machines.get(verdict.winner.machine))
            found.append(CaseSummary(verdict, share if share and share.share >= _LEAST_SHARE else None))
    return found


def results_behind(report: Report, rows: Sequence[Record]) -> list[Result]:
    """Return all the results of the cases that some rows belong to."""
    wanted = set(map(_case_of, rows))
    return [result for result in report.results if (*result.key[:2], result.device) in wanted]


def compared_rows(report: Report, rows: Sequence[Record]) -> list[ComparedRow]:
    """Add to each row the times and the call path that its ratios and its rank rest on."""
    cases = {(*case[0].key[:2], case[0].device): case for case in by_case(report.results)}
    return [_compared(row, cases[_case_of(row)]) for row in rows]


def _case_of(row: Record) -> tuple[str, str, str]:
    return (*row.key[:2], row.device)


def _compared(row: Record, case: Sequence[Result]) -> ComparedRow:
    result = next(other for other in case if other.variant == row.variant)
    is_compared_from_python = "python" in paths_of(result) and any(other.python_samples_ns for other in case)
    over_baseline = leads.over_baseline(result, case) if row.standing.over_baseline else None
    over_peer = leads.over_peer(result, case) if row.standing.over_peer else None
    return ComparedRow(
        row,
        leads=(over_baseline, over_peer),
        python_ns=leads.time_on(result, "python") if is_compared_from_python else None,
    )


def winners_in_words(cases: Sequence[CaseSummary], rows: Sequence[Record], machine: Machine | None) -> str:
    """Sum up one benchmark on one machine: each device's winner, the devices against the CPU, and what failed."""
    by_processor: dict[str, list[CaseVerdict]] = {}
    for case in cases:
        by_processor.setdefault(processor_of(case.verdict.winner, machine).title, []).append(case.verdict)
    sentences = [f"On {place}, {_most_wins(verdicts)}." for place, verdicts in by_processor.items()]
    if on_cpu := by_processor.pop(THE_CPU, None):
        sentences += [_against_the_cpu(verdicts, on_cpu) for verdicts in by_processor.values()]
    if failed := [row for row in rows if row.status in FAILED]:
        sentences.append(f"{count(len(failed), 'result')} failed." if cases else "Everything that was tried failed.")
    elif not cases:
        are_skipped = all(row.status == "skipped" for row in rows)
        sentences.append("Every variant was skipped." if are_skipped else "Nothing here has a time.")
    return " ".join(filter(None, sentences))


def _most_wins(verdicts: Sequence[CaseVerdict]) -> str:
    cases = count(len(verdicts), "case")
    contested = [verdict for verdict in verdicts if verdict.lead]
    if not contested:
        return f"{cases} timed, with no rival variants to rank"
    decided = [verdict for verdict in contested if not verdict.undecided]
    noisy = f"on {count(len(contested) - len(decided), 'case')} the times are too noisy to tell which is the fastest"
    if not decided:
        return noisy
    score = most_wins(list(map(_contest_of, decided)))
    return score if len(decided) == len(contested) else f"{score}; {noisy}"


def _contest_of(verdict: CaseVerdict) -> Contest:
    firsts = [result.variant for result in (verdict.winner, *verdict.ties)]
    return Contest(firsts, {*firsts, *(result.variant for result in verdict.others)})


def _against_the_cpu(verdicts: Sequence[CaseVerdict], on_cpu: Sequence[CaseVerdict]) -> str:
    """Say how often a device beats the CPU, by the times from Python if all have one, or else by their own clocks."""
    rivals = {verdict.winner.key[1]: verdict.winner for verdict in on_cpu}
    pairs = [(entry.winner, rivals[entry.winner.key[1]]) for entry in verdicts if entry.winner.key[1] in rivals]
    if not pairs:
        return ""
    from_python = all("python" in paths_of(result) for pair in pairs for result in pair)
    path, left_out = ("python", "transfers") if from_python else (None, "launches and transfers")
    won = sum(leads.time_on(on_device, path) < leads.time_on(rival, path) for on_device, rival in pairs)
    return f"{pairs[0][0].device} beats the CPU on {won} of {count(len(pairs), 'case')}, not counting {left_out}."
