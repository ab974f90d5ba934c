"""Runs as Ray jobs. The request travels as a file, so the job's command line holds neither users' text nor secrets."""

import json
import logging
import os
import secrets
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NotRequired, TypedDict
from urllib.parse import urlsplit

from kernelfleet.kernels.errors import InfrastructureError, InputError, one_line
from kernelfleet.kernels.host.versions import require_supported
from kernelfleet.orchestrator.fleet.connection import NO_REPORTS, TOKEN_ADVICE, reach
from kernelfleet.orchestrator.fleet.staging import stage
from kernelfleet.orchestrator.model.results import Row

PREFIX = "kernelfleet-"
_POLL_SECONDS = 1.0
#: How long `follow` keeps trying a job server that does not answer.
_PATIENCE_SECONDS = 60.0
#: The module that a job runs on the head, and the file from which the module reads its request.
ENTRY_MODULE, ORDER_FILE = "kernelfleet.orchestrator.job", "kernelfleet-order.json"
#: Ray merges a job's stdout and stderr, so its `JobOutput` comes last in the log, as JSON after this mark.
OUTPUT_MARK = "kernelfleet output: "


class JobRow(TypedDict):
    job: str
    status: str
    exit_code: int | None
    started_at: str | None
    finished_at: str | None


class JobOutput(TypedDict):
    """A run's exit code and, if it got so far, its results as rows, as printed tables and as a summary."""

    code: int
    rows: NotRequired[list[Row]]
    table: NotRequired[str]
    summary: NotRequired[str]


class JobServer:
    def __init__(self, address: str) -> None:
        url = address if "://" in address else f"http://{address}"
        try:
            parts = urlsplit(url)
            port = parts.port or {"http": 80, "https": 443}[parts.scheme]
            if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
                raise ValueError
        except (ValueError, KeyError):
            raise InputError(
                "--address takes the URL of Ray's dashboard, such as http://HEAD:8265, with no password"
            ) from None
        require_supported("ray")
        reach(parts.hostname, port)
        from ray.job_submission import JobSubmissionClient

        for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # Ray would prefer these to the address that was given.
            os.environ.pop(name, None)
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").disabled = True
        logging.getLogger("ray").setLevel(logging.ERROR)
        self._url = url
        with self._talking():
            self._client = JobSubmissionClient(url)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError:
            raise InputError(f"{self._url} {TOKEN_ADVICE}") from None
        except (OSError, RuntimeError, ValueError) as error:
            raise InfrastructureError(f"Ray's job server at {self._url} failed: {one_line(error)}") from None

    def submit(self, order: Mapping[str, Any], python: str | None, files: Iterable[Path] = ()) -> str:
        """Start a job, and return its name.

        ``order`` tells the job what to measure and which database to use. It is written to `ORDER_FILE`, and must hold
        no password. ``python`` is the interpreter to run on the head. ``files`` are put into the job's folder.
        """
        variables = NO_REPORTS | {"RAY_JOB_STOP_WAIT_TIME_S": "30"}  # Time to mark what is left as lost.
        if python is None and sys.prefix != sys.base_prefix:
            # A head with this same environment may not have it on its PATH; any other head has no such folder.
            variables["PATH"] = f"{Path(sys.executable).parent}:${{PATH}}"
        with tempfile.TemporaryDirectory(prefix="kf-") as folder, self._talking():
            work = Path(folder, "work")
            work.mkdir()
            (work / ORDER_FILE).write_text(json.dumps(order))
            for file in files:
                shutil.copy(file, work)
            code = stage(Path(folder), "kernels", "workers", "orchestrator")
            return self._client.submit_job(
                entrypoint=f"exec {shlex.quote(python or 'python')} -m {ENTRY_MODULE}",
                submission_id=PREFIX + secrets.token_hex(4),
                runtime_env={"working_dir": str(work), "py_modules": [str(code)], "env_vars": variables},
            )

    def listing(self) -> list[JobRow]:
        """Return kernelfleet's jobs, the newest first."""
        with self._talking():
            ours = [found for found in self._client.list_jobs() if (found.submission_id or "").startswith(PREFIX)]
        return [
            JobRow(
                job=str(found.submission_id),
                status=found.status.value.lower(),
                exit_code=found.driver_exit_code,
                started_at=_timestamp(found.start_time),
                finished_at=_timestamp(found.end_time),
            )
            for found in sorted(ours, key=lambda found: found.start_time or 0, reverse=True)
        ]

    def _check_known(self, name: str) -> None:
        if name not in (row["job"] for row in self.listing()):
            raise InputError(f"{self._url} has no kernelfleet job {name!r}; `kernelfleet jobs` lists them")

    def stop(self, name: str) -> bool:
        """Stop a job. Return False if it had ended already."""
        self._check_known(name)
        with self._talking():
            return self._client.stop_job(name)

    def follow(self, name: str, say: Callable[[str], None]) -> JobOutput:
        """Pass on a job's log until it ends, and return its run's output."""
        self._check_known(name)
        output: JobOutput | None = None
        lines_shown = 0
        last_reply_at = time.monotonic()
        while True:
            try:
                with self._talking():
                    info, log = self._client.get_job_info(name), self._client.get_job_logs(name)
            except InfrastructureError:
                if time.monotonic() - last_reply_at > _PATIENCE_SECONDS:
                    raise
            else:
                ended = info.status.is_terminal()
                last_reply_at = time.monotonic()
                *lines, unfinished = log.split("\n")
                if ended and unfinished:
                    lines.append(unfinished)
                for line in lines[lines_shown:]:
                    if line.startswith(OUTPUT_MARK):
                        output = json.loads(line.removeprefix(OUTPUT_MARK))
                    else:
                        say(line)
                lines_shown = max(lines_shown, len(lines))
                if ended:
                    break
            time.sleep(_POLL_SECONDS)
        if info.status.value == "STOPPED":
            return {"code": 130}
        if output is None:  # The job's exit code cannot be trusted: Python exits with 1, a finding, if it cannot start.
            raise InfrastructureError(f"job {name} failed: " + (info.message or "see its log").partition("\n")[0])
        return output


def _timestamp(milliseconds: int | None) -> str | None:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat() if milliseconds else None
