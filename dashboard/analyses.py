"""Cache the services' answers until the database changes, and compute the slow ones in a child process.

While a slow answer is worked out again, the last one is still shown. Run as a module, this reads one question from
standard input and writes its answer to standard output.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.orchestrator.services.database import connect
from kernelfleet.orchestrator.services.projects import EVERY_PROJECT

T = TypeVar("T")
_MOST_KEPT = 64
_RETRY_SECONDS = 30
_lock = threading.RLock()
# One core stays free for the pages. A low priority does not protect a browser that runs on the same host.
_pool = ThreadPoolExecutor(2 if (os.cpu_count() or 1) > 2 else 1)


@dataclass
class Analysis(Generic[T]):
    """One call of a service, with particular arguments, and its newest answer."""

    #: The pickled projects, service function and arguments, apart from the first argument, which is the database.
    question: bytes
    answer: T | None = None
    #: Why the newest attempt gave no answer.
    error: str | None = None
    #: How many attempts have ended, and when the last did.
    version: int = 0
    ended_at: float = 0
    #: The `change_stamp` of the database that the answer, or the work in progress, is for.
    stamp: str = ""
    work: Future[None] | None = None

    def refresh(self, stamp: str) -> None:
        """Start work in the background if the database has changed, or if the last attempt failed a while ago."""
        with _lock:
            is_due = self.stamp != stamp or (self.error and time.monotonic() - self.ended_at > _RETRY_SECONDS)
            if is_due and self.work is None:
                self.stamp, self.work = stamp, _pool.submit(self._ask)

    def _ask(self) -> None:
        command = ["nice", "-n", "19", sys.executable, "-P", "-m", __name__]  # Low priority, so pages stay quick.
        done = subprocess.run(command, input=self.question, capture_output=True)
        with _lock:
            if done.returncode:
                self.answer, self.error = None, done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            else:
                self.answer, self.error = pickle.loads(done.stdout), None
            self.version += 1
            self.work = None
            self.ended_at = time.monotonic()


_kept: OrderedDict[str, Analysis[Any]] = OrderedDict()


def analysis_of(projects: tuple[str, ...] | None, service: Callable[..., T], *arguments: object) -> Analysis[T]:
    """Return the cached `Analysis` of a service call, which all visitors share. The least recently used is evicted."""
    question = pickle.dumps((projects, service, arguments))
    key = f"{projects} {service.__module__}.{service.__name__}{arguments!r}"
    with _lock:
        found = _kept.setdefault(key, Analysis(question))
        _kept.move_to_end(key)
        if len(_kept) > _MOST_KEPT:
            _kept.popitem(last=False)
    return found


def _main() -> None:
    projects, service, arguments = pickle.load(sys.stdin.buffer)
    try:
        with connect(read_only=True, project=EVERY_PROJECT) as database:
            database.projects = projects
            sys.stdout.buffer.write(pickle.dumps(service(database, *arguments)))
    except (InputError, InfrastructureError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main()
