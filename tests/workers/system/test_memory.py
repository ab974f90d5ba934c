import subprocess
import sys

import pytest

#: Two processes hold 60 MiB each until the watcher has seen that. Its fourth look is slow, as on a busy host.
WATCHING = """
import itertools, subprocess, sys, time
from kernelfleet.workers.system import memory

looks, descendants = itertools.count(), memory._descendants

def held_up(process):
    if process == memory.os.getpid():
        end = time.thread_time() + (0.02 if next(looks) == 3 else 0)
        while time.thread_time() < end:
            pass
    return descendants(process)

memory._descendants = held_up
holding = [sys.executable, "-S", "-c", "held = b'x' * (60 << 20); input()"]
children = [subprocess.Popen(holding, stdin=subprocess.PIPE) for _ in range(2)]
sleep, pauses = time.sleep, []
memory.time.sleep = lambda seconds: (pauses.append(seconds), sleep(seconds))
watcher = memory.TreeWatcher([])
while watcher.peak_bytes < 120 << 20 or len(pauses) < 5:
    sleep(0.01)
print(watcher.peak_bytes >> 20, pauses[4])
for child in children:
    child.communicate(b"\\n")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's /proc")
def test_one_slow_look_at_a_tree_does_not_put_off_the_next():
    done = subprocess.run([sys.executable, "-c", WATCHING], capture_output=True, text=True, check=True, timeout=60)
    mib, pause = map(float, done.stdout.split())
    assert mib == pytest.approx(130, rel=0.1)
    assert pause < 1
