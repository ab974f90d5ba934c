"""Find the commit that changed a benchmark. Each step is an ``ab`` of one commit against the first, good one."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.analysis.bisection import Bisection, Verdict
from kernelfleet.orchestrator.analysis.series_changes import IMPROVED
from kernelfleet.orchestrator.analysis.verdict_tables import is_skipped_on_both
from kernelfleet.orchestrator.fleet.access import is_cluster
from kernelfleet.orchestrator.fleet.hosts import Wanted
from kernelfleet.orchestrator.fleet.scheduler import Observer
from kernelfleet.orchestrator.formats.text import quantity
from kernelfleet.orchestrator.model.outcome import GateOptions, Outcome, Unjudged
from kernelfleet.orchestrator.model.runs import BISECT, STEP
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.model.verdicts import VerdictRow, is_compared
from kernelfleet.orchestrator.services.ab import ab
from kernelfleet.orchestrator.services.database import connect
from kernelfleet.orchestrator.services.measuring import Order
from kernelfleet.orchestrator.services.projects import EVERY_PROJECT
from kernelfleet.orchestrator.services.regressions import regressions
from kernelfleet.orchestrator.store import Database, annotations, machines, runs
from kernelfleet.workers.detection.identity import host_name
from kernelfleet.workers.model.measures import TIME, ratio_of
from kernelfleet.workers.model.project import ONLY
from kernelfleet.workers.model.records import NATIVE
from kernelfleet.workers.planning.ab_sides import Commit, first_parent_line, parent_of, relative_to_here
from kernelfleet.workers.planning.project_file import is_project_file
from kernelfleet.workers.system.process import without_log

#: How many times to search for a culprit and test it against its parent before giving up.
_CONFIRMATIONS = 3
_MOST_GAPS = 10
_WORSE = ("slower", "worse")
#: A timeout has no time. If the bad end times out, the search takes it to be this many times as slow as the good end.
_RATIO_OF_A_TIMEOUT = 100.0


class BisectRow(TypedDict):
    """One commit that was tried, the oldest first."""

    commit: str
    subject: str
    #: Its value relative to the good end's, for the series that ``id``, ``machine`` and ``measure`` name.
    ratio: float | None
    verdict: Verdict
    culprit: bool
    measurements: int
    reason: str | None
    id: str | None
    machine: str | None
    measure: str
    #: For a measure other than time, its value.
    value: float | None
    unit: str


@dataclass(frozen=True)
class _Steps:
    """Holds the settings for the ``ab`` of each step. ``where`` is the database's path or URL."""

    where: str | None
    order: Order
    observer: Observer
    address: str | None

    def compare(self, base: str, head: str, options: GateOptions, kind: str = STEP) -> Outcome[VerdictRow]:
        options = replace(options, strict=False)
        return ab(self.where, base, head, self.order, self.observer, self.address, options, True, kind=kind)

    def on(self, series: VerdictRow) -> "_Steps":
        """Narrow the steps to one series."""
        with connect(self.where, project=EVERY_PROJECT) as database:
            order = _on_machine(database, replace(self.order, filters=[series["id"]]), series["machine"])
        return replace(self, order=order)


def verdict_in_words(verdict: str, faster: bool) -> str:
    """A commit that has a speed-up is "bad" to the search, as in git, but is not shown so."""
    return {"good": "before the change", "bad": "after the change"}.get(verdict, verdict) if faster else verdict


def bisect(
    where: str | None,
    good: str,
    bad: str,
    order: Order,
    observer: Observer,
    address: str | None,
    options: GateOptions,
    faster: bool = False,
) -> Outcome[BisectRow]:
    """Find the first-parent commit from ``good`` to ``bad`` that made the most affected benchmark slower or worse.

    With ``faster``, find the one that made it faster or better. A commit that has the change is then "bad".
    """
    if faster:
        options = replace(options, measure=options.main_measure)
    order = replace(order, labels=order.labels | {BISECT: secrets.token_hex(4)})
    commits, steps = first_parent_line(good, bad), _Steps(where, order, observer, address)
    observer.say(f"comparing the two ends, {len(commits) - 1} commits apart")
    ends = steps.compare(commits[0].id, commits[-1].id, options, BISECT)
    wanted = ("faster", "better") if faster else ("slower", "worse")
    slower = [row for row in ends.rows if row["verdict"] in wanted or (_began_to_time_out(row) and not faster)]
    if not slower:
        return _nothing_to_find(commits, ends, options, faster)
    series = max(slower, key=lambda row: (row["measure"] == TIME, _certain_size(row)))
    observer.say(
        f"{series['id']} on {series['machine']} {_how_changed(series)} at the {'new' if faster else 'bad'} end"
    )
    if options.measure is None and series["measure"] != TIME:
        options = GateOptions()  # The threshold was for times.
    search = _Search(steps.on(series), commits, series, replace(options, measure=series["measure"]))
    culprit = search.run()
    return search.outcome(culprit, others=len(slower) - 1)


