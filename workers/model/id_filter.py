"""``-k``: choosing among ids such as ``linear[t=8,k=512,n=64]/simd``."""

import re
from collections.abc import Sequence

from kernelfleet.kernels.api.spelling import composed


def matching(ids: set[str], filters: Sequence[str]) -> set[str]:
    """Return the ids that any filter matches.

    A filter that is exactly an id matches only that id. Any other filter matches every id that contains all of its
    words. The short form of an id, such as ``linear/simd``, counts too, and so matches every case.
    """
    forms = {full_id: (composed(full_id), re.sub(r"\[.*\]/", "/", composed(full_id))) for full_id in ids}
    kept: set[str] = set()
    for text in map(composed, filters):
        words = text.split()
        exact_matches = {full_id for full_id in ids if text in forms[full_id]}
        kept |= exact_matches or {
            full_id for full_id, (long, short) in forms.items() if all(word in long or word in short for word in words)
        }
    return kept
