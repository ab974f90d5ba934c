"""How often does a backfill of 20 identical commits report a change, while the other core is busy in spells?

    python tests/scale/backfill.py TRIES

The program streams through memory, so that a busy neighbour slows it. A spell lasts for up to a third of a backfill.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.projects import commit, program

from kernelfleet.orchestrator import frames
from kernelfleet.orchestrator.cli.progress import QuietProgress
from kernelfleet.orchestrator.services.backfilling import backfill
from kernelfleet.orchestrator.services.measuring import Order

PROGRAM = """#include <stdlib.h>
#include <string.h>
int main(void) {
    char *data = malloc(24 << 20);
    for (int i = 0; i < 20; i++) __asm__ volatile("" : : "r"(memset(data, i, 24 << 20)) : "memory");
}
"""
SPELLS = """
import random, time
data = bytearray(256 << 20)
while True:
    until = time.monotonic() + random.uniform(1, 5)
    while time.monotonic() < until:
        bytes(data)
    time.sleep(random.uniform(1, 5))
"""


class Silent(QuietProgress):
    def say(self, message):
        pass


def main(tries):
    reported = 0
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen([sys.executable, "-c", SPELLS]) as neighbour:
        os.environ["KERNELFLEET_CACHE"] = f"{folder}/cache"
        project = Path(folder, "project")
        toml = 'build = "cc -O1 main.c -o main"\n' + program("stream", "./main")
        for index in range(21):
            commit(project, f"commit {index}", {"kernelfleet.toml": toml, "main.c": PROGRAM})
        try:
            with chdir(project):
                for index in range(tries):
                    backfill(f"../{index}.db", "HEAD~20..HEAD", 1, Order(), Silent(), None)
                    changes, times = frames.regressions(f"../{index}.db"), frames.history(f"../{index}.db").median_ns
                    reported += len(changes) > 0
                    print(
                        f"{len(changes)} changes; the slowest over the fastest: {times.max() / times.min():.2f}",
                        flush=True,
                    )
        finally:
            neighbour.kill()
    print(f"a change was reported in {reported} of {tries}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
