"""Importing and ranking a fleet of servers that is known only by llama-bench's files."""

import shutil
from dataclasses import replace

import pytest
from support.cloud import CASE, generating, made_up_cloud, write_servers
from support.commands import kernelfleet, rows, shared
from support.fixtures import machine, timed
from support.histories import day, import_text, load
from support.tool_output import hyperfine, hyperfine_command, llama_lines

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats.wins import Contest, most_wins
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.model.transfer import Incoming
from kernelfleet.orchestrator.services.database import connect
from kernelfleet.orchestrator.services.entrants import MachineFilter
from kernelfleet.orchestrator.services.fastest import fastest
from kernelfleet.orchestrator.services.machines import prices_by_machine
from kernelfleet.orchestrator.services.results import run_report
from kernelfleet.orchestrator.services.winners import winners_in_words, winners_of
from kernelfleet.workers.model.records import Result


@pytest.fixture(autouse=True)
def outside_any_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloud")
    done = kernelfleet("import", made_up_cloud(folder / "servers"), "--machine-from", "file", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "files imported: 33 of 33" in done.stderr
    assert "warning" not in done.stderr, "the prices wait for their machines"
    assert "32 files" in done.stdout
    return str(folder / "kernelfleet.db")


def ranked(where, by_model=False, by_class=None, **wanted):
    with connect(where) as database:
        return fastest(database, Scope(), by_class=by_class, wanted=MachineFilter(**wanted), by_model=by_model)


def imported(tmp_path, servers):
    for name, tests in servers.items():
        import_text(tmp_path / "h.db", llama_lines(tests), machine=name)
    return str(tmp_path / "h.db")


def test_files_that_cannot_be_told_apart_are_refused_before_anything_is_stored(tmp_path):
    folder = write_servers(tmp_path / "in", {"big": [generating(40, n_threads=48)], "small": [generating(9)]})
    done = kernelfleet("import", folder)
    assert done.returncode == 2
    assert "--machine-from" in done.stderr
    assert not (tmp_path / "kernelfleet.db").exists()
    assert [row["machines"] for row in rows("import", folder, "--machine", "one")] == [["one"], ["one"]]


def test_a_file_that_joins_an_unnamed_machine_says_so(tmp_path):
    first, second = (hyperfine([hyperfine_command("sort", ns)]) for ns in (1e6, 2e6))
    assert import_text(tmp_path / "h.db", first)["warnings"] == []
    assert import_text(tmp_path / "h.db", first)["warnings"] == []
    [warning] = import_text(tmp_path / "h.db", second)["warnings"]
    assert "joined the earlier results of unnamed-" in warning


def test_a_machine_is_named_after_its_file_or_its_folder(tmp_path):
    for night, path in enumerate(("a/c8g.2xlarge", "a/deep/m5.large.JSON", "b/c8g.2xlarge.txt", "a/.git/hidden")):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(llama_lines([generating(5, day=night)]))
    by_file = rows("import", "a", "b", "--machine-from", "file")
    assert [row["machines"] for row in by_file] == [["c8g.2xlarge"], ["m5.large"], ["c8g.2xlarge"]]
    assert [len(row["warnings"]) for row in by_file] == [0, 0, 1], "two folders gave one name"
    by_folder = rows("import", ".", "--machine-from", "folder", "--db", "other.db")
    assert [row["machines"] for row in by_folder] == [["a"], ["deep"], ["b"]]
    assert kernelfleet("import", "a", "--machine-from", "file", "--machine", "x").returncode == 2


@pytest.mark.parametrize(
    "text",
    [
        "machine,price_per_hour\na,0.42\nb,1200\n",
        '\ufeffPrices\r\n\r\nregion;Machine;Price per hour\r\neu;a;0,42 €\r\n;;\r\neu;b;"1.200,00 €"\r\n',
        'machine,price_per_hour\na,$0.42\nb,"$1,200.00"\na,0.42\n',
    ],
)
def test_prices_are_read_as_people_save_them(tmp_path, text):
    where = imported(tmp_path, {"a": [generating(5)], "b": [generating(6)]})
    import_text(where, "machine,price_per_hour\na,9\n")
    assert import_text(where, text)["added"] == 2
    with connect(where) as database:
        assert prices_by_machine(database) == {"a": 0.42, "b": 1200}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("a,$1\nb,€1", "several currencies"),
        ("a,1\na,2", "line 3: a has two different prices"),
        ("a,1\nb,free", "line 3: .* not a positive number"),
        ("a,0,42", "line 2: it has more cells"),
    ],
)
def test_a_doubtful_list_of_prices_is_refused(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        import_text(tmp_path / "h.db", f"machine,price_per_hour\n{lines}\n")


def test_there_is_one_ranking_with_each_machine_at_its_best_settings(cloud):
    [ranking] = ranked(cloud).rankings
    best = ranking[0]
    assert len(ranking) == best.ranked == 32
    assert best.machine == "zz-h100"
    assert best.settings == {"n_threads": 8, "n_gpu_layers": 999}
    assert best.runs_on == "GPU: 1× NVIDIA H100"
    assert ranking[2].runs_on == "CPU: Acme 9000"


def test_the_table_has_the_top_ten_and_json_has_all(cloud):
    done = kernelfleet("fastest", "--db", cloud)
    title, _, _, first, *others = done.stdout.strip().splitlines()
    assert "10 of 32 ranked" in title
    assert first.split()[:2] == ["1", "zz-h100"]
    assert len(others) == 9
    assert "zz-h100 is the fastest of 32, at 200 tokens/s, on its GPU" in done.stderr
    assert len(rows("fastest", "--db", cloud)) == 32
    by_value = rows("fastest", "--by-value", "--top", 3, "--db", cloud)
    assert [row["machine"] for row in by_value] == ["zz-l4", "zz-h100", "cpu-98.large"]


@pytest.mark.parametrize(
    ("wanted", "first", "number"),
    [
        ({"gpu": "none"}, "cpu-69.large", 30),
        ({"gpu": "any"}, "zz-h100", 2),
        ({"gpu": "l4"}, "zz-l4", 1),
        ({"cpu": "acme"}, "zz-h100", 31),
        ({"max_price": 0.15}, "cpu-97.large", 2),
    ],
)
def test_machines_are_chosen_by_hardware_and_price(cloud, wanted, first, number):
    found = ranked(cloud, **wanted).ranked
    assert found[0].machine == first
    assert len(found) == number


def test_a_filter_that_no_machine_passes_is_refused(cloud):
    with pytest.raises(InputError, match="no machine has a GPU named 'H10'"):
        ranked(cloud, gpu="H10")


@pytest.mark.parametrize(
    ("test", "place"),
    [
        (generating(9, gpu="L4"), "the GPU (1× L4)"),
        (generating(9, gpu="L4", n_gpu_layers=0), "the CPU"),
        (generating(9, gpu="L4", n_gpu_layers=0, n_prompt=128, n_gen=0), "the GPU (1× L4)"),
        (generating(9, backends="CUDA", n_gpu_layers=999), "the CPU"),
        (generating(9, backends="Metal,BLAS", n_gpu_layers=99), "a GPU"),
    ],
)
def test_a_result_is_said_to_be_on_a_gpu_if_one_did_the_work(tmp_path, test, place):
    with connect(imported(tmp_path, {"m": [test]})) as database:
        report = run_report(database, 1)
    words = winners_in_words(winners_of(report, report.results), report.records(), report.machines["m"])
    assert words.startswith(f"On {place},")


def test_a_models_files_are_ranked_together_on_request(tmp_path):
    files = {"llama-7b.Q4_K_M.gguf": 9, "llama-7b-IQ4_XS-00001-of-00002.gguf": 11, "Llama-7B.f16.gguf": 3}
    tests = [generating(speed, model_filename=name, model_type=f"llama 7B {speed}") for name, speed in files.items()]
    other = generating(20, model_filename="llama-7b-chat.Q4_K_M.gguf")
    where = imported(tmp_path, {"m": [*tests, other]})
    assert len(ranked(where).rankings) == 4
    together, alone = sorted(ranked(where, by_model=True).rankings, key=len, reverse=True)
    assert [row.file for row in together] == sorted(files, key=files.get, reverse=True)
    assert together[-1].speed == pytest.approx(3 / 11)
    assert len(alone) == 1


def test_one_file_is_one_case_whatever_type_a_release_gives_it(tmp_path):
    where = imported(
        tmp_path, {"a": [generating(5)], "b": [generating(6)], "c": [generating(7, model_type="llama ?B")]}
    )
    [ranking] = ranked(where).rankings
    assert ranking[0].case.startswith(CASE)


def test_a_large_tie_names_only_some_of_its_machines(tmp_path):
    rows("import", write_servers(tmp_path / "in", {n: [generating(5)] for n in range(40)}), "--machine-from", "file")
    first = ranked("kernelfleet.db").ranked[0]
    assert len(first.placing.tied_machines) <= 20
    assert first.remarks == "ties with 39 machines"


def test_a_headline_counts_neither_ties_nor_cases_that_were_not_run():
    contests = [Contest(["a"], "ab")] * 3 + [Contest(["a", "b"], "ab"), Contest(["b"], "ab"), Contest(["c"], "bc")]
    assert (
        most_wins(contests)
        == "a is the fastest on 3 of the 5 cases that it ran, out of 6, and ties for first on 1 more"
    )
    assert most_wins([Contest(["b", "a"], "ab")] * 2) == "a and b tie for first on 2 of 2 cases"


@pytest.mark.parametrize("cpu", ["CPU", "Acme 9000"])
def test_servers_whose_cores_are_unknown_are_not_twins(tmp_path, cpu):
    where = imported(tmp_path, {f"s{n}": [generating(speed, cpu)] for n, speed in enumerate((10, 10, 10, 10, 4))})
    done = kernelfleet("outliers", "--db", where)
    assert done.returncode == 3
    assert "0 hosts sick" in done.stderr
    assert "5 of unknown hardware" in done.stderr
    assert len(ranked(where, by_class=True).ranked) == 5
    [sick] = rows("outliers", "--assume-twins", "--db", where, code=1)
    assert sick["machine"] == "s4"
    assert sick["twins_assumed"]


def test_a_long_history_is_a_plain_table(tmp_path):
    lines = "".join(f"2020-01-01,b\u00f6x\u6a5f,op{n},{n + 1},ms\n" for n in range(1200))
    import_text(tmp_path / "h.db", f"time,machine,benchmark,value,unit\n{lines}")
    header, _, *table = kernelfleet("history", "--db", "h.db").stdout.splitlines()
    assert len(table) == 1200
    assert {len(line) for line in table} == {header.index(" on") + 10}, "the machine's name has one wide character"


def real(tmp_path, fault):
    return shutil.copytree(shared(f"faults/{fault}/data"), tmp_path / "in")


def test_real_files_of_two_servers_with_one_cpu_are_not_merged(tmp_path):
    assert kernelfleet("import", *real(tmp_path, "fleet_merged").iterdir()).returncode == 2
    rows("import", "in", "--machine-from", "file")
    assert [row["machine"] for row in rows("machines")] == ["aws-m8azn.12xlarge", "aws-m8azn.3xlarge"]


def test_real_gpus_and_cpus_are_ranked_together(tmp_path):
    rows("import", real(tmp_path, "gpu_ranked_apart"), "--machine-from", "file")
    found = rows("fastest", "-k", "llama-7b tg128")
    assert len({row["case"] for row in found}) == 1
    assert found[0]["machine"] == "aws-g7e.4xlarge"
    assert found[0]["on_gpu"]


def test_real_arm_servers_are_not_twins(tmp_path):
    rows("import", real(tmp_path, "false_twins"), "--machine-from", "file")
    assert "unknown CPU, ? cores" in kernelfleet("machines").stdout
    assert rows("outliers", code=3) == []


def test_a_baseline_that_the_filters_leave_out_is_refused(cloud):
    done = kernelfleet("fastest", "--gpu", "none", "--baseline", "zz-h100", "--db", cloud)
    assert done.returncode == 2
    assert "the baseline, zz-h100, is not among the machines that have no GPU" in done.stderr


def test_a_case_can_be_chosen_by_the_name_that_is_printed(cloud):
    assert len(rows("fastest", "-k", ranked(cloud).ranked[0].case, "--db", cloud)) == 32


def test_a_folder_of_different_cpus_is_not_one_machine(tmp_path):
    write_servers(tmp_path / "flat", {"a": [generating(5)], "b": [generating(6, "Other 1")]})
    done = kernelfleet("import", "flat", "--machine-from", "folder")
    assert done.returncode == 2
    assert "different CPUs" in done.stderr
    assert not (tmp_path / "kernelfleet.db").exists()


def test_a_later_build_without_cuda_does_not_take_a_machines_gpu_away(tmp_path):
    where = imported(tmp_path, {"box": [generating(200, gpu="H100"), generating(9, day=1)]})
    assert ranked(where, gpu="any").ranked[0].runs_on == "GPU: 1× H100"
    assert ranked(where, gpu="none").ranked[0].variant == "CPU"


def test_assumed_twins_are_compared_however_their_files_spell_an_unknown_cpu(tmp_path):
    servers = {f"s{n}": [generating(10, None)] for n in range(3)} | {"slow": [generating(3, "CPU")]}
    [sick] = rows("outliers", "--assume-twins", "--db", imported(tmp_path, servers), code=1)
    assert sick["machine"] == "slow"


def test_another_measure_is_ranked_by_the_same_rules(tmp_path):
    lines = "".join(f"2020-01-01,m{n},op,peak_memory,{100 * 2**n},MiB\n" for n in range(12))
    import_text(tmp_path / "kernelfleet.db", f"time,machine,benchmark,measure,value,unit\n{lines}")
    table = kernelfleet("fastest", "--measure", "peak_memory", "--by-class").stdout
    assert "10 of 12  m9" in table
    assert "m10" not in table
    assert kernelfleet("fastest", "--measure", "peak_memory", "--baseline", "nobody").returncode == 2


@pytest.mark.parametrize(
    ("later", "counts"),
    [
        (timed("v", [20], code_hash="old"), True),
        (timed("v", [20], code_hash="new"), False),
        (Result("m", "op", {"n": 0}, "v", "wrong", "it is off", code_hash="new"), False),
    ],
)
def test_a_tuned_configuration_counts_until_its_variant_changes(tmp_path, later, counts):
    def run(index, results, **head):
        dated = [replace(one, measured_at=day(index)) for one in results]
        return Incoming({"uid": str(index), "started_at": day(index)} | head, {"m": machine("m")}, dated)

    tuned = run(0, [timed("v", [20], code_hash="old"), timed("v[U=4]", [10], code_hash="tuned")], kind="tuned")
    with connect(load(tmp_path / "h.db", [tuned, run(1, [later])])) as database:
        for scope in (Scope(), Scope(filters=["U=4"])):
            assert ("v[U=4]" in [row.variant for row in fastest(database, scope).ranked]) == counts
