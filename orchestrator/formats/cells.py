"""Numbers and dates in a column of a spreadsheet. One cell that shows its convention settles it for the rest."""

import re
from collections.abc import Iterable

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats.timestamps import order_shown

_SPACING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_MARKS = {"point": (".", ","), "comma": (",", ".")}
_FORMS = {
    name: re.compile(rf"\+?(\d*|[1-9]\d{{0,2}}(\{thousands}\d{{2,3}})*\{thousands}\d{{3}})(\{mark}\d*)?([eE][+-]?\d+)?")
    for name, (mark, thousands) in _MARKS.items()
}


def _readings(text: str) -> list[str]:
    return [name for name, form in _FORMS.items() if form.fullmatch(_SPACING.sub("", text))]


def decimal_mark(cells: Iterable[str]) -> str | None:
    """``point`` or ``comma``, by the first cell that can be read only one way."""
    return next((found[0] for cell in cells if len(found := _readings(cell)) == 1), None)


def number(text: str, decimal: str | None, delimiter: str) -> float:
    readings = _readings(text)
    if not readings or not re.search(r"\d", text.lower().partition("e")[0]):
        raise InputError(f"the value {text!r} is not a positive number")
    if decimal is None:
        # The delimiter says which mark the file's writer uses for decimals, and so settles a cell that has it.
        decimal = "comma" if delimiter == ";" else "point"
        if _MARKS[decimal][1] in text:
            raise InputError(f"the value {text!r} is ambiguous; give --decimal point or --decimal comma")
    if decimal not in readings:
        raise InputError(f"the value {text!r} does not have a decimal {decimal}, as the file's other values do")
    mark, thousands = _MARKS[decimal]
    return float(_SPACING.sub("", text).replace(thousands, "").replace(mark, "."))


def date_order(cells: Iterable[str]) -> str | None:
    shown = {order: cell for cell in cells if (order := order_shown(cell)) in ("dmy", "mdy")}
    if len(shown) > 1:
        raise InputError(f"its dates disagree: {shown['dmy']!r} has the day first, and {shown['mdy']!r} the month")
    return next(iter(shown), None)
