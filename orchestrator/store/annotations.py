"""What people and later commands add to a history: prices, the commits that caused findings, and notices sent."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from kernelfleet.orchestrator.model.history import Subject
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.schema import culprits, notices, prices
from kernelfleet.orchestrator.store.upserts import add_new


class SentNotice(NamedTuple):
    """Records that a finding was sent to a target, for one of its series. It is deleted when the recovery is sent."""

    subject: Subject
    #: A digest of the URL that it was sent to. The URL itself may hold a token, so it is not stored.
    target: str
    at: str
    finding: str
    kind: str
    #: The series' id and machine, for the notice of its recovery.
    title: str


def read_prices(database: Database) -> dict[str, float]:
    """Return the price of an hour, by machine name or hardware class."""
    with database.reading() as connection:
        return {row.name: float(row.per_hour) for row in connection.execute(sa.select(prices))}


def set_prices(database: Database, per_hour: Mapping[str, float | None]) -> None:
    """Replace some prices. None removes one."""
    with database.writing() as connection:
        for name, price in per_hour.items():
            connection.execute(prices.delete().where(prices.c.name == name))
            if price is not None:
                connection.execute(prices.insert(), {"name": name, "per_hour": repr(price)})


def read_culprits(database: Database) -> dict[str, str]:
    """Return the commit that ``bisect`` blamed, by finding."""
    with database.reading() as connection:
        return {row.finding: row.git_commit for row in connection.execute(sa.select(culprits))}


def set_culprit(database: Database, finding: str, commit: str) -> None:
    with database.writing() as connection:
        connection.execute(culprits.delete().where(culprits.c.finding == finding))
        connection.execute(culprits.insert(), {"finding": finding, "git_commit": commit})


def read_notices(database: Database, target: str) -> list[SentNotice]:
    query = sa.select(*notices.c[(*Subject._fields, *SentNotice._fields[1:])]).where(notices.c.target == target)
    split = len(Subject._fields)
    with database.reading() as connection:
        return [SentNotice(Subject(*row[:split]), *row[split:]) for row in connection.execute(query)]


def add_notices(database: Database, sent: Sequence[SentNotice]) -> None:
    rows = [one.subject._asdict() | dict(zip(one._fields[1:], one[1:], strict=True)) for one in sent]
    with database.writing() as connection:
        add_new(connection, notices, rows)


def forget_notices(database: Database, target: str, finding: str) -> None:
    with database.writing() as connection:
        connection.execute(notices.delete().where(notices.c.target == target, notices.c.finding == finding))
