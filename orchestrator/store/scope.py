"""Turn a `Scope`, which holds the user's filters such as ``--machine`` and ``--since``, into SQL conditions."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import sqlalchemy as sa

from kernelfleet.kernels.api import Params, case_id
from kernelfleet.kernels.api.spelling import composed, spellings
from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.schema import (
    BRANCH,
    IS_PAST,
    IS_TUNED,
    cases,
    hardware_classes,
    machines,
    results,
    runs,
    series,
)
from kernelfleet.workers.model.id_filter import matching

Condition = sa.ColumnElement[bool]


class StoredCase(NamedTuple):
    key: str
    benchmark: str
    params: Params


@dataclass(frozen=True)
class ResolvedScope:
    machines: dict[int, str]
    classes: dict[int, str]
    cases: dict[int, StoredCase]
    #: On ``results`` joined with ``runs``.
    conditions: list[Condition]
    #: The ``(case id, variant)`` pairs that ``-k`` chose, or None without ``-k``. ``conditions`` selects only by case,
    #: so callers must also test each row with `includes`.
    pairs: set[tuple[int, str]] | None

    def includes(self, case: int, variant: str) -> bool:
        return self.pairs is None or (case, variant) in self.pairs


def among(column: Any, numbers: Collection[int]) -> Any:
    """Return ``column IN (...)`` with the numbers written out, because a database binds only so many values."""
    return column.in_(sa.bindparam(None, sorted(numbers), sa.Integer, expanding=True, literal_execute=True))


def in_project(source: Database | sa.Connection, column: sa.Column[str] = runs.c.project) -> Condition:
    """Return the condition for the projects that a database, or a transaction on it, has been narrowed to."""
    projects = source.projects if isinstance(source, Database) else source.get_execution_options()["projects"]
    return sa.true() if projects is None else column.in_(projects)


def resolve(connection: sa.Connection, scope: Scope, keyed: sa.Table = results) -> ResolvedScope:
    """Look up a scope's names. ``keyed`` is the table whose case, machine and variant the conditions refer to."""
    names, classes = names_of(connection, machines.c.name), names_of(connection, hardware_classes.c.key)
    conditions = run_conditions(connection, scope)
    if scope.machines:
        conditions.append(among(keyed.c.machine_id, ids_matching("machine", scope.machines, names)))
    if scope.hardware_classes:
        wanted = ids_matching("hardware class", scope.hardware_classes, classes)
        conditions.append(among(results.c.hardware_class_id, wanted))
    if scope.variants:
        conditions.append(keyed.c.variant.in_([form for name in scope.variants for form in spellings(name)]))
    if scope.since:
        conditions.append(results.c.measured_at >= scope.since)
    if scope.until:
        conditions.append(results.c.measured_at < scope.until)
    else:
        conditions.append(IS_PAST)
    found, pairs = _cases(connection, scope)
    if scope.benchmarks or scope.params or scope.filters:
        conditions.append(among(keyed.c.case_id, found))
    return ResolvedScope(names, classes, found, conditions, pairs)


def run_conditions(connection: sa.Connection, scope: Scope) -> list[Condition]:
    """Return the conditions on ``runs`` alone: the project, and the scope's labels and branch."""
    conditions = [in_project(connection)]
    if scope.labels:
        labelled = connection.execute(sa.select(runs.c.id, runs.c.labels))
        conditions.append(among(runs.c.id, [run for run, labels in labelled if scope.labels.items() <= labels.items()]))
    if scope.branch is not None:
        conditions.append(BRANCH.element == scope.branch)
    return conditions


def names_of(connection: sa.Connection, column: sa.Column[str]) -> dict[int, str]:
    """Return a table's names by id."""
    return {row[0]: row[1] for row in connection.execute(sa.select(column.table.c.id, column))}


def _cases(connection: sa.Connection, scope: Scope) -> tuple[dict[int, StoredCase], set[tuple[int, str]] | None]:
    query = sa.select(cases)
    if scope.benchmarks:
        known = dict(enumerate(connection.scalars(sa.select(cases.c.benchmark).distinct())))
        chosen = [known[index] for index in ids_matching("benchmark", scope.benchmarks, known)]
        query = query.where(cases.c.benchmark.in_(chosen))
    rows = (row for row in connection.execute(query) if scope.params.items() <= row.params.items())
    found = {row.id: StoredCase(row.key, row.benchmark, row.params) for row in rows}
    if not scope.filters:
        return found, None
    in_history = sa.select(series.c.case_id, series.c.variant).where(in_project(connection, series.c.project))
    tuning = sa.select(runs.c.id).where(IS_TUNED, in_project(connection))
    named = sa.union(in_history, sa.select(results.c.case_id, results.c.variant).where(results.c.run_id.in_(tuning)))
    ids = {
        f"{case_id(found[case].benchmark, found[case].params)}/{variant}": (case, variant)
        for case, variant in connection.execute(named)
        if case in found
    }
    pairs = {ids[one] for text in scope.filters for one in matching(set(ids), [text]) or _with_more_params(ids, text)}
    if not pairs:
        raise InputError(f"no series matches {' or '.join(map(repr, scope.filters))}; `kernelfleet history` lists them")
    return {case: found[case] for case, _ in pairs}, pairs


def _with_more_params(ids: Collection[str], case: str) -> list[str]:
    """Return the ids that have a case's parameters and more. `fastest` leaves llama-bench's settings out of a case."""
    name, _, params = case.removesuffix("]").partition("[")
    wanted = set(params.split(","))
    return [one for one in ids if one.startswith(f"{name}[") and wanted <= set(re.split(r"[\[\],]", one))]


def ids_matching(kind: str, wanted: Sequence[str], names: Mapping[int, str]) -> set[int]:
    """Return the ids of the names that are wanted, each by itself or by a pattern. Refuse one that matches nothing."""
    chosen: set[int] = set()
    names = {number: composed(name) for number, name in names.items()}
    by_name = defaultdict(set)
    for number, name in names.items():
        by_name[name].add(number)
    for text in map(composed, wanted):
        found = by_name.get(text) or {number for number, name in names.items() if fnmatchcase(name, text)}
        if not found:
            raise unknown(kind, text, names.values())
        chosen |= found
    return chosen
