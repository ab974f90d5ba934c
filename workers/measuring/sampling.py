"""Shuffled rounds, in blocks with fresh buffers, until every interval is narrow or its budget is spent."""

import itertools
import random
import time
from collections.abc import Callable

from kernelfleet.workers.measuring.contender import Contender
from kernelfleet.workers.measuring.noise import HostWatch
from kernelfleet.workers.stats.medians import FEWEST, estimate

#: An interval is narrow enough when half of it is this share of the median.
NARROW = 0.005
#: Fewer rounds than this can look narrow by luck.
CONVINCING = 20
MOST_ROUNDS = 2_000
_RESTARTS, _ROUNDS_A_PLACEMENT = 3, 4

#: Applies a step to some contenders, dropping any that fail from the list of those alive.
Each = Callable[[list[Contender], Callable[[Contender], object]], None]


def sample(
    alive: list[Contender],
    each: Each,
    reallocate: Callable[[list[Contender]], None],
    watch: HostWatch,
    budget: float,
    rng: random.Random,
) -> None:
    among_python = not all(contender.jitted for contender in alive)

    def wanted() -> list[Contender]:
        return [contender for contender in taking_part if contender in alive and _wants_more(contender, budget)]

    for restarts_left in reversed(range(_RESTARTS + 1)):
        if restarts_left < _RESTARTS:
            reallocate(alive)
        each(alive, lambda contender: contender.warm_up(among_python))
        for contender in alive:
            contender.sampling_s = 0
        taking_part, rounds = list(alive), 0
        while (taking_part := wanted()) and not all(map(_is_narrow, taking_part)):
            start = time.monotonic()
            reallocate(taking_part)
            cost = time.monotonic() - start
            for contender in taking_part:
                contender.charge(cost / len(taking_part))
            # Even the fewest samples span three placements. Later blocks are long enough to repay theirs.
            least, until = rounds + 2, start + (5 * cost if rounds >= FEWEST else 0)
            while (rounds < least or time.monotonic() < until) and (taking_part := wanted()):
                each(rng.sample(taking_part, len(taking_part)), Contender.sample)
                watch.probe()
                rounds += 1
            if restarts_left and any(map(_was_not_warm, alive)):
                break
        else:
            return


def sample_in_step(
    alive: list[Contender],
    each: Each,
    reallocate: Callable[[list[Contender]], None],
    watch: HostWatch,
    go_on: Callable[[], bool],
    rng: random.Random,
    from_python: bool,
) -> None:
    """A round whenever ``go_on`` returns, and for as long as it says so."""
    # Each variant is compared with itself on the other side, and so needs only one call path.
    each(alive, lambda contender: contender.warm_up(among_python=False, natively=not from_python))
    for rounds in itertools.count(1):
        # A process that restarts at the very end is told to stop, and must still have a sample to show.
        if not alive or (not go_on() and rounds > 1):
            return
        each(rng.sample(alive, len(alive)), Contender.sample)
        watch.probe()
        if rounds % _ROUNDS_A_PLACEMENT == 0:
            reallocate(alive)


def _wants_more(contender: Contender, budget: float) -> bool:
    count = len(contender.tracks[0].samples)
    # Rather fewer samples than a timeout: leave room for this one and the last verification.
    if count and contender.seconds_left < 3 * max(contender.call_ns / 1e9, contender.sampling_s / count):
        return False
    return count < FEWEST or (contender.sampling_s < budget and count < MOST_ROUNDS)


def _is_narrow(contender: Contender) -> bool:
    return all(len(t.samples) >= CONVINCING and estimate(t.samples).spread <= NARROW for t in contender.tracks)


def _was_not_warm(contender: Contender) -> bool:
    """A slow start can be steady for a while, and so pass for warm."""
    samples = contender.tracks[0].samples
    return len(samples) >= 2 and max(samples[-2:]) < contender.call_ns / 3 and contender.seconds_left > 1
