"""Some of the other tests, on the oldest Python and the oldest Ray that ``pyproject.toml`` allows."""

import subprocess
import tomllib

import pytest
from support.commands import ROOT

from kernelfleet.kernels.host.versions import SUPPORTED

OLDEST = ROOT / ".venv-tools/oldest/bin/python"
#: A job, a cluster with a project, a refused token, and a private Ray that contacts nothing outside.
CHOSEN = "a_jobs_exit_code or a_project_is_built or a_job_that_cannot_work or only_loopback"


@pytest.mark.slow
@pytest.mark.skipif(not OLDEST.exists(), reason="the oldest Python is not installed")
def test_jobs_clusters_and_projects_work_on_the_oldest_python_and_ray():
    python = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"].removeprefix(">=")
    code = "import platform, ray; print(platform.python_version(), ray.__version__)"
    found = subprocess.check_output([OLDEST, "-c", code], text=True).split()
    assert found == [f"{python}.0", "{}.{}.0".format(*SUPPORTED["ray"][0])]
    command = [OLDEST, "-m", "pytest", "-p", "no:cacheprovider", "tests/orchestrator/fleet", "-k", CHOSEN]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
