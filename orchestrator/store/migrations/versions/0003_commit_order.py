"""Commit times, which order the history; earlier releases' hashes; tuning; programs; and an index of failures."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0003", "0002"


def _create_of_text(table: str, key: tuple[str, ...], *others: str) -> None:
    columns = [sa.Column(name, sa.Text, nullable=False) for name in (*key, *others)]
    op.create_table(table, *columns, sa.PrimaryKeyConstraint(*key, name=f"pk_{table}"))


def upgrade() -> None:
    op.add_column("runs", sa.Column("committed_at", sa.DateTime(timezone=True)))
    op.add_column("results", sa.Column("item_unit", sa.Text))
    op.add_column("series", sa.Column("history_time", sa.DateTime(timezone=True)))
    op.execute("UPDATE series SET history_time = measured_at")
    for name in ("needs", "config", "search", "program", "compiler"):
        op.add_column("results", sa.Column(name, sa.Text))
    op.add_column("results", sa.Column("verified", sa.Boolean))
    _create_of_text("former_hashes", ("case_key", "variant", "former"), "current")
    _create_of_text("prices", ("name",), "per_hour")
    _create_of_text("culprits", ("finding",), "git_commit")
    series = ("case_key", "machine", "variant", "device", "branch")
    _create_of_text("notices", ("target", "finding", *series), "at", "kind", "title")
    failed = sa.text("status IN ('wrong', 'crashed', 'timeout')")
    op.create_index(
        "ix_results_failed", "results", ["case_id", "machine_id"], sqlite_where=failed, postgresql_where=failed
    )
