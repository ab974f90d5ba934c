"""Each tool's output, as the tool really writes it."""

import json

import pytest
from support import tool_output as made
from support.commands import SAMPLES, kernelfleet, rows, shared
from support.histories import import_text
from support.tool_output import google, google_entry, llama, llama_test, pytest_benchmark, pytest_test

from kernelfleet.kernels import InputError
from kernelfleet.orchestrator import frames
from kernelfleet.orchestrator.formats import recognition
from kernelfleet.orchestrator.formats.options import ImportOptions
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Incoming
from kernelfleet.orchestrator.services import exporting
from kernelfleet.orchestrator.store import open_database
from kernelfleet.workers.programs.reading.problems import Notice


class Read:
    def __init__(self, text, **options):
        items = list(recognition.read(Source(text, ImportOptions(**options)))[1])
        self.runs = [item for item in items if isinstance(item, Incoming)]
        self.warnings = "\n".join(item.text for item in items if isinstance(item, Notice))
        self.results = [result for run in self.runs for result in run.results]
        self.times = [result.median_ns for result in self.results]
        self.series = {result.key for result in self.results}
        self.statuses = [run.run["status"] for run in self.runs]


def sample(name):
    return (SAMPLES / "imports" / name).read_text()


def case(path, **options):
    return Read(shared(f"cases/{path}").read_text(), **options)


@pytest.mark.parametrize(
    ("path", "times", "series", "runs", "warning"),
    [
        ("dup_names_gb/in.json", [52, 217_000], 2, 1, ""),
        ("gb_stdout_line/in.json", [5], 1, 1, ""),
        ("gb_negative_time/in.json", [5, None], 2, 1, "unusable: -0.2"),
        ("llama_defaults_split/in.jsonl", [1e9, 1e9, 1e9, 2e9], 2, 4, ""),
        ("llama_log_after/in.json", [1e9, 1e9], 2, 1, ""),
        ("llama_long_log/in.jsonl", [1e9], 1, 1, ""),
        ("llama_appended_arrays/in.json", [1e9, 1e9], 1, 2, ""),
        ("llama_oom_json/in.json", [1e9, 1e9], 2, 1, "cut short"),
        ("llama_non_ascii_model/in.jsonl", [1e9, 1e9], 2, 1, ""),
        ("pytest_spaces/in.json", [1e6, 2e6], 2, 1, ""),
        ("name_over_500/in.json", [1e6, 2e6], 2, 1, ""),
        ("other_modes/gb.csv", [50.5], 1, 1, ""),
        ("other_modes/ll.csv", [1e9], 1, 1, ""),
        ("other_modes/pt.csv", [1e6], 1, 1, ""),
    ],
)
def test_a_reference_case_gives_its_right_value(path, times, series, runs, warning):
    found = case(path)
    assert found.times == times
    assert len(found.series) == series
    assert len(found.runs) == runs
    assert warning in found.warnings if warning else not found.warnings


@pytest.mark.parametrize(
    ("name", "advice"),
    [("ll.sql", "llama-bench.*-o json"), ("gb.txt", "--benchmark_format=json")],
)
def test_output_for_people_names_the_tool_and_its_flag(name, advice):
    with pytest.raises(InputError, match=advice):
        case(f"other_modes/{name}")


@pytest.mark.parametrize(
    ("folder", "commits", "slower", "ratio"),
    [("python_matrix", ("c000005", "c000006"), "3.13", 1.5), ("pytest_name_splits", ("c000000", "c000001"), "json", 5)],
)
def test_a_slowdown_is_not_hidden_by_a_namesake(tmp_path, folder, commits, slower, ratio):
    for path in sorted(shared(f"cases/{folder}").glob("*.json")):
        import_text(tmp_path / "h.db", path.read_text())
    compared = frames.compare(*commits, tmp_path / "h.db")
    [row] = compared[compared.verdict == "slower"].itertuples()
    assert slower in row.id
    assert row.ratio == pytest.approx(ratio, rel=0.03)


def test_a_tools_csv_that_a_spreadsheet_saved_is_read_or_named():
    text = shared("cases/other_modes/ll.csv").read_text()
    grouped = Read(text.replace('"2048"', '"2,048"').replace('"1000000000"', '"1,000,000,000"'))
    assert grouped.results == Read(text).results
    with pytest.raises(InputError, match="llama-bench's CSV as another program saved it"):
        Read(text.replace(",", ";"))


