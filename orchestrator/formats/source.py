"""A file that is being imported, and what its user said about it."""

import functools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats.options import ImportOptions

#: For a file that is read whole. Our own format is read a line at a time, and has the larger limit.
MAX_BYTES, MAX_OWN_BYTES = 64 << 20, 16 << 30
_HEAD = 1 << 16


@dataclass
class Source:
    path: Path
    options: ImportOptions = field(default_factory=ImportOptions)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line that is not blank, with its number, without holding the file in memory."""
        self.refuse_above(MAX_OWN_BYTES)
        with self.path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(256 << 20), b""), start=1):
                with at(f"line {number}"):
                    text = line.decode("utf-8-sig")
                if text.strip():
                    yield number, text

    def refuse_above(self, limit: int) -> None:
        if self.path.stat().st_size > limit:
            raise InputError(f"it is larger than the limit of {limit >> 20:,} MiB; split it")

    @functools.cached_property
    def head(self) -> str:
        """The start of the file, to tell its format by."""
        if not self.path.is_file():
            raise InputError("it is not a plain file" if self.path.exists() else "there is no such file")
        with self.path.open("rb") as file:
            head = file.read(_HEAD).decode("utf-8-sig", "replace")
        if not head.strip():
            raise InputError("it is empty")
        if "\0" in head:
            raise InputError("it is not UTF-8 text; save it as UTF-8 (a database goes through `kernelfleet copy`)")
        return head

    @property
    def looks_like_json(self) -> bool:
        return bool(
            re.match(r'\s*(\{|\[\s*[{\]\d"])', self.head) or re.search(r'^(\{\s*"|\[\s*\{)', self.head, re.MULTILINE)
        )

    def has_key(self, name: str) -> bool:
        return self.looks_like_json and bool(re.search(rf'"{name}"\s*:', self.head))

    @functools.cached_property
    def text(self) -> str:
        self.refuse_above(MAX_BYTES)
        try:
            return self.path.read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise InputError(f"line {line}: it is not UTF-8 text; save it as UTF-8") from None

    @functools.cached_property
    def document(self) -> Any:
        return parse_json(self.text)


def parse_json(text: str, line: int = 1) -> Any:
    """Python takes a bare NaN or Infinity, which Google Benchmark writes."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cut = (
            "; the file may have been cut short"
            if error.pos >= len(text.rstrip()) or "Unterminated" in error.msg
            else ""
        )
        raise InputError(f"line {line + error.lineno - 1}, column {error.colno}: {error.msg}{cut}") from None
    except (RecursionError, ValueError):
        raise InputError(f"line {line}: it is nested too deeply, or a number is too long") from None


@contextmanager
def at(place: str) -> Iterator[None]:
    """Whatever is wrong with the data that is read in here, the message says where."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        parts = [place, ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")]
        raise InputError(": ".join(filter(None, parts))) from None
    except KeyError as error:
        raise InputError(f"{place}: it lacks {error}") from None
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{place}: it has an unexpected form ({error})") from None
