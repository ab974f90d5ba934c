"""Kill or interrupt a command after one of its writes to the database, repeat it, and check what is stored."""

import random
import shutil
import signal
import sqlite3
from collections import Counter
from contextlib import closing

import psycopg

from support import tool_output
from support.commands import ROOT, SAMPLES, kernelfleet
from support.histories import load, nightly
from support.old_databases import copy_to_postgresql
from support.projects import QUICKLY, commit, program, project

_RESULTS = """
    SELECT u.git_commit AS git, u.kind, m.name AS machine, c.key AS its_case, r.* FROM results r
    JOIN runs u ON u.id = r.run_id JOIN machines m ON m.id = r.machine_id JOIN cases c ON c.id = r.case_id
"""
_NEWEST = f"{_RESULTS} JOIN series s ON s.result_id = r.id"


def read(db, query=_RESULTS):
    """Return each result without its ids, which a transaction that was rolled back may have used up."""
    with closing(psycopg.connect(db) if "://" in db else sqlite3.connect(db)) as connection:
        try:
            cursor = connection.execute(query)
        except (psycopg.errors.UndefinedTable, sqlite3.OperationalError):
            return []
        names = [column[0] for column in cursor.description]
        return [{n: v for n, v in zip(names, row, strict=True) if not n.endswith("id")} for row in cursor.fetchall()]


def tally(results, names=None):
    return Counter(repr([result[name] for name in names or result]) for result in results)


class Job:
    """A command whose result is the same every time. It is one transaction, unless a subclass says otherwise."""

    arguments = ()

    def __init__(self, folder, postgres=None):
        self.folder, self.postgres, self._made = folder, postgres, 0
        folder.mkdir(parents=True)
        self.prepare()
        db = self.new_database()
        self.before = read(db)
        done, self.writes = self.run(db)
        assert done.returncode == 0, done.stderr
        self.after, self.newest = read(db), read(db, _NEWEST)
        assert self.after != self.before

    def prepare(self):
        """Make the files that the command needs."""

    def fill(self, db):
        load(db, nightly(6, lambda *_: 100, ["a", "b"], cases=3))

    def new_database(self):
        self._made += 1
        db = self.postgres.new_database() if self.postgres else str(self.folder / f"{self._made}.db")
        self.fill(db)
        return db

    def run(self, db, at=0, number=0, arguments=None):
        log = self.folder / "writes.log"
        log.write_text("")
        fault = {"FAULT_LOG": log, "FAULT_AT": str(at), "FAULT_SIGNAL": str(int(number))}
        host = {
            "KERNELFLEET_DB": db,
            "KERNELFLEET_LOCK": self.folder / "lock",
            "KERNELFLEET_CACHE": self.folder / "cache",
        }
        hook = {"RUN_BEFORE_KERNELFLEET": SAMPLES / "faults/at_a_write.py"}
        done = kernelfleet(*arguments or self.arguments, cwd=self.folder, **fault, **host, **hook)
        return done, len(log.read_text().split())

    def survive(self, seed):
        """Strike one fault, finish the work, and return the signal's name."""
        rng, writes = random.Random(seed), self.writes
        number = rng.choice([signal.SIGKILL, signal.SIGINT])
        while True:  # A command that measures may make fewer writes than the last time.
            db, at = self.new_database(), rng.randint(1, writes)
            done, writes = self.run(db, at, number)
            if writes >= at:
                break
        try:
            assert done.returncode in ([-number] if number == signal.SIGKILL else [130, 0]), done.stderr
            struck = read(db)
            self.check_struck(struck)
            self.finish(db, struck)
        except AssertionError as error:
            error.add_note(f"{type(self).__name__} got {number.name} after write {at}, on {db}")
            raise
        return number.name

    def check_struck(self, results):
        assert tally(results) in (tally(self.before), tally(self.after))

    def finish(self, db, struck):
        done, _ = self.run(db)
        assert done.returncode == 0, done.stderr
        assert (tally(read(db)), tally(read(db, _NEWEST))) == (tally(self.after), tally(self.newest))


class DeletingRuns(Job):
    arguments = ("runs", "delete", 2, 6, "--yes")


class DeletingAMachine(Job):
    arguments = ("machines", "delete", "a", "--yes")


class Migrating(Job):
    arguments = ("runs",)

    def fill(self, db):
        old = ROOT / "tests/formats/schema-0001.db"
        copy_to_postgresql(old, "0001", db) if self.postgres else shutil.copy(old, db)


class Pruning(Job):
    arguments = ("prune", "--before", "2020-01-01", "--yes")

    def check_struck(self, results):
        assert len(results) == len(self.before)
        assert not tally(results) - tally(self.before) - tally(self.after)


class ImportingAFolder(Job):
    arguments = ("import", "files", "--machine-from", "file")

    def prepare(self):
        (self.folder / "files").mkdir()
        for day in range(5):
            entries = [tool_output.google_entry(f"BM_{n}", 100 + day, n) for n in range(4)]
            (self.folder / f"files/host{day}.json").write_text(tool_output.google(entries, day))

    def fill(self, db):
        """The import makes the tables."""

    def check_struck(self, results):
        assert not tally(results) - tally(self.after)
        assert set(tally(results, ["machine"]).values()) <= {4}, "a file is stored whole or not at all"


class Measuring(Job):
    """A command that measures. Whatever it had stored must stay, and the rest must be added once."""

    def fill(self, db):
        """The command makes the tables."""

    def check_struck(self, results):
        assert set(tally(self._kept(results), self.key).values()) <= {1}

    def finish(self, db, struck):
        done, _ = self.run(db, arguments=self.resuming(db))
        assert done.returncode == 0, done.stderr
        results = read(db)
        assert not tally(self._kept(struck)) - tally(results)
        assert tally(self._kept(results), self.key) == tally(self._kept(self.after), self.key)

    key = ("git", "kind", "its_case", "variant", "status")

    def _kept(self, results):
        return [result for result in results if result["status"] != "lost"]

    def resuming(self, db):
        return self.arguments


class Backfilling(Measuring):
    arguments = ("run", "--commits", "HEAD~2..HEAD", *QUICKLY)

    def prepare(self):
        files = {".gitignore": "*.db*\n*.log\nlock\ncache\n"}
        project(self.folder, program("nap", "sleep 0.0{n}", more="params = { n = [1, 2, 3] }"), **files)
        for number in range(2):
            commit(self.folder, f"change {number}", {"version": str(number)})


class Tuning(Measuring):
    arguments = ("tune", "bench.py", *QUICKLY)

    def prepare(self):
        (self.folder / "bench.py").write_text(
            "from kernelfleet.kernels import Case, benchmark, grid\n"
            "op = benchmark(grid(n=[1, 2]), reference=None, name='op')(lambda rng, n: Case())\n"
            "op.variant('loop', tune=grid(steps=[9000, 300]))(lambda steps: lambda: sum(range(steps)))\n"
        )

    def resuming(self, db):
        return ("tune", "--resume", 1) if read(db, "SELECT kind FROM runs") else self.arguments


JOBS = (DeletingRuns, DeletingAMachine, Migrating, Pruning, ImportingAFolder, Backfilling, Tuning)