def test_dates_settles_a_date_in_json():
    text = google([google_entry("b", 5)], date="06/02/19 14:22:10")
    with pytest.raises(InputError, match="give --dates"):
        Read(text)
    assert Read(text, dates="mdy").results[0].measured_at == "2019-06-02T14:22:10+00:00"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (google([google_entry("b", 5)]), google([google_entry("b", 5)], executable="./other")),
        (pytest_benchmark([pytest_test("a.py::t", 5)]), pytest_benchmark([pytest_test("a.py::C::t", 5)])),
        (
            pytest_benchmark([pytest_test("a.py::t", 5)]),
            pytest_benchmark([pytest_test("a.py::t", 5)], python_implementation="PyPy"),
        ),
        (llama([llama_test(5)]), llama([llama_test(5, model_size=701)])),
        (llama([llama_test(5)]), llama([llama_test(5, n_gpu_layers=0)])),
        (llama([llama_test(5)]), llama([llama_test(5, n_batch=512)])),
        (llama([llama_test(5)]), llama([llama_test(5, use_mmap=None, load_mode="none")])),
        (made.asv([("time_a", 5)]), made.asv([("time_a", 5)], python="3.13")),
    ],
    ids=["executable", "class", "PyPy", "model size", "no layers", "batch", "load mode", "asv"],
)
def test_different_things_are_different_series(one, other):
    assert Read(one).series != Read(other).series


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (google([google_entry("b", 5)]), google([google_entry("b", 5, 7)], executable="C:\\build\\bench.exe")),
        (google([google_entry("e\u0301", 5)]), google([google_entry("\u00e9", 5)])),
        (pytest_benchmark([pytest_test("a.py::t", 5)]), pytest_benchmark([pytest_test("a.py::t", 5)], python="3.12.9")),
        (llama([llama_test(5)]), llama([llama_test(5, n_batch=512, n_ubatch=None, mul_mat_q=True, f16_kv=True)])),
        (llama([llama_test(5)]), llama([llama_test(5, load_mode="auto", lazy_mode="auto", repack=True)])),
        (llama([llama_test(5, use_mmap=False)]), llama([llama_test(5, use_mmap=None, load_mode="none")])),
        (
            google([google_entry("b", 5)]),
            'Running ./bench\nname,iterations,real_time,cpu_time,time_unit\n"b",9,5,5,ns\n',
        ),
    ],
    ids=["moved", "Unicode", "patch release", "old llama", "new llama", "no mmap", "CSV"],
)
def test_one_thing_is_one_series(one, other):
    assert Read(one, machine="m").series == Read(other, machine="m").series


def test_a_comma_in_a_gpus_name_makes_no_second_gpu():
    [run] = Read(llama([llama_test(5, gpu_info="llvmpipe (LLVM 17, 256 bits), Acme GPU")])).runs
    [machine] = run.machines.values()
    assert [gpu["name"] for gpu in machine.hardware.gpus] == ["llvmpipe (LLVM 17, 256 bits)", "Acme GPU"]


@pytest.mark.parametrize("name", ["google_with_stdout.json", "google_locale.json", "google.csv"])
def test_real_google_benchmark_output(name):
    found = Read(sample(name))
    assert {result.benchmark: result.status for result in found.results} == {
        "BM_a/1/repeats:2": "ok",
        "BM_talk/iterations:5": "ok",
        "BM_err": "crashed",
        "BM_a/1": "ok",
    }
    assert sum(len(result.samples_ns) for result in found.results) == 6
    assert found.results[0].calls_per_sample > 100_000
    assert found.statuses == ["complete"]


@pytest.mark.parametrize(
    ("iterations", "time"), [("1,234,567", "1.5e+03"), ("1.234.567", "1,5e+03"), ("1\u202f234\u202f567", "1,500")]
)
def test_a_locales_numbers_are_read(iterations, time):
    text = google([google_entry("b", 7)]).replace(": 1000", f": {iterations}").replace(": 7", f": {time}")
    [result] = Read(text).results
    assert result.median_ns == 1500
    assert result.calls_per_sample == 1_234_567


def aggregate(kind, ns):
    return google_entry("b", ns, run_type="aggregate", aggregate_name=kind)


