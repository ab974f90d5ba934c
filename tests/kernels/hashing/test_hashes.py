"""What changes the two hashes and what does not."""

import json
import os
import subprocess
import sys

import pytest
from support.fixtures import measure_all

from kernelfleet.kernels import InputError, benchmark
from kernelfleet.kernels.api import catalog
from kernelfleet.kernels.hashing.fingerprint import fingerprint, hashes_of

SOURCE = """
import functools
import os
from sys import modules

import numpy as np
from kernelfleet.kernels import Case, benchmark, grid
from kernelfleet.kernels.host.facts import HOST

SIZES = {"small": [10, {"pad": 1}]}
KINDS = {"a", "b"}
TABLE = np.array([1, 2, 3])
OFFSETS = [5, 6]
NOISE = np.random.default_rng().random(4)
STATE = {"scratch": np.empty(64), "files": [__file__]}
STATE["gain"] = 7
MEMO = {}

class Limits:
    MOST = {"rows": 9}

@functools.cache
def rounds():
    return 11

def scaled(value, by, plus):
    return value * by + plus

def adder(step):
    first, second = step, 13
    scratch = np.random.rand(3)
    return lambda value: value + first - second + 0 * len(scratch)

add = adder(17)

@benchmark(grid(size="small", m=2, n=3), reference=lambda x: x + 0 * OFFSETS[0])
def op(rng, size, m, n):
    tmp = rng.random(SIZES[size][0] + len(KINDS) + Limits.MOST["rows"] + m - n)
    def inner(part):
        nonlocal tmp
        total = sum(item for item in part) + sum([cell * 2 for cell in part])
        return total + (lambda arg: arg + len(tmp))(1)
    MEMO[size] = inner(tmp) + HOST.threads + len(os.environ) + len(modules) + len(op.variants)
    return Case(tmp)

@op.variant("v")
def v(x):
    unused = TABLE[0], NOISE, STATE, rounds(), scaled(1, by=2, plus=3), add(1)
    return x
"""
NEITHER, DEFINITION, CODE = set(), {"definition"}, {"code"}


def hashes(path, source):
    path.write_text(source)
    op = catalog.load_file(path)["op"]
    return hashes_of(op, op.variants["v"])


def changed(tmp_path, source, edited):
    before, after = hashes(tmp_path / "a.py", source), hashes(tmp_path / "b.py", edited)
    return {name for name in before._fields if getattr(before, name) != getattr(after, name)}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("[10,", "[1_000_000,", DEFINITION),
        ('"pad": 1', '"pad": 2', DEFINITION),
        ('"a", "b"', '"a", "c"', DEFINITION),
        ('"a", "b"', '"b", "a"', NEITHER),
        ("[5, 6]", "[5, 7]", DEFINITION),
        ('"rows": 9', '"rows": 8', DEFINITION),
        ("[1, 2, 3]", "[1, 2, 4]", CODE),
        ("random(4)", "random(5)", CODE),
        ('["gain"] = 7', '["gain"] = 8', CODE),
        ("return 11", "return 12", CODE),
        ("adder(17)", "adder(18)", CODE),
        ("step, 13", "step, 14", CODE),
        ("first - second", "second - first", CODE),
        ("by, plus):\n    return value * by + plus", "plus, by):\n    return value * plus + by", CODE),
        ("+ m - n", "+ n - m", DEFINITION),
        ("    return x\n", '    return x\nop.variant("another")(v)\n', NEITHER),
        ("def v(x):", 'def v(x: "array") -> "array":\n    """Documented."""', NEITHER),
        *[(name, "a_new_name", NEITHER) for name in ("tmp", "inner", "part", "item", "cell", "arg", "total", "unused")],
        ("first", "zzz", NEITHER),
        ("value", "number", NEITHER),
    ],
)
def test_an_edit_changes_the_hash_that_it_concerns(tmp_path, old, new, expected):
    assert old in SOURCE
    assert changed(tmp_path, SOURCE, SOURCE.replace(old, new)) == expected


def test_swapping_the_names_of_two_parameters_changes_the_definition(tmp_path):
    swapped = SOURCE.replace("size, m, n)", "size, n, m)").replace("+ m - n", "+ n - m")
    assert changed(tmp_path, SOURCE, swapped) == DEFINITION


@pytest.mark.parametrize("comment", ["// Halve it.\n", "/* Halve it. */"])
def test_source_text_that_opens_with_a_comment_is_not_taken_for_a_path(comment):
    assert fingerprint(f"{comment} x = 1; y = x / 2;") != fingerprint(f"{comment} x = 3; y = x / 2;")
    assert fingerprint("/home/a/weights.bin") == fingerprint("/srv/b/weights.bin")


