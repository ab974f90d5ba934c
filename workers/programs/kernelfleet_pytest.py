"""A pytest plug-in that lists a project's benchmarks, or runs one. The project's own Python runs a copy of it.

``KERNELFLEET_PYTEST`` holds JSON: the ``report`` to write and, to run one test, its ``selector`` and its ``file``.
"""

from __future__ import annotations

import json
import os
import platform
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

_ORDER = json.loads(os.environ.pop("KERNELFLEET_PYTEST", "{}"))
#: Projects tune their ``addopts`` for testing. These values undo what would stop a benchmark, slow it or fail it: its
#: being switched off, xdist's workers, coverage and profiling, and comparisons with saved runs.
_OPTIONS: dict[str, Any] = {
    "benchmark_enable": True,
    "benchmark_cprofile": None,
    "benchmark_compare": [],
    "benchmark_compare_fail": None,
    "benchmark_autosave": None,
    "benchmark_save": None,
    "benchmark_histogram": [],
    "numprocesses": 0,
    "distload": False,
    "dist": "no",
    "tx": [],
    "cov_source": [],
}
#: A name for each test that does not depend on its parameters: its function, and which of that function's tests it is.
_positions: dict[Any, str] = {}
_counts: Counter[str] = Counter()
#: Why each file or test was skipped, by its id.
_skipped: dict[str, str] = {}
_listed: list[dict[str, str]] = []


def pytest_addoption(pluginmanager: Any) -> None:
    os.environ.pop("PYTEST_XDIST_WORKER", None)
    if pluginmanager.is_blocked("benchmark"):  # By -p no:benchmark.
        pluginmanager.consider_pluginarg("benchmark")


def _override(options: Any) -> None:
    vars(options).update({name: value for name, value in _OPTIONS.items() if hasattr(options, name)})


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: Any) -> Iterator[None]:
    _override(early_config.known_args_namespace)
    yield


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: Any) -> Iterator[None]:
    _override(config.option)
    yield


if hasattr(pytest, "version_tuple"):  # From pytest 7, which named this argument.

    def pytest_ignore_collect(collection_path: Path) -> bool | None:
        """Import only the chosen test's file, since a large suite takes seconds to collect."""
        wanted = _ORDER.get("file")
        is_other = wanted and str(collection_path) != wanted and collection_path.name != "__init__.py"
        return True if is_other and collection_path.is_file() else None


def pytest_itemcollected(item: Any) -> None:
    function = f"{item.parent.nodeid}::{item.name.partition('[')[0]}"
    _counts[function] += 1
    _positions[item] = f"{function}[#{_counts[function]}]"


def pytest_collection_finish(session: Any) -> None:
    chosen = set(session.items)
    tests = [item for item in _positions if item in chosen and "benchmark" in getattr(item, "fixturenames", ())]
    if "selector" in _ORDER:
        session.items[:] = [item for item in tests if _ORDER["selector"] in (item.nodeid, _positions[item])]
    else:
        _listed.extend(
            {"name": item.name, "id": item.nodeid, "position": _positions[item], "file": str(getattr(item, "path", ""))}
            for item in tests
        )


def pytest_collectreport(report: Any) -> None:
    if report.skipped:
        _skipped[report.nodeid] = str(report.longrepr[2]).replace("Skipped: ", "", 1)


def pytest_runtest_logreport(report: Any) -> None:
    if report.skipped and hasattr(report, "wasxfail"):
        _skipped[report.nodeid] = f"it is expected to fail: {report.wasxfail}".rstrip(": ")
    elif report.skipped:
        pytest_collectreport(report)
    elif report.when == "call" and report.passed:
        _skipped[report.nodeid] = "it passed without calling benchmark()"


def pytest_sessionfinish() -> None:
    python = {"python_version": platform.python_version(), "python_implementation": platform.python_implementation()}
    if _ORDER:
        Path(_ORDER["report"]).write_text(json.dumps({"machine_info": python, "tests": _listed, "skipped": _skipped}))
