"""A host's name and identity.

This imports no third-party package, so that a host that lacks one can still be named in an error.
"""

import os
import socket
from pathlib import Path

from kernelfleet.kernels.api.spelling import composed
from kernelfleet.workers.model.records import NATIVE, digest


def host_name() -> str:
    return composed(os.environ.get("KERNELFLEET_MACHINE", "").strip() or socket.gethostname())


def machine_name(host: str, isa: str) -> str:
    return host if isa == NATIVE else f"{host}+{isa}"


def boot_id() -> str:
    """Return an id that all containers on one running OS kernel share. Where there is none, return the host's name."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else socket.gethostname()


def code_hash() -> str:
    """Hash everything of kernelfleet's that runs on a host."""
    from kernelfleet.kernels.host import cache

    return digest([cache.sources_hash(Path(file).parents[1]) for file in (cache.__file__, __file__)])
