"""Start a private Ray, or join a cluster, with Ray's own outside contact switched off."""

import functools
import json
import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from kernelfleet.kernels.errors import InfrastructureError, InputError, one_line
from kernelfleet.kernels.host.versions import require_supported
from kernelfleet.orchestrator.fleet.reaper import reaping
from kernelfleet.orchestrator.fleet.staging import stage

#: With usage statistics disabled, Ray still sends one report, so its URL is disabled too.
NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled"}
#: Despite its name, setting this to 0 makes Ray use the loopback address on Linux too.
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
#: Ray refuses a client that lacks the cluster's token, and also one that expects a token where the cluster has none.
TOKEN_ADVICE = (
    "needs the cluster's token, which `ray get-auth-token` prints on the head; set RAY_AUTH_TOKEN or "
    "RAY_AUTH_TOKEN_PATH. If the cluster was started with RAY_AUTH_MODE=disabled, set that here instead"
)


@contextmanager
def _variables(**values: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def undisturbed() -> Iterator[None]:
    """Ignore Ctrl-C and SIGTERM within this block, so that a second signal cannot interrupt the clean-up."""
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        yield


def _ray_talks_on_standard_error() -> AbstractContextManager[object]:
    """Keep standard output for the results. A thread of Ray's prints there at any time, as when a worker dies."""
    return redirect_stdout(sys.stderr)


def _init(what: str, **options: Any) -> None:
    import ray

    terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(logging_level=logging.CRITICAL, log_to_driver=False, **options)
    except ray.exceptions.AuthenticationError:
        raise InputError(f"cannot {what}: that {TOKEN_ADVICE}") from None
    except Exception as error:
        raise InfrastructureError(f"cannot {what}: {one_line(error)}") from error
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, terminate)  # Ray's handler would exit without ending the run.


@functools.cache
def _private_token() -> str:
    """Ray reads its token once in a process, so each private Ray of one command must have the same."""
    return secrets.token_hex(32)


@contextmanager
def private_ray() -> Iterator[dict[str, str]]:
    """Start one Ray node on loopback, which ends with this block.

    Ray is started with another HOME, so this yields the environment variables that the worker must restore.
    """
    require_supported("ray")
    restore = {"HOME": str(Path.home())}
    with _ray_talks_on_standard_error(), ExitStack() as stack:
        # Not under TMPDIR: the path of a socket in it may be only 107 bytes long.
        folder = Path(tempfile.mkdtemp(prefix="kf-", dir="/tmp"))
        take_note = stack.enter_context(reaping(folder))
        # A head probes cloud metadata addresses unless it finds this file in its home.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": _private_token(),
            "RAY_worker_niceness": "0",
            "RAY_memory_monitor_refresh_ms": "0",  # The worker watches its child; Ray would kill the worker.
            "PYTHONUSERBASE": site.getuserbase(),  # Packages in the real home stay importable.
        }
        stack.enter_context(_variables(**NO_REPORTS, **_LOOPBACK_ONLY, **settings))
        import ray
        from ray._private import ray_constants

        if ray_constants.ENABLE_RAY_CLUSTER:
            raise InfrastructureError("Ray was imported before it could be held to loopback; run this in a new process")
        try:
            with _variables(HOME=str(folder)):
                options = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 << 20, "_temp_dir": str(folder)}
                _init("start Ray", address="local", include_dashboard=False, **options)
            take_note()
            yield restore
        finally:
            with undisturbed():
                take_note()
                ray.shutdown()
                stack.close()


def reach(host: str, port: int) -> None:
    """Fail at once if nothing listens at an address. Ray would retry for minutes."""
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        raise InfrastructureError(f"there is no Ray cluster at {host}:{port}: {error.strerror or error}") from None


def job_settings() -> dict[str, Any]:
    """Return the settings of the Ray job that this process is the driver of, or none outside a job."""
    return dict(json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")))


@contextmanager
def existing_ray(address: str) -> Iterator[dict[str, str]]:
    """Join a cluster for this block, and send it the code that its workers need.

    Like `private_ray`, this yields the environment variables that workers must restore. Here there are none.
    """
    require_supported("ray")
    # Ray's driver finds its own address from the route to a public DNS server. Restricting it to loopback prevents
    # that, and it then uses the address of the node that it runs on.
    with (
        _ray_talks_on_standard_error(),
        _variables(**NO_REPORTS, **_LOOPBACK_ONLY),
        tempfile.TemporaryDirectory(prefix="kf-") as folder,
    ):
        import ray

        shipped = "py_modules" in job_settings().get("runtime_env", {})
        code = None if shipped else {"py_modules": [str(stage(Path(folder), "kernels", "workers", "orchestrator"))]}
        try:
            _init(f"join the Ray cluster at {address} from one of its nodes", address=address, runtime_env=code)
            yield {}
        finally:
            with undisturbed():
                ray.shutdown()
