"""Opening a file of results. Our own is read a line at a time, and any other is read whole."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import own, recognition
from kernelfleet.orchestrator.formats.options import ImportOptions
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item
from kernelfleet.workers.programs.reading.problems import at

MAX_BYTES = 64 << 20
MAX_OWN_BYTES = 16 << 30
_HEAD_BYTES = 4096
_LONGEST_LINE = 256 << 20


def read(path: Path, options: ImportOptions) -> tuple[str, Iterator[Item]]:
    """Return the name of a file's format, and its items. An error may come at any item, and names its place."""
    if not path.is_file():
        raise InputError("it is not a plain file" if path.exists() else "there is no such file")
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).decode("utf-8-sig", "replace")
    if "\0" in head:
        raise InputError("it is not UTF-8 text; save it as UTF-8 (a database goes through `kernelfleet copy`)")
    is_own = own.recognises(head)
    status, limit = path.stat(), MAX_OWN_BYTES if is_own else MAX_BYTES
    if status.st_size > limit:
        raise InputError(f"it is larger than the limit of {limit >> 20:,} MiB; split it")
    if is_own:
        return own.NAME, own.read(lambda: _numbered_lines(path), options)
    # A log line may hold any bytes, so those that are not UTF-8 are left for the reader to judge.
    text = path.read_text("utf-8-sig", "surrogateescape")
    return recognition.read(Source(text, options, datetime.fromtimestamp(status.st_mtime, UTC).isoformat()))


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number."""
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), start=1):
            with at(f"line {number}"):
                text = line.decode("utf-8-sig")
            if text.strip():
                yield number, text
