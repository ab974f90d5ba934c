"""Compiled variants against numba, Google Benchmark and a known slowdown. It needs cc, c++ and libbenchmark-dev.

python tests/scale/compiled_agreement.py
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.cluster import Cluster
from support.commands import kernelfleet, rows
from support.native import repeating, write

TRIES = 5
#: Each addition waits for the last, so any compiler's code takes the same time.
SOURCE = """
float total(const float *x, int n) {
    float sum = 0;
    for (int i = 0; i < n; i++) sum += x[i];
    return sum;
}

void nothing(const float *x) {}
"""
BENCHMARK = """
import numba
import numpy as np

from kernelfleet.kernels import Case, benchmark, compiled


@benchmark(reference=lambda x: x.sum(dtype="float64"))
def total(rng):
    return Case(rng.random(4096, "float32"))


total.variant("c", prepare=lambda x: (x, len(x)))(compiled("loop.c", "float total(const float *x, int n)"))


@total.variant("numba")
@numba.njit
def _(x):
    sum = np.float32(0)
    for i in range(len(x)):
        sum += x[i]
    return sum


@benchmark(reference=None)
def empty(rng):
    return Case(np.ones(8, "float32"))


empty.variant("c")(compiled("loop.c", "void nothing(const float *x)"))
"""
GOOGLE_BENCHMARK = """
#include <benchmark/benchmark.h>
#include <vector>

extern "C" float total(const float *x, int n);

static void Total(benchmark::State &state) {
    std::vector<float> x(4096, 0.5f);
    for (auto _ : state) benchmark::DoNotOptimize(total(x.data(), x.size()));
}
BENCHMARK(Total);
BENCHMARK_MAIN();
"""


def report(title, figure, target, is_met):
    print(f"{title:58} {figure:>14}  target {target:<14} {'met' if is_met else 'MISSED'}")
    return is_met


def agreement(folder):
    write(folder, {"loop.c": SOURCE, "bench.py": BENCHMARK, "google.cpp": GOOGLE_BENCHMARK})
    subprocess.run(["cc", "-O2", "-c", "loop.c"], cwd=folder, check=True)
    subprocess.run(["c++", "-O2", "google.cpp", "loop.o", "-lbenchmark", "-o", "google"], cwd=folder, check=True)
    over_numba, over_google, empty = [], [], []
    for _ in range(TRIES):
        times = {row["id"]: row["median_ns"] for row in rows("run", "bench.py", cwd=folder)}
        output = subprocess.run([folder / "google", "--benchmark_format=json"], capture_output=True, check=True).stdout
        over_google.append(times["total/c"] / json.loads(output)["benchmarks"][0]["cpu_time"])
        over_numba.append(times["total/c"] / times["total/numba"])
        empty.append(times["empty/c"])
    for title, ratios in (("numba's", over_numba), ("Google Benchmark's cpu_time", over_google)):
        ratio = statistics.median(ratios)
        yield report(f"the C loop's time over {title}", f"{ratio:.3f}", "0.95 to 1.05", abs(ratio - 1) <= 0.05)
    floor = statistics.median(empty)
    yield report("an empty C function", f"{floor:.2f} ns", "3 ns or less", floor <= 3)


def header_edit(folder):
    repeating(folder / "old", 10)
    repeating(folder / "new", 11)
    with Cluster() as cluster:
        for name in ("a", "b"):
            cluster.add(name, KERNELFLEET_CACHE=str(folder / name))
        where = ("--address", cluster.address, "--format", "json")
        done = kernelfleet("ab", "old", "new", "bench/op.py", *where, cwd=folder, **cluster.variables)
    found = json.loads(done.stdout or sys.exit(done.stderr))
    is_caught = done.returncode == 1 and [row["verdict"] for row in found] == ["slower", "slower"]
    ratios = ", ".join(f"{row['ratio']:.3f}" for row in found)
    return report("ab on two nodes, with 10% more work from a header", ratios, "both slower", is_caught)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KERNELFLEET_DB"] = str(Path(scratch, "results.db"))
        sys.exit(0 if all([*agreement(Path(scratch)), header_edit(Path(scratch))]) else 1)
