"""Real processes, on differences too large for a busy host to hide. Its power is measured in scale/ab_noisy.py."""

import subprocess
import sys

import pytest
from support.commands import kernelfleet, rows

from kernelfleet.orchestrator import frames

pytestmark = pytest.mark.slow

BENCH = """
from kernelfleet.kernels import Case, benchmark, grid
from project import work

@benchmark(grid(case=["kept", "edited"]), reference=lambda case: 1)
def op(rng, case):
    return Case(case)

op.variant("v")(work)
"""
PROJECT = """
import os

def work(case):
    if not os.path.exists(mark := os.path.join({marks!r}, f"{side} {{case}} {{os.getpid()}}")):
        open(mark, "w").close()
    sum(range(4000 * ({factor} if case == "edited" else 1)))
    return 1
"""


def write(folder, marks, side, factor, bench=BENCH):
    for name, text in (
        ("bench/ops.py", bench),
        ("src/project.py", PROJECT.format(marks=str(marks), side=side, factor=factor)),
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_git_ref_against_the_work_tree(tmp_path):
    marks, repository, decoy = tmp_path / "marks", tmp_path / "repository", tmp_path / "installed"
    marks.mkdir()
    write(decoy, marks, "decoy", 1)
    write(repository, marks, "base", 1)
    for command in (
        ["init", "-q"],
        ["add", "."],
        ["-c", "user.name=t", "-c", "user.email=t@t", "commit", "-qm", "first"],
    ):
        subprocess.run(["git", *command], cwd=repository, check=True)
    write(repository, marks, "head", 2)
    db = tmp_path / "ab.db"
    found = rows(
        "ab", "HEAD", ".", "ops.py", "--db", db, cwd=repository / "bench", code=1, PYTHONPATH=str(decoy / "src")
    )
    verdicts = {row["params"]["case"]: row for row in found}
    assert verdicts["edited"]["verdict"] == "slower"
    assert 1.5 < verdicts["edited"]["ratio"] < 2.5
    assert verdicts["kept"]["verdict"] in ("same", "inconclusive")
    processes = {
        side: {mark.name.split()[2] for mark in marks.glob(f"{side} edited *")} for side in ("base", "head", "decoy")
    }
    assert len(processes["base"]) == len(processes["head"]) == verdicts["edited"]["head_count"] >= 7
    assert not processes["decoy"]
    assert processes["base"].isdisjoint(processes["head"])
    assert frames.history(db).empty
    assert rows("runs", "--db", db)[0]["kind"] == "ab"


def test_a_wrong_a_new_and_a_differently_called_variant(tmp_path):
    start = "import numba\nfrom kernelfleet.kernels import *\n"
    start += "op = benchmark(reference=lambda: 1, name='op')(lambda rng: Case())\n"
    sides = {
        "old": "op.variant('broken')(lambda: 1)\nop.variant('jitted')(lambda: 1)\n",
        "new": "op.variant('broken')(numba.njit(lambda: 2))\nop.variant('jitted')(numba.njit(lambda: 1))\n"
        "op.variant('added')(lambda: 1)\n",
    }
    for name, text in sides.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "b.py").write_text(start + text)
    found = {row["variant"]: row for row in rows("ab", "old", "new", "b.py", cwd=tmp_path, code=1)}
    assert found["broken"]["reason"].startswith("head is wrong")
    assert found["added"]["reason"] == "only head has it"
    assert found["jitted"]["head_ns"] > 20  # From a native loop it would read under a nanosecond.


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere", "."], "neither a folder nor a git ref"),
        ([".", "."], "has no benchmark in"),
        ([".", ".", "absent.py"], "there is no benchmark file"),
        ([".", ".", sys.executable], "absolute path"),
    ],
)
def test_bad_sides_are_refused(tmp_path, arguments, cause):
    done = kernelfleet("ab", *arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert cause in done.stderr
    assert not list(tmp_path.iterdir())
