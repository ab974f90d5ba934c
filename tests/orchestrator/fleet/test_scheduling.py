"""Choosing hosts, and the scheduler with the real store, fed by simulated workers."""

from dataclasses import replace

import pytest
from support.fixtures import PROVENANCE, machine, plan
from support.simulated import Quiet, SimulatedLink

from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.orchestrator.fleet import scheduler
from kernelfleet.orchestrator.fleet.hosts import Node, Wanted, assign
from kernelfleet.orchestrator.services import measuring
from kernelfleet.orchestrator.store import open_database, runs
from kernelfleet.orchestrator.store.results import results_of
from kernelfleet.orchestrator.store.writing import RunWriter
from kernelfleet.workers.model.events import Ended


def node(name, link=None, labels=None, boot_id=None, **facts):
    return Node(name, link, [machine(name, **facts)], labels or {}, boot_id or name)


GPU = {"name": "H100", "problem": None, "tensor_cores": True}
NODES = [node("x2"), node("x1", labels={"rack": "7"}), node("arm", features=["neon"]), node("gpu", gpus=[GPU])]


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        (Wanted(), "arm gpu x1 x2"),
        (Wanted(["x*", "arm"]), "arm x1 x2"),
        (Wanted(["rack=7"]), "x1"),
        (Wanted(["neon|cuda"]), "arm gpu"),
        (Wanted(["avx2 tensor_cores"]), "gpu"),
        (Wanted([NODES[0].machines[0].hardware.class_key]), "x1 x2"),
        (Wanted(one_per_class=True), "arm gpu x1"),
        (Wanted(one_per_class=True, expect=["x2"]), "arm gpu x2"),
        (Wanted(["arm"], expect=["x2", "1"]), "arm x2"),
    ],
)
def test_hosts_are_chosen_by_name_label_class_or_need(wanted, chosen):
    assignment = assign(NODES, wanted, [])
    assert sorted(found.name for found in assignment.machines) == chosen.split()
    assert not assignment.absent
    assert not assignment.shortfalls


def test_a_match_of_nothing_is_an_error():
    with pytest.raises(InputError, match="'sve' matches none of arm, gpu"):
        assign(NODES, Wanted(["x1", "sve"]), [])


def test_missing_hosts_are_absent_under_every_cap_or_counted():
    assignment = assign(NODES, Wanted(expect=["ghost", "5"]), ["native", "sse2"])
    assert list(assignment.absent) == ["ghost", "ghost+sse2"]
    assert assignment.shortfalls == ["5 hosts were expected, and fewer joined"]


def test_only_hosts_that_take_part_count_as_expected():
    assert assign(NODES, Wanted(["x*"], expect=["3"]), []).shortfalls
    unable = Node("arm", None, isas=["sse2"], impossible_isas=["sse2"])
    assert assign([NODES[0], unable], Wanted(expect=["arm"]), ["sse2"]).shortfalls


def test_a_host_that_joins_under_another_name_completes_the_run(location):
    with open_database(location, write=True) as database:
        run = runs.start_run(database, plan(), PROVENANCE, {}, {})
        wanted, late = Wanted(expect=["b"]), Node("b", SimulatedLink(plan()), [machine("b+sse2")])
        assert measuring.measure(database, run, assign([], wanted, []), Quiet())[0] == "incomplete"
        assert measuring.measure(database, run, assign([late], wanted, [], ["b"]), Quiet())[0] == "complete"
        assert [(r.machine, r.status) for r in results_of(database, 1)] == [("b+sse2", "ok")] * 6


def test_a_name_is_measured_once_and_never_shared_by_two_hosts():
    assert len(assign([node("x"), node("x")], Wanted(), []).machines) == 1
    with pytest.raises(InputError, match="both named 'x'"):
        assign([node("x"), node("x", boot_id="another")], Wanted(), [])


class Silent(SimulatedLink):
    def collect(self, deliver):
        pass


class Dying(SimulatedLink):
    def collect(self, deliver):
        deliver([Ended("its node died")])


def carry_out(database, chosen, **links):
    run = runs.start_run(database, chosen, PROVENANCE, {}, {})
    assignment = assign([node(name, link(chosen)) for name, link in links.items()], Wanted(), [])
    return measuring.measure(database, run, assignment, Quiet())


def test_a_frozen_or_dead_node_loses_only_its_own_remaining_results(location, monkeypatch):
    monkeypatch.setattr(scheduler, "SILENT_SECONDS", 0.3)
    with open_database(location, write=True) as database:
        status, finished = carry_out(database, plan(), well=SimulatedLink, frozen=Silent, dead=Dying)
        results = results_of(database, 1)
    assert (status, [found.host for found in finished]) == ("incomplete", ["well"])
    assert sorted((r.machine, r.reason or "") for r in results) == sorted(
        [("well", "")] * 6 + [("frozen", ""), ("dead", "")] * 2
        + [("frozen", "no answer from its node for 0.3 s"), ("dead", "its node died")] * 4
    )  # fmt: skip


def test_a_database_that_stays_away_is_a_failure_that_names_the_cure(tmp_path, monkeypatch):
    def refuse(*_):
        raise InfrastructureError("the database is down")

    monkeypatch.setattr(RunWriter, "add", refuse)
    impatient = replace(plan(), settings=replace(plan().settings, wait=0.01))
    with (
        open_database(str(tmp_path / "x.db"), write=True) as database,
        pytest.raises(InfrastructureError, match="--resume 1"),
    ):
        carry_out(database, impatient, m=SimulatedLink)
