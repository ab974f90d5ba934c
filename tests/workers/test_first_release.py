"""What must keep working with kernelfleet's first release: its hashes, its plans, and ``ab`` against its checkout."""

import json
import os
import subprocess
import sys

import pytest
from support.commands import ROOT
from support.fixtures import machine, measure_all

from kernelfleet.workers.host.messages import ChildSetup
from kernelfleet.workers.host.worker import Worker
from kernelfleet.workers.model.plan import Plan, Settings
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.planning.ab_plan import ab_plan
from kernelfleet.workers.planning.ab_sides import sides_of

RELEASE = "51d9f66"
BENCH = """
from kernelfleet.kernels import Case, benchmark
SIZES = {"small": 10}
ready = False

@benchmark(reference=lambda n: n)
def op(rng):
    return Case(SIZES["small"])

@op.variant("right")
def _(n):
    global ready
    ready = op is not None
    return n

op.variant("wrong")(lambda n: -n)
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip(f"commit {RELEASE} is not in this repository")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    (folder / "bench.py").write_text(BENCH)
    return folder


def run_release(release, *arguments):
    variables = os.environ | {"PYTHONPATH": str(release / ".typing")}
    return subprocess.run([sys.executable, "-P", *arguments], env=variables, capture_output=True, text=True).stdout


def test_former_hashes_lead_from_what_the_release_stored(release):
    written = run_release(release, "-m", "kernelfleet.workers", release / "bench.py", "--check", "-k", "right")
    stored = json.loads(written.splitlines()[-1])
    [result] = measure_all(release / "bench.py", k=["right"], check=True)
    assert result.former_hashes == {
        stored["definition_hash"]: result.definition_hash,
        stored["code_hash"]: result.code_hash,
    }


def test_a_versioned_benchmark_has_no_former_definition(tmp_path):
    (tmp_path / "bench.py").write_text(BENCH.replace("n: n)", "n: n, version=2)"))
    [result] = measure_all(tmp_path / "bench.py", k=["right"], check=True)
    assert list(result.former_hashes.values()) == [result.code_hash]


def test_a_plan_of_the_release_loads(release):
    script = (
        "import json; from kernelfleet.workers import plan, selection\n"
        "print(json.dumps(selection.select(['dispatch_copy'], [], plan.Settings())[0].to_json()))"
    )
    task = Plan.from_json(json.loads(run_release(release, "-c", script))).tasks[0]
    assert task.device_of("simd") == "cpu"
    assert task.device_of("cuda") == "cuda:0"


@pytest.mark.parametrize("released_side", ["base", "head"])
def test_ab_measures_a_checkout_of_the_release(release, tmp_path, released_side):
    (tmp_path / ".typing").mkdir()
    (tmp_path / ".typing/kernelfleet").symlink_to(ROOT / ".typing/kernelfleet")
    (tmp_path / "bench.py").write_text(BENCH)
    folders = [str(release), str(tmp_path)] if released_side == "base" else [str(tmp_path), str(release)]
    plan = ab_plan(sides_of(folders, tmp_path), ["bench.py"], [], Settings(), fleet=False, threshold=100)
    results = {event.variant: event for event in Worker(plan).run() if isinstance(event, Result)}
    assert {name: result.status for name, result in results.items()} == {
        "base:right": "ok",
        "head:right": "ok",
        "base:wrong": "wrong",
        "head:wrong": "wrong",
    }
    # Only today's code fills this in, so it shows whose code each side ran.
    assert [name for name in ("base", "head") if not results[f"{name}:right"].former_hashes] == [released_side]


def test_a_message_from_a_later_version_is_understood():
    setup = ChildSetup(machine("m"), Settings(), None, [0])
    message = setup.to_message()
    for part in (message, message["settings"], message["machine"], message["machine"]["hardware"]):
        part["added_later"] = 1
    assert ChildSetup.from_message(message) == setup
