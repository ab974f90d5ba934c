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

    def has_tree(self, digest: str) -> bool:
        """Say whether this node already has the archive of a project's files that is named by the hash ``digest``."""
        from kernelfleet.workers.system.trees import archive_path

        return archive_path(digest).exists()

    def receive_tree(self, digest: str, part: bytes) -> None:
        """Append the next part of a project's archive. An empty ``part`` means that the archive is complete."""
        from kernelfleet.workers.system.trees import archive_path

        unfinished = archive_path(digest).with_suffix(f".{os.getpid()}")
        with unfinished.open("ab") as file:
            file.write(part)
        if not part:
            unfinished.replace(archive_path(digest))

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
