"""Commit times, which order the history; hashes of earlier releases; tuning; and an index of failed results."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "0003", "0002"


def upgrade() -> None:
    op.add_column("runs", sa.Column("committed_at", sa.DateTime(timezone=True)))
    op.add_column("results", sa.Column("item_unit", sa.Text))
    op.add_column("series", sa.Column("history_time", sa.DateTime(timezone=True)))
    op.execute("UPDATE series SET history_time = measured_at")
    for name in ("needs", "config", "search"):
        op.add_column("results", sa.Column(name, sa.Text))
    key = ("case_key", "variant", "former")
    columns = [sa.Column(name, sa.Text, nullable=False) for name in (*key, "current")]
    op.create_table("former_hashes", *columns, sa.PrimaryKeyConstraint(*key, name="pk_former_hashes"))
    failed = sa.text("status IN ('wrong', 'crashed', 'timeout')")
    op.create_index(
        "ix_results_failed", "results", ["case_id", "machine_id"], sqlite_where=failed, postgresql_where=failed
    )
