"""Made-up histories, a run a day."""

import random
import tempfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator import frames
from kernelfleet.orchestrator.model.transfer import Incoming
from kernelfleet.orchestrator.services import importing
from kernelfleet.orchestrator.store import open_database
from kernelfleet.orchestrator.store.importing import put_all
from support.fixtures import machine, timed


def day(index):
    return (datetime(2019, 1, 1, tzinfo=UTC) + timedelta(days=index)).isoformat()


def nightly(days, time, machines=("m",), cases=1, noise=0.005, run=None, environment=None, facts=None):
    """``time(day, machine, case)`` is the true time. The other functions add to a run, a machine and a result."""
    rng = random.Random(0)
    for index in range(days):
        head = {"uid": f"night{index}", "started_at": day(index), "git_commit": f"c{index:04}", "git_branch": "main"}
        hosts = {name: machine(name) for name in machines}
        if environment:
            hosts = {name: replace(host, environment=environment(index, name)) for name, host in hosts.items()}
        results = [
            timed("v", [time(index, name, n) * rng.gauss(1, noise)], name, n, measured_at=day(index), **extra)
            for name in machines
            for n in range(cases)
            for extra in [facts(index, name, n) if facts else {}]
        ]
        yield Incoming(head | (run(index) if run else {}), hosts, results)


def load(location, items):
    with open_database(str(location), write=True) as database:
        put_all(database, items)
    return str(location)


def import_text(location, text, **options):
    """Import a file with this text, through the service. Returns the service's report."""
    with tempfile.TemporaryDirectory() as folder, open_database(str(location), write=True) as database:
        path = Path(folder, "results")
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        [outcome] = importing.import_files(lambda: database, [path], importing.ImportOptions(**options))
    if isinstance(outcome, importing.Refused):
        raise InputError(outcome.why.removesuffix("; nothing of it was imported"))
    return outcome


def end_of(location):
    """The hour after a made-up history's newest result. As of then, it has not stopped."""
    return (frames.history(location).measured_at.max() + timedelta(hours=1)).isoformat()


def at_its_end(location):
    """The options that ask a command about a made-up history as of `end_of`."""
    return "--db", location, "--until", end_of(location)
