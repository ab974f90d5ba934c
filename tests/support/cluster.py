"""A real Ray cluster on loopback: a head that offers no CPU, and nodes with names and variables of their own.

Ray's settings are read at import, so the cluster is kept by a process of its own: this file, run as a script.
"""

import inspect
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psutil


class Cluster:
    def __init__(self, dashboard_port=None, has_token=True, **head_variables):
        self._folder = Path(tempfile.mkdtemp(prefix="kf-", dir="/tmp"))
        (self._folder / "ray_bootstrap_config.yaml").write_text("{}")
        #: What a client needs.
        self.variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        if not has_token:
            self.variables = {"RAY_AUTH_MODE": "disabled"}
        offline = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled", "HOME": str(self._folder)}
        offline |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
        offline["RAY_TMPDIR"] = str(self._folder)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        self._keeper = psutil.Popen(
            [sys.executable, "-P", __file__], env=os.environ | offline | self.variables, **pipes
        )
        self.raylets, self._known = {}, set()
        head = {"num_cpus": 0, "include_dashboard": bool(dashboard_port)}
        self.address = self._ask(head | {"dashboard_port": dashboard_port}, head_variables)["address"]
        self.url = f"http://127.0.0.1:{dashboard_port}"

    def _ask(self, options, variables):
        print(json.dumps([options, variables]), file=self._keeper.stdin, flush=True)
        reply = json.loads(next(line for line in self._keeper.stdout if line.startswith("{")))
        self._known.update(self._keeper.children(recursive=True))
        return reply

    def add(self, name, labels=None, **variables):
        reply = self._ask({"num_cpus": 1, "labels": labels or {}}, {"KERNELFLEET_MACHINE": name} | variables)
        self.raylets[name] = psutil.Process(reply["raylet"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in {self._keeper, *self._keeper.children(recursive=True), *self._known}:
            with suppress(psutil.Error):
                process.kill()
        self._keeper.wait()
        shutil.rmtree(self._folder, ignore_errors=True)


def keep():
    import ray.cluster_utils

    # Older releases have no such argument, and go by the variable.
    has_argument = "enable_token_auth" in inspect.signature(ray.cluster_utils.Cluster).parameters
    cluster = ray.cluster_utils.Cluster(
        **{"enable_token_auth": os.environ["RAY_AUTH_MODE"] == "token"} if has_argument else {}
    )
    usual = dict(os.environ)
    for line in sys.stdin:
        options, variables = json.loads(line)
        os.environ.update(variables)
        # Jobs go through the head's agent, whose usual port another Ray on this host may hold.
        with socket.create_server(("127.0.0.1", 0)) as spare:
            options["dashboard_agent_listen_port"] = spare.getsockname()[1]
        node = cluster.add_node(object_store_memory=80 << 20, **options)
        os.environ.clear()
        os.environ.update(usual)
        raylet = node.all_processes["raylet"][0].process
        # As `ray start` does. Workers take a killed raylet for alive while it is a zombie.
        threading.Thread(target=raylet.wait, daemon=True).start()
        print(json.dumps({"address": cluster.address, "raylet": raylet.pid}), flush=True)


if __name__ == "__main__":
    keep()
