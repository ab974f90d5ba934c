"""Read numbers and dates in a column of a spreadsheet.

``1,234`` and ``01/02/2024`` are ambiguous. One cell that is not, such as ``1,234.5``, decides for the whole column.
"""

import re
from collections.abc import Iterable

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats.timestamps import order_shown
from kernelfleet.workers.programs.reading.problems import Ambiguous

_SPACING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
#: The decimal mark and the thousands separator of each convention.
_MARKS = {"point": (".", ","), "comma": (",", ".")}
_FORMS = {
    name: re.compile(rf"\+?(\d*|[1-9]\d{{0,2}}(\{thousands}\d{{2,3}})*\{thousands}\d{{3}})(\{mark}\d*)?([eE][+-]?\d+)?")
    for name, (mark, thousands) in _MARKS.items()
}
_MINUS = "-\u2212"
_PLAIN = re.compile(r"[0-9]+(\.[0-9]+)?")


def _conventions(text: str) -> list[str]:
    """Return the conventions in which the text is a number."""
    unspaced = _SPACING.sub("", text)
    return [name for name, form in _FORMS.items() if form.fullmatch(unspaced)]


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return ``point`` or ``comma``, going by the first cell that can be read in only one way."""
    for cell in cells:
        if not cell.isdigit():
            conventions = _conventions(cell.lstrip(_MINUS))
            if len(conventions) == 1:
                return conventions[0]
    return None


def number(text: str, decimal: str | None, delimiter: str) -> float:
    """Return a cell's positive number, given the file's decimal mark if that is known."""
    if (decimal == "point" or text.isdigit()) and _PLAIN.fullmatch(text):
        return float(text)
    conventions = _conventions(text)
    if not conventions or not re.search(r"\d", text.lower().partition("e")[0]):
        raise InputError(f"the value {text[:60]!r} is not a positive number")
    if decimal is None:
        # A file delimited by semicolons usually has decimal commas. That settles "1,5", but a cell with the
        # thousands separator stays ambiguous.
        decimal = "comma" if delimiter == ";" else "point"
        if _MARKS[decimal][1] in text:
            raise Ambiguous(f"the value {text!r} is ambiguous; give --decimal point or --decimal comma")
    if decimal not in conventions:
        raise Ambiguous(f"the value {text!r} does not have a decimal {decimal}, as the file's other values do")
    mark, thousands = _MARKS[decimal]
    return float(_SPACING.sub("", text).replace(thousands, "").replace(mark, "."))


def signed_number(text: str, decimal: str | None, delimiter: str) -> float:
    """Return a cell's number, which may be zero or negative."""
    digits = text.lstrip(_MINUS) if len(text) - len(text.lstrip(_MINUS)) == 1 else text
    if not _conventions(digits) or not re.search(r"\d", digits.lower().partition("e")[0]):
        raise InputError(f"the value {text[:60]!r} is not a number")
    return number(digits, decimal, delimiter) * (1 if digits == text else -1)


def date_order(cells: Iterable[str]) -> str | None:
    """Return ``dmy`` or ``mdy``, if any of the dates shows which it is."""
    examples = {order_shown(cell): cell for cell in cells}
    if "dmy" in examples and "mdy" in examples:
        raise Ambiguous(f"its dates disagree: {examples['dmy']!r} has the day first, and {examples['mdy']!r} the month")
    return next((order for order in ("dmy", "mdy") if order in examples), None)
