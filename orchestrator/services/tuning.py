"""Find each variant's fastest configuration on each case and machine."""

from dataclasses import dataclass, replace

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.fleet.hosts import Wanted
from kernelfleet.orchestrator.fleet.scheduler import Observer
from kernelfleet.orchestrator.model.outcome import FINDING, INCOMPLETE, PASSED
from kernelfleet.orchestrator.model.runs import COMPLETE, Run
from kernelfleet.orchestrator.services.measuring import Order, RunRequest, carry_out
from kernelfleet.orchestrator.services.tuning_results import TuningRow, tuning_rows
from kernelfleet.orchestrator.store import Database, results, runs
from kernelfleet.workers.model.records import FAILED
from kernelfleet.workers.planning.reading import read
from kernelfleet.workers.planning.tuning import comparison_plan, search_plan


@dataclass(frozen=True)
class Tuning:
    rows: list[TuningRow]
    is_complete: bool

    @property
    def exit_code(self) -> int:
        """Return 1 if some variant's default configuration fails. Other configurations' failures are only reported."""
        if not self.is_complete or all(row["status"] == "skipped" for row in self.rows):
            return INCOMPLETE
        failures = [row["status"] for row in self.rows]
        failures += [
            dropped["status"] for row in self.rows for dropped in row["dropped"] if dropped["config"] == row["default"]
        ]
        return FINDING if any(status in FAILED for status in failures) else PASSED


def plan_tuning(order: Order, seconds: float | None) -> RunRequest:
    """Read an order's benchmarks, and plan their searches. ``seconds`` is each machine's total for all searches."""
    if seconds is not None and not 0 < seconds < 1e9:
        raise InputError(f"--time must be a positive number of seconds, not {seconds:g}")
    return order.request_for(search_plan(read(order.targets, order.filters, order.settings), seconds))


def tune(database: Database, request: RunRequest, observer: Observer, address: str | None) -> Tuning:
    """Search for the best configurations in one run, and time them on every case in a second. Either can be resumed."""
    earlier = runs.find_run(database, request.resume) if request.resume else None
    if earlier and not earlier.plan.tuning:
        raise InputError(
            f"run {earlier.id} was not made by `kernelfleet tune`; `kernelfleet run --resume` continues it"
        )
    last = carry_out(database, request, observer, address)
    assert last.plan.tuning
    search_run = last.plan.tuning["search_run"] or last.id
    if last.id == search_run and last.status == COMPLETE and not last.is_imported:
        last = _compare_winners(database, last, request, observer, address)
    return Tuning(tuning_rows(database, search_run), last.status == COMPLETE)


def _compare_winners(
    database: Database, search: Run, request: RunRequest, observer: Observer, address: str | None
) -> Run:
    if begun := runs.comparison_after(database, search.id):
        return carry_out(database, replace(request, plan=None, resume=str(begun)), observer, address)
    plan = comparison_plan(search.plan, results.results_of(database, search.id), search.id)
    if plan is None:
        return search
    observer.say("timing the winners on every case, beside the other variants")
    provenance, labels = runs.origin_of(database, search.id)
    follow_up = replace(
        request, plan=plan, resume=None, provenance=provenance, labels=labels, wanted=Wanted(**search.hosts)
    )
    return carry_out(database, follow_up, observer, address)
