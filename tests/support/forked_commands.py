"""Start kernelfleet from a process that has imported its libraries already, which saves most of a query's time.

The command is still a process of its own, with its own arguments, variables, folder and output. As a script, this file
is the server. It does not import numba, which reads its variables as it is imported.
"""

import functools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress

LIBRARIES = """
    sqlalchemy sqlalchemy.dialects.sqlite sqlalchemy.dialects.postgresql sqlite3 alembic.command alembic.config typer
    rich.console rich.table psutil pydantic.main pydantic.type_adapter dateutil.parser statistics tomllib tarfile
    importlib.metadata concurrent.futures
"""
SERVICES = "database measuring importing exporting fastest history runs results summary"


def read_at_start(variables):
    """Return the variables that count only when a process starts."""
    return sorted(pair for pair in variables.items() if pair[0].startswith(("PYTHON", "LD_", "LANG", "LC_", "TZ")))


@functools.cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    command = [sys.executable, "-P", __file__, str(theirs.fileno())]
    with theirs, tempfile.TemporaryFile() as out:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=out, stderr=out, pass_fds=[theirs.fileno()], start_new_session=True
        )
    return ours, read_at_start(os.environ), process


def can_run(variables):
    return sys.platform == "linux" and read_at_start(variables) == _server()[1]


def run(arguments, cwd, variables, timeout):
    with ExitStack() as stack:
        out, err = (stack.enter_context(tempfile.TemporaryFile("a+")) for _ in range(2))
        ours, theirs = map(stack.enter_context, socket.socketpair())
        request = json.dumps([arguments, os.path.abspath(cwd or "."), variables])  # noqa: PTH100
        socket.send_fds(_server()[0], [request.encode()], [out.fileno(), err.fileno(), theirs.fileno()])
        theirs.close()
        ours.settimeout(timeout)
        replies = stack.enter_context(ours.makefile())
        pid = int(replies.readline())
        try:
            code = int(replies.readline())
        except BaseException:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            raise
        out.seek(0), err.seek(0)
        return subprocess.CompletedProcess(arguments, code, out.read(), err.read())


def _become_a_command(requests):
    """Serve until the tests end and so close standard input. It returns only in a process that is to run a command."""
    import select

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([requests, sys.stdin], [], [])[0]:
        request, (out, err, reply), *_ = socket.recv_fds(requests, 1 << 18, 3)
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            if pid := os.fork():
                with suppress(OSError):
                    os.write(reply, b"%d\n" % pid)
                    os.write(reply, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os._exit(0)
            os.setsid()
            for number, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), out, err)):
                os.dup2(descriptor, number)
                os.close(descriptor)
            os.close(reply), requests.close()
            sys.argv[1:], cwd, variables = json.loads(request)
            sys.argv[0] = "kernelfleet"
            os.chdir(cwd)
            os.environ.clear()
            os.environ.update(variables)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            return
        for descriptor in (out, err, reply):
            os.close(descriptor)
    os._exit(0)


if __name__ == "__main__":
    import gc

    for name in LIBRARIES.split():
        __import__(name)
    for name in ("cli", *(f"services.{service}" for service in SERVICES.split())):
        __import__(f"kernelfleet.orchestrator.{name}")
    assert "numba" not in sys.modules
    gc.freeze()
    _become_a_command(socket.socket(fileno=int(sys.argv[1])))
    if script := os.environ.pop("RUN_BEFORE_KERNELFLEET", None):
        __import__("runpy").run_path(script)
    from kernelfleet.orchestrator.cli import main

    main()
