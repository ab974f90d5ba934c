"""The tables. A change here needs a migration; a test checks that the two agree."""

import json
import struct
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from kernelfleet.workers.model.measures import TIME
from kernelfleet.workers.model.project import PROGRAM
from kernelfleet.workers.model.records import CEILING, FAILED, horizon

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
    }
)


class Timestamp(sa.TypeDecorator[str]):
    """A time in UTC, as ISO 8601 text in Python. It is converted here, because SQLite would just drop a time zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else datetime.fromisoformat(value).astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC).isoformat()


class Samples(sa.TypeDecorator[list[float]]):
    """Little-endian doubles."""

    impl = sa.LargeBinary
    cache_ok = True

    def process_bind_param(self, value: list[float] | None, dialect: sa.Dialect) -> bytes | None:
        return struct.pack(f"<{len(value)}d", *value) if value else None

    def process_result_value(self, value: bytes | None, dialect: sa.Dialect) -> list[float]:
        return list(struct.unpack(f"<{len(value) // 8}d", value)) if value else []


class JsonText(sa.TypeDecorator[Any]):
    """JSON in a text column, which the bulk writer can hand to either driver as it is."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else json.dumps(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else json.loads(value)


def _id() -> sa.Column[int]:
    return sa.Column("id", sa.Integer, primary_key=True)


def _required(name: str, kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **options)


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _setting() -> list[sa.Column[int]]:
    """Return the columns for a machine's hardware class and environment. They are null if it never joined."""
    return [
        sa.Column("hardware_class_id", sa.ForeignKey("hardware_classes.id")),
        sa.Column("environment_id", sa.ForeignKey("environments.id")),
    ]


def _project_and_measure() -> list[sa.Column[Any]]:
    defaults = {"project": "", "measure": TIME}
    return [_required(name, sa.Text, primary_key=True, server_default=value) for name, value in defaults.items()]


hardware_classes = sa.Table(
    "hardware_classes", metadata, _id(), _required("key", sa.Text, unique=True), _required("facts", sa.JSON)
)

environments = sa.Table(
    "environments", metadata, _id(), _required("key", sa.Text, unique=True), _required("facts", sa.JSON)
)

#: Each machine as it was last seen.
machines = sa.Table(
    "machines",
    metadata,
    _id(),
    _required("name", sa.Text, unique=True),
    *_setting(),
    sa.Column("hardware", sa.JSON(none_as_null=True)),
    sa.Column("last_seen", Timestamp),
)

runs = sa.Table(
    "runs",
    metadata,
    _id(),
    _required("uid", sa.Text, unique=True),
    _required("kind", sa.Text),
    _required("status", sa.Text),
    _required("started_at", Timestamp),
    _required("heartbeat_at", Timestamp),
    sa.Column("finished_at", Timestamp),
    _required("labels", sa.JSON),
    *_optional(sa.Text, "git_commit", "git_branch", "version", "code_hash"),
    sa.Column("git_dirty", sa.Boolean),
    # The driver's process, by which its death is noticed at once; and the plan and hosts, which a resume needs.
    *_optional(sa.JSON(none_as_null=True), "driver", "plan", "hosts"),
    # Why it is kept out of every analysis.
    sa.Column("excluded", sa.Text),
    # When its commit was made, if that is known. The history is in this order.
    sa.Column("committed_at", Timestamp),
    # Whether it came from a file. Anyone may have written its plan, so that is never carried out.
    sa.Column("imported", sa.Boolean),
    # "" for none. ``repository`` is a `Repository` as text, "" if the project does not follow from one, and null if
    # nothing is known of it. ``measures`` has the project's declarations.
    _required("project", sa.Text, server_default=""),
    sa.Column("repository", sa.Text),
    sa.Column("measures", sa.JSON(none_as_null=True)),
)

