"""Print results. Rows go to standard output and everything else to standard error; users' text is never markup."""

import errno
import io
import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.orchestrator.cli.options import Format
from kernelfleet.orchestrator.formats.text import as_text, plain
from kernelfleet.orchestrator.panels import terminal
from kernelfleet.orchestrator.panels.blocks import Block, Line

#: A table of details shows this many lines, and counts the rest.
MOST_LINES = 10
#: The errors of a write to a disk that is full or failing.
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


class _Stream(io.FileIO):
    """A standard stream that drops what is written once its reader has left."""

    reader_has_left = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            self.reader_has_left = True
            return len(data)


def let_readers_leave() -> None:
    """Ignore closed pipes, so that a command that is piped to ``head`` still does its work and exits with its code.

    This is done below Python's streams, because rich and click would each catch the error and exit with 1.
    """
    for name in ("stdout", "stderr"):
        if old := getattr(sys, name):
            raw = io.BufferedWriter(_Stream(old.fileno(), "w", closefd=False))
            by_line = old.line_buffering or old.write_through
            setattr(sys, name, io.TextIOWrapper(raw, old.encoding, old.errors, line_buffering=by_line))


@contextmanager
def _writing_to(stream: TextIO) -> Iterator[None]:
    """A full disk is a failure on standard output, where it loses results, but not on standard error."""
    try:
        yield
        stream.flush()
    except OSError as error:
        if error.errno not in DISK_ERRORS:
            raise
        discard(stream)
        if stream is not sys.stderr:
            raise InfrastructureError(f"cannot write to standard output: {error.strerror}") from None


def _print(pieces: Iterable[str]) -> None:
    """Write to standard output, for as long as it has a reader."""
    raw = getattr(sys.stdout.buffer, "raw", None)
    with _writing_to(sys.stdout):
        sys.stdout.writelines(itertools.takewhile(lambda _: not getattr(raw, "reader_has_left", False), pieces))


def discard(stream: TextIO) -> None:
    """Redirect a broken stream to /dev/null. Otherwise Python would fail again when it flushes the stream at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(message: str) -> None:
    with _writing_to(sys.stderr):
        print(plain(message), file=sys.stderr)


def the_rest(total: int) -> list[Line]:
    """Return the lines that follow a table that was cut to `MOST_LINES`. The last is blank."""
    return (
        [Line(f"and {total - MOST_LINES} more, which --format json lists"), Line()] if total > MOST_LINES else [Line()]
    )


def show(rows: Iterable[Mapping[str, object]], shown: Format, draw: Callable[[], Iterable[Block]]) -> None:
    """Print rows as JSON or CSV, or else print the blocks that ``draw`` yields."""
    _print((f"{line}\n" for line in terminal.lines(draw())) if shown is Format.table else as_text(rows, shown))


def write_out(path: Path | None, pieces: Iterable[str]) -> None:
    """Write to standard output, or to a file that is replaced only once all of it is written."""
    if path is None:
        return _print(pieces)
    try:
        if path.is_file():
            with path.open("rb") as old:
                if old.read(15) == b"SQLite format 3":
                    raise InputError(f"{path} is a database, and would be lost; give -o another name")
        elif path.exists():  # A device or a pipe.
            with path.open("w", encoding="utf-8", newline="") as file:
                file.writelines(pieces)
            return
        with tempfile.TemporaryDirectory(dir=path.resolve().parent) as folder:
            with Path(folder, "new").open("w", encoding="utf-8", newline="") as file:
                file.writelines(pieces)
            Path(folder, "new").replace(path.resolve())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
