"""How well dispatch policies pick. The built-in ops and users' benchmarks are reported in the same tables."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernelfleet.orchestrator.formats.sizes import size_text
from kernelfleet.orchestrator.formats.text import percent, pick_with_regret, span
from kernelfleet.orchestrator.panels.blocks import Answer, Block, Column, Line, Table, table
from kernelfleet.orchestrator.services.policies import ScoreRow, headline_of
from kernelfleet.orchestrator.services.variant_tables import VariantScore

ABOUT_SCORES = (
    "Efficiency is the best measured time over the time of the policy's pick, on cases that it was not fitted to. "
    "Regret is how much longer a pick takes than the best."
)
MACHINE = Column("machine", "machine")
REGRET_COLUMNS = (
    Column("efficiency", "efficiency", "{:.3f}".format),
    Column("95% regret", "p95_regret", percent),
    Column("worst regret", "worst_regret", percent),
)
OFFLOADS = Column("offloads from batch", lambda row: row["offload_batch"] or "never", str)


def score_table(
    scores: Sequence[Mapping[str, Any]], first: Sequence[Column] = (), more: Sequence[Column] = ()
) -> Table:
    columns = [
        *first,
        Column("policy", "policy"),
        *REGRET_COLUMNS,
        *more,
        Column("worst pick", _worst_pick),
    ]
    return Table("scores", scores, columns)


def _worst_pick(score: Mapping[str, Any]) -> str:
    if not score["worst_regret"]:
        return ""
    return f"{score['worst_pick']} instead of {score['worst_best']}, at {score['worst_case']}"


def case_table(cases: Sequence[Mapping[str, Any]], policies: Sequence[str], first: Sequence[Column] = ()) -> Table:
    """List each case's best choice, and what each of some policies picks there."""

    def picks_of(policy: str) -> Column:
        return Column(policy, lambda row: pick_with_regret(row[policy], row[f"{policy}_regret"]))

    columns = [*first, Column("case", "case"), Column("best", "best"), Column("time", "best_ns", span)]
    ties = Column("the best ties with", lambda row: ", ".join(row["tied_with"]))
    return Table("cases", cases, [*columns, *map(picks_of, policies), ties])


def of_built_in_ops(rows: Sequence[ScoreRow]) -> Iterator[Block]:
    for (machine, device), group in itertools.groupby(rows, lambda row: (row["machine"], row["device"])):
        scores = list(group)
        yield Line(f"{machine} ({device}): {scores[0]['cases']} cases that were not fitted", "strong")
        yield Answer(headline_of(scores))
        yield score_table(scores, more=[] if device == "cpu" else [OFFLOADS])
        steps: dict[tuple[str, str], list[str | None]] = {}
        for row in scores:
            for step in row["crossovers"]:
                picks = steps.setdefault((row["policy"], step["op"]), [step["from"]])
                picks.append(f"{step['to']} from {size_text(step['bytes'])}")
        yield from (Line(), Line("the sizes at which the pick changes, for one row of inputs in main memory"))
        yield table(([*key, ", ".join(map(str, picks))] for key, picks in steps.items()), "policy", "op", "picks")
        yield Line()


def of_a_benchmark(rows: Sequence[VariantScore]) -> Iterator[Block]:
    for machine, group in itertools.groupby(rows, lambda row: row["machine"]):
        scores = list(group)
        yield Line(f"{machine}: {scores[0]['cases']} cases, each scored by a fit that left it out", "strong")
        yield score_table(scores)
        rules = (f"  {rule}" for rule in scores[-1]["rules"])
        yield from map(Line, ["", "the table, fitted to all the cases", *rules, ""])