@pytest.mark.parametrize(
    "text",
    [
        google([google_entry("b", 1), google_entry("b", float("nan")), aggregate("median", 7)]),
        google([google_entry("b", 1, repetitions=5), aggregate("median", 7)]),
        pytest_benchmark([pytest_test("t", 7, data=[1e-9, 0, 1e-9])]),
        pytest_benchmark([pytest_test("t", 7, data=[1e-9])]),
        llama([llama_test(7, samples_ns=[1, -1])]),
        made.hyperfine([made.hyperfine_command("c", 7, times=[0.0])]),
    ],
    ids=["google NaN", "google short", "pytest zero", "pytest short", "llama", "hyperfine"],
)
def test_unusable_samples_give_way_to_the_tools_own_figure(text):
    [result] = Read(text).results
    assert result.median_ns == 7
    assert result.samples_ns == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (google([{"real_time": 1}, google_entry("b", 7)]), "lacks 'name'"),
        (google([google_entry("a", 1, time_unit="ticks"), google_entry("b", 7)]), "'ticks' is not a time"),
        (google([google_entry("a", 1), google_entry("b", 7)]).replace('"real_time": 1', '"real_time": ?'), "not valid"),
        (pytest_benchmark([{"name": 3}, pytest_test("t", 7)]), "a name must be text"),
        (llama([llama_test(1, n_prompt="many"), llama_test(7)]), "unexpected form"),
        (made.llama_lines([llama_test(7), llama_test(1)])[:-30], "left out"),
        (made.nvbench([("a", [{"axis_values": [{}]}, made.nvbench_state(7)])]), "state 1 of 'a'"),
        ("time,machine,benchmark,value,unit\n2019-01-01,m,a,-1,ns\n2019-01-01,m,b,7,ns\n", "line 2: the value '-1'"),
    ],
    ids=["no name", "unit", "syntax", "pytest", "llama", "torn line", "nvbench", "CSV"],
)
def test_an_odd_record_costs_only_itself(text, cause):
    found = Read(text)
    assert found.times == [7]
    assert cause in found.warnings


@pytest.mark.parametrize(
    "write",
    [
        lambda day: google([google_entry("a", 5), google_entry("b", 7)], day),
        lambda day: llama([llama_test(5, day), llama_test(7, day, n_gen=8)]),
        lambda day: pytest_benchmark([pytest_test("a", 5), pytest_test("b", 7)], day),
    ],
    ids=["google", "llama", "pytest"],
)
@pytest.mark.parametrize("lost_lines", [0, 3])
def test_an_output_that_was_cut_short_may_have_another_after_it(write, lost_lines):
    lines = write(0).rpartition("}\n  ]" if write(0).startswith("{") else "}\n]")[0].splitlines(keepends=True)
    cut = "".join(lines[:-lost_lines]) if lost_lines else "".join(lines) + "}"
    found = Read(cut + write(1))
    assert found.times == ([5, 5, 7] if lost_lines else [5, 7, 5, 7])
    assert found.statuses == ["incomplete", "complete"]


def test_real_time_far_above_cpu_time_is_a_warning_and_metric_takes_the_other(tmp_path):
    (tmp_path / "g.json").write_text(google([google_entry("b", 139, cpu_time=100)]))
    assert "--metric cpu_time" in kernelfleet("import", "g.json", cwd=tmp_path).stderr
    assert rows("import", "g.json", "--metric", "cpu_time", cwd=tmp_path)[0]["warnings"] == []
    assert sorted(frames.latest(tmp_path / "kernelfleet.db").median_ns) == [100, 139]
    assert not Read(google([google_entry("b/manual_time", 139, cpu_time=1), google_entry("c", 9, cpu_time=8)])).warnings


def test_llama_bench_counts_tokens():
    [result] = Read(llama([llama_test(5)])).results
    assert (result.items, result.item_unit) == (512, "tokens")


def test_real_hyperfine_output():
    found = Read(sample("hyperfine.json"), time="2019-01-02")
    medians = [command["median"] * 1e9 for command in json.loads(sample("hyperfine.json"))["results"]]
    assert found.times == pytest.approx(medians)
    assert [(r.benchmark, r.params) for r in found.results] == [("sleep 0.001", {"n": 1}), ("sleep 0.002", {"n": 2})]
    assert found.results[0].measured_at == made.night(1)


