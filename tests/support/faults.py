"""Strike a real run again and again, resume it, and check that every result is stored exactly once.

The work in ``samples/faults`` passes numbered checkpoints. A fault is struck only once a host's work waits at one, in
the middle of a build, a program or a case. So no fault can come too late to test anything.
"""

import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import time
import uuid
from collections import Counter
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import psutil
import psycopg

from support.cluster import Cluster
from support.commands import KERNELFLEET, SAMPLES, heed_ctrl_c, is_alive, running, wait_for

WORK = SAMPLES / "faults"
STEPS = 12
#: With how often each is drawn. ``process`` kills the measuring process or the program. A freeze takes 30 s to notice.
ON_ONE_HOST = {"process": 3, "database": 2, "driver": 3, "interrupt": 2}
ON_RAY = {"process": 5, "database": 4, "driver": 3, "interrupt": 2, "actor": 4, "raylet": 4, "freeze": 1}
_LOSE_A_HOST = ("actor", "raylet", "freeze")
_NEVER = 999
_STORED = """
    SELECT m.name, c.benchmark, CAST(c.params AS TEXT), r.status, r.reason, r.measured_at, r.median_ns
    FROM results r JOIN machines m ON m.id = r.machine_id JOIN cases c ON c.id = r.case_id WHERE r.run_id = 1
"""


class Fault(NamedTuple):
    kind: str
    #: The checkpoint at which it strikes. A project's build is step 0.
    step: int


class Strike(NamedTuple):
    kind: str
    #: What was under way: ``build``, ``program``, or a case's ``setup`` or ``timing``.
    work: str


class Stored(NamedTuple):
    host: str
    #: A step's number, or a program's name.
    item: int | str
    status: str
    reason: str | None
    measurement: tuple


def draw_faults(seed, count, on_ray, project):
    """Return faults at rising steps. In a project, the first two strike its build."""
    rng, weights = random.Random(seed), ON_RAY if on_ray else ON_ONE_HOST
    in_build = min(2, count) if project else 0
    steps = [0] * in_build + sorted(rng.sample(range(1, STEPS + 1), count - in_build))
    faults = []
    for step in steps:
        kinds = [kind for kind in weights if step or kind != "process"]  # A build that is killed has simply failed.
        faults.append(Fault(rng.choices(kinds, [weights[kind] for kind in kinds])[0], step))
    return faults


class Fleet:
    """Two Ray nodes, or else this host alone. Each has its own lock and cache, as separate hosts would."""

    def __init__(self, folder, postgres, cluster=None):
        self.folder, self.postgres, self.cluster = folder, postgres, cluster
        self.hosts = ("north", "south") if cluster else ("alone",)
        for host in self.hosts:
            (folder / host).mkdir(parents=True)
            if cluster:
                self.add_node(host)

    def variables_of(self, host):
        home = self.folder / host
        return {
            "KERNELFLEET_MACHINE": host,
            "KERNELFLEET_LOCK": str(home / "lock"),
            "KERNELFLEET_CACHE": str(home / "cache"),
            "FAULT_FOLDER": str(home),
            "FAULT_CHECKPOINT": str(WORK / "checkpoint.sh"),
        }

    def add_node(self, host):
        self.cluster.add(host, **self.variables_of(host))

    def stop_at(self, step):
        for host in self.hosts:
            (self.folder / host / "next").write_text(f"{step}\n")
            (self.folder / host / "next").replace(self.folder / host / "stop")

    def waiting_at(self, host, step):
        """Return what waits at a host's checkpoint and its process, or None."""
        for mark in (self.folder / host).glob(f"waiting-{step}-*"):
            work, pid = mark.name.split("-")[2:]
            with suppress(psutil.NoSuchProcess):
                if is_alive(process := psutil.Process(int(pid))):
                    return work, process
        return None

    def starts(self, host):
        """Count how often each step has passed its checkpoint."""
        return Counter(map(int, (self.folder / host / "log").read_text().split()))

    def forget_earlier_runs(self):
        for host in self.hosts:
            (self.folder / host / "log").write_text("")
            for mark in (self.folder / host).glob("waiting-*"):
                mark.unlink()


@contextmanager
def ray_fleet(folder, postgres):
    # Ray's defaults take 13 s to notice a dead raylet. The first check keeps its delay, for a node that starts slowly.
    with Cluster(RAY_health_check_period_ms="400") as cluster:
        yield Fleet(folder, postgres, cluster)


