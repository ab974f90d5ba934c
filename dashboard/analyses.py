"""Ask the services that read the whole history in a process of their own, so that no page waits for them.

An answer is kept until the database changes, and is still shown while the next is worked out. Run as a module, this
writes one answer to standard output.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services import ceilings, outliers, policies, regressions
from kernelfleet.orchestrator.services.database import Database, connect

T = TypeVar("T")
_lock, _pool = threading.Lock(), ThreadPoolExecutor(2)


@dataclass
class Analysis(Generic[T]):
    name: str
    ask: Callable[[Database], T]
    #: The newest answer, or None before the first.
    answer: T | None = None
    #: The state of the database that the answer, or the work in progress, is for.
    _stamp: str = ""
    _work: Future[T] | None = None

    def refresh(self, stamp: str) -> Future[T] | None:
        """Take in finished work, start more if the database has changed, and return any that is in progress."""
        with _lock:
            if self._work and self._work.done():
                finished, self._work = self._work, None
                if finished.exception():
                    self._stamp = ""
                self.answer = finished.result()
            if self._stamp != stamp and self._work is None:
                self._stamp, self._work = stamp, _pool.submit(_ask_in_a_process, self.name)
            return self._work


REGRESSIONS = Analysis("regressions", lambda database: regressions.regressions(database, Scope()))
OUTLIERS = Analysis("outliers", lambda database: outliers.outliers(database, Scope()))
CEILINGS = Analysis("ceilings", ceilings.list_ceilings)
POLICIES = Analysis("policies", policies.every_policy)


def _ask_in_a_process(name: str) -> Any:
    done = subprocess.run([sys.executable, "-P", "-m", __name__, name], capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InfrastructureError(f"the analysis of {name} failed: {cause}")
    return pickle.loads(done.stdout)


def _main(name: str) -> None:
    os.nice(10)
    every: list[Analysis[Any]] = [REGRESSIONS, OUTLIERS, CEILINGS, POLICIES]
    [analysis] = [one for one in every if one.name == name]
    try:
        with connect(read_only=True) as database:
            sys.stdout.buffer.write(pickle.dumps(analysis.ask(database)))
    except (InputError, InfrastructureError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main(sys.argv[1])
