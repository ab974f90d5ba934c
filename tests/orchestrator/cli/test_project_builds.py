"""A project's copy on a host: its version, its links, its cache, its own code and its ISA cap."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from support.commands import kernelfleet, rows
from support.native import needs
from support.projects import PYTHON, QUICKLY, commit, git, program, project

from kernelfleet.workers.detection.caps import can_run
from kernelfleet.workers.detection.hardware import detect_hardware
from kernelfleet.workers.system import own_code

pytestmark = pytest.mark.usefixtures("private_cache")

ANY_TIME = ("--threshold", "900%", *QUICKLY)
ASKS_GIT = (
    "git submodule update --init; git diff --stat >/dev/null; "
    "echo $(git describe --tags --dirty) $(git rev-list --count HEAD) $(git -C library describe) >>"
)


@pytest.mark.slow
def test_a_build_sees_its_own_version_and_its_submodules(tmp_path):
    library, folder, log = tmp_path / "library", tmp_path / "project", tmp_path / "versions"
    commit(library, "start", {"part.txt": "1"})
    git(library, "tag", "-a", "v7", "-m", "seven")
    project(folder, f"build = '{ASKS_GIT}{log}'\n" + program("p", "true"))
    git(folder, "submodule", "add", "-q", str(library), "library")
    commit(folder, "Add the library")
    git(folder, "tag", "v1.2")
    commit(folder, "Add a README", {"README": "hello"})
    rows("run", *QUICKLY, cwd=folder)
    (folder / "README").write_text("edited")
    rows("ab", "v1.2", ".", *ANY_TIME, cwd=folder)
    newest = f"v1.2-1-g{git(folder, 'rev-parse', '--short', 'HEAD')}"
    assert log.read_text().splitlines() == [f"{newest} 3 v7", "v1.2 2 v7", f"{newest}-dirty 3 v7"]


def test_a_shallow_clone_builds_and_a_folder_outside_git_sees_no_repository(tmp_path):
    source = project(tmp_path / "source", "build = 'git log && git describe --always'\n" + program("p", "true"))
    commit(source, "second")
    git(tmp_path, "clone", "-q", "--depth=1", f"file://{source}", "shallow")
    assert rows("run", *QUICKLY, cwd=tmp_path / "shallow")[0]["status"] == "ok"
    shutil.rmtree(tmp_path / "shallow/.git")
    (row,) = rows("run", *QUICKLY, cwd=tmp_path / "shallow", code=1, KERNELFLEET_CACHE=str(source / "cache"))
    assert "not a git repository" in row["reason"]


def test_a_link_out_of_the_project_works_and_is_named_and_one_into_it_leads_to_the_copy(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (tmp_path / "words").write_text("outside")
    (folder / "corpus").symlink_to("../words")
    (folder / "own").symlink_to(folder / "version")
    project(folder, program("p", "true", more="check = 'grep outside corpus && cmp own version'"), version="1")
    (folder / "version").write_text("2")
    done = kernelfleet("ab", "HEAD", ".", *ANY_TIME, cwd=folder)
    assert done.returncode == 0
    assert done.stderr.startswith(f"warning: corpus is a link to {tmp_path}/words, outside the project")


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root can read anything, and setpriv is not installed")
    (project(tmp_path, program("p", "true")) / "other.log").touch(0)
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    done = kernelfleet("run", cwd=tmp_path, prefix=prefix)
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: cannot read {tmp_path}/other.log: Permission denied")


def test_a_build_that_has_lost_a_file_is_made_again(tmp_path):
    project(tmp_path, "build = 'cp /bin/true made'\n" + program("p", "./made"))
    rows("run", *QUICKLY, cwd=tmp_path)
    (made,) = Path(os.environ["KERNELFLEET_CACHE"]).glob("projects/*/tree/made")
    made.unlink()
    assert rows("run", *QUICKLY, cwd=tmp_path)[0]["status"] == "ok"


FINDER = """
import importlib.util, sys
class Editable:
    def find_spec(self, name, path=None, target=None):
        file = {{"tally": "__init__.py", "tally.part": "part.py", "tally.built": "part.py"}}.get(name)
        return file and importlib.util.spec_from_file_location(name, {folder!r} + "/tally/" + file)
