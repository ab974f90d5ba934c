"""Finding a tool's JSON in what it printed.

Log lines may come before, inside and after the JSON. Outputs may be appended to one another, and the tool may have died
before it closed its brackets. Records are decoded one at a time, so that only a damaged one is lost.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, Notice, left_out

T = TypeVar("T")
#: An object as a tool wrote it. Nothing is known of its keys or values yet.
JsonObject = dict[str, Any]

_OBJECT_START = r'\{(?=\s*"|[ \t]*$)'
_NEXT_OBJECT = re.compile(_OBJECT_START, re.MULTILINE)
_NEXT_IN_ARRAY = re.compile(rf"{_OBJECT_START}|\[(?=\s*{_OBJECT_START}|[ \t]*$)|\](?=\s*[,}}\[]|[ \t]*$)", re.MULTILINE)
_MEMBER = re.compile(r'[\s,]*(?:"([^"\\\n]*)"\s*:\s*|(\}))')
_SCALAR = r'(?:"(?:[^"\\]|\\.)*"|-?[\d.][\d.eE+-]*|true|false|null|NaN|-?Infinity)'
_JSON_LINE = re.compile(rf'\s*(?:"[^"]*"\s*:.*|{_SCALAR}\s*,?|[\[\]{{}},\s]+|[\[{{]\s*[{{"].*)\s*')
_JSON_BEFORE_LOG = re.compile(rf'\s*(?:"[^"]*"\s*:\s*(?:{_SCALAR}\s*,|[\[{{])|[\]}}],?)(?=\s*[^\s,"\]}}\d{{-])')
#: A member's value with a locale's marks, which is never valid JSON: 1,234,567 or 1.234.567 or 5,25e+01.
_LOCAL_NUMBER = re.compile(
    r'":(?<!\\":) ?(?:(?P<decimal>-?\d+,\d+[eE][+-]\d+|-?\d+,\d{6}(?!\d))'
    r"|(?P<grouped>-?\d{1,3}(?:[,'\u2019\u00a0\u202f ]\d{2,3})+|\d{1,3}(?:\.\d{3}){2,})(?!\d)"
    r"|(?P<not_finite>-?(?:nan|inf))\b)"
)
_REPAIRS_PER_VALUE = 100
_REPAIR_WINDOW = 1 << 18
#: Python's JSON decoder counts the lines before each error, so a large file with an error in every record would take
#: hours. Reading stops once about this many characters have been scanned for that.
_MOST_CHARACTERS_RECOUNTED = 10**10
_decode = json.JSONDecoder(strict=False).raw_decode


@dataclass
class Output(Generic[T]):
    """What one invocation of a tool wrote."""

    #: The members of the outermost object, apart from the records.
    header: JsonObject = field(default_factory=dict)
    records: list[T] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    #: False if it was cut short, or if a record was too damaged to read.
    complete: bool = True


def documents(text: str, array: str, marker: str, convert: Callable[[JsonObject], T]) -> Iterator[Output[T]]:
    """Yield an `Output` for each JSON object in the text that has its records in the member named by ``array``.

    ``marker`` is a key that every record has, which tells a record from JSON in a log line. ``convert`` turns a record
    into what is kept of it, or raises to leave it out.
    """
    scanner = _Scanner(text, marker, convert)
    while scanner.seek(_NEXT_OBJECT):
        output: Output[T] = Output()
        if scanner.read_document(output, array):
            yield output


def bare_records(text: str, marker: str, convert: Callable[[JsonObject], T]) -> Iterator[Output[T]]:
    """Yield each array of records, and each stretch of records that are in no array, as in JSON Lines."""
    scanner = _Scanner(text, marker, convert)
    outside: Output[T] = Output()
    while found := scanner.seek(_NEXT_IN_ARRAY):
        if found == "{":
            scanner.read_record(outside, among_logs=True)
        elif found == "]":
            scanner.position += 1
        else:
            inside: Output[T] = Output()
            scanner.read_array(inside)
            if inside.records or inside.notices:
                yield from (outside, inside)
                outside = Output()
    yield outside


def _in_plain_json(number: re.Match[str]) -> str:
    if number["decimal"]:
        return '": ' + number["decimal"].replace(",", ".")
    if number["grouped"]:
        return '": ' + re.sub(r"[^\d-]", "", number["grouped"])
    return '": NaN'


class _BadValue(InputError):
    """One value cannot be decoded. The rest of the text may still be good."""


class _Scanner(Generic[T]):
    def __init__(self, text: str, marker: str, convert: Callable[[JsonObject], T]) -> None:
        self.position = 0
        self._text = text
        self._has_plain_numbers = False
        self._marker = marker
        self._convert = convert
        self._recounted = 0
        self._line, self._line_position = 1, 0

    def seek(self, pattern: re.Pattern[str]) -> str | None:
        """Move to the next match, and return it."""
        found = pattern.search(self._text, self.position)
        self.position = found.start() if found else len(self._text)
        return found[0] if found else None

    def read_document(self, output: Output[T], array: str) -> bool:
        """Read the object that starts here, and say whether it has the array of records."""
        self.position += 1
        has_array = False
        while self.position < len(self._text):
            member = _MEMBER.match(self._text, self.position)
            if member is None:
                if not self._skip_log_line():
                    break
                continue
            self.position = member.end()
            if member[2]:
                return has_array
            if member[1] == array and self._text.startswith("[", self.position):
                has_array = True
                if not self.read_array(output, next_document=(array, *output.header)):
                    return True
                continue
            try:
                output.header[member[1]] = self._read_value()
            except _BadValue as error:
                if not self._skip_to_member(array):
                    break
                output.notices.append(left_out(f"{self._place()}: the {member[1]} before it", error))
        return has_array  # All of its records are there, so a missing last bracket does no harm.

    def read_array(self, output: Output[T], next_document: tuple[str, ...] = ()) -> bool:
        """Read the records of the array that starts here, and say whether it was closed.

        An object whose first key is in ``next_document`` starts the tool's next output.
        """
        self.position += 1
        in_damaged_record = False
        next_start = re.compile(rf'\{{\s*"({"|".join(map(re.escape, next_document))})"')
        while found := self.seek(_NEXT_IN_ARRAY):
            if found == "]":
                before = self._text[max(0, self.position - 80) : self.position]
                self.position += 1
                starts_its_line = not before.rpartition("\n")[2].strip()  # A log line may end with a bracket too.
                if before.rstrip().endswith(("}", "[")) or (starts_its_line and not in_damaged_record):
                    return True
            elif found == "[":
                if not next_document and not self._text[self.position - 3 : self.position].rstrip().endswith(":"):
                    break
                self.position += 1
            elif next_document and next_start.match(self._text, self.position):
                break
            else:
                in_damaged_record = not self.read_record(output, among_logs=in_damaged_record)
        if output.records or next_document:
            output.complete = False
            output.notices.append(Notice(f"{self._place()}: the output was cut short, so its run is incomplete"))
        return False

    def read_record(self, output: Output[T], among_logs: bool) -> bool:
        """Read the object that starts here, and say whether the scanner is now between records.

        With ``among_logs``, an object that lacks the marker key is taken for part of a log, and skipped with no
        warning.
        """
        start = self.position
        try:
            record = self._read_value()
        except _BadValue as error:
            place = self._place()
            self.position = start + 1
            following = _NEXT_OBJECT.search(self._text, self.position)
            if f'"{self._marker}"' not in self._text[start : following.start() if following else None]:
                return not among_logs
            output.complete = False
            output.notices.append(left_out(f"the record at {place}", error))
            return False
        if among_logs and self._marker not in record:
            return False
        try:
            output.records.append(self._convert(record))
        except DATA_ERRORS as error:
            output.notices.append(left_out(f"the record that ends at {self._place()}", error))
        return True

    def _read_value(self) -> Any:
        """Decode the value that starts here, without any log lines that are inside it."""
        start = self.position
        try:
            value, self.position = _decode(self._text, start)
            return value
        except json.JSONDecodeError as error:
            failure = error
        except (RecursionError, ValueError):
            raise _BadValue("it is nested too deeply, or a number in it is too long") from None
        if not self._has_plain_numbers:
            self._has_plain_numbers = True
            self._text = self._text[:start] + _LOCAL_NUMBER.sub(_in_plain_json, self._text[start:])
            return self._read_value()
        self._recounted += failure.pos + _REPAIR_WINDOW
        if self._recounted > _MOST_CHARACTERS_RECOUNTED:
            raise InputError(f"{self._place()}: too much of the JSON is damaged; keep the program's output out of it")
        window = self._text[start : failure.pos + _REPAIR_WINDOW]
        repaired, error_at = window, failure.pos - start
        for _ in range(_REPAIRS_PER_VALUE):
            shorter = _without_log_lines(repaired, error_at)
            if shorter is None:
                break
            repaired = shorter
            try:
                value, end = _decode(repaired)
            except DATA_ERRORS as error:
                error_at = getattr(error, "pos", 0)
                continue
            self.position = start + end + len(window) - len(repaired)
            return value
        is_cut = failure.pos >= len(self._text) - 1 or failure.msg.startswith("Unterminated")
        raise _BadValue("it was cut short" if is_cut else f"it is not valid JSON ({failure.msg})")

    def _skip_log_line(self) -> bool:
        """Move past a line between an object's members, unless it starts another object."""
        rest = re.compile(r"[\s,]*([^\n]*)").match(self._text, self.position)
        assert rest is not None
        if _NEXT_OBJECT.search(self._text, rest.start(1), rest.end()):
            return False
        self.position = rest.end()
        return True

    def _skip_to_member(self, name: str) -> bool:
        """Move to the named member, if it comes before the next output."""
        found = re.compile(rf'"{name}"\s*:').search(self._text, self.position, self.position + _REPAIR_WINDOW)
        if found:
            self.position = found.start()
        return found is not None

    def _place(self) -> str:
        self._line += self._text.count("\n", self._line_position, self.position)
        self._line_position = max(self._line_position, self.position)
        return f"line {self._line}"


def _without_log_lines(text: str, error_at: int) -> str | None:
    """Remove the log lines at a place where decoding failed. Return None if what is there looks like JSON."""
    start = text.rfind("\n", 0, error_at) + 1
    end = text.find("\n", error_at)
    if start == 0 or end < 0:
        return None
    if json_part := _JSON_BEFORE_LOG.match(text, start, end):
        start = json_part.end()
    elif _JSON_LINE.fullmatch(text, start, end):
        return None
    while (next_end := text.find("\n", end + 1)) > 0 and not _JSON_LINE.fullmatch(text, end + 1, next_end):
        end = next_end
    return text[:start] + text[end:]
