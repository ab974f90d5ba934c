import shutil
import subprocess
import sys
import zipfile

import pytest
from support.commands import ROOT

PACKAGES = ("kernels", "workers", "orchestrator", "dashboard")


@pytest.mark.slow
def test_the_wheel_holds_every_source_file_under_one_name(tmp_path):
    for name in PACKAGES:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    sources = {f"kernelfleet/{path.relative_to(tmp_path)}" for path in tmp_path.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    # By way of the sdist, so that both are tested.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == sources
    assert any("migrations/versions/" in name for name in sources)
