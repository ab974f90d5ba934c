"""Old SQLite, read-only and shared folders, PgBouncer, other users' repositories, cgroups v1 and untested releases."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing, suppress
from types import SimpleNamespace

import psutil
import pytest
import sqlalchemy as sa
from packaging.requirements import Requirement
from support.commands import ROOT, SAMPLES, kernelfleet, rows, wait_for
from support.fixtures import store, timed
from support.postgres import PASSWORD, free_port
from support.projects import commit

from kernelfleet.kernels.host.versions import SUPPORTED
from kernelfleet.orchestrator.services.results import run_report
from kernelfleet.orchestrator.store import open_database, sqlite_files
from kernelfleet.workers.detection.limits import free_memory

ONE_STEP = (SAMPLES / "steps.py", "-k", "n=1", "--budget", 0.01)
OLD_SQLITE = ROOT / ".venv-tools/sqlite/lib/libsqlite3.so.0"
#: Root can write anywhere, unless it gives that up.
POWERLESS = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


@pytest.mark.skipif(not OLD_SQLITE.exists(), reason="SQLite 3.34 is not installed in .venv-tools")
@pytest.mark.slow
def test_sqlite_from_before_returning_can_be_migrated_written_and_read(tmp_path):
    # Python's module also links with two functions of a later SQLite, which nothing here calls.
    current = [mapped.path for mapped in psutil.Process().memory_maps() if "libsqlite3" in mapped.path]
    old = {"LD_PRELOAD": " ".join([str(OLD_SQLITE), *current])}
    script = "import sqlite3; print(sqlite3.sqlite_version)"
    assert subprocess.check_output([sys.executable, "-c", script], env=os.environ | old, text=True) < "3.35"
    shutil.copy(ROOT / "tests/formats/schema-0001.db", tmp_path / "kernelfleet.db")
    (result,) = rows("run", *ONE_STEP, cwd=tmp_path, **old)
    assert result["status"] == "ok"
    renamed = kernelfleet("machines", "rename", "here", "there", cwd=tmp_path, **old)
    assert renamed.returncode == 0, renamed.stderr
    copied = kernelfleet("copy", "kernelfleet.db", "--db", "new.db", cwd=tmp_path, **old)
    assert copied.returncode == 0, copied.stderr
    assert "there" in {row["machine"] for row in rows("fastest", "--db", "new.db", cwd=tmp_path, **old)}


def journal_mode(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA journal_mode").fetchone()[0]


@pytest.fixture
def shelved(tmp_path):
    """A database with one run, in a folder of its own."""
    path = tmp_path / "odd ?#% name" / "x.db"
    path.parent.mkdir()
    store(str(path), [timed()])
    yield path
    path.parent.chmod(0o755)


def test_a_wal_database_in_a_read_only_folder_can_be_read_but_not_written(shelved):
    assert journal_mode(shelved) == "wal"
    shelved.parent.chmod(0o555)
    assert len(rows("results", "--db", shelved, prefix=POWERLESS)) == 1
    refused = kernelfleet("run", *ONE_STEP, "--db", shelved, prefix=POWERLESS)
    assert refused.returncode == 2
    assert "cannot be written to" in refused.stderr
    assert list(shelved.parent.iterdir()) == [shelved]


def test_a_reader_in_a_read_only_folder_sees_what_is_still_in_a_writers_log(shelved):
    with open_database(str(shelved), write=True):
        store(str(shelved), [timed()])
        shelved.parent.chmod(0o555)
        assert rows("results", "--db", shelved, prefix=POWERLESS)[0]["run"] == 2


def test_a_file_that_changes_while_it_is_read_without_locks_is_not_trusted(shelved):
    shelved.parent.chmod(0o555)
    script = f"""
import os
from kernelfleet.orchestrator.store import open_database
with open_database({str(shelved)!r}, read_only=True) as database, database.reading():
    os.utime({str(shelved)!r})
"""
    done = subprocess.run([*POWERLESS, sys.executable, "-c", script], capture_output=True, text=True)
    assert "changed while it was being read" in done.stderr


@pytest.mark.parametrize(("kind", "mode"), [("nfs4", "delete"), ("lustre", "delete"), ("xfs", "wal")])
def test_a_file_on_a_shared_file_system_has_no_write_ahead_log(shelved, monkeypatch, kind, mode):
    mounts = [
        SimpleNamespace(mountpoint="/", fstype="nfs"),
        SimpleNamespace(mountpoint=str(shelved.parent), fstype=kind),
    ]
    monkeypatch.setattr(sqlite_files, "psutil", SimpleNamespace(disk_partitions=lambda all: mounts))
    store(str(shelved), [timed()])
    assert journal_mode(shelved) == mode


@pytest.fixture
def pooled(postgres):
    """A new database's URL through a PgBouncer that has one server session for all its clients."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("PgBouncer is not installed")
    port, folder = free_port(), postgres.folder
    (folder / "users").write_text(f'"fleet" "{PASSWORD}"\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 1\n"
    )

    def is_listening():
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    user = "nobody" if os.geteuid() == 0 else None
    with subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=folder, user=user) as server:
        try:
            wait_for(is_listening, 10)
            yield postgres.new_database().replace(f":{postgres.port}/", f":{port}/")
        finally:
            server.kill()


