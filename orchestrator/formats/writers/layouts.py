"""The fixed text layouts of three families. Each takes one machine's results, and gives no lines if it lacks them."""

from collections.abc import Callable, Sequence

from kernelfleet.orchestrator.analysis.break_even import block_costs
from kernelfleet.workers.model.records import Result

_CLASSIC = {"t": 8, "k": 512, "n": 64}
_CALLS = 200
_AMX_COLUMNS = {"no_amx": "no_amx", "amx0": "amx_naive", "amx1": "amx_1x1", "amx2": "amx_2x2"}


def linear_kv(results: Sequence[Result]) -> list[str]:
    times = {r.variant: r.median_ns for r in results if (r.benchmark, r.params) == ("linear", _CLASSIC) and r.median_ns}
    if not {"scalar", "simd"} <= times.keys():
        return []
    scalar, simd = round(_CALLS * times["scalar"]), round(_CALLS * times["simd"])
    values = {"n_out": _CLASSIC["t"] * _CLASSIC["n"], "in_dim": _CLASSIC["k"], "scalar_ns": scalar, "simd_ns": simd}
    return [f"{key}={value}" for key, value in (values | {"speedup_x100": 100 * scalar // simd}).items()]


def q4k_tsv(results: Sequence[Result]) -> list[str]:
    costs = next(iter(block_costs(results).values()), None)
    if not (costs and "simd" in costs.whole and costs.iterated):
        return []
    rows = [("whole", 256, costs.whole["simd"]), *(("iter", k, cost) for k, cost in sorted(costs.iterated.items()))]
    return ["path\tk_per_block\tns_per_block", *(f"{path}\t{k}\t{cost:.2f}" for path, k, cost in rows)]


def amx_csv(results: Sequence[Result]) -> list[str]:
    cells: dict[int, dict[str, str]] = {}
    for r in results:
        if r.benchmark == "matmul_bf16" and len(set(r.params.values())) == 1 and r.best_ns and r.cpu_ghz:
            cells.setdefault(r.params["m"], {})[r.variant] = f"{r.best_ns * r.cpu_ghz / r.params['m'] ** 3:.10f}"
    rows = [[str(size), *(row.get(name, "") for name in _AMX_COLUMNS.values())] for size, row in sorted(cells.items())]
    return ["; ".join(row) for row in [["dims", *_AMX_COLUMNS], *rows]] if rows else []


#: Each layout, with the suite that measures what it needs.
LAYOUTS: dict[str, tuple[Callable[[Sequence[Result]], list[str]], str]] = {
    "linear-kv": (linear_kv, "linear"),
    "q4k-tsv": (q4k_tsv, "q4k"),
    "amx-csv": (amx_csv, "matmul_bf16"),
}
