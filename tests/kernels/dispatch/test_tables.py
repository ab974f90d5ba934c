"""One fitted policy decides alike from Python, from its file, from jitted code and from C."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from kernelfleet.kernels import InputError
from kernelfleet.kernels.dispatch import Backend, Op, Request, Verdict, dispatch, load_policy, native
from kernelfleet.kernels.dispatch.header import to_header
from kernelfleet.kernels.dispatch.surface import GAP
from kernelfleet.kernels.dispatch.table_file import to_json
from kernelfleet.kernels.suite.dispatch import made_up

DRIVER = r"""
#include <stdio.h>
#include "policy.h"
int main(void) {
    long long n[9];
    if (kf_dispatch(0, KF_EVERY_BACKEND).verdict != KF_NULL) return 1;
    while (fread(n, sizeof n, 1, stdin)) {
        kf_request r = {(int)n[0], n[1], n[2], n[3], {n[4], n[5], n[6], n[7]}};
        kf_decision d = kf_dispatch(&r, (unsigned)n[8]);
        printf("%d %d %d %d %d %.17g %s\n", d.verdict, d.backend, d.requires_promotion, d.tie, d.extrapolated, d.ns,
               d.variant ? d.variant : "None");
    }
    return 0;
}
"""
AWKWARD = 'np*/u"\\??/é'


@pytest.fixture(scope="module", params=["whole", "patchy"])
def policy(request):
    """The patchy one lacks an op, its links and some nodes, and has an NPU with an awkward name."""
    made = made_up.policy(np.random.default_rng(0), gpu=True)
    if request.param == "whole":
        return made
    old = made.ops[Op.MATMUL]
    ns = tuple(
        tuple((GAP, *node[1:]) if i + j > 12 else node for j, node in enumerate(row)) for i, row in enumerate(old.ns)
    )
    new = replace(old, ns=ns, variants=(*old.variants[:-1], AWKWARD), backends=(*old.backends[:-1], Backend.NPU))
    ops = {op: surface for op, surface in made.ops.items() if op is not Op.ROPE} | {Op.MATMUL: new}
    return replace(made, ops=ops, links={"upload": made.links["upload"]}, source={"machine": AWKWARD})


@pytest.fixture(scope="module")
def asked():
    rng = np.random.default_rng(1)
    edges = [Request(op, size) for op in Op for size in (0, 1, 1023, 1024, 1 << 26, (1 << 26) + 1, 1 << 50)]
    edges += [Request(Op.MATMUL, 8, shape=(m, 64, 64)) for m in (1, 2, 1023, 1024, 1025, 1 << 20)]
    requests = edges + made_up.requests(rng, 10_000 - len(edges), gpu=True)
    masks = np.where(rng.random(10_000) < 0.7, 31, rng.integers(0, 32, 10_000))
    return requests, np.column_stack([made_up.as_numbers(requests), masks])


def decisions(policy, asked):
    allowed = ([backend for backend in Backend if mask >> backend & 1] for mask in asked[1][:, -1])
    return [dispatch(request, backends, policy) for request, backends in zip(asked[0], allowed, strict=True)]


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_the_c_header_agrees_with_python(policy, asked, tmp_path):
    (tmp_path / "policy.h").write_text(to_header(policy))
    (tmp_path / "main.c").write_text(DRIVER)
    flags = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(["cc", *flags, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    invalid = np.array([[11, 1, 0, 0, 0, 0, 0, 0, 31], [0, 4, 3, 3, 0, 0, 0, 0, 31], [0, 4, 0, 0, 1, -1, 1, 0, 31]])
    done = subprocess.run(
        [tmp_path / "main"], input=np.vstack([asked[1], invalid]).tobytes(), capture_output=True, check=True
    )
    lines = [line.split(" ") for line in done.stdout.decode().splitlines()]
    assert [int(line[0]) for line in lines[10_000:]] == [Verdict.INVALID] * 3
    expected = decisions(policy, asked)
    assert len({d.variant for d in expected}) > 5 and any(d.tied_with for d in expected)
    for line, d in zip(lines[:10_000], expected, strict=True):
        backend = -1 if d.backend is None else d.backend
        assert list(map(int, line[:5])) == [d.verdict, backend, d.requires_promotion, bool(d.tied_with), d.extrapolated]
        assert (float(line[5]), line[6]) == (pytest.approx(d.costs.get(d.backend, 0)), str(d.variant))


def test_jitted_code_agrees_with_python(policy, asked):
    for (op, total, gpu, cold, *shape, mask), d in zip(asked[1].tolist(), decisions(policy, asked), strict=True):
        backend, index, ns, tie, extrapolated = native.decide(policy.packed, op, total, gpu, cold, tuple(shape), mask)
        assert (backend, tie, extrapolated) == (
            -1 if d.backend is None else d.backend,
            bool(d.tied_with),
            d.extrapolated,
        )
        assert backend < 0 or (policy.ops[op].variants[index], ns) == (d.variant, pytest.approx(d.costs[d.backend]))


def test_the_jitted_static_policy_agrees_with_python(asked):
    from kernelfleet.kernels.dispatch import STATIC

    for (op, total, gpu, *_, mask), d in zip(asked[1].tolist(), decisions(STATIC, asked), strict=True):
        assert native.decide_static(op, total, gpu, mask) == (-1 if d.backend is None else d.backend)


def test_a_table_comes_back_whole_and_decides_without_numba_or_a_database(policy, tmp_path):
    path = tmp_path / "table.json"
    path.write_text(to_json(policy))
    assert load_policy(path) == policy
    script = (
        "import sys; from kernelfleet.kernels.dispatch import *;"
        "print(dispatch(Request('softmax', 4096), policy=load_policy(sys.argv[1])).variant,"
        "{'numba', 'numpy', 'sqlalchemy'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True).stdout
    assert printed == f"{dispatch(Request(Op.SOFTMAX, 4096), policy=policy).variant} set()\n"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda table: table.update(format_version=3), "format version 3, and this kernelfleet reads 1 and 2"),
        (lambda table: table.pop("format"), "not a dispatch table"),
        (lambda table: table["ops"]["COPY"]["ns"][0][3].pop(), "a time for each variant"),
        (lambda table: table["ops"]["MATMUL"]["ns"][2].pop(), "ragged"),
        (lambda table: table["ops"]["COPY"]["ns"][0][3].__setitem__(0, -1), "positive"),
        (lambda table: table["ops"]["COPY"].update(low=60), "out of range"),
        (lambda table: table.update(launch_ns=-1), "launch_ns must be finite"),
        (lambda table: table.update(launch_ns=float("nan")), "launch_ns must be finite"),
        (lambda table: table["ops"].update(FFT={}), "unknown op"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(damage, cause, tmp_path):
    table = json.loads(to_json(made_up.policy(np.random.default_rng(0), gpu=False)))
    damage(table)
    (tmp_path / "table.json").write_text(json.dumps(table))
    with pytest.raises(InputError, match=cause):
        load_policy(tmp_path / "table.json")
