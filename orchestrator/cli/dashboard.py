"""``dashboard``: this process becomes the dashboard's server."""

import ipaddress
import json
import os
import socket
import sys
from typing import Annotated

from typer import Option

from kernelfleet.kernels.errors import InputError
from kernelfleet.kernels.host.versions import require_supported
from kernelfleet.orchestrator.cli.options import Db, Known, Models, Project
from kernelfleet.orchestrator.cli.output import say


def dashboard(
    port: Annotated[int, Option(min=1, max=65535, metavar="N", help="The port to listen on.")] = 8501,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A host name by which browsers may reach it. Repeatable.")
    ] = None,
    sign_in: Annotated[
        bool, Option("--sign-in", help="Require OIDC sign-in, set up in .streamlit/secrets.toml.")
    ] = False,
    models: Models = None,
    known: Known = None,
    db: Db = None,
    project: Project = None,
) -> None:
    """Serve the dashboard. It only reads the database."""
    from kernelfleet.kernels.models.model import read_models
    from kernelfleet.orchestrator.services.database import for_child_process

    require_supported("streamlit")
    where = for_child_process(db)
    files = [[str(model.path.absolute()) for model in read_models(paths or [])] for paths in (models, known)]
    try:
        # Test the address by binding it without listening, so that a script that waits for the port to open does not
        # mistake this socket for the server.
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((host, port))
            is_local = ipaddress.ip_address(trial.getsockname()[0]).is_loopback
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}, port {port}: {error.strerror}; --port and --host choose others"
        ) from None
    if not (is_local or sign_in):
        say(f"warning: anyone who can reach {host}, port {port}, can read every result; give --sign-in, or use a proxy")
    # On loopback, accept only these host names. That blocks DNS rebinding, in which a web page points its own name
    # here.
    names = [*(allow_host or []), *(["localhost", "127.0.0.1", "::1", host] if is_local else [])]
    variables = os.environ | {"KERNELFLEET_DB": where, "KERNELFLEET_SIGN_IN": "1" if sign_in else ""}
    variables["KERNELFLEET_MODELS"] = json.dumps(files)
    options = [
        f"--server.address={host}",
        f"--server.port={port}",
        *(f"--server.allowedHosts={name}" for name in names),
    ]
    os.execve(sys.executable, [sys.executable, "-P", "-m", "kernelfleet.dashboard", *options], variables)
