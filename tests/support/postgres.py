"""A private PostgreSQL server on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

PASSWORD = "s3cret-Pw"


def find_binaries():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    return found[0] and Path(found[0]).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Postgres:
    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="kf-pg-", dir="/tmp")), free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
        self._names = (f"db{number}" for number in itertools.count())
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-U", "fleet", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash(check=False)
        shutil.rmtree(self.folder)

    def _run(self, program, *arguments, check=True):
        command = [find_binaries() / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=check, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c timezone=Asia/Tokyo"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def crash(self, check=True):
        self._run("pg_ctl", "stop", "-w", "-m", "immediate", check=check)

    def url(self, name):
        return f"postgresql://fleet:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        import psycopg

        name = next(self._names)
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def dump(self, url):
        command = [find_binaries() / "pg_dump", url.replace(f":{PASSWORD}", "")]
        return subprocess.check_output(command, env=os.environ | {"PGPASSWORD": PASSWORD}, text=True)
