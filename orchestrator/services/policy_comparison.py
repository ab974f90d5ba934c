"""Is one dispatch table enough for the fleet? Set the machines' tables side by side, and try each on the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from kernelfleet.kernels.dispatch import FittedPolicy
from kernelfleet.kernels.dispatch.surface import TIE
from kernelfleet.orchestrator.analysis.dispatch.scoring import OpPicks, Score, Study
from kernelfleet.orchestrator.formats.text import count, with_device
from kernelfleet.orchestrator.services.policies import studies_of_each
from kernelfleet.orchestrator.store import Database


class TransferRow(TypedDict):
    """The score of one machine's table on another machine's test shapes, for the ops that both have measured."""

    table_of: str
    used_on: str
    efficiency: float
    #: How much longer its picks take than those of the machine's own table, in the geometric mean.
    cost: float
    p95_regret: float
    worst_regret: float
    worst_case: str
    #: How many ops were scored.
    ops: int


@dataclass(frozen=True)
class MachinePolicy:
    #: The machine, with its GPU if it has one.
    name: str
    fitted: FittedPolicy
    fitted_for_c: FittedPolicy
    has_gpu: bool
    scores: list[Score]
    choices: list[OpPicks]

    @property
    def crossovers(self) -> dict[str, int]:
        """Return the size at which the fitted table first makes each change, such as ``softmax: simd → threads``."""
        steps = [step for score in self.scores if score["policy"] == "fitted" for step in score["crossovers"]]
        return {f"{step['op']}: {step['from']} → {step['to']}": step["bytes"] for step in reversed(steps)}


@dataclass(frozen=True)
class PolicyComparison:
    machines: list[MachinePolicy]
    transfers: list[TransferRow]
    #: Why some machines are left out.
    notes: list[str]

    @property
    def headline(self) -> str | None:
        """Say whether some machine's table would serve all of them, if there are several to try it on."""
        ops_of = {row["used_on"]: row["ops"] for row in self.transfers if row["table_of"] == row["used_on"]}
        covering = [row for row in self.transfers if row["ops"] == ops_of[row["used_on"]]]
        rows_by_table = [[row for row in covering if row["table_of"] == machine.name] for machine in self.machines]
        tried_on_all = [rows for rows in rows_by_table if len(rows) == len(ops_of)]
        if all(row["table_of"] == row["used_on"] for row in self.transfers):
            return None
        if not tried_on_all:
            return "None of these machines' tables has all the ops that the others have measured."
        best = min((max(rows, key=lambda row: row["cost"]) for rows in tried_on_all), key=lambda row: row["cost"])
        these = f"these {count(len(ops_of), 'machine')}"
        if best["cost"] < TIE - 1:
            return (
                f"One table is enough for {these}: that of {best['table_of']} is within {TIE - 1:.0%} of "
                "each machine's own."
            )
        return (
            f"One table is not enough for {these}. The best one to share is that of {best['table_of']}, and on "
            f"{best['used_on']} its picks take {best['cost']:.1%} longer than that machine's own."
        )


def compare_policies(database: Database, names: Sequence[str] = ()) -> PolicyComparison:
    """Fit the tables of some machines or hardware classes, or of all machines, and score each table on each."""
    studies, notes = studies_of_each(database, names)
    machines = [
        MachinePolicy(_name_of(study), study.fitted, study.fitted_for_c, study.has_gpu, study.scores(), study.choices())
        for study in studies
    ]
    transfers = [row for source in studies for target in studies if (row := _transfer(source, target))]
    return PolicyComparison(machines, transfers, notes)


def _name_of(study: Study) -> str:
    return with_device(study.fitted.source["machine"], study.fitted.source["device"])


def _transfer(source: Study, target: Study) -> TransferRow | None:
    borrowed = target.regrets_of(source.fitted, source.fitted.ops)
    if borrowed is None:
        return None
    with_own_table = target.regrets_of(target.fitted, source.fitted.ops)
    assert with_own_table
    return TransferRow(
        table_of=_name_of(source),
        used_on=_name_of(target),
        efficiency=borrowed["efficiency"],
        cost=with_own_table["efficiency"] / borrowed["efficiency"] - 1,
        p95_regret=borrowed["p95_regret"],
        worst_regret=borrowed["worst_regret"],
        worst_case=borrowed["worst_case"],
        ops=len(borrowed["efficiency_by_op"]),
    )
