"""The samples behind one case's verdict."""

import statistics
from collections.abc import Iterator, Sequence

from kernelfleet.orchestrator.analysis import leads
from kernelfleet.orchestrator.analysis.winners import CaseVerdict
from kernelfleet.orchestrator.formats.text import in_a_sentence, span, with_device
from kernelfleet.orchestrator.formats.winners import CALL_PATHS
from kernelfleet.orchestrator.model.results import Record
from kernelfleet.orchestrator.panels import encodings
from kernelfleet.orchestrator.panels.blocks import Block, Chart, Notes
from kernelfleet.orchestrator.services import winners
from kernelfleet.orchestrator.services.results import Report
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.stats.standings import paths_of

_MOST_SAMPLES, _MOST_VARIANTS = 2_000, 5
#: A variant that takes more than this many times the winner's time would squeeze the close ones together.
_CLOSE = 1.5


def of_close_rivals(report: Report, rows: Sequence[Record]) -> Iterator[Block]:
    """Draw the winner and its close rivals round by round, on the call path that ranked them, for each device."""
    for case in winners.winners_of(report, winners.results_behind(report, rows)):
        yield _chart(case.verdict)


def _chart(verdict: CaseVerdict) -> Block:
    def name_of(result: Result) -> str:
        return f"{with_device(result.variant, result.device)}: {span(leads.time_on(result, verdict.path)).strip()}"

    close = [one for one in verdict.others if leads.time_on(one, verdict.path) < _CLOSE * verdict.time_ns]
    drawn = [verdict.winner, *(close or verdict.others[:1])][:_MOST_VARIANTS]
    samples = {name_of(one): paths_of(one).get(verdict.path, [])[:_MOST_SAMPLES] for one in drawn}
    samples = {name: times for name, times in samples.items() if times}
    if not samples:
        return Notes(["There are no samples: its file had none, or they have been pruned."])
    medians = {name: statistics.median(times) for name, times in samples.items()}
    top = _CLOSE * max(medians.values())
    marks = [
        {"variant": name, "round": index, "ns": min(ns, top), "time": span(ns)}
        for name, times in samples.items()
        for index, ns in enumerate(times, start=1)
    ]
    marks += [{"variant": name, "ns": median, "is_median": True} for name, median in medians.items()]
    looks = encodings.coloured("variant", encodings.far_apart(samples), shaped=True)
    rounds = {"x": encodings.amount("round", "round", format="d", tickMinStep=1)} | encodings.tips("variant", "time")
    layers = [
        {"mark": {"type": "rule"}, "encoding": {"color": looks["color"]}} | encodings.only("datum.is_median"),
        {"mark": {"type": "point", "filled": True, "size": 35}, "encoding": rounds | looks}
        | encodings.only("datum.round"),
    ]
    caption = ["Each line is a median."]
    if verdict.path in CALL_PATHS:
        caption.append(f"These are the times that were ranked: from {CALL_PATHS[verdict.path]}.")
    if any(max(times) > top for times in samples.values()):
        caption.append(f"Samples above {span(top).strip()} are drawn at the top.")
    if left_out := [one.variant for one in verdict.others if name_of(one) not in samples]:
        caption.append(f"Left out, as slower: {in_a_sentence(left_out)}.")
    return Chart(marks, {"encoding": {"y": encodings.time("ns")}, "layer": layers}, 260, caption=" ".join(caption))
