"""The two sides of ``ab``, as a plan holds them.

The plan of an ``ab`` run is an ordinary one whose variants are ``base:NAME`` and ``head:NAME``. Its other settings are
in the dictionary `Plan.duel`: the least change that counts as slower or faster, under ``threshold``; ``--extra-time``,
under ``extra_seconds``; the run's ``kind``; ``--measure``, under ``measure``; and a
`SideCode` under each of ``base`` and ``head``.
"""

from typing import TypedDict

SIDES = BASE, HEAD = ("base", "head")


class SideCode(TypedDict):
    """Where one side's code is, on the host that planned the run."""

    #: What messages call this side, such as its git ref.
    title: str
    #: The folder that holds this version of the code.
    root: str
    #: The work trees of both sides, from which neither may import.
    origins: list[str]
    #: The folder against which the command's relative paths are resolved, relative to ``root``.
    folder: str
    #: The text of every module under ``root``, for hosts that do not have it.
    texts: dict[str, str]
    #: The file under ``root`` that declares each benchmark.
    files: dict[str, str]
    #: For each benchmark that is not in ``files``, the installed module that declares it.
    modules: dict[str, str]


def named(side: str, variant: str) -> str:
    """Return the name that one side's variant has in the plan."""
    return f"{side}:{variant}"


def unnamed(name: str) -> tuple[str, str]:
    """Split a name in the plan, such as ``base:simd``, into the side and the variant."""
    side, _, variant = name.partition(":")
    return side, variant
