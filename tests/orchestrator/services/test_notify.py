"""`regressions --notify`, against a web hook and a mail server on loopback."""

import email.policy
import json
import socketserver
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support.commands import kernelfleet
from support.histories import at_its_end, load, nightly

pytestmark = pytest.mark.slow

TOKEN = "s3cr3t-token"


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.code == 200:
            self.server.received.append(body | {"path": self.path})
        self.send_response(self.server.code)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.code, server.received = 200, []
        server.url = f"http://127.0.0.1:{server.server_port}/{TOKEN}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def slow_from_day_10_to_19(days):
    return nightly(days, lambda day, *_: 130 if 10 <= day < 20 else 100)


def notify(database, hook):
    return kernelfleet("regressions", "--notify", hook.url, *at_its_end(database), NO_PROXY="127.0.0.1")


def test_a_finding_is_sent_once_and_again_when_it_recovers(location, hook):
    for days, code, sent in [(14, 1, 1), (14, 1, 1), (18, 1, 1), (26, 0, 2), (28, 0, 2)]:
        assert notify(load(location, slow_from_day_10_to_19(days)), hook).returncode == code
        assert len(hook.received) == sent
    assert [notice["title"].split()[-1] for notice in hook.received] == ["open", "recovered"]


def test_renaming_a_machine_neither_repeats_its_notice_nor_loses_its_recovery(location, hook):
    def on(name, days):
        return nightly(days, lambda day, *_: 130 if 10 <= day < 20 else 100, [name])

    notify(load(location, on("old", 14)), hook)
    assert kernelfleet("machines", "rename", "old", "new", "--db", location).returncode == 0
    assert notify(location, hook).returncode == 1
    assert notify(load(location, list(on("new", 26))[14:]), hook).returncode == 0
    assert [notice["title"].split()[-1] for notice in hook.received] == ["open", "recovered"]


def test_a_failed_delivery_keeps_the_verdict_hides_the_token_and_is_tried_again(tmp_path, hook):
    database, hook.code = load(tmp_path / "x.db", slow_from_day_10_to_19(14)), 500
    done = notify(database, hook)
    assert done.returncode == 1
    assert "could not be sent by JSON: the server answered with HTTP status 500" in done.stderr
    assert TOKEN not in done.stdout + done.stderr
    hook.code = 200
    notify(database, hook)
    assert len(hook.received) == 1
    assert TOKEN.encode() not in Path(database).read_bytes()


def test_a_users_text_is_neither_markup_nor_a_mention(tmp_path, hook):
    name = "@here <!channel> `x` | *y*"
    nights = [
        replace(night, results=[replace(result, benchmark=name) for result in night.results])
        for night in slow_from_day_10_to_19(14)
    ]
    database = load(tmp_path / "x.db", nights)
    notify(database, hook)
    message = hook.received[0]["message"]
    assert "channel" in message
    assert not set("@<") & set(message)
    assert {(line[0], line[-1], line.count("`")) for line in message.splitlines()} == {("`", "`", 2)}
    page = kernelfleet("regressions", "--format", "markdown", "--db", database).stdout
    assert r"| `` @here <!channel> `x` \| *y*[n=0]/v `` |" in page


def test_a_web_hook_gets_its_query(tmp_path, hook):
    hook.url += "?token=a%2Bb%252F%3D&format=card&tag=1&tag=2"
    notify(load(tmp_path / "x.db", slow_from_day_10_to_19(14)), hook)
    assert hook.url.endswith(hook.received[0]["path"])


def test_a_query_that_apprises_own_syntax_drops_is_explained(tmp_path, hook):
    hook.url, hook.code = hook.url.replace("http:", "json:") + f"?key={TOKEN}", 401
    done = notify(load(tmp_path / "x.db", slow_from_day_10_to_19(14)), hook)
    assert "status 401; Apprise sends a key of the query only if it starts with -" in done.stderr
    assert TOKEN not in done.stderr


class Mail(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.received.append(email.message_from_bytes(text, policy=email.policy.default))
            self.wfile.write(b"250 ok\r\n")


def test_a_mail_keeps_its_lines(tmp_path):
    with socketserver.TCPServer(("127.0.0.1", 0), Mail) as server:
        server.received, port = [], server.server_address[1]
        server.url = f"mailto://127.0.0.1:{port}?from=a@example.invalid&to=b@example.invalid"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        done = notify(load(tmp_path / "x.db", slow_from_day_10_to_19(14)), server)
        server.shutdown()
    assert "sent 1 notice" in done.stderr
    (mail,) = server.received
    assert mail["Subject"].startswith("kernelfleet: finding")
    assert mail.get_body(["html"]).get_content().count("<br") == 2
    assert "what changed: commits c0009..c0010" in mail.get_body(["plain"]).get_content().splitlines()
