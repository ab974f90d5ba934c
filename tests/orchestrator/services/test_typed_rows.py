"""Every service returns typed data, and a typed row has exactly the fields that it declares."""

import dataclasses
import importlib
import inspect
import pkgutil
import typing

import pytest
from support.histories import load, nightly

from kernelfleet.orchestrator import services
from kernelfleet.orchestrator.services import jobs, machines, results
from kernelfleet.orchestrator.services.database import connect
from kernelfleet.workers.model.records import Result

MODULES = [
    importlib.import_module(f"{services.__name__}.{found.name}") for found in pkgutil.iter_modules(services.__path__)
]
SERVICES = [
    function
    for module in MODULES
    for name, function in vars(module).items()
    if inspect.isfunction(function) and function.__module__ == module.__name__ and not name.startswith("_")
]
SERVICES.remove(jobs.follow)  # It passes on the JSON that a job printed.


def is_untyped(kind):
    if kind in (typing.Any, object, dict, list, tuple):
        return True
    fields = typing.get_type_hints(kind).values() if typing.is_typeddict(kind) else ()
    return any(is_untyped(part) for part in (*typing.get_args(kind), *fields))


def test_the_check_knows_an_untyped_row():
    assert is_untyped(list[dict[str, typing.Any]])
    assert len(SERVICES) > 30


@pytest.mark.parametrize("service", SERVICES, ids=lambda function: function.__name__)
def test_no_service_returns_an_untyped_dict(service):
    assert not is_untyped(typing.get_type_hints(service)["return"])


def test_a_row_of_a_run_has_every_field_of_a_result_that_is_for_users(tmp_path):
    with connect(load(tmp_path / "h.db", nightly(1, lambda *_: 100))) as database:
        [result] = results.last_report(database).rows(samples=True)
        [seen] = machines.list_machines(database)
    assert {field.name for field in dataclasses.fields(Result)} - result.keys() == {
        "search",
        "skip_kind",
        "machine_code",
        "pruned",
    }
    assert machines.machine_row(*seen).keys() == machines.MachineRow.__annotations__.keys()
