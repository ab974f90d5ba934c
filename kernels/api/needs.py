"""Parse and check what a variant, one implementation of a benchmark, needs of the host that runs it.

Needs are written as text, such as ``"avx2|neon module:torch library:dnnl"``. A space means "and". ``|`` means "or", and
binds tighter. Each word is a CPU feature, one of `HOST_WORDS`, a Python module or a shared library.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from kernelfleet.kernels.errors import InputError, unknown
from kernelfleet.kernels.host import features

MODULE, LIBRARY = "module:", "library:"
HOST_WORDS = frozenset(
    {"x86_64", "aarch64", "linux", "macos", "multicore", "cuda", "tensor_cores", "opencl_gpu", "npu"}
)


@dataclass(frozen=True)
class Needs:
    #: Every clause must be met. A clause is met if the host has any one of its words.
    clauses: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Needs":
        if not isinstance(text, str):
            raise InputError(f"needs must be one string, such as 'avx2|neon fma', not {text!r}")
        clauses = re.sub(r"\s*\|\s*", "|", text).split()
        return cls(tuple(tuple(_word(word) for word in clause.split("|")) for clause in clauses))

    @property
    def modules(self) -> list[str]:
        return self._named(MODULE)

    @property
    def libraries(self) -> list[str]:
        return self._named(LIBRARY)

    def _named(self, prefix: str) -> list[str]:
        return [word.removeprefix(prefix) for clause in self.clauses for word in clause if word.startswith(prefix)]

    def unmet(self, has: Callable[[str], bool]) -> tuple[str, ...]:
        """Return the words of the first clause that the host fails, or an empty tuple if it meets them all."""
        return next((clause for clause in self.clauses if not any(map(has, clause))), ())

    def __str__(self) -> str:
        return " ".join("|".join(clause) for clause in self.clauses)


def _word(word: str) -> str:
    if word in HOST_WORDS or re.fullmatch(rf"{MODULE}\w+(\.\w+)*|{LIBRARY}[\w+.-]+", word):
        return word
    if feature := features.canonical(word):
        return feature
    raise unknown("word in needs", word, features.KNOWN | HOST_WORDS | {MODULE + "NAME", LIBRARY + "NAME"})
