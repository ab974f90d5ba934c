"""How many injected faults does verification catch, and does it pass every honest kernel?

    python tests/scale/mutants.py first|second|honest

A mutant counts if it really changes the answer. That is decided without kernelfleet, by running it beside the kernel
that it came from on 150 inputs of many shapes and scales. It is caught if ``run`` calls it wrong, crashed or timed out,
or if ``run --check`` has a doubt about it that it does not have about the original. The targets are 98% of the first
set and 95% of the second, and that no honest kernel fails.
"""

import argparse
import ctypes
import importlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from faulty.operation import arrays_first  # noqa: E402
from support.fixtures import measure_all  # noqa: E402

from kernelfleet.workers.model.records import FAILED  # noqa: E402

TARGETS = {"first": 0.98, "second": 0.95}
HONEST_BUILDS = [
    {"compiler": compiler, "flags": flags}
    for compiler in ("gcc", "clang")
    for flags in ("-O0", "-O2", "-O3 -march=native", "-O3 -march=native -ffast-math -fno-finite-math-only")
    if shutil.which(compiler)
]
PADDING = 4096


def operations_of(which):
    module = importlib.import_module(f"faulty.{which}_set")
    return module.OPERATIONS, module.RULES


def varied_case(operation, rng):
    sizes = {name: int(rng.integers(2, 2 * size)) for name, size in operation.sizes.items()}
    if operation.types[0] == "float32":
        scale, offset = 10 ** rng.uniform(-4, 2.5), rng.choice([0, 0, -5, 5])
        return operation.case(rng, sizes, lambda rng, shape: scale * (rng.standard_normal(shape) + offset))
    limits = np.iinfo(operation.types[0])
    low, high = np.sort(rng.integers(limits.min, limits.max + 1, 2))
    return operation.case(rng, sizes, lambda rng, shape: rng.integers(low, high + 1, shape))


def answer(library, case):
    """Call a kernel on padded copies of a case's arrays, and return its output with the padding."""
    arguments, output = [], None
    for value in arrays_first(*case.arguments):
        if isinstance(value, np.ndarray):
            padded = np.full(value.size + 2 * PADDING, 77, value.dtype)
            if any(value is given for given in case.inputs):
                padded[PADDING:-PADDING] = value.ravel()
            output = padded if value is case.outputs[0] else output
            value = padded[PADDING:].ctypes.data_as(ctypes.c_void_p)
        arguments.append(value)
    library.kernel(*arguments)
    return output.astype("float64")


def changes_the_answer(operation, original, mutant):
    """Compare two built kernels in a process of its own. A mutant that kills it has changed the answer."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    signal.alarm(20)
    rng, libraries = np.random.default_rng(0), [ctypes.CDLL(str(path)) for path in (original, mutant)]
    for _ in range(150):
        case = varied_case(operation, rng)
        right, got = (answer(library, case) for library in libraries)
        allowed = 10 * operation.tolerance * abs(right[PADDING:-PADDING]).max() * (operation.types[1] == "float32")
        if np.isfinite(right).all() and not (abs(got - right) <= allowed).all():
            os._exit(1)
    os._exit(0)


def build(folder, name, source):
    (path := folder / f"{name}.c").write_text(source)
    command = ["cc", "-O2", "-w", "-shared", "-fPIC", path, "-lm", "-o", path.with_suffix(".so")]
    return subprocess.run(command, capture_output=True).returncode == 0 and path.with_suffix(".so")


def write_benchmark(folder, which, index, sources):
    path = folder / f"bench_{which}_{index}.py"
    path.write_text(f"from faulty.{which}_set import OPERATIONS\nop = OPERATIONS[{index}].benchmark({sources!r})\n")
    return path


def kinds_of_doubt(result):
    return {doubt.partition(":")[0] for doubt in result.doubts or ()}


def hunt(folder, which):
    operations, rules = operations_of(which)
    counts, harmless = Counter(), 0
    for index, operation in enumerate(operations):
        original = build(folder, f"{operation.name}_original", operation.source(operation.body))
        mutants = {}
        for number, (body, kind) in enumerate(operation.mutants(rules).items()):
            built = build(folder, name := f"{operation.name}_{number}", operation.source(body))
            if built and changes_the_answer(operation, original, built):
                mutants[name] = kind, body
            else:
                harmless += bool(built)
        names = [f"{operation.name}_original", *mutants]
        path = write_benchmark(
            folder, which, index, {name: (str(folder / f"{name}.c"), {"flags": "-O2"}) for name in names}
        )
        timed, checked = ({r.variant: r for r in measure_all(path, timeout=5, check=check)} for check in (False, True))
        assert timed[names[0]].status == checked[names[0]].status == "ok", timed[names[0]].reason
        for name, (kind, body) in mutants.items():
            is_doubted = kinds_of_doubt(checked[name]) - kinds_of_doubt(checked[names[0]])
            outcome = "run" if timed[name].status in FAILED else "check" if is_doubted else "missed"
            counts[kind, outcome] += 1
            if outcome == "missed":
                changed = [line.strip() for line in body.splitlines() if line not in operation.body.splitlines()]
                print(f"missed in {operation.name}: {' '.join(changed)}")
    print(f"{'fault':20} by run  by --check  missed")
    for kind in sorted({kind for kind, _ in counts}):
        print(f"{kind:20} {counts[kind, 'run']:6} {counts[kind, 'check']:11} {counts[kind, 'missed']:7}")
    run, check, missed = (
        sum(n for (_, o), n in counts.items() if o == outcome) for outcome in ("run", "check", "missed")
    )
    share = 1 - missed / counts.total()
    print(f"{counts.total()} mutants of {len(operations)} operations, and {harmless} more that change nothing")
    print(f"{run} caught by run, {check} more by --check: {share:.1%} (target {TARGETS[which]:.0%})")
    return share >= TARGETS[which]


def try_honest(folder):
    paths = []
    for which in TARGETS:
        for index, operation in enumerate(operations_of(which)[0]):
            (source := folder / f"{operation.name}.c").write_text(operation.source(operation.body))
            builds = {f"build {number}": (str(source), options) for number, options in enumerate(HONEST_BUILDS)}
            paths.append(write_benchmark(folder, which, index, builds))
    paths.append(HERE.parent / "samples/honest.py")
    failed = 0
    for title, targets in (("users' kernels", paths), ("built-in kernels", ["quick"])):
        results = [r for check in (False, True) for r in measure_all(*targets, check=check) if r.status != "skipped"]
        kernels = {(result.benchmark, result.variant) for result in results}
        doubted = {(r.benchmark, r.variant): r.doubts[0] for r in results if r.doubts}
        for result in (result for result in results if result.status != "ok"):
            print(f"rejected: {result.benchmark}/{result.variant}: {result.reason}")
            failed += 1
        for (benchmark, variant), doubt in doubted.items():
            print(f"doubted: {benchmark}/{variant}: {doubt}")
        print(f"{len(kernels)} {title}, {len(results)} results; doubts about {len(doubted)} kernels")
    print(f"{failed} results rejected")
    return not failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=[*TARGETS, "honest"])
    which = parser.parse_args().which
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(HERE / "faulty", folder / "faulty")
        os.environ["KERNELFLEET_CACHE"] = str(folder / "cache")
        return 0 if (try_honest(folder) if which == "honest" else hunt(folder, which)) else 1


if __name__ == "__main__":
    sys.exit(main())
