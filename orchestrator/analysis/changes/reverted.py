"""Find the changes that were undone too soon to be levels of their own."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from kernelfleet.orchestrator.analysis.changes import noise, posterior
from kernelfleet.orchestrator.analysis.changes.detection import Change

#: Points are worth a search if they lie this many standard deviations from their level.
_FAR_OUT = 4
#: That search looks back this many points.
_LOOKS_BACK = 40


def reverted_changes(
    values: Sequence[float], lasting: Sequence[Change], threshold: float, search: Callable[[int, int], list[Change]]
) -> Iterator[tuple[Change, Change]]:
    """Yield each step that was found while it lasted and is not among ``lasting``, with the step that undid it.

    Once the old level is back, the detector takes the points between for outliers. ``search(start, end)`` runs it on a
    slice of the values, and so shows what it said at the time.
    """
    every = np.array(values, float)
    for first, last in itertools.pairwise([0, *(change.at for change in lasting), len(every)]):
        stretch = every[first:last]
        level = noise.quantile(stretch, 0.5)
        spread = noise.quantile(abs(stretch - level), 0.5) * 1.48
        is_far = abs(stretch - level) > max(_FAR_OUT * spread, threshold * abs(level))
        if not (is_far[1:] & is_far[:-1]).any():
            continue
        edges = first + np.flatnonzero(np.diff(is_far, prepend=False, append=False))
        for start, end in edges.reshape(-1, 2).tolist():
            if not (first < start and end < last and 2 <= end - start < posterior.SHORTEST):
                continue
            earliest = max(first, start - _LOOKS_BACK)
            for change in search(earliest, end):
                if earliest + change.at == start:
                    step = replace(change, at=start, possible_starts={start: 1.0}, gradual=False)
                    yield step, replace(step, at=end, before=step.after, after=level, possible_starts={end: 1.0})
