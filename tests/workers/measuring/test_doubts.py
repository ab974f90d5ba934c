"""What is said of a variant that passed, when its inputs or its benchmark prove little."""

import pytest
from support.commands import kernelfleet
from support.fixtures import measure
from support.native import DECLARATION, by_variant, needs, project

pytestmark = pytest.mark.slow

BENCHMARKS = """
import numpy as np
from kernelfleet.kernels import Case, benchmark, grid

def reference(x):
    powers = np.exp(x - x.max())
    return powers / powers.sum()

@benchmark(grid(n=[64]), reference=reference)
def softmax(rng, n):
    return Case(rng.random(n))

softmax.variant("right")(reference)
softmax.variant("no_maximum")(lambda x: np.exp(x) / np.exp(x).sum())
softmax.variant("no_signs")(lambda x: reference(abs(x)))
softmax.variant("no_tail")(lambda x: np.resize(reference(x[: len(x) // 8 * 8]), len(x)))

@benchmark(grid(n=[100_000]), reference=np.mean, tolerance=0.05)
def flat(rng, n):
    return Case(rng.random(n))

flat.variant("mean")(np.mean)

@benchmark(grid(n=[64]), reference=lambda x, y: x + y, tolerance=1e-3)
def lopsided(rng, n):
    return Case(1 + rng.random(n), 1e-9 * rng.random(n))

lopsided.variant("add")(np.add)
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("doubts") / "bench.py").write_text(BENCHMARKS)
    return path


@pytest.fixture(scope="module")
def checked(path):
    return measure(path, check=True)


@pytest.mark.parametrize(
    ("name", "doubt"),
    [
        ("softmax/no_maximum", "it fails with a large first value"),
        ("softmax/no_signs", "it fails with negative inputs"),
        ("softmax/no_tail", "it fails with n=63"),
        ("flat/mean", "the benchmark is weak: other inputs have the same answer"),
        ("lopsided/add", "the benchmark is weak: argument 2 hardly affects the answer"),
    ],
)
def test_a_variant_that_is_right_on_its_own_inputs_is_doubted_and_not_wrong(checked, name, doubt):
    assert checked[name].status == "ok"
    assert doubt in "; ".join(checked[name].doubts)


def test_a_right_variant_of_a_strong_benchmark_has_no_doubts(checked):
    assert checked["softmax/right"].doubts is None


def test_doubts_are_warnings_and_leave_the_exit_code_alone(path, tmp_path):
    done = kernelfleet("run", path, "--check", "--db", tmp_path / "h.db")
    assert done.returncode == 0
    assert "warning: softmax[n=64]/no_tail is right on its builder's inputs, but it fails with n=63" in done.stderr


def test_an_ordinary_run_says_that_a_benchmark_is_weak(path):
    assert "the benchmark is weak" in measure(path, k=["flat"])["flat/mean"].doubts[0]


@needs("cc")
def test_a_crash_on_unusual_inputs_is_only_a_doubt(tmp_path):
    source = DECLARATION + " { for (int i = 0; i < n; i++) { if (x[i] > 50) __builtin_trap(); out[i] = 2 * x[i]; } }"
    found = by_variant(project(tmp_path, 'add("a", "k.c")\nadd("b", "k.c")', {"k.c": source}), check=True)
    for result in found.values():
        assert result.status == "ok"
        assert result.doubts[-1].startswith("it fails with inputs 100 times as large: killed by SIG")