def test_clients_can_share_a_session_behind_pgbouncer(pooled):
    for _ in range(2):  # The second client gets the session that the first has used.
        run = store(pooled, [timed(n=n) for n in range(300)])
        with open_database(pooled) as database:
            assert [len(run_report(database, run).results) for _ in range(7)] == [300] * 7
            with database.reading() as connection:
                assert connection.scalar(sa.text("SELECT count(*) FROM pg_prepared_statements")) == 0


@pytest.fixture
def foreign(tmp_path):
    """A repository that belongs to another user, with the options of a command that is run in it."""
    if os.geteuid() != 0:
        pytest.skip("only root can give a folder away")
    folder = tmp_path / "repository"
    head = commit(folder, "Start", {"steps.py": (SAMPLES / "steps.py").read_text()})
    shutil.chown(folder, "nobody")
    settings = {"GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"), "GIT_CONFIG_NOSYSTEM": "1"}
    return head, {"cwd": folder, "KERNELFLEET_DB": str(tmp_path / "x.db"), **settings}


@pytest.mark.slow
def test_a_run_in_another_users_repository_says_how_to_get_its_commit(foreign):
    head, options = foreign
    arguments = ("run", "steps.py", "-k", "n=1", "--check")
    warning = next(line for line in kernelfleet(*arguments, **options).stderr.splitlines() if "commit" in line)
    assert "this run's commit is not recorded" in warning
    settings = {"GIT_CONFIG_GLOBAL": options["GIT_CONFIG_GLOBAL"]}
    subprocess.run(warning.split("`")[1], shell=True, check=True, env=os.environ | settings)
    assert "not recorded" not in kernelfleet(*arguments, **options).stderr
    assert {row["run"]: row["commit"] for row in rows("runs", **options)} == {1: None, 2: head}


def test_ab_in_another_users_repository_does_not_blame_the_ref(foreign):
    done = kernelfleet("ab", "HEAD", ".", "steps.py", **foreign[1])
    assert done.returncode == 2
    assert "belongs to another user; if you trust it, run `git config --global --add safe.directory" in done.stderr


@pytest.mark.parametrize(
    ("membership", "limit_file", "usage"),
    [
        ("0::/", "memory.max", "anon 100\nshmem 30"),
        ("5:memory:/", "memory/memory.limit_in_bytes", "rss 100\nshmem 30\ntotal_rss 100\ntotal_shmem 30"),
    ],
    ids=["v2", "v1"],
)
def test_shared_memory_is_counted_once(tmp_path, membership, limit_file, usage):
    limit = tmp_path / "sys/fs/cgroup" / limit_file
    for path, text in {
        tmp_path / "proc/self/cgroup": membership,
        limit: "1000",
        limit.with_name("memory.stat"): usage,
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert free_memory(tmp_path) == 870


@pytest.mark.parametrize(
    ("package", "command"),
    [("numba", ("run", *ONE_STEP)), ("ray", ("run", *ONE_STEP, "--address", "local")), ("streamlit", ("dashboard",))],
)
@pytest.mark.slow
def test_an_untested_release_is_refused_with_the_cure(tmp_path, package, command):
    (tmp_path / f"{package}-99.0.dist-info").mkdir()
    (tmp_path / f"{package}-99.0.dist-info/METADATA").write_text(f"Name: {package}\nVersion: 99.0\n")
    done = kernelfleet(*command, cwd=tmp_path, PYTHONPATH=str(tmp_path))
    assert done.returncode == 4
    (line,) = done.stderr.splitlines()
    assert f"{package} 99.0 is installed" in line
    assert "pip install '{}=={}.{}.*'".format(package, *SUPPORTED[package][1]) in line


@pytest.mark.parametrize("package", SUPPORTED)
def test_the_installer_is_given_the_same_bounds(package):
    declared = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (bounds,) = (requirement.specifier for requirement in declared if requirement.name == package)
    (major, oldest), (_, newest) = SUPPORTED[package]
    allowed = [minor for minor in range(100) if f"{major}.{minor}.0" in bounds]
    assert allowed == list(range(oldest, newest + 1))
