"""What the worker asks of a kind of device.

To add one, name it in `kernelfleet.kernels.api.GPU_NEEDS`, and write a module of that name in this folder that sets
``DEVICE`` to an instance of a `Device` subclass. Every process of the worker imports that module, so it must import its
vendor's libraries, numpy and numba only inside the methods that use them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from kernelfleet.workers.building.toolchain import Toolchain
from kernelfleet.workers.devices.timers import Arguments, NativeCode, Timer, Timing
from kernelfleet.workers.model.records import Hardware, Machine

if TYPE_CHECKING:
    import numpy as np

    from kernelfleet.kernels import Variant
    from kernelfleet.workers.devices.buffers import Buffers


@dataclass(frozen=True)
class Gpu:
    """A GPU as its driver describes it. A field is None where the driver will not say."""

    name: str | None
    memory_bytes: int | None = None
    compute_capability: str | None = None
    tensor_cores: bool | None = None
    driver: str | None = None
    #: Why the GPU cannot be used.
    problem: str | None = None
    #: ``kind`` is the API through which it was found, such as ``cuda`` or ``opencl``. ``driver_id`` is the id by which
    #: that API selects it.
    kind: str | None = None
    driver_id: str | None = None
    uuid: str | None = None
    #: Whether it is in exclusive-process mode, in which only one process at a time may use it.
    exclusive: bool | None = None
    #: Whether this is OpenCL's entry for a card that CUDA lists too. The card must not be counted twice.
    duplicate: bool | None = None


class DeviceDescription(NamedTuple):
    """What a result's ``device`` stands for."""

    #: ``cpu_driver`` is a GPU API that runs on the CPU, such as PoCL. An imported result's device can be ``unknown``.
    kind: Literal["cpu", "gpu", "cpu_driver", "unknown"]
    #: What to call it, such as ``NVIDIA H100`` or ``OpenCL CPU driver``.
    title: str


class Driver(NamedTuple):
    """The GPU API's driver, such as PoCL, that compiles and runs a variant in this process."""

    #: The driver's name and version.
    name: str
    #: How many threads it uses, if it runs on the CPU.
    cpu_threads: int | None


class Monitor(Protocol):
    """Watches a device while a case is timed."""

    def probe(self) -> None:
        """Read the device's state after a round."""

    def flags(self) -> list[str]:
        """Name the disturbances that were large enough to move a median. A flag holds no comma."""


class ArrayFacts(NamedTuple):
    """What must be known of an array to pass it to a compiled function."""

    address: int
    dtype: np.dtype
    is_contiguous: bool
    is_writable: bool


class Placement(Protocol):
    """A case's buffers in the memory that a device works on."""

    #: One tuple of arguments for each copy of the buffers. Only the CPU has more than one.
    sets: list[Arguments]

    def restore(self, first: int, count: int) -> None:
        """Undo what calls did to the inputs that are also outputs, in some consecutive copies."""

    def call(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        """Call a variant for verification: copy the host's arrays to the device, call it, and copy them back."""


@dataclass(frozen=True)
class TimerRequest:
    """A variant for which a device is to choose timers."""

    function: Callable[..., Any]
    #: Its machine code, if a compiled loop may call it.
    native: NativeCode | None
    #: Whether it will be compared with a variant that can only be timed from Python.
    has_python_rival: bool
    #: Runs the variant under a timer until its time is steady.
    warm_up: Callable[[Timer], Timing]
    #: A context manager to put around any other call of the variant, so that a crash or a hang is blamed on it.
    running: Callable[[], AbstractContextManager[None]]
    #: The first copy of its arguments.
    arguments: Arguments
    #: Whether its data must be out of the device's caches at every call.
    cold: bool
    #: Whether to time it only from Python. In ``ab`` this is set when the other side can be timed in no other way.
    from_python: bool
    #: Adds a noise flag to its result.
    flag: Callable[[str], None]


class Device(ABC):
    """A kind of device. The defaults suit one that needs no detection."""

    #: Whether the process must be restarted after a variant raises an exception, as after most CUDA errors.
    errors_poison_process = False
    #: How sources in this device's language are compiled.
    toolchain = Toolchain()

    def detect(self, root: Path) -> list[Gpu]:
        """Return the host's GPUs of this kind. ``root`` holds /sys and /dev."""
        return []

    def environment_facts(self, root: Path) -> dict[str, str | None]:
        """Return the driver's version and the like, for the machine's environment."""
        return {}

    def packages(self) -> Sequence[str]:
        """Return the Python packages whose versions matter on a host that has this device."""
        return ()

    def capabilities(self, hardware: Hardware) -> set[str]:
        """Return the names in ``needs``, such as ``cuda``, that this kind of device provides on a machine."""
        return set()

    def why_absent(self, word: str, hardware: Hardware) -> str | None:
        """Say why a machine lacks ``word``, one name in ``needs`` such as ``cuda``. None means no explanation."""
        return None

    def visible(self, hardware: Hardware) -> list[str]:
        """Return the driver's ids of the GPUs to measure on. Each gets a process of its own."""
        return []

    def admits_one_process(self, hardware: Hardware) -> bool:
        """Say whether only one process at a time can use the device, as in CUDA's exclusive-process mode."""
        return False

    def child_environment(self, hardware: Hardware, cpus: Sequence[int], gpu_id: str | None) -> dict[str, str]:
        """Return the environment variables for a measuring process on ``cpus``, limited to ``gpu_id`` if given."""
        return {}

    def skip_reason(self, variant: Variant, timed: bool) -> str | None:
        """Say why this process cannot run a variant on the device, although the machine meets its needs.

        Return None if it can. ``timed`` is False under ``--check``, which only verifies.
        """
        return None

    def driver(self) -> Driver | None:
        """Describe the driver that this process has opened, if that is what compiles the variants."""
        return None

    def compile(self, function: Callable[..., Any]) -> None:
        """Have the driver compile a variant now, so that this does not count against the variant's timeout."""
        return None

    def nearby_cpus(self) -> list[int]:
        """Return the CPUs on the NUMA node of this process's device, or none if that is not known."""
        return []

    def monitor(self) -> Monitor | None:
        """Start watching this process's device, if its state can be read."""
        return None

    def describe_array(self, value: Any) -> ArrayFacts | None:
        """Describe an array in this device's memory, or return None for any other value."""
        return None

    @abstractmethod
    def describe(self, number: int, machine: Machine) -> DeviceDescription:
        """Say what the device of this kind with this number is on a machine."""

    @abstractmethod
    def place(self, buffers: Buffers, arrays: str | None) -> Placement:
        """Put a case's buffers in the device's memory. ``arrays`` may name the array library: ``cupy`` or ``torch``."""

    @abstractmethod
    def timings(self, request: TimerRequest) -> list[Timing]:
        """Choose and warm up a variant's timers. The first gives its result; a second must time it from Python."""