def test_a_version_replaces_the_definitions_hash(tmp_path):
    versioned = SOURCE.replace("OFFSETS[0])", "OFFSETS[0], version=1)")
    assert changed(tmp_path, versioned, versioned.replace("[10,", "[20,")) == NEITHER
    (tmp_path / "again").mkdir()
    assert changed(tmp_path / "again", versioned, versioned.replace("version=1", "version=2")) == DEFINITION


@pytest.mark.parametrize("version", ["", 1.5, True, ["a"]])
def test_a_version_that_is_no_integer_or_text_is_refused(version):
    with pytest.raises(InputError, match="version must be"):
        benchmark(reference=None, version=version)


PRINT_HASHES = """
import json, pathlib, sys
from kernelfleet.kernels.api import catalog
from kernelfleet.kernels.hashing.fingerprint import hashes_of
from kernelfleet.kernels.host.facts import HOST
HOST.threads = int(sys.argv[2])
families = [catalog.load_module(module) for module in catalog.families().values()]
declared = [one for family in (catalog.load_file(pathlib.Path(sys.argv[1])), *families) for one in family.values()]
print(json.dumps({f"{one.name}/{name}": hashes_of(one, v) for one in declared for name, v in one.variants.items()}))
"""


@pytest.mark.slow
def test_another_process_on_another_kind_of_host_gives_the_same_hashes(tmp_path):
    def printed(threads, **variables):
        (path := tmp_path / f"{threads}.py").write_text(SOURCE)
        command = [sys.executable, "-P", "-c", PRINT_HASHES, path, str(threads)]
        return json.loads(subprocess.run(command, env=os.environ | variables, capture_output=True, check=True).stdout)

    here = printed(1, PYTHONHASHSEED="1")
    there = printed(64, PYTHONHASHSEED="2", NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    assert here["op/v"] == there["op/v"]
    assert {name: pair[0] for name, pair in here.items()} == {name: pair[0] for name, pair in there.items()}


COUNTING = """
from kernelfleet.kernels import Case, benchmark, grid
from shared_counts import COUNTS

@benchmark(grid(n=[1, 2]), reference=lambda: 1, name=NAME)
def op(rng, n):
    COUNTS[NAME, n] = COUNTS.get((NAME, n), 0) + 1
    return Case()

op.variant("v")(lambda: 1)
"""


def test_the_cases_that_ran_before_do_not_move_a_hash(tmp_path):
    (tmp_path / "shared_counts.py").write_text("COUNTS = {}")
    for name in ("one", "two"):
        (tmp_path / f"{name}.py").write_text(COUNTING.replace("NAME", repr(name)))
    together = measure_all(tmp_path / "one.py", tmp_path / "two.py", check=True)
    [alone] = measure_all(tmp_path / "two.py", k=["n=2"], check=True)
    assert {result.definition_hash for result in together if result.benchmark == "two"} == {alone.definition_hash}


@pytest.mark.parametrize(
    "value",
    [
        "functools.reduce(lambda inner, _: [inner], range(5000), [])",
        "{1: 2, 'a': 3, (4, None): {5.0}, np.float32: np.dtype('i1')}",
        "[np.zeros(0), np.array(1.0), np.array([{}, None]), np.array(['2020'], 'M8[D]'), np.ones((3, 4)).T[::2]]",
        "[]\nODD.append(ODD)",
        "[np.ma.masked_array([1, 2], [0, 1]), np.zeros(2, 'i4,f4'), os, open, object(), iter([1])]",
        "type('Proxy', (), {'__slots__': (), '__getattr__': lambda self, name: print})()",
    ],
)
def test_an_unusual_constant_has_a_steady_hash(tmp_path, value):
    source = SOURCE.replace("MEMO = {}", f"MEMO = {{}}\nODD = {value}").replace("TABLE[0]", "ODD")
    assert changed(tmp_path, source, source) == NEITHER


@pytest.mark.parametrize(
    ("folder", "expected"), [("site-packages", NEITHER), ("dist-packages", NEITHER), ("src", CODE)]
)
def test_a_library_outside_this_environment_is_still_a_library(tmp_path, monkeypatch, folder, expected):
    """Such as one from ``pip install --user``, or the system's own."""
    source = SOURCE.replace("import os", "import os\nfrom elsewhere import helper").replace("TABLE[0]", "helper()")
    found = []
    for version in ("1", "2"):
        (tmp_path / version / folder).mkdir(parents=True)
        (tmp_path / version / folder / "elsewhere.py").write_text(f"def helper():\n    return {version}\n")
        monkeypatch.syspath_prepend(tmp_path / version / folder)
        found.append(hashes(tmp_path / f"bench{version}.py", source))
        del sys.modules["elsewhere"]
    before, after = found
    assert {name for name in before._fields if getattr(before, name) != getattr(after, name)} == expected
