"""Which part of the history a question is about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kernelfleet.kernels.api import Params


@dataclass(frozen=True)
class Scope:
    """Each field that is given narrows the history. Within a list, a result needs to match only one entry."""

    #: Names, or patterns such as ``gpu-*``.
    machines: Sequence[str] = ()
    hardware_classes: Sequence[str] = ()
    benchmarks: Sequence[str] = ()
    variants: Sequence[str] = ()
    #: As for ``-k``.
    filters: Sequence[str] = ()
    #: The case must have every one of these parameters, and the run every one of these labels.
    params: Params = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    branch: str | None = None
    #: When it was measured, in ISO 8601 with an offset. ``until`` is not included.
    since: str | None = None
    until: str | None = None

    @property
    def has_every_case(self) -> bool:
        return not (self.benchmarks or self.variants or self.filters or self.params)
