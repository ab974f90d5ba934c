"""With the other core busy, how often does ``ab`` pass identical code, and how often does it catch 5% more work?

    python tests/scale/ab_noisy.py callables|programs TRIES

Identical code is compared TRIES times, and the extra work half as often. The callables are the 20 cases of
``ab_benchmark.py``, and the programs are those of the example CMake project.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from ab_benchmark import BENCHMARK, WORK
from support.projects import checksum_with, cmake_project, commit

from kernelfleet.orchestrator.cli.progress import QuietProgress
from kernelfleet.orchestrator.model.outcome import GateOptions
from kernelfleet.orchestrator.services.ab import ab
from kernelfleet.orchestrator.services.measuring import Order


def callables(project, index):
    """Return base, a head with the same code, one with more work, and a test for the row that has it."""
    work = WORK[index // 2 % len(WORK)]
    base, same, more = (commit(project, "k", {"bench.py": BENCHMARK.format(five=n)}) for n in (-2, -3, work))
    return base, same, more, lambda row: row["params"]["n"] * row["params"]["passes"] == work


def programs(project, index):
    base = cmake_project(project)
    same, more = (commit(project, "k", checksum_with(share, "a build of its own")) for share in (0, 0.05))
    return base, same, more, lambda row: row["benchmark"] == "BM_checksum/4096"


def main(make, tries):
    codes, caught, seconds = Counter(), Counter(), []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["KERNELFLEET_CACHE"] = f"{folder}/cache"
        for index in range(tries):
            base, same, more, has_more_work = make(project := Path(folder, "project"), index)
            with chdir(project):
                arguments = (Order(), QuietProgress(), None, GateOptions())
                start = time.monotonic()
                codes[ab(f"{folder}/results.db", base, same, *arguments).exit_code] += 1
                seconds.append(time.monotonic() - start)
                if index % 2:
                    outcome = ab(f"{folder}/results.db", base, more, *arguments)
                    caught[next(filter(has_more_work, outcome.rows))["verdict"]] += 1
            print(
                f"identical code, by exit code: {dict(codes)}; 5% more: {dict(caught)}; {seconds[-1]:.0f} s", flush=True
            )


spin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\nwhile True: pass"
with subprocess.Popen([sys.executable, "-c", spin]) as busy:
    try:
        main({"callables": callables, "programs": programs}[sys.argv[1]], int(sys.argv[2]))
    finally:
        busy.kill()
