"""The probability that a level starts at each point, summed over every segmentation and every level on a grid."""

import math

import numpy as np

from kernelfleet.kernels.vector.jit import kernel
from kernelfleet.orchestrator.analysis.changes.noise import REACH

#: The fewest points between two changes. A shorter excursion is treated as a burst of outliers.
SHORTEST = 5


@kernel
def likelihoods(
    logs: np.ndarray, levels: np.ndarray, steps: np.ndarray, table: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Set ``out[t, g]`` to the likelihood of point t if the true level is ``levels[g]``.

    ``table`` is the noise's density, centred on index `REACH`. ``steps[t]`` is the distance between two of its entries
    for point t, on the log scale, so a noisier point has a larger step.
    """
    for t in range(len(logs)):
        for g in range(len(levels)):
            at = min(max((logs[t] - levels[g]) / steps[t] + REACH, 0.0), 2 * REACH - 1e-6)
            value = table[int(at)] + (at - int(at)) * (table[int(at) + 1] - table[int(at)])
            out[t, g] = value if weights[t] == 1 else value ** weights[t]


@kernel
def _sweep(like: np.ndarray, odds: np.ndarray, first: int, last: int, state: np.ndarray, ends: np.ndarray) -> float:
    """Run the forward pass, and return the log weight of the whole series.

    ``ends[t]`` is set to the log weight of the points before t, given that a segment ends there.

    ``state[age, g]`` is the weight of being at level g for ``age + 1`` points; its last row takes all greater ages.
    The first and the last segment need only ``first`` and ``last`` points.
    """
    points, levels = like.shape
    log_scale, entering = 0.0, 0.0
    for t in range(points):
        whole = total = 0.0
        for age in range(SHORTEST - 1, -1, -1):
            for g in range(levels):
                before = state[age - 1, g] if age else entering
                before += state[age, g] if age == SHORTEST - 1 else 0.0
                before += t == 0 and age == SHORTEST - first
                state[age, g] = before * like[t, g]
                total += state[age, g]
            whole = total if age == SHORTEST - 1 else whole
        for age in range(SHORTEST):
            for g in range(levels):
                state[age, g] /= total
        log_scale += math.log(total)
        ends[t + 1] = log_scale + math.log(whole / total + 1e-300)
        entering = whole / total * odds[t + 1]
    finished = 0.0
    for age in range(last - 1, SHORTEST):
        for g in range(levels):
            finished += state[age, g]
    return log_scale + math.log(finished + 1e-300)


def starts(like: np.ndarray, odds: np.ndarray, first: int, last: int) -> np.ndarray:
    """Return the probability that a level starts at each point.

    ``like`` is the matrix that `likelihoods` fills. ``odds[t]``, for t from 0 to the number of points, is the prior
    weight of a change to one level of the grid. ``first`` and ``last`` are the fewest points that the first and the
    last level may have.
    """
    before, after = np.full((2, len(odds)), -np.inf)
    total = _sweep(like, odds, first, last, np.zeros((SHORTEST, like.shape[1])), before)
    _sweep(like[::-1].copy(), odds[::-1].copy(), last, first, np.zeros((SHORTEST, like.shape[1])), after)
    return np.asarray(np.exp(before + after[::-1] - total) * odds)[:-1]
