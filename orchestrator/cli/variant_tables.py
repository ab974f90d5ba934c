"""What ``dispatch choose`` and ``export`` do for a user's own benchmark."""

from collections.abc import Sequence

from typer import Exit

from kernelfleet.kernels.api import case_id
from kernelfleet.kernels.dispatch.variant_table import Axis, Value, VariantTable
from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.options import Format
from kernelfleet.orchestrator.cli.output import say, show
from kernelfleet.orchestrator.model.outcome import INCOMPLETE
from kernelfleet.orchestrator.panels.blocks import Line
from kernelfleet.orchestrator.services import variant_tables as service
from kernelfleet.orchestrator.services.database import connect


def fitted(
    db: str | None,
    benchmark: str,
    machine: str | None,
    device: str | None,
    all_classes: bool,
    eligible: service.Eligible = service.ANY_VARIANT,
) -> VariantTable:
    if all_classes and device:
        raise InputError("--all-classes picks among variants on the CPU, so it does not go with --device")
    with connect(db) as database:
        if all_classes:
            found, notes = service.fit_table_for_all_classes(database, benchmark, eligible)
        else:
            found, notes = service.fit_table(database, benchmark, machine, device, eligible)
    for note in notes:
        say(f"warning: {note}")
    return found


def choose(found: VariantTable, words: Sequence[str], hardware_class: str | None, shown: Format) -> None:
    pick = service.choose(found, _parse_params(found.axes, words), hardware_class)
    line = f"{case_id(pick['benchmark'], pick['params'])}: {pick['choice'] or 'no choice is safe on this hardware'}"
    remarks = [
        _not_measured(axis, pick["params"][axis.name])
        for axis in found.axes
        if not axis.covers(pick["params"][axis.name])
    ]
    if pick["chosen"] and pick["hardware_class"] is None:
        remarks.append("this is the default, because the table does not cover this host's hardware")
    show([pick], shown, lambda: [Line("; ".join([line, *remarks]))])
    if not pick["chosen"]:
        raise Exit(INCOMPLETE)


def _not_measured(axis: Axis, value: Value) -> str:
    if axis.is_text:
        return f"{axis.name}={value} was never measured, only {', '.join(map(str, axis.values))}"
    return f"{axis.name} is outside the sizes that were measured"


def _parse_params(axes: Sequence[Axis], words: Sequence[str]) -> dict[str, Value]:
    """Read ``m=64 k=512``, ``m=64,k=512``, or bare values in the order of the parameters that vary."""
    varying = iter(axis.name for axis in axes if len(axis.values) > 1)
    text_axes = {axis.name for axis in axes if axis.is_text}
    params: dict[str, Value] = {}
    for word in words:
        is_one_text = word.partition("=")[0] in text_axes and word.count("=") == 1
        for item in [word] if is_one_text else filter(None, word.split(",")):
            name, equals, text = (part.strip() for part in item.partition("="))
            if not equals:
                name, text = next(varying, ""), name
            if not name or name in params:
                raise InputError(f"{item!r} is one value too many; give each parameter once, as NAME=VALUE")
            params[name] = text if name in text_axes else _number(text)
    return params


def _number(text: str) -> Value:
    """Read a number, or a boolean as 1 or 0. Anything else stays text, for the dispatch table to report as an error."""
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text
