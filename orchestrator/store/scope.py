"""Which part of the history a query is about."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import sqlalchemy as sa

from kernelfleet.kernels.api import case_id
from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.store.schema import cases, hardware_classes, machines, results, runs, series
from kernelfleet.workers.planning.id_filter import matching


@dataclass(frozen=True)
class Scope:
    """Each field narrows it. Within a field, any entry will do."""

    #: Names, or patterns such as ``gpu-*``.
    machines: Sequence[str] = ()
    hardware_classes: Sequence[str] = ()
    benchmarks: Sequence[str] = ()
    variants: Sequence[str] = ()
    #: As for ``-k``.
    filters: Sequence[str] = ()
    #: Every one of these must be a parameter of the case, and a label of the run.
    params: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    branch: str | None = None
    #: ISO 8601, with an offset. ``until`` is not included.
    since: str | None = None
    until: str | None = None


@dataclass(frozen=True)
class Resolved:
    """A scope in one database's numbers."""

    machines: dict[int, str]
    classes: dict[int, str]
    #: Key, benchmark and parameters.
    cases: dict[int, tuple[str, str, dict[str, Any]]]
    #: On ``results`` joined with ``runs``.
    conditions: list[Any]
    #: The cases and variants that ``filters`` chose. SQL narrows to their cases, and the reader does the rest.
    pairs: set[tuple[int, str]] | None


def among(column: Any, numbers: Collection[int]) -> Any:
    """Written into the statement, because a database binds only so many values."""
    return column.in_(sa.bindparam(None, sorted(numbers), sa.Integer, expanding=True, literal_execute=True))


def resolve(connection: sa.Connection, scope: Scope, keyed: sa.Table = results) -> Resolved:
    """``keyed`` is the table whose case, machine and variant the conditions name."""
    names = {row.id: row.name for row in connection.execute(sa.select(machines.c.id, machines.c.name))}
    classes = {row.id: row.key for row in connection.execute(sa.select(*hardware_classes.c["id", "key"]))}
    conditions = []
    if scope.machines:
        conditions.append(among(keyed.c.machine_id, named("machine", scope.machines, names)))
    if scope.hardware_classes:
        conditions.append(among(results.c.hardware_class_id, named("hardware class", scope.hardware_classes, classes)))
    if scope.variants:
        conditions.append(keyed.c.variant.in_(scope.variants))
    if scope.labels:
        labelled = connection.execute(sa.select(runs.c.id, runs.c.labels))
        conditions.append(among(runs.c.id, [run for run, labels in labelled if scope.labels.items() <= labels.items()]))
    conditions += [] if scope.branch is None else [sa.func.coalesce(runs.c.git_branch, "") == scope.branch]
    conditions += [results.c.measured_at >= scope.since] if scope.since else []
    conditions += [results.c.measured_at < scope.until] if scope.until else []
    found, pairs = _cases(connection, scope)
    if scope.benchmarks or scope.params or scope.filters:
        conditions.append(among(keyed.c.case_id, found))
    return Resolved(names, classes, found, conditions, pairs)


def _cases(connection: sa.Connection, scope: Scope) -> tuple[dict[int, Any], set[tuple[int, str]] | None]:
    query = sa.select(cases)
    if scope.benchmarks:
        known = dict(enumerate(connection.scalars(sa.select(cases.c.benchmark).distinct())))
        query = query.where(cases.c.benchmark.in_([known[i] for i in named("benchmark", scope.benchmarks, known)]))
    rows = (row for row in connection.execute(query) if scope.params.items() <= row.params.items())
    found = {row.id: (row.key, row.benchmark, row.params) for row in rows}
    if not scope.filters:
        return found, None
    every = connection.execute(sa.select(series.c.case_id, series.c.variant).distinct())
    ids = {f"{case_id(*found[case][1:])}/{variant}": (case, variant) for case, variant in every if case in found}
    pairs = {ids[one] for one in matching(set(ids), scope.filters)}
    if not pairs:
        raise InputError(f"no series matches {' or '.join(map(repr, scope.filters))}; `kernelfleet history` lists them")
    return {case: found[case] for case, _ in pairs}, pairs


def named(kind: str, wanted: Sequence[str], names: Mapping[int, str]) -> set[int]:
    chosen: set[int] = set()
    for text in wanted:
        exact = {number for number, name in names.items() if name == text}
        if not (found := exact or {number for number, name in names.items() if fnmatchcase(name, text)}):
            raise unknown(kind, text, names.values())
        chosen |= found
    return chosen
