"""What travels between a database and a file."""

from dataclasses import dataclass, field
from typing import Any

from kernelfleet.orchestrator.store import schema
from kernelfleet.workers.model.records import Machine, Result

Row = dict[str, Any]
RUN_COLUMNS = [name for name in schema.runs.c.keys() if name != "id"]  # noqa: SIM118
#: The tables that belong to no run, by the type of their lines in a file.
LOOSE = {"acknowledgement": schema.acknowledgements, "former_name": schema.former_names}


@dataclass
class Incoming:
    """A run, or a stretch of one."""

    #: Columns of ``runs``. Only ``uid`` and ``started_at`` are needed.
    run: Row
    #: None for a machine that was expected, and never joined.
    machines: dict[str, Machine | None] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    #: By position, the class facts and environment of each result that was measured before its machine changed.
    settings: dict[int, tuple[Row, Row]] = field(default_factory=dict)
    #: Its results may be stored under other runs already, as those of a CSV that was exported from here are.
    may_be_stored: bool = False


@dataclass(frozen=True)
class Seen:
    """A machine as it was last."""

    machine: Machine
    at: str


@dataclass(frozen=True)
class Loose:
    kind: str
    row: Row


Item = Incoming | Seen | Loose
