"""However a database's location is malformed, no part of its password is shown."""

import pytest
from support.commands import kernelfleet

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.store import location, open_database


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me@{host}/db?PASSWORD=hunter",
        "postgresql://me@{host}/db?password=hunter&swordfish",
        "postgresql://me@{host}/db?password=hunter&swordfish=swordfish",
        "postgresql://me@{host}/db?password=hunter&port=swordfish",
        "postgresql://me@{host}/db?password = hunter",
        "postgresql://me@{host}/db?sslmode=require;password=hunter",
        "postgresql://me@{host}/db&password=hunter",
        "postgresql://me@{host}/db password=hunter",
        "postgresql://{host}:1/db?password=hunter@swordfish",
        "postgresql://{host}?password=hunter@swordfish",
        "postgresql://me:hunter@swordfish@{host}/db",
        "postgresql://me:hunter@swordfish/x@{host}/db",
        "postgresql://me:hunter@swordfish?x@{host}/db",
        "postgresql://me:hunter@swordfish?sslmode=x@{host}/db",
        "postgresql://me%3Ahunter@{host}/db",
        "postgresql://me:hunter/db",
        "postgresql://me:hunter@{host}/db?port=abc",
        "postgresql://me:hunter@{host}:99999/db",
        "postgresql://me:hunter@/db?host={host}:1&host=b&port=2",
        "postgresql:/me:hunter@{host}/db",
        "postgresql//me:hunter/swordfish@{host}/db",
        " postgresql://me:hunter@{host}/db",
        "jdbc:postgresql://{host}/db?password=hunter",
        "mysql://me:hunter@{host}/db",
        "sqlite:///me:hunter@{host}/db",
        "me:hunter/swordfish@{host}",
        "host={host} password = hunter",
        "Server={host};Pwd=hunter",
    ],
)
def test_a_malformed_location_is_refused_without_its_password(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("psycopg.connect", lambda *_, **__: pytest.fail("it tried to connect"))
    with pytest.raises(InputError) as refused, open_database(text.format(host="localhost"), write=True):
        pass
    assert "hunter" not in str(refused.value)
    assert "swordfish" not in str(refused.value)


@pytest.mark.parametrize(
    ("text", "password"),
    [
        ("postgresql://me:a&b/c?d@db/results?sslmode=require", "a&b/c?d"),
        ("postgresql://me:a%40b@db:5432/results", "a@b"),
        ("postgresql://db/results?password=a@b&user=me@example.com", "a@b"),
        ("postgresql://me@/results?host=/run/postgresql&port=5433&password=a%26b", "a&b"),
    ],
)
def test_a_well_formed_location_keeps_its_password_to_itself(text, password):
    url = location.locate(text)
    assert location.secrets(url) == [password]
    assert not location.secrets(location.locate(location.public_name(url)))


def test_an_unquoted_connection_string_is_not_echoed():
    done = kernelfleet("runs", "--db", "host=db", "password=hunter")
    assert done.returncode == 2
    assert "hunter" not in done.stderr
