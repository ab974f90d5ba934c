"""Check that the installed numba, Ray and Streamlit are releases whose private parts kernelfleet can rely on."""

import importlib.metadata
import os
import re

from kernelfleet.kernels.errors import InfrastructureError

#: The oldest and the newest release of each, with any patch. ``pyproject.toml`` has the same bounds, but an installer
#: can be made to ignore them. Ray before 2.52 has no tokens, so any user of a host could run code in its private Ray.
SUPPORTED = {"numba": ((0, 68), (0, 68)), "ray": ((2, 52), (2, 61)), "streamlit": ((1, 69), (1, 69))}
_OVERRIDE = "KERNELFLEET_ANY_VERSION"


def require_supported(package: str) -> None:
    """Raise `InfrastructureError` if another release of a package is installed. Call it before importing that."""
    oldest, newest = SUPPORTED[package]
    try:
        installed = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return  # Importing it says that it is missing.
    release = tuple(map(int, re.findall(r"\d+", installed)[:2]))
    if not oldest <= release <= newest and not os.environ.get(_OVERRIDE):
        releases = list(dict.fromkeys(f"{major}.{minor}" for major, minor in (oldest, newest)))
        raise InfrastructureError(
            f"{package} {installed} is installed, but kernelfleet relies on internals of {package} "
            f"{' to '.join(releases)}; run `pip install '{package}=={releases[-1]}.*'`, or set {_OVERRIDE}=1 to try it "
            "anyway"
        )
