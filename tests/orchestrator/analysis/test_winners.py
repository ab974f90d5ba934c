"""One rule ranks a case's variants, whatever the noise."""

import numpy as np
from support.fixtures import timed

from kernelfleet.orchestrator.analysis.leads import time_on
from kernelfleet.orchestrator.analysis.winners import verdict_on
from kernelfleet.orchestrator.services.winners import CaseSummary, winners_in_words
from kernelfleet.workers.stats.standings import standings


def noisy_case(rng):
    """Variants on mixed call paths, which stop after different numbers of rounds while the host's speed drifts."""
    weather = np.exp(np.cumsum(rng.normal(0, rng.choice([0.001, 0.05, 0.3]), 40)))
    is_native = rng.random(rng.integers(2, 6)) < 0.7
    case = []
    for index, native in enumerate(is_native):
        rounds, ns, noise = rng.integers(3, 41), rng.choice([25, 26, 30, 100]), rng.choice([0.002, 0.05, 0.8])
        own, from_python = ((ns + extra) * weather[:rounds] * rng.lognormal(0, noise, rounds) for extra in (0, 20))
        facts = {"role": str(rng.choice(["kernel", "kernel", "peer", "baseline", "yardstick"]))}
        if not native:
            own, facts["clock"] = from_python, "python"
        elif not all(is_native):
            facts["python_samples_ns"] = from_python.tolist()
        case.append(timed(f"v{index}", own.tolist(), **facts))
    return case


def test_no_winner_is_slower_than_a_rival_and_an_undecided_case_is_no_win():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(1_500):
        case = noisy_case(rng)
        verdict, rivals = verdict_on(case), [result for result in case if result.role != "yardstick"]
        if len(rivals) < 2:
            continue
        assert verdict.path == ("python" if any(result.clock == "python" for result in rivals) else "native")
        assert verdict.time_ns == min(time_on(result, verdict.path) for result in rivals)
        assert verdict.lead.ratio >= 1
        assert verdict.lead.rival_ns >= verdict.lead.own_ns == verdict.time_ns
        ranks = {name: standing.rank for name, standing in standings(case).items()}
        assert all(rank != "winner" for name, rank in ranks.items() if name != verdict.winner.variant)
        assert (ranks[verdict.winner.variant] == "undecided") == bool(verdict.undecided)
        assert ("on 1 of 1 case" in winners_in_words([CaseSummary(verdict, None)], [], None)) != bool(verdict.undecided)
        seen.add(ranks[verdict.winner.variant])
    assert seen == {"winner", "tie", "undecided"}


def test_a_variant_that_loses_on_native_times_is_still_ranked_from_python():
    simd = timed("simd", [24] * 8, python_samples_ns=[25] * 8)
    packed = timed("packed", [20] * 8, python_samples_ns=[21, 400, 22, 500, 450, 21, 480, 23])
    verdict = verdict_on([simd, packed, timed("numpy", [103] * 8, clock="python", role="peer")])
    assert verdict.winner is simd
    assert verdict.lead.ratio > 4
