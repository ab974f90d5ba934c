"""A Ray cluster as the hosts of a run: start a worker actor on each node, send it files, and stop it."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from kernelfleet.orchestrator.fleet.hosts import POLL_SECONDS, Deliver, Node
from kernelfleet.workers.detection.identity import code_hash
from kernelfleet.workers.host.actor import NodeWorker
from kernelfleet.workers.model.events import Ended
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.records import Key
from kernelfleet.workers.system import archives

_START_SECONDS = 90.0
_PART_BYTES = 8 << 20
_VARIABLES = {
    # When a worker dies, its child processes kill whatever they started. If Ray killed those children first, a build or
    # a program would live on, and disturb the next measurement.
    "RAY_kill_child_processes_on_worker_exit": "0",
    # The actor reserves no GPU, and older releases of Ray would then hide them all from it.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}


def _cause(error: BaseException) -> str:
    """Say in a few words why a call to an actor failed."""
    if isinstance(error, ray.exceptions.RayTaskError):
        return f"its worker raised {error.cause!r}"
    text = str(error)
    if (
        isinstance(error, ray.exceptions.ActorUnavailableError)
        or "node has died" in text
        or "node was terminated" in text
    ):
        return "its node died or cannot be reached"
    lines = [line.strip() for line in text.splitlines() if "Error" in line.partition(":")[0]]
    return "its worker died" + (f": {lines[-1][:300]}" if lines else "")


def _answers(replies: dict[Any, Any]) -> dict[Any, Any]:
    """Wait for each actor's reply, and leave out those that fail or take too long."""
    found = {}
    for actor, reply in replies.items():
        with suppress(ray.exceptions.RayError):
            found[actor] = ray.get(reply, timeout=_START_SECONDS)
    return found


def _parts_of(file: Path) -> Iterator[bytes]:
    """Yield a file in parts. An empty one marks its end."""
    with file.open("rb") as content:
        yield from iter(lambda: content.read(_PART_BYTES), b"")
    yield b""


class _ActorLink:
    def __init__(self, node_id: str) -> None:
        # Pin the actor by node id: it then fails at once if the node is gone, and never lands on another.
        pin = {"ray.io/node-id": node_id}
        options = {"label_selector": pin, "num_cpus": 0, "max_concurrency": 2, "runtime_env": {"env_vars": _VARIABLES}}
        self.actor = NodeWorker.options(**options).remote()  # type: ignore[attr-defined]
        self.started = False

    def start(self, run_uid: str, names: list[str], done: set[Key], machine_count: int, deliver: Deliver) -> None:
        self.started = True
        self._await(self.actor.start.remote(run_uid, names, done, machine_count), deliver)

    def collect(self, deliver: Deliver) -> None:
        self._await(self.actor.collect.remote(POLL_SECONDS), deliver)

    @staticmethod
    def _await(reply: Any, deliver: Deliver) -> None:
        def arrived(future: Future[Any]) -> None:
            error = future.exception()
            deliver([Ended(_cause(error))] if error else future.result())

        reply.future().add_done_callback(arrived)


class Cluster:
    def __init__(self, plan: Plan, variables: dict[str, str]) -> None:
        #: The arguments of each actor's `join`.
        self._greeting = (plan.to_json(), code_hash(), variables)
        self._trees = {project["tree"] for project in plan.projects.values()}
        self._links: dict[str, _ActorLink] = {}
        self.nodes: list[Node] = []

    def gather(
        self, missing: Callable[[Sequence[Node]], list[str]], seconds: float, say: Callable[[str], None]
    ) -> None:
        """Start an actor on every node. While expected hosts are missing, wait a while for more nodes to join."""
        deadline = time.monotonic() + seconds
        self._greet_new()
        if absent := missing(self.nodes):
            say(f"waiting up to {seconds:g} s for hosts to join: {', '.join(absent[:20])}")
        while missing(self.nodes) and time.monotonic() < deadline:
            time.sleep(0.5)
            self._greet_new()

    def _greet_new(self) -> None:
        """Start an actor on each node that has none yet, and add the node to ``nodes``, even if its actor fails."""
        # A node that offers no CPU is one that its operator keeps work away from, as heads often are.
        new = [n for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU") and n["NodeID"] not in self._links]
        self._links |= {info["NodeID"]: _ActorLink(info["NodeID"]) for info in new}
        replies = [self._links[info["NodeID"]].actor.join.remote(*self._greeting) for info in new]
        deadline = time.monotonic() + _START_SECONDS
        for info, reply in zip(new, replies, strict=True):
            unnamed = {"host": info["NodeManagerHostname"], "isas": self._greeting[0]["settings"]["isas"] or ["native"]}
            try:
                facts = ray.get(reply, timeout=max(0.1, deadline - time.monotonic()))
            except ray.exceptions.GetTimeoutError:
                facts = unnamed | {"problem": f"its worker did not start within {_START_SECONDS:g} s"}
            except ray.exceptions.RayError as error:
                facts = unnamed | {"problem": _cause(error)}
            known = {"labels": info.get("Labels", {}), "hostname": info["NodeManagerHostname"]}
            self.nodes.append(Node(link=self._links[info["NodeID"]], **known, **facts))

    def send_files(self, nodes: Collection[Node]) -> None:
        """Send each project's files to the nodes that lack them. If a node fails here, the run reports that later."""
        actors = [link.actor for link in self._links.values() if any(node.link is link for node in nodes)]
        for tree in filter(archives.is_complete, self._trees):
            files = archives.files_of(archives.archive_path(tree))
            answers = _answers({actor: actor.lacking.remote([file.name for file in files]) for actor in actors})
            for file in files:
                lacking = [actor for actor, names in answers.items() if file.name in names]
                for part in _parts_of(file) if lacking else ():
                    arguments = (file.name, ray.put(part), file is files[0])
                    lacking = list(_answers({actor: actor.receive.remote(*arguments) for actor in lacking}))

    def dismiss(self, stored: Collection[Node]) -> None:
        """Stop every worker. Nodes in ``stored`` have all their results in the database, so may delete their copies."""
        safe = {node.link for node in stored}
        stops = [link.actor.stop.remote(link in safe) for link in self._links.values() if link.started]
        with suppress(ray.exceptions.RayError):
            if stops:
                ray.wait(stops, num_returns=len(stops), timeout=5)
