"""What can be checked of deploy/ without a container engine or Kubernetes."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import jsonschema
import pytest
import yaml
from support.cluster import Cluster
from support.commands import ROOT, SAMPLES, kernelfleet, shared
from support.compose import ISOLATED
from support.postgres import find_binaries, free_port

pytestmark = pytest.mark.slow

DEPLOY = ROOT / "deploy"
RAYJOB = yaml.safe_load((DEPLOY / "rayjob.yaml").read_text())


def strict(schema):
    """With unknown keys refused, so that a misspelt one is caught."""
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if "type" in schema and "properties" in schema else {}
    return closed | {key: strict(value) for key, value in schema.items()}


def test_the_rayjob_fits_kuberays_schema():
    schema = strict(json.loads(shared("data/rayjob.schema.json").read_text()))
    validator = jsonschema.Draft4Validator(schema)
    validator.validate(RAYJOB)
    with pytest.raises(jsonschema.ValidationError):
        validator.validate(RAYJOB | {"spec": RAYJOB["spec"] | {"entrypiont": ""}})


def test_the_rayjob_expects_one_worker_on_each_node_under_the_nodes_name(tmp_path):
    groups, command = RAYJOB["spec"]["rayClusterSpec"]["workerGroupSpecs"], shlex.split(RAYJOB["spec"]["entrypoint"])
    assert int(command[command.index("--expect") + 1]) == sum(group["replicas"] for group in groups)
    for template in (group["template"] for group in groups):
        (apart,) = template["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        assert apart["labelSelector"]["matchLabels"] == template["metadata"]["labels"]
        name = {"name": "KERNELFLEET_MACHINE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
        assert name in template["spec"]["containers"][0]["env"]
    # Its options parse, and inside a job it will not fall back on a file that would vanish.
    done = kernelfleet(*command[1:], cwd=tmp_path, RAY_JOB_CONFIG_JSON_ENV_VAR='{"runtime_env": {}}')
    assert "deleted with the job's folder" in done.stderr


def test_compose_publishes_to_loopback_only():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    assert {port.split(":")[0] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="the Compose client is not installed")
@pytest.mark.parametrize("missing", [None, "POSTGRES_PASSWORD", "RAY_AUTH_TOKEN"])
def test_compose_is_valid_but_only_with_both_secrets(missing):
    secrets = {name: "" if name == missing else "chosen" for name in ("POSTGRES_PASSWORD", "RAY_AUTH_TOKEN")}
    command = ["docker-compose", "-f", DEPLOY / "compose.yaml", "--profile", "dashboard", "config"]
    done = subprocess.run(command, env=os.environ | secrets, capture_output=True, text=True)
    assert (done.returncode == 0) if missing is None else (missing in done.stderr), done.stderr


def test_the_rayjob_asks_for_no_gpu_by_default_and_pins_every_pod_to_an_architecture():
    spec, cluster = RAYJOB["spec"], RAYJOB["spec"]["rayClusterSpec"]
    groups = {group["groupName"]: group for group in cluster["workerGroupSpecs"]}
    assert [name for name, group in groups.items() if group["replicas"]] == ["cpu"]
    assert spec["preRunningDeadlineSeconds"] <= 900
    pods = [
        spec["submitterPodTemplate"],
        *(group["template"] for group in (cluster["headGroupSpec"], *groups.values())),
    ]
    assert all("kubernetes.io/arch" in pod["spec"]["nodeSelector"] for pod in pods)


def test_the_gpu_groups_image_is_built_with_the_gpu_extra():
    (group,) = (one for one in RAYJOB["spec"]["rayClusterSpec"]["workerGroupSpecs"] if one["groupName"] == "gpu")
    image = group["template"]["spec"]["containers"][0]["image"]
    extras = re.search(f"-t {image} --build-arg EXTRAS=(\\S+)", (DEPLOY / "Dockerfile").read_text())[1].split(",")
    assert "gpu" in extras
    assert set(extras) <= set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"])


def test_there_is_a_gpu_extra_for_each_cuda_and_the_image_finds_gkes_driver():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras["gpu-cu13"] == [name.replace("cu12", "cu13").replace("cuda12", "cuda13") for name in extras["gpu"]]
    assert extras["gpu-cu13"] != extras["gpu"]
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in (ROOT / "deploy/Dockerfile").read_text().split()


def test_one_service_builds_the_image():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    assert [name for name, service in services.items() if "build" in service] == ["head"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_composes_secrets_are_the_same_on_a_second_start(tmp_path):
    command = re.search(r"\[ -e deploy/.env.*?>deploy/.env\)", (DEPLOY / "compose.yaml").read_text(), re.DOTALL)[0]
    (tmp_path / "deploy").mkdir()
    secrets = set()
    for _ in range(2):
        subprocess.run(command.replace("\n#", "\n"), shell=True, check=True, cwd=tmp_path)
        secrets.add((tmp_path / "deploy/.env").read_text())
    (text,) = secrets
    assert re.fullmatch(r"POSTGRES_PASSWORD=\w{32}\nRAY_AUTH_TOKEN=\w{64}\n", text)


def test_the_slurm_job_refuses_to_fall_back_on_a_file_in_its_folder():
    done = subprocess.run(["bash", DEPLOY / "slurm.sbatch", "full"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "name the database" in done.stderr


def test_a_cluster_without_a_token_gets_advice_that_works(tmp_path):
    with Cluster(free_port(), has_token=False) as cluster:
        expecting_one = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "c0ffee"}
        for arguments in (
            ("jobs", "--address", cluster.url),
            ("run", SAMPLES / "steps.py", "--address", cluster.address),
        ):
            refused = kernelfleet(*arguments, cwd=tmp_path, **expecting_one)
            assert refused.returncode == 2, refused.stderr
            assert "RAY_AUTH_MODE=disabled, set that here" in refused.stderr
        assert kernelfleet("jobs", "--address", cluster.url, RAY_AUTH_MODE="disabled").returncode == 0


def test_the_image_and_the_compose_commands_store_a_result():
    if platform.machine() != "x86_64":
        pytest.skip("the image is for x86-64")
    if not (all(map(shutil.which, ("unshare", "ip", "wget"))) and find_binaries()):
        pytest.skip("unshare, ip, wget or PostgreSQL is not installed")
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    with tempfile.TemporaryDirectory(prefix="kf-", dir="/tmp") as root:  # Ray's sockets need a short path.
        Path(root).chmod(0o755)
        command = [*ISOLATED, sys.executable, "-m", "support.compose", root]
        done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-5000:]
    found = json.loads(done.stdout)
    assert found["installed"].startswith(root)
    assert {row["machine"]: row["status"] for row in found["results"]} == {"compose": "ok", "compose-capped+sse2": "ok"}
