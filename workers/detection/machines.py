"""The machines that a host stands for: itself, and itself under each ISA cap."""

import json
import os
import socket
import subprocess
import sys

from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.workers.detection.caps import CAPS, capped, parse_isas
from kernelfleet.workers.records import NATIVE, Hardware, Machine


def host_name() -> str:
    name = os.environ.get("KERNELFLEET_MACHINE", "").strip() or socket.gethostname()
    if not name.isprintable() or len(name) > 200:
        raise InputError(f"KERNELFLEET_MACHINE must be at most 200 printable characters, not {name[:40]!r}")
    return name


def default_isas() -> tuple[str, ...]:
    return parse_isas(os.environ.get("KERNELFLEET_ISA") or NATIVE)


def process_environment(isa: str) -> dict[str, str]:
    """The variables of a process that runs under a cap. Stray numba targets are dropped: they would mislabel it."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES")}
    return inherited if isa == NATIVE else inherited | CAPS[isa].environment


def describe(hardware: Hardware, isa: str) -> Machine:
    """The environment is read in a process of its own, because a cap changes which BLAS kernel is loaded."""
    hardware = capped(hardware, isa)
    command = [sys.executable, "-P", "-m", f"{__package__}.environment"]
    reply = subprocess.run(command, env=process_environment(isa), capture_output=True, text=True)
    if reply.returncode:
        cause = reply.stderr.strip().rpartition("\n")[2] or f"exit code {reply.returncode}"
        raise InfrastructureError(f"cannot read this host's environment: {cause}")
    return Machine(host_name() + ("" if isa == NATIVE else f"+{isa}"), hardware, json.loads(reply.stdout))