def test_hyperfine_2_continues_the_series_of_hyperfine_1():
    def command(name, seconds, code=0, **fields):
        runs = [
            {"time_wall_clock": {"value": s, "unit": "second"}, "time_user": {"value": 9}, "exit_code": code}
            for s in seconds
        ]
        summary = {"time_cpu": {"median": 9}, "time_wall_clock": {"unit": "second", "count": 3, "median": 0.5}}
        return {"command": f"./{name} --all", "name": name, "measurements": runs, "summary": summary} | fields

    commands = [
        command("sort", [0.1, 0.2, 0.4], parameters={"n": {"value": "8"}}),
        command("brief", []),
        command("no", [1], 2),
    ]
    document = {"schema_version": 2, "metadata": {"start_time": made.night(3)}, "results": commands}
    found = Read(json.dumps(document, indent=2))
    assert found.times == [2e8, 5e8, None]
    assert found.results[2].status == "crashed"
    assert found.results[0].measured_at == made.night(3)
    assert Read(made.hyperfine([made.hyperfine_command("sort", 5, parameters={"n": "8"})])).series < found.series


@pytest.mark.parametrize(
    ("context", "real_time", "cpu_time"),
    [
        ({}, 100, 5),
        ({"library_version": "v1.8.5-3-gabc", "json_schema_version": 1}, 100, 5),
        ({"library_version": "v0.3.1", "json_schema_version": 1}, 100, 790),
        ({"library_version": "", "json_schema_version": 1}, 800, 790),
        ({"library_version": "v1.9.0", "json_schema_version": 1}, 800, 5),
    ],
)
def test_a_threaded_time_means_the_same_in_every_release_of_google_benchmark(context, real_time, cpu_time):
    threaded = google_entry("BM_lock/real_time/threads:8", real_time, cpu_time=cpu_time, threads=8)
    text = google([threaded, google_entry("BM_lock/real_time/threads:1", 30, 1, threads=1)], **context)
    assert Read(text).times == [800, 30]
    assert Read(text, metric="cpu_time").times == [cpu_time, 30]


def test_threaded_times_survive_our_own_export_and_are_told_from_those_that_were_stored_as_written(tmp_path):
    import_text(tmp_path / "h.db", google([google_entry("BM_lock/threads:8", 100, threads=8)]))
    text = kernelfleet("export", "--format", "google-benchmark", "--db", tmp_path / "h.db").stdout
    assert Read(text).times == [800]
    assert rows("results", "--db", tmp_path / "h.db")[0]["definition_hash"]


MARKDOWN = """loading | the model
| model         |     size | params | backend | ngl | fa |          test |           t/s |
| ------------- | -------: | -----: | ------- | --: | -: | ------------: | ------------: |
| llama 3B Q4_0 | 1.80 GiB | 3.21 B | CUDA    |  99 |  1 |         pp512 | 128.00 ± 1.10 |
| llama 3B Q4_0 | 1.80 GiB | 3.21 B | CUDA    |  20 |  0 |        tg 128 |  32.00 ± 0.20 |
| llama 3B Q4_0 | 1.80 GiB | 3.21 B | CUDA    |  99 |  0 | pp8+tg8 @ d64 |   4.00 ± 0.00 |

build: 1a2b3c4d (5000)
"""


@pytest.mark.parametrize(
    "change", [("", ""), ("±", "┬▒"), ("±", "+/-"), (".00 ", ",00 "), ("\n|", "\n> |"), (" ", "\xa0")]
)
def test_llama_benchs_markdown(change):
    found = Read(MARKDOWN.replace(*change))
    assert found.times == [4e9] * 3
    assert [result.benchmark.removeprefix("llama 3B Q4_0 ") for result in found.results] == [
        "pp512",
        "tg128",
        "pp8+tg8 @ d64",
    ]
    assert [result.params for result in found.results] == [
        {"size": "1.80 GiB"} | more for more in ({"flash_attn": 1}, {"n_gpu_layers": 20}, {})
    ]
    assert found.runs[0].run["git_commit"] == "1a2b3c4d"
    assert found.warnings == ""


def test_a_damaged_row_of_markdown_is_named_and_each_table_is_a_run():
    found = Read(MARKDOWN + MARKDOWN.replace("32.00 ± 0.20", "1,234.50"))
    assert [len(run.results) for run in found.runs] == [3, 2]
    assert found.warnings.startswith("line 13: the rate '1,234.50'")


def test_nvbench_as_it_wrote_in_2021():
    def value(kind, text):
        return {"type": kind, "value": text}

    summaries = {"Average GPU Time (Cold)": {"hint": value("string", "duration"), "value": value("float64", "0.00025")}}
    state = {"device": 0, "axis_values": {"Elements": value("int64", "4")}, "summaries": summaries}
    [result] = Read(made.nvbench([("fill", {"Device=0 Elements=4": state})])).results
    assert result.median_ns == 250_000
    assert {result.key} == Read(made.nvbench([("fill", [made.nvbench_state(1, 4)])])).series


