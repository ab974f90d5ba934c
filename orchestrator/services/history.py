"""Read series through time."""

from collections.abc import Iterator
from dataclasses import replace

from kernelfleet.kernels.errors import unknown
from kernelfleet.orchestrator.analysis.llama_results import TEST_PATTERNS, Work, work_in
from kernelfleet.orchestrator.model.history import CatalogueEntry, Series, timed
from kernelfleet.orchestrator.model.results import Record
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.store import Database, benchmarks, history, run_lists
from kernelfleet.workers.model.measures import TIME


def records(database: Database, scope: Scope, measure: str = TIME) -> Iterator[Record]:
    """Yield every result in a scope, series by series, the oldest first."""
    for series in read_series(database, scope, measure=measure):
        yield from series.records()


def one_variant(database: Database, scope: Scope, entry: CatalogueEntry) -> dict[str, list[Record]]:
    """Return every result that a scope has of one variant of one case, for each of its measures. Time is first."""
    narrowed = replace(scope, benchmarks=[entry["benchmark"]], variants=[entry["variant"]], params=entry["params"])
    every = [series for series in history.read_series(database, narrowed, extras=True) if series.id == entry["id"]]
    names = [TIME, *sorted({name for series in every for name in series.other_measures})]
    found = {name: [row for series in every for row in series.of_measure(name).records()] for name in names}
    return {name: rows for name, rows in found.items() if rows}


def read_series(database: Database, scope: Scope, by_class: bool = False, measure: str = TIME) -> Iterator[Series]:
    """Yield each series of a measure in a scope. ``by_class`` joins the machines of each hardware class."""
    if measure == TIME:
        yield from history.read_series(database, scope, by_class=by_class)
        return
    known: set[str] = set()
    for series in history.read_series(database, scope, by_class=by_class, extras=True):
        known.update(its_measures := series.other_measures)
        if measure in its_measures:
            yield series.of_measure(measure)
    if measure not in known:
        raise unknown("measure", measure, [TIME, *sorted(known)])


def latest(database: Database, scope: Scope, measure: str = TIME) -> list[Record]:
    """Return the newest result of each series in a scope that has a value."""
    if measure == TIME:
        return history.read_latest(database, scope)
    every = read_series(database, scope, measure=measure)
    return [series.record_of(timed(series.points)[-1], series.machine) for series in every]


def catalogue(database: Database, failing_too: bool = False) -> list[CatalogueEntry]:
    """Return each variant of each case that has a time on some machine, or with ``failing_too`` a failure."""
    return history.catalogue(database, failing_too)


def benchmarks_by_size(database: Database) -> list[str]:
    """Return the benchmarks that `fastest` ranks, starting with the one that has the most series."""
    return benchmarks.by_size(database)


def benchmarks_seen(database: Database) -> dict[str, bool]:
    """Return every benchmark that has a result, even a skipped or a tuned one, and whether it has a time."""
    return benchmarks.seen(database)


def ranked_with(database: Database, benchmark: str, by_model: bool) -> list[str]:
    """Return a benchmark, and the others whose results `fastest` may rank together with its own."""
    works = _llama_works(database, by_model)
    keys = {work.key for name, work in works if name == benchmark}
    return sorted({benchmark, *(name for name, work in works if work.key in keys)})


def has_model_with_several_files(database: Database) -> bool:
    works = [work for _, work in _llama_works(database, by_model=True)]
    return len({(work.key, work.file) for work in works}) > len({work.key for work in works})


def _llama_works(database: Database, by_model: bool) -> list[tuple[str, Work]]:
    cases = benchmarks.cases_named_like(database, TEST_PATTERNS)
    one_for_each_file = {(name, params.get("model")): params for name, params in cases}
    works = ((name, work_in(name, params, by_model)) for (name, _), params in one_for_each_file.items())
    return [(name, work) for name, work in works if work]


def branches(database: Database) -> list[str]:
    """Return the branches of the history, the one with the most runs first."""
    return [name for name in run_lists.branches_by_use(database) if name]