class FaultyRun:
    """One run of the project or of the callables, from its start through every resume."""

    def __init__(self, fleet, seed, project, on_postgres=True):
        self._fleet, self._project, self._rng = fleet, project, random.Random(seed)
        self._folder = fleet.folder / f"run-{seed}"
        shutil.copytree(WORK, self._folder / "work", ignore=shutil.ignore_patterns("__pycache__"))
        (self._folder / "work/unique").write_text(uuid.uuid4().hex)  # So that no host has built it yet.
        self._on_postgres = on_postgres
        self._db = fleet.postgres.new_database() if on_postgres else str(self._folder / "results.db")
        self._driver, self._log, self._working = None, self._folder / "driver.log", []
        #: Each result as it was first seen stored, and how often its step had started by then.
        self._seen = {}
        self._killed_programs = set()

    def survive(self, faults):
        """Strike each fault, finish the run, and check what it stored. Return what the faults struck."""
        self._fleet.forget_earlier_runs()
        self._fleet.stop_at(faults[0].step)
        self._start("kernelfleet.toml" if self._project else "callables.py", "--budget", "0.01", "--timeout", "300")
        try:
            next_steps = [*(fault.step for fault in faults[1:]), _NEVER]
            strikes = [self._strike(fault, next_step) for fault, next_step in zip(faults, next_steps, strict=True)]
            if len(self._working) < len(self._fleet.hosts):
                self._expect_exit(3)
                self._resume()
            self._expect_exit(1 if self._killed_programs else 0)
            self._check_whole()
        except AssertionError as error:
            error.add_note(f"the faults were {faults}, and the driver said:\n{self._log.read_text()[-3000:]}")
            raise
        finally:
            self._driver.kill()
            self._driver.wait()
        return strikes

    def _start(self, *arguments):
        cluster = self._fleet.cluster
        variables = cluster.variables if cluster else self._fleet.variables_of(self._fleet.hosts[0])
        with self._log.open("w") as log:
            self._driver = subprocess.Popen(
                [*KERNELFLEET, "run", *arguments, *(["--address", cluster.address] if cluster else [])],
                cwd=self._folder / "work",
                env=os.environ | variables | {"KERNELFLEET_DB": self._db},
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=heed_ctrl_c,
            )
        self._working = list(self._fleet.hosts)

    def _resume(self):
        self._start("--resume", "1")

    def _expect_exit(self, code):
        wait_for(lambda: self._driver.poll() is not None, 200)
        assert self._driver.returncode == code

    def _strike(self, fault, next_step):
        host = self._rng.choice(self._working)

        def waiting():
            assert self._driver.poll() is None, f"the run ended before {host} reached step {fault.step}"
            return self._fleet.waiting_at(host, fault.step)

        work, process = wait_for(waiting, 200)
        self._check_nothing_changed()
        assert (host, fault.step) not in self._seen, "the step is under way, and yet its result is stored"
        assert is_alive(process), "the work ended before the fault"
        family = [process, *process.children(recursive=True)]
        if fault.kind == "database":
            self._take_database_away(next_step)
        elif fault.kind == "process":
            process.kill()
            if work == "program":
                self._killed_programs.add((host, fault.step))
        elif fault.kind in _LOSE_A_HOST:
            self._lose(host, fault.kind, process)
        else:
            self._end_driver(fault)
        if fault.kind != "database":
            wait_for(lambda: not any(map(is_alive, family)), 40)  # The work was cut short, and left no orphan.
        self._fleet.stop_at(next_step)
        if not self._working:
            if fault.kind in _LOSE_A_HOST:
                self._expect_exit(3)
            self._resume()
        return Strike(fault.kind, work)

    def _end_driver(self, fault):
        others = [self._fleet.waiting_at(host, fault.step) for host in self._working]
        self._driver.send_signal(signal.SIGKILL if fault.kind == "driver" else signal.SIGINT)
        self._expect_exit(-signal.SIGKILL if fault.kind == "driver" else 130)
        wait_for(lambda: not any(is_alive(waiting[1]) for waiting in others if waiting))
        if self._fleet.cluster:
            raylets = [self._fleet.cluster.raylets[host] for host in self._fleet.hosts]
            wait_for(lambda: not any(running("NodeWorker", raylet.children(recursive=True)) for raylet in raylets))
        self._working = []

    def _take_database_away(self, next_step):
        """Let the work go on while the database is away, so that there are results to keep."""
        if self._on_postgres:
            self._fleet.postgres.crash()
            self._fleet.stop_at(next_step)
            time.sleep(1.5)
            self._fleet.postgres.start()
        else:
            with closing(sqlite3.connect(self._db, timeout=60, isolation_level=None)) as connection:
                connection.execute("BEGIN EXCLUSIVE")
                self._fleet.stop_at(next_step)
                time.sleep(1.5)

    def _lose(self, host, kind, process):
        actor = next(parent for parent in process.parents() if "NodeWorker" in " ".join(parent.cmdline()))
        if kind == "freeze":
            actor.suspend()
        elif kind == "actor":
            actor.kill()
        else:
            self._fleet.cluster.raylets[host].kill()
        wait_for(lambda: any(line.startswith(host) and "results lost" in line for line in self._log.open()))
        if kind == "freeze":
            with suppress(psutil.NoSuchProcess):
                actor.kill()
        if kind == "raylet":
            self._fleet.add_node(host)
        self._working.remove(host)

    def _stored(self):
        with closing(psycopg.connect(self._db) if self._on_postgres else sqlite3.connect(self._db)) as connection:
            rows = connection.execute(_STORED).fetchall()
        return [
            Stored(host, _item(benchmark, json.loads(params)), status, reason, tuple(measurement))
            for host, benchmark, params, status, reason, *measurement in rows
        ]

    def _check_nothing_changed(self):
        """Check that no result that was seen stored has since vanished, changed or been measured again."""
        stored = {(one.host, one.item): one for one in self._stored() if one.status != "lost"}
        starts = {host: self._fleet.starts(host) for host in self._fleet.hosts}
        now = {(host, item): (one, starts[host][item]) for (host, item), one in stored.items()}
        assert {key: now.get(key) for key in self._seen} == self._seen
        self._seen = now

    def _check_whole(self):
        self._check_nothing_changed()
        stored = self._stored()
        items = [*range(1, STEPS + 1), *(("micro", "whole") if self._project else ())]
        planned = Counter((host, item) for host in self._fleet.hosts for item in items)
        assert Counter((one.host, one.item) for one in stored) == planned
        failed = [one for one in stored if one.status != "ok"]
        assert {(one.host, one.item) for one in failed} <= self._killed_programs, failed
        assert all(one.status == "crashed" and "SIGKILL" in one.reason for one in failed), failed


def _item(benchmark, params):
    if benchmark.startswith("step/"):
        return int(benchmark.removeprefix("step/"))
    return params.get("n", benchmark)
