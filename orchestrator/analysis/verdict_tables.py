"""Sum up a table of verdicts, from ``compare`` or ``ab``, as a gate's outcome."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from kernelfleet.orchestrator.analysis.measure_rows import LOOKS_WORSE, MAY_BE_WORSE
from kernelfleet.orchestrator.model.outcome import GateOptions, Outcome, Unjudged, listed
from kernelfleet.orchestrator.model.verdicts import VerdictRow, is_compared
from kernelfleet.workers.model.measures import TIME
from kernelfleet.workers.model.records import FAILED
from kernelfleet.workers.stats.significance import SAME_WITHIN, margin_for

_VERDICTS = ("slower", "worse", "faster", "better", "inconclusive", "same")
_NOT_COMPARED, _MISSING, _SKIPPED, _LOST = "not compared", "missing from head", "skipped in head", "lost"
_TOO_NOISY = "some values are too noisy to rule out a change; raise the threshold: {}"


def is_finding(row: VerdictRow) -> bool:
    return row["verdict"] in ("slower", "worse") or row["head_status"] in FAILED


def outcome_of(
    rows: Sequence[VerdictRow],
    title: str,
    options: GateOptions,
    *,
    may_be_missing: Sequence[bool],
    missing_is_a_gap: bool = False,
    must_settle: bool = False,
    gaps: Sequence[str] = (),
) -> Outcome[VerdictRow]:
    """Sum up the rows of the main measure, and add those of other measures that got worse or could not be judged.

    A result that has no time is represented by its other measures. `_outcome_of_main` explains the arguments.
    """
    timed = {_result_of(row) for row in rows if row["measure"] == options.main_measure}
    is_main = [row["measure"] == options.main_measure or _result_of(row) not in timed for row in rows]
    main, optional = list(itertools.compress(rows, is_main)), list(itertools.compress(may_be_missing, is_main))
    others = [(row, may) for row, may, chosen in zip(rows, may_be_missing, is_main, strict=True) if not chosen]
    doubtful = [row for row in rows if row["reason"] == LOOKS_WORSE]
    dropped = [row for row, may in others if row["head_status"] == "skipped" and not may]
    gaps = list(gaps)
    if doubtful:
        gaps.append(f"some measures look worse, but are too noisy to tell; measure them again: {_listed(doubtful)}")
    if must_settle and (unsettled := [row for row, _ in others if row["reason"] == MAY_BE_WORSE]):
        gaps.append(_TOO_NOISY.format(_listed(unsettled)))
    if dropped:
        gaps.append(f"head no longer reports some measures: {_listed(dropped)}")
    outcome = _outcome_of_main(main, title, options, optional, missing_is_a_gap, must_settle, gaps)
    worse = sorted((row for row, _ in others if row["verdict"] == "worse"), key=_urgency)
    names = sorted({row["measure"] for row, _ in others if is_compared(row)})
    noisy = [row for row, _ in others if is_compared(row) and row["verdict"] == "inconclusive"]
    notes = [f"also judged: {', '.join(names)}"] if names else []
    notes += [f"too noisy to rule out a change: {_listed(noisy)}"] if noisy else []
    tally = Counter(row["measure"] for row in worse)
    return replace(
        outcome,
        rows=[*outcome.rows, *worse],
        headline=outcome.headline + "".join(f"; {name} is worse in {number:,}" for name, number in tally.items()),
        findings=outcome.findings + len(worse),
        inconclusive=outcome.inconclusive + len(noisy),
        notes=[*outcome.notes, *notes],
    )


def _result_of(row: VerdictRow) -> tuple[str | None, ...]:
    return row["project"], row["machine"], row["id"], row["device"]


def _outcome_of_main(
    rows: Sequence[VerdictRow],
    title: str,
    options: GateOptions,
    may_be_missing: Sequence[bool],
    missing_is_a_gap: bool,
    must_settle: bool,
    gaps: Sequence[str],
) -> Outcome[VerdictRow]:
    """Count what was judged and what was not, and put the most urgent rows first.

    ``may_be_missing`` says, for each row, whether it is fine for head to lack it or skip it. Any other row that head
    skips makes the outcome incomplete. One that head lacks counts as not judged, and with ``missing_is_a_gap`` it
    makes the outcome incomplete too.

    A row that is not slower, and whose interval does not rule out a slowdown of `margin_for` the threshold, is not
    judged. With ``must_settle`` it makes the outcome incomplete, and otherwise only if it looks slower.

    ``gaps`` are further reasons why the outcome is incomplete, such as a run that did not finish.
    """
    compared = list(filter(is_compared, rows))
    failing = [row for row in rows if not is_compared(row) and row["head_status"] in FAILED]
    inconclusive = [row for row in compared if row["verdict"] == "inconclusive"]
    margin = margin_for(options.threshold)
    unsettled = [row for row in compared if _may_hide_a_change(row, margin)]
    of_times = [row for row in inconclusive if row["measure"] == TIME]
    unjudged = [Unjudged(_name(row), "inconclusive", is_current=False) for row in unsettled]
    for row, is_optional in zip(rows, may_be_missing, strict=True):
        if not is_compared(row) and row["head_status"] not in FAILED and not is_skipped_on_both(row):
            why = _why_not_judged(row)
            unjudged.append(Unjudged(_name(row), why, is_current=not (is_optional and why in (_MISSING, _SKIPPED))))
    gaps, notes = list(gaps), []
    missing, skipped, lost = (
        [entry for entry in unjudged if entry.why == why and entry.is_current] for why in (_MISSING, _SKIPPED, _LOST)
    )
    if lost:
        gaps.append(f"some results were lost: {listed(lost)}")
    if skipped:
        gaps.append(f"head skipped what base can measure: {listed(skipped)}")
    if not compared:
        what = "times" if options.main_measure == TIME else f"values of {options.main_measure}"
        gaps.append(f"no case has comparable {what} on both sides, on the same machine")
    elif missing and missing_is_a_gap:
        gaps.append(f"head lacks what base has: {listed(missing)}")
    if must_settle and (on_neither := [row for row in rows if is_skipped_on_both(row)]):
        notes.append(f"both sides skip {_listed(on_neither)}")
    looks_slower = max(SAME_WITHIN, options.threshold)
    if must_settle and unsettled and any(row["measure"] != TIME for row in unsettled):
        gaps.append(_TOO_NOISY.format(_listed(unsettled)))
    elif must_settle and unsettled:
        gaps.append(
            f"the times are too noisy to rule out a slowdown of {100 * margin:g}%; raise --extra-time or --threshold, "
            f"or use a quieter host: {_listed(unsettled)}"
        )
    elif not must_settle and (suspects := [row for row in of_times if (row["ratio"] or 0) > 1 + looks_slower]):
        gaps.append(
            f"some results look over {100 * looks_slower:g}% slower, and are too few or too noisy to tell; measure "
            f"both sides again, or use `kernelfleet ab`: {_listed(suspects)}"
        )
    worst = max(of_times, key=lambda row: row["ratio_high"] or 0, default=None)
    if worst and (unseen := (worst["ratio_high"] or 0) - 1) > options.threshold:
        notes.append(f"a slowdown of up to {unseen:.0%} could have gone unseen, in {_name(worst)}")
    outcome = Outcome(
        sorted(rows, key=_urgency),
        f"{title}: {_tally(rows)}",
        "results",
        judged=len(compared) - len(unsettled),
        unjudged=unjudged,
        failing=len(failing),
        current=len(compared) + len(failing),
        findings=sum(is_finding(row) for row in rows),
        inconclusive=len(inconclusive),
        gaps=gaps,
        notes=notes,
        strict=options.strict,
    )
    if compared and (missing or skipped) and outcome.incomplete_because:
        return replace(outcome, notes=[*notes, "if head is meant to lack some of base's cases, give --allow-missing"])
    return outcome


def _may_hide_a_change(row: VerdictRow, margin: float) -> bool:
    if row["measure"] != TIME:
        return row["verdict"] == "inconclusive"
    return row["verdict"] != "slower" and (row["ratio_high"] or 0) >= 1 + margin


def _name(row: VerdictRow) -> str:
    name = f"{row['id']} on {row['machine']}"
    return name if row["measure"] == TIME else f"{row['measure']} of {name}"


def _listed(rows: Sequence[VerdictRow]) -> str:
    return listed([Unjudged(_name(row), "inconclusive") for row in rows])


def is_skipped_on_both(row: VerdictRow) -> bool:
    """Return whether both sides skipped the variant. The machine cannot run it, so it does not count as unjudged."""
    return row["base_status"] == row["head_status"] == "skipped"


def _why_not_judged(row: VerdictRow) -> str:
    if "lost" in (row["base_status"], row["head_status"]):
        return _LOST
    if row["head_status"] is None:
        return _MISSING
    if row["base_status"] is None:
        return "new in head"
    if row["base_status"] in FAILED:
        return "failing in base"
    if row["head_status"] == "skipped":
        return _SKIPPED
    if row["base_status"] == "skipped":
        return "skipped in base"
    return "with a changed definition or hardware"


def _urgency(row: VerdictRow) -> tuple[bool, bool, int, float]:
    return row["head_status"] not in FAILED, not is_compared(row), _VERDICTS.index(row["verdict"]), -(row["ratio"] or 0)


def _tally(rows: Sequence[VerdictRow]) -> str:
    """Return a line such as ``1 slower, 18 same, 1 not compared``."""
    counts = Counter(row["verdict"] if is_compared(row) else _NOT_COMPARED for row in rows)
    return ", ".join(f"{counts[word]:,} {word}" for word in (*_VERDICTS, _NOT_COMPARED) if counts[word]) or "no results"