def _certain_size(row: VerdictRow) -> float:
    """Return the least that a row has changed by, on the log scale."""
    nearest = row["ratio_low"] if (row["ratio"] or 0) > 1 else row["ratio_high"]
    return abs(math.log(nearest)) if nearest else math.inf


def _how_changed(row: VerdictRow) -> str:
    if row["measure"] != TIME and row["base"] is not None and row["head"] is not None:
        old, new = (quantity(value, row["unit"]) for value in (row["base"], row["head"]))
        return f"has {row['measure']} {new} in place of {old}"
    return f"takes {row['ratio']:.3f} times as long" if row["ratio"] else "times out"


def _began_to_time_out(row: VerdictRow) -> bool:
    return (row["measure"], row["base_status"], row["head_status"]) == (TIME, "ok", "timeout")


def _nothing_to_find(
    commits: Sequence[Commit], ends: Outcome[VerdictRow], options: GateOptions, faster: bool
) -> Outcome[BisectRow]:
    """Return the outcome when the ends do not differ as was sought. It passes only if they were fully compared."""
    words = ("faster", "slower") if options.main_measure == TIME else ("better", "worse")
    sought, opposite = words if faster else words[::-1]
    hint = f"some results are {opposite} there; {'leave out' if faster else 'give'} --faster to find the cause"
    gaps = list(ends.gaps)
    for row in ends.rows:
        if not is_compared(row) and row["base_status"] is not None and not is_skipped_on_both(row):
            gaps.append(f"{row['id']} is not compared: {without_log(str(row['reason']))}")
        elif row["verdict"] == "inconclusive" and (row["ratio"] or 1) ** (-1 if faster else 1) > 1 + options.threshold:
            gaps.append(f"{row['id']} may be {sought}, but the host is too noisy to tell; try again, or raise --budget")
    worst = max(ends.rows, key=lambda row: row["ratio"] or 0, default=None)
    ratio, reason = (worst["ratio"], worst["reason"]) if worst else (None, None)
    rows = [
        _row(commits[0], worst, 1.0 if ratio else None, "good" if ratio else "skipped"),
        _row(commits[-1], worst, ratio, "skipped" if gaps else "good", reason=gaps[0] if gaps else reason),
    ]
    return Outcome(
        rows,
        "the two ends could not be fully compared"
        if gaps
        else f"nothing is {sought} at the {'new' if faster else 'bad'} end",
        ends.unit,
        judged=ends.judged,
        unjudged=ends.unjudged,
        failing=ends.failing,
        inconclusive=ends.inconclusive,
        gaps=gaps[:_MOST_GAPS],
        notes=[hint] if any(row["verdict"] == opposite for row in ends.rows) else [],
        strict=options.strict,
    )


def _row(
    commit: Commit,
    series: VerdictRow | None,
    ratio: float | None,
    verdict: Verdict,
    times: int = 1,
    reason: str | None = None,
) -> BisectRow:
    return BisectRow(
        commit=commit.id,
        subject=commit.subject,
        ratio=ratio,
        verdict=verdict,
        culprit=False,
        measurements=times,
        reason=reason,
        id=series["id"] if series else None,
        machine=series["machine"] if series else None,
        measure=series["measure"] if series else TIME,
        value=None,
        unit=series["unit"] if series else "ns",
    )


