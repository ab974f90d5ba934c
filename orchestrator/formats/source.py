"""The text that a reader is given."""

import re
from dataclasses import dataclass, field

from kernelfleet.orchestrator.formats.options import ImportOptions
from kernelfleet.orchestrator.formats.timestamps import order_shown, parse_timestamp
from kernelfleet.workers.model.records import now
from kernelfleet.workers.programs.reading.problems import Ambiguous


@dataclass(frozen=True)
class Source:
    """A tool's output, from a file or straight from the program."""

    text: str
    options: ImportOptions = field(default_factory=ImportOptions)
    #: When the text was written. It dates the results of a tool that records no time.
    written_at: str = field(default_factory=now)

    def has_keys(self, *names: str) -> bool:
        """Say whether the text has all of these as JSON keys."""
        return all(re.search(rf'"{name}"\s*:', self.text) for name in names)

    def timestamp(self, text: str | None) -> str:
        """Return a date from the text in UTC. With None, return ``--time``, or else when the text was written."""
        text = text or self.options.time
        if not text:
            return self.written_at
        if self.options.dates is None and order_shown(text) == "?":
            raise Ambiguous(f"the date {text!r} is ambiguous; give --dates dmy or --dates mdy")
        return parse_timestamp(text, self.options.dates)
