"""502 seeded faults, after each of which every result must be stored exactly once.

PYTHONPATH=tests python tests/scale/faults.py [runs | writes] [SEED]...

``runs`` strikes 200 in real runs, ten for each seed: on a two-node Ray cluster if it is even, and else on one host.
Four runs go side by side, since much of a fault's time is spent waiting. ``writes`` strikes 302 in the commands of
`support.write_faults`, half of them on PostgreSQL.
"""

import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from support.faults import FaultyRun, Fleet, draw_faults, ray_fleet
from support.postgres import Postgres
from support.write_faults import JOBS, Measuring

FAULTS_PER_RUN = 10
LANES = 4


def survive_runs(on_ray, seeds):
    """Carry out a run for each seed on one fleet. Return the strikes and the seeds that failed."""
    strikes, failed = [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres() as postgres,
        ray_fleet(Path(folder), postgres) if on_ray else nullcontext(Fleet(Path(folder), postgres)) as fleet,
    ):
        for seed in seeds:
            start, project, on_postgres = time.monotonic(), seed // LANES % 2 == 0, on_ray or seed % LANES == 1
            faults = draw_faults(seed, FAULTS_PER_RUN, on_ray, project)
            try:
                strikes += FaultyRun(fleet, seed, project, on_postgres).survive(faults)
                outcome = "whole"
            except Exception:  # One seed's failure, whatever it is, must not hide the other seeds' outcomes.
                traceback.print_exc()
                failed.append(seed)
                outcome = "FAILED"
            kinds = " ".join(fault.kind for fault in faults)
            where = "Ray" if on_ray else "one host"
            print(f"seed {seed}, {where}: {outcome} after {kinds} ({time.monotonic() - start:.0f} s)", flush=True)
    return strikes, failed


def tally(words):
    return ", ".join(f"{number} {word}" for word, number in Counter(words).most_common())


def survive_writes(on_postgres, seeds):
    """Strike each job once for each seed, or for every other seed if it measures. Return the strikes and failures."""
    strikes, failed = [], []
    with tempfile.TemporaryDirectory() as folder, Postgres() if on_postgres else nullcontext() as postgres:
        for kind in JOBS:
            job = kind(Path(folder, kind.__name__), postgres)
            for seed in seeds[:: 2 if isinstance(job, Measuring) else 1]:
                try:
                    strikes.append((job.survive(seed), kind.__name__))
                except Exception:
                    traceback.print_exc()
                    failed.append(seed)
    return strikes, failed


def strike_writes(seeds):
    with ProcessPoolExecutor(2) as pool:
        outcomes = list(pool.map(survive_writes, (False, True), (seeds[::2], seeds[1::2])))
    strikes, failed = ([one for outcome in outcomes for one in outcome[part]] for part in range(2))
    print(f"{len(strikes)} of {len(strikes) + len(failed)} faults at a write lost and doubled nothing")
    print(f"signals: {tally(name for name, _ in strikes)}")
    print(f"commands: {tally(job for _, job in strikes)}")
    return 1 if failed else 0


def strike_runs(seeds):
    start, total = time.monotonic(), FAULTS_PER_RUN * len(seeds)
    lanes = {lane: [seed for seed in seeds if seed % LANES == lane] for lane in range(LANES)}
    with ProcessPoolExecutor(LANES) as pool:
        futures = [pool.submit(survive_runs, lane % 2 == 0, own) for lane, own in lanes.items() if own]
    strikes = [strike for future in futures for strike in future.result()[0]]
    failed = [seed for future in futures for seed in future.result()[1]]
    print(f"{len(strikes)} of {total} faults struck work in progress, in runs that lost and doubled nothing")
    print(f"faults: {tally(strike.kind for strike in strikes)}")
    print(f"work under way: {tally(strike.work for strike in strikes)}")
    print(f"{len(seeds) - len(failed)} runs passed, {len(failed)} failed, in {time.monotonic() - start:.0f} s")
    return 1 if failed else 0


if __name__ == "__main__":
    parts = {"runs": (strike_runs, range(20)), "writes": (strike_writes, range(50))}
    given = [int(word) for word in sys.argv[1:] if word not in parts]
    chosen = [parts[word] for word in sys.argv[1:] if word in parts] or parts.values()
    sys.exit(max([strike(given or seeds) for strike, seeds in chosen]))
