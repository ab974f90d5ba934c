"""Declaring a compiled variant: its declaration, its files and its hash. Nothing is built here."""

import pytest
from support.native import DECLARATION, TWICE, project, write

from kernelfleet.kernels import InputError, compiled
from kernelfleet.kernels.api import catalog
from kernelfleet.kernels.api.compiled_declaration import parse_declaration
from kernelfleet.kernels.hashing.fingerprint import hashes_of
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.planning.selection import select
from kernelfleet.workers.system import user_files


@pytest.mark.parametrize(
    ("text", "name", "types"),
    [
        ("void f()", "f", []),
        ("int f(void);", "f", []),
        ("void f(size_t n, int64_t, unsigned, bool on)", "f", ["uintp", "int64", "uintc", "bool"]),
        ("void f(long unsigned int a, signed char b, long long c)", "f", ["ulong", "byte", "longlong"]),
        ("void f(const float *restrict x, float *__restrict__ const y)", "f", ["const float32*", "float32*"]),
        ("void f(int n, double const a[static 4], float b[n][n])", "f", ["intc", "const float64*", "float32*"]),
        ("void f(_Float16 *h, const uint16_t *bf16, void *any)", "f", ["float16*", "const uint16*", "None*"]),
        ("void f(const block_q4_K *x, struct state *s, float **rows)", "f", ["const None*", "None*", "uintp*"]),
        ("/* (a) */ void\nf(float *x, // in, out\n int n /* count */) ;\n", "f", ["float32*", "intc"]),
        ('extern "C" static inline __attribute__((target("avx2"))) float*f(int n) noexcept', "f", ["intc"]),
        ("void a::b::f(std::size_t n, std::complex<float> *z)", "a::b::f", ["uintp", "None*"]),
        ("float f(const float * MY_RESTRICT x, int N UNUSED_)", "f", ["const float32*", "intc"]),
        ("LIB_API FORCE_INLINE void CALL f(float *av_restrict y, size_t n) LIB_NOEXCEPT", "f", ["float32*", "uintp"]),
        (
            'TARGET("avx2") void f(IN LIB_CONST block *_Nonnull x, OUT unsigned char y[4]) NONNULL(1, 2)',
            "f",
            ["const None*", "ubyte*"],
        ),
        ("unsigned long gemm<float, TM, 8>(float *c)", "gemm<float, TM, 8>", ["float32*"]),
        ("void Tile<Pair<4, 2>, (N > 1)>::run(int n)", "Tile<Pair<4, 2>, (N > 1)>::run", ["intc"]),
    ],
)
def test_real_declarations_are_read(text, name, types):
    declaration = parse_declaration(text)
    kinds = [parameter.type for parameter in declaration.parameters]
    assert declaration.name == name
    assert [f"{'const ' if k.is_const else ''}{k.dtype}{'*' if k.is_pointer else ''}" for k in kinds] == types


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("k.c", "twice"), "cannot read the declaration 'twice'"),
        (("k.c", "void f(float *x"), "cannot read the declaration"),
        (("k.c", "void f(int a); void g(int b)"), "cannot read the declaration"),
        (("k.c", "void f(int n, ...)"), "variable number of arguments"),
        (("k.c", "void f(int n, index_t i)"), r"argument 2 \(i\) of f has the type index_t"),
        (("k.c", "long double f(int n)"), "the result of f has the type long double"),
        (("k.cpp", "void f(const float &x)"), "reference"),
        (("k.cpp", "template <int N> void f(float *x)"), "one instance"),
        (("k.cu", "__global__ void f(float *x)"), "host function"),
        (("k.rs", DECLARATION), "name the shared library"),
        (([], DECLARATION), "at least one source"),
        ((3, DECLARATION), "sources must be"),
    ],
)
def test_what_cannot_be_called_is_refused_with_the_cause(arguments, words):
    with pytest.raises(InputError, match=words):
        compiled(*arguments)


FILES = {
    "src/k.c": '#include "near.h"\n#include <deep/far.h>\n#include <math.h>\n#include CHOSEN\n' + TWICE,
    "src/near.h": "// größe\n".encode("latin-1"),
    "src/chosen.h": "",
    "src/unused.h": "",
    "include/deep/far.h": '#if 0\n#include "../other.h"\n#endif\n',
    "include/other.h": '#include "deep/far.h"\n',
    "lib/libmine.so": bytes(range(256)),
}
VARIANT = """from pathlib import Path
    here = Path(__file__).parent
    flags = ["-O2", "-I", here / "../include", "-L../lib", '-DCHOSEN="chosen.h"']
    add("c", "../src/k.c", flags=flags, libraries=["mine", "m"])"""


def code_hash(path):
    benchmark = catalog.load_file(path)["op"]
    return hashes_of(benchmark, benchmark.variants["c"]).code


@pytest.fixture
def path(tmp_path):
    return project(tmp_path / "one", VARIANT, FILES, "bench/op.py")


def test_the_hash_is_the_same_in_any_folder(path, tmp_path):
    assert code_hash(project(tmp_path / "a b/other", VARIANT, FILES, "bench/op.py")) == code_hash(path)


@pytest.mark.parametrize("name", FILES)
def test_the_hash_covers_the_files_that_are_reached(path, name):
    before = code_hash(path)
    write(path.parents[1], {name: b"// edited"})
    assert (code_hash(path) == before) == (name == "src/unused.h")


def test_the_hash_covers_the_flags(path):
    before = code_hash(path)
    path.write_text(path.read_text().replace("-O2", "-O3"))
    assert code_hash(path) != before


def test_a_copy_has_the_bytes_that_were_planned(path):
    before, plan = code_hash(path), select([str(path)], [], Settings())[0]
    assert user_files.locate(str(path), plan.files[str(path)]) == path
    write(path.parents[1], {"include/other.h": "// edited"})
    copy = user_files.locate(str(path), plan.files[str(path)])
    assert copy != path
    assert (copy.parent / "../lib/libmine.so").read_bytes() == FILES["lib/libmine.so"]
    assert code_hash(copy) == before


def test_a_missing_source_is_refused_when_the_run_is_planned(tmp_path):
    with pytest.raises(InputError, match=r"there is no file .*/typo\.c"):
        select([str(project(tmp_path, 'add("c", "typo.c")', {}))], [], Settings())


def test_a_cuda_source_needs_a_gpu(tmp_path):
    variant = catalog.load_file(project(tmp_path, 'add("c", "k.cu")', {}))["op"].variants["c"]
    assert variant.device == "cuda"
    assert str(variant.needs) == "cuda module:numba_cuda"
