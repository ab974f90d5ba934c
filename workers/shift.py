"""A worker measuring in the background, at its own pace, while a driver collects what it has to say."""

import queue
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress

from kernelfleet.kernels.errors import one_line
from kernelfleet.workers.events import Ended, Event
from kernelfleet.workers.records import Key, Result
from kernelfleet.workers.spool import Spool
from kernelfleet.workers.worker import Worker


class Shift:
    def __init__(self, worker: Worker, run_uid: str, names: Sequence[str], done: set[Key]) -> None:
        self._spools = {name: Spool(run_uid, name) for name in names}
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, args=(worker, done), daemon=True)
        self._thread.start()

    def _work(self, worker: Worker, done: set[Key]) -> None:
        try:
            for result in (result for spool in self._spools.values() for result in spool.read()):
                if result.key not in done:
                    done.add(result.key)
                    self._events.put(result)
            with closing(worker.run(list(self._spools), done)) as events:
                for event in events:
                    if isinstance(event, Result) and event.status != "lost":
                        self._spools[event.machine].append(event)
                    if event:
                        self._events.put(event)
                    if self._stopping.is_set():
                        break
            self._events.put(Ended())
        except Exception as error:
            self._events.put(Ended(f"the worker failed with {one_line(error)}"))

    def collect(self, seconds: float) -> list[Event]:
        """What has happened since the last call, waiting this long for something."""
        events = []
        with suppress(queue.Empty):
            events.append(self._events.get(timeout=seconds))
            time.sleep(0.02)  # The results of a case come in a burst.
            while True:
                events.append(self._events.get_nowait())
        return events

    def stop(self, stored: bool) -> None:
        """``stored`` says that the database has every result, so that the host need not keep them."""
        self._stopping.set()
        self._thread.join(5)
        for spool in self._spools.values() if stored else ():
            spool.discard()
