"""The wall time of ``ab`` on 20 small cases, as a share of an older kernelfleet's. The target is 0.5 or less.

Usage: ab_speed.py OLD_KERNELFLEET_COMMAND TRIES [cached|uncached|numpy]...

Both commands run in turn on the same folders, after one untimed run each that fills their caches. Use a quiet host:
noise adds pairs of processes, at random, to either.
"""

import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ab_benchmark import BENCHMARK

CACHED = BENCHMARK.format(ten=-1, five=-2)
NUMPY_VARIANT = """
@scale.variant("numpy")
def _(x, passes, out):
    for _ in range(passes):
        np.multiply(x, 2, out=out)
        out += 1
"""
KINDS = {
    "cached": CACHED,
    "uncached": CACHED.replace("cache=True", ""),
    "numpy": CACHED.partition("@numba.njit")[0].replace("import numba\n", "") + NUMPY_VARIANT,
}
NEW = [sys.executable, "-P", "-c", "from kernelfleet.orchestrator.cli import main; main()"]


def time_ab(command, folder, database):
    """Return the seconds that one ``ab`` took, and how many pairs of processes it used."""
    arguments = ["ab", "base", "head", "bench.py", "--db", database, "--format", "json"]
    start = time.monotonic()
    done = subprocess.run([*command, *arguments], cwd=folder, capture_output=True, text=True)
    seconds = time.monotonic() - start
    if done.returncode not in (0, 1):
        sys.exit(f"{shlex.join(command)} exited with {done.returncode}:\n{done.stderr}")
    return seconds, max(row["head_count"] for row in json.loads(done.stdout))


def compare(kind, old, tries):
    commands = {"old": old, "new": NEW}
    seconds = {"old": [], "new": []}
    with tempfile.TemporaryDirectory() as folder:
        for side in ("base", "head"):
            Path(folder, side).mkdir()
            Path(folder, side, "kernel.py").write_text(KINDS[kind])
            Path(folder, side, "bench.py").write_text("from kernel import scale")
        for name, command in commands.items():
            time_ab(command, folder, f"{name}.db")
        for index in range(tries):
            for name in ("old", "new") if index % 2 else ("new", "old"):
                taken, pairs = time_ab(commands[name], folder, f"{name}.db")
                seconds[name].append(taken)
                print(f"{kind}, {name}: {taken:.1f} s, {pairs} pairs", flush=True)
    before, after = statistics.median(seconds["old"]), statistics.median(seconds["new"])
    print(f"{kind}: the median went from {before:.1f} s to {after:.1f} s, a ratio of {after / before:.2f}")


if __name__ == "__main__":
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(KINDS):
        sys.exit(__doc__)
    for kind in sys.argv[3:] or KINDS:
        compare(kind, shlex.split(sys.argv[1]), int(sys.argv[2]))
