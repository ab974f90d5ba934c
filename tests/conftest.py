import os
import re

import pytest
from hypothesis import settings
from support.postgres import Postgres, find_binaries

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

NOT_INSTALLED_BY_CI = re.compile(r"\b(torch|mkl|ik|rustc|nvcc|Compose client)\b")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Run the suite in two processes, but tests that are named by path in this one, where -s and --pdb work."""
    return 0 if config.args_source is pytest.Config.ArgsSource.ARGS else 2


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI, a test fails if it skips because a tool is "not installed", unless .ci/run does not install that tool."""
    report = yield
    if report.skipped and os.environ.get("CI") and isinstance(report.longrepr, tuple):
        reason = report.longrepr[2]
        if "not installed" in reason and not NOT_INSTALLED_BY_CI.search(reason):
            report.outcome, report.longrepr = "failed", f"{reason}, although .ci/run should have installed it"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_host(tmp_path_factory):
    """Tests neither wait for a real run's lock nor touch a real database."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELFLEET_LOCK", str(tmp_path_factory.mktemp("host") / "lock"))
        patch.setenv("KERNELFLEET_MACHINE", "here")
        for name in ("KERNELFLEET_DB", "KERNELFLEET_ISA", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="module")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELFLEET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def postgres():
    if not find_binaries():
        pytest.skip("PostgreSQL's server is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """A new, empty database of each kind."""
    return (
        str(tmp_path / "test.db") if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    )
