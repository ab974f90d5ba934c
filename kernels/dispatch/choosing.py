"""The one entry point for every policy."""

from collections.abc import Iterable

from kernelfleet.kernels.api import Backend
from kernelfleet.kernels.dispatch.decision import ALL, Decision, Policy, Verdict
from kernelfleet.kernels.dispatch.request import Op, Request
from kernelfleet.kernels.dispatch.static import MAX_COST, STATIC


def dispatch(request: Request | None, backends: Iterable[Backend] = ALL, policy: Policy = STATIC) -> Decision:
    """The cheapest of the allowed backends. The first wins an exact tie."""
    if request is not None and type(getattr(request, "op", None)) is Op:
        return policy.decide(request, backends if type(backends) is frozenset else frozenset(backends))
    costs = dict.fromkeys(Backend, MAX_COST if policy is STATIC else None)
    return Decision(Verdict.NULL if request is None else Verdict.INVALID, None, None, False, dict(costs))
