"""The real scheduler and store, fed by simulated workers.   PYTHONPATH=tests python tests/scale/ingest.py"""

import resource
import tempfile
import time

from support.fixtures import PROVENANCE, machine, plan
from support.postgres import Postgres
from support.simulated import Quiet, SimulatedLink

from kernelfleet.orchestrator.fleet.hosts import Node, Wanted, assign
from kernelfleet.orchestrator.services import measuring
from kernelfleet.orchestrator.store import open_database, runs
from kernelfleet.orchestrator.store.run_lists import list_runs

PLAN = plan(cases=25, variants="abcdefgh")


def ingest(title, location, workers):
    nodes = [Node(f"host{n}", SimulatedLink(PLAN, samples=60), [machine(f"host{n}")]) for n in range(workers)]
    with open_database(location, write=True) as database:
        start = time.monotonic()
        run = runs.start_run(database, PLAN, PROVENANCE, {}, {})
        status, _ = measuring.measure(database, run, assign(nodes, Wanted(), []), Quiet())
        seconds, stored = time.monotonic() - start, list_runs(database)[0]["ok"]
    assert (status, stored) == ("complete", workers * PLAN.size)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{title:10} {workers:5} simulated workers: {stored / seconds:7,.0f} results/s, peak {peak:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        for count in (100, 1000):
            ingest("SQLite", f"{folder}/{count}.db", count)
            ingest("PostgreSQL", postgres.new_database(), count)
