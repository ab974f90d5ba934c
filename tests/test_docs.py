import platform
import re
import shlex
import shutil
import socket
import sqlite3
import subprocess
from contextlib import chdir, closing
from pathlib import Path

import pytest
from support.commands import KERNELFLEET, ROOT, kernelfleet, rows
from support.dispatch_results import CPU, modelled
from support.fixtures import measure_all, store
from support.histories import load, nightly
from support.models import Shape, llama_libraries, write_model
from support.native import needs
from support.op_results import store_suite
from support.projects import PYTHON, cmake_project, commit, git, need_google_benchmark
from typer.main import get_command

from kernelfleet.kernels.dispatch import Op
from kernelfleet.orchestrator.cli import app

GUIDES = ROOT / "docs/guides"
REFERENCE = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", *REFERENCE, *sorted(GUIDES.glob("*.md"))]
#: What a reader's shell has: the installed command, and a name for git to commit under.
FUNCTIONS = f"""
kernelfleet() {{ {shlex.join(KERNELFLEET)} "$@"; }}
python() {{ {PYTHON} "$@"; }}
git() {{ command git -c user.name=test -c user.email=test@example.invalid "$@"; }}
"""


def examples(language, page):
    return re.findall(f"```{language}\\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = (line for block in examples("sh", page) for line in block.splitlines())
    return [line for line in lines if line.startswith("kernelfleet ")]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """What the pages take for granted: a history, a machine that has measured its choices, and its policy."""
    monkeypatch.chdir(tmp_path)
    load("kernelfleet.db", nightly(10, lambda *_: 100, run=lambda _: {"labels": {"job": "nightly"}}))
    store("kernelfleet.db", modelled(CPU, socket.gethostname(), ops=[Op.MATMUL, Op.SOFTMAX]))
    shutil.copy(ROOT / "tests/formats/dispatch-1.json", "policy.json")
    return tmp_path


def test_the_example_benchmark_runs(tmp_path):
    (tmp_path / "example.py").write_text(examples("python", ROOT / "docs/benchmarks.md")[0])
    assert [result.status for result in measure_all(tmp_path / "example.py")] == ["ok", "ok"]


def test_every_python_example_runs(folder, capsys):
    for block in (block for page in REFERENCE for block in examples("python", page)):
        exec(block, {})
    assert "CPU_SIMD threads" in capsys.readouterr().out


def test_the_sql_and_csv_examples_work_and_the_views_have_the_listed_columns(folder):
    page = ROOT / "docs/sql.md"
    with closing(sqlite3.connect("kernelfleet.db")) as connection:
        assert [row[:2] for row in connection.execute(examples("sql", page)[0])] == [("m", "v")]
        for columns, views in re.findall(r"\| (`\w+`, .*) \| (.*kf_.*) \|", page.read_text()):
            for view in re.findall(r"kf_\w+", views):
                found = connection.execute(f"SELECT * FROM {view}").description
                assert [column[0] for column in found] == re.findall(r"\w+", columns)
    (folder / "example.csv").write_text(examples("csv", ROOT / "docs/files.md")[0])
    assert rows("import", "example.csv")[0]["added"] == 1


@pytest.mark.slow
def test_the_commands_that_only_read_run(folder):
    readers = re.compile(r"kernelfleet (dispatch|export|results|regressions)")
    lines = [line for page in REFERENCE for line in commands(page) if readers.match(line)]
    assert lines
    for line in lines:
        shell(line)


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """An empty current folder, on a machine with the name that the guides use."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELFLEET_MACHINE", "zen5")
    return tmp_path


def save_files_of(guide):
    text = (GUIDES / guide).read_text()
    for name, contents in re.findall(r"this\sas\s`([\w.]+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        Path(name).write_text(contents)


def shell(line):
    """Run one line of a guide with short measurements, and check its exit code: 0, unless its comment gives another."""
    command, _, code = line.partition("# exits with ")
    command = re.sub(r"^kernelfleet (run|tune|ab|bisect)\b", r"\g<0> --budget 0.02", command)
    if re.fullmatch(r"kernelfleet [\w ./=,:%+-]*", command):  # It needs no shell, and starts sooner without one.
        done = kernelfleet(*command.split()[1:])
    else:
        done = subprocess.run(["bash", "-c", FUNCTIONS + command], capture_output=True, text=True)
    assert done.returncode == int(code or 0), f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


def lines_of(guide):
    return [line for block in examples("sh", GUIDES / guide) for line in block.splitlines()]


def run_guide(guide):
    """Save a guide's files in the current folder, run its commands, and return what each printed."""
    save_files_of(guide)
    return [shell(line) for line in lines_of(guide)]


@needs("cc")
@needs("objdump")
@pytest.mark.slow
def test_the_guide_to_measuring_a_kernel(empty_folder):
    summary, results, code = run_guide("measure-a-kernel.md")
    assert "complete: 4 ok" in summary
    assert "vs baseline" in results
    assert "the hot loop of dot" in code


@pytest.mark.slow
def test_the_guide_to_existing_benchmarks(empty_folder):
    need_google_benchmark()
    cmake_project(empty_folder)
    *_, history = run_guide("existing-benchmarks.md")
    (checksum,) = [line.split() for line in history.splitlines() if "BM_checksum" in line]
    assert checksum[4] == "2", "the measured result and the imported one are one series"


@needs("cc")
@pytest.mark.slow
def test_the_guide_to_gating_a_pull_request(empty_folder):
    save_files_of("measure-a-kernel.md")
    *_, table, _ = run_guide("gate-a-pull-request.md")
    assert re.search(r"dot\[n=65536\]/simd .* slower", table)
    assert "**slower**" in (empty_folder / "comment.md").read_text()


@pytest.mark.slow
def test_the_guide_to_guarding_memory_and_accuracy(empty_folder):
    _, _, table, _, bisected, _, _, own = run_guide("guard-memory-and-accuracy.md")
    assert re.search(r"(?s)error of square.* worse.*peak_memory of square.* worse", table)
    assert re.search(r"made the peak_memory of square.* worse: Square in half precision", bisected)
    assert re.search(r"compression_ratio of zlib.* worse", own)


@needs("cc")
@pytest.mark.slow
def test_the_guide_to_a_nightly_fleet_on_one_machine(empty_folder):
    """The guide says how to leave the cluster out. tests/orchestrator/fleet/test_fleet.py has real ones."""
    save_files_of("measure-a-kernel.md")
    run, regressions, bisect, acknowledge = lines_of("nightly-fleet.md")
    run = run.replace("--address auto --expect 2", "-k n=65536")
    commit(empty_folder, "Start", {".gitignore": "kernelfleet.db*"})
    for night in range(6):
        if night == 4:
            culprit = commit(empty_folder, "Slow down", {"dot.c": re.sub("#pragma.*", "", Path("dot.c").read_text())})
        shell(run)
    for _ in range(3):  # On a busy host the slow results count for less, and the finding needs more of them.
        if kernelfleet("regressions").returncode != 1:
            shell(run)
    in_guide, finding = re.search(r"--finding (\w+)", bisect)[1], re.search(r"(\w+): .* slower", shell(regressions))[1]
    assert f"{culprit[:10]} made dot[n=65536]/simd slower" in shell(bisect.replace(in_guide, finding))
    assert "acknowledged" in shell(acknowledge.replace(in_guide, finding))


@needs("cc")
@pytest.mark.slow
def test_the_guide_to_ci_runners(empty_folder, tmp_path_factory):
    server = tmp_path_factory.mktemp("server")
    with chdir(server):
        save_files_of("measure-a-kernel.md")
    measure, store, regressions, fastest = lines_of("ci-runners.md")
    for job in range(8):
        slower = {"dot.c": re.sub("#pragma.*", "", (server / "dot.c").read_text())} if job == 4 else {}
        newest, runner = commit(server, f"Change {job}", slower), empty_folder / f"inbox/{job}"
        git(empty_folder, "clone", "-q", "--depth=1", f"file://{server}", str(runner))
        git(runner, "checkout", "-q", "--detach", newest)
        shell(f"cd {runner}; KERNELFLEET_MACHINE=runner-{job} {measure} -k n=65536]/simd --budget 0.02")
    assert not list(empty_folder.glob("**/*.db"))
    shell(store)
    assert "dot[n=65536]/simd" in shell(regressions)
    assert "runner-" not in shell(fastest)
    assert [row["host"] for row in rows("fastest")] == ["runner-7"]


@needs("c++")
@pytest.mark.slow
def test_the_guide_to_tuning_gives_a_header_that_picks_as_choose_does(empty_folder):
    for name in ("gemm.hpp", "gemm.py"):
        shutil.copy(ROOT / "examples" / name, empty_folder)
    _, _, chosen, _, picked = run_guide("tune-and-dispatch.md")
    assert chosen.startswith(f"gemm[m=2,n=128,k=128]: {picked}")


@needs("cc")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the guide limits the CPU to x86's instruction sets")
@pytest.mark.slow
def test_the_guide_to_choosing_a_machine(empty_folder):
    save_files_of("measure-a-kernel.md")
    _, ranking, _, _, priced, _ = run_guide("choose-a-machine.md")
    assert "zen5+sse2" in ranking
    assert "for a price of 1" in priced
    assert "zen5+avx2" in (empty_folder / "machines.html").read_text()


@pytest.mark.slow
def test_the_guide_to_choosing_for_a_model(empty_folder, monkeypatch):
    """The whole suite takes minutes, so a part of it runs, and a made-up machine has all of it."""
    monkeypatch.setenv("KERNELFLEET_GGML", llama_libraries())
    (empty_folder / "models").mkdir()
    for kind in ("Q4_K", "Q6_K"):
        write_model(empty_folder / f"models/{kind}.gguf", Shape(kind=kind), weights=False)
    store_suite("kernelfleet.db", "other")
    measure, ask, explain = lines_of("choose-for-a-model.md")
    shell(f"{measure} -k llm_nodes")
    assert "other with Q4_K.gguf is predicted to be the fastest of 2" in shell(ask)
    assert re.search(r"ffn_up +Q6_K 512×256", shell(explain))


def test_each_command_has_a_whole_line_in_the_list_and_each_option_has_help():
    groups = [get_command(app)]
    for group in groups:
        for name, command in group.commands.items():
            assert not command.get_short_help_str(60).endswith("..."), name
            options = [option for option in command.params if option.opts[0].startswith("-")]
            assert [option.opts for option in options if not option.help] == [], name
            if hasattr(command, "commands"):
                groups.append(command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_option_exists(page):
    for line in commands(page):
        command, words = get_command(app), shlex.split(line, comments=True)[1:]
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= known, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_ci_runs_the_readmes_test_command():
    command = re.search(r"\.venv/bin/pytest.*", (ROOT / "README.md").read_text())[0]
    assert command == ".venv/bin/pytest"
    assert command in (ROOT / ".ci/run").read_text().splitlines()
