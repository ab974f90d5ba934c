"""Turn ``--address`` into hosts to measure on.

No address means this host, without Ray. ``local`` means this host too, through a private Ray. Anything else is the
``HOST:PORT`` of a cluster's head, or ``auto`` for the cluster that this host belongs to.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.fleet import connection
from kernelfleet.orchestrator.fleet.hosts import Hosts
from kernelfleet.orchestrator.fleet.local import ThisHost
from kernelfleet.workers.model.plan import Plan

PRIVATE_RAY = "local"
_FORMS = "--address takes the head's HOST:PORT, auto or local"


def is_cluster(address: str | None) -> bool:
    return bool(address) and address != PRIVATE_RAY


def check_address(address: str | None) -> None:
    """Refuse an address that is malformed, or at which nothing listens."""
    if not address or address in ("auto", PRIVATE_RAY):
        return
    if "://" in address:
        raise InputError(f"{_FORMS}; for a dashboard URL, use `kernelfleet submit`")
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        raise InputError(_FORMS) from None
    if not (host and port) or parts.username:
        raise InputError(_FORMS)
    connection.reach(host, port)


@contextmanager
def open_hosts(address: str | None, plan: Plan) -> Iterator[Hosts]:
    """Connect to the hosts for the length of a ``with`` block."""
    if not address:
        yield ThisHost(plan)
        return
    with connection.existing_ray(address) if is_cluster(address) else connection.private_ray() as variables:
        from kernelfleet.orchestrator.fleet.cluster import Cluster  # Ray reads its settings when it is imported.

        yield Cluster(plan, variables)
