"""How long a history can go without a result before it counts as stopped."""

import itertools
from collections.abc import Sequence
from datetime import datetime, timedelta

#: Runs that are closer together than this belong to one batch, such as a night's runs on several hosts.
_PAUSE = timedelta(hours=1)
_RECENT_PAUSES = 40
_LEAST_SILENCE = timedelta(days=1)
#: The limit for a history of one or two runs, which has no rhythm yet.
_SILENCE_WITH_NO_RHYTHM = timedelta(days=7)


def longest_silence(starts: Sequence[datetime]) -> timedelta:
    """Return the limit for runs that began at these times, the oldest first.

    It allows three usual pauses, so that one missed run passes. It also allows half as much again as the long pauses
    that recur, such as weekends.
    """
    gaps = [later - earlier for earlier, later in itertools.pairwise(starts)]
    pauses = sorted([gap for gap in gaps if gap > _PAUSE][-_RECENT_PAUSES:])
    least = _LEAST_SILENCE if len(gaps) > 1 else _SILENCE_WITH_NO_RHYTHM
    if not pauses:
        return least
    return max(least, 3 * pauses[(len(pauses) - 1) // 2], 1.5 * pauses[int(0.95 * (len(pauses) - 1))])
