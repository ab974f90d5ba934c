"""Build machine and run records from the few facts that another tool's output gives. The readers share this."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kernelfleet.kernels.api import case_id
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Incoming, Item, RunRecord
from kernelfleet.workers.model.many_results import case_keys
from kernelfleet.workers.model.records import Hardware, Machine, Result, digest
from kernelfleet.workers.programs.reading.names import DEFAULT_VARIANT, Params, short_name, single_spaced
from kernelfleet.workers.programs.reading.problems import Notice

#: How the name of a machine starts, if its file gives it none.
UNNAMED = "unnamed-"
_RESULTS_PER_ITEM = 2_000


def hardware_of(
    source: Source,
    *,
    cpu: str | None = None,
    architecture: str | None = None,
    cores: int | None = None,
    signature: str | None = None,
    gpus: Iterable[str] = (),
) -> Hardware:
    """Return hardware of which only these facts are known. ``--hardware`` replaces the CPU."""
    cpu = source.options.hardware or cpu
    return Hardware(
        architecture=short_name("architecture", architecture or "unknown"),
        cpu=short_name("CPU", cpu) if cpu and cpu.strip() else None,
        cpu_signature=signature,
        features=[],
        usable_cores=cores,
        core_classes={},
        caches={},
        all_caches={},
        numa_nodes=None,
        memory_bytes=None,
        gpus=[{"name": short_name("GPU", name), "problem": None, "tensor_cores": None} for name in gpus],
        accelerators=[],
    )


def machine_of(
    source: Source, name: str | None, hardware: Hardware, environment: Mapping[str, Any] | None = None
) -> Machine:
    """Return a machine. One with no name is named after its hardware, so that two kinds of host are not mixed."""
    facts = {key: short_name(key, str(value)) for key, value in (environment or {}).items() if value not in (None, "")}
    name = source.options.machine or name or UNNAMED + hardware.class_key[:6]
    return Machine(short_name("machine", name), hardware, facts)


def run_of(
    source: Source,
    uid: str,
    started_at: str,
    *,
    commit: str | None = None,
    committed_at: str | None = None,
    branch: str | None = None,
    dirty: bool = False,
    complete: bool = True,
) -> RunRecord:
    """Return a run with the user's options applied.

    ``uid`` identifies the run when it is imported again, so it must come from the file's content and never from
    options. Databases hold uids, so a reader must never change how it makes one.
    """
    run = RunRecord(
        uid=uid,
        started_at=started_at,
        status="complete" if complete else "incomplete",
        git_commit=short_name("commit", commit) if commit else None,
        git_branch=short_name("branch", branch) if branch else None,
        committed_at=committed_at,
    )
    run = source.options.applied_to(run)
    run["git_dirty"] = dirty if run["git_commit"] else None
    return run


def uid_from_times(tool: str, started_at: str | None, results: Iterable[Result]) -> str:
    """Return a run's uid, from all of its times. ``started_at`` is None if only the file's own date is known."""
    return digest([tool, started_at, sorted((*result.key, result.median_ns or 0) for result in results)])


def items_of(run: RunRecord, machine: Machine, results: Iterable[Result]) -> Iterator[Item]:
    """Yield a run on one machine in parts of a bounded size, with a warning for each unusable time.

    Its uid must come from all of its times.
    """
    remaining = iter(results)
    while part := list(itertools.islice(remaining, _RESULTS_PER_ITEM)):
        yield from unusable_times(part)
        yield Incoming(run, {machine.name: machine}, part, is_known_by_times=True)


def unusable_times(results: Sequence[Result]) -> Iterator[Notice]:
    for result in (one for one in results if one.skip_kind == "unusable_time"):
        yield Notice(f"{case_id(result.benchmark, result.params)[:200]} was skipped, because {result.reason}")


def uid_from_named_times(tool: str, started_at: str | None, machine: str, times: Iterable[tuple[str, float]]) -> str:
    """Return a run's uid, from each benchmark's name as the tool wrote it, and its time."""
    no_params: Params = {}
    named = list(times)
    keys = case_keys((single_spaced(name), no_params) for name, _ in named)
    rows = [(machine, key, DEFAULT_VARIANT, time) for key, (_, time) in zip(keys, named, strict=True)]
    return digest([tool, started_at, sorted(rows)])
