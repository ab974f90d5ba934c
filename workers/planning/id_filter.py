"""``-k``: choosing among ids such as ``linear[t=8,k=512,n=64]/simd``."""

import re
from collections.abc import Sequence


def matching(ids: set[str], filters: Sequence[str]) -> set[str]:
    """Return the ids that any filter matches: a whole id, or else every id that holds all of the filter's words.

    An id also answers to its short form, ``linear/simd``.
    """
    short = {one: re.sub(r"\[.*\]/", "/", one) for one in ids}
    kept: set[str] = set()
    for text in filters:
        whole = {one for one in ids if text in (one, short[one])}
        kept |= whole or {one for one in ids if all(word in one or word in short[one] for word in text.split())}
    return kept
