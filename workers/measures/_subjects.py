"""What a measure is given to read. Neither kind of subject is being timed any more."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from kernelfleet.workers.system.process import Exit


@dataclass(frozen=True)
class VariantSubject:
    """A variant that has been verified and timed."""

    #: Enter this around `call`. It puts the variant on its CPUs, and restores its inputs afterwards.
    running: Callable[[], AbstractContextManager[None]]
    #: Makes some calls as they were timed. It is None on a GPU, and if the timeout leaves no room for more.
    call: Callable[[int], object] | None
    #: How many calls make a sample.
    calls: int
    #: The largest error that verification found, and the spacing of the output's coarsest type around 1.
    error: float | None
    rounding: float
    #: A compiled variant's library, and the bytes that it kept from its first call.
    library: Path | None
    kept_bytes: int
    #: From ``--counters``.
    counters: Sequence[str]


@dataclass(frozen=True)
class ProgramSubject:
    """The starts of a program that gave one result."""

    starts: Sequence[Exit]
    #: The file that its ``size`` names.
    sized_file: Path | None
