"""Runs as Ray jobs. The request travels as a file, so the job's command line holds neither users' text nor secrets."""

import json
import logging
import os
import secrets
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kernelfleet.kernels.errors import InfrastructureError, InputError, one_line
from kernelfleet.orchestrator import job
from kernelfleet.orchestrator.fleet.connection import NO_REPORTS, reach
from kernelfleet.orchestrator.fleet.staging import stage
from kernelfleet.orchestrator.services.measuring import Request

PREFIX = "kernelfleet-"
_POLL_SECONDS, _PATIENCE_SECONDS = 1.0, 60.0


class Jobs:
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
            raise InputError(
                f"{self._url} needs the cluster's token; set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH"
            ) from None
        except (OSError, RuntimeError, ValueError) as error:
            raise InfrastructureError(f"Ray's job server at {self._url} failed: {one_line(error)}") from None

    def submit(self, request: Request, database: str | None, python: str | None) -> str:
        """``database`` must hold no password. None means the head's own ``KERNELFLEET_DB``."""
        variables = NO_REPORTS | {"RAY_JOB_STOP_WAIT_TIME_S": "30"}  # Time to mark what is left as lost.
        if python is None and sys.prefix != sys.base_prefix:
            # A head with this same environment may not have it on its PATH; any other head has no such folder.
            variables["PATH"] = f"{Path(sys.executable).parent}:${{PATH}}"
        with tempfile.TemporaryDirectory(prefix="kf-") as folder, self._talking():
            work = Path(folder, "work")
            work.mkdir()
            (work / job.ORDER).write_text(json.dumps({"request": asdict(request), "db": database}))
            code = stage(Path(folder), "kernels", "workers", "orchestrator")
            return self._client.submit_job(
                entrypoint=f"exec {shlex.quote(python or 'python')} -m {job.__name__}",
                submission_id=PREFIX + secrets.token_hex(4),
                runtime_env={"working_dir": str(work), "py_modules": [str(code)], "env_vars": variables},
            )

    def listing(self) -> list[dict[str, Any]]:
        """kernelfleet's jobs, the newest first."""
        with self._talking():
            ours = [found for found in self._client.list_jobs() if (found.submission_id or "").startswith(PREFIX)]
        return [
            {"job": found.submission_id, "status": found.status.value.lower(), "exit_code": found.driver_exit_code}
            | {"started_at": _moment(found.start_time), "finished_at": _moment(found.end_time)}
            for found in sorted(ours, key=lambda found: found.start_time or 0, reverse=True)
        ]

    def _check_known(self, name: str) -> None:
        if name not in (row["job"] for row in self.listing()):
            raise InputError(f"{self._url} has no kernelfleet job {name!r}; `kernelfleet jobs` lists them")

    def stop(self, name: str) -> bool:
        """False if it had ended already."""
        self._check_known(name)
        with self._talking():
            return self._client.stop_job(name)

    def follow(self, name: str, say: Callable[[str], None]) -> dict[str, Any]:
        """Pass on the job's log until it ends. Returns the run's ``code``, and any ``rows`` and ``table``."""
        self._check_known(name)
        shown, output, heard = 0, None, time.monotonic()
        while True:
            try:
                with self._talking():
                    info, log = self._client.get_job_info(name), self._client.get_job_logs(name)
            except InfrastructureError:
                if time.monotonic() - heard > _PATIENCE_SECONDS:
                    raise
            else:
                ended, heard = info.status.is_terminal(), time.monotonic()
                *lines, unfinished = log.split("\n")
                for line in (lines + [unfinished] * bool(ended and unfinished))[shown:]:
                    if line.startswith(job.OUTPUT):
                        output = json.loads(line.removeprefix(job.OUTPUT))
                    else:
                        say(line)
                shown = max(shown, len(lines))
                if ended:
                    break
            time.sleep(_POLL_SECONDS)
        if info.status.value == "STOPPED":
            return {"code": 130}
        if output is None:  # Whatever its code, it is not the run's: Python exits with 1 when it cannot start.
            raise InfrastructureError(f"job {name} failed: " + (info.message or "see its log").partition("\n")[0])
        return output


def _moment(milliseconds: int | None) -> str | None:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat() if milliseconds else None
