"""Results get their current hashes, a kind of skip, and doubts. Links between series' names become aliases.

Ceilings get a role of their own, and the values of programs' ``env`` are removed.
"""

import sqlalchemy as sa
from alembic import op

from kernelfleet.kernels.api.spelling import composed
from kernelfleet.orchestrator.model import upgrading
from kernelfleet.orchestrator.model.transfer import SeriesAlias, alias_key
from kernelfleet.workers.model.secrets import Secrets

revision, down_revision = "0004", "0003"

_results = sa.table(
    "results",
    *map(sa.column, ("id", "run_id", "case_id", "variant", "status", "reason", "role")),
    *map(sa.column, ("skip_kind", "definition_hash", "code_hash")),
)
_cases = sa.table("cases", *map(sa.column, ("id", "key", "benchmark")), sa.column("params", sa.JSON))
_links = sa.table("former_hashes", *map(sa.column, upgrading.FormerHash._fields))
_former_names = sa.table("former_names", sa.column("name"), sa.column("machine"))
_runs = sa.table("runs", sa.column("id"), sa.column("plan", sa.JSON))


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":  # Otherwise the values of env stay in the file's free pages.
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
    op.add_column("results", sa.Column("skip_kind", sa.Text))
    op.add_column("results", sa.Column("doubts", sa.Text))
    for words, kind in upgrading.SKIP_KINDS.items():
        is_of_kind = (_results.c.status == "skipped", _results.c.reason.startswith(words, autoescape=True))
        op.execute(_results.update().where(*is_of_kind).values(skip_kind=kind))
    links = [upgrading.FormerHash(*row) for row in connection.execute(sa.select(_links))]
    _replace_hashes(connection, links)
    _make_aliases(connection, links)
    op.drop_table("former_hashes")
    op.add_column("runs", sa.Column("imported", sa.Boolean))
    ceilings = [row.id for row in connection.execute(sa.select(_cases)) if upgrading.is_ceiling(*row[2:])]
    op.execute(_results.update().where(_results.c.case_id.in_(ceilings), _results.c.role != "").values(role="ceiling"))
    _upgrade_plans(connection)


def _upgrade_plans(connection: sa.Connection) -> None:
    for run_id in connection.scalars(sa.select(_runs.c.id)).all():
        plan = connection.scalar(sa.select(_runs.c.plan).where(_runs.c.id == run_id))
        if plan and (upgraded := upgrading.upgraded_plan(plan)) != plan:
            connection.execute(_runs.update().where(_runs.c.id == run_id), {"plan": upgraded})
            secrets = Secrets(plan.get("projects", {}), {})
            reasons = sa.select(_results.c.id, _results.c.reason).where(_results.c.run_id == run_id)
            for result_id, reason in connection.execute(reasons).all():
                if reason and (shown := secrets.hidden_in(reason)) != reason:
                    connection.execute(_results.update().where(_results.c.id == result_id), {"reason": shown})


def _replace_hashes(connection: sa.Connection, links: list[upgrading.FormerHash]) -> None:
    op.execute(_links.delete())
    if current := upgrading.current_hashes(links):
        connection.execute(_links.insert(), [upgrading.FormerHash(*key, to)._asdict() for key, to in current.items()])
    its_case = sa.select(_cases.c.key).where(_cases.c.id == _results.c.case_id).correlate(_results).scalar_subquery()
    for column in _results.c["definition_hash", "code_hash"]:
        is_its_link = (_links.c.case_key == its_case, _links.c.variant == _results.c.variant, _links.c.former == column)
        new = sa.select(_links.c.current).where(*is_its_link).correlate(_results).scalar_subquery()
        is_former = column.in_(sa.select(_links.c.former))
        op.execute(_results.update().where(is_former).values({column: sa.func.coalesce(new, column)}))


def _make_aliases(connection: sa.Connection, links: list[upgrading.FormerHash]) -> None:
    table = op.create_table(
        "series_aliases",
        *(sa.Column(name, sa.Text, nullable=False) for name in SeriesAlias._fields),
        sa.PrimaryKeyConstraint("name", "machine", "until", name="pk_series_aliases"),
    )
    machines: set[str] = set(connection.scalars(sa.select(sa.column("name")).select_from(sa.table("machines"))))
    renamed = {row.name: row.machine for row in connection.execute(sa.select(_former_names))}
    known = machines | renamed.keys()
    respelt = {composed(name): name for name in machines if composed(name) not in known}
    op.bulk_insert(_former_names, [{"name": name, "machine": stored} for name, stored in respelt.items()])

    series = sa.table("series", sa.column("case_id"), sa.column("variant"))
    named = sa.select(series).distinct().subquery()
    stored = connection.execute(sa.select(_cases, named.c.variant).join(named, named.c.case_id == _cases.c.id)).all()
    stored_names = {alias_key(row.key, row.variant) for row in stored}
    spellings = filter(None, (upgrading.spelling_alias(row.benchmark, row.params, row.variant) for row in stored))
    aliases = [alias for alias in spellings if alias.name not in stored_names]
    aliases += upgrading.aliases_of(
        links, {old: new for old, new in renamed.items() if old not in machines}, stored_names
    )
    op.bulk_insert(table, list({alias[:3]: alias._asdict() for alias in aliases}.values()))
