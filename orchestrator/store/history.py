"""Reading series, one at a time so that a history of any length fits in memory."""

import collections
import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from kernelfleet.kernels.api import case_id
from kernelfleet.orchestrator.store import schema
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.schema import results, runs
from kernelfleet.orchestrator.store.scope import Resolved, Scope, named, resolve

Row = dict[str, Any]
_SHOWN = ("status", "reason", "median_ns", "low_ns", "high_ns", "best_ns", "noise", "threads", "definition_hash")
_WORK = (
    "flops",
    "bytes",
    "items",
    "footprint_bytes",
    "written_bytes",
    "cold",
    "arithmetic",
    "cpu_ghz",
    "role",
    "backend",
)
_DETAILS = ("status", "reason", "low_ns", "high_ns", "best_ns")
_KEY = ("case_id", "machine_id", "variant", "device")
_POINT = [
    *results.c[_KEY],
    sa.func.coalesce(runs.c.git_branch, "").label("branch"),
    results.c.run_id.label("run"),
    runs.c.git_commit.label("commit"),
    # As the database spells it: parsing a million times would take as long as all the rest.
    sa.cast(results.c.measured_at, sa.Text).label("moment"),
    *results.c[(*_SHOWN, "code_hash", "hardware_class_id", "environment_id")],
]
#: A row's fields take twenty times as long to reach by name.
Point = collections.namedtuple("Point", [column.name for column in _POINT])  # type: ignore[misc]


def iso(moment: str) -> str:
    """A point's ``moment`` in ISO 8601. SQLite's has no zone, and is in UTC."""
    parsed = datetime.fromisoformat(moment)
    return (parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)).isoformat()


@dataclass(frozen=True)
class Series:
    #: A machine's name, or a hardware class's key.
    machine: str
    device: str
    case_key: str
    benchmark: str
    params: dict[str, Any]
    variant: str
    branch: str
    #: The oldest first, each a `Point`.
    points: list[Any]
    names: Resolved

    @property
    def id(self) -> str:
        return f"{case_id(self.benchmark, self.params)}/{self.variant}"

    @property
    def identity(self) -> Row:
        head = {"machine": self.machine, "device": self.device, "id": self.id, "benchmark": self.benchmark}
        return head | {"params": self.params, "variant": self.variant, "branch": self.branch or None}

    def rows(self) -> list[Row]:
        identity = self.identity
        return [
            {"run": point.run}
            | identity
            | {
                "machine": self.names.machines[point.machine_id],
                "measured_at": iso(point.moment),
                "commit": point.commit,
            }
            | {name: getattr(point, name) for name in (*_SHOWN, "code_hash")}
            | {"noise": point.noise.split(",") if point.noise else []}
            | {"hardware_class": self.names.classes.get(point.hardware_class_id)}
            for point in self.points
        ]


def read_series(
    database: Database, scope: Scope, *, timed: bool = True, by_class: bool = False, brief: bool = False
) -> Iterator[Series]:
    """``timed`` leaves out results that have no time. ``by_class`` joins the machines of each hardware class.

    ``brief`` leaves out the fields that finding changes does not need.
    """
    with database.reading() as connection:
        names = resolve(connection, scope)
        whose = results.c.hardware_class_id if by_class else results.c.machine_id
        columns = [sa.null() if brief and column.name in _DETAILS else column for column in _POINT]
        if connection.dialect.name == "postgresql":  # Or it plans for the first tenth of the rows.
            connection.exec_driver_sql("SET LOCAL cursor_tuple_fraction = 1")
        query = (
            sa.select(*columns)
            .select_from(results.join(runs))
            .where(schema.IN_HISTORY, whose.is_not(None), *names.conditions)
        )
        query = query.where(results.c.median_ns.is_not(None)) if timed else query
        query = query.order_by(results.c.case_id, whose, results.c.variant, results.c.measured_at, results.c.id)
        batches = connection.execute(query.execution_options(yield_per=5_000)).partitions()
        points = map(Point._make, itertools.chain.from_iterable(batches))
        for (case, owner, variant), group in itertools.groupby(
            points, operator.attrgetter("case_id", whose.name, "variant")
        ):
            if names.pairs is None or (case, variant) in names.pairs:
                split: dict[tuple[str, ...], list[Any]] = {}
                for point in group:
                    split.setdefault(point[3:5], []).append(point)
                machine = (names.classes if by_class else names.machines)[owner]
                for (device, branch), own in sorted(split.items()):
                    yield Series(machine, device, *names.cases[case], variant, branch, own, names)


def read_latest(database: Database, scope: Scope) -> list[Row]:
    """The newest timed result of each series within the scope. A run counts once it has ended."""
    with database.reading() as connection:
        query = sa.select(*_POINT, *results.c[_WORK])
        if scope.labels or scope.until or scope.hardware_classes:  # The newest of all may lie outside it.
            names = resolve(connection, scope)
            place = sa.func.row_number().over(partition_by=_POINT[:5], order_by=results.c.measured_at.desc())
            counted = (schema.IN_HISTORY, runs.c.status != "running", results.c.median_ns.is_not(None))
            ranked = (
                sa.select(results.c.id, place.label("place")).join(runs).where(*counted, *names.conditions).subquery()
            )
            query = query.join(runs).where(results.c.id.in_(sa.select(ranked.c.id).where(ranked.c.place == 1)))
        else:
            names = resolve(connection, scope, schema.series)
            source = schema.series.join(results, results.c.id == schema.series.c.result_id).join(runs)
            query = query.select_from(source).where(schema.series.c.timed, *names.conditions)
        found = connection.execute(query)
        columns, points = list(found.keys()), found.all()
    titles = {case: case_id(*facts[1:]) for case, facts in names.cases.items()}
    rows = []
    for point in points:
        row = dict(zip(columns, point, strict=True))
        case = row.pop("case_id")
        if names.pairs is None or (case, row["variant"]) in names.pairs:
            _, row["benchmark"], row["params"] = names.cases[case]
            row["id"], row["machine"] = f"{titles[case]}/{row['variant']}", names.machines[row.pop("machine_id")]
            row["hardware_class"], row["branch"] = (
                names.classes.get(row.pop("hardware_class_id")),
                row["branch"] or None,
            )
            row["measured_at"], row["noise"] = iso(row.pop("moment")), row["noise"].split(",") if row["noise"] else []
            rows.append(row)
    return rows


def machines_in(database: Database, scope: Scope) -> set[str]:
    with database.reading() as connection:
        names = dict(enumerate(connection.scalars(sa.select(schema.machines.c.name))))
    return (
        {names[index] for index in named("machine", scope.machines, names)} if scope.machines else set(names.values())
    )


def environments(database: Database) -> dict[int, dict[str, str]]:
    with database.reading() as connection:
        return {row.id: row.facts for row in connection.execute(sa.select(schema.environments))}


def catalogue(database: Database) -> list[Row]:
    """Each case and variant that has a time on some machine."""
    timed = sa.select(*schema.series.c["case_id", "variant"]).where(schema.series.c.timed).distinct().subquery()
    query = sa.select(*schema.cases.c["benchmark", "params"], timed.c.variant).join(
        timed, timed.c.case_id == schema.cases.c.id
    )
    with database.reading() as connection:
        rows = connection.execute(query.order_by(schema.cases.c.id, timed.c.variant))
        return [row._asdict() | {"id": f"{case_id(row.benchmark, row.params)}/{row.variant}"} for row in rows]
