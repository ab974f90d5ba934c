"""Kill one part of a real fleet in mid-run, resume, and check that every planned result is stored exactly once."""

import os
import random
import signal
import time
from contextlib import contextmanager

import psutil
import psycopg

from support.cluster import Cluster
from support.commands import SAMPLES, finish, kernelfleet, start, wait_for

KINDS = ("child", "actor", "raylet", "driver", "database")
HOSTS = ("north", "south")
PLANNED = sorted((host, n) for host in HOSTS for n in range(1, 7))
_STORED = """
    SELECT m.name, (c.params ->> 'n')::int, r.status, r.measured_at, r.median_ns
    FROM results r JOIN machines m ON m.id = r.machine_id JOIN cases c ON c.id = r.case_id WHERE r.run_id = 1
"""


def stored(url):
    try:
        with psycopg.connect(url) as connection:
            return connection.execute(_STORED).fetchall()
    except psycopg.errors.UndefinedTable:
        return []


class Fleet:
    def __init__(self, cluster, postgres, folder):
        self.cluster, self._postgres, self._folder = cluster, postgres, folder
        self._gate = folder / "gate"  # Keeps a run from ending before it is hit.
        for host in HOSTS:
            self._add(host)

    def _add(self, host):
        # A lock each: these stand for separate hosts.
        self.cluster.add(host, STEP_SECONDS="0.3", STEP_GATE=str(self._gate), KERNELFLEET_LOCK=str(self._folder / host))

    def survive(self, kind, seed):
        """Returns the exit code of the run that was hit."""
        rng, url = random.Random(seed), self._postgres.new_database()
        common = ("--address", self.cluster.address)
        variables = self.cluster.variables | {"KERNELFLEET_DB": url}
        self._gate.touch()
        driver = start("run", SAMPLES / "steps.py", "--budget", 0.05, "--on", "*th", *common, **variables)
        host, count = rng.choice(HOSTS), rng.randint(1, 4)
        wait_for(lambda: sum(row[0] == host for row in stored(url)) >= count)
        before = stored(url)
        time.sleep(rng.uniform(0, 0.4))
        self._strike(kind, host, driver)
        self._gate.unlink()
        hit = finish(driver)
        # A worker can outlive its raylet for a moment, and finish.
        assert hit.returncode in {"child": (0,), "raylet": (0, 3), "database": (0,), "driver": (-9,)}.get(kind, (3,)), (
            hit.stderr
        )
        if kind != "driver":
            assert sorted(row[:2] for row in stored(url)) == PLANNED
        if kind == "raylet":
            self._add(host)
        resumed = kernelfleet("run", "--resume", 1, *common, **variables)
        after = stored(url)
        assert sorted(row[:2] for row in after) == PLANNED, resumed.stderr
        assert set(before) <= set(after)
        assert ({row[2] for row in after}, resumed.returncode) == ({"ok"}, 0), resumed.stderr
        return hit.returncode

    def _strike(self, kind, host, driver):
        if kind == "driver":
            os.kill(driver.pid, signal.SIGKILL)
        elif kind == "database":
            self._postgres.crash()
            time.sleep(3)
            self._postgres.start()
        elif kind == "raylet":
            workers = self.cluster.processes(host, "NodeWorker")
            self.cluster.raylets[host].kill()
            psutil.wait_procs(workers, timeout=5)
        else:
            words = "kernelfleet.workers.host.child" if kind == "child" else "NodeWorker"
            found = wait_for(lambda: self.cluster.processes(host, words))
            (victim,) = [one for one in found if not set(one.children()) & set(found)]  # Not the child's keeper.
            victim.suspend() if kind == "freeze" else victim.kill()


@contextmanager
def fleet(postgres, folder):
    with Cluster() as cluster:
        yield Fleet(cluster, postgres, folder)
