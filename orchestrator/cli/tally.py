"""Progress on standard error for work that is only counted, such as files imported or results read."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner

from kernelfleet.orchestrator.cli.output import say

if TYPE_CHECKING:
    from kernelfleet.orchestrator.services.database import Database

#: A log gets this many lines for a known total, and otherwise a line for each `_STEP`.
_LINES, _STEP = 10, 50_000


class Tally:
    """A line that updates itself on a terminal, and a line now and then in a log."""

    def __init__(self, what: str, total: int | None = None, is_shown: bool = True) -> None:
        self._what, self._total, self._done = what, total, 0
        self._step = max(1, total // _LINES) if total else _STEP
        self._is_logged, self._is_live = is_shown and not sys.stderr.isatty(), is_shown and sys.stderr.isatty()
        self._status = Live(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.clear()

    def add(self, number: int) -> None:
        before, self._done = self._done, self._done + number
        text = f"{self._what}: {self._done:,}" + (f" of {self._total:,}" if self._total else "")
        if self._is_live:
            self._status.update(Spinner("dots", text))
            self._status.start()
        elif self._is_logged and before // self._step != self._done // self._step:
            say(text)

    def clear(self) -> None:
        if self._is_live:
            self._status.stop()

    def say(self, message: str) -> None:
        self.clear()
        say(message)


@contextmanager
def counting_results(database: "Database") -> Iterator[Tally]:
    """Show how many results have been read, once they are many."""
    with Tally("results read") as tally:
        database.on_reading = tally.add
        yield tally
