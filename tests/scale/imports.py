"""CPU time and peak memory of importing two large files, and how the time grows with the number of files.

    python tests/scale/imports.py FOLDER [--scale 0.1]

FOLDER holds llama-bench's output, with a file for each server. All should take at most 2.2 times as long as half.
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

COMMAND = [sys.executable, "-c", "from kernelfleet.orchestrator.cli import main; main()"]


def write_google_benchmark(path, size):
    """Write one short entry for each benchmark, which is the most work for a file's size. Return their number."""
    rng, count = random.Random(0), 0
    with path.open("w") as file:
        file.write('{"context": {"date": "2020-01-01T00:00:00Z", "host_name": "h", "executable": "b"}, "benchmarks": [')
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
            time = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=night)
            value = rng.uniform(10, 1000)
            file.write(f"{time.isoformat()},host{row // 100 % 10},op{row % 10},{value:.2f},us,n={row % 100},c{night}\n")
    return rows


def measure(paths, *options):
    """Import files into a new database, and return the number of results, the CPU seconds and the peak MB."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = [*COMMAND, "import", *paths, *options, "--db", f"{folder}/new.db", "--format", "json"]
        process = subprocess.Popen(arguments, stdout=subprocess.PIPE)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return sum(row["added"] for row in json.loads(output)), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the large files' full size")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name, write, size in (("google.json", write_google_benchmark, 46e6), ("rows.csv", write_csv, 300_000)):
            path = Path(folder, name)
            written = write(path, int(size * options.scale))
            added, seconds, mb = measure([path])
            assert added == written
            print(f"{name}, {added:,} results: {seconds:.1f} s, {mb:.0f} MB")
    files, times = sorted(options.folder.glob("*.jsonl")), []
    random.Random(0).shuffle(files)
    for count in (len(files) // 2, len(files)):
        added, seconds, mb = measure(files[:count], "--machine-from", "file")
        times.append(seconds)
        print(f"{count} files, {added:,} results: {seconds:.1f} s, {mb:.0f} MB")
    print(f"twice the files take {times[1] / times[0]:.2f} times as long")
    return 0 if times[1] <= 2.2 * times[0] else 1


if __name__ == "__main__":
    sys.exit(main())
