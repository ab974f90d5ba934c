"""Compiled variants, with real compilers. Variants share a run where they can, since a process is slow to start."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support.commands import ROOT, kernelfleet
from support.fixtures import HARDWARE, measure_all, timed
from support.native import DECLARATION, TWICE, by_variant, needs, project, write, x86_only

from kernelfleet.kernels import compiled
from kernelfleet.workers.building.build import Build
from kernelfleet.workers.building.errors import CannotMeasure
from kernelfleet.workers.building.loader import LoadedFunction
from kernelfleet.workers.detection.hardware import detect_hardware
from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.host.worker import Worker
from kernelfleet.workers.measuring.call_overhead import overhead_warnings
from kernelfleet.workers.measuring.compiled_function import CompiledFunction
from kernelfleet.workers.model.plan import Plan, Settings, Task
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.model.tuning import configured_name
from kernelfleet.workers.planning.selection import select

pytestmark = needs("cc", "c++")
has_avx2 = pytest.mark.skipif("avx2" not in detect_hardware().features, reason="this CPU lacks AVX2")
COUNTING = '#!/bin/sh\n[ "$1" = --version ] || echo >> "$0.log"\nexec cc "$@"\n'


def measured(plan):
    return [event for event in Worker(plan).run() if isinstance(event, Result)]


def build(code, seconds=50, toolchain=DEVICES["cpu"].toolchain, config=None):
    return Build(code, config or {}, toolchain, HARDWARE, seconds).run()


TYPES = (
    "int twice(float *out, const void *x, int8_t a, uint16_t b, bool c, int64_t d, size_t e, float f, double g, "
    "const int *none, float h, const uint16_t *bits)"
)
WORKING = {
    "plain": '"k.c"',
    "spaces": """"a folder/my k.c", flags="-O2 '-Ia folder/in c' '-DWORDS=1 + 1' '-DUNUSED=$(touch ran);'" """,
    "static_inline": '"inline.c"',
    "strict": '"k.c", flags="-std=c99 -Wall -Wextra -Wpedantic -Wredundant-decls -Werror"',
    "lto": '"k.c", flags="-O2 -flto"',
    "two_sources": '["helper.c", "caller.c"]',
    "c_and_cxx": '["helper.c", "caller.cpp"], flags="-O2 -std=c++17"',
    "overloaded": '"k.cpp", "void ns::twice(float *out, const float *x, int n)"',
    "template": '"k.cpp", "void scale<float, BY>(float *out, const float *x, size_t n)", tune=grid(BY=[2, 3])',
    "boolean": '"flag.c", tune=grid(ON=[True, False])',
    "every_type": (
        f'"types.c", {TYPES!r}, '
        "lambda x, out: (out, x, -3, 65535, True, -(2**63), 2**64 - 1, 0.5, 2, None, np.float32(4), x.view('uint16'))"
    ),
    "fast_math": '"k.c", flags="-Ofast"',
    "denormals": '"denormal.c"',
    "ready_made": '"libk.so"',
    "object_file": '"k.o"',
    "archive": '"libk.a"',
    "library_with_header": '["libk.so", "k.h"]',
    "library_in_folder": '"caller.c", flags="-L. -lhelper"',
    "linked": '"caller.c", libraries="libhelper.so"',
}
FAILING = {
    "syntax": ('"bad.c"', "crashed", "bad.c:2:"),
    "bad_flag": ('"k.c", flags="-fno-such-flag"', "crashed", "-fno-such-flag"),
    "no_library": ('"k.c", libraries="nowhere"', "crashed", "-lnowhere"),
    "undefined": ('"caller.c"', "crashed", "undefined symbol: helper; add what defines it"),
    "no_compiler": ('"k.c", compiler="no-such-cc"', "skipped", "needs the compiler no-such-cc"),
    "dying_compiler": ('"k.c", compiler="./dying.sh"', "crashed", "dying.sh was killed by SIGSEGV"),
    "absent_library": ('"libabsent.so"', "skipped", "needs libabsent.so"),
    "foreign_library": ('"libforeign.so"', "skipped", "this host cannot load libforeign.so"),
    "not_exported": (
        '"libk.so", "void other(float *out, const float *x, int n)"',
        "crashed",
        "no function named other",
    ),
    "own_macro": ('"own.c", tune=grid(BY=[3, 2])', "crashed", "#ifndef BY"),
    "wrong_answer": ('"k.cpp", "void scale<float, 3>(float *out, const float *x, size_t n)"', "wrong", ""),
    "overrun": ('"k.c", prepare=lambda x, out: (out, x, 65)', "wrong", "wrote past the end"),
    "segfault": ('"k.c", prepare=lambda x, out: (None, x, 64)', "crashed", "SIGSEGV"),
    "constructor": ('"constructor.c"', "crashed", "SIGABRT"),
    "count": ('"k.c", prepare=None', "crashed", "takes 3 arguments, and was given 2"),
    "dtype": (
        '"k.c", prepare=lambda x, out: (out, x.astype("float64"), 64)',
        "crashed",
        "argument 2 (x) of twice is const float *, and was given an array of float64; make the array float32",
    ),
    "strided": ('"k.c", prepare=lambda x, out: (out, x[::2], 32)', "crashed", "(x) of twice is const float *, and its"),
    "read_only": ('"k.c", prepare=lambda x, out: (np.frombuffer(bytes(256), "f"), x, 64)', "crashed", "read-only"),
    "range": (
        '"k.c", prepare=lambda x, out: (out, x, 2**31)',
        "crashed",
        "(n) of twice is int, which holds -2147483648",
    ),
    "fraction": ('"k.c", prepare=lambda x, out: (out, x, 6.5)', "crashed", "pass an integer"),
    "order": ('"k.c", prepare=lambda x, out: (64, x, out)', "crashed", "(out) of twice is float *, and was given the"),
    "c_type": (
        '"k.c", "void twice(float *out, const float *x, size_t n)"',
        "crashed",
        "does not match k.c: argument 3 (n) is declared as size_t, and is int in the source",
    ),
    "silenced": ('"k.c", "void twice(float *out, const float *x, long n)", flags="-w"', "crashed", "does not match"),
    "cxx_type": (
        '"caller.cpp", "void twice(double *out, const float *x, int n)"',
        "crashed",
        "argument 1 (out) is declared as double *, and is float * in the source",
    ),
    "c_count": ('"k.c", "void twice(float *out, const float *x)"', "crashed", "2 arguments, and the source has 3"),
    "misspelt": ('"k.c", "void twise(float *out, const float *x, int n)"', "crashed", "'twise'"),
}
SOURCES = {
    "k.c": TWICE,
    "k.h": DECLARATION + ";",
    "a folder/my k.c": b"\xef\xbb\xbf#include <h.h>\r\n" + TWICE.replace("2 *", "TWO *").strip().encode(),
    "a folder/in c/h.h": "// größe\n#define TWO (WORDS)\n".encode("latin-1"),
    "inline.c": "static inline " + TWICE,
    "helper.c": "float helper(float class) { return 2 * class; }",
    "caller.c": "float helper(float);\n" + TWICE.replace("2 * x[i]", "helper(x[i])"),
    "caller.cpp": 'extern "C" float helper(float);\n' + TWICE.replace("2 * x[i]", "helper(x[i])"),
    "k.cpp": (
        "template <class T, int N> void scale(T *out, const T *x, unsigned long n) { while (n--) out[n] = N * x[n]; }\n"
        f"namespace ns {{ void twice(double *) {{}} {TWICE} }}"
    ),
    "flag.c": TWICE.replace("2 *", "(1 + ON) *"),
    "own.c": "#define BY 2\n" + TWICE,
    "types.c": (
        f"#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n{TYPES} {{\n"
        "bool right = a == -3 && b == 65535 && c && d == INT64_MIN && e == SIZE_MAX && f == 0.5 && g == 2 && !none;\n"
        "for (int i = 0; i < 64; i++) out[i] = (right && h == 4 && bits == x ? 2 : 0) * ((const float *)x)[i];\n"
        "return 7; }"
    ),
    "denormal.c": "static volatile float tiny = 1e-40f;\n" + TWICE.replace("2 *", "(tiny * 2 > 0 ? 2 : 0) *"),
    "constructor.c": "__attribute__((constructor)) static void start(void) { __builtin_abort(); }" + TWICE,
    "bad.c": "int fine;\nint broken = ;\nint also = ;\n" + TWICE,
    "dying.sh": '#!/bin/sh\n[ "$1" = --version ] || kill -SEGV $$\n',
    "libforeign.so": bytes(range(256)),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("a project")


@pytest.fixture(scope="module")
def results(folder):
    arguments = WORKING | {name: text for name, (text, _, _) in FAILING.items()}
    path = project(folder, "\n".join(f"add({name!r}, {text})" for name, text in arguments.items()), SOURCES)
    for name in ("k", "helper"):
        subprocess.run(["cc", "-shared", "-fPIC", f"{name}.c", "-o", f"lib{name}.so"], cwd=folder, check=True)
    subprocess.run(["cc", "-c", "-fPIC", "k.c"], cwd=folder, check=True)
    subprocess.run(["ar", "rc", "libk.a", "k.o"], cwd=folder, check=True)
    return by_variant(path, budget=0.002)


@pytest.mark.parametrize("name", WORKING)
@pytest.mark.slow
def test_a_variant_is_built_verified_and_timed_natively(results, name):
    assert results[name].reason is None
    assert results[name].clock == "native"


@pytest.mark.parametrize("name", FAILING)
def test_a_failure_costs_one_variant_and_names_its_cause(results, name):
    _, status, words = FAILING[name]
    assert words in results[name].reason
    assert not results[name].reason.startswith("raised")
    assert results[name].status == status


def test_no_flag_goes_through_a_shell(results, folder):
    assert not (folder / "ran").exists()


def test_a_result_names_the_compiler_that_built_it(results):
    version = subprocess.run(["cc", "--version"], capture_output=True, text=True).stdout.splitlines()[0]
    assert results["plain"].compiler == version
    assert results["syntax"].compiler == version
    assert results["ready_made"].compiler is None


@needs("clang", "clang++")
def test_clang_stands_beside_gcc_numba_and_numpy(tmp_path):
    variants = """import numba
        add("cc", "k.c")
        add("clang", "k.c", compiler="clang")
        add("mixed", ["helper.c", "caller.cpp"], compiler="clang++", flags="-O2 -std=c++17")
        add("mismatch", "k.c", "void twice(float *out, float *x, int n)", compiler="clang")
        add("cxx_mismatch", "caller.cpp", "void twice(float *out, const float *x, short n)", compiler="clang++")
        op.variant("numba")(numba.njit(lambda x, out: np.add(x, x, out)))
        op.variant("numpy")(lambda x, out: np.add(x, x, out))"""
    found = by_variant(project(tmp_path, variants, SOURCES))
    assert [name for name, one in found.items() if one.python_samples_ns] == ["cc", "clang", "mixed", "numba"]
    assert "clang" in found["clang"].compiler
    assert "argument 2 (x) is declared as float *, and is const float *" in found["mismatch"].reason
    assert "argument 3 (n) is declared as short, and is int" in found["cxx_mismatch"].reason


def test_configurations_share_no_symbols_and_each_is_compiled_once(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFLEET_CACHE", str(tmp_path / "cache"))
    source = (
        '#if BY == 4\n#error no four\n#endif\n__attribute__((visibility("default"))) inline int &by() '
        "{ static int value = BY; return value; }\n" + TWICE.replace("2 *", "by() *")
    )
    variant = 'add("c", "k.cpp", tune=grid(BY=[2, 3, 4]), compiler="./counting.sh", flags="-O0")'
    plan, _ = select([str(project(tmp_path, variant, {"k.cpp": source, "counting.sh": COUNTING}))], [], Settings())
    configs = {configured_name("c", {"BY": by}): {"BY": by} for by in (3, 2, 4)}
    task = replace(plan.tasks[0], variants=list(configs), configs=configs)
    found = measured(replace(plan, tasks=[task, task], settings=Settings(check=True)))
    assert sorted((one.config["BY"], one.status) for one in found[3:]) == [(2, "ok"), (3, "wrong"), (4, "crashed")]
    assert (tmp_path / "counting.sh.log").read_text() == "\n" * 3


def test_the_native_loop_goes_round_the_copies_of_the_arguments(tmp_path):
    write(tmp_path, {"k.c": "void add(int *total, short step) { *total += step; }"})
    code = compiled(tmp_path / "k.c", "void add(int *total, short step)")
    function = CompiledFunction(LoadedFunction(build(code), True), code.declaration, DEVICES["cpu"].describe_array)
    sets = [(np.zeros(1, "int32"), step) for step in (1, 10, -100)]
    function.attach(sets)
    function.timer(inline=False).bind(sets)(5, 4)
    assert [total[0] for total, _ in sets] == [1, 10, -200]
    function(*sets[1])
    assert [total[0] for total, _ in sets] == [1, 20, -200]


def test_a_cold_case_may_return_its_answer_and_numba_is_never_started(tmp_path):
    benchmark = """
