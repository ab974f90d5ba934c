"""Read benchmark files in a separate process, so that what they do on import cannot crash or hang the command."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.workers.detection.limits import free_memory
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.system import keeper
from kernelfleet.workers.system.exit_codes import signal_name

#: The reading process's limits on time and memory, unless ``--timeout`` and ``--memory`` are higher.
LEAST_SECONDS, LEAST_GIB = 30.0, 4.0
_POLL_SECONDS, _POLLS_PER_MEMORY_CHECK = 0.005, 20
_STANDARD_ERROR = 2

#: The program that the reading process runs. In ``ab``, another version of kernelfleet may be on its import path, so
#: the names that it uses must stay.
_PROGRAM = """
import gc, json, os, sys
gc.set_threshold(1_000_000)
from kernelfleet.kernels.errors import InfrastructureError, InputError, one_line
process, descriptor = os.getpid(), int(sys.argv[1])
os.set_inheritable(descriptor, False)
{definition}
try:
    reply = json.dumps({{"answer": answer(*json.loads(sys.argv[2]))}})
except (InputError, InfrastructureError) as error:
    reply = json.dumps({{type(error).__name__: str(error)}})
except BaseException as error:
    reply = json.dumps({{"InputError": "reading the benchmarks raised " + one_line(error)}})
try:
    if os.getpid() == process:
        with os.fdopen(descriptor, "w") as file:
            file.write(reply)
        sys.stdout.flush()
finally:
    os._exit(0)
"""


def ask(
    definition: str,
    arguments: Sequence[Any],
    files: str,
    settings: Settings,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> Any:
    """Return ``answer(*arguments)`` from a new process, where ``definition`` is Python code that defines ``answer``.

    The arguments and the answer are JSON data. What the process prints goes to standard error, and whatever it starts
    ends with it. ``files`` names what is being read, for errors.
    """
    with tempfile.TemporaryFile() as reply_file:
        program = [sys.executable, "-P", "-c", _PROGRAM.format(definition=definition)]
        program += [str(reply_file.fileno()), json.dumps(arguments)]
        process = subprocess.Popen(
            [sys.executable, "-P", keeper.__file__, str(os.getpid()), *program],
            cwd=folder,
            env=environment,
            pass_fds=[reply_file.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=_STANDARD_ERROR,
            start_new_session=True,
        )
        try:
            _wait_within_limits(process, files, settings)
        finally:
            keeper.end(process)
        reply_file.seek(0)
        text = reply_file.read()
    if not text:
        raise InputError(f"cannot import {files}: {_ending(process.returncode)}")
    reply = json.loads(text)
    for kind in (InputError, InfrastructureError):
        if kind.__name__ in reply:
            raise kind(reply[kind.__name__])
    return reply["answer"]


def _wait_within_limits(process: "subprocess.Popen[bytes]", files: str, settings: Settings) -> None:
    seconds = max(LEAST_SECONDS, settings.timeout)
    gib = min(max(LEAST_GIB, settings.memory or 0), 0.8 * free_memory() / 2**30)
    deadline, polls = time.monotonic() + seconds, 0
    while process.poll() is None:
        if time.monotonic() > deadline:
            raise InputError(
                f"cannot import {files}: it was not done within {seconds:g} s; "
                "do slow work in a benchmark's builder, or raise --timeout"
            )
        polls += 1
        if polls % _POLLS_PER_MEMORY_CHECK == 0 and _resident_bytes(process.pid) > gib * 2**30:
            raise InputError(
                f"cannot import {files}: it took more than {gib:.1f} GiB of memory; "
                "load large data in a benchmark's builder, or raise --memory"
            )
        time.sleep(_POLL_SECONDS)


def _resident_bytes(pid: int) -> int:
    """Return the memory of the largest process at or below one. Forks share pages, so a sum would overstate it."""
    sizes = [0]
    with suppress(psutil.Error):
        top = psutil.Process(pid)
        for process in (top, *top.children(recursive=True)):
            with suppress(psutil.Error):
                sizes.append(process.memory_info().rss)
    return max(sizes)


def _ending(code: int) -> str:
    if code < 0:
        return f"the process that was reading it was killed by {signal_name(code)}"
    return f"it ended the process that was reading it, with exit code {code}"
