"""Between the scheduler and the database: results wait here while the database is away."""

import time
from collections.abc import Callable, Iterable

from kernelfleet.kernels.errors import InfrastructureError
from kernelfleet.orchestrator.store.runs import HEARTBEAT_SECONDS
from kernelfleet.orchestrator.store.writing import RunWriter
from kernelfleet.workers.model.records import Result

_RETRY_SECONDS = 1.0
_BATCH = 2_000


class Recorder:
    def __init__(self, writer: RunWriter, say: Callable[[str], None]) -> None:
        self._writer, self._say = writer, say
        self._backlog: list[Result] = []
        self._written_at = self._retry_at = 0.0
        self._down = False

    def add(self, results: Iterable[Result]) -> None:
        self._backlog += results

    def flush(self) -> None:
        """Store what is waiting, or else a heartbeat if one is due. A failure is tried again on a later call."""
        due = self._backlog or time.monotonic() > self._written_at + HEARTBEAT_SECONDS
        if due and time.monotonic() >= self._retry_at:
            self._attempt(self._drain, last=False)

    def insist(self, patience: float, then: Callable[[], None]) -> None:
        """Store what is waiting and then do something more with the database, waiting for it if it is down."""

        def finish() -> None:
            self._drain()
            then()

        deadline = time.monotonic() + patience
        while not self._attempt(finish, last=time.monotonic() > deadline):
            time.sleep(_RETRY_SECONDS)

    def _drain(self) -> None:
        while True:
            self._writer.add(self._backlog[:_BATCH])
            del self._backlog[:_BATCH]
            if not self._backlog:
                return

    def _attempt(self, write: Callable[[], None], last: bool) -> bool:
        try:
            write()
        except InfrastructureError as error:
            if last:
                raise
            if not self._down:
                self._say(f"{error}; results are kept until it is back")
            self._down, self._retry_at = True, time.monotonic() + _RETRY_SECONDS
            return False
        if self._down:
            self._say("the database is back")
        self._down, self._written_at = False, time.monotonic()
        return True
