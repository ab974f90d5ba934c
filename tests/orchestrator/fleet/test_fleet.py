"""A real cluster of three nodes with different ISA caps, sharing one host."""

import json
import platform
import shutil
import urllib.request
from contextlib import closing

import psutil
import pytest
from support.cluster import Cluster
from support.commands import ROOT, SAMPLES, finish, kernelfleet, rows, start, wait_for
from support.postgres import PASSWORD, free_port
from support.projects import program, project

from kernelfleet.workers.detection.caps import can_run
from kernelfleet.workers.detection.hardware import detect_hardware
from kernelfleet.workers.system.lock import HostLock

pytestmark = pytest.mark.slow

STEPS = (SAMPLES / "steps.py", "--budget", 0.01)
X86 = platform.machine() == "x86_64"
CAPS = {"a": "native", "b": "avx2" if can_run(detect_hardware(), "avx2") else "native", "c": "sse2" if X86 else "neon"}
MACHINES = {host: host if isa == "native" else f"{host}+{isa}" for host, isa in CAPS.items()}


@pytest.fixture(scope="module")
def cluster():
    with Cluster(free_port(), PGPASSWORD=PASSWORD) as started:
        for host, isa in CAPS.items():
            started.add(
                host,
                {"rack": "top" if host == "a" else "low"},
                KERNELFLEET_ISA=isa,
                STEP_SECONDS="0.1",
                CUDA_VISIBLE_DEVICES="3",
            )
        yield started


def run(cluster, tmp_path, *arguments):
    return start("run", *arguments, "--address", cluster.address, "--format", "json", cwd=tmp_path, **cluster.variables)


def test_a_submitted_job_puts_each_nodes_results_in_postgresql(cluster, postgres, tmp_path):
    url = postgres.new_database()
    (tmp_path / "who.py").write_text(
        "import os\nfrom kernelfleet.kernels import Case, benchmark\nfrom kernelfleet.kernels.vector import FEATURES\n"
        "who = benchmark(reference=lambda: 1, name='who')(\n"
        "    lambda rng: Case(items=ord(os.environ['KERNELFLEET_MACHINE']), flops=len(FEATURES))\n"
        ")\nwho.variant('v')(lambda: 1)\n"
    )
    arguments = (
        "who.py",
        ROOT / "examples/saxpy.py",
        "-k",
        "who",
        "-k",
        "n=1000]/simd",
        "--label",
        "why=$(exit 9); 'x'",
    )
    where = ("--address", cluster.url, "--expect", "a,b,c", "--budget", 0.01, "--format", "json")
    process = start("submit", *arguments, *where, cwd=tmp_path, KERNELFLEET_DB=url, **cluster.variables)
    while "submitted" not in (line := process.stderr.readline()):
        assert line
    (tmp_path / "who.py").unlink()  # It has to have travelled.
    command_lines = set()

    def ended():
        command_lines.update(" ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"]))
        return process.poll() is not None

    wait_for(ended, 200)
    done = finish(process)
    assert done.returncode == 0, done.stderr
    found = rows("results", KERNELFLEET_DB=url)
    assert found == json.loads(done.stdout)
    assert [(row["machine"], row["status"]) for row in found] == [(name, "ok") for name in MACHINES.values()] * 2
    assert {chr(int(row["items"])): row["machine"] for row in found[:3]} == MACHINES
    assert found[2]["flops"] == 1  # The capped node compiled for one feature.
    assert len({row["hardware_class"] for row in found}) == len(set(CAPS.values()))
    assert rows("runs", KERNELFLEET_DB=url)[0]["labels"] == {"why": "$(exit 9); 'x'"}
    assert "waiting to take turns" in done.stderr
    token = {"Authorization": f"Bearer {cluster.variables['RAY_AUTH_TOKEN']}"}
    job_info = urllib.request.urlopen(urllib.request.Request(f"{cluster.url}/api/jobs/", headers=token)).read().decode()
    assert "kernelfleet.orchestrator.job" in job_info
    assert PASSWORD not in job_info + done.stdout + done.stderr + " ".join(command_lines) + postgres.dump(url)


def test_a_jobs_exit_code_is_the_runs(cluster, tmp_path):
    arguments = ("submit", SAMPLES / "misbehaving.py", "-k", "tiny/zeros", "--on", "a", "--address", cluster.url)
    (wrong,) = rows(*arguments, "--db", tmp_path / "x.db", code=1, **cluster.variables)
    assert wrong["status"] == "wrong"
    broken = kernelfleet(*arguments, "--db", tmp_path / "x.db", "--python", "false", **cluster.variables)
    assert broken.returncode == 4


@pytest.mark.parametrize(
    ("options", "variables", "cause"),
    [
        (("--db", "x.db"), {}, "deleted with the job's folder"),
        ((), {}, "deleted with the job's folder"),
        (("--db", "/tmp/x.db"), {"RAY_AUTH_TOKEN": "wrong"}, "needs the cluster's token"),
    ],
)
def test_a_job_that_cannot_work_is_refused(cluster, options, variables, cause):
    done = kernelfleet("submit", *STEPS, "--address", cluster.url, *options, **cluster.variables | variables)
    assert done.returncode == 2
    assert cause in done.stderr


