import re
import shlex
import shutil
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest
from support.commands import KERNELFLEET, ROOT, kernelfleet, rows
from support.dispatch_results import CPU, modelled
from support.fixtures import measure_all, store
from support.histories import load, nightly
from support.native import needs
from typer.main import get_command

from kernelfleet.kernels.dispatch import Op
from kernelfleet.orchestrator.cli import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
    for block in (block for page in PAGES for block in examples("python", page)):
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


def test_the_commands_that_only_read_run(folder):
    readers = re.compile(r"kernelfleet (dispatch(?!.*--benchmark)|export|results|regressions(?!.*--ack))")
    lines = [line for page in PAGES for line in commands(page) if readers.match(line)]
    function = f'kernelfleet() {{ {shlex.join(KERNELFLEET)} "$@"; }}; '
    codes = {line: subprocess.run(["bash", "-c", function + line], capture_output=True).returncode for line in lines}
    assert len(codes) > 5 and [line for line, code in codes.items() if code] == []


@needs("c++")
def test_the_steps_from_a_first_run_to_a_header_give_one_that_picks_as_choose_does(tmp_path):
    page = ROOT / "docs/tuning.md"
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    printed = {}
    for line in commands(page):
        words = shlex.split(line)[1:]
        done = kernelfleet(*words, *(["--budget", 0.02] if words[0] in ("run", "tune") else []), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        printed[words[1]] = done.stdout
    (tmp_path / "main.c").write_text(examples("c", page)[0])
    subprocess.run(["cc", "-Wall", "-Werror", "main.c"], cwd=tmp_path, check=True)
    picked = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True).stdout
    assert printed["choose"].startswith(f"gemm[m=2,n=128,k=128]: {picked}")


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
    links = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_ci_runs_the_readmes_test_command():
    command = re.search(r"\.venv/bin/pytest.*", (ROOT / "README.md").read_text())[0]
    assert command in (ROOT / ".ci/run").read_text().splitlines()
