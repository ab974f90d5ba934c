"""A function in a shared library, here made by Rust. It returns its answer, so the case has no ``out``.

rustc -O --crate-type cdylib -C strip=symbols examples/dot.rs -o examples/libdot.so
kernelfleet run examples/dot.py
"""

import numpy as np

from kernelfleet.kernels import Case, benchmark, compiled, grid


@benchmark(grid(n=[4096, 65536]), reference=lambda x, y: x.astype("float64") @ y, checked=grid(n=[1, 77]))
def dot(rng, n):
    x, y = rng.random((2, n), "float32")
    return Case(x, y, flops=2 * n, bytes=2 * x.nbytes)


dot.variant("rust", prepare=lambda x, y: (x, y, len(x)))(
    compiled("libdot.so", "float dot(const float *x, const float *y, size_t n)")
)

dot.variant("numpy", needs="module:numpy", role="peer")(np.dot)
