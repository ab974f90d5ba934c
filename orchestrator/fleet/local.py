"""This host as a fleet of one. Its worker runs in this process, so nothing of Ray is started or imported."""

import socket
import threading
from collections.abc import Callable, Collection, Sequence

from kernelfleet.orchestrator.fleet.hosts import POLL_SECONDS, Deliver, Node
from kernelfleet.workers.detection.identity import boot_id, host_name
from kernelfleet.workers.host.background import BackgroundWorker
from kernelfleet.workers.host.worker import Worker
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.records import Key


class ThisHost:
    """Implements both `Hosts` and the `Link` to its only node."""

    def __init__(self, plan: Plan) -> None:
        self._worker = Worker(plan)
        self._background: BackgroundWorker | None = None
        isas = [machine.hardware.isa for machine in self._worker.machines]
        self.nodes = [
            Node(host_name(), self, self._worker.machines, boot_id=boot_id(), hostname=socket.gethostname(), isas=isas)
        ]

    def gather(
        self, missing: Callable[[Sequence[Node]], list[str]], seconds: float, say: Callable[[str], None]
    ) -> None:
        """Do nothing, since no other host can join."""

    def send_files(self, nodes: Collection[Node]) -> None:
        """Do nothing, since the projects' files are in this host's cache already."""

    def start(self, run_uid: str, names: list[str], done: set[Key], machine_count: int, deliver: Deliver) -> None:
        self._background = BackgroundWorker(self._worker, run_uid, names, done, machine_count)
        deliver([])

    def collect(self, deliver: Deliver) -> None:
        background = self._background
        assert background
        threading.Thread(target=lambda: deliver(background.collect(POLL_SECONDS)), daemon=True).start()

    def dismiss(self, stored: Collection[Node]) -> None:
        """Stop the worker, and raise any failure of the host. With no other host, that fails the whole command."""
        if self._background:
            self._background.stop(bool(stored))
            if self._background.host_failure:
                raise self._background.host_failure
