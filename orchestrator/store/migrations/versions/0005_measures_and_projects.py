"""Results get measures and a label, and runs a project. A series is of one project, and a finding of one measure."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0005", "0004"

_TEXT, _MOMENT = sa.Text(), sa.DateTime(timezone=True)
_SUBJECT = dict.fromkeys(("case_key", "machine", "variant", "device", "branch"), _TEXT)
_RESULT = """
SELECT r.run_id AS run, m.name AS machine, h.key AS hardware_class, r.device, c.benchmark, c.params, r.variant,
       u.git_branch AS branch, u.git_commit AS commit_id, r.measured_at, r.status, r.reason, r.median_ns, r.low_ns,
       r.high_ns, r.best_ns, r.flops, r.bytes, r.items, r.threads, r.clock, r.noise, r.definition_hash, r.code_hash,
       e.facts AS environment, u.labels, nullif(u.project, '') AS project, r.label, r.measures
FROM {source} JOIN runs u ON u.id = r.run_id JOIN machines m ON m.id = r.machine_id JOIN cases c ON c.id = r.case_id
     LEFT JOIN hardware_classes h ON h.id = r.hardware_class_id LEFT JOIN environments e ON e.id = r.environment_id
"""
_VIEWS = {
    "kf_history": _RESULT.format(source="results r") + "WHERE u.excluded IS NULL AND u.kind IN ('measure', 'import')",
    "kf_latest": _RESULT.format(source="series s JOIN results r ON r.id = s.result_id") + "WHERE s.timed",
    "kf_runs": """
        SELECT id AS run, kind, status, started_at, finished_at, git_branch AS branch, git_commit AS commit_id,
               git_dirty AS dirty, labels, excluded, nullif(project, '') AS project
        FROM runs""",
}
_NAME = "run, project, machine, hardware_class, device, benchmark, params, variant, branch, commit_id, measured_at"
_TIMES = f"SELECT {_NAME}, 'time' AS measure, median_ns AS value, 'ns' AS unit, 'lower' AS better FROM kf_history"
_OTHER_MEASURES = {
    "sqlite": """one.key, CAST(json_extract(one.value, '$.value') AS REAL), json_extract(one.value, '$.unit'),
                 json_extract(one.value, '$.better') FROM kf_history, json_each(measures) one""",
    "postgresql": """one.key, CAST(one.value ->> 'value' AS double precision), one.value ->> 'unit',
                     one.value ->> 'better' FROM kf_history, json_each(CAST(measures AS json)) one""",
}


def upgrade() -> None:
    connection = op.get_bind()
    for name in ("measures", "label", "pruned"):
        op.add_column("results", sa.Column(name, sa.Text))
    op.add_column("runs", sa.Column("project", sa.Text, nullable=False, server_default=""))
    op.add_column("runs", sa.Column("repository", sa.Text))
    op.add_column("runs", sa.Column("measures", sa.JSON))
    _mark_built_in_runs(connection)
    _extend_keys(connection)
    for name, query in _VIEWS.items():
        # PostgreSQL would not drop a view on which a user has built another, and would forget who may read it.
        if connection.dialect.name == "sqlite":
            op.execute(f"DROP VIEW IF EXISTS {name}")
        op.execute(f"CREATE {'OR REPLACE ' * (connection.dialect.name != 'sqlite')}VIEW {name} AS {query}")
    others = _OTHER_MEASURES[connection.dialect.name]
    op.execute(f"CREATE VIEW kf_measures AS {_TIMES} WHERE median_ns IS NOT NULL UNION ALL SELECT {_NAME}, {others}")


def _mark_built_in_runs(connection: sa.Connection) -> None:
    """Runs of the built-in suites alone are of no repository. Any other run's repository is unknown, and so null."""
    runs = sa.table("runs", sa.column("id"), sa.column("plan", sa.JSON), sa.column("repository"))
    for run_id in connection.scalars(sa.select(runs.c.id)).all():
        plan = connection.scalar(sa.select(runs.c.plan).where(runs.c.id == run_id))
        if plan and not any(plan.get(key) for key in ("files", "projects", "duel")):
            connection.execute(runs.update().where(runs.c.id == run_id), {"repository": ""})


def _extend_keys(connection: sa.Connection) -> None:
    numbers = dict.fromkeys(("case_id", "machine_id"), sa.Integer())
    series_key = numbers | dict.fromkeys(("variant", "device", "branch"), _TEXT)
    pointer = {"result_id": sa.BigInteger(), "timed": sa.Boolean(), "measured_at": _MOMENT, "history_time": _MOMENT}
    both = {"project": "", "measure": "time"}
    _extend_key(connection, "series", series_key, {"project": ""}, pointer)
    _extend_key(
        connection, "acknowledgements", _SUBJECT | {"at": _MOMENT}, both, {"note": _TEXT, "acknowledged_at": _MOMENT}
    )
    notice_key = {"target": _TEXT, "finding": _TEXT} | _SUBJECT
    _extend_key(connection, "notices", notice_key, both, dict.fromkeys(("at", "kind", "title"), _TEXT))


def _extend_key(
    connection: sa.Connection, table: str, key: dict[str, Any], added: dict[str, str], others: dict[str, Any]
) -> None:
    """Add text columns to a table's primary key. ``added`` has their values in the rows that are there."""
    new = [sa.Column(name, sa.Text, nullable=False, server_default=value) for name, value in added.items()]
    if connection.dialect.name != "sqlite":
        for column in new:
            op.add_column(table, column)
        op.drop_constraint(f"pk_{table}", table)
        op.create_primary_key(f"pk_{table}", table, [*key, *added])
        return
    old = [sa.Column(name, kind, nullable=name == "history_time") for name, kind in (key | others).items()]
    names = ", ".join(key | others)
    op.execute(f"CREATE TEMPORARY TABLE kept AS SELECT {names} FROM {table} ORDER BY rowid")
    op.drop_table(table)
    op.create_table(table, *old, *new, sa.PrimaryKeyConstraint(*key, *added, name=f"pk_{table}"))
    op.execute(f"INSERT INTO {table} ({names}) SELECT {names} FROM kept")
    op.execute("DROP TABLE kept")
