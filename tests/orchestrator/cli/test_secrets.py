"""Secrets reach nothing that is stored or sent, and code from an imported file is never executed."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from support.commands import ROOT, kernelfleet, rows
from support.projects import commit

from kernelfleet.orchestrator.store import open_database
from kernelfleet.workers.model.secrets import Secrets

PROJECT = """
benchmarks = ["bench.py"]

[programs.reads]
command = "sh -c 'echo $FROM_ENV > {marks}/seen'"
format = "time"
env = {{ FROM_ENV = "hush-from-env" }}

[programs.prints]
command = "sh -c 'echo $SHELL_TOKEN $ALSO https://me:hush-in-a-url@example.invalid; exit 1'"
format = "time"
env = {{ ALSO = "hush-and-printed" }}
"""
BENCHMARK = """
import os
from kernelfleet.kernels import Case, benchmark

open("{marks}/ran", "w").close()
op = benchmark(reference=lambda x: x, name="op")(lambda rng: Case(1))
op.variant("raises")(lambda x: int(os.environ["SHELL_TOKEN"]))
"""


@pytest.fixture
def measured(tmp_path):
    """A project that has been run once, with the database ``h.db`` beside it."""
    texts = {"kernelfleet.toml": PROJECT, "bench.py": BENCHMARK}
    commit(tmp_path / "p", "start", {name: text.format(marks=tmp_path) for name, text in texts.items()})
    options = {
        "cwd": tmp_path / "p",
        "SHELL_TOKEN": "hush-from-the-shell",
        "KERNELFLEET_CACHE": str(tmp_path / "cache"),
    }
    found = rows("run", "--budget", 0.01, "--db", tmp_path / "h.db", code=1, **options)
    return {row["benchmark"]: row for row in found}, options


def interrupt(db):
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("DELETE FROM series")
        connection.execute("DELETE FROM results")
        connection.execute("UPDATE runs SET status = 'interrupted'")


@pytest.mark.slow
def test_no_secret_is_stored_exported_or_reported(tmp_path, measured):
    found, _ = measured
    assert "${SHELL_TOKEN} ${ALSO} https://***@example.invalid" in found["prints"]["reason"]
    assert "${SHELL_TOKEN}" in found["op"]["reason"]
    for command, name in (("export", "h.jsonl"), ("report", "h.html")):
        assert kernelfleet(command, "-o", tmp_path / name, "--db", tmp_path / "h.db").returncode == 0
    written = [path.read_bytes() for path in tmp_path.glob("h.*")]
    assert len(written) >= 3
    for secret in (b"hush-from-env", b"hush-and-printed", b"hush-from-the-shell"):
        assert not any(secret in content for content in written)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["renewed", "file gone", "renamed"])
def test_a_resumed_run_reads_env_from_the_project_again(tmp_path, measured, change):
    interrupt(tmp_path / "h.db")
    (tmp_path / "seen").unlink()
    file = tmp_path / "p/kernelfleet.toml"
    if change == "file gone":
        file.unlink()
    else:
        old, new = ("from-env", "renewed") if change == "renewed" else ("FROM_ENV =", "OTHER =")
        file.write_text(file.read_text().replace(old, new))
    done = kernelfleet("run", "--resume", 1, "--db", tmp_path / "h.db", **measured[1])
    if change == "renamed":
        assert done.returncode == 2
        assert "no longer sets the same variables" in done.stderr
    else:
        assert (tmp_path / "seen").read_text() == ("hush-renewed\n" if change == "renewed" else "hush-from-env\n")


@pytest.mark.slow
@pytest.mark.parametrize("into", ["another.db", "h.db"])
def test_a_run_from_a_file_is_never_executed_even_if_it_claims_to_be_a_stored_run(tmp_path, measured, into):
    interrupt(tmp_path / "h.db")
    (tmp_path / "ran").unlink()
    lines = list(map(json.loads, kernelfleet("export", "--db", tmp_path / "h.db").stdout.splitlines()))
    lines[1]["heartbeat_at"] = "2999-01-01T00:00:00+00:00"
    (tmp_path / "e.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    assert kernelfleet("import", tmp_path / "e.jsonl", "--db", tmp_path / into).returncode == 0
    assert kernelfleet("copy", tmp_path / into, "--db", tmp_path / "copied.db").returncode == 0
    for name in (into, "copied.db"):
        done = kernelfleet("run", "--resume", 1, "--db", tmp_path / name, **measured[1])
        assert done.returncode == 2
        assert "was imported" in done.stderr
    assert not (tmp_path / "ran").exists()


def test_an_earlier_releases_database_loses_its_env_values_when_it_is_migrated(tmp_path):
    path = shutil.copy(ROOT / "tests/formats/project-0003.db", tmp_path / "old.db")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA secure_delete = ON")
        plan = json.loads(connection.execute("SELECT plan FROM runs WHERE id = 1").fetchone()[0])
        plan["projects"][""]["programs"]["show"]["env"] = {"HF_TOKEN": "hush-of-old"}
        connection.execute("UPDATE runs SET plan = ? WHERE id = 1", [json.dumps(plan)])
        connection.execute("UPDATE results SET reason = 'hush-of-old was refused' WHERE id = 1")
    with open_database(str(path)):
        pass
    content = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"hush-of-old" not in content
    assert b"${HF_TOKEN} was refused" in content


@pytest.mark.parametrize(
    ("variables", "text", "shown"),
    [
        ({"HF_TOKEN": "hf_abcdefghijklmnop"}, "cut: hf_abcdefghijk", "cut: ${HF_TOKEN}"),
        ({"db_password": "hunter2"}, "-phunter2 failed", "-p${db_password} failed"),
        ({"THING": "a1b2c3d4e5f6a7b8c9d0e1"}, "401 for a1b2c3d4e5f6a7b8c9d0e1.", "401 for ${THING}."),
        ({"DB": "postgresql://me:opensesame@h/db"}, "password opensesame", "password ${DB_PASSWORD}"),
        ({"TOKENIZERS_PARALLELISM": "false", "MAX_TOKENS": "40960"}, "false at 40960", "false at 40960"),
        ({"SSH_AUTH_SOCK": "/dev/null", "PWD": "/home/me", "CC": "clang-18"}, "/dev/null /home/me clang-18", None),
    ],
)
def test_what_looks_like_a_secret_is_replaced_by_its_name(variables, text, shown):
    assert Secrets({}, variables).hidden_in(text) == (shown or text)