class _Search:
    def __init__(self, steps: _Steps, commits: Sequence[Commit], series: VerdictRow, options: GateOptions) -> None:
        self._steps, self._commits, self._series, self._options = steps, commits, series, options
        self._is_time = series["measure"] == TIME
        #: What the change is called, and whether the value rose.
        self._change = series["verdict"] if is_compared(series) else "slower"
        self._sign = math.copysign(1, self._distance(series))
        effect = abs(self._distance(series))
        self._state = Bisection(len(commits), effect, {0: [0.0], len(commits) - 1: [effect]})
        #: Why a commit has no time: it was skipped, or it timed out.
        self._reasons = {} if is_compared(series) else {len(commits) - 1: str(series["reason"])}

    def _distance(self, row: VerdictRow) -> float:
        return math.log(row["ratio"] or _RATIO_OF_A_TIMEOUT) if self._is_time else row["difference"] or 0.0

    def run(self) -> int | None:
        """Return the culprit's index in the list of commits, or None if only a range can be given."""
        state = self._state
        for _ in range(_CONFIRMATIONS):
            while (place := state.next_place()) is not None:
                self._measure(place)
                while place not in state.skipped and state.is_unclear(place):
                    self._measure(place)
            good, bad = state.bounds
            if bad - good == 1 and self._differs_from_its_parent(bad):
                return bad
            # No culprit was confirmed. If a wrong verdict misled the search, it was on one of the two bounds, so
            # both are measured again.
            for place in {good, bad} - {0, state.count - 1}:
                self._measure(place)
                self._measure(place)
            if state.bounds == (good, bad) and bad - good > 1:
                break
        return None

    def _compared(self, base: str, head: Commit, options: GateOptions) -> VerdictRow | str:
        """Return the series' row, which has no ratio if the commit timed out, or else why it cannot be measured."""
        try:
            rows = self._steps.compare(base, head.id, options).rows
        except InputError as error:
            return str(error)
        if self._change == "slower" and (timeout := next(filter(_began_to_time_out, rows), None)):
            return timeout
        name = self._series["id"], self._series["machine"]
        row = next((row for row in rows if (row["id"], row["machine"]) == name), rows[0] if rows else None)
        # A whole program that timed out has no row of its own where it works, but its benchmarks do.
        if row and is_compared(row) and (row["id"] == name[0] or not is_compared(self._series)):
            return row
        return str(row["reason"]) if row and row["reason"] else f"it has no {name[0]}"

    def _measure(self, place: int) -> None:
        state, commit = self._state, self._commits[place]
        # Only "nearer the good end or the bad one" matters, so half the whole slowdown is the threshold.
        options = (
            replace(self._options, given_threshold=math.expm1(state.effect / 2)) if self._is_time else self._options
        )
        found = self._compared(self._commits[0].id, commit, options)
        if isinstance(found, str):
            state.skipped.add(place)
            self._reasons[place] = found
            news = f"is skipped: {without_log(found).removeprefix('head is crashed: ')}"
        elif not is_compared(found):
            state.log_ratios.setdefault(place, []).append(state.effect)
            self._reasons[place] = str(found["reason"])
            news = "is bad: it timed out"
        else:
            state.log_ratios.setdefault(place, []).append(self._sign * self._distance(found))
            verdict = "unclear" if state.is_unclear(place) else state.verdict(place)
            value = (
                f"{found['ratio']:.3f} times the old end's time"
                if self._is_time
                else quantity(found["head"] or 0, found["unit"])
            )
            news = f"is {verdict_in_words(verdict, self._change in IMPROVED)}: {value}"
        self._steps.observer.say(f"{commit.id[:10]} {news}")

    def _differs_from_its_parent(self, place: int) -> bool:
        """Measure a suspect against its parent. It must differ significantly, by over a third of the whole change."""
        commit = self._commits[place]
        self._steps.observer.say(f"confirming {commit.id[:10]} against its parent")
        found = self._compared(parent_of(commit.id), commit, self._options)
        if isinstance(found, str):
            return False
        return not is_compared(found) or (
            found["verdict"] == self._change and self._sign * self._distance(found) > self._state.effect / 3
        )

    def outcome(self, culprit: int | None, others: int) -> Outcome[BisectRow]:
        state = self._state
        rows = []
        for place in sorted(state.log_ratios.keys() | state.skipped):
            distance = None if place in self._reasons else self._sign * state.log_ratio(place)
            ratio, value, first = None, None, self._series["base"] or 0.0
            if distance is not None and self._is_time:
                ratio = math.exp(distance)
            elif distance is not None:
                ratio, value = ratio_of(first, first + distance), first + distance
            times = len(state.log_ratios.get(place, ()))
            rows.append(
                _row(self._commits[place], self._series, ratio, state.verdict(place), times, self._reasons.get(place))
            )
            rows[-1]["culprit"], rows[-1]["value"] = place == culprit, value
        good, bad = (self._commits[place] for place in state.bounds)
        what = self._series["id"] if self._is_time else f"the {self._series['measure']} of {self._series['id']}"
        headline = f"{bad.id[:10]} made {what} {self._change}: {bad.subject}"
        gaps = []
        if culprit is None:
            headline = f"the change is likely to be in {good.id[:10]}..{bad.id[:10]}"
            are_neighbours = state.bounds[1] - state.bounds[0] == 1
            why = (
                f"the last of those is not clearly {self._change} than its parent"
                if are_neighbours
                else "some of those cannot be measured"
            )
            gaps = [f"no single commit can be named, because {why}"]
        return Outcome(
            rows,
            headline,
            "commits",
            judged=len(rows) - len(state.skipped),
            unjudged=[Unjudged(self._commits[place].id[:10], "skipped", False) for place in state.skipped],
            findings=int(culprit is not None),
            gaps=gaps,
            notes=[f"{others} other results are {self._change} at that end too; -k chooses another"] if others else [],
        )