def test_a_command_that_failed_has_no_time():
    [result] = Read(made.hyperfine([made.hyperfine_command("false", 7, exit_codes=[1])])).results
    assert result.status == "crashed"


def test_a_file_without_a_date_is_stored_once_whenever_it_is_imported(tmp_path):
    assert [import_text(tmp_path / "h.db", sample("hyperfine.json"))["added"] for _ in range(2)] == [2, 0]


def test_real_asv_output():
    found = Read(sample("asv.json"))
    assert [(result.benchmark, result.status) for result in found.results[:5]] == [
        ("b.time_a", "ok"),
        ("b.time_p(1, 'x')", "ok"),
        ("b.time_p(1, 'y')", "ok"),
        ("b.time_p(2, 'x')", "crashed"),
        ("b.time_p(2, 'y')", "skipped"),
    ]
    assert all(result.measures and not result.median_ns for result in found.results[5:])
    assert found.results[5].benchmark == "b.mem_l"
    assert found.times[0] == pytest.approx(json.loads(sample("asv.json"))["results"]["b.time_a"][0][0] * 1e9)
    assert found.runs[0].run["committed_at"] < found.runs[0].run["started_at"]


def test_nvbench_has_a_result_for_each_state_and_gpu():
    states = [
        made.nvbench_state(5),
        made.nvbench_state(6, device=1),
        made.nvbench_state(7, 2, tag="nv/batch/time/gpu/mean"),
    ]
    states.append(made.nvbench_state(8, 3) | {"summaries": None, "is_skipped": True, "skip_reason": "too large"})
    found = Read(made.nvbench([("copy", states)]))
    assert found.times == [5, 6, 7, None]
    assert [result.device for result in found.results] == ["cuda:0", "cuda:1", "cuda:0", "cuda:0"]
    assert found.results[2].params == {"Elements": 2, "executable": "micro", "measurement": "batch"}
    assert found.results[3].reason == "too large"


@pytest.mark.parametrize(
    "text", [made.backend_ops([made.backend_ops_line("ADD", 117_440)]), made.backend_ops_statement("ADD", 117_440)]
)
def test_backend_ops_as_console_text_and_as_sql(text):
    [result] = Read(text).results
    assert result.benchmark == "ADD"
    assert result.params == {"type": "f32", "ne": "[4096,1,1,1]"}
    assert result.variant == "CUDA0"
    assert result.median_ns == 117_440
    assert result.flops == pytest.approx(117.44e6)


def test_backend_ops_without_perf_says_so():
    with pytest.raises(InputError, match="test-backend-ops perf"):
        Read(made.backend_ops(["  ADD(type=f32): OK\n"]))


def test_a_csv_without_rows_or_with_deep_params_is_refused_and_the_other_files_go_on(tmp_path):
    header = "time,machine,benchmark,value,unit,params\n"
    deep = '"{""a"": ' + "[" * 5000 + "]" * 5000 + '}"'
    files = {"bare": header, "deep": f"{header}2019-01-01,m,b,1,ns,{deep}\n", "good": f"{header}2019-01-01,m,b,1,ns\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = kernelfleet("import", *files, "--format", "json", cwd=tmp_path)
    assert done.returncode == 2
    assert "bare: it holds no usable results" in done.stderr
    assert "nested too deeply" in done.stderr
    assert [row["file"] for row in json.loads(done.stdout)] == ["good"]


def test_our_own_csv_comes_back_with_any_parameter(tmp_path):
    params = {"long": "x" * 200_000, "large": 1e308}
    cell = json.dumps(params).replace('"', '""')
    import_text(tmp_path / "h.db", f'time,machine,benchmark,value,unit,params\n2019-01-01,m,b,1,ns,"{cell}"\n')
    import_text(tmp_path / "h.db", pytest_benchmark([pytest_test("t[a b]", 1), pytest_test("t[a  b]", 2)]))
    text = kernelfleet("export", "--format", "csv", "--db", tmp_path / "h.db").stdout
    assert import_text(tmp_path / "h.db", text)["added"] == 0
    assert import_text(tmp_path / "new.db", text)["added"] == 3
    with open_database(str(tmp_path / "new.db")) as database:
        assert params in [row["params"] for row in exporting.flat_results(database)]
