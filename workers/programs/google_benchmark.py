"""Google Benchmark, from release 1.5: how a program is asked for its benchmarks, and made to run one."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Self

from kernelfleet.workers.model.records import Result, now
from kernelfleet.workers.programs.reading import google_benchmark as reading
from kernelfleet.workers.programs.reading import names, timing
from kernelfleet.workers.programs.reading.problems import Notice
from kernelfleet.workers.programs.tool import (
    RESULTS_FILE,
    WHILE_LISTING,
    Failed,
    ListedBenchmark,
    Listing,
    Options,
    Start,
    Tool,
)
from kernelfleet.workers.system.process import Exit

_NO_MATCH = "Failed to match any benchmarks"
#: A filter that no name matches.
_NOTHING = "^$"
#: A filter is a POSIX extended expression, in which it is an error to escape any other character, even ``]`` or ``}``.
_SPECIAL = re.compile(r"[.\[\\()*+?{|^$]")
#: The longest name that is looked for at the end of another line. The filter for that grows as its square.
_LONGEST_HIDDEN = 200

#: Says whether a program has a benchmark with one of these names.
HasAny = Callable[[Sequence[str]], Generator[None, None, bool]]


class GoogleBenchmark(Tool):
    output_format = reading.NAME
    #: Whether the flags go in the environment, where the library looks too, because ``main`` refuses arguments.
    _uses_variables = False

    def listing(self, start: Start, scratch: Path) -> Listing:
        def listed(**flags: object) -> Options:
            # A program with a file reporter of its own refuses to start without a file.
            return self._options(list_tests="true", format="console", out=scratch / RESULTS_FILE, **flags)

        def has_any(candidates: Sequence[str]) -> Generator[None, None, bool]:
            return not (yield from start(listed(filter=_filter_for(candidates)))).printed(_NO_MATCH)

        ended = yield from start(listed(filter=_NOTHING))
        if ended.status == "crashed" and not ended.printed(_NO_MATCH):
            self._uses_variables = True
            self._uses_variables = (yield from start(listed(filter=_NOTHING))).printed(_NO_MATCH)
        if ended.failure and not (self._uses_variables or ended.printed(_NO_MATCH)):
            raise Failed(ended.status, ended.reason(WHILE_LISTING))
        if not (self._uses_variables or ended.printed(_NO_MATCH)):
            return None  # It takes no notice of a filter.
        ended = yield from start(listed())
        if ended.failure:
            raise Failed(ended.status, ended.reason(WHILE_LISTING))
        found = yield from _names_among([line for line in ended.output.split("\n") if line.strip()], has_any)
        params = reading.params_of({"executable": self._executable})
        expected = [
            Result("", names.exact_name(name), params, names.DEFAULT_VARIANT, "lost", threads=reading.threads_of(name))
            for name in found
        ]
        return list(map(ListedBenchmark, found, timing.numbered(expected))) or None

    def run_options(self, selector: str | None, seconds: float, scratch: Path) -> Options:
        repetitions = 6 if seconds > 0.1 else 3
        # The time has no unit, which releases before 1.8 would refuse.
        sampling = {"repetitions": str(repetitions), "min_time": f"{seconds / repetitions:.6f}"}
        flags = {name: value for name, value in sampling.items() if not self._is_set(name)}
        if selector is not None:
            flags["filter"] = _filter_for([selector])
        return self._options(out=scratch / RESULTS_FILE, out_format="json", **flags)

    def why_untimed(self, ended: Exit, scratch: Path) -> str | None:
        return "the program has no benchmark that this matches" if ended.printed(_NO_MATCH) else None

    def read(self, text: str) -> Iterator[Result | Notice]:
        for output in reading.outputs(text, "real_time"):
            yield from output.notices
            context, by_name = output.header["context"], reading.entries_by_name(output.records)
            is_divided = reading.has_divided_times(by_name, context)
            yield from reading.results_of(by_name, "", reading.params_of(context), now(), is_divided)

    def may_share_names_with(self, other: Self) -> bool:
        return names.program_name(self._executable) == names.program_name(other._executable)

    @property
    def _executable(self) -> str:
        return next((word for word in reversed(self._words) if "/" in word and word[0] != "-"), self._words[0])

    def _is_set(self, flag: str) -> bool:
        return self._has(f"--benchmark_{flag}") or f"BENCHMARK_{flag.upper()}" in self._variables

    def _options(self, **flags: object) -> Options:
        if self._uses_variables:
            return Options(variables={f"BENCHMARK_{name.upper()}": str(value) for name, value in flags.items()})
        return Options([f"--benchmark_{name}={value}" for name, value in flags.items()])


def _filter_for(candidates: Sequence[str]) -> str:
    # U+FFFD stands for bytes that were not UTF-8.
    escaped = "|".join(_SPECIAL.sub(r"\\\g<0>", name).replace("\ufffd", ".+") for name in candidates)
    return f"^({escaped})$" if len(candidates) > 1 else f"^{escaped}$"


def _names_among(lines: list[str], has_any: HasAny) -> Generator[None, None, list[str]]:
    """Return the names in a listing, without what the program printed before and after them.

    The names are consecutive lines. The first may share its line with text that had no line break.
    """
    end = len(lines)
    while end and not (yield from has_any([lines[end - 1]])):
        end -= 1
    first = 0
    while first < end - 1 and not (yield from has_any([lines[first]])):
        first += 1
    found = lines[first:end]
    # With no whole line for a name, the only benchmark may be at the end of any of them.
    for line in lines[max(0, first - 1) : first] if found else lines:
        hidden = yield from _name_at_the_end_of(line, has_any)
        if hidden and hidden not in found:
            return [hidden, *found]
    return found


def _name_at_the_end_of(line: str, has_any: HasAny) -> Generator[None, None, str | None]:
    endings = [line[start:] for start in range(max(1, len(line) - _LONGEST_HIDDEN), len(line))]
    if not (endings and (yield from has_any(endings))):
        return None
    while len(endings) > 1:
        longer, shorter = endings[: len(endings) // 2], endings[len(endings) // 2 :]
        endings = longer if (yield from has_any(longer)) else shorter
    return endings[0]
