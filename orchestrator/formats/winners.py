"""The words for a case's verdict, which the CLI and the dashboard share."""

from collections.abc import Iterable, Sequence

from kernelfleet.orchestrator.analysis.processors import THE_CPU, processor_of
from kernelfleet.orchestrator.analysis.winners import CaseVerdict, native_path_name
from kernelfleet.orchestrator.formats.text import span
from kernelfleet.workers.model.records import Machine, Result

#: What each call path is timed from.
CALL_PATHS = {"python": "Python", "native": "compiled code", "device": "the device's clock"}


def caveats_of(verdict: CaseVerdict) -> str:
    """Say what a winner ties with, and whether some variant is much faster when it is not called from Python."""
    parts = []
    if native := verdict.faster_natively:
        time = span(native.median_ns or 0).rstrip()
        parts.append(f"{native_path_name(native)}, {native.variant} takes only {time}")
    if verdict.undecided:
        parts.append(f"too noisy to tell from {_names(verdict.undecided)}")
    if verdict.ties:
        parts.append(f"ties with {_names(verdict.ties)}")
    return "; ".join(parts)


def _names(results: Sequence[Result]) -> str:
    return ", ".join(result.variant for result in results)


def devices_used(results: Iterable[Result], machine: Machine | None) -> str:
    """Name the devices other than the CPU that some results were timed on. Return "" if there are none."""
    titles = dict.fromkeys(processor_of(result, machine).title for result in results if result.median_ns)
    return ", ".join(title for title in titles if title != THE_CPU)
