"""``-k``: choosing among ids such as ``linear[t=8,k=512,n=64]/simd``."""

from collections.abc import Sequence


def matching(ids: set[str], filters: Sequence[str]) -> set[str]:
    """What any filter matches: a whole id, or else every id that holds all of the filter's words."""
    kept: set[str] = set()
    for text in filters:
        kept |= {text} & ids or {one for one in ids if all(word in one for word in text.split())}
    return kept
