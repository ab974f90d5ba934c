"""A sample of each released format, as the release that defined it wrote it. Add to these; never write one again."""

import json
import shutil
import tomllib
from dataclasses import asdict
from pathlib import Path

import pytest
from support.old_databases import copy_to_postgresql, tables

from kernelfleet.kernels.dispatch import Op, Request, dispatch, load_policy, load_table, table_file
from kernelfleet.orchestrator import frames
from kernelfleet.orchestrator.formats import files
from kernelfleet.orchestrator.formats.options import ImportOptions
from kernelfleet.orchestrator.model.outcome import GateOptions
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services.ab import ab_outcome
from kernelfleet.orchestrator.services.copying import copy
from kernelfleet.orchestrator.services.machines import prices_by_machine
from kernelfleet.orchestrator.services.regressions import regressions
from kernelfleet.orchestrator.services.results import run_report
from kernelfleet.orchestrator.services.tuning_results import tuning_rows
from kernelfleet.orchestrator.store import migrate, open_database
from kernelfleet.orchestrator.store.annotations import read_notices
from kernelfleet.orchestrator.store.importing import put_all
from kernelfleet.orchestrator.store.results import results_of
from kernelfleet.workers.model.records import FILE_VERSION
from kernelfleet.workers.planning.project_file import read_project_file

HERE = Path(__file__).parent


def test_there_is_a_sample_of_every_version():
    expected = [f"schema-{revision}.db" for revision in migrate.REVISIONS]
    expected += [f"results-{n + 1}.jsonl" for n in range(FILE_VERSION)]
    expected += [f"dispatch-{n + 1}.json" for n in range(table_file.VARIANT_TABLE_VERSION)]
    assert [name for name in expected if not (HERE / name).exists()] == []


@pytest.mark.parametrize("sample", sorted(HERE.glob("schema-*.db")), ids=lambda path: path.name)
@pytest.mark.slow
def test_a_database_opens_whole(sample, tmp_path, location):
    path = shutil.copy(sample, tmp_path)
    before = tables(path)
    with open_database(path) as database, open_database(location, write=True) as other:
        rows = run_report(database, 1).rows(samples=True)
        copy(database, other)
    assert [(row["variant"], row["status"]) for row in rows] == [
        ("scalar", "ok"),
        ("simd", "ok"),
        ("amx_2x2", "skipped"),
    ]
    assert rows[1]["over_baseline"] > 10
    after = tables(path)
    current = {link["former"]: link["current"] for link in before.pop("former_hashes", [])}
    for result in before["results"]:
        result |= {name: current.get(result[name], result[name]) for name in ("definition_hash", "code_hash")}
    for name, old in before.items():
        assert [{column: row[column] for column in was} for was, row in zip(old, after[name], strict=True)] == old
    for where in (path, location):
        assert sorted(frames.latest(where, machine="sample").variant) == ["scalar", "simd"]


def test_a_projects_database_keeps_its_tuning_ab_price_and_bisected_commit(tmp_path):
    with open_database(shutil.copy(HERE / "project-0003.db", tmp_path)) as database:
        (tuned,) = tuning_rows(database, 2)
        (verdict,) = ab_outcome(database, 9, "head against base", GateOptions()).rows
        (finding,) = regressions(database, Scope()).rows
        assert prices_by_machine(database) == {"sample": 0.42}
        assert {row["benchmark"] for row in run_report(database, 1).rows()} == {"total", "show"}
        assert [notice.finding for notice in read_notices(database, "b591d3e9cee66ac6")] == ["ba251be3"]
    assert tuned["config"] == {"PASSES": 1}
    assert verdict["verdict"] == "slower"
    assert finding["culprit"].startswith("b8fa3f0f80")


def test_a_project_file_opens_whole():
    project = read_project_file(HERE / "kernelfleet.toml")
    written = tomllib.loads((HERE / "kernelfleet.toml").read_text())
    del written["programs"]["show"]["params"]
    assert project.build == written["build"]
    assert project.benchmarks == written["benchmarks"]
    assert project.programs == written["programs"]


def test_an_old_database_is_left_alone_by_a_reader_that_must_not_write(tmp_path):
    path = shutil.copy(HERE / "schema-0001.db", tmp_path)
    with pytest.raises(ValueError, match="from an earlier release"), open_database(path, read_only=True):
        pass
    assert Path(path).read_bytes() == (HERE / "schema-0001.db").read_bytes()


def test_postgresql_is_migrated_with_its_results(postgres):
    url, old = postgres.new_database(), tables(HERE / "schema-0001.db")
    copy_to_postgresql(HERE / "schema-0001.db", "0001", url)
    assert sorted(frames.latest(url).median_ns) == sorted(filter(None, (row["median_ns"] for row in old["results"])))


@pytest.mark.parametrize("sample", sorted(HERE.glob("results-*.jsonl")), ids=lambda path: path.name)
@pytest.mark.slow
def test_a_results_file_opens_whole(sample, location):
    lines = list(map(json.loads, sample.read_text().splitlines()))
    with open_database(location, write=True) as database:
        runs = put_all(database, files.read(sample, ImportOptions())[1]).runs
        results = [result for run in runs for result in results_of(database, run)]
    stored = list(map(asdict, results))
    written = [line for line in lines if line["type"] == "result"]
    current = {line["former"]: line["current"] for line in lines if line["type"] == "former_hash"}
    assert len(stored) == len(written)
    for line in written:
        fields = {name: value for name, value in line.items() if name not in ("type", "setting", "former_hashes")}
        fields |= {name: current.get(line[name], line[name]) for name in ("definition_hash", "code_hash")}
        assert any(fields.items() <= one.items() for one in stored), fields
    if any(line["type"] == "acknowledgement" for line in lines):
        assert list(frames.regressions(location).note) == ["a sample"]


def test_a_dispatch_table_opens_whole_and_decides_as_it_did():
    policy = load_policy(HERE / "dispatch-1.json")
    assert json.loads(table_file.to_json(policy))["ops"] == json.loads((HERE / "dispatch-1.json").read_text())["ops"]
    decisions = [dispatch(Request(Op.SOFTMAX, size), policy=policy) for size in (3 << 10, 3 << 20)]
    assert [(d.variant, round(d.costs[d.backend])) for d in decisions] == [("simd", 1252), ("threads", 420585)]


def test_a_dispatch_table_may_have_its_keys_sorted(tmp_path):
    table = json.loads((HERE / "dispatch-1.json").read_text())
    (tmp_path / "sorted.json").write_text(json.dumps(table, sort_keys=True))
    assert load_policy(tmp_path / "sorted.json").ops == load_policy(HERE / "dispatch-1.json").ops


def test_a_benchmarks_table_opens_whole_and_picks_as_it_did():
    table = load_table(HERE / "dispatch-2.json")
    assert [table.pick({"n": n}, table.classes[0].key).name for n in (16, 10_000)] == ["plain", "wide[U=4]"]
    assert table.pick({"n": 10_000}, "another class").name == "plain"
