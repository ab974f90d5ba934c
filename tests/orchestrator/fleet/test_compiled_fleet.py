"""Compiled variants on a real cluster of two nodes, each with a build cache of its own."""

import json
import shutil

import pytest
from support.cluster import Cluster
from support.commands import finish, start, wait_for
from support.native import needs, repeating

pytestmark = [pytest.mark.slow, needs("cc")]
NODES = ["a", "b"]


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    return {name: tmp_path_factory.mktemp(f"cache-{name}") for name in NODES}


@pytest.fixture(scope="module")
def cluster(caches):
    with Cluster() as started:
        for name in NODES:
            started.add(name, KERNELFLEET_CACHE=str(caches[name]))
        yield started


def without_sources(cluster, folder, *arguments, remove):
    """Run a command, and delete the projects as soon as it has planned, so that hosts must use the copies sent."""
    process = start(*arguments, "--address", cluster.address, "--format", "json", cwd=folder, **cluster.variables)
    wait_for((folder / "kernelfleet.db").exists)
    for name in remove:
        shutil.rmtree(folder / name)
    return finish(process)


def test_each_node_builds_and_measures_a_copy_of_the_sources(cluster, caches, tmp_path):
    path = repeating(tmp_path / "project", 1)
    done = without_sources(cluster, tmp_path, "run", path, "--budget", 0.01, remove=["project"])
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert [(row["machine"], row["clock"]) for row in found] == [("a", "native"), ("b", "native")]
    assert found[0]["code_hash"] == found[1]["code_hash"]
    for cache in caches.values():
        assert list(cache.glob("files/**/include/work.h"))
        assert list(cache.glob("builds/*.so"))


def test_ab_catches_work_that_only_a_header_adds(cluster, tmp_path):
    repeating(tmp_path / "old", 1)
    repeating(tmp_path / "new", 3)
    done = without_sources(cluster, tmp_path, "ab", "old", "new", "bench/op.py", remove=["old", "new"])
    assert done.returncode == 1, done.stderr
    assert {row["machine"]: row["verdict"] for row in json.loads(done.stdout)} == {"a": "slower", "b": "slower"}
