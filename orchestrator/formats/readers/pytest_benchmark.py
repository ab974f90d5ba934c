"""pytest-benchmark's JSON, as a run on a machine. `programs.pytest_benchmark` reads its results."""

from collections import Counter
from collections.abc import Iterator

from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item, RunRecord
from kernelfleet.workers.model.records import Machine
from kernelfleet.workers.programs.pytest_benchmark import NAME, TimedTest, outputs, results_of
from kernelfleet.workers.programs.reading import timing
from kernelfleet.workers.programs.reading.json_output import JsonObject, Output
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, Notice, left_out

_ENVIRONMENT = {"system": "os", "release": "kernel", "python_version": "python", "python_compiler": "python_compiler"}
#: What the tool writes where it could not ask git.
_NOT_KNOWN = ("unversioned", "unknown", "(unknown)", "(detached head)")


def recognises(source: Source) -> bool:
    return source.has_keys("machine_info", "benchmarks")


def read(source: Source) -> Iterator[Item]:
    for output in outputs(source.text):
        yield from items_of(source, output)


def items_of(source: Source, output: Output[TimedTest], tool: str = NAME) -> Iterator[Item]:
    """Yield the run that one output holds."""
    try:
        machine = _machine_of(source, output.header.get("machine_info") or {})
        run = _run_of(source, output, machine, tool)
        results = results_of(output, machine.name, run["started_at"])
    except DATA_ERRORS as error:
        yield left_out("the header of a run", error)
        return
    yield from output.notices
    yield from foreign.items_of(run, machine, results)


def _machine_of(source: Source, info: JsonObject) -> Machine:
    cpu = info["cpu"] if isinstance(info.get("cpu"), dict) else {}
    hardware = foreign.hardware_of(
        source,
        cpu=cpu.get("brand_raw") or cpu.get("brand"),
        cores=timing.count_of(cpu.get("count")),
        architecture=info.get("machine"),
    )
    environment = {ours: info.get(theirs) for theirs, ours in _ENVIRONMENT.items()}
    return foreign.machine_of(source, info.get("node"), hardware, environment)


def _run_of(source: Source, output: Output[TimedTest], machine: Machine, tool: str) -> RunRecord:
    date = output.header.get("datetime")
    started_at = source.timestamp(date)
    uses = Counter(test.name for test in output.records)
    times = ((test.name if uses[test.name] == 1 else test.full_name, test.plain_median) for test in output.records)
    uid = foreign.uid_from_named_times(tool, started_at if date else source.options.time, machine.name, times)
    git = {key: value for key, value in (output.header.get("commit_info") or {}).items() if value not in _NOT_KNOWN}
    committed_at = None
    if git.get("id") and git.get("time"):
        try:
            committed_at = source.timestamp(git["time"])
        except DATA_ERRORS:
            output.notices.append(Notice(f"the commit's time, {str(git['time'])[:60]!r}, is no date; it was left out"))
    return foreign.run_of(
        source,
        uid,
        started_at,
        commit=git.get("id"),
        committed_at=committed_at,
        branch=git.get("branch"),
        dirty=bool(git.get("dirty")),
        complete=output.complete,
    )
