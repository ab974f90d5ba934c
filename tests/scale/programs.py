"""How well ``ab`` and ``bisect`` do on the example CMake and Google Benchmark project, with 10% more work planted.

Usage: programs.py ab TRIES, or programs.py bisect TRIES. Every second try runs beside a busy process.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.projects import checksum_with, cmake_project, commit, git

from kernelfleet.orchestrator.cli.progress import QuietProgress
from kernelfleet.orchestrator.model.outcome import GateOptions
from kernelfleet.orchestrator.services.ab import ab
from kernelfleet.orchestrator.services.bisecting import bisect
from kernelfleet.orchestrator.services.measuring import Order

COMMITS, BROKEN = 64, 5


@contextmanager
def other_core_busy(is_busy):
    spin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\nwhile True: pass"
    busy = subprocess.Popen([sys.executable, "-c", spin]) if is_busy else None
    try:
        yield
    finally:
        if busy:
            busy.kill()
            busy.wait()


def try_ab(project, first, database, _):
    def verdicts(head):
        rows = ab(database, first, head, Order(), QuietProgress(), None, GateOptions()).rows
        return {row["benchmark"]: row["verdict"] for row in rows}

    same = verdicts(commit(project, "a comment", checksum_with(note="the same code, in a build of its own")))
    changed = verdicts(commit(project, "more work", checksum_with(0.1)))
    return {
        "identical code flagged": bool({"slower", "faster"} & set(same.values())),
        "10% caught": changed["BM_checksum/4096"] == "slower",
    }


def try_bisect(project, first, database, rng):
    """No search can tell a culprit from a parent that does not build, so those two always do."""
    planted = rng.randrange(1, COMMITS)
    broken = rng.sample([place for place in range(1, COMMITS - 1) if place not in (planted - 1, planted)], BROKEN)
    commits = [first]
    for place in range(1, COMMITS):
        files = checksum_with(0.1 * (place >= planted), str(place), place in broken)
        commits.append(commit(project, f"change {place}", files))
    rows = bisect(database, first, commits[-1], Order(), QuietProgress(), None, GateOptions()).rows
    named = [row["commit"] for row in rows if row["culprit"]]
    return {"found": named == [commits[planted]], "named a wrong commit": named not in ([], [commits[planted]])}


def main(attempt, tries):
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KERNELFLEET_CACHE"] = f"{folder}/cache"
        project = Path(folder, "project")
        first = cmake_project(project)
        for index in range(tries):
            git(project, "reset", "-q", "--hard", first)
            start = time.monotonic()
            with chdir(project), other_core_busy(index % 2):
                counts.update({"tries": 1} | attempt(project, first, f"{folder}/results.db", random.Random(index)))
            print(json.dumps({name: int(count) for name, count in counts.items()}), end=" ")
            print(f"{time.monotonic() - start:.0f} s", flush=True)


main({"ab": try_ab, "bisect": try_bisect}[sys.argv[1]], int(sys.argv[2]))
