"""Series that an earlier release had joined stay joined.

In both samples, the first release measured samples/total.py and imported `IMPORTED_BY_FIRST_RELEASE`. The release of
format 3 then measured that file again, and imported a later night of three of the tools.
"""

import json
import shutil
from pathlib import Path

import pytest
from support.commands import SAMPLES, rows
from support.histories import import_text
from support.old_databases import copy_to_postgresql
from support.tool_output import (
    IMPORTED_BY_FIRST_RELEASE,
    google,
    google_entry,
    llama,
    llama_test,
    night,
    pytest_benchmark,
    pytest_test,
)

from kernelfleet.kernels import ops
from kernelfleet.kernels.api import catalog
from kernelfleet.kernels.hashing.fingerprint import fingerprint, hashes_of
from kernelfleet.orchestrator import frames
from kernelfleet.orchestrator.services import exporting, series
from kernelfleet.orchestrator.store import machines, open_database

HERE = Path(__file__).parent
PINNED = json.loads((HERE / "hashes.json").read_text())


@pytest.fixture(params=["database", "export"])
def joined(request, location):
    if request.param == "export":
        import_text(location, (HERE / "results-3-joined.jsonl").read_text())
    elif location.startswith("postgresql"):
        copy_to_postgresql(HERE / "joined-0003.db", "0003", location)
    else:
        shutil.copy(HERE / "joined-0003.db", location)
    return location


def series_with(location, ns, keys=("machine", "id")):
    """Return the times of the series that has this time."""
    [times] = [
        times
        for _, group in frames.history(location, until="2031-01-01").groupby(list(keys))
        if ns in (times := list(group.median_ns))
    ]
    return sorted(times)


@pytest.mark.slow
def test_a_new_run_continues_a_series_whose_hashes_were_linked(joined):
    rows("run", SAMPLES / "total.py", "--budget", 0.002, "--db", joined, KERNELFLEET_MACHINE="sample")
    history = frames.history(joined, benchmark="total")
    assert len(history) == 3
    assert history.definition_hash.nunique() == 1
    assert history.code_hash.nunique() == 1


def test_the_next_night_continues_each_imported_series(joined):
    import_text(joined, google([google_entry("BM_a", 51)], 6))
    import_text(joined, pytest_benchmark([pytest_test("json.py::test_load", 11)], 6))
    import_text(joined, llama([llama_test(12, 6)]))
    import_text(joined, f"time,machine,benchmark,value,unit,params\n{night(5)},b\u00f4x,caf\u00e9,80,ns,k=\u00e9\n")
    assert series_with(joined, 51) == [5, 50, 51]
    assert series_with(joined, 11) == [10, 11, 1e6]
    assert series_with(joined, 12) == [10, 12, 1e9]
    assert series_with(joined, 80) == [8, 80]


def test_importing_the_same_files_again_adds_nothing(joined):
    assert [import_text(joined, text)["added"] for text in IMPORTED_BY_FIRST_RELEASE] == [0] * 8
    assert import_text(joined, (HERE / "results-3-joined.jsonl").read_text())["added"] == 0


@pytest.mark.slow
def test_only_the_executable_that_had_joined_a_series_continues_it(joined, tmp_path):
    with open_database(joined, write=True) as database:
        machines.rename(database, "box", "renamed")
        import_text(tmp_path / "restored.db", "".join(exporting.everything(database)))
    for where in (joined, tmp_path / "restored.db"):
        import_text(where, google([google_entry("BM_a", 900)], 6, executable="another"))
        import_text(where, google([google_entry("BM_a", 51)], 7))
        import_text(where, google([google_entry("BM_a", 52)], 8, host_name="new-runner"))
        assert series_with(where, 5) == [5, 50, 51]
        assert series_with(where, 5, keys=["id"]) == [5, 50, 51, 52]
        assert series_with(where, 900) == [900]


def test_the_upgrade_step_joins_a_series_that_only_the_first_release_wrote(location):
    import_text(location, (SAMPLES / "imports/imported_by_0.1.jsonl").read_text())
    import_text(location, google([google_entry("BM_a", 50)], 5))
    assert series_with(location, 5) == [5]
    with open_database(location) as database:
        series.rename(database, "BM_a", "BM_a[executable=bench]")
    assert series_with(location, 5) == [5, 50]
    assert [import_text(location, text)["added"] for text in IMPORTED_BY_FIRST_RELEASE] == [0] * 8


def test_no_built_in_definition_has_a_new_hash():
    """A new hash starts a new segment in every user's history. Change hashes.json only if the work has changed."""
    benchmarks = [one for module in catalog.families().values() for one in catalog.load_module(module).values()]
    found = {one.name: sorted({hashes_of(one, v).definition for v in one.variants.values()}) for one in benchmarks}
    assert found == {name: PINNED["definitions"].get(name) for name in found}


def test_a_users_builder_that_calls_ops_keeps_its_hash():
    assert {name: fingerprint(getattr(ops, name)) for name in PINNED["ops"]} == PINNED["ops"]
