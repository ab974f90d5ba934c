"""How a case's budget is shared, and how long a run is forecast to take."""

import random
from types import SimpleNamespace

import pytest
from support.fixtures import machine, plan

from kernelfleet.orchestrator.analysis.time_left import TimeLeft
from kernelfleet.orchestrator.cli import progress
from kernelfleet.workers.measuring.sampling import Sampler
from kernelfleet.workers.model.events import Began
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Result, case_key
from kernelfleet.workers.planning import forecast
from kernelfleet.workers.planning.selection import select

BUDGET, SAMPLE_SECONDS = 10.0, 0.25


class MadeUpRun:
    """A variant whose samples are drawn from a noisy distribution, and each cost the same."""

    seconds_left, is_native = 1e9, True

    def __init__(self, ns, seed):
        self.call_ns, self._rng = ns, random.Random(seed)
        self.variant = SimpleNamespace(role="kernel")
        self.timings = [SimpleNamespace(timer=SimpleNamespace(clock="native"), samples=[])]

    def warm_up(self, has_python_rival):
        pass

    def charge(self, seconds):
        pass

    def sample(self):
        self.timings[0].samples.append(self.call_ns * self._rng.lognormvariate(0, 0.3))
        self.sampling_s += SAMPLE_SECONDS


def sample_counts(*times):
    runs = [MadeUpRun(ns, seed) for seed, ns in enumerate(times)]

    def for_each(some, step):
        for run in some:
            getattr(run, step.__name__, lambda run=run: step(run))()

    Sampler(runs, for_each, lambda _: None, lambda: None, random.Random(0)).sample(BUDGET)
    return [len(run.timings[0].samples) for run in runs]


def test_a_clear_winner_leaves_every_variant_its_own_budget():
    assert sample_counts(100, 500, 900, 900) == [40] * 4


def test_an_open_race_is_measured_for_longer_within_the_cases_budget():
    first, second, *beaten = sample_counts(100, 100, 900, 900)
    assert first == second == 60
    assert beaten == [20, 20]


def test_the_forecast_follows_the_hosts_measured_speed(monkeypatch):
    chosen, benchmarks = select(["full"], [], Settings())
    minutes = {}
    for slowness in (1, 4):
        speeds = forecast.Speeds(*(speed / slowness for speed in forecast.TYPICAL))
        monkeypatch.setattr(forecast, "measure_speeds", lambda speeds=speeds: speeds)
        minutes[slowness] = forecast.total_seconds(chosen, forecast.expected_seconds(chosen, benchmarks)) / 60
    assert minutes[4] > 2 * minutes[1]


def test_a_run_that_is_slower_than_forecast_corrects_it():
    """Nine minutes were forecast, and 62% of the work has taken ten."""
    left = TimeLeft({"op": {str(case): 5.4 for case in range(100)}})
    for case in range(62):
        left.finished("op", str(case), 600 / 62)
    assert left.seconds == pytest.approx(38 * 600 / 62, rel=0.05)


def test_compiling_is_expected_once_for_each_benchmark():
    left = TimeLeft({name: {"1": 1.0, "2": 1.0} for name in "ab"})
    left.finished("a", "1", 31)
    assert left.seconds == pytest.approx(3 + 30)


def test_progress_says_how_long_is_left(monkeypatch, capsys):
    tasks, clock = plan(4).tasks, SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with progress.LiveProgress({"op": {case_key("op", task.params): 120 for task in tasks}}) as live:
        live.expect(machine("m"), 8)
        for task in tasks[:3]:
            live.notice(Began("m", task))
            clock.now += 400
    lines = capsys.readouterr().err.splitlines()
    assert lines[0].endswith("(about 8 min left)")
    assert lines[2].endswith("(about 12 min left)")


def test_progress_shows_the_end_of_a_failed_programs_log_line_by_line(capsys):
    reason = "the build failed; its log ends:\n" + "\n".join(f"line {number}" for number in range(30))
    with progress.LiveProgress() as live:
        live.expect(machine("m"), 1)
        live.notice(Result("m", "op", {"n": 0}, "v", "crashed", reason))
    first, *log = capsys.readouterr().err.splitlines()
    assert first.endswith("crashed: the build failed; its log ends:")
    assert log == [f"    line {number}" for number in range(18, 30)]
