import json
import subprocess
import sys
from dataclasses import replace

import pytest
import sqlalchemy as sa
from support.commands import SAMPLES, kernelfleet, rows, shared
from support.fixtures import PROVENANCE, machine, plan, timed
from support.histories import day, import_text, load, nightly

from kernelfleet.kernels import InputError
from kernelfleet.orchestrator import frames
from kernelfleet.orchestrator.formats import files
from kernelfleet.orchestrator.formats.options import ImportOptions
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services import series
from kernelfleet.orchestrator.services.regressions import acknowledge, regressions
from kernelfleet.orchestrator.store import annotations, open_database, runs, schema
from kernelfleet.orchestrator.store.acknowledgements import read_acknowledgements
from kernelfleet.orchestrator.store.importing import put_all
from kernelfleet.orchestrator.store.machines import rename
from kernelfleet.orchestrator.store.runs import exclude
from kernelfleet.orchestrator.store.writing import RunWriter

CLEAN = "time,machine,benchmark,value,unit\n2019-01-13T08:00:00Z,box,sort,1234.5,us\n"
CLEAN += "2019-02-01T08:00:00Z,box,sort,1.25,ms\n"


@pytest.fixture
def read(tmp_path):
    def results(text, **options):
        (path := tmp_path / "file").write_bytes(text if isinstance(text, bytes) else text.encode())
        return [
            result for item in files.read(path, ImportOptions(**options))[1] for result in getattr(item, "results", [])
        ]

    return results


def google(*entries):
    filled = [{"name": "b", "run_name": "b", "run_type": "iteration", "time_unit": "us"} | entry for entry in entries]
    return json.dumps({"context": {"date": "2019-01-01T01:00:00+01:00", "host_name": "h"}, "benchmarks": filled})


@pytest.mark.slow
def test_every_reference_file_gives_its_value_and_a_second_import_adds_nothing(location):
    expected = list(map(json.loads, shared("data/results/expected.jsonl").read_text().splitlines()))
    paths = [shared(f"data/results/{one['file']}") for one in expected]
    first, second = (rows("import", *paths, "--db", location) for _ in range(2))
    assert (
        [row["added"] for row in first] == [row["results"] for row in second] == [one["benchmarks"] for one in expected]
    )
    assert {row["added"] for row in second} == {0}
    history = frames.history(location)
    for one, row in zip(expected, first, strict=True):
        found = history[(history.benchmark == one["name"]) & history.run.isin(row["runs"])]
        assert list(found.median_ns) == [pytest.approx(one["ns"])], one["file"]
    assert kernelfleet("results", "--db", location).returncode == 0


def test_a_counter_that_is_not_a_number_costs_no_timing(tmp_path):

    (tmp_path / "g.json").write_text(google({"real_time": 5, "rate": float("nan"), "other": float("inf")}))
    rows("import", "g.json", cwd=tmp_path)
    assert [(row["median_ns"], row["measured_at"]) for row in rows("results", cwd=tmp_path)] == [(5000, day(0))]


def test_repetitions_aggregates_errors_and_skips(read):

    aggregates = [
        {"run_type": "aggregate", "aggregate_name": kind, "real_time": 99}
        for kind in ("mean", "median", "stddev", "cv")
    ]
    found = read(
        google(
            *({"real_time": time} for time in (1, 2, 6)),
            *aggregates,
            *(row | {"run_name": "only"} for row in aggregates),
            {"run_name": "family", "run_type": "aggregate", "aggregate_name": "BigO", "big_o": "N"},
            {"run_name": "family", "run_type": "aggregate", "aggregate_name": "RMS", "rms": 0.1},
            {"run_name": "bad", "error_occurred": True, "error_message": "no GPU", "real_time": 0},
            {"run_name": "idle", "skipped": True, "skip_message": "later", "real_time": 0},
            {"run_name": "BM_mean", "real_time": 3},
        )
    )
    assert [(r.benchmark, r.status, r.median_ns, len(r.samples_ns), r.reason) for r in found] == [
        ("b", "ok", 2000, 3, None),
        ("only", "ok", 99000, 0, None),
        ("bad", "crashed", None, 0, "no GPU"),
        ("idle", "skipped", None, 0, "later"),
        ("BM_mean", "ok", 3000, 1, None),
    ]


