"""Explain one dispatch decision: what each backend would cost, and which the policy picks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

from kernelfleet.kernels.dispatch import ALL, STATIC, Backend, FittedPolicy, Op, Policy, Request, dispatch
from kernelfleet.kernels.dispatch.request import AXES, checked_shape, input_bytes
from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.formats.sizes import size_text
from kernelfleet.workers.model.records import CPU, Hardware, Machine

_UNMEASURED = "it has no table; `kernelfleet run dispatch` measures one"
PLACES = ("cpu", "gpu", "cold")


class CostRow(TypedDict):
    """The costs of one backend or variant, in ``unit``. A cost is None if it was not measured.

    The fields from ``policy`` on describe the whole decision, and are the same in every row.
    """

    backend: str
    variant: str | None
    compute: float | None
    launch: float | None
    transfer: float | None
    promotion: float | None
    total: float | None
    allowed: bool
    chosen: bool
    policy: str
    unit: str
    op: str
    verdict: str
    requires_promotion: bool
    tied_with: str | None
    extrapolated: bool


@dataclass(frozen=True)
class Explanation:
    #: The decision in one line.
    summary: str
    rows: list[CostRow]
    #: None if no backend is viable.
    pick: CostRow | None


@dataclass(frozen=True)
class MachinePick:
    machine: str
    device: str
    #: What its table picks, or else why that has no pick.
    pick: CostRow | None
    reason: str | None
    #: The backend that the fixed rules pick, among those that the machine has.
    static: str | None


def request_from(
    op: str, size: int | None, shape: tuple[int, ...] | None, where: str | None, parts: Mapping[str, int] | None = None
) -> Request:
    """Build a request. ``parts`` gives the bytes in each of `PLACES`, or else ``where`` puts all of them in one.

    If ``size`` is None, it is worked out from ``shape``, or else as the sum of ``parts``.
    """
    kind, parts = Op.parse(op), parts or {}
    if size is None and shape is not None and kind in AXES:
        size = input_bytes(kind, checked_shape(kind, shape))
    if size is None and not any(parts.values()):
        raise InputError("give the size of the inputs, such as 4MiB" + (", or --shape" if kind in AXES else ""))
    if size is None:
        size = sum(parts.values())
    if where is not None:
        if where.lower() not in PLACES:
            raise unknown("place", where, PLACES)
        if any(parts.values()):
            raise InputError("--where places all of the inputs, so it does not go with --gpu, --cpu or --cold")
        parts = {where.lower(): size}
    return Request(kind, size, parts.get("gpu", 0), parts.get("cpu", 0), parts.get("cold", 0), shape)


def explain(request: Request, policy: Policy, backends: Collection[Backend] = ALL) -> Explanation:
    decision = dispatch(request, backends, policy)
    rows = [
        CostRow(
            backend=line.backend.name,
            variant=line.variant,
            compute=line.compute,
            launch=line.launch,
            transfer=line.transfer,
            promotion=line.promotion,
            total=line.total,
            allowed=line.backend in backends,
            chosen=(line.backend, line.variant) == (decision.backend, decision.variant),
            policy=policy.name,
            unit=policy.unit,
            op=request.op.name,
            verdict=decision.verdict.name,
            requires_promotion=decision.requires_promotion,
            tied_with=decision.tied_with,
            extrapolated=decision.extrapolated,
        )
        for line in policy.explain(request)
    ]
    if not rows:
        raise InputError(f"too few results to fit {request.op.name.lower()}; `kernelfleet run dispatch` measures it")
    pick = next((row for row in rows if row["chosen"]), None)
    return Explanation(_summary(request, pick), rows, pick)


def picks_of_each(request: Request, machines: Sequence[Machine], policies: Sequence[FittedPolicy]) -> list[MachinePick]:
    """Return what each machine's tables pick, the cheapest first. A machine may have none, or one for each GPU."""
    found = []
    for machine in machines:
        static = explain(request, STATIC, backends_of(machine.hardware)).pick
        unfitted = MachinePick(machine.name, CPU, None, _UNMEASURED, static["backend"] if static else None)
        own = [policy for policy in policies if policy.source["machine"] == machine.name]
        found += [_with_pick(unfitted, request, policy) for policy in own] or [unfitted]
    return sorted(found, key=lambda one: (one.pick and one.pick["total"]) or float("inf"))


def _with_pick(unfitted: MachinePick, request: Request, policy: FittedPolicy) -> MachinePick:
    try:
        explanation = explain(request, policy)
    except InputError as error:
        return replace(unfitted, device=policy.source["device"], reason=str(error))
    reason = None if explanation.pick else explanation.summary
    return replace(unfitted, device=policy.source["device"], pick=explanation.pick, reason=reason)


def backends_of(hardware: Hardware) -> set[Backend]:
    backends = {Backend.CPU_SCALAR, Backend.CPU_SIMD}
    if hardware.gpus:
        backends.add(Backend.GPU_COMPUTE)
    if any(gpu.get("tensor_cores") for gpu in hardware.gpus):
        backends.add(Backend.GPU_TENSOR_CORE)
    if any(name.startswith("NPU") for name in hardware.accelerators):
        backends.add(Backend.NPU)
    return backends


def _summary(request: Request, pick: CostRow | None) -> str:
    asked = f"{request.op.name.lower()}, {size_text(request.total_bytes)}"
    if pick is None:
        return f"{asked}: no viable backend"
    parts = [f"{asked}: {pick['backend']}" + (f" ({pick['variant']})" if pick["variant"] else "")]
    if pick["tied_with"]:
        parts.append(f"ties with {pick['tied_with']}")
    if pick["requires_promotion"]:
        parts.append("needs promotion from disk")
    if pick["extrapolated"]:
        lacks_shape = request.op in AXES and request.shape is None
        parts.append("extrapolated: with no shape, one row is assumed" if lacks_shape else "extrapolated")
    return "; ".join(parts)
