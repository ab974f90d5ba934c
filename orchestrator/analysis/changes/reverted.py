"""Find the changes that were undone too soon to be levels of their own."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from kernelfleet.orchestrator.analysis.changes import noise, posterior
from kernelfleet.orchestrator.analysis.changes.detection import Change, levels_between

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
    cuts = [0, *(change.at for change in lasting), len(every)]
    levels = levels_between(every, cuts[1:-1])
    for index, (first, last) in enumerate(itertools.pairwise(cuts)):
        apart = abs(every[first:last] - levels[index])
        is_far = apart > max(_FAR_OUT * 1.48 * noise.quantile(apart, 0.5), threshold * abs(levels[index]))
        if not (is_far[1:] & is_far[:-1]).any():
            continue
        edges = first + np.flatnonzero(np.diff(is_far, prepend=False, append=False))
        for start, end in edges.reshape(-1, 2).tolist():
            if not (start and end < len(every) and 2 <= end - start < posterior.SHORTEST):
                continue
            earliest, after = max(cuts[index - (start == first)], start - _LOOKS_BACK), levels[index + (end == last)]
            for change in search(earliest, end):
                if earliest + change.at == start:
                    step = replace(change, at=start, possible_starts={start: 1.0}, gradual=False)
                    yield step, replace(step, at=end, before=step.after, after=after, possible_starts={end: 1.0})
