"""How long a history can go without a result before it counts as stopped."""

import itertools
import statistics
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

    It allows three usual pauses, so that one missed run passes. It also allows half as much again as a long pause that
    has recurred in the last month, such as a weekend.
    """
    least = _LEAST_SILENCE if len(starts) > 2 else _SILENCE_WITH_NO_RHYTHM
    pauses = {later: later - earlier for earlier, later in itertools.pairwise(starts) if later - earlier > _PAUSE}
    if not pauses:
        return least
    usual = statistics.median_low(list(pauses.values())[-_RECENT_PAUSES:])
    of_last_month = sorted(pause for ended, pause in pauses.items() if starts[-1] - ended < timedelta(days=31))
    return max(least, 3 * usual, *(1.5 * second_longest for second_longest in of_last_month[-2:-1]))
