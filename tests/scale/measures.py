"""How often does ``ab`` catch 15% more memory and five times the error, and how often does it fail identical code?

    python tests/scale/measures.py CATCHING_TRIES IDENTICAL_TRIES

Each try compares a C variant, a numpy variant, a timed command, and a program that reports its own error.
"""

import os
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.projects import PYTHON, commit, program

from kernelfleet.orchestrator.cli.progress import QuietProgress
from kernelfleet.orchestrator.model.outcome import GateOptions
from kernelfleet.orchestrator.services.ab import ab
from kernelfleet.orchestrator.services.measuring import Order
from kernelfleet.workers.model.plan import Settings

BENCHMARK = """
import numpy as np
from kernelfleet.kernels import Case, benchmark, compiled, grid

@benchmark(grid(n=4096), reference=lambda x: 2 * x.astype("f8"), tolerance=1e-4)
def twice(rng, n):
    x = rng.random(n, "float32")
    return Case(x, out=np.empty_like(x))

twice.variant("c", prepare=lambda x, o: (o, x, len(x)))(compiled("k.c", "void twice(float *o, const float *x, int n)"))

@twice.variant("numpy")
def with_numpy(x, out):
    np.multiply(x, np.full({size} // 4, 2 + 2 * {error}, "float32")[-1], out=out)
"""
KERNEL = """#include <stdlib.h>
#include <string.h>
static char *volatile pool;
void twice(float *o, const float *x, int n) {{
    if (!pool) {{ pool = malloc({size}); memset(pool, 1, {size}); }}
    for (int i = 0; i < n; i++) o[i] = x[i] * (2.f + 2 * {error}f);
}}
"""
COMMAND = """#include <stdlib.h>
#include <string.h>
int main(void) {{ __asm__ volatile("" : : "r"(memset(malloc({size}), 1, {size})) : "memory"); }}
"""
REPORT = """import json, random
print(json.dumps({{"model": {{"error": {{"value": {error} * random.uniform(0.9, 1.1)}}}}}}))
"""
TOML = 'build = "cc -O1 main.c -o main"\nbenchmarks = ["bench.py"]\n'
TOML += program("command", "./main") + program("report", f"{PYTHON} -S report.py", "bencher")


def files(size, error):
    texts = {"bench.py": BENCHMARK, "k.c": KERNEL, "main.c": COMMAND, "report.py": REPORT}
    return {name: text.format(size=int(size), error=error) for name, text in texts.items()}


def troubles(base, head):
    """The other measures that got worse, or left the gate incomplete. Time's threshold is out of reach."""
    order = Order(settings=Settings(budget=0.01))
    outcome = ab("../ab.db", base, head, order, QuietProgress(), None, GateOptions(10.0))
    worse = [f"{row['measure']} of {row['id']}" for row in outcome.rows if row["verdict"] == "worse"]
    return worse + outcome.incomplete_because


def main(catching, identical):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KERNELFLEET_CACHE"] = f"{folder}/cache"
        project = Path(folder, "project")
        base = commit(project, "base", {"kernelfleet.toml": TOML} | files(16 << 20, 2e-6))
        same = commit(project, "same", {"README": "a build of its own"})
        more = commit(
            project, "more", files(1.15 * (16 << 20) + (200 << 10), 1e-5)
        )  # A process has about 1 MiB besides.
        with chdir(project):
            caught = Counter(name for _ in range(catching) for name in troubles(base, more))
            for name, times in sorted(caught.items()):
                print(f"{name}: {times} of {catching}", flush=True)
            alarms = [found for _ in range(identical) if (found := troubles(base, same))]
            print(f"identical code failed in {len(alarms)} of {identical}: {alarms}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
