import os
import platform
import re
import subprocess
import sys

import numba
import numpy as np
import pytest

from kernelfleet.kernels.host.cache import sources_hash
from kernelfleet.kernels.suite.linear import simple

COLD_START = """
import sys, numpy as np
from kernelfleet.kernels.suite.linear.simple import scalar
x = np.ones((2, 3), np.float32)
x.flags.writeable = bool(int(sys.argv[1]) & 1)
out = np.empty((2, 2), [np.float32, np.float64][int(sys.argv[1]) >> 1 & 1])
scalar(x, x, out)
print(out.sum(), sum(scalar.stats.cache_hits.values()))
"""


@pytest.mark.slow
def test_eight_workers_can_start_cold_on_one_cache(tmp_path):
    def eight():
        environment = os.environ | {"KERNELFLEET_CACHE": str(tmp_path)}
        commands = ([sys.executable, "-c", COLD_START, str(kind)] for kind in range(8))
        workers = [subprocess.Popen(c, env=environment, stdout=subprocess.PIPE, text=True) for c in commands]
        return [worker.communicate()[0].split() for worker in workers]

    assert [answer for answer, _ in eight()] == ["12.0"] * 8
    assert eight() == [["12.0", "1"]] * 8


def test_editing_any_source_names_a_new_cache(tmp_path):
    for folder, text in (("a", "1"), ("b", "1"), ("c", "2")):
        (tmp_path / folder / "deep").mkdir(parents=True)
        (tmp_path / folder / "deep/helper.py").write_text(text)
    assert sources_hash(tmp_path / "a") == sources_hash(tmp_path / "b") != sources_hash(tmp_path / "c")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
def test_scalar_is_not_vectorised_even_with_fastmath():
    kernel = numba.njit(fastmath=True)(simple.scalar.py_func)
    kernel(*np.ones((3, 4, 4), np.float32))
    assembly = kernel.inspect_asm(kernel.signatures[0])
    assert re.search(r"(mul|fmadd\d+)ss", assembly)
    assert not re.search(r"(mul|add|fmadd\d+)ps", assembly)


NAMESAKES = """
import sys
import numpy as np
from kernelfleet.kernels.vector.jit import helper, kernel

def adding(amount):
    @helper
    def add(x):
        for _ in range(len(x)):  # Long enough that it is not inlined.
            x = np.cumsum(np.sqrt(x) * np.exp(-x)) / np.maximum(x, 1.0)
        return int(x.sum()) + amount
    return add

add_one, add_two = adding(1), adding(2)

@kernel
def one(x):
    return add_one(x) * add_one(x[1:])

@kernel
def two(x):
    return add_two(x) * add_two(x[1:])

print(*(globals()[name](np.zeros(3)) for name in sys.argv[1:]))
"""


@pytest.mark.slow
def test_namesakes_that_different_processes_compiled_each_run_their_own_code(tmp_path):
    (tmp_path / "namesakes.py").write_text(NAMESAKES)
    environment = os.environ | {"KERNELFLEET_CACHE": str(tmp_path / "cache")}
    for names in (["one"], ["two"], ["one", "two"]):
        printed = subprocess.check_output(
            [sys.executable, tmp_path / "namesakes.py", *names], env=environment, text=True
        )
        assert printed.split() == [{"one": "1", "two": "4"}[name] for name in names]
