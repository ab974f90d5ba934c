"""The runner of ``tune``: search each variant's configurations on each case, and confirm the winner.

1. Batches of new configurations are timed briefly beside the best so far. Most are clear losers, and get no more time.
2. The few that are near the best are timed again, to choose a winner.
3. The winner is timed against the default in fresh processes. Only those times are reported, so luck in the search
   cannot be mistaken for a speed-up.
"""

import math
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import threadpoolctl

from kernelfleet.workers.model.events import Began, Event
from kernelfleet.workers.model.plan import Task
from kernelfleet.workers.model.records import Result, now
from kernelfleet.workers.model.tuning import Config, Dropped, SearchRecord, configured_name, idle_parameters
from kernelfleet.workers.runners.interface import Assignment
from kernelfleet.workers.runners.supervisor import Supervisor
from kernelfleet.workers.stats.medians import Estimate, paired_ratio
from kernelfleet.workers.stats.search import Search
from kernelfleet.workers.stats.significance import THRESHOLD
from kernelfleet.workers.stats.standings import speed_up

#: Configurations are identified by their index in the variant's list, and the first is the default.
_DEFAULT = 0
#: Seconds of sampling for a configuration during the search.
_SEARCH_BUDGET = 0.008
#: During the search, a configuration's timeout is this many seconds or a tenth of the search's time, whichever is more.
_LEAST_TIMEOUT = 2.0
_SMALLEST_BATCH = 4
#: The fastest few configurations, the finalists, are timed again side by side, several times over. Each time is a
#: *turn*, and this gives the most finalists in each turn. Every turn has new buffers, because memory layout can favour
#: either of two close rivals.
_FINALISTS = (6, 5, 4, 4, 3, 3, 3, 3, 2, 2)
#: A finalist's log time must be within this of the best one's, which is about 8%.
_NEAR_THE_BEST = 0.08
#: Finalists get this many turns even if the time has run out.
_FEWEST_TURNS = 2
#: The fraction of a search's time that is reserved for timing the finalists.
_SHARE_FOR_FINALISTS = 0.2
#: A speed-up must show in ``_CONFIRMATIONS`` fresh processes. Fewer are enough once its whole interval is above
#: ``_BEYOND_LUCK``, a ratio that a lucky memory layout cannot explain.
_CONFIRMATIONS, _BEYOND_LUCK = 3, 1.25
#: The most failed configurations, and the most timed ones, that a `SearchRecord` lists.
_MOST_DROPPED, _MOST_TIMED = 20, 200
_NO_GAIN = Estimate(1.0, 1.0, 1.0)
Measured = Generator[Event, None, dict[int, Result]]


def run(assignment: Assignment, tasks: Sequence[Task]) -> Generator[Event, None, None]:
    """Tune each variant of each task. Time that one search leaves unused goes to the later ones."""
    tuning = assignment.plan.tuning
    assert tuning
    searches = [(task, variant) for task in tasks for variant in task.variants]
    seconds_left = tuning["seconds"] * len(searches) / assignment.plan.size
    winners: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for done, (task, variant) in enumerate(searches):
        yield Began(assignment.machine.name, task)
        hints = winners[task.benchmark, variant]
        tuner = _Tuner(assignment, task, variant, tuning["spaces"][task.benchmark][variant], hints)
        yield from tuner.tune(seconds_left / (len(searches) - done))
        seconds_left -= tuner.seconds
        hints[:] = [*tuner.search.ranking[:1], *hints][:_SMALLEST_BATCH]


