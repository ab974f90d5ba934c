"""The spool: a file in which a host keeps its results until the database has them.

If the driver dies or the network fails, ``run --resume`` collects the results from here.
"""

import json
import time
from contextlib import suppress
from dataclasses import asdict

from kernelfleet.kernels.host.cache import host_folder, using_cache
from kernelfleet.workers.model.plain import from_plain
from kernelfleet.workers.model.records import Result, digest

KEEP_DAYS = 30


class Spool:
    """The results of one run on one machine, a line each."""

    def __init__(self, run_uid: str, machine: str) -> None:
        folder = host_folder("spool")
        self._path = folder / f"{digest([run_uid, machine])}.jsonl"
        for path in folder.iterdir():
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - KEEP_DAYS * 86_400:
                    path.unlink()

    def append(self, *results: Result) -> None:
        with using_cache(), self._path.open("ab") as file:
            # The newline goes before each record, so that it ends any partial line left by a killed process.
            file.write("".join("\n" + json.dumps(asdict(result)) for result in results).encode())

    def read(self) -> list[Result]:
        """Return the results that were kept, without any line that was cut short."""
        results = []
        for line in self._path.read_bytes().splitlines() if self._path.exists() else []:
            with suppress(ValueError):
                results.append(from_plain(Result, json.loads(line)))
        return results

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
