"""Run one command through `launcher`, pinned to CPUs and with a timeout, and detect noise on the host meanwhile."""

import json
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelfleet.workers.model.records import Status
from kernelfleet.workers.system import keeper
from kernelfleet.workers.system.exit_codes import signal_name
from kernelfleet.workers.system.kernel_files import ROOT, read

_LAUNCHER = Path(__file__).with_name("launcher.py")
MOST_OUTPUT_BYTES = 64 << 20
_LOG_BYTES = 2_000
_BEFORE_LOG = "; its log ends:\n"


@dataclass(frozen=True)
class Exit:
    """How a command ended. ``failure`` says what went wrong, if anything did."""

    status: Status
    failure: str | None = None
    output: str = ""
    #: The end of what it printed on both streams.
    log: str = ""
    wall_ns: float = 0
    noise: list[str] = field(default_factory=list)
    #: Its standard error, as ``output`` is its standard output.
    errors: str = ""
    peak_bytes: int | None = None
    counts: dict[str, float] = field(default_factory=dict)

    def printed(self, text: str) -> bool:
        return text in self.errors or text in self.output

    def reason(self, what: str) -> str:
        """Say how ``what`` failed, with the end of its log."""
        return with_log(f"{what} {self.failure}", self.log)


def with_log(reason: str, log: str) -> str:
    return f"{reason}{_BEFORE_LOG}{log}" if log else reason


def without_log(reason: str) -> str:
    return reason.partition(_BEFORE_LOG)[0]


def with_end_of_log(reason: str, most_lines: int) -> str:
    """Shorten a reason's log to its last lines, which usually name the cause, and put those on one line."""
    lines = [line.strip(" =") for line in reason.partition(_BEFORE_LOG)[2].splitlines() if line.strip(" =")]
    return with_log(without_log(reason), " / ".join(lines[-most_lines:])).replace(_BEFORE_LOG, _BEFORE_LOG[:-1] + " ")


def run_command(
    arguments: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    cpus: Sequence[int],
    timeout: float,
    with_memory: bool = False,
    counters: Sequence[str] = (),
) -> Generator[None, None, Exit]:
    """Run a command, yielding None now and then as a heartbeat. Closing the generator ends the command."""
    with tempfile.TemporaryDirectory(prefix="kf-") as scratch:
        output, errors = Path(scratch, "output"), Path(scratch, "errors")
        options = {"parent": os.getpid(), "arguments": list(arguments), "cpus": list(cpus)}
        options |= {
            "output": str(output),
            "errors": str(errors),
            "with_memory": with_memory,
            "counters": list(counters),
        }
        command = [sys.executable, "-I", "-S", str(_LAUNCHER), json.dumps(options)]
        before, deadline = _cpu_times(cpus), time.monotonic() + timeout
        with subprocess.Popen(
            command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True
        ) as launcher:
            assert launcher.stdout
            try:
                while (left := deadline - time.monotonic()) > 0:
                    if select.select([launcher.stdout], [], [], min(0.5, left))[0]:
                        break
                    if _size(output) + _size(errors) > 16 * MOST_OUTPUT_BYTES:
                        return Exit("crashed", f"printed more than {MOST_OUTPUT_BYTES >> 26} GiB", log=_tail(output))
                    yield None
            finally:
                keeper.end(launcher)
            printed = launcher.stdout.read()
        log = "\n".join(filter(None, (_tail(output), _tail(errors))))[-_LOG_BYTES:]
        text, complaints = _text(output), _text(errors)
    if not printed and left <= 0:
        return Exit("timeout", f"was not done within the timeout of {timeout:g} s", text, log)
    report = json.loads(printed or '{"problem": "was killed with its launcher"}')
    if "problem" in report:
        return Exit("crashed", report["problem"])
    if code := report["code"]:
        failure = f"was killed by {signal_name(code)}" if code < 0 else f"exited with code {code}"
        return Exit("crashed", failure, text, log, errors=complaints)
    noise = _disturbances(before, _cpu_times(cpus), report["wall_ns"] / 1e9 * len(cpus), report["cpu_seconds"])
    return Exit("ok", None, text, log, report["wall_ns"], noise, complaints, report["peak_bytes"], report["counts"])


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if 0 < _size(path) <= MOST_OUTPUT_BYTES else ""


def _tail(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, _size(path) - _LOG_BYTES))
        return file.read().decode(errors="replace").strip()


def _cpu_times(cpus: Sequence[int]) -> tuple[float, float]:
    """Return the seconds for which some CPUs have been busy, and for which the hypervisor has taken them away."""
    names = {f"cpu{cpu}" for cpu in cpus}
    rows = [fields for fields in map(str.split, read(ROOT / "proc/stat").splitlines()) if fields[0] in names]
    tick = 1 / os.sysconf("SC_CLK_TCK")
    # Columns 1 to 3 of /proc/stat are user, nice and system time, and column 8 is steal time.
    return sum(int(row[i]) for row in rows for i in (1, 2, 3)) * tick, sum(int(row[8]) for row in rows) * tick


def _disturbances(before: tuple[float, float], after: tuple[float, float], available: float, own: float) -> list[str]:
    """Return the noise flags for a command, from `_cpu_times` before and after it.

    ``available`` is its wall time multiplied by its number of CPUs, and ``own`` is the CPU time that it used itself.
    The fixed margins allow for the 10 ms ticks of /proc/stat, and for the launcher's CPU time.
    """
    others, stolen = after[0] - before[0] - own, after[1] - before[1]
    seen = {"steal": stolen > max(0.015, 0.05 * available), "preempted": others > 0.06 + 0.1 * available}
    return [flag for flag, happened in seen.items() if happened]
