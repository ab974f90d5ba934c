"""Runs before a command. It logs each of the command's writes to the database, and sends a signal after one of them."""

import itertools
import os
import re

import sqlalchemy as sa

LOG, AT, SIGNAL = os.environ["FAULT_LOG"], int(os.environ["FAULT_AT"]), int(os.environ["FAULT_SIGNAL"])
_numbers = itertools.count(1)


@sa.event.listens_for(sa.Engine, "after_cursor_execute")
def after(connection, cursor, statement, *_):
    if re.match(r"\s*(INSERT|UPDATE|DELETE|CREATE|ALTER|DROP)", statement) and not re.search("0 = 1|false", statement):
        with open(LOG, "a") as log:  # noqa: PTH123
            print(statement.split()[0], file=log)
        if next(_numbers) == AT:
            os.kill(os.getpid(), SIGNAL)