class _Tuner:
    """Tunes one variant on one case.

    ``space`` lists the variant's configurations. ``hints`` are the indices of those to try first, because they were the
    fastest on earlier cases.
    """

    def __init__(
        self, assignment: Assignment, task: Task, variant: str, space: Sequence[Config], hints: Sequence[int]
    ) -> None:
        self._assignment, self._task, self._variant, self._space = assignment, task, variant, space
        self._setup = assignment.child_setup([task])
        self._failures: dict[int, Result] = {}
        #: A hash of the machine code of each configuration that was compiled.
        self._built: dict[int, str] = {}
        self.search = Search(space, hints)
        #: Seconds spent so far, not counting waits for the host's lock.
        self.seconds = 0.0

    def tune(self, allowed: float) -> Iterator[Event]:
        """Search for ``allowed`` seconds, and yield the winner's result. At least one batch is always tried."""
        settings = self._setup.settings
        timeouts = [min(settings.timeout, max(_LEAST_TIMEOUT, allowed / 10)), settings.timeout]
        for timeout in dict.fromkeys(timeouts):
            short_trials = replace(settings, budget=min(settings.budget, _SEARCH_BUDGET), timeout=timeout)
            with closing(Supervisor(replace(self._setup, settings=short_trials))) as process:
                first = yield from self._try(process, [_DEFAULT])
                if first[_DEFAULT].status == "timeout" and timeout < settings.timeout:
                    # The case is slow even in the default configuration, so the others must be allowed as long.
                    self.search.failed.clear()
                    self._failures.clear()
                    continue
                # Reserve time for confirming the winner. That starts new processes, whose cost is estimated from the
                # time that the default has just taken, and it samples with the full budget.
                for_confirming = 1.5 * self.seconds + 2 * settings.budget
                deadline = max(allowed / 2, allowed - for_confirming)
                yield from self._explore(process, max(allowed / 2, deadline - _SHARE_FOR_FINALISTS * allowed))
                yield from self._race(process, deadline)
                break
        yield from self._conclude()

    def _explore(self, process: Supervisor, deadline: float) -> Iterator[Event]:
        """Try new configurations until there are none, or the search has taken ``deadline`` seconds."""
        batch_size = max(_SMALLEST_BATCH, len(self._assignment.cpus))
        last_batch_seconds = 0.0
        while not last_batch_seconds or self.seconds + last_batch_seconds / 2 < deadline:
            before, start = self.seconds, time.monotonic()
            with threadpoolctl.threadpool_limits(1):  # Idle BLAS threads would spin while the batch is timed.
                batch = self.search.suggest(batch_size + len(self.search.tried) // 25)
            self.seconds += time.monotonic() - start
            if not batch:
                return
            results = yield from self._try(process, self.search.ranking[:1] + batch)
            if not self.search.levels and all(result.status == "skipped" for result in results.values()):
                return  # This machine cannot run the variant at all.
            last_batch_seconds = self.seconds - before

    def _race(self, process: Supervisor, deadline: float) -> Iterator[Event]:
        """Time the finalists again in turns, dropping the slowest, until one is left or the turns or time run out."""
        last_turn = 0.0
        for turn, count in enumerate(_FINALISTS):
            ranking, levels = self.search.ranking, self.search.levels
            finalists = [index for index in ranking[:count] if levels[index] - levels[ranking[0]] < _NEAR_THE_BEST]
            if len(finalists) < 2 or (turn >= _FEWEST_TURNS and self.seconds + last_turn > deadline):
                return
            before = self.seconds
            yield from self._try(process, finalists)
            last_turn = self.seconds - before

    def _conclude(self) -> Iterator[Event]:
        """Time the fastest configuration against the default, and yield its result if it is confirmed to be faster.

        Otherwise yield the default's result, unless the default does not work. If the fastest configuration now fails,
        the next fastest takes its place.
        """
        while self.search.ranking:
            candidate = self.search.ranking[0]
            results, gain = yield from self._confirm(candidate)
            if results[candidate].status == "ok":
                has_default = _DEFAULT not in self.search.failed
                chosen = candidate if gain or not has_default else _DEFAULT
                default_ns = results[_DEFAULT].median_ns if has_default else None
                yield self._reported(results[chosen], default_ns, gain or _NO_GAIN if has_default else None)
                return
        yield self._reported(self._failures[_DEFAULT], None, None)

    def _confirm(self, candidate: int) -> Generator[Event, None, tuple[dict[int, Result], Estimate | None]]:
        """Return the last results of a candidate and the default, and its speed-up if every process showed one."""
        pair = [index for index in dict.fromkeys((_DEFAULT, candidate)) if index not in self.search.failed]
        medians: list[float] = []
        rounds: list[tuple[float, float]] = []
        for _ in range(_CONFIRMATIONS):
            with closing(Supervisor(self._setup)) as process:
                results = yield from self._measure(process, pair)
            ratio = speed_up(results[candidate], results[_DEFAULT]) if len(pair) == 2 else None
            if ratio is None or ratio.median <= 1 + THRESHOLD:
                return results, None
            medians.append(ratio.median)
            rounds += zip(results[_DEFAULT].samples_ns, results[candidate].samples_ns, strict=False)
            pooled = paired_ratio(*zip(*rounds, strict=True))
            if pooled.low > _BEYOND_LUCK:
                break
        # Widen the interval to include each process's own median, because their memory layouts differ.
        gain = Estimate(pooled.median, min(pooled.low, *medians), max(pooled.high, *medians))
        return results, gain if gain.low > 1 else None

    def _try(self, process: Supervisor, indices: Sequence[int]) -> Measured:
        """Measure some configurations side by side, and let the search learn from their times."""
        results = yield from self._measure(process, indices)
        self.search.record({index: result.median_ns for index, result in results.items() if result.median_ns})
        return results

    def _measure(self, process: Supervisor, indices: Sequence[int]) -> Measured:
        names = {configured_name(self._variant, self._space[index]): index for index in indices}
        task = self._task.with_configs(self._variant, [self._space[index] for index in indices])
        results: dict[int, Result] = {}

        def work() -> Iterator[Event]:
            start = time.monotonic()
            for result in process.measure(replace(task, variants=list(names))):
                if result:
                    results[names[result.variant]] = result
                yield None
            self.seconds += time.monotonic() - start

        yield from self._assignment.with_host_lock(work())
        failures = {index: result for index, result in results.items() if result.status != "ok"}
        self._failures |= failures
        self._built |= {index: result.machine_code for index, result in results.items() if result.machine_code}
        self.search.failed |= failures.keys()
        return results

    def _reported(self, result: Result, default_ns: float | None, gain: Estimate | None) -> Result:
        levels, ranking = self.search.levels, self.search.ranking
        dropped = [
            Dropped(config=self._space[index], status=failure.status, reason=str(failure.reason))
            for index, failure in sorted(self._failures.items())
        ]
        record = SearchRecord(
            space=len(self._space),
            tried=len(self.search.tried),
            default=self._space[_DEFAULT],
            default_ns=default_ns,
            speedup=gain.median if gain else None,
            low=gain.low if gain else None,
            high=gain.high if gain else None,
            dropped=dropped[:_MOST_DROPPED],
            dropped_count=len(dropped),
            timed=[(self._space[i], math.exp(levels[i] - levels[ranking[0]])) for i in ranking[:_MOST_TIMED]],
            idle=idle_parameters([(self._space[index], code) for index, code in self._built.items()]),
        )
        config = result.config if result.status == "ok" else None
        return replace(
            result, variant=self._variant, config=config, search=record, machine_code=None, measured_at=now()
        )