#: The machines that a run is to measure, each as it was then.
run_machines = sa.Table(
    "run_machines",
    metadata,
    sa.Column("run_id", sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("machine_id", sa.ForeignKey("machines.id"), primary_key=True),
    *_setting(),
    sa.Column("hardware", sa.JSON(none_as_null=True)),
)

cases = sa.Table(
    "cases",
    metadata,
    _id(),
    _required("key", sa.Text, unique=True),
    _required("benchmark", sa.Text),
    _required("params", sa.JSON),
)

#: The statuses are SQL literals and not bound parameters, because SQLite uses a partial index only for a query that
#: repeats the index's condition exactly.
IS_FAILED = sa.column("status").in_([sa.literal_column(f"'{status}'") for status in FAILED])

RESULT_KEY = ("run_id", "machine_id", "case_id", "variant", "device")

results = sa.Table(
    "results",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("run_id", sa.ForeignKey("runs.id"), nullable=False),
    sa.Column("machine_id", sa.ForeignKey("machines.id"), nullable=False),
    sa.Column("case_id", sa.ForeignKey("cases.id"), nullable=False),
    *_setting(),
    _required("variant", sa.Text),
    _required("device", sa.Text),
    _required("status", sa.Text),
    _required("measured_at", Timestamp),
    *_optional(sa.Text, "reason", "role", "backend", "clock", "arithmetic", "core_class"),
    *_optional(sa.Text, "definition_hash", "code_hash", "noise"),
    *_optional(sa.Double, "median_ns", "low_ns", "high_ns", "best_ns", "floor_ns"),
    *_optional(sa.Double, "flops", "bytes", "items", "error", "cpu_ghz", "measuring_s"),
    *_optional(sa.BigInteger, "calls_per_sample", "written_bytes", "footprint_bytes"),
    sa.Column("threads", sa.Integer),
    sa.Column("cold", sa.Boolean),
    sa.Column("item_unit", sa.Text),
    *_optional(sa.Text, "needs", "program", "compiler", "skip_kind"),
    sa.Column("verified", sa.Boolean),
    *_optional(JsonText, "config", "search", "doubts", "measures", "pruned"),
    sa.Column("label", sa.Text),
    *_optional(Samples, "samples_ns", "python_samples_ns"),
    sa.UniqueConstraint(*RESULT_KEY),
    sa.Index("ix_results_series", "case_id", "machine_id", "variant", "measured_at"),
    sa.Index("ix_results_failed", "case_id", "machine_id", sqlite_where=IS_FAILED, postgresql_where=IS_FAILED),
)

SERIES_KEY = ("case_id", "machine_id", "variant", "device", "branch", "project")

#: Each series, pointing at its newest timed result, or else at its newest. `series.refresh` derives it from the rest.
series = sa.Table(
    "series",
    metadata,
    *(_required(name, sa.Integer if name.endswith("_id") else sa.Text, primary_key=True) for name in SERIES_KEY[:-1]),
    _required("project", sa.Text, primary_key=True, server_default=""),
    _required("result_id", sa.BigInteger),
    _required("timed", sa.Boolean),
    _required("measured_at", Timestamp),
    # The result's place in the history: the time of its commit, or else of its measurement.
    sa.Column("history_time", Timestamp),
)

#: Each is a `transfer.SeriesAlias`.
series_aliases = sa.Table(
    "series_aliases",
    metadata,
    *(_required(name, sa.Text, primary_key=True) for name in ("name", "machine", "until")),
    *(_required(name, sa.Text) for name in ("case_key", "variant")),
)

#: Changes that someone has accepted. ``machine`` is a machine's name, or a hardware class's key.
acknowledgements = sa.Table(
    "acknowledgements",
    metadata,
    *(_required(name, sa.Text, primary_key=True) for name in ("case_key", "machine", "variant", "device", "branch")),
    _required("at", Timestamp, primary_key=True),
    *_project_and_measure(),
    _required("note", sa.Text),
    _required("acknowledged_at", Timestamp),
)

#: Each renamed machine's old name, so that a file or a database from before the renaming still finds its machine.
former_names = sa.Table(
    "former_names", metadata, _required("name", sa.Text, primary_key=True), _required("machine", sa.Text)
)

#: What an hour of a machine costs, by its name or its hardware class's key. The price is a decimal number.
prices = sa.Table("prices", metadata, _required("name", sa.Text, primary_key=True), _required("per_hour", sa.Text))

#: The commit that ``bisect`` blamed for a finding.
culprits = sa.Table(
    "culprits", metadata, _required("finding", sa.Text, primary_key=True), _required("git_commit", sa.Text)
)

#: A row for each series of each finding that has been sent to a target. It is deleted when the recovery is sent.
notices = sa.Table(
    "notices",
    metadata,
    *(
        _required(name, sa.Text, primary_key=True)
        for name in ("target", "finding", "case_key", "machine", "variant", "device", "branch")
    ),
    *_project_and_measure(),
    *(_required(name, sa.Text) for name in ("at", "kind", "title")),
)

#: The runs that make up the history, which analyses read. This leaves out ``ab``, ``tune`` and ``--check`` runs.
IN_HISTORY = sa.and_(runs.c.excluded.is_(None), runs.c.kind.in_(("measure", "import")))
#: Leaves out the results that a wrong clock has dated in the future. They would otherwise stay the newest.
IS_PAST = results.c.measured_at <= sa.bindparam("horizon", type_=Timestamp, callable_=horizon)
IS_CEILING = results.c.role.is_not_distinct_from(CEILING)
_HAS_OUTCOME = sa.or_(results.c.status.in_(FAILED), results.c.measures.is_not(None))
#: The series that have a time, or whose newest result failed or has other measures. The rest were only ever skipped.
WAS_TRIED = sa.or_(series.c.timed, sa.exists().where(results.c.id == series.c.result_id, _HAS_OUTCOME))
#: Leaves out what `is_bookkeeping` does: a program's untimed success, and one that ``-k`` did not choose.
IS_SHOWN = results.c.skip_kind.is_distinct_from("not_chosen") & sa.or_(
    results.c.role.is_distinct_from(PROGRAM), results.c.status != "ok", results.c.median_ns.is_not(None)
)
#: The runs in which ``tune`` timed its winning configurations together with the other variants.
IS_TUNED = sa.and_(runs.c.excluded.is_(None), runs.c.kind == "tuned")
#: A run's branch, or "" if it has none, which is how the ``series`` table stores it.
BRANCH = sa.func.coalesce(runs.c.git_branch, "").label("branch")
#: The one definition of "newer", on ``results`` joined with ``runs``: by the time of the commit where that is known,
#: and then by the time of the measurement. Old commits that are measured late therefore go where they belong.
HISTORY_ORDER = (sa.func.coalesce(runs.c.committed_at, results.c.measured_at), results.c.measured_at, results.c.id)
#: The same order, for whole runs.
RUN_ORDER = (sa.func.coalesce(runs.c.committed_at, runs.c.started_at), runs.c.started_at, runs.c.id)