import sys
from kernelfleet.kernels import Case, benchmark, compiled
op = benchmark(reference=lambda x: x[0] + ("numba" in sys.modules), cold=True, name="op")(
    lambda rng: Case(rng.random(1 << 20, "float32"))
)
op.variant("c")(compiled("k.c", "float head(const float *x)"))
"""
    write(tmp_path, {"k.c": "float head(const float *x) { return x[0]; }", "bench.py": benchmark})
    (result,) = measure_all(tmp_path / "bench.py")
    assert result.reason is None
    assert result.cold


@needs("gcc")
@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_openmp_gets_the_variants_threads(tmp_path):
    source = "#include <omp.h>\n" + TWICE.replace("2 *", "(omp_get_max_threads() == THREADS ? 2 : 0) *")
    variant = (
        "op.variant('{0}', threads={0}, prepare=lambda x, out: (out, x, 64))"
        "(compiled('k.c', DECLARATION, flags='-fopenmp -DTHREADS={0}', compiler='gcc'))\n"
    )
    found = by_variant(project(tmp_path, variant.format(1) + variant.format(2), {"k.c": source}), check=True)
    assert [result.reason for result in found.values()] == [None, None]


def test_the_cache_notices_a_header_that_only_the_compiler_can_find(tmp_path, monkeypatch):
    monkeypatch.setenv("CPATH", str(tmp_path / "elsewhere"))
    write(tmp_path, {"k.c": "#include <by.h>\nint by(void) { return BY; }", "counting.sh": COUNTING})
    answers = []
    for by in (1, None, 2):
        if by:
            write(tmp_path, {"elsewhere/by.h": f"#define BY {by}"})
        library = build(compiled(tmp_path / "k.c", "int by(void)", compiler=tmp_path / "counting.sh"))
        loaded = ctypes.CDLL(shutil.copy(library.path, tmp_path / f"{by}.so"))
        answers.append(ctypes.CFUNCTYPE(ctypes.c_int).in_dll(loaded, library.symbol)())
    assert answers == [1, 1, 2]
    assert (tmp_path / "counting.sh.log").read_text() == "\n" * 2


def test_a_compiler_that_hangs_is_stopped(tmp_path):
    write(tmp_path, {"k.c": TWICE, "hanging.sh": '#!/bin/sh\n[ "$1" = --version ] || sleep 600\n'})
    with pytest.raises(CannotMeasure, match="did not end within") as failure:
        build(compiled(tmp_path / "k.c", DECLARATION, compiler=tmp_path / "hanging.sh"), seconds=1)
    assert failure.value.status == "timeout"


def test_a_compiler_that_is_killed_by_a_signal_with_no_name_has_crashed(tmp_path):
    write(tmp_path, {"k.c": TWICE, "dying.sh": '#!/bin/sh\n[ "$1" = --version ] || kill -35 $$\n'})
    with pytest.raises(CannotMeasure, match="was killed by signal 35"):
        build(compiled(tmp_path / "k.c", DECLARATION, compiler=tmp_path / "dying.sh"))


def test_a_host_with_no_compiler_skips(tmp_path, monkeypatch):
    write(tmp_path, {"k.c": TWICE})
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(CannotMeasure, match="needs a compiler") as failure:
        build(compiled(tmp_path / "k.c", DECLARATION))
    assert failure.value.status == "skipped"


def test_a_source_that_is_edited_after_it_was_hashed_is_not_measured(tmp_path):
    write(tmp_path, {"k.c": f"// {tmp_path}\n{TWICE}"})
    code = compiled(tmp_path / "k.c", DECLARATION)
    assert code.identity
    write(tmp_path, {"k.c": TWICE})
    with pytest.raises(CannotMeasure, match="changed during the run"):
        build(code)


def test_a_stored_plan_measures_its_own_sources(tmp_path):
    path = project(tmp_path, 'add("c", "../k.c")', {"k.c": '#include "k.h"', "k.h": TWICE}, "bench/op.py")
    stored = json.dumps(select([str(path)], [], Settings(check=True))[0].to_json())
    write(tmp_path, {"k.h": "edited"})
    assert [result.status for result in measured(Plan.from_json(json.loads(stored)))] == ["ok"]


AVX_ASSEMBLY = """
    .globl twice
