"""Gather the newest results that can fairly be ranked against each other, case by case."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.orchestrator.analysis import ranking
from kernelfleet.orchestrator.analysis.llama_results import Work, work_of
from kernelfleet.orchestrator.formats.text import count
from kernelfleet.orchestrator.model.history import series_key, trailing_failures
from kernelfleet.orchestrator.model.results import Record, quickly_made
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services.freshness import future_notes
from kernelfleet.orchestrator.store import Database, history, run_lists
from kernelfleet.workers.model.records import CEILING, FAILED
from kernelfleet.workers.model.tuning import variant_of

_MOST_FAILURES_LISTED = 10
_Series = tuple[str | None, ...]


@dataclass(frozen=True, kw_only=True)
class Candidate(Record):
    #: The machine that measured it. ``machine`` is the same, unless that names the machine's class.
    host: str
    #: Only for llama-bench: the model's file, and the parameters that are not part of the case.
    file: str | None
    settings: Params


def candidates(
    database: Database, scope: Scope, is_wanted: Callable[[Record], bool], classes: Mapping[str, str], by_model: bool
) -> tuple[dict[str, list[Candidate]], list[str]]:
    """Return the wanted latest results that can be compared, by case, and notes on those that cannot.

    ``classes`` names the class that stands for each of some machines.
    """
    latest: dict[_Series, Candidate] = {}
    works: dict[_Series, Work] = {}
    known_works: dict[tuple[str, str | None], Work] = {}
    for stored in _with_tuned(database, scope, history.read_latest(database, scope)):
        if stored.role in ("yardstick", CEILING) or not is_wanted(stored):
            continue
        case = case_id(stored.benchmark, stored.params)
        if (case, stored.item_unit) not in known_works:
            known_works[case, stored.item_unit] = work_of(stored, by_model) or Work(case, case, None, {})
        work = known_works[case, stored.item_unit]
        name = (stored.hardware_class or stored.machine) if stored.machine in classes else stored.machine
        own = {"machine": name, "host": stored.machine, "file": work.file, "settings": work.settings}
        row = quickly_made(Candidate, vars(stored) | own)
        series = row.series
        if row.age >= latest.get(series, row).age:
            latest[series], works[series] = row, work
    failing = _failing(database, scope, latest, classes)
    cases, branches = _by_case(latest, works), run_lists.branches_by_use(database)
    failed, on_other_branches, outdated = [], 0, 0
    for case, rows in cases.items():
        on_ranked_branch = ranking.on_one_branch(rows, branches)
        current = ranking.of_newest_definition(on_ranked_branch)
        cases[case] = [row for row in current if not failing or row.series not in failing]
        failed += [row for row in current if failing and row.series in failing]
        on_other_branches += len(rows) - len(on_ranked_branch)
        outdated += len(on_ranked_branch) - len(current)
    notes = [
        f"left out {row.id} on {row.machine}: its newest result is {failing[row.series]}"
        for row in failed[:_MOST_FAILURES_LISTED]
    ]
    if len(failed) > _MOST_FAILURES_LISTED:
        more = len(failed) - _MOST_FAILURES_LISTED
        notes.append(f"left out {more:,} more that are failing; `kernelfleet regressions` lists them")
    if on_other_branches:
        notes.append(f"left out {count(on_other_branches, 'result')} on other branches; --branch chooses one")
    if outdated:
        notes.append(f"left out {count(outdated, 'result')} of an older definition of the case")
    return cases, notes + future_notes(database, scope)


def _with_tuned(database: Database, scope: Scope, ordinary: Sequence[Record]) -> Iterator[Record]:
    """Add what ``tune`` timed and the history lacks. A configuration lapses once its variant has changed or broken."""
    yield from ordinary
    tuned = [row for row in history.read_tuned(database, scope) if row.median_ns]
    if not tuned:
        return
    names, since = sorted({row.benchmark for row in tuned}), min(row.measured_at for row in tuned)
    of_any_variant = replace(scope, benchmarks=names, variants=(), filters=())
    as_tuned = {row.series: row for row in history.read_tuned(database, of_any_variant)}
    newest = {
        row.series: row
        for series in history.read_series(database, replace(of_any_variant, since=since))
        for row in series.records()
        if row.status in ("ok", *FAILED)
    }
    in_history = {row.series for row in ordinary}
    for row in tuned:
        default = (row.machine, f"{case_id(row.benchmark, row.params)}/{variant_of(row.variant)}", *row.series[2:])
        then, now = as_tuned.get(default), newest.get(default)
        is_since = now and now.measured_at > row.measured_at
        if row.series not in in_history and not (is_since and _state_of(now) != _state_of(then)):
            yield row


def _state_of(row: Record | None) -> tuple[str | None, ...] | None:
    return (row.status, row.code_hash, row.definition_hash) if row else None


def _failing(
    database: Database, scope: Scope, latest: Mapping[_Series, Candidate], classes: Mapping[str, str]
) -> dict[_Series, str]:
    """Return the status of each series whose newest result failed."""
    failing: dict[_Series, str] = {}
    for series in history.read_series_with_failures(database, scope):
        if failures := trailing_failures([point for point in series.points if point.status != "skipped"]):
            key = (classes.get(series.machine, series.machine), *series_key(series.name)[1:])
            newest = latest.get(key)
            if newest and (newest.host == series.machine or failures[-1].measured_at > newest.measured_at):
                failing[key] = failures[-1].status
    return failing


def _by_case(latest: Mapping[_Series, Candidate], works: Mapping[_Series, Work]) -> dict[str, list[Candidate]]:
    """Group the rows under their commonest title, after their project's name if several projects have that title."""
    groups: defaultdict[tuple[object, str | None], list[_Series]] = defaultdict(list)
    for series, row in latest.items():
        groups[works[series].key, row.project].append(series)
    titles = {key: Counter(works[one].title for one in group).most_common(1)[0][0] for key, group in groups.items()}
    owners = Counter(titles.values())
    cases: defaultdict[str, list[Candidate]] = defaultdict(list)
    for (key, project), group in groups.items():
        title = titles[key, project]
        cases[f"{project}: {title}" if project and owners[title] > 1 else title] += [latest[one] for one in group]
    return cases
