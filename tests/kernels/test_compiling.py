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
from kernelfleet.kernels.linear.simple import scalar
x = np.ones((2, 3), np.float32)
x.flags.writeable = bool(int(sys.argv[1]) & 1)
out = np.empty((2, 2), [np.float32, np.float64][int(sys.argv[1]) >> 1 & 1])
scalar(x, x, out)
print(out.sum(), sum(scalar.stats.cache_hits.values()))
"""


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
