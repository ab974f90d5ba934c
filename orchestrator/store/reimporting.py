"""Handling an import that is partly stored already."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.model.transfer import Incoming, RunRecord
from kernelfleet.orchestrator.store import series
from kernelfleet.orchestrator.store.schema import cases, results, run_machines, runs
from kernelfleet.orchestrator.store.scope import among
from kernelfleet.orchestrator.store.upserts import stored_ids
from kernelfleet.workers.model.measures import Readings
from kernelfleet.workers.model.records import Result

#: The columns that change while a run is being measured.
_PROGRESS = ("status", "heartbeat_at", "finished_at", "driver", "plan", "hosts", "imported")


def _tags(run: Mapping[Any, Any]) -> dict[str, str]:
    """Return a run's commit, branch and labels, keyed by the words that an error message uses for them."""
    code = {"commit": run.get("git_commit"), "branch": run.get("git_branch")}
    labels = {f"label {name}": value for name, value in run.get("labels", {}).items()}
    return {name: value for name, value in code.items() if value} | labels


def _tags_and_project(run: Mapping[Any, Any]) -> dict[str, str]:
    return _tags(run) | ({"project": run["project"]} if run.get("project") else {})


def _conflict(stored: dict[str, str], offered: dict[str, str]) -> str | None:
    """Return the name of a tag that both have, with different values."""
    return next((name for name, value in offered.items() if stored.get(name, value) != value), None)


def without_repeats(
    connection: sa.Connection, batch: Sequence[Incoming], machine_ids: Mapping[str, int], last_result_id: int
) -> list[Incoming]:
    """Leave out each result that is stored with the same time and value, in a run that could be the same one.

    This applies only to items whose ``may_be_stored`` says that their results may be in the database already, as those
    of CSV and asv files may. They are compared with the stored results up to ``last_result_id``.
    """
    times = [result.measured_at for incoming in batch if incoming.may_be_stored for result in incoming.results]
    if not times:
        return list(batch)
    identity = (results.c.machine_id, cases.c.key, *results.c["variant", "device", "measured_at", "median_ns"])
    query = sa.select(*identity, *runs.c["git_commit", "git_branch", "labels", "project"])
    query = query.select_from(results.join(cases).join(runs)).where(
        results.c.id <= last_result_id,
        among(results.c.machine_id, set(machine_ids.values())),
        results.c.measured_at.between(min(times), max(times)),
    )
    stored_tags = defaultdict(list)
    for row in connection.execute(query):
        stored_tags[row[: len(identity)]].append(_tags_and_project(row._mapping))
    if not stored_tags:
        return list(batch)

    def is_new(result: Result, tags: dict[str, str]) -> bool:
        series_key = (machine_ids[result.machine], result.key[1], result.variant, result.device)
        same = stored_tags.get((*series_key, result.measured_at, result.median_ns), ())
        return all(_conflict(other, tags) for other in same)

    kept = []
    for incoming in batch:
        if not incoming.may_be_stored:
            kept.append(incoming)
            continue
        tags = _tags_and_project(incoming.run)
        new = [result for result in incoming.results if is_new(result, tags)]
        # A run that is stored under its own uid stays in the batch, so that `update_runs` can add its commit's time.
        if new or (incoming.run.get("committed_at") and _is_stored(connection, incoming.run)):
            kept.append(replace(incoming, results=new))
    return kept


def add_new_measures(
    connection: sa.Connection, batch: Sequence[Incoming], machine_ids: Mapping[str, int], refuse_conflicts: bool
) -> int:
    """Give stored results the measures that the same results have in another tool's file. Return how many gained."""
    foreign = [one for one in batch if one.is_foreign and one.results]
    run_ids = stored_ids(connection, runs, "uid", [one.run["uid"] for one in foreign])
    times = [result.measured_at for one in foreign if one.may_be_stored for result in one.results]
    is_candidate = among(results.c.run_id, run_ids.values())
    is_candidate |= results.c.measured_at.between(min(times), max(times)) if times else sa.false()
    if not any(result.measures or result.label for one in foreign for result in one.results):
        is_candidate &= results.c.median_ns.is_(None)  # Only a time can be new.
    own = results.c["id", "run_id", "machine_id", "variant", "device", "measured_at", "median_ns", "measures", "label"]
    query = sa.select(*own, cases.c.key, *runs.c["git_commit", "git_branch", "labels", "project"])
    query = query.select_from(results.join(cases).join(runs)).where(is_candidate, results.c.status == "ok")
    # A stored result is found by its run, or else by its time.
    stored: defaultdict[tuple[Any, ...], list[Any]] = defaultdict(list)
    for row in (
        connection.execute(query.where(among(results.c.machine_id, set(machine_ids.values()))))
        if run_ids or times
        else ()
    ):
        for occasion in (row.run_id, row.measured_at):
            stored[occasion, row.machine_id, row.key, row.variant, row.device].append(row)
    gained = set()
    for one in foreign if stored else ():
        for result in (result for result in one.results if result.status == "ok"):
            name = (machine_ids[result.machine], result.key[1], result.variant, result.device)
            same = stored.get((run_ids.get(one.run["uid"]), *name))
            if not same and one.may_be_stored:
                tags = _tags_and_project(one.run)
                same = stored.get((result.measured_at, *name), [])
                same = [
                    row
                    for row in same
                    if row.median_ns == result.median_ns and not _conflict(_tags_and_project(row._mapping), tags)
                ]
            for row in same or ():
                if changes := _additions(row, result, refuse_conflicts):
                    connection.execute(results.update().where(results.c.id == row.id), changes)
                    gained.add(row.id)
    if gained:
        series.refresh(connection, among(results.c.id, gained))
    return len(gained)


