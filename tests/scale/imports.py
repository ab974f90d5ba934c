"""CPU time and peak memory of importing two large files, against an earlier checkout.

    python tests/scale/imports.py OLD/.venv/bin/kernelfleet [--scale 0.1]

The targets are a third of commit 51d9f66's time for both files, and a quarter of its memory for the JSON.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

NEW = [sys.executable, "-c", "from kernelfleet.orchestrator.cli import main; main()"]


def write_google_benchmark(path, size):
    """Write one short entry for each benchmark, which is the most work for a file's size. Return their number."""
    rng, count = random.Random(0), 0
    with path.open("w") as file:
        file.write('{"context": {"date": "2030-01-01T00:00:00Z", "host_name": "h", "executable": "b"}, "benchmarks": [')
        while file.tell() < size:
            time = round(rng.uniform(10, 1000), 2)
            entry = {"name": f"BM_case/{count}", "run_type": "iteration", "iterations": 1000, "real_time": time}
            file.write(("," if count else "") + json.dumps(entry | {"cpu_time": time, "time_unit": "ns"}) + "\n")
            count += 1
        file.write("]}\n")
    return count


def write_csv(path, rows):
    """Write nights of 100 benchmarks on 10 machines. Return the number of rows."""
    rng = random.Random(0)
    with path.open("w") as file:
        file.write("time,machine,benchmark,value,unit,params,commit\n")
        for row in range(rows):
            night = row // 1000
            time = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=night)
            value = rng.uniform(10, 1000)
            file.write(f"{time.isoformat()},host{row // 100 % 10},op{row % 10},{value:.2f},us,n={row % 100},c{night}\n")
    return rows


def measure(command, path, database, expected):
    """Import a file into a new database, and return the CPU seconds and the peak MB."""
    arguments = [*command, "import", path, "--db", database, "--format", "json"]
    process = subprocess.Popen(arguments, stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    assert json.loads(output)[0]["added"] == expected
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="the earlier checkout's kernelfleet command")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the full size")
    options = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as folder:
        for name, write, size, memory_share in (
            ("google.json", write_google_benchmark, 46e6, 1 / 4),
            ("rows.csv", write_csv, 300_000, 1),
        ):
            path = Path(folder, name)
            count = write(path, int(size * options.scale))
            old_seconds, old_mb = measure([options.old], path, f"{path}.old.db", count)
            seconds, mb = measure(NEW, path, f"{path}.new.db", count)
            print(
                f"{name}, {count:,} results: {old_seconds:.1f} s to {seconds:.1f} s ({seconds / old_seconds:.2f}), "
                f"{old_mb:.0f} MB to {mb:.0f} MB ({mb / old_mb:.2f})"
            )
            met = met and seconds <= old_seconds / 3 and mb <= old_mb * memory_share
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
