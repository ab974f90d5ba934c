"""Say who wins the most cases. A tie is not a win, and a case that was not run is not a loss."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kernelfleet.orchestrator.formats.text import count, in_a_sentence

_MOST_LEADERS = 3


class Contest(NamedTuple):
    """The machines or variants that share the first place on one case, and all that ran it."""

    firsts: Sequence[str]
    entrants: Collection[str]


def most_wins(contests: Sequence[Contest]) -> str:
    """Return a sentence without its full stop, such as ``simd is the fastest on 3 of 4 cases``."""
    wins = Counter(contest.firsts[0] for contest in contests if len(contest.firsts) == 1)
    if not wins:
        [(tied, ties)] = Counter(tuple(sorted(contest.firsts)) for contest in contests).most_common(1)
        return f"{in_a_sentence(tied)} tie for first on {ties:,} of {_cases_run(tied, contests)}"
    most = max(wins.values())
    leaders = sorted(name for name, won in wins.items() if won == most)
    clauses = [_score(name, most, contests) for name in leaders[:_MOST_LEADERS]]
    if len(leaders) > _MOST_LEADERS:
        clauses.append(f"{count(len(leaders) - _MOST_LEADERS, 'other')} won as many")
    return "; ".join(clauses)


def _score(name: str, wins: int, contests: Sequence[Contest]) -> str:
    ties = sum(name in contest.firsts for contest in contests) - wins
    score = f"{name} is the fastest on {wins:,} of {_cases_run([name], contests)}"
    return f"{score}, and ties for first on {ties:,} more" if ties else score


def _cases_run(names: Sequence[str], contests: Sequence[Contest]) -> str:
    ran = sum(all(name in contest.entrants for name in names) for contest in contests)
    if ran == len(contests):
        return count(ran, "case")
    return f"the {count(ran, 'case')} that {'it' if len(names) == 1 else 'they'} ran, out of {len(contests):,}"