def _additions(stored: sa.Row[Any], result: Result, refuse_conflicts: bool) -> dict[str, Any]:
    old: Readings = stored.measures or {}
    new = result.measures or {}
    for name in old.keys() & new.keys() if refuse_conflicts else ():
        if not math.isclose(old[name]["value"], new[name]["value"], rel_tol=1e-6):
            raise InputError(
                f"the {name} of {result.benchmark} on {result.machine} at {result.measured_at} is stored already, as "
                f"{old[name]['value']:g} and not {new[name]['value']:g}; a new measurement needs its own time or commit"
            )
    changes: dict[str, Any] = {}
    if new.keys() - old.keys():
        changes = {"measures": new | old} | {
            name: work for name in ("bytes", "items") if (work := getattr(result, name))
        }
    if result.label and not stored.label:
        changes["label"] = result.label
    if result.median_ns and not stored.median_ns:
        changes |= {name: getattr(result, name) for name in ("samples_ns", "median_ns", "low_ns", "high_ns", "best_ns")}
    return changes


def without_renamed(
    connection: sa.Connection, batch: Sequence[Incoming], machine_ids: Mapping[str, int], last_result_id: int
) -> list[Incoming]:
    """Leave out each result of another tool's run that the stored run already has, under whatever name.

    Such a run's uid comes from the tool's own output, so an equal value in it is the same measurement.
    """
    uids = [incoming.run["uid"] for incoming in batch if incoming.is_foreign and not incoming.may_be_stored]
    run_ids = stored_ids(connection, runs, "uid", uids)
    query = sa.select(*results.c["run_id", "machine_id", "measured_at", "median_ns"])
    query = query.where(among(results.c.run_id, run_ids.values()), results.c.id <= last_result_id)
    values = set(map(tuple, connection.execute(query))) if run_ids else set()
    places = {value[:2] for value in values}

    def is_new(result: Result, incoming: Incoming) -> bool:
        place = run_ids[incoming.run["uid"]], machine_ids[result.machine]
        if incoming.is_known_by_times:
            return place not in places
        return (*place, result.measured_at, result.median_ns) not in values

    return [
        replace(one, results=[result for result in one.results if is_new(result, one)])
        if one.run["uid"] in run_ids
        else one
        for one in batch
    ]


def _is_stored(connection: sa.Connection, run: RunRecord) -> bool:
    return connection.scalar(sa.select(runs.c.id).where(runs.c.uid == run["uid"])) is not None


def update_runs(connection: sa.Connection, offered: Mapping[int, RunRecord], refuse_conflicts: bool) -> set[int]:
    """Update stored runs from the imported records in ``offered``, which is keyed by run id.

    Return the ids of the runs whose imported record is from later in the run than the stored one. A run may gain the
    commit, commit time, branch or labels that it lacked, but none of them changes.
    """
    advanced, moved = set(), set()
    for stored in connection.execute(sa.select(runs).where(among(runs.c.id, offered))).mappings().all():
        run: Mapping[str, Any] = offered[stored["id"]]
        changes = {}
        conflict = _conflict(_tags(stored), _tags(run))
        if conflict and refuse_conflicts:
            raise InputError(
                f"it is stored already as run {stored['id']}, whose {conflict} is {_tags(stored)[conflict]!r}"
            )
        if not conflict:
            lacking = [name for name in ("git_commit", "git_branch", "committed_at") if not stored[name]]
            changes = {name: run[name] for name in lacking if run[name]}
            if run["labels"].keys() - stored["labels"].keys():
                changes["labels"] = stored["labels"] | run["labels"]
        if _has_advanced(stored, run):
            changes |= {name: run[name] for name in _PROGRESS}
            advanced.add(stored["id"])
        if changes:
            connection.execute(runs.update().where(runs.c.id == stored["id"]), changes)
        if "git_branch" in changes or "committed_at" in changes:
            moved.add(stored["id"])
    if moved:
        series.rebuild(connection, sa.select(run_machines.c.machine_id).where(among(run_machines.c.run_id, moved)))
    return advanced


def _has_advanced(stored: Mapping[Any, Any], offered: Mapping[str, Any]) -> bool:
    """Say whether the offered record of a run is a later one than the stored record."""
    # A results file's last line marks its run as complete. A copy that was cut just before that line has the same
    # results and the same heartbeat as the whole file, so only the status tells which is the later.
    if offered["heartbeat_at"] == stored["heartbeat_at"]:
        return bool(stored["status"] == "incomplete" and offered["status"] == "complete")
    return bool(offered["heartbeat_at"] > stored["heartbeat_at"])