def test_a_change_of_unit_is_no_change_of_time(tmp_path):

    (tmp_path / "h.csv").write_text(
        "time,machine,benchmark,value,unit\n2019-01-01,m,b,990,µs\n2019-01-02,m,b,1.01,ms\n"
    )
    first, second = rows("import", "h.csv", cwd=tmp_path)[0]["runs"]
    ratio = frames.compare(first, second, tmp_path / "kernelfleet.db").ratio[0]
    assert first == 1
    assert second == 2
    assert ratio == pytest.approx(1.0202, abs=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("T08:00:00Z", " 10:00 UTC+2"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("1.25", "1,25"),
        "Nightly results, Q1\n\n" + CLEAN.replace("time,machine", "Time, MACHINE").replace("us\n", "us\n\n,,,,\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("\n", ";\n"),
        CLEAN.replace("2019-01-13T08:00:00Z", "13/01/2019 08:00").replace("2019-02-01T08:00:00Z", "01/02/2019 08:00"),
        CLEAN.replace("2019-01-13T08:00:00Z", "1/13/2019 8:00 AM").replace("2019-02-01T08:00:00Z", "2/1/2019 8:00 AM"),
        CLEAN.replace("2019-01-13T08:00:00Z", "13 Jan 2019 09:00 +01:00").replace(
            "2019-02-01T08:00:00Z", "01.02.2019 08:00"
        ),
    ],
)
def test_csv_as_people_save_it(read, text):
    assert read(text) == read(CLEAN)
    assert [(r.median_ns, r.measured_at[:13]) for r in read(CLEAN)] == [
        (1234500, "2019-01-13T08"),
        (1250000, "2019-02-01T08"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            CLEAN.replace("2019-01-13T08:00:00Z", "03/04/2019"),
            "line 2: the date '03/04/2019' is ambiguous; give --dates",
        ),
        (CLEAN.replace("2019-01-13T08:00:00Z", "Mon 03/04/2019"), "is ambiguous"),
        (CLEAN.replace("2019-01-13T08:00:00Z", "30/01/13"), "is ambiguous"),
        (CLEAN.replace("1234.5", '"1,234"').replace("1.25", "2"), "line 2: the value '1,234' is ambiguous"),
        (CLEAN.replace("sort,1234", '"sort,1234'), "line 2: a quote is opened and not closed"),
        (CLEAN.replace(",box,", ",,"), "line 2: the machine must be"),
        (CLEAN.replace(",unit", ""), "line 1: the header lacks unit"),
        (CLEAN.replace("sort", "sört").encode("cp1252"), "line 2: it is not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "it is empty"),
        ("Dear reader", "it is not JSON, nor CSV"),
        ('{"results": []}', "none of the formats"),
        (google({"real_time": 1})[:-9], "no usable results.*cut short"),
        (google({"real_time": float("nan")}), "b was skipped, because its time is unusable: nan"),
        (google({}), "b was skipped, because its time is unusable: it is missing"),
        ('{"type": "run", "format": "kernelfleet-results", "format_version": 9}', "format version 9"),
        ('{"type": "export", "format": "kernelfleet-results", "format_version": 2}', "cut short"),
    ],
)
def test_a_bad_file_names_the_place_and_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("2019-02-01T08:00:00Z", "08:00"), "line 3: '08:00' is not a whole date"),
        (CLEAN.replace("1.25", "1,25"), "line 3: it has more cells than the header"),
        (CLEAN.replace(",ms", ",tokens/s"), "line 3: the unit 'tokens/s' is not a time"),
        (CLEAN.replace("1.25", "0"), "line 3: a time must be a positive"),
    ],
)
def test_a_bad_row_is_left_out_with_its_place_and_cause(tmp_path, text, cause):
    report = import_text(tmp_path / "h.db", text)
    assert report["added"] == 1
    assert cause in report["warnings"][0]


def test_options_settle_what_is_ambiguous(read):
    [result] = read("time;benchmark;value;unit\n03/04/2019;b;1.500;ns\n", dates="dmy", decimal="comma", machine="m")
    assert result.measured_at[:10] == "2019-04-03"
    assert result.median_ns == 1500
    assert result.machine == "m"


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.csv").open("w") as file:
        file.write(CLEAN * 1000)
        file.truncate(files.MAX_BYTES + 1)
    done = kernelfleet("import", "big.csv", cwd=tmp_path)
    assert done.returncode == 2
    assert "limit of 64 MiB" in done.stderr
    assert not (tmp_path / "kernelfleet.db").exists()


def test_a_grown_file_adds_its_new_rows_and_a_contradicting_one_adds_nothing(location, tmp_path):
    row = "2019-03-01,box,sort,2,ms\n"
    for name, text in (
        ("a", CLEAN),
        ("b", CLEAN + row),
        ("c", CLEAN.replace("1.25", "9") + row.replace("03", "04", 2)),
    ):
        (tmp_path / name).write_text(text)
    done = kernelfleet("import", "a", "b", "c", "--db", location, "--format", "json", cwd=tmp_path)
    assert (done.returncode, [one["added"] for one in json.loads(done.stdout)]) == (2, [2, 1])
    assert "is stored already" in done.stderr
    assert len(frames.history(location)) == 3


def test_a_second_import_adds_a_forgotten_branch_but_changes_none(tmp_path):
    (tmp_path / "g.json").write_text(google({"real_time": 5}))
    codes = [
        kernelfleet("import", "g.json", *given, cwd=tmp_path).returncode
        for given in ([], ["--branch=a"], ["--branch=b"])
    ]
    assert (codes, list(frames.latest(tmp_path / "kernelfleet.db").branch)) == ([0, 0, 2], ["a"])