sys.meta_path.insert(0, Editable())
"""


@pytest.mark.parametrize(
    ("how", "layout"),
    [("pth", "odd/place"), ("finder", "odd/place"), ("PYTHONPATH", "odd/place"), ("installed", "src"), ("not", "lib")],
)
def test_python_imports_the_copy_however_the_project_is_installed(tmp_path, how, layout):
    work, copy = tmp_path / "work", tmp_path / "copy"
    for root in (work, copy):
        commit(root, "x", {f"{layout}/tally/{name}.py": f"ROOT = {root.name!r}" for name in ("__init__", "part")})
    (copy / "src").mkdir(exist_ok=True)
    (copy / "src/json.py").write_text("raise AssertionError('the standard library is hidden')")
    venv.create(work / ".venv", symlinks=True)
    (packages,) = work.glob(".venv/lib/python*/site-packages")
    (packages / "sitecustomize.py").write_text("print('its own')")
    if how == "installed":
        shutil.copytree(work / layout / "tally", packages / "tally")
    (packages / "editable.py").write_text(FINDER.format(folder=str(work / layout)))
    (packages / "a.pth").write_text({"pth": str(work / layout), "finder": "import editable"}.get(how, ""))
    variables = own_code.preferring(copy, copy, [str(work)], {how: str(work / layout)})

    def run(code):
        return subprocess.run([work / ".venv/bin/python", "-c", code], env=variables, capture_output=True, text=True)

    done = run("import json, tally.part; print(tally.ROOT, tally.part.ROOT)")
    assert done.stdout == "its own\ncopy copy\n", done.stderr
    assert run("import tally.built").returncode == 1


def test_a_package_that_the_build_installed_in_the_copy_is_preferred_to_its_sources(tmp_path):
    commit(tmp_path, "x", {"src/tally/__init__.py": "", "site/tally/__init__.py": "print('built')"})
    variables = own_code.preferring(tmp_path, tmp_path, [], {"PYTHONPATH": str(tmp_path / "site")})
    assert subprocess.check_output([sys.executable, "-c", "import tally"], env=variables) == b"built\n"


@pytest.mark.slow
@pytest.mark.parametrize("target", ["kernelfleet.toml", "bench.py"])
def test_each_side_of_ab_runs_its_own_code(tmp_path, target):
    bench = (
        "import tally\nfrom kernelfleet.kernels import Case, benchmark\n"
        "spin = benchmark(reference=lambda: 1, name='spin')(lambda rng: Case())\n"
        "spin.variant('v')(lambda: tally.work())\n"
    )
    tally = "import time\ndef work(): time.sleep({}); return 1\n"
    files = {"bench.py": bench, "code/tally.py": tally.format(0.001)}
    files["bin/tool"] = f"#!/bin/sh\nexec {PYTHON} -c 'import tally; tally.work()'\n"
    commit(tmp_path, "x", files)
    (tmp_path / "bin/tool").chmod(0o755)
    project(tmp_path, program("p", "tool"))
    (tmp_path / "code/tally.py").write_text(tally.format(0.1 if target.endswith("toml") else 0.01))
    paths = {"PYTHONPATH": str(tmp_path / "code"), "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    (row,) = rows("ab", "HEAD", ".", target, *QUICKLY, cwd=tmp_path, code=1, **paths)
    assert row["verdict"] == "slower"


LOOP = "float x[999]; void work(void) { for (int i = 0; i < 999; i++) x[i] = x[i] * 3 + 1; }\n"
LOADS = '#include <dlfcn.h>\nint main(void) { return !dlopen("./fast.so", RTLD_NOW); }\n'


@needs("cc")
@pytest.mark.skipif(not can_run(detect_hardware(), "avx2"), reason="it limits an x86 CPU with AVX2 to SSE2")
@pytest.mark.slow
def test_under_a_cap_a_program_is_built_for_it_and_measured_or_else_the_run_is_incomplete(tmp_path):
    build = (
        "cc -O3 -march=native main.c -o native; cc -O3 -mavx2 main.c -o fixed; cc -O3 -mavx2 -static main.c -o static; "
        "cc -O3 -mavx2 -shared -fPIC main.c -o fast.so; cc loads.c -o loads -ldl; "
        "echo $KERNELFLEET_ISA $KERNELFLEET_MARCH >told"
    )
    commands = {"fixed": "./fixed", "loads": "sh -c ./loads", "static": "sh -c 'exec ./static'"}
    toml = f"build = '{build}'\n" + "".join(program(*pair) for pair in commands.items())
    toml += program("native", "./native", more="check = \"grep -x 'sse2 x86-64' told\"")
    project(tmp_path, toml, **{"main.c": LOOP + "int main(void) { work(); }", "loads.c": LOADS})
    found = {row["benchmark"]: row for row in rows("run", "--isa", "sse2", *QUICKLY, cwd=tmp_path, code=3)}
    assert found["native"]["status"] == "ok"
    for name, file in {"fixed": "fixed", "loads": "fast.so", "static": "static"}.items():
        assert found[name]["reason"].startswith(f"it cannot be limited to sse2: {file} uses ")
    done = kernelfleet("ab", "HEAD", "HEAD", "-k", "fixed", "--isa", "native,sse2", *ANY_TIME, cwd=tmp_path)
    assert done.returncode == 3
    assert "fixed: it cannot be limited to sse2" in done.stderr
