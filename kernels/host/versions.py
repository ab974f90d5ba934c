"""Check that the installed numba, Ray and Streamlit are releases whose private parts kernelfleet can rely on."""

import importlib.metadata
import os

from kernelfleet.kernels.errors import InfrastructureError

#: Any patch release of these. ``pyproject.toml`` has the same bounds, but an installer can be made to ignore them.
SUPPORTED = {"numba": "0.68", "ray": "2.61", "streamlit": "1.69"}
_OVERRIDE = "KERNELFLEET_ANY_VERSION"


def require_supported(package: str) -> None:
    """Raise `InfrastructureError` if another release of a package is installed. Call it before importing that."""
    wanted = SUPPORTED[package]
    try:
        installed = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return  # Importing it says that it is missing.
    if not installed.startswith(f"{wanted}.") and not os.environ.get(_OVERRIDE):
        raise InfrastructureError(
            f"{package} {installed} is installed, but kernelfleet relies on internals of {package} {wanted}; "
            f"run `pip install '{package}=={wanted}.*'`, or set {_OVERRIDE}=1 to try it anyway"
        )
