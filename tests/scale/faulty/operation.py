"""An operation in C, with the benchmark that a user would write for it and the faults that can be put into it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from kernelfleet.kernels import Case, benchmark, compiled

C_TYPES = {"float32": "float", "int8": "int8_t", "uint8": "uint8_t", "int32": "int32_t"}
PRELUDE = """
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
static inline float bf16(float x) { uint32_t u; memcpy(&u, &x, 4); u &= 0xffff0000; memcpy(&x, &u, 4); return x; }
static inline float tf32(float x) { uint32_t u; memcpy(&u, &x, 4); u &= 0xffffe000; memcpy(&x, &u, 4); return x; }
"""


def normal(rng, shape):
    return rng.standard_normal(shape)


def uniform(rng, shape):
    return rng.random(shape)


@dataclass
class Operation:
    name: str
    #: The function's body. It has ``out``, the inputs ``a`` and ``b``, and an ``int`` for each size.
    body: str
    #: In float64 or int64.
    formula: Callable
    sizes: dict
    #: Given the sizes, returns the shape of each input and then of the output. None means that ``a`` is updated.
    shapes: Callable
    draw: Callable = normal
    types: tuple = ("float32", "float32")
    tolerance: float = 1e-5
    #: Faults that only this operation can have, each as a kind, a piece of the body, and its replacement.
    faults: list = field(default_factory=list)

    @property
    def declaration(self):
        given, made = (C_TYPES[kind] for kind in self.types)
        *inputs, output = self.shapes(**self.sizes)
        arrays = [f"const {given} *{name}" for name in "ab"[: len(inputs)]]
        arrays = [f"{given} *a", *arrays[1:]] if output is None else [*arrays, f"{made} *out"]
        return f"void kernel({', '.join([*arrays, *(f'int {size}' for size in self.sizes)])})"

    def source(self, body):
        return f"{PRELUDE}{self.declaration} {{{body}}}\n"

    def case(self, rng, sizes, draw=None):
        *shapes, output = self.shapes(**sizes)
        inputs = [(draw or self.draw)(rng, shape).astype(self.types[0]) for shape in shapes]
        return Case(*inputs, *sizes.values(), out=inputs[0] if output is None else np.empty(output, self.types[1]))

    def reference(self, *inputs):
        arrays = [value for value in inputs if isinstance(value, np.ndarray)]
        return self.formula(*(array.astype("float64" if array.dtype.kind == "f" else "int64") for array in arrays))

    def benchmark(self, sources):
        """Declare the benchmark, with a variant for each name in ``sources``: its file, and `compiled`'s options."""
        declare = benchmark([self.sizes], reference=self.reference, tolerance=self.tolerance, name=self.name, version=1)
        declared = declare(lambda rng, **sizes: self.case(rng, sizes))
        for name, (path, options) in sources.items():
            declared.variant(name, prepare=arrays_first)(compiled(path, self.declaration, **options))
        return declared

    def mutants(self, rules):
        """Return the kind of fault of each mutated body. Each rule is tried at every place where it matches."""
        found = {}
        for kind, pattern, replacement in [*((k, re.escape(old), new) for k, old, new in self.faults), *rules]:
            for match in re.finditer(pattern, self.body):
                found.setdefault(
                    self.body[: match.start()] + match.expand(replacement) + self.body[match.end() :], kind
                )
        found.pop(self.body, None)
        return found


def arrays_first(*arguments):
    return sorted(arguments, key=lambda value: not isinstance(value, np.ndarray))
