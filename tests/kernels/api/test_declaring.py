import numpy as np
import pytest

from kernelfleet.kernels import Case, InputError, benchmark, grid
from kernelfleet.kernels.api import catalog
from kernelfleet.kernels.api.needs import Needs
from kernelfleet.kernels.hashing.fingerprint import fingerprint
from kernelfleet.kernels.host.libraries import library_path


def declare(cases=({},), **options):
    return benchmark(cases, reference=None, name="op", **options)(lambda rng: Case())


def test_a_grid_is_every_combination():
    assert grid(a=[1, 2], b="xy") == [{"a": 1, "b": "xy"}, {"a": 2, "b": "xy"}]


def test_numpy_numbers_become_plain_and_repeats_are_dropped():
    timed = declare(grid(n=np.array([4, 4, 8]))).timed
    assert timed == [{"n": 4}, {"n": 8}]
    assert type(timed[0]["n"]) is int


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: grid(a=range(10**12)), "at most 100,000"),
        (lambda: declare(grid(n=[])), "no cases"),
        (lambda: declare(grid(n=float("nan"))), "finite"),
        (lambda: declare(tolerance=1), "tolerance"),
        (lambda: declare(arithmetic="f33"), "did you mean 'f32'"),
        (lambda: declare().variant("a/b"), "without"),
        (lambda: declare().variant("a", role="pear"), "did you mean 'peer'"),
        (lambda: declare().variant("a", device=None), "unknown device None"),
        (lambda: declare().variant("a", threads=0), "threads"),
        (lambda: declare().variant("a", needs="avx2 neo"), "unknown word in needs 'neo'"),
        (lambda: declare().variant("a", needs="avx2|"), "unknown word in needs ''"),
        (lambda: Case(out=[1.0]), "numpy array"),
        (lambda: Case(flops=-1), "not negative"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(mistake, cause):
    with pytest.raises(InputError, match=cause):
        mistake()


@pytest.mark.parametrize(
    ("host", "unmet"), [("avx2 fma", ()), ("neon fma", ()), ("avx2", ("fma",)), ("fma", ("avx2", "neon"))]
)
def test_or_binds_tighter_than_and(host, unmet):
    assert Needs.parse("avx2|neon fma").unmet(host.split().__contains__) == unmet


def test_needs_take_the_spellings_of_linux_and_llvm():
    assert str(Needs.parse("AVX512VNNI | asimddp amx-bf16")) == "avx512_vnni|dotprod amx_bf16"


SOURCE = """
from kernelfleet.kernels import Case, benchmark
SCALE = 2
def helper(x):
    return x * SCALE
@benchmark(reference=lambda x: x + x, cold=lambda: False)
def op(rng):
    return Case(1.0)
@op.variant("v")
def v(x):
    return helper(x)
"""


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("    return helper(x)", '    """Doubles."""\n\n    return helper( x )  # twice', (False, False)),
        ("SCALE = 2", "SCALE = 3", (False, True)),
        ("x * SCALE", "SCALE * x", (False, True)),
        ("x + x", "2 * x", (True, False)),
        ("lambda: False", "lambda: True", (False, False)),
        ("Case(1.0)", "Case(2.0)", (True, False)),
    ],
)
def test_hashes_follow_meaning_and_not_layout(tmp_path, old, new, changed):
    def hashes(name, source):
        (tmp_path / name).write_text(source)
        op = catalog.load_file(tmp_path / name)["op"]
        return fingerprint(op.build, op.reference), fingerprint(op.variants["v"].function)

    before, after = hashes("a.py", SOURCE), hashes("b.py", SOURCE.replace(old, new))
    assert (before[0] != after[0], before[1] != after[1]) == changed


def test_an_installed_plug_in_is_a_family(tmp_path, monkeypatch):
    (tmp_path / "their_kernels.py").write_text(SOURCE)
    record = tmp_path / "theirs-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: theirs\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[kernelfleet.benchmarks]\ntheirs = their_kernels\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert list(catalog.load_module(catalog.families()["theirs"])) == ["op"]


def test_a_needed_library_is_taken_in_its_highest_version(tmp_path, monkeypatch):
    for name in ("libpeer.so", "libpeer.so.9", "libpeer.so.10"):
        (tmp_path / name).touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert library_path("peer") == str(tmp_path / "libpeer.so.10")
