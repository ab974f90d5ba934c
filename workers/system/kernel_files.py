"""Reading /proc and /sys, where any file may be missing or forbidden."""

from pathlib import Path

from kernelfleet.kernels.errors import InputError

ROOT = Path("/")
_MOST_CPUS = 1 << 16


def read(path: Path) -> str:
    """Return a file's text, or an empty string if it cannot be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def cpu_list(text: str) -> list[int]:
    """Parse a list of CPUs such as ``0-3,8``."""
    cpus: set[int] = set()
    for part in filter(None, text.replace(" ", "").split(",")):
        first, dash, last = part.partition("-")
        last = last if dash else first
        if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last) < _MOST_CPUS):
            raise InputError(f"{text!r} is not a list of CPUs such as 0-3,8")
        cpus.update(range(int(first), int(last) + 1))
    return sorted(cpus)


def pci_devices(root: Path) -> list[tuple[str, str]]:
    """Return the vendor and the class of each device on the PCI bus."""
    return [(read(device / "vendor"), read(device / "class")) for device in (root / "sys/bus/pci/devices").glob("*")]
