"""Small projects with compiled variants."""

import platform
import shutil

import pytest

from support.fixtures import measure_all

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="it uses x86 instructions")
DECLARATION = "void twice(float *out, const float *x, int n)"
TWICE = DECLARATION + " { for (int i = 0; i < n; i++) out[i] = 2 * x[i]; }\n"
BENCHMARK = f"""
import numpy as np
from kernelfleet.kernels import Case, benchmark, compiled, grid

DECLARATION = {DECLARATION!r}

@benchmark(reference=lambda x: 2 * x)
def op(rng):
    x = rng.standard_normal(64, "float32")
    return Case(x, out=np.empty_like(x))

def add(name, sources, declaration=DECLARATION, prepare=lambda x, out: (out, x, len(x)), tune=None, **options):
    op.variant(name, prepare=prepare, tune=tune)(compiled(sources, declaration, **options))

"""


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"{' and '.join(missing)} is not installed")


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if path.suffix == ".sh":
            path.chmod(0o755)


def project(folder, variants, files, name="bench.py"):
    """Write a benchmark that doubles 64 floats. ``variants`` is Python that calls ``add``."""
    write(folder, files | {name: BENCHMARK + "\n".join(line.strip() for line in variants.splitlines())})
    return folder / name


def by_variant(path, **settings):
    return {result.variant: result for result in measure_all(path, **settings)}


def repeating(folder, repeats, values=1024):
    """Write a project whose amount of work is set by a header alone. Its sources lie above the benchmark file."""
    source = """
        #include <work.h>
        float chain(const float *x, int n) {
            volatile float zero = 0;
            float sum = 0;
            for (int r = 0; r < REPEATS; r++) {
                sum *= zero;
                for (int i = 0; i < n; i++) sum += x[i];
            }
            return sum;
        }
    """
    benchmark = (
        "from kernelfleet.kernels import Case, benchmark, compiled\n"
        "op = benchmark(reference=lambda x: x.sum(dtype='float64'), name='op')(\n"
        f"    lambda rng: Case(rng.random({values}, 'float32'))\n)\n"
        "op.variant('c', prepare=lambda x: (x, len(x)))(\n"
        "    compiled('../src/chain.c', 'float chain(const float *x, int n)', flags='-O2 -I../include')\n)\n"
    )
    write(folder, {"src/chain.c": source, "include/work.h": f"#define REPEATS {repeats}\n", "bench/op.py": benchmark})
    return folder / "bench/op.py"
