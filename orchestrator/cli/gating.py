"""The options that the gate commands share, and how a gate prints its conclusion and exits."""

import re
from typing import Annotated, NoReturn

from typer import Exit, Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.cli.output import say
from kernelfleet.orchestrator.model.outcome import GateOptions, Outcome, R

Threshold = Annotated[
    str | None, Option(metavar="PERCENT", help="The smallest change that counts, such as 5%. Default: 2% for a time.")
]
Strict = Annotated[bool, Option("--strict", help="Exit with 3 if anything is inconclusive or could not be judged.")]
AllowMissing = Annotated[
    bool, Option("--allow-missing", help="Pass even if the new side lacks or skips some cases of the old side.")
]
_LEAST_PERCENT, _MOST_PERCENT = 0.1, 10_000


def gate_options(
    threshold: str | None, strict: bool, default: float | None = None, measure: str | None = None
) -> GateOptions:
    return GateOptions(default if threshold is None else _parse_percent(threshold), strict, measure)


def _parse_percent(text: str) -> float:
    """Read ``5%`` or ``5`` as 0.05. A bare ``0.05`` or ``1.05`` is refused, since other tools mean 5% by it."""
    found = re.fullmatch(r"\s*\+?(\d{1,6}(?:\.\d*)?|\.\d+)\s*(%?)\s*", text)
    percent = float(found[1]) if found else 0.0
    if found and not found[2] and percent < 2 and not percent.is_integer():
        raise InputError(f"--threshold {text} could be a percentage, a fraction or a ratio; write it with %, as in 5%")
    if not _LEAST_PERCENT <= percent <= _MOST_PERCENT:
        raise InputError(f"--threshold must be from {_LEAST_PERCENT}% to {_MOST_PERCENT}%, such as 5%, not {text!r}")
    return percent / 100


def finish(outcome: Outcome[R]) -> NoReturn:
    """Say what a gate judged and what it did not, and exit with its code."""
    for line in outcome.closing_lines:
        say(line)
    raise Exit(outcome.exit_code)
