"""Make the two plans of ``tune``: the search, and then a run that compares its winners with the other variants."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.model.plan import Plan
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.model.tuning import Config, TuningPlan, configured_name
from kernelfleet.workers.planning.reading import ReadBenchmarks

#: With no ``--time``, each variant gets this long on each case.
SECONDS_PER_SEARCH = 20.0
#: A dispatch table needs at least this many cases. With fewer, the second plan has a benchmark only for its winners.
FEWEST_CASES = 3
#: The most winning configurations of one variant that the second plan times.
_MOST_WINNERS = 12
#: The share of ``--time`` that is reserved for the second plan.
_SHARE_FOR_COMPARING = 0.2


def search_plan(reading: ReadBenchmarks, seconds: float | None) -> Plan:
    """Narrow a plan to the variants that have ``tune``, and add their configurations and the time for searching."""
    plan = reading.plan
    spaces = {
        benchmark: {name: facts["tune"] for name, facts in variants.items() if facts["tune"]}
        for benchmark, variants in reading.variants.items()
    }
    narrowed = (replace(t, variants=[v for v in t.variants if v in spaces[t.benchmark]]) for t in plan.tasks)
    plan = replace(plan, tasks=[task for task in narrowed if task.variants], must_beat={})
    if not plan.tasks:
        raise InputError("no chosen variant has anything to tune; give one tune=grid(UNROLL=[1, 2, 4])")
    if seconds is None:
        seconds = SECONDS_PER_SEARCH * plan.size
    else:
        seconds *= 1 - _SHARE_FOR_COMPARING
    variants = {benchmark: list(variant_facts) for benchmark, variant_facts in reading.variants.items()}
    return replace(plan, tuning=TuningPlan(seconds=seconds, spaces=spaces, variants=variants, search_run=None))


def comparison_plan(search: Plan, results: Sequence[Result], search_run: int) -> Plan | None:
    """Plan the second run, which times every variant and every case's winning configuration on each case.

    Dispatch tables and rankings use those times. ``results`` are the search's, and ``search_run`` is the number of its
    run. Return None if there is nothing to compare.
    """
    assert search.tuning
    cases, tasks = Counter(task.benchmark for task in search.tasks), []
    compared = {name for name, number in cases.items() if number >= FEWEST_CASES}
    compared |= {result.benchmark for result in results if _is_winner(result)}
    for task in search.tasks:
        if task.benchmark in compared:
            task = replace(task, variants=search.tuning["variants"][task.benchmark])
            for variant in search.tuning["spaces"][task.benchmark]:
                task = task.with_configs(variant, _winners(results, task.benchmark, variant))
            tasks.append(task)
    stage = TuningPlan(seconds=0, spaces={}, variants={}, search_run=search_run)
    return replace(search, tasks=tasks, tuning=stage) if tasks else None


def _is_winner(result: Result) -> bool:
    return bool(result.config is not None and result.search and result.config != result.search["default"])


def _winners(results: Sequence[Result], benchmark: str, variant: str) -> list[Config]:
    """Return the configurations, other than the default, that won the most cases.

    Every machine's most frequent winner comes first, then every machine's second, and so on.
    """
    configs: dict[str, Config] = {}
    wins: dict[str, Counter[str]] = {}
    for result in results:
        if (result.benchmark, result.variant) == (benchmark, variant) and _is_winner(result) and result.config:
            name = configured_name(variant, result.config)
            configs[name] = result.config
            wins.setdefault(result.machine, Counter())[name] += 1
    ranked = [
        (rank, name) for machine_wins in wins.values() for rank, (name, _) in enumerate(machine_wins.most_common())
    ]
    return [configs[name] for name in dict.fromkeys(name for _, name in sorted(ranked))][:_MOST_WINNERS]
