"""Alembic runs this inside the transaction that `migrate.upgrade` was given."""

from alembic import context

from kernelfleet.orchestrator.store.migrate import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
