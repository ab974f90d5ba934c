"""Made-up machines and plans, and a real worker without Ray."""

from dataclasses import replace

from kernelfleet.orchestrator.store import open_database
from kernelfleet.orchestrator.store.runs import start_run
from kernelfleet.orchestrator.store.writing import RunWriter
from kernelfleet.workers.host.worker import Worker
from kernelfleet.workers.model.plan import Plan, Settings, Task
from kernelfleet.workers.model.records import Hardware, Machine, Result
from kernelfleet.workers.planning.selection import select
from kernelfleet.workers.stats.medians import estimate

HARDWARE = Hardware("x86_64", "Test CPU", None, ["avx2", "sse2"], 2, {"uniform": [0, 1]}, {}, {}, 1, 16 << 30, [], [])
PROVENANCE = {"commit": "c0ffee", "branch": "main", "dirty": False, "version": "0", "code_hash": "0"}


def machine(name, **facts):
    return Machine(name, replace(HARDWARE, **facts), {"os": "Linux"})


def plan(cases=3, variants=("a", "b")):
    return Plan([Task("test", "op", {"n": n}, list(variants)) for n in range(cases)])


def timed(variant="a", samples=(10.0,) * 8, machine="m", n=0, **facts):
    median, low, high = estimate(samples)
    summary = {"median_ns": median, "low_ns": low, "high_ns": high, "best_ns": min(samples)}
    facts = {"clock": "native", "threads": 1, "role": "kernel"} | summary | facts
    return Result(machine, "op", {"n": n}, variant, "ok", samples_ns=list(samples), **facts)


def measure(*targets, k=(), **settings):
    """Results by ``benchmark/variant``, for files whose benchmarks have one case each."""
    return {f"{result.benchmark}/{result.variant}": result for result in measure_all(*targets, k=k, **settings)}


def measure_all(*targets, k=(), **settings):
    chosen, _ = select(list(map(str, targets)), k, Settings(**{"budget": 0.02} | settings))
    results = [event for event in Worker(chosen).run() if isinstance(event, Result)]
    assert len({result.key for result in results}) == len(results)
    return results


def store(location, results, machines=None, labels=None, **provenance):
    """One complete run of made-up results. Returns its number."""
    tasks = {}
    for r in results:
        task = tasks.setdefault(r.key[1], Task("test", r.benchmark, r.params, []))
        task.variants.extend({r.variant} - set(task.variants))
    with open_database(location, write=True) as database:
        run = start_run(database, Plan(list(tasks.values())), PROVENANCE | provenance, labels or {}, {})
        writer = RunWriter(database, run)
        writer.enrol(machines or [machine(name) for name in {r.machine for r in results}])
        writer.add(results, "complete")
    return run.id