def bisect_finding(
    where: str | None, name: str, order: Order, observer: Observer, address: str | None, options: GateOptions
) -> Outcome[BisectRow]:
    """Bisect a finding's largest slowdown, on its machine and over its commits, and store the culprit with it.

    Without a cluster, a slowdown on this host is preferred, since only this host can be measured.
    """
    with connect(where) as database:
        changes = regressions(database, Scope(), options=options).rows
        slowdowns = [row for row in changes if row["kind"] in _WORSE or str(row["reason"]).startswith("timeout: ")]
        if any(row["finding"] == name and row["kind"] == "failing" for row in changes) and not any(
            row["finding"] == name for row in slowdowns
        ):
            raise InputError(f"finding {name} is a failure, and bisect finds only slowdowns; try `git bisect`")
        if name not in {row["finding"] for row in slowdowns}:
            slowdowns += [row for row in regressions(database, Scope(), True, options).rows if row["kind"] in _WORSE]
        of_finding = [row for row in slowdowns if row["finding"] == name]
        on_this_host = [
            row for row in of_finding if row["machine"].partition("+")[0] == host_name() and not is_cluster(address)
        ]
        row = next(iter(on_this_host or of_finding), None)
        if row is None and not slowdowns:
            raise InputError(f"there is no slowdown {name!r}, nor any other; `kernelfleet regressions` lists them")
        if row is None:
            raise unknown("slowdown", name, sorted({row["finding"] for row in slowdowns})[:20])
        if not (row["from_commit"] and row["to_commit"]) or row["from_commit"] == row["to_commit"]:
            raise InputError(f"finding {name} has no range of commits: the code did not change there, or is not known")
        order = replace(order, targets=order.targets or _files_of(database, row["run"], row["benchmark"]))
        order = _on_machine(database, replace(order, filters=order.filters or [row["id"]]), row["machine"])
    options = replace(options, measure=row["measure"])
    outcome = bisect(where, row["from_commit"], row["to_commit"], order, observer, address, options)
    for found in outcome.rows:
        if found["culprit"]:
            with connect(where) as database:
                annotations.set_culprit(database, name, found["commit"])
    return outcome


def _files_of(database: Database, run_id: int, benchmark: str) -> list[str]:
    """Return the files or benchmark names that repeat a run's benchmark. For an imported run, the list is empty."""
    run = runs.find_run(database, run_id)
    if run.is_imported:
        return []
    plan = run.plan
    if ONLY in plan.projects:
        project = plan.projects[ONLY]
        file = Path(project["file"])  # That of a past commit's run may be a benchmark file.
        return [relative_to_here(Path(project["folder"], file.name) if is_project_file(file.name) else file)]
    origins = {task.origin for task in plan.tasks if task.benchmark == benchmark}
    return [relative_to_here(Path(origin)) if origin in plan.files else benchmark for origin in origins]


def _on_machine(database: Database, order: Order, name: str) -> Order:
    """Restrict an order to the machine ``name``, or to one host of the hardware class whose key is ``name``.

    If it is a class and the user gave ``--on``, the user's choice of hosts is kept.
    """
    machine = machines.machines_by_name(database).get(name)
    isa = machine.hardware.isa if machine else NATIVE
    is_chosen = order.wanted.on and machine is None
    wanted = order.wanted if is_chosen else Wanted([name], one_per_class=machine is None)
    return replace(order, wanted=wanted, settings=replace(order.settings, isas=[isa]))
