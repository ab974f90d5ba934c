"""What a policy answers."""

import enum
from collections.abc import Collection
from typing import NamedTuple, Protocol

from kernelfleet.kernels.api import Backend
from kernelfleet.kernels.dispatch.request import Request

ALL = frozenset(Backend)


class Verdict(enum.IntEnum):
    DISPATCHED = 0
    NO_VIABLE_BACKEND = 1
    INVALID = 2
    NULL = 3


class Decision(NamedTuple):
    verdict: Verdict
    backend: Backend | None
    #: None from a policy that picks only a backend.
    variant: str | None
    requires_promotion: bool
    #: Of every backend, allowed or not, in the policy's unit. None where it has no figure.
    costs: dict[Backend, float | None]
    #: The runner-up, a variant or a backend's name, if the policy cannot tell it from the pick.
    tied_with: str | None = None
    #: The request lies outside what was measured.
    extrapolated: bool = False

    @property
    def refused_reason(self) -> Verdict:
        return self.verdict


class Breakdown(NamedTuple):
    """What one choice costs. A part is None where it was not measured."""

    backend: Backend
    variant: str | None
    compute: float | None
    launch: float | None
    transfer: float | None
    promotion: float | None
    total: float | None


class Policy(Protocol):
    name: str
    unit: str

    def decide(self, request: Request, backends: Collection[Backend]) -> Decision: ...

    def explain(self, request: Request) -> list[Breakdown]: ...
