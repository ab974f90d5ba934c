"""What orchestration adds to a two-minute run on a cluster that is up.

PYTHONPATH=tests python tests/scale/overhead.py
"""

import subprocess
import sys
import tempfile
import time

from support.cluster import Cluster
from support.commands import finish, start
from support.postgres import Postgres

SELECTION = ["linear", "matmul", "q4k", "-k", "t=1,", "-k", "t=8,", "-k", "q4k", "-k", "m=128,", "-k", "m=256,"]


def seconds(process):
    begin = time.monotonic()
    done = finish(process, 900)
    assert done.returncode == 0, done.stderr
    return time.monotonic() - begin


def alone(*more):
    command = [sys.executable, "-m", "kernelfleet.workers", *SELECTION, *more]
    return seconds(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True))


if __name__ == "__main__":
    alone("--budget", "0.001", "-k", "m=128,")  # Compiles, for both sides.
    budget = ("--budget", "0.5")
    without = alone(*budget)
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Cluster() as cluster:
        cluster.add("node")
        variables = cluster.variables | {"KERNELFLEET_DB": postgres.new_database()}
        with_ray = seconds(start("run", *SELECTION, *budget, "--address", cluster.address, cwd=folder, **variables))
    print(f"no Ray {without:.1f} s; Ray and PostgreSQL {with_ray:.1f} s; {with_ray / without - 1:+.1%} (target 5%)")
