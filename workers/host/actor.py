"""The Ray actor that runs a worker, one on each node.

Most imports happen inside the methods, so that `join` can report a node that lacks a dependency.
"""

import os
from typing import Any

import ray

from kernelfleet.workers.detection import identity


@ray.remote
class NodeWorker:
    def join(self, plan: dict[str, Any], code_hash: str, variables: dict[str, str]) -> dict[str, Any]:
        """Set up this node's worker. Return the host's name, with its machines or the problem that stops it.

        ``code_hash`` is the hash of the driver's kernelfleet, which this node's must match. ``variables`` are
        environment variables to set in this process.
        """
        os.environ.update(variables)
        reply: dict[str, Any] = {"host": identity.host_name(), "boot_id": identity.boot_id()}
        default_isas = os.environ.get("KERNELFLEET_ISA", "native").replace(",", " ").split()
        reply["isas"] = plan["settings"]["isas"] or default_isas
        try:
            import kernelfleet.kernels.vector.jit  # noqa: F401  The measuring process will need numba.
            from kernelfleet.kernels.host.cache import check_cache
            from kernelfleet.workers.host.worker import Worker
            from kernelfleet.workers.model.plan import Plan

            if identity.code_hash() != code_hash:
                return reply | {"problem": "it has another version of kernelfleet than the driver"}
            check_cache()
            self._worker = Worker(Plan.from_json(plan))
        except ModuleNotFoundError as error:
            return reply | {"problem": f"it lacks the Python module {error.name}; install kernelfleet there"}
        except Exception as error:
            return reply | {"problem": " ".join(str(error).split()) or type(error).__name__}
        return reply | {"machines": self._worker.machines, "impossible_isas": self._worker.impossible_isas}

    def lacking(self, names: list[str]) -> list[str]:
        """Return those of a project's `archives.files_of` that this node does not have. The first is the archive."""
        from kernelfleet.workers.system import archives

        if archives.is_stored(names[0]):
            self._hold(names[0])
        return [name for name in names if not archives.is_stored(name)]

    def receive(self, name: str, part: bytes, is_archive: bool) -> None:
        """Append the next part of one of those files. An empty ``part`` means that it is complete."""
        from kernelfleet.workers.system import archives

        with archives.begin(name) as file:
            file.write(part)
        if not part:
            archives.finish(name)
            if is_archive:
                self._hold(name)

    @staticmethod
    def _hold(name: str) -> None:
        from kernelfleet.kernels.host.cache import host_folder
        from kernelfleet.workers.system.cache_limit import hold

        hold(host_folder("trees") / name)

    def start(self, run_uid: str, names: list[str], done: set[Any], machine_count: int) -> list[Any]:
        """Start measuring in the background. Return an empty list of events, so the reply looks like `collect`'s.

        The arguments are those of `BackgroundWorker`.
        """
        from kernelfleet.workers.host.background import BackgroundWorker

        self._background = BackgroundWorker(self._worker, run_uid, names, done, machine_count)
        return []

    def collect(self, seconds: float) -> list[Any]:
        return self._background.collect(seconds)

    def stop(self, stored: bool) -> None:
        self._background.stop(stored)