def test_a_detached_job_can_be_listed_stopped_and_resumed(cluster, tmp_path):
    variables = cluster.variables | {"RAY_API_SERVER_ADDRESS": cluster.url, "KERNELFLEET_DB": str(tmp_path / "x.db")}
    with closing(HostLock()) as lock:  # So that the job cannot end before it is stopped.
        assert lock.try_acquire()
        ((name,),) = (row.values() for row in rows("submit", *STEPS, "--detach", **variables))
        follower = start("jobs", "follow", name, **variables)
        assert any("waiting to take turns" in line for line in follower.stderr)
        assert {"job": name, "status": "running"}.items() <= rows("jobs", **variables)[0].items()
        assert rows("jobs", "stop", name, **variables) == [{"job": name, "stopped": True}]
        assert finish(follower).returncode == 130
    assert rows("runs", **variables)[0]["status"] == "interrupted"
    assert [row["status"] for row in rows("submit", "--resume", 1, **variables)] == ["ok"] * 18
    assert kernelfleet("jobs", "stop", "nothing", **variables).returncode == 2


def test_a_host_that_never_joined_is_named_and_the_others_go_on(cluster, tmp_path):
    done = finish(
        run(cluster, tmp_path, *STEPS, "-k", "n=1", "--on", "rack=top", "--expect", "ghost", "--join-timeout", 1)
    )
    assert done.returncode == 3
    here, ghost = json.loads(done.stdout)
    assert [(here["machine"], here["status"]), (ghost["machine"], ghost["status"])] == [("a", "ok"), ("ghost", "lost")]
    assert "Python version" in ghost["reason"]


def test_two_runs_on_one_host_never_measure_at_once(cluster, tmp_path):
    (tmp_path / "alone.py").write_text(
        "import os, time\nfrom kernelfleet.kernels import Case, benchmark, grid\n"
        "@benchmark(grid(n=range(5)), reference=lambda: 1)\ndef alone(rng, n):\n"
        f"    os.mkdir({str(tmp_path / 'busy')!r}); time.sleep(0.2); os.rmdir({str(tmp_path / 'busy')!r})\n"
        "    return Case()\nalone.variant('v')(lambda: 1)\n"
    )
    with closing(HostLock()) as lock:  # Until both are ready, so that they do meet.
        assert lock.try_acquire()
        both = [run(cluster, tmp_path, "alone.py", "--check", "--on", "a") for _ in range(2)]
        for process in both:
            assert any("waiting to take turns" in line for line in process.stderr)
    both = list(map(finish, both))
    assert [done.returncode for done in both] == [0, 0]


def test_a_node_that_lacks_a_dependency_is_named_and_the_others_go_on(cluster, tmp_path):
    (tmp_path / "path").mkdir()
    (tmp_path / "path/numba.py").write_text("raise ModuleNotFoundError('no numba', name='numba')")
    cluster.add("bare", PYTHONPATH=str(tmp_path / "path"))
    done = finish(run(cluster, tmp_path, *STEPS, "-k", "n=1", "--on", "a", "--on", "ba*"))
    assert done.returncode == 3
    outcomes = [(row["machine"], row["reason"]) for row in json.loads(done.stdout)]
    assert outcomes == [("a", None), ("bare", "it lacks the Python module numba; install kernelfleet there")]


def test_ab_sends_both_sides_to_the_cluster(cluster, tmp_path):
    for side, count in (("old", 3_000), ("new", 9_000)):
        (tmp_path / side / "package").mkdir(parents=True)
        (tmp_path / side / "package/work.py").write_text(f"def work():\n    return min(range(1, {count}))\n")
        (tmp_path / side / "bench.py").write_text(
            "from kernelfleet.kernels import Case, benchmark\nfrom package.work import work\n"
            "op = benchmark(reference=lambda: 1, name='op')(lambda rng: Case())\nop.variant('v')(work)\n"
        )
    where = ("--address", cluster.address, "--on", "a", "--format", "json")
    process = start("ab", "old", "new", *where, cwd=tmp_path, **cluster.variables)
    wait_for((tmp_path / "kernelfleet.db").exists)
    for side in ("old", "new"):  # They have to have travelled.
        shutil.rmtree(tmp_path / side)
    done = finish(process)
    assert done.returncode == 1, done.stderr
    assert [(row["machine"], row["verdict"]) for row in json.loads(done.stdout)] == [("a", "slower")]


def test_a_project_is_built_on_a_node_and_sees_its_gpus(cluster, tmp_path):
    toml = "build = 'git describe --always'\n" + program("p", "true", more="check = 'test $CUDA_VISIBLE_DEVICES = 3'")
    done = finish(run(cluster, project(tmp_path, toml), "--on", "a", "--budget", 0.01))
    assert done.returncode == 0, done.stderr
    assert [row["verified"] for row in json.loads(done.stdout)] == [True]
