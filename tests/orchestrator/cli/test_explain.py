import platform

import pytest
from support.commands import ROOT, kernelfleet, rows
from support.native import needs, x86_only
from support.projects import commit

from kernelfleet.workers.explaining.listings import from_assembly
from kernelfleet.workers.explaining.summary import summarise

BENCH = """
import numba, numpy as np
from kernelfleet.kernels import Case, benchmark, compiled

@benchmark([{{"n": 64}}], reference=lambda x: x + x)
def double(rng, n):
    return Case(rng.random(n, np.float32), out=np.empty(n, np.float32))

@double.variant("jitted")
@numba.njit
def _(x, out):
    for i in range(len(x)):
        out[i] = x[i] + x[i]

double.variant("numpy")(lambda x, out: np.add(x, x, out=out))
declaration = "void twice(const float *x, float *out, size_t n)"
double.variant("c", prepare=lambda x, out: (x, out, len(x)))(compiled("twice.c", declaration, flags={flags!r}))
"""
SOURCE = """#include <stddef.h>
void twice(const float *restrict x, float *restrict out, size_t n) { for (size_t i = 0; i < n; i++) out[i] = 2 * x[i]; }
"""


@pytest.fixture
def folder(tmp_path):
    commit(tmp_path, "start", {"bench.py": BENCH.format(flags="-O0"), "twice.c": SOURCE})
    return tmp_path


def test_a_jitted_loop_is_seen_to_be_vectorised(folder):
    (row,) = rows("explain", "double[n=64]/jitted", cwd=folder)
    assert (row["is_vectorised"], row["stack_spills"], row["function"]) == (True, 0, "_")
    assert 0 < row["hot_loop_instructions"] < row["instructions"]


@needs("cc")
@pytest.mark.slow
def test_against_a_commit_shows_that_an_optimised_build_lost_its_spills(folder):
    assert "The machine code is the same." in kernelfleet("explain", "64]/c", "--against", "HEAD", cwd=folder).stdout
    (folder / "bench.py").write_text(BENCH.format(flags="-O3"))
    old, new = rows("explain", "/c", "bench.py", "--against", "HEAD", cwd=folder)
    assert (old["is_vectorised"], old["stack_spills"] > 0) == (False, True)
    assert (new["is_vectorised"], new["stack_spills"]) == (True, 0)
    assert new["widest_register"] == ("xmm" if platform.machine() == "x86_64" else "neon")


@pytest.mark.parametrize(("wanted", "cause"), [("double[n=64]/numpy", "from Python"), ("double", "3 variants")])
def test_what_has_no_single_piece_of_machine_code_is_refused(folder, wanted, cause):
    done = kernelfleet("explain", wanted, "bench.py", cwd=folder)
    assert done.returncode == 2
    assert cause in done.stderr


@x86_only
@needs("cc")
def test_the_hot_loop_is_the_main_one_and_not_a_longer_loop_for_the_remainder(tmp_path):
    done = kernelfleet("explain", "rms[n=4096]/avx2", ROOT / "examples/rms.py", cwd=tmp_path)
    if "cannot run on this host" in done.stderr:
        pytest.skip("this CPU lacks AVX2")
    assert "%ymm" in done.stdout
    assert "vaddss" not in done.stdout


def test_the_hot_loop_of_arm_code_is_the_vector_one_and_not_its_longer_remainder():
    vector = ["ldr q0, [x0], #16", "ldr q1, [sp, #32]", "fmla v2.4s, v0.4s, v1.4s", "cbnz x2, .LBB0_1"]
    remainder = ["ldr s0, [x0], #4", "ldr s1, [x1], #4", "fmadd s2, s0, s1, s2", "subs x3, x3, #1", "b.ne .LBB0_2"]
    text = "\n\t".join(["dot:\n.LBB0_1:", *vector]) + "\n\t".join(["\n.LBB0_2:", *remainder, "ret"])
    found = summarise(from_assembly(text))
    assert found["hot_loop_instructions"] == 4
    assert found["widest_register"] == "neon"
    assert found["stack_spills"] == 1
