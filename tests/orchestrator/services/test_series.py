"""``series rename``."""

from dataclasses import replace

import pytest
from support.commands import kernelfleet, rows
from support.histories import day, import_text, load, nightly
from support.tool_output import google, google_entry

from kernelfleet.kernels import InputError
from kernelfleet.orchestrator import frames
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services import exporting, regressions, series
from kernelfleet.orchestrator.store import open_database


def renamed_on_day_8(**new):
    for index, night in enumerate(nightly(14, lambda index, *_: 130 if index >= 8 else 100, cases=2)):
        yield replace(night, results=[replace(result, **new) for result in night.results]) if index >= 8 else night


def rename(location, old, new):
    with open_database(str(location)) as database:
        return series.rename(database, old, new)


def csv_of(*lines):
    body = "".join(f'{day(index)},m,"{name}",{variant},{ns},ns\n' for index, name, variant, ns in lines)
    return f"time,machine,benchmark,variant,value,unit\n{body}"


@pytest.mark.parametrize(
    ("change", "old", "new"),
    [
        ({"benchmark": "gemm"}, "op", "gemm"),
        ({"variant": "w"}, "op/v", "op/w"),
        ({"benchmark": "g", "variant": "w"}, "op/v", "g/w"),
    ],
)
@pytest.mark.slow
def test_a_slowdown_across_a_renaming_is_found_once_the_names_are_joined(location, change, old, new):
    load(location, renamed_on_day_8(**change))
    assert frames.regressions(location).empty
    assert [row["results"] for row in rows("series", "rename", old, new, "--db", location)] == [8, 8]
    assert list(frames.regressions(location).status) == ["open", "open"]
    assert len(frames.latest(location)) == 2


def test_one_case_can_be_renamed_alone(tmp_path):
    path = load(tmp_path / "h.db", renamed_on_day_8(benchmark="gemm"))
    assert rename(path, "op[n=1]/v", "gemm[n=1]/v") == [{"was": "op[n=1]/v", "id": "gemm[n=1]/v", "results": 8}]
    assert sorted(frames.latest(path).id) == ["gemm[n=0]/v", "gemm[n=1]/v", "op[n=0]/v"]


def test_an_acknowledgement_follows_its_series(location):
    load(location, renamed_on_day_8())
    with open_database(location) as database:
        name = regressions.regressions(database, Scope()).rows[0]["finding"]
        regressions.acknowledge(database, Scope(), False, name, "known")
    rename(location, "op", "gemm")
    assert frames.regressions(location)[["benchmark", "note"]].values.tolist() == [["gemm", "known"]] * 2


def test_files_from_before_two_renamings_add_nothing(location):
    files = [csv_of((-4000, "sort", "radix", 5)), google([google_entry("BM_a/8", 7)], -4000)]
    for text in files:
        import_text(location, text)
    with open_database(location) as database:
        files.append("".join(exporting.everything(database)))
    for old, new in (("sort", "order"), ("order/radix", "order/lsd"), ("BM_a/8", "BM_b/8")):
        rename(location, old, new)
    assert [import_text(location, text)["added"] for text in files] == [0, 0, 0]
    assert sorted(frames.latest(location).id) == ["BM_b/8[executable=bench]/default", "order/lsd"]


def test_a_later_benchmark_may_take_the_old_name(tmp_path):
    import_text(tmp_path / "h.db", csv_of((-4000, "sort", "a", 5)))
    rename(tmp_path / "h.db", "sort", "order")
    import_text(tmp_path / "h.db", csv_of((40_000, "sort", "a", 900)))
    assert dict(frames.latest(tmp_path / "h.db", until="2999-01-01")[["id", "median_ns"]].values) == {
        "order/a": 5,
        "sort/a": 900,
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("srot", "x", "did you mean 'sort'"),
        ("sort", "sort", "must differ"),
        ("sort/a", "sort/b", "both in run 1"),
        ("sort/a", "quick", "such as sort/quick"),
        ("sort", "sort[n=1]", "no stored case"),
        ("sort", " ", "must be text"),
    ],
)
def test_a_renaming_that_cannot_be_right_changes_nothing(tmp_path, old, new, message):
    import_text(tmp_path / "h.db", csv_of((0, "sort", "a", 5), (0, "sort", "b", 6)))
    with pytest.raises(InputError, match=message):
        rename(tmp_path / "h.db", old, new)
    assert list(frames.latest(tmp_path / "h.db").id) == ["sort/a", "sort/b"]


def test_it_creates_no_database(tmp_path):
    assert kernelfleet("series", "rename", "a", "b", cwd=tmp_path).returncode == 2
    assert not list(tmp_path.iterdir())
