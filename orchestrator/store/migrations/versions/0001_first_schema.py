"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "cases",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("benchmark", sa.Text(), nullable=False),
        sa.Column("params", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_cases"),
        sa.UniqueConstraint("key", name="uq_cases_key"),
    )
    op.create_table(
        "environments",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("facts", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_environments"),
        sa.UniqueConstraint("key", name="uq_environments_key"),
    )
    op.create_table(
        "hardware_classes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("facts", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_hardware_classes"),
        sa.UniqueConstraint("key", name="uq_hardware_classes_key"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("heartbeat_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("git_commit", sa.Text()),
        sa.Column("git_branch", sa.Text()),
        sa.Column("version", sa.Text()),
        sa.Column("code_hash", sa.Text()),
        sa.Column("git_dirty", sa.Boolean()),
        sa.Column("driver", sa.JSON(none_as_null=True)),
        sa.Column("plan", sa.JSON(none_as_null=True)),
        sa.Column("hosts", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
        sa.UniqueConstraint("uid", name="uq_runs_uid"),
    )
    op.create_table(
        "machines",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("hardware_class_id", sa.Integer()),
        sa.Column("environment_id", sa.Integer()),
        sa.Column("hardware", sa.JSON(none_as_null=True)),
        sa.Column("last_seen", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(["environment_id"], ["environments.id"], name="fk_machines_environment_id"),
        sa.ForeignKeyConstraint(["hardware_class_id"], ["hardware_classes.id"], name="fk_machines_hardware_class_id"),
        sa.PrimaryKeyConstraint("id", name="pk_machines"),
        sa.UniqueConstraint("name", name="uq_machines_name"),
    )
    op.create_table(
        "results",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("machine_id", sa.Integer(), nullable=False),
        sa.Column("case_id", sa.Integer(), nullable=False),
        sa.Column("hardware_class_id", sa.Integer()),
        sa.Column("environment_id", sa.Integer()),
        sa.Column("variant", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("measured_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("role", sa.Text()),
        sa.Column("backend", sa.Text()),
        sa.Column("clock", sa.Text()),
        sa.Column("arithmetic", sa.Text()),
        sa.Column("core_class", sa.Text()),
        sa.Column("definition_hash", sa.Text()),
        sa.Column("code_hash", sa.Text()),
        sa.Column("noise", sa.Text()),
        sa.Column("median_ns", sa.Double()),
        sa.Column("low_ns", sa.Double()),
        sa.Column("high_ns", sa.Double()),
        sa.Column("best_ns", sa.Double()),
        sa.Column("floor_ns", sa.Double()),
        sa.Column("flops", sa.Double()),
        sa.Column("bytes", sa.Double()),
        sa.Column("items", sa.Double()),
        sa.Column("error", sa.Double()),
        sa.Column("cpu_ghz", sa.Double()),
        sa.Column("measuring_s", sa.Double()),
        sa.Column("calls_per_sample", sa.BigInteger()),
        sa.Column("written_bytes", sa.BigInteger()),
        sa.Column("footprint_bytes", sa.BigInteger()),
        sa.Column("threads", sa.Integer()),
        sa.Column("cold", sa.Boolean()),
        sa.Column("samples_ns", sa.LargeBinary()),
        sa.Column("python_samples_ns", sa.LargeBinary()),
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name="fk_results_case_id"),
        sa.ForeignKeyConstraint(["environment_id"], ["environments.id"], name="fk_results_environment_id"),
        sa.ForeignKeyConstraint(["hardware_class_id"], ["hardware_classes.id"], name="fk_results_hardware_class_id"),
        sa.ForeignKeyConstraint(["machine_id"], ["machines.id"], name="fk_results_machine_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_results_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_results"),
        sa.UniqueConstraint("run_id", "machine_id", "case_id", "variant", "device", name="uq_results_run_id"),
    )
    op.create_index("ix_results_series", "results", ["case_id", "machine_id", "variant", "measured_at"], unique=False)
    op.create_table(
        "run_machines",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("machine_id", sa.Integer(), nullable=False),
        sa.Column("hardware_class_id", sa.Integer()),
        sa.Column("environment_id", sa.Integer()),
        sa.Column("hardware", sa.JSON(none_as_null=True)),
        sa.ForeignKeyConstraint(["environment_id"], ["environments.id"], name="fk_run_machines_environment_id"),
        sa.ForeignKeyConstraint(
            ["hardware_class_id"], ["hardware_classes.id"], name="fk_run_machines_hardware_class_id"
        ),
        sa.ForeignKeyConstraint(["machine_id"], ["machines.id"], name="fk_run_machines_machine_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_run_machines_run_id"),
        sa.PrimaryKeyConstraint("run_id", "machine_id", name="pk_run_machines"),
    )
