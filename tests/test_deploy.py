"""What can be checked of deploy/ without a container engine or Kubernetes."""

import json
import os
import shlex
import shutil
import subprocess

import jsonschema
import pytest
import yaml
from support.commands import ROOT, kernelfleet, shared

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
