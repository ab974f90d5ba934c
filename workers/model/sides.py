"""``ab`` on one host: two versions of some benchmarks, in processes of their own, taking turns.

A duel is an ordinary plan whose variants are ``base:NAME`` and ``head:NAME``, with both sides' code in ``duel``.
Each result has one sample for each pair of processes.
"""

SIDES = BASE, HEAD = ("base", "head")


def named(side: str, variant: str) -> str:
    return f"{side}:{variant}"


def unnamed(name: str) -> tuple[str, str]:
    side, _, variant = name.partition(":")
    return side, variant
