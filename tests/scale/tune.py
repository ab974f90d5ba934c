"""How near `tune` comes to the exhaustive best on a real C GEMM, and how often identical configurations fool it.

Usage: tune.py gemm TRIES, or tune.py identical TRIES.

The exhaustive search is `kernelfleet run` over every configuration, with the same parallel builds. Each try of `tune`
gets a fifth of its wall time, and both start with no build in the cache. Afterwards the fastest of the exhaustive
search and every pick of `tune` are timed side by side for longer, in several processes, and that is the judge.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from support.commands import rows

from kernelfleet.kernels import grid

GEMM = """
#include <string.h>
typedef float lanes __attribute__((vector_size(32), aligned(4)));

/* c = a @ b. A tile of MR rows by NV vectors stays in registers while KC steps are added to it. */
static inline __attribute__((always_inline)) void tile(float *c, const float *a, const float *b, int n, int depth,
                                                       const int rows, const int vectors) {
    lanes sum[MR][NV];
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < vectors; j++) sum[i][j] = *(lanes *)(c + i * n + 8 * j);
    for (int p = 0; p < depth; p++)
        for (int i = 0; i < rows; i++)
            for (int j = 0; j < vectors; j++) sum[i][j] += a[i * n + p] * *(const lanes *)(b + p * n + 8 * j);
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < vectors; j++) *(lanes *)(c + i * n + 8 * j) = sum[i][j];
}

void gemm(const float *a, const float *b, float *c, int n) {
    memset(c, 0, sizeof(float) * n * n);
    for (int k = 0; k < n; k += KC)
        for (int top = 0; top < n; top += MC)
            for (int j = 0; j < n; j += 8 * NV)
                for (int i = top; i < top + MC && i < n; i += MR)
                    tile(c + i * n + j, a + i * n + k, b + k * n + j, n, n - k < KC ? n - k : KC, MR, NV);
}
"""
#: Every tile divides the matrix, and every MR divides every MC.
SIZE = 480
SPACE = grid(MR=[1, 2, 3, 4, 6], NV=[1, 2, 3, 4], KC=[16, 48, 120, 480], MC=[12, 48, 120, 480])
BENCHMARK = """
import numpy as np
from kernelfleet.kernels import Case, benchmark, compiled, grid

@benchmark(grid({cases}), reference=lambda a, b: a.astype(float) @ b)
def gemm(rng, n, part=0):
    a, b = rng.standard_normal((2, n, n), "float32")
    return Case(a, b, out=np.empty_like(a), flops=2 * n**3)

def add(name, **options):
    gemm.variant(name, prepare=lambda a, b, c: (a, b, c, len(a)), **options)(
        compiled("gemm.c", "void gemm(const float *a, const float *b, float *c, int n)", flags="-O3 -march=native")
    )
"""


def run(folder, *arguments, text):
    """Run a command with no build in the cache, and return its rows and its wall time."""
    Path(folder, "bench.py").write_text(text)
    cache = Path(folder, "cache")
    shutil.rmtree(cache / "builds", ignore_errors=True)
    start = time.monotonic()
    found = rows(*arguments, "bench.py", cwd=folder, KERNELFLEET_CACHE=str(cache))
    return found, time.monotonic() - start


def side_by_side(folder, indices, *options):
    """Time some configurations in the same rounds. Return each one's time over the fastest, and the wall time."""
    lines = [f"add('{index}', tune=[{SPACE[index]}])" for index in indices]
    found, seconds = run(folder, "run", *options, text=BENCHMARK.format(cases=f"n={SIZE}") + "\n".join(lines))
    base = min(found, key=lambda row: row["median_ns"])
    return {int(row["variant"]): row["median_ns"] / base["median_ns"] for row in found}, seconds


def gemm(folder, tries):
    side_by_side(folder, [0])  # Compiles what every run shares.
    times, exhaustive = side_by_side(folder, range(len(SPACE)))
    print(f"exhaustive: {len(SPACE)} configurations in {exhaustive:.0f} s; the default takes {times[0]:.2f}× the best")
    text, picks = BENCHMARK.format(cases=f"n={SIZE}") + f"add('tiled', tune={SPACE})", []
    for _ in range(tries):
        # The command's own start and end take about two seconds beyond --time.
        [row], seconds = run(folder, "tune", "--time", exhaustive / 5 - 2, text=text)
        picks.append((SPACE.index(row["config"]), row["tried"], seconds))
    finalists = {*sorted(times, key=times.get)[:8], *(index for index, _, _ in picks)}
    judged = [side_by_side(folder, finalists, "--budget", 0.15)[0] for _ in range(11)]
    ratios = {index: statistics.median(one[index] for one in judged) for index in finalists}
    best, hits = min(ratios.values()), 0
    for index, tried, seconds in picks:
        hits += ratios[index] / best <= 1.02 and seconds <= exhaustive / 5
        print(f"{SPACE[index]}: {ratios[index] / best:.3f} of the best, {tried} tried, time {seconds / exhaustive:.3f}")
    print(f"within 2% in a fifth of the time: {hits} of {tries} (target: 9 of 10)")
    print(f"{sum(ratio <= 1.02 for ratio in times.values())} configurations were within 2% in the exhaustive search")


def identical(folder, tries):
    space = [{"MR": 4, "NV": 2, "KC": 120, "MC": 48, "UNUSED": index} for index in range(50)]
    Path(folder, "bench.py").write_text(BENCHMARK.format(cases="n=240") + f"add('tiled', tune={space})")
    gains = [rows("tune", "bench.py", cwd=folder)[0]["speedup"] for _ in range(tries)]
    print(f"a gain was reported in {sum(gain != 1 for gain in gains)} of {tries} tries (target: at most 1 of 20)")


if __name__ == "__main__":
    os.environ.pop("KERNELFLEET_DB", None)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "gemm.c").write_text(GEMM)
        {"gemm": gemm, "identical": identical}[sys.argv[1]](scratch, int(sys.argv[2]))
