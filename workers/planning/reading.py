"""Read a command's benchmarks into plain data. Users' files are imported in a child process, never in this one."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypedDict

from kernelfleet.kernels import Variant
from kernelfleet.kernels.api import Params
from kernelfleet.kernels.errors import InputError
from kernelfleet.kernels.host.versions import require_supported
from kernelfleet.workers.model.plan import Plan, Settings
from kernelfleet.workers.planning import isolation
from kernelfleet.workers.planning.forecast import CaseSeconds, expected_seconds, forecast
from kernelfleet.workers.planning.model_coverage import coverage_of_model
from kernelfleet.workers.planning.project_file import is_project_file
from kernelfleet.workers.planning.projects import Say, project_plan, project_target
from kernelfleet.workers.planning.selection import is_file, select


class VariantFacts(TypedDict):
    role: str
    backend: str
    threads: int | str
    needs: str
    #: The configurations that ``tune`` searches.
    tune: list[Params]


@dataclass(frozen=True)
class ReadBenchmarks:
    """What `read` learns from the benchmarks, as plain data: the plan, the variants, and how long each case takes."""

    plan: Plan
    #: Every variant of each benchmark in the plan, whether or not the filters chose it.
    variants: dict[str, dict[str, VariantFacts]]
    expected_seconds: CaseSeconds

    @property
    def forecast(self) -> str | None:
        """A sentence that says how long the plan will take, if that is long."""
        return forecast(self.plan, self.expected_seconds)


def read_run(
    targets: Sequence[str], filters: Sequence[str], settings: Settings, gguf: Path | None, say: Say
) -> ReadBenchmarks:
    """Plan a run of a project, or of suites and files. Say how long it will take, if that is long."""
    project = None if gguf else project_target(targets)
    if project:
        return ReadBenchmarks(project_plan(project, filters, settings, say), {}, {})
    reading = read(targets, filters, settings, gguf)
    if gguf and (coverage := coverage_of_model(reading.plan, gguf)):
        say(coverage)
    if reading.forecast:
        say(reading.forecast)
    return reading


def read(
    targets: Sequence[str], filters: Sequence[str], settings: Settings, gguf: Path | None = None
) -> ReadBenchmarks:
    """Plan as `selection.select` does, but in a child process if any target is a user's file."""
    for target in filter(is_project_file, targets):
        raise InputError(f"{target} is for `kernelfleet run`, `submit`, `ab` and `bisect`; name a benchmark file here")
    require_supported("numba")
    files = [target for target in targets if is_file(target)]
    if not files:
        return _read_here(targets, filters, settings, gguf)
    arguments = [list(targets), list(filters), asdict(settings), gguf and str(gguf)]
    data = isolation.ask(f"from {__name__} import answer", arguments, " or ".join(files), settings)
    return ReadBenchmarks(Plan.from_json(data["plan"]), data["variants"], data["expected_seconds"])


def answer(targets: list[str], filters: list[str], settings: dict[str, Any], gguf: str | None) -> dict[str, Any]:
    """Do the child process's part of `read`. `isolation.ask` calls the function that has this name."""
    return asdict(_read_here(targets, filters, Settings(**settings), Path(gguf) if gguf else None))


def _read_here(targets: Sequence[str], filters: Sequence[str], settings: Settings, gguf: Path | None) -> ReadBenchmarks:
    plan, benchmarks = select(targets, filters, settings, gguf)
    variants = {
        name: {variant.name: _facts(variant) for variant in benchmark.variants.values()}
        for name, benchmark in benchmarks.items()
    }
    return ReadBenchmarks(plan, variants, expected_seconds(plan, benchmarks))


def _facts(variant: Variant) -> VariantFacts:
    return VariantFacts(
        role=variant.role,
        backend=variant.backend.name,
        threads=variant.threads,
        needs=str(variant.needs),
        tune=list(variant.tune),
    )
