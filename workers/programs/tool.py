"""What the worker asks of a benchmark tool: how to list its benchmarks and run one, and how to read its output."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.model.records import Result, SkipKind, Status
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, Notice, cause_of
from kernelfleet.workers.system.process import Exit

#: The file, in a start's scratch folder, to which a tool writes its results if it can.
RESULTS_FILE = "results.json"
#: The subject of the reason for a failed listing.
WHILE_LISTING = "listing its benchmarks, it"


@dataclass
class Failed(Exception):
    """A program, or one start of it, failed or was skipped."""

    status: Status
    reason: str
    #: Any that it reported before it failed.
    results: Sequence[Result] = ()
    skip_kind: SkipKind | None = None


@dataclass(frozen=True)
class Options:
    """What is added to a program's command and environment."""

    arguments: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    #: A folder to put first on Python's import path.
    import_from: Path | None = None
    #: What to measure of the processes. See `launcher`.
    with_memory: bool = False
    counters: Sequence[str] = ()


class ListedBenchmark(NamedTuple):
    """One benchmark that a program lists."""

    #: What makes the tool run only this one.
    selector: str
    #: A result with no time, which has the name that the real one will have.
    result: Result


#: Starts the program once, with some options.
Start = Callable[[Options], Generator[None, None, Exit]]
Listing = Generator[None, None, list[ListedBenchmark] | None]


class Tool:
    """The base class, whose defaults suit a tool that cannot list its benchmarks and that prints its results.

    ``words`` is the user's command, split as a shell would split it. ``variables`` is the program's ``env``, and
    ``threads`` is the number of CPUs that it is pinned to.
    """

    output_format = ""
    #: Whether the results are about the program's own processes, so that their memory is worth measuring.
    does_the_work = True

    def __init__(self, words: Sequence[str], variables: dict[str, str], threads: int) -> None:
        self._words, self._variables, self._threads = words, variables, threads

    def listing(self, start: Start, scratch: Path) -> Listing:
        """Return the program's benchmarks, or None if it cannot list them, or raise `Failed`."""
        yield from ()
        return None

    def run_options(self, selector: str | None, seconds: float, scratch: Path) -> Options:
        """Return the options to sample for about ``seconds``. ``scratch`` is an empty folder, for `RESULTS_FILE`.

        ``selector`` names the one benchmark to run, or is None for all of them.
        """
        return Options()

    def why_untimed(self, ended: Exit, scratch: Path) -> str | None:
        """Say why a start that succeeded has no time, if the tool itself left the benchmark out."""
        return None

    def why_unlisted(self, result: Result) -> str | None:
        """Say why the listing lacks a benchmark that another version has, if it was skipped and not removed."""
        return None

    def read(self, text: str) -> Iterator[Result | Notice]:
        """Yield the results in the tool's output, for no machine yet, and a notice for each part that is unreadable."""
        raise NotImplementedError

    def results(self, text: str) -> list[Result]:
        """Return the results in the tool's output, or raise InputError if there are none."""
        try:
            found = list(self.read(text))
        except DATA_ERRORS as error:
            raise InputError(cause_of(error)) from None
        results = [item for item in found if isinstance(item, Result)]
        if results:
            return results
        if text.strip() and not found:
            raise InputError(f"it is not {self.output_format} with results")
        raise InputError(
            "; ".join(["it reported nothing", *(one.text for one in found if isinstance(one, Notice))][:3])
        )

    def inputs(self) -> list[str]:
        """Return the files that the command is known to read."""
        return []

    def reported_params(self, in_command: Collection[str]) -> Collection[str]:
        """Return those of the parameters in the command whose values the tool's results show by themselves."""
        return ()

    def may_share_names_with(self, other: Self) -> bool:
        """Say, from the two commands alone, whether another program of this tool may report the same names."""
        return False

    def _has(self, *options: str) -> bool:
        return any(word.partition("=")[0] in options for word in self._words)
