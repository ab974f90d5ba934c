"""Storing runs that were made elsewhere. Each is known by its uid, so storing one again adds only what is new."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.model.transfer import Incoming, Item, LastSeen, RunRecord, Standalone, StandaloneKind
from kernelfleet.orchestrator.store import aliases, bulk, reimporting, schema, series
from kernelfleet.orchestrator.store.bulk import Origin, Placed, RunMember
from kernelfleet.orchestrator.store.database import Database
from kernelfleet.orchestrator.store.machines import present_names
from kernelfleet.orchestrator.store.projects import Naming, move
from kernelfleet.orchestrator.store.scope import among
from kernelfleet.orchestrator.store.upserts import add_new, ids_for, stored_ids
from kernelfleet.workers.model.many_results import case_keys
from kernelfleet.workers.model.records import digest, horizon

STANDALONE_TABLES: dict[StandaloneKind, sa.Table] = {
    "acknowledgement": schema.acknowledgements,
    "former_name": schema.former_names,
    "series_alias": schema.series_aliases,
    "price": schema.prices,
    "culprit": schema.culprits,
    "notice": schema.notices,
}
_RESULTS_PER_BATCH = 10_000
_SQLITE_CACHE_KIB = 64 << 10
#: The status and median of results, by the columns of `schema.RESULT_KEY`.
_Outcomes = dict[tuple[Any, ...], Sequence[Any]]
#: Takes commits, and returns the time of each one that it knows.
CommitTimes = Callable[[Collection[str]], dict[str, str]]


@dataclass
class Stored:
    """What `put_all` did."""

    runs: set[int] = field(default_factory=set)
    machines: set[str] = field(default_factory=set)
    #: How many results it was given, and how many of them were new.
    results: int = 0
    added: int = 0
    #: How many of the new ones took the place of a lost result.
    replaced: int = 0
    #: How many stored results gained a measure.
    extended: int = 0
    warnings: list[str] = field(default_factory=list)
    #: Each run's number by its uid, and by that number how many more results it has now.
    numbers: dict[str, int] = field(default_factory=dict)
    growth: Counter[int] = field(default_factory=Counter)
    #: The name here of each project, by the name that it came under.
    projects: dict[str, str] = field(default_factory=dict)


@dataclass
class ManyLoads:
    """Spares each of many calls of `put_all` the steps that read every stored run. Call `finish` after the last."""

    naming: Naming | None = None

    def finish(self, database: Database) -> None:
        with database.writing() as connection:
            series.share_commit_times(connection)


def put_all(
    database: Database,
    items: Iterable[Item],
    *,
    commit_times: CommitTimes | None = None,
    refuse_conflicts: bool = True,
    loads: ManyLoads | None = None,
) -> Stored:
    """Store items in one transaction, so that an error halfway through them leaves nothing.

    ``commit_times`` looks up the time of a commit, for the runs that lack it. An item that contradicts what is stored
    is an error, unless ``refuse_conflicts`` is False: then the stored value is silently kept.
    """
    _prepare_for_a_large_load(database)
    with database.writing() as connection:
        naming = (loads and loads.naming) or Naming.for_writing(connection)
        importer = _Importer(connection, naming, commit_times, refuse_conflicts)
        for item in items:
            importer.take(item)
        importer.finish()
        if not loads:
            series.share_commit_times(connection)
    if loads and importer.stored.runs:
        loads.naming = naming
    return importer.stored


def _prepare_for_a_large_load(database: Database) -> None:
    """Let SQLite work in memory. The next transaction gets the same connection from the pool."""
    with database.reading() as connection:
        if connection.dialect.name == "sqlite":
            connection.connection.rollback()  # SQLite refuses to change temp_store within a transaction.
            connection.exec_driver_sql(f"PRAGMA cache_size = -{_SQLITE_CACHE_KIB}")
            connection.exec_driver_sql("PRAGMA temp_store = MEMORY")


class _Importer:
    """Gathers items into batches, decides what in them is new, and hands that to `bulk`."""

    def __init__(
        self, connection: sa.Connection, naming: Naming, commit_times: CommitTimes | None, refuse_conflicts: bool
    ) -> None:
        self.stored = Stored()
        self._connection = connection
        self._commit_times = commit_times
        self._refuse_conflicts = refuse_conflicts
        self._present_names = present_names(connection)
        self._naming = naming
        self._batch: list[Incoming] = []
        self._batch_size = 0
        self._last_result_before = connection.scalar(sa.select(sa.func.max(schema.results.c.id))) or 0
        self._runs_with_replaced: set[int] = set()
        self._horizon = horizon()
        #: The times of the results that are dated in the future.
        self._ahead: list[str] = []

    def take(self, item: Item) -> None:
        if isinstance(item, Incoming):
            self.stored.results += len(item.results)
            self._ahead += [result.measured_at for result in item.results if result.measured_at > self._horizon]
            self._batch.append(item)
            self._batch_size += 1 + len(item.results)
            if self._batch_size >= _RESULTS_PER_BATCH:
                self._flush()
        elif isinstance(item, LastSeen):
            self._flush()
            self._put_last_seen([item], trusted=True)
        elif isinstance(item, Standalone):
            if item.fields.get("project"):
                self._flush()
            add_new(self._connection, STANDALONE_TABLES[item.kind], [item.in_project(self.stored.projects).fields])
        else:
            self.stored.warnings.append(item.text)

    def _flush(self) -> None:
        batch, self._batch, self._batch_size = self._batch, [], 0
        if not batch:
            return
        connection = self._connection
        names = {name: self._name_here(name) for incoming in batch for name in incoming.machines}
        self.stored.machines.update(names.values())
        ids = bulk.put_machine_names(connection, names.values())
        batch = self._in_their_projects(aliases.applied_to(connection, batch, names))
        if self._last_result_before:
            machine_ids = {name: ids[here] for name, here in names.items()}
            self.stored.extended += reimporting.add_new_measures(connection, batch, machine_ids, self._refuse_conflicts)
            batch = reimporting.without_renamed(connection, batch, machine_ids, self._last_result_before)
            batch = reimporting.without_repeats(connection, batch, machine_ids, self._last_result_before)

        runs = self._completed([incoming.run for incoming in batch])
        known = stored_ids(connection, schema.runs, "uid", list(runs))
        advanced = reimporting.update_runs(connection, {known[uid]: runs[uid] for uid in known}, self._refuse_conflicts)
        run_ids = ids_for(connection, schema.runs, "uid", list(runs.values()), in_order=True)
        self.stored.runs.update(run_ids.values())
        self.stored.numbers |= run_ids
        members = [
            RunMember(run_ids[incoming.run["uid"]], names[name], machine)
            for incoming in batch
            for name, machine in incoming.machines.items()
        ]
        origins = bulk.put_members(connection, members, redescribe=False)
        bulk.put_members(connection, [member for member in members if member.run_id in advanced], redescribe=True)
        self._put_last_seen(_latest_sightings(batch), trusted=False)
        last_case_before = connection.scalar(sa.select(sa.func.max(schema.cases.c.id))) or 0
        placed = self._placed(batch, origins)
        known_runs = set(known.values())
        could_repeat = [one for one in placed if one.origin.run_id in known_runs and one.case_id <= last_case_before]
        self._put_results(placed, self._stored_outcomes(could_repeat))

    def _name_here(self, name: str) -> str:
        return self._present_names.get(name, name)

    def _in_their_projects(self, batch: Sequence[Incoming]) -> list[Incoming]:
        """Name each run's project. A stored run that has none joins it."""
        runs, placed = schema.runs, []
        ids = stored_ids(self._connection, runs, "uid", list({one.run["uid"] for one in batch}))
        stored = {
            row.uid: row
            for row in self._connection.execute(
                sa.select(*runs.c["id", "uid", "project"]).where(among(runs.c.id, ids.values()))
            )
        }
        joining: defaultdict[str, dict[int, str | None]] = defaultdict(dict)
        for one in batch:
            project = self._naming.name_for(one.run.get("project"), one.run.get("repository"))
            self.stored.projects[one.run.get("project") or ""] = project
            run: RunRecord = {**one.run, "project": project}
            known = stored.get(run["uid"]) if project else None
            if known and not known.project:
                joining[project][known.id] = run.get("repository")
            elif known and known.project != project and one.is_foreign:  # As when two CSV files have the same times.
                run["uid"] = digest([run["uid"], project])
            placed.append(replace(one, run=run))
        for project, repositories in joining.items():
            move(self._connection, repositories.keys(), "", project)
            for run_id, repository in repositories.items():
                self._connection.execute(runs.update().where(runs.c.id == run_id), {"repository": repository})
        return placed

    def _completed(self, runs: Sequence[RunRecord]) -> dict[str, RunRecord]:
        """Return the runs by uid, each with a value for every column."""
        undated = {commit for run in runs if (commit := run.get("git_commit")) and not run.get("committed_at")}
        times = self._commit_times(undated) if self._commit_times and undated else {}
        completed = {}
        for given in runs:
            run = _with_defaults(given)
            if not run["committed_at"] and run["git_commit"] in times:
                run["committed_at"] = min(times[run["git_commit"] or ""], run["started_at"])
            if (run["committed_at"] or "") > self._horizon:
                run["committed_at"] = run["started_at"]
            completed[run["uid"]] = run
        return completed

    def _put_last_seen(self, sightings: Sequence[LastSeen], trusted: bool) -> None:
        """Update the stored description of each machine for which this import is newer.

        Unless ``trusted``, the few facts that another tool records never replace what kernelfleet itself detected. The
        two are told apart by the size of the memory, which only kernelfleet records.
        """
        by_name = {self._name_here(sighting.machine.name): sighting for sighting in sightings}
        self.stored.machines.update(by_name)
        ids = bulk.put_machine_names(self._connection, by_name)
        query = sa.select(schema.machines).where(among(schema.machines.c.id, ids.values()))
        newer = []
        for row in self._connection.execute(query).all():
            machine, at = by_name[row.name].machine, by_name[row.name].at
            was_detected = row.hardware and row.hardware["memory_bytes"]
            may_replace = trusted or machine.hardware.memory_bytes or not was_detected
            if row.last_seen is None or (row.last_seen < at <= self._horizon and may_replace):
                newer.append((replace(machine, name=row.name), at))
        bulk.put_last_seen(self._connection, newer)

    def _placed(self, batch: Sequence[Incoming], origins: Iterable[Origin]) -> list[Placed]:
        """Give each result its ids. ``origins`` has one for each machine of each item, in their order."""
        results = [result for incoming in batch for result in incoming.results]
        keys = list(case_keys((result.benchmark, result.params) for result in results))
        case_ids = bulk.put_cases(self._connection, dict(zip(keys, results, strict=True)))
        remaining = iter(origins)
        placed: list[Placed] = []
        for incoming in batch:
            origin_of = {name: next(remaining) for name in incoming.machines}
            own_settings = {}
            if incoming.settings:
                setting_ids = bulk.put_settings(self._connection, list(incoming.settings.values()))
                own_settings = dict(zip(incoming.settings, setting_ids, strict=True))
            for position, result in enumerate(incoming.results):
                origin = origin_of[result.machine]
                if position in own_settings:
                    origin = Origin(origin.run_id, origin.machine_id, *own_settings[position])
                placed.append(Placed(result, origin, case_ids[keys[len(placed)]]))
        return placed

    def _put_results(self, placed: Sequence[Placed], stored: _Outcomes) -> None:
        """Store the results that are new or that replace a lost one."""
        new = {}
        for one in placed:
            result = one.result
            key = (one.origin.run_id, one.origin.machine_id, one.case_id, result.variant, result.device)
            status, median = stored.get(key, (None, None))
            if status is None or (status == "lost" and result.status != "lost"):
                stored[key] = (result.status, result.median_ns)
                new[key] = one
                self.stored.growth[one.origin.run_id] += status is None
                if status == "lost":
                    self.stored.replaced += 1
                    self._runs_with_replaced.add(one.origin.run_id)
            elif self._refuse_conflicts and median and result.median_ns and abs(median / result.median_ns - 1) > 1e-6:
                raise InputError(
                    f"{result.benchmark} on {result.machine} at {result.measured_at} is stored already, as "
                    f"{median:g} ns and not {result.median_ns:g}; a new measurement needs its own time or commit"
                )
        bulk.put_results(self._connection, list(new.values()))
        self.stored.added += len(new)

    def _stored_outcomes(self, placed: Sequence[Placed]) -> _Outcomes:
        """Return the status and median of each stored result that one of these could repeat, by its key."""
        if not placed:
            return {}
        table = schema.results
        query = sa.select(*table.c[schema.RESULT_KEY], table.c.status, table.c.median_ns).where(
            among(table.c.run_id, {one.origin.run_id for one in placed}),
            among(table.c.machine_id, {one.origin.machine_id for one in placed}),
            among(table.c.case_id, {one.case_id for one in placed}),
        )
        return {tuple(row[:-2]): row[-2:] for row in self._connection.execute(query)}

    def finish(self) -> None:
        """Store the last batch, and bring the table of series up to date."""
        self._flush()
        if self._ahead:
            self.stored.warnings.append(
                f"results that are dated in the future are stored, but left out of the history: {len(self._ahead):,}, "
                f"up to {max(self._ahead)[:10]}. Check the clock of the host that measured them"
            )
        if self.stored.added:
            # Without the upper end, SQLite would scan every result, in the order of an index.
            last = self._connection.scalar(sa.select(sa.func.max(schema.results.c.id)))
            series.refresh(self._connection, schema.results.c.id.between(self._last_result_before + 1, last))
        if self._runs_with_replaced:
            series.refresh(self._connection, among(schema.results.c.run_id, self._runs_with_replaced))


def _with_defaults(run: RunRecord) -> RunRecord:
    """Fill in what another tool's run does not have."""
    return {
        "kind": "import",
        "status": "complete",
        "heartbeat_at": run["started_at"],
        "finished_at": run["started_at"],
        "labels": {},
        "git_commit": None,
        "git_branch": None,
        "git_dirty": None,
        "committed_at": None,
        "version": None,
        "code_hash": None,
        "driver": None,
        "plan": None,
        "hosts": None,
        "excluded": None,
        "imported": True,
        "repository": None,
        "measures": None,
        **run,
    }


def _latest_sightings(batch: Sequence[Incoming]) -> list[LastSeen]:
    """Return each machine as the latest of these runs saw it."""
    latest: dict[str, LastSeen] = {}
    for incoming in sorted(batch, key=lambda incoming: incoming.run["started_at"]):
        for name, machine in incoming.machines.items():
            if machine:
                latest[name] = LastSeen(machine, incoming.run["started_at"])
    return list(latest.values())
