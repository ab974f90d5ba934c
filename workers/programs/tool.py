"""What the worker asks of a benchmark tool: how to list its benchmarks and run one, and how to read its output."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, Notice, cause_of


@dataclass(frozen=True)
class Options:
    """What is added to a program's command and environment."""

    arguments: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    #: A folder to put first on Python's import path.
    import_from: Path | None = None


#: Each benchmark of a program: the name that selects it, and a result that has the name that its real one will have.
Listing = list[tuple[str, Result]]


class Tool:
    """The base class, whose defaults suit a tool that cannot list its benchmarks and that prints its results.

    ``words`` is the user's command, split as a shell would split it.
    """

    output_format = ""

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words

    def listing_options(self, scratch: Path) -> Options | None:
        """Return the options that list the benchmarks, or None if the tool cannot. ``scratch`` is an empty folder."""
        return None

    def listing(self, output: str, scratch: Path) -> Listing | None:
        """Parse a listing run's output or files. Return None if the program turns out not to list its benchmarks."""
        return None

    def run_options(self, selector: str | None, seconds: float, results: Path) -> Options:
        """Return the options to sample for about ``seconds``, and to write to ``results`` if the tool can.

        ``selector`` names the one benchmark to run, or is None for all of them.
        """
        return Options()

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

    def _has(self, *options: str) -> bool:
        return any(word.partition("=")[0] in options for word in self._words)
