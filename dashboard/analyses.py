"""Queries over the whole history, run in a process of their own so that no page waits for them.

An answer is kept until the database changes, and is still shown while the next is worked out. Run as a module, this
writes one answer to standard output.
"""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernelfleet.kernels.dispatch import FittedPolicy
from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.orchestrator.services import policies
from kernelfleet.orchestrator.services import regressions as questions
from kernelfleet.orchestrator.services.ceilings import ceiling_rows
from kernelfleet.orchestrator.services.results import load_ceilings, load_gpu_ceilings
from kernelfleet.orchestrator.store import Database, browsing, open_database
from kernelfleet.orchestrator.store.scope import Scope


def _policies(database: Database) -> list[FittedPolicy]:
    found = []
    for name in policies.measured_machines(database):
        with suppress(policies.TooFewResults):
            found += [study.fitted for study in policies.studies(database, name)]
    return found


QUERIES = {
    "regressions": lambda database: questions.regressions(database, Scope()),
    "outliers": lambda database: questions.outliers(database, Scope()),
    "ceilings": lambda database: ceiling_rows(load_ceilings(database), load_gpu_ceilings(database)),
    "policies": _policies,
}


@dataclass
class _Slot:
    stamp: str = ""
    work: Future[Any] | None = None
    answer: Any = None


_slots = {name: _Slot() for name in QUERIES}
_lock, _pool = threading.Lock(), ThreadPoolExecutor(2)


def _compute(name: str) -> Any:
    done = subprocess.run([sys.executable, "-P", "-m", __name__, name], capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InfrastructureError(f"the analysis of {name} failed: {cause}")
    return pickle.loads(done.stdout)


def ask(database: Database, *names: str) -> tuple[list[Any], list[Future[Any]]]:
    """The newest answer to each, or None before the first; and the work that will replace them."""
    stamp, slots = browsing.stamp(database), [_slots[name] for name in names]
    with _lock:
        for name, slot in zip(names, slots, strict=True):
            _collect(slot)
            if slot.stamp != stamp and slot.work is None:
                slot.stamp, slot.work = stamp, _pool.submit(_compute, name)
        pending = [slot.work for slot in slots if slot.work]
        return [slot.answer for slot in slots], pending


def _collect(slot: _Slot) -> None:
    if (work := slot.work) and work.done():
        slot.work = None
        if work.exception():
            slot.stamp = ""
        slot.answer = work.result()


if __name__ == "__main__":
    os.nice(10)
    try:
        with open_database(read_only=True) as _database:
            sys.stdout.buffer.write(pickle.dumps(QUERIES[sys.argv[1]](_database)))
    except (InputError, InfrastructureError) as _error:
        sys.exit(str(_error))
