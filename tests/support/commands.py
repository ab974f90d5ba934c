"""Running kernelfleet as a user does."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support import forked_commands

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests/samples"
KERNELFLEET = [sys.executable, "-P", "-c", "from kernelfleet.orchestrator.cli import main; main()"]


def shared(path):
    """A file of the reference data that is kept beside the checkout."""
    full = ROOT.parent / "shared" / path
    if not full.exists():
        pytest.skip(f"the reference data ../shared/{path} is not here")
    return full


def start(*arguments, cwd=None, prefix=(), **variables):
    command = [*prefix, *KERNELFLEET, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        command, cwd=cwd, env=os.environ | variables, start_new_session=True, preexec_fn=heed_ctrl_c, **pipes
    )


def heed_ctrl_c():
    """A shell starts a background job with SIGINT ignored, and the commands under test would inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def finish(process, timeout=240):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def kernelfleet(*arguments, cwd=None, prefix=(), **variables):
    if prefix or not forked_commands.can_run(os.environ | variables):
        return finish(start(*arguments, cwd=cwd, prefix=prefix, **variables))
    variables = {name: os.fspath(value) for name, value in (os.environ | variables).items()}
    return forked_commands.run(list(map(str, arguments)), cwd, variables, timeout=240)


def rows(*arguments, code=0, **options):
    done = kernelfleet(*arguments, "--format", "json", **options)
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)
    return value


def marked(name, value):
    """The live processes that inherited a variable: everything that one command started, orphans included."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(name) == value and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def running(words, processes):
    """Those of some processes whose command line matches a pattern. Any of them may end meanwhile."""
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if re.search(words, " ".join(process.cmdline())):
                found.append(process)
    return found


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
