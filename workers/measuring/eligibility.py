"""Why a variant cannot run on a machine, if it cannot."""

import importlib
import platform

from kernelfleet.kernels import Variant
from kernelfleet.kernels.api import Params, threads_of
from kernelfleet.kernels.api.compiled_variant import Compiled
from kernelfleet.kernels.api.needs import LIBRARY, MODULE
from kernelfleet.kernels.errors import one_line
from kernelfleet.kernels.host import amx_permission
from kernelfleet.kernels.host.libraries import load_library
from kernelfleet.workers.detection.capabilities import capabilities
from kernelfleet.workers.detection.caps import CAPS
from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.model.records import NATIVE, Hardware


def skip_reason(variant: Variant, params: Params, hardware: Hardware, cpus: int, timed: bool = True) -> str | None:
    """Say why a variant cannot run a case here, or return None. This imports the modules that the variant needs.

    ``cpus`` is the number of CPUs to measure on. ``timed`` is False under ``--check``, which only verifies.
    """
    words = capabilities(hardware, platform.system(), cpus)
    causes: dict[str, str] = {}

    def has(word: str) -> bool:
        if word.startswith((MODULE, LIBRARY)):
            cause = _loading_problem(word, hardware.isa)
        elif word not in words:
            cause = _why_absent(word, hardware)
        else:
            cause = amx_permission.refusal() if word.startswith("amx") else None
        if cause is not None:
            causes[word] = cause
        return cause is None

    if unmet := variant.needs.unmet(has):
        details = "; ".join(dict.fromkeys(filter(None, (causes[word] for word in unmet))))
        return f"needs {' or '.join(word.rpartition(':')[2] for word in unmet)}" + (f": {details}" if details else "")
    if reason := DEVICES[variant.device].skip_reason(variant, timed):
        return reason
    if variant.role == "peer" and hardware.isa != NATIVE and not _is_held_to_cap(variant):
        return f"this peer picks its own instructions, so it cannot be limited to {hardware.isa}"
    if threads_of(variant.threads, cpus) > cpus:
        return f"needs {variant.threads} cores, and there are {cpus} to measure on"
    return (variant.skip(**params) or None) if variant.skip else None


def _is_held_to_cap(variant: Variant) -> bool:
    """Say whether an ISA cap can be enforced on a peer: it is compiled here, or it names the libraries that it uses.

    `_loading_problem` checks each of those libraries against the cap.
    """
    is_compiled_here = hasattr(variant.function, "py_func") or isinstance(variant.function, Compiled)
    return is_compiled_here or bool(variant.needs.modules or variant.needs.libraries)


def _loading_problem(word: str, isa: str) -> str | None:
    """Say why a module or shared library that ``needs`` names cannot be used under the cap ``isa``, or return None."""
    name = word.rpartition(":")[2]
    if isa != NATIVE and name.partition(".")[0] not in CAPS[isa].modules:
        return f"that library picks its own instructions, so it cannot be limited to {isa}"
    return _module_problem(name) if word.startswith(MODULE) else _library_problem(name)


def _library_problem(name: str) -> str | None:
    try:
        load_library(name)
    except FileNotFoundError:
        return "not installed"
    except OSError as error:
        return f"loading it failed: {error}"
    return None


def _module_problem(name: str) -> str | None:
    try:
        importlib.import_module(name)
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
        return "not installed" if absent else f"importing it raised {one_line(error)}"
    return None


def _why_absent(word: str, hardware: Hardware) -> str:
    """Return a device's explanation of why the machine lacks a name in ``needs``, or else an empty string."""
    explanations = (device.why_absent(word, hardware) for device in DEVICES.values())
    return next(filter(None, explanations), "")
