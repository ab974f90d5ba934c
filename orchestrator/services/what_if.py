"""One dispatch decision, explained."""

from collections.abc import Collection
from typing import Any

from kernelfleet.kernels.dispatch import Backend, Op, Policy, Request, dispatch
from kernelfleet.kernels.dispatch.request import AXES, checked_shape, input_bytes
from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.orchestrator.formats.sizes import size_text

Row = dict[str, Any]
PLACES = ("cpu", "gpu", "cold")


def request_from(op: str, size: int | None, shape: tuple[int, ...] | None, where: str | None, **parts: int) -> Request:
    """The size may be left to the shape, or to the parts. ``where`` puts all of it in one place."""
    kind = Op.parse(op)
    if size is None and shape is not None and kind in AXES:
        size = input_bytes(kind, checked_shape(kind, shape))
    if size is None and not any(parts.values()):
        raise InputError(f"give the size of the inputs, such as 4MiB{', or --shape' * (kind in AXES)}")
    size = sum(parts.values()) if size is None else size
    if where is not None:
        if where.lower() not in PLACES:
            raise unknown("place", where, PLACES)
        if any(parts.values()):
            raise InputError("--where places all of the inputs, so it does not go with --gpu, --cpu or --cold")
        parts = {where.lower(): size}
    return Request(kind, size, parts.get("gpu", 0), parts.get("cpu", 0), parts.get("cold", 0), shape)


def explained(request: Request, backends: Collection[Backend], policy: Policy) -> list[Row]:
    """A row for each choice, with its costs. Every row carries the decision too."""
    decision = dispatch(request, backends, policy)
    common = {"policy": policy.name, "unit": policy.unit, "op": request.op.name, "verdict": decision.verdict.name}
    common |= {name: getattr(decision, name) for name in ("requires_promotion", "tied_with", "extrapolated")}
    lines = policy.explain(request)
    if not lines:
        raise InputError(f"too few results to fit {request.op.name.lower()}; `kernelfleet run dispatch` measures it")
    return [
        line._asdict()
        | {"backend": line.backend.name, "allowed": line.backend in backends}
        | {"chosen": (line.backend, line.variant) == (decision.backend, decision.variant)}
        | common
        for line in lines
    ]


def summary(request: Request, rows: list[Row]) -> str:
    asked = f"{request.op.name.lower()}, {size_text(request.total_bytes)}"
    pick = next((row for row in rows if row["chosen"]), None)
    if pick is None:
        return f"{asked}: no viable backend"
    notes = [f"ties with {pick['tied_with']}"] if pick["tied_with"] else []
    notes += ["needs promotion from disk"] * pick["requires_promotion"]
    if pick["extrapolated"]:
        guessed = request.op in AXES and request.shape is None
        notes.append("extrapolated: with no shape, one row is assumed" if guessed else "extrapolated")
    return "; ".join([f"{asked}: {pick['backend']}" + (f" ({pick['variant']})" if pick["variant"] else ""), *notes])