twice:
    vmovss -4(%rsi,%rdx,4), %xmm0
    vaddss %xmm0, %xmm0, %xmm0
    vmovss %xmm0, -4(%rdi,%rdx,4)
    dec %edx
    jnz twice
    ret
    .section .note.GNU-stack,"",@progbits
"""


@x86_only
@has_avx2
@pytest.mark.slow
def test_a_cap_holds_however_the_instructions_got_there(tmp_path):
    files = {
        "k.c": TWICE,
        "attribute.c": '__attribute__((target("avx2"))) ' + TWICE,
        "unused.c": TWICE + '__attribute__((target("avx2"))) ' + TWICE.replace("twice", "other"),
        "native.c": "#ifdef __SSE3__\n#error not capped\n#endif\n" + TWICE,
        "intrinsic.c": "#include <immintrin.h>\n" + TWICE.replace("{", "{ _mm256_zeroupper();"),
        "k.S": AVX_ASSEMBLY,
        "xop.c": TWICE.replace("{", '{ __asm__("vprotd $1, %xmm7, %xmm7");'),
    }
    variants = """add("native", "native.c", flags="-O3 -march=native")
        add("unused", "unused.c")
        add("flag", "k.c", flags="-O3 -mavx2")
        add("attribute", "attribute.c")
        add("intrinsic", "intrinsic.c", flags="-march=native")
        add("assembly", "k.S", "void twice(float *out, const float *x, long n)")
        add("library", "libk.so")
        add("system_library", "k.c", libraries="util")
        add("xop", "xop.c")"""
    path = project(tmp_path, variants, files)
    subprocess.run(["cc", "-shared", "-mavx2", "k.c", "-o", "libk.so"], cwd=tmp_path, check=True)
    found = {(one.machine, one.variant): one for one in measure_all(path, isas=["native", "sse2"], check=True)}
    capped = {variant: one for (machine, variant), one in found.items() if machine == "here+sse2"}
    assert {variant for variant, one in capped.items() if one.status != "skipped"} == {"native", "unused"}
    assert capped["native"].status == capped["unused"].status == "ok"
    for variant in ("flag", "attribute", "assembly", "library"):
        assert "above the sse2 cap" in capped[variant].reason
        assert found["here", variant].status == "ok"
    assert found["here", "xop"].reason == "uses xop (vprotd), which this CPU lacks"


@needs("nvcc")
@pytest.mark.slow
def test_a_cuda_source_compiles_and_its_declaration_is_checked(tmp_path):
    source = (
        "__global__ void kernel(float *out, const float *x) { out[threadIdx.x] = BY * x[threadIdx.x]; }\n"
        f"{DECLARATION} {{ kernel<<<1, n>>>(out, x); }}"
    )
    write(tmp_path, {"k.cu": source})
    nvcc = DEVICES["cuda"].toolchain
    library = build(compiled(tmp_path / "k.cu", DECLARATION), toolchain=nvcc, config={"BY": 2})
    assert ctypes.c_void_p.in_dll(ctypes.CDLL(library.path), library.symbol).value
    with pytest.raises(CannotMeasure, match=r"argument 3 \(n\) is declared as long"):
        build(compiled(tmp_path / "k.cu", DECLARATION.replace("int", "long")), toolchain=nvcc, config={"BY": 2})


def test_the_c_and_cxx_examples_verify_on_a_bare_host(tmp_path):
    examples = [ROOT / "examples/rms.py", ROOT / "examples/gemm.py"]
    command = [sys.executable, "-m", "kernelfleet.workers", *examples, "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = [line for line in map(json.loads, done.stdout.splitlines()) if line["type"] == "result"]
    assert {line["variant"] for line in lines if line["status"] == "ok"} >= {"scalar", "tiled"}


@needs("rustc")
def test_the_rust_example_verifies(tmp_path):
    command = ["rustc", "-O", "--crate-type", "cdylib", ROOT / "examples/dot.rs", "-o", tmp_path / "libdot.so"]
    subprocess.run(command, check=True)
    found = measure_all(shutil.copy(ROOT / "examples/dot.py", tmp_path), check=True)
    assert {result.status for result in found} == {"ok"}


@pytest.mark.parametrize(
    ("cases", "clock", "words"),
    [
        ({2048: 17_000, 32768: 18_000}, "python", "op[n=2048]/a may be mostly Python's call overhead: a case 16"),
        ({32768: 99_700}, "python", "99.7 µs is long for so little data"),
        ({2048: 17_000, 32768: 250_000}, "python", None),
        ({1 << 20: 90_000}, "python", None),
        ({2048: 500_000}, "python", None),
        ({2048: 17_000, 32768: 18_000}, "native", None),
    ],
)
def test_call_overhead_is_told_from_work(cases, clock, words):
    found = [timed(samples=[time] * 8, n=size, footprint_bytes=size, clock=clock) for size, time in cases.items()]
    plan = Plan([Task("bench.py", "op", {}, ["a"])], files={"bench.py": {}})
    assert [words in warning for warning in overhead_warnings(found, plan)] == ([True] if words else [])
    assert overhead_warnings(found, replace(plan, files={})) == []


def test_a_run_warns_of_call_overhead_and_names_the_cure(tmp_path):
    path = project(tmp_path, 'op.variant("numpy")(lambda x, out: np.add(x, x, out))', {})
    assert "compiled()" in kernelfleet("run", path, "--budget", 0.01, cwd=tmp_path).stderr
