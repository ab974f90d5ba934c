"""Names from other tools, made fit to store and to print."""

import re
import unicodedata
from pathlib import Path, PureWindowsPath
from typing import Any

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.model.records import digest

#: The variant of a result whose tool has none.
DEFAULT_VARIANT = "default"
Params = dict[str, bool | int | float | str]
#: Machines, variants and branches are indexed, and PostgreSQL limits the size of an index entry.
_LONGEST_SHORT_NAME = 500
_LONGEST_BENCHMARK = 10_000
_ODD_SPACE = re.compile(r"^ |(?<= ) | $")


def single_spaced(text: str) -> str:
    return " ".join(text.split())


def tidy(text: str) -> str:
    """Return text with single spaces, in Unicode's composed form (NFC)."""
    return unicodedata.normalize("NFC", single_spaced(text))


def short_name(kind: str, text: Any) -> str:
    """Return the tidy name of a machine, a variant, a commit or the like."""
    name = tidy(text) if isinstance(text, str) else ""
    if not 0 < len(name) <= _LONGEST_SHORT_NAME or not name.isprintable():
        raise InputError(f"the {kind} must be 1 to {_LONGEST_SHORT_NAME} printable characters, not {str(text)[:60]!r}")
    return name


def require_text(name: Any) -> None:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a name must be text, not {str(name)[:60]!r}")


def exact_name(text: Any) -> str:
    r"""Return a name that a program chose, so that two different ones stay different.

    Characters that would not show, such as a tab or a second space, are spelt as ``\t`` and ``\x20``. A very long name
    is cut, and ends with a hash of the whole.
    """
    require_text(text)
    name = unicodedata.normalize("NFC", text)
    if not name.isprintable():
        name = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in name)
    if " " in name:
        name = _ODD_SPACE.sub(r"\\x20", name)
    if len(name) > _LONGEST_BENCHMARK:
        name = f"{name[: _LONGEST_BENCHMARK - 17]}…{digest(name)}"
    return name


def without_folder(name: str, folder: Path) -> str:
    """Make the paths in a name relative to the folder of a build, which differs from one build to the next."""
    for spelling in (str(folder), str(folder).encode("unicode_escape").decode()):  # pytest escapes all but ASCII.
        name = name.replace(f"{exact_name(spelling)}/", "").replace(exact_name(spelling), ".")
    return name


def program_name(path: str) -> str:
    """Return a program's name without its folder, which often differs from one build to the next."""
    return exact_name(PureWindowsPath(path).name.removesuffix(".exe"))


def number_or_text(word: str) -> int | float | str:
    """Return a parameter's value as a number, if it is written as one."""
    if re.fullmatch(r"-?(0|[1-9]\d{0,17})", word):
        return int(word)
    if re.fullmatch(r"-?(0|[1-9]\d{0,17})\.\d+", word):
        return float(word)
    return word
