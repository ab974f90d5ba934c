"""Whether ``run`` and ``ab`` succeed on two cores beside eight busy loops, and start no Ray process."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from support.commands import ROOT, marked, start

CASE = ("saxpy.py", "-k", "n=1000]")


def watch(folder, *arguments):
    """Run a command, and print how it ended and whether any process of its was Ray's."""
    began, ray = time.monotonic(), set()
    process = start(*arguments, cwd=folder, CROWDED=folder)
    while process.poll() is None:
        for one in marked("CROWDED", folder):
            with suppress(psutil.Error):
                ray |= {word for word in one.cmdline() if "/ray/" in word or word.startswith("ray::")}
        time.sleep(0.5)
    last_line = process.communicate()[0].splitlines()[-1]
    seconds = time.monotonic() - began
    print(f"{arguments[0]}: exit code {process.returncode} in {seconds:.0f} s, {len(ray)} Ray processes; {last_line}")


if __name__ == "__main__":
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    # Linux may share the CPUs among sessions first, and loops in one session would then count as one.
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"], start_new_session=True) for _ in range(8)]
    try:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "saxpy.py").write_text((ROOT / "examples/saxpy.py").read_text())
            watch(scratch, "run", *CASE)
            watch(scratch, "ab", ".", ".", *CASE)
    finally:
        for loop in loops:
            loop.kill()
