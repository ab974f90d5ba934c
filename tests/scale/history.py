"""The history's queries on made-up results: 200 machines, 50 series each, and a tenth of them with a regression.

Usage: history.py DB NIGHTS. 100 nights are a million results. An empty database is filled first.
"""

import resource
import subprocess
import sys
import time
from dataclasses import replace

from support.commands import KERNELFLEET
from support.histories import load, nightly

from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.store import history, open_database
from kernelfleet.orchestrator.store.run_lists import run_heads

MACHINES = [f"host-{index:03}" for index in range(200)]


def made_up(nights):
    def true_time(night, name, case):
        return 1000 * (1 + case) * (1 + int(name[-1])) * (1.2 if case % 10 == 0 and night >= nights * 0.6 else 1)

    def facts(night, name, case):
        return {"flops": 1e4 * (1 + case) ** 1.2, "bytes": 1e4, "arithmetic": "f32", "definition_hash": "d" * 16}

    for night in nightly(nights, true_time, MACHINES, cases=50, noise=0.01, facts=facts):
        for name, host in night.machines.items():
            night.machines[name] = replace(host, hardware=replace(host.hardware, cpu=f"Made-up CPU {name[-1]}"))
        for result in night.results:
            result.samples_ns.extend(result.samples_ns * 19)
        yield night


def median_seconds(query, times):
    taken = []
    for index in range(times):
        start = time.perf_counter()
        count = query(index)
        taken.append(time.perf_counter() - start)
    return f"{sorted(taken)[times // 2]:.3f} s ({count:,} rows)"


def main(location, nights):
    with open_database(location, write=True) as database:
        if not run_heads(database):
            load(location, made_up(nights))
        if database.url.get_backend_name() == "postgresql":
            with database.writing() as connection:  # As autovacuum would have by now.
                connection.exec_driver_sql("ANALYZE")

        def one_series(index):
            scope = Scope([MACHINES[7 * index]], benchmarks=["op"], params={"n": index}, variants=["v"])
            return sum(len(series.records()) for series in history.read_series(database, scope))

        print("one series:", median_seconds(one_series, 21))
        print("the latest of every series:", median_seconds(lambda _: len(history.read_latest(database, Scope())), 5))
    start = time.perf_counter()
    done = subprocess.run([*KERNELFLEET, "regressions", "--db", location], capture_output=True, text=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    print(f"regressions: {time.perf_counter() - start:.1f} s, {peak} MiB; {done.stderr.strip()}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
