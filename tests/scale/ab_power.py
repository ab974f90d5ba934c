"""How often ``ab`` flags identical code, and how often it catches 10% and 5% more work, in a table of 20 cases.

Usage: ab_power.py TRIES. Every second try runs beside a busy process. It drives the real worker, without Ray.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from ab_benchmark import BENCHMARK, WORK

from kernelfleet.orchestrator.analysis.ab import verdicts
from kernelfleet.workers.host.worker import Worker
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.planning.ab_plan import ab_plan
from kernelfleet.workers.planning.ab_sides import sides_of
from kernelfleet.workers.stats.paired import PairedTest


def attempt(ten, five):
    with tempfile.TemporaryDirectory() as folder:
        for side, extra in (("base", {"ten": -1, "five": -2}), ("head", {"ten": ten, "five": five})):
            Path(folder, side).mkdir()
            Path(folder, side, "kernel.py").write_text(BENCHMARK.format(**extra))
            Path(folder, side, "bench.py").write_text("from kernel import scale")
        sides = sides_of([f"{folder}/base", f"{folder}/head"], Path(folder))
        plan = ab_plan(sides, ["bench.py"], [], Settings(), fleet=False)
        results = [event for event in Worker(plan).run() if isinstance(event, Result)]
    return {row["params"]["n"] * row["params"]["passes"]: row for row in verdicts(results, PairedTest())}


def main(tries):
    counts = Counter()
    for index in range(tries):
        spin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\nwhile True: pass"
        busy = subprocess.Popen([sys.executable, "-c", spin]) if index % 2 else None
        try:
            start = time.monotonic()
            same = attempt(-1, -2)
            middle, ten, five = time.monotonic(), WORK[index // 2 % 20], WORK[(index // 2 + 7) % 20]
            changed = attempt(ten, five)
        finally:
            if busy:
                busy.kill()
                busy.wait()
        counts["tries"] += 1
        counts["identical code flagged"] += any(row["verdict"] in ("slower", "faster") for row in same.values())
        counts["10% caught"] += changed[ten]["verdict"] == "slower"
        counts["5% caught"] += changed[five]["verdict"] == "slower"
        counts["identical rows called same"] += sum(row["verdict"] == "same" for row in same.values())
        seen = [(work, round(changed[work]["ratio"], 3), changed[work]["head_count"]) for work in (ten, five)]
        print(json.dumps(counts), seen, f"{middle - start:.0f} s, {time.monotonic() - middle:.0f} s", flush=True)


main(int(sys.argv[1]))
