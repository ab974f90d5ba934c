"""Dispatch policies fitted to what a database holds."""

from collections.abc import Iterator

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.analysis.dispatch.fitting import FEWEST_SIZES, fit
from kernelfleet.orchestrator.analysis.dispatch.scoring import Study
from kernelfleet.orchestrator.analysis.dispatch.timings import BENCHMARKS, timings_of
from kernelfleet.orchestrator.store import Database, browsing, reading
from kernelfleet.workers.model.records import CPU, FIRST_GPU, Machine

#: A case's time is the median over this many of a machine's newest runs.
RUNS = 3


class TooFewResults(InputError):
    pass


def fittable(database: Database) -> dict[str, list[Machine]]:
    """What a policy can be asked for: each machine, and each hardware class, with the machines that it stands for."""
    machines = [machine for machine, _ in reading.list_machines(database)]
    classes: dict[str, list[Machine]] = {}
    for machine in machines:
        classes.setdefault(machine.hardware.class_key, []).append(machine)
    return classes | {machine.name: [machine] for machine in machines}


def measured_machines(database: Database) -> list[str]:
    return browsing.machines_that_timed(database, BENCHMARKS)


def studies(database: Database, name: str) -> Iterator[Study]:
    """For a machine or a hardware class: one for each of its GPUs, or else one for its CPU."""
    if not (machines := (known := fittable(database)).get(name)):
        raise unknown("machine or hardware class", name, known)
    names = [machine.name for machine in machines]
    results = reading.recent_results(database, None, BENCHMARKS, RUNS, machines=names, in_full=True)
    gpus = sorted({result.device for result in results if result.median_ns} - {CPU}, key=lambda gpu: (len(gpu), gpu))
    for device in gpus or [CPU]:
        hardware = machines[0].hardware
        source = {"machine": name, "device": device, "hardware_class": hardware.class_key, "hardware": hardware.summary}
        source["measured_at"] = max((result.measured_at for result in results), default="")
        timings = timings_of(results, device if gpus else FIRST_GPU)
        if not (policy := fit(timings, source)).ops:
            cure = "`kernelfleet run dispatch` measures them"
            raise TooFewResults(f"too few results to fit a policy for {name}: no op has {FEWEST_SIZES} sizes; {cure}")
        yield Study(timings, policy)


def study_of(database: Database, name: str | None, device: str | None = None) -> Study:
    """With no name, of the only machine that has results. With no device, of its first GPU if it has one."""
    if name is None:
        if len(names := measured_machines(database)) > 1:
            raise InputError(f"choose with --machine from {', '.join(names[:20])}, or give a hardware class")
        if not names:
            raise TooFewResults(
                "too few results to fit a policy: there are none; `kernelfleet run dispatch` makes them"
            )
        name = names[0]
    found = {study.fitted.source["device"]: study for study in studies(database, name)}
    if device is not None and device not in found:
        raise unknown(f"device of {name}", device, found)
    return found[device or next(iter(found))]
