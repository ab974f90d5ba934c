"""The AMX kernels' source, verified on the software tile unit and inspected as Sapphire Rapids code."""

import json
import os
import platform
import struct
import subprocess
import sys

import ml_dtypes
import numba
import numpy as np
import pytest
from support.fences import fenced

from kernelfleet.kernels.suite.matmul import definition, engines, no_amx
from kernelfleet.kernels.suite.matmul.amx_tiles import multiplier
from kernelfleet.kernels.suite.matmul.benchmarks import matmul_bf16, matmul_int8
from kernelfleet.kernels.suite.matmul.tile_unit import CONFIGURATION, SOFTWARE

pytestmark = pytest.mark.slow

SHAPES = [(16, 16, 64), (1, 1, 1), (33, 47, 131), (64, 32, 1100), (3, 1030, 5)]


def check(multiply, family):
    for m, n, k in SHAPES:
        case = family.build(np.random.default_rng(k), m, n, k)
        a, b, out = map(fenced, case.arguments)
        out.fill(77)
        multiply(a, b, out, (m, n, k))
        truth = family.reference(a, b)
        np.testing.assert_allclose(out, truth, rtol=0, atol=1e-5 * abs(truth).max() * (family is matmul_bf16))


@pytest.mark.parametrize("style", ["naive", "1x1", "2x2", "fixed"])
@pytest.mark.parametrize("family", [matmul_bf16, matmul_int8], ids=lambda family: family.arithmetic)
def test_each_kernel_is_right_on_software_tiles(family, style):
    multiply = multiplier(SOFTWARE, family.arithmetic, style)
    check(numba.njit(lambda a, b, out, shape: multiply(a, b, out, shape)), family)


def test_the_vnni_kernel_takes_its_offset_away_again():
    multiply = no_amx.exact_int8(engines.INT8_OFFSET)
    check(numba.njit(lambda a, b, out, shape: multiply(a, b, out, shape)), matmul_int8)


def test_the_configuration_is_eight_full_tiles_of_palette_one():
    palette, start_row, reserved, *sizes = struct.unpack("<BB14s16H16B", CONFIGURATION)
    assert (palette, start_row, reserved) == (1, 0, bytes(14))
    assert sizes == [64] * 8 + [0] * 8 + [16] * 8 + [0] * 8


@pytest.mark.parametrize(
    ("a", "b", "answer"),
    [([2**24, 1, -(2**24), 1], [1] * 4, 2), ([2.0**-130], [2.0**100], 0), ([2.0**-100], [2.0**-30], 0)],
)
def test_the_definition_sums_even_and_odd_apart_and_flushes_subnormals(a, b, answer):
    out = np.empty((1, 1), np.float32)
    definition.bf16(*(np.array([row], float).astype(ml_dtypes.bfloat16).view(np.uint16) for row in (a, b)), out)
    assert out[0, 0] == answer


ASSEMBLE = """
import json, sys, numba, numpy as np
from kernelfleet.kernels.suite.ceilings import arithmetic
from kernelfleet.kernels.suite.matmul import amx, no_amx
found = {}
for name in sys.argv[1:]:
    a, out = (np.zeros((32, 32), kind) for kind in (("u2", "f4") if "bf16" in name.lower() else ("i1", "i4")))
    arguments = amx.with_shape(a, a, out) if "fixed" in name else (a, a, out)
    kernel = numba.njit(eval(name).py_func)
    kernel.compile(tuple(map(numba.typeof, (np.zeros(1, "f4"), 1) if "arithmetic" in name else arguments)))
    found[name] = kernel.inspect_asm(kernel.signatures[0]).split()
print(json.dumps(found))
"""
TILES = {"ldtilecfg", "tileloadd", "tilestored", "tilezero", "tilerelease"}
SAPPHIRE_RAPIDS = "+avx,+avx2,+avx512bw,+avx512vnni,+avx512bf16,+amx-tile,+amx-bf16,+amx-int8"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="numba compiles for its own architecture only")
@pytest.mark.parametrize(
    ("cpu", "features", "expected"),
    [
        (
            "sapphirerapids",
            SAPPHIRE_RAPIDS,
            {
                "amx.bf16_2x2": TILES | {"tdpbf16ps"},
                "amx.int8_fixed": TILES | {"tdpbssd"},
                "arithmetic.bf16_amx": {"ldtilecfg", "tdpbf16ps"},
                "no_amx.bf16": {"vdpbf16ps", "%zmm23,"},
                "no_amx.FASTER_BF16": {"vfmadd231ps"},
                "no_amx.int8": {"vpdpbusd", "%zmm23,"},
            },
        ),
        ("alderlake", "+avx,+avx2,+avxvnni", {"no_amx.int8": {"{vex}", "vpdpbusd"}}),
    ],
    ids=["sapphirerapids", "alderlake"],
)
def test_a_build_for_another_cpu_holds_its_instructions(cpu, features, expected):
    target = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    done = subprocess.run([sys.executable, "-c", ASSEMBLE, *expected], env=target, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert {name: expected[name] & set(words) for name, words in json.loads(done.stdout).items()} == expected