@pytest.mark.slow
def test_a_workers_file_becomes_a_run(tmp_path):
    command = [sys.executable, "-m", "kernelfleet.workers", SAMPLES / "steps.py", "--budget", "0.01", "-o", "w.jsonl"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    lines = list(map(json.loads, (tmp_path / "w.jsonl").read_text().splitlines()))
    rows("import", "w.jsonl", "--machine", "lab", cwd=tmp_path)
    stored = rows("results", "--samples", cwd=tmp_path)
    assert sorted(row["samples_ns"] for row in stored) == sorted(
        line["samples_ns"] for line in lines if line["type"] == "result"
    )
    assert [(m["machine"], m["cpu"]) for m in rows("machines", cwd=tmp_path)] == [("lab", lines[1]["hardware"]["cpu"])]


def everything(location):
    """Every row of every table, with each number that points at another row replaced by that row's name."""
    with open_database(location) as database, database.reading() as connection:
        tables = {
            name: [row._asdict() for row in connection.execute(sa.select(t))]
            for name, t in schema.metadata.tables.items()
        }
    for run in tables["runs"]:
        del run["imported"]  # It says how the run reached this database.
    targets = {"run_id": "runs", "machine_id": "machines", "case_id": "cases", "hardware_class_id": "hardware_classes"}
    targets |= {"environment_id": "environments", "result_id": "results"}
    names = {
        column: {
            row["id"]: row.get("uid") or row.get("key") or row.get("name") or row["measured_at"]
            for row in tables[table]
        }
        for column, table in targets.items()
    }

    def portable(row):
        return json.dumps(
            {k: names[k].get(v) if k in names else v for k, v in row.items() if k != "id"}, sort_keys=True
        )

    return {name: sorted(map(portable, found)) for name, found in tables.items()}


@pytest.mark.slow
def test_export_then_import_loses_nothing(location, postgres, tmp_path):
    load(location, nightly(12, lambda index, *_: 100 + 50 * (index > 5), ["old", "=x"]))
    with open_database(location, write=True) as database:
        run = runs.start_run(database, plan(), PROVENANCE, {"why": "é"}, {"on": ["m"]})
        writer = RunWriter(database, run)
        writer.enrol([machine("m")], ["never"])
        writer.add([timed(samples=[1 / 3, 2 / 3], python_samples_ns=[0.1], noise=["steal"], cold=True, flops=2.0**60)])
        writer.add([timed(n=1, config={}, compiler="gcc 12.2")])
        writer.enrol([replace(machine("m", cpu="New"), environment={"os": "Other"})])  # As when a run is resumed.
        writer.add([timed("b", device="cuda:1")])
        writer.close("interrupted", "it\nstopped")
        exclude(database, [run.id], "a test")
        rename(database, "old", "new")
        acknowledge(database, Scope(), False, regressions(database, Scope()).rows[0]["finding"], "known")
        series.rename(database, "op/b", "op/c")
        annotations.set_prices(database, {"new": 0.1})
        annotations.set_culprit(database, "3f9c1a2b", "c0006")
        (note,) = read_acknowledgements(database)[:1]
        annotations.add_notices(database, [annotations.SentNotice(note.subject, "t", note.at, "3f9c", "slower", "x")])
    assert kernelfleet("export", "-o", "all.jsonl", "--db", location, cwd=tmp_path).returncode == 0
    before = everything(location)
    assert all(before.values())
    for target in (str(tmp_path / "copy.db"), postgres.new_database(), location):
        with open_database(target, write=True) as database:
            put_all(database, files.read(tmp_path / "all.jsonl", ImportOptions())[1])
        assert everything(target) == before


@pytest.mark.slow
def test_a_damaged_line_deep_in_our_own_file_leaves_nothing(tmp_path):
    load(tmp_path / "h.db", nightly(3, lambda *_: 100, cases=2500))
    lines = kernelfleet("export", "--db", tmp_path / "h.db").stdout.splitlines()
    lines[7000] = lines[7000].replace('"threads": 1', '"threads": "many"')
    (tmp_path / "bad.jsonl").write_text("\n".join(lines))
    done = kernelfleet("import", "bad.jsonl", cwd=tmp_path)
    assert done.returncode == 2
    assert "line 7001: threads:" in done.stderr
    assert rows("runs", cwd=tmp_path) == []


@pytest.mark.slow
def test_the_other_exports_come_back_and_csv_holds_no_formula(read, tmp_path):
    path = load(tmp_path / "h.db", nightly(2, lambda *_: 1234.5, ["=cmd()"], noise=0))
    text = kernelfleet("export", "--format", "csv", "--db", path).stdout
    assert ",'=cmd()," in text
    (tmp_path / "again.csv").write_text(text)
    assert rows("import", tmp_path / "again.csv", "--db", path)[0]["added"] == 0
    assert [(r.machine, r.params, r.variant, r.median_ns) for r in read(text)] == [
        ("=cmd()", {"n": 0}, "v", 1234.5)
    ] * 2
    [result] = read(kernelfleet("export", "--format", "google-benchmark", "--db", path).stdout)
    assert result.benchmark == "op[n=0]/v"
    assert result.median_ns == 1234.5
    assert result.measured_at == day(1)
    assert "is a database" in kernelfleet("export", "-o", path, "--db", path).stderr
