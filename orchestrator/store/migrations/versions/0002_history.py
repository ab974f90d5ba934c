"""Excluded runs, the table of series, acknowledgements, former names, and the views."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0002", "0001"

_RESULT = """
SELECT r.run_id AS run, m.name AS machine, h.key AS hardware_class, r.device, c.benchmark, c.params, r.variant,
       u.git_branch AS branch, u.git_commit AS commit_id, r.measured_at, r.status, r.reason, r.median_ns, r.low_ns,
       r.high_ns, r.best_ns, r.flops, r.bytes, r.items, r.threads, r.clock, r.noise, r.definition_hash, r.code_hash,
       e.facts AS environment, u.labels
FROM {source} JOIN runs u ON u.id = r.run_id JOIN machines m ON m.id = r.machine_id JOIN cases c ON c.id = r.case_id
     LEFT JOIN hardware_classes h ON h.id = r.hardware_class_id LEFT JOIN environments e ON e.id = r.environment_id
"""
_VIEWS = {
    "kf_history": _RESULT.format(source="results r") + "WHERE u.excluded IS NULL AND u.kind IN ('measure', 'import')",
    "kf_latest": _RESULT.format(source="series s JOIN results r ON r.id = s.result_id") + "WHERE s.timed",
    "kf_runs": """
        SELECT id AS run, kind, status, started_at, finished_at, git_branch AS branch, git_commit AS commit_id,
               git_dirty AS dirty, labels, excluded
        FROM runs""",
    "kf_machines": """
        SELECT m.name AS machine, h.key AS hardware_class, m.hardware, e.facts AS environment, m.last_seen
        FROM machines m JOIN hardware_classes h ON h.id = m.hardware_class_id
             JOIN environments e ON e.id = m.environment_id""",
}


def _create(name: str, key: dict[str, Any], **others: Any) -> None:
    columns = [sa.Column(column, kind, nullable=False) for column, kind in (key | others).items()]
    op.create_table(name, *columns, sa.PrimaryKeyConstraint(*key, name=f"pk_{name}"))


def upgrade() -> None:
    text, number, moment = sa.Text(), sa.Integer(), sa.DateTime(timezone=True)
    rest = {"variant": text, "device": text, "branch": text}
    op.add_column("runs", sa.Column("excluded", sa.Text))
    series = {"case_id": number, "machine_id": number, **rest}
    _create("series", series, result_id=sa.BigInteger(), timed=sa.Boolean(), measured_at=moment)
    _create(
        "acknowledgements", {"case_key": text, "machine": text, **rest, "at": moment}, note=text, acknowledged_at=moment
    )
    _create("former_names", {"name": text}, machine=text)
    op.execute(
        """
        INSERT INTO series (case_id, machine_id, variant, device, branch, result_id, timed, measured_at)
        SELECT case_id, machine_id, variant, device, branch, id, timed, measured_at FROM (
            SELECT r.case_id, r.machine_id, r.variant, r.device, coalesce(u.git_branch, '') AS branch, r.id,
                   r.median_ns IS NOT NULL AS timed, r.measured_at,
                   row_number() OVER (
                       PARTITION BY r.case_id, r.machine_id, r.variant, r.device, coalesce(u.git_branch, '')
                       ORDER BY r.median_ns IS NULL, r.measured_at DESC, r.id DESC) AS place
            FROM results r JOIN runs u ON u.id = r.run_id WHERE u.kind = 'measure' AND r.status <> 'lost'
        ) ranked WHERE place = 1
        """
    )
    for name, query in _VIEWS.items():
        op.execute(f"CREATE VIEW {name} AS {query}")
