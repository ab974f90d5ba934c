"""Real pytest-benchmark suites, with the settings, skips and ids that projects have."""

import pytest
from support.commands import kernelfleet, rows
from support.projects import PYTHON, QUICKLY, by_name, commit, program, project

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("private_cache")]

#: This environment's other plug-ins would only slow each start.
SUITE = program(
    "suite",
    f"{PYTHON} -m pytest",
    "pytest-benchmark",
    "env = { PYTEST_ADDOPTS = '-p no:hypothesispytest -p no:anyio' }",
)
ONE_TEST = "def test_sorts(benchmark): benchmark(sorted, range(100))\n"


def test_a_test_that_skips_or_dies_costs_only_its_own_result(tmp_path):
    tests = ONE_TEST + (
        "import os, pytest\n"
        "def test_dies(benchmark): os._exit(3)\n"
        "def test_gpu(benchmark): pytest.skip('no GPU here')\n"
        "@pytest.mark.xfail(reason='not ported')\n"
        "def test_known(benchmark): assert False\n"
        "def test_is_no_benchmark(): assert False\n"
    )
    files = {"test_speed.py": tests, "pytest.ini": "[pytest]\nfilterwarnings = error\n"}
    found = by_name(rows("run", *QUICKLY, cwd=project(tmp_path, SUITE, **files), code=1))
    assert {name: row["status"] for name, row in found.items()} == {
        "test_sorts": "ok",
        "test_dies": "crashed",
        "test_gpu": "skipped",
        "test_known": "skipped",
    }
    assert found["test_gpu"]["reason"] == "no GPU here"
    assert found["test_known"]["reason"] == "it is expected to fail: not ported"


@pytest.mark.parametrize(
    "options",
    [
        "--benchmark-disable --benchmark-skip -n auto --benchmark-compare --benchmark-compare-fail=min:1%",
        "-p no:benchmark --dist=loadfile --tx=popen",
    ],
)
def test_settings_that_are_meant_for_testing_do_not_stop_a_benchmark(tmp_path, options):
    project(tmp_path, SUITE, **{"test_speed.py": ONE_TEST, "pytest.ini": f"[pytest]\naddopts = {options}\n"})
    assert [row["status"] for row in rows("run", *QUICKLY, cwd=tmp_path)] == ["ok"]


def test_ids_that_change_between_runs_are_timed_as_the_same_series(tmp_path):
    tests = (
        "import pytest, time, uuid\n"
        "@pytest.mark.parametrize('nap', [lambda: None, lambda: time.sleep(0.002)], ids=repr)\n"
        "def test_address(benchmark, nap): benchmark(nap)\n"
        "@pytest.mark.parametrize('text', [__file__, uuid.uuid4().hex])\n"
        "def test_text(benchmark, text): benchmark(len, text)\n"
    )
    project(tmp_path, SUITE, **{"test_speed.py": tests})
    first = rows("run", *QUICKLY, cwd=tmp_path)
    commit(tmp_path, "Move the build", {"README": "hello"})
    second = rows("run", *QUICKLY, cwd=tmp_path)
    names = [*["test_address[<function <lambda>>]"] * 2, "test_text[test_speed.py]", "test_text[#2]"]
    assert [row["benchmark"] for row in first] == names
    assert [row["id"] for row in second] == [row["id"] for row in first]
    assert [row["median_ns"] >= 2e6 for row in second] == [False, True, False, False]


def test_a_file_that_is_skipped_whole_is_not_taken_for_removed(tmp_path):
    project(tmp_path, SUITE, **{"test_speed.py": ONE_TEST})
    skipping = "import pytest\npytest.importorskip('no_such_module')\n" + ONE_TEST
    commit(tmp_path, "x", {"test_speed.py": skipping})
    (row,) = rows("run", cwd=tmp_path, code=3)
    assert row["status"] == "skipped"
    assert "no_such_module" in row["reason"]
    commit(tmp_path, "x", {"test_new.py": ONE_TEST})
    done = kernelfleet("ab", "HEAD~2", "HEAD", *QUICKLY, cwd=tmp_path)
    assert done.returncode == 3
    assert "head skipped what base can measure: test_sorts[module=test_speed.py" in done.stderr
