"""Reads a run as JSON on standard input, and prints each speed target that it has the results for.

packw's figures need the samples: kernelfleet results --samples --format json | python tests/scale/targets.py
"""

import json
import statistics
import sys


def report(title, values, target, summary=statistics.geometric_mean, at_most=False):
    if values := [value for value in values if value is not None]:
        figure = summary(values)
        verdict = "met" if (figure <= target if at_most else figure >= target) else "MISSED"
        span = f"{len(values)} cases, {min(values):.3g} to {max(values):.3g}"
        print(f"{title:66} {figure:8.3f}  target {target:<5g} {verdict:6}  ({span})")


def column(rows, name, benchmark, variant, where=lambda **_: True):
    return [r[name] for r in rows if (r["benchmark"], r["variant"]) == (benchmark, variant) and where(**r["params"])]


def inference(rows):
    """The cases of inference.py. Each target must hold on the worst of its shapes."""

    def lead(title, names, variant, target, where=lambda **_: True, figure="over_peer"):
        values = [value for name in names.split() for value in column(rows, figure, f"target_{name}", variant, where)]
        report(title, values, target, min)

    def over(title, variant, benchmark, peers, target):
        """Compare with some of the peers only."""
        times = {}
        for row in rows:
            if row["benchmark"] == f"target_{benchmark}" and row["median_ns"]:
                times.setdefault(str(row["params"]), {})[row["variant"]] = row["median_ns"]
        cases = (case for case in times.values() if variant in case and case.keys() & peers)
        report(title, [min(case[peer] for peer in case.keys() & peers) / case[variant] for case in cases], target, min)

    for kind in ("q4_k", "q6_k", "q8_0", "q4_0", "q5_0", "q5_k", "iq4_xs", "mxfp4"):
        name, is_old = kind.upper(), kind in ("q4_k", "q6_k", "q8_0")
        for variant, threads in (("packed", "one thread"), ("threads", "all threads")):
            lead(f"{name}, one row from memory, {threads}", f"{kind}_cold", variant, 1)
            lead(f"{name}, one row in cache, {threads}", kind, variant, 1.1 if is_old else 1, lambda t, **_: t == 1)
            lead(f"{name}, 4 to 512 rows, {threads}", kind, variant, 1.3 if is_old else 1.2, lambda t, **_: t > 1)
        if is_old:
            over(f"{name}, one row from memory, over llama.cpp", "packed", f"{kind}_cold", {"ggml", "ggml_plain"}, 1.15)
            lead(f"{name}, the same, share of memory read", f"{kind}_cold", "packed", 0.85, figure="ceiling_share")
    lead("attention, one query, in cache", "decoding", "simd", 1.1)
    lead("attention, one query, from memory", "decoding_cold", "simd", 1.1)
    over("attention on prompts, over ik_llama.cpp", "simd", "attention", {"ik"}, 1.35)
    over("attention on prompts, over torch", "simd", "attention", {"torch", "torch_half"}, 1.15)
    for variant in ("simd", "packed"):
        lead(f"linear: {variant}, 40 to 56 rows", "linear", variant, 1.05, lambda t, **_: 8 < t < 64)
        lead(f"linear: {variant}, 768 rows and more", "linear", variant, 1, lambda t, **_: t >= 768)
    for t in (1, 8):
        raw, packed = (
            column(rows, "median_ns", "target_linear", v, lambda wanted=t, **s: s["t"] == wanted)
            for v in ("simd", "packed")
        )
        report(f"linear: packed over simd, t={t}", [a / b for a, b in zip(raw, packed, strict=True)], 1, min)
    lead("ops.linear on small shapes, from Python", "ops_linear", "ops", 1.1)
    lead("the same with prepacked weights", "ops_linear", "ops_prepacked", 1.1)
    lead("ops.dequantize_q4_k over ggml", "ops_dequantize", "ops", 1.5)
    lead("ops.pack_weights over np.copyto", "ops_pack_weights", "ops", 1.1)
    if any(column(rows, "median_ns", "target_int8", "onednn")):
        lead("int8 over oneDNN", "int8", "no_amx", 1)
    peers = {row["variant"] for row in rows if row["benchmark"].startswith("target_") and row["role"] == "peer"}
    if missing := peers - {row["variant"] for row in rows if row["median_ns"]}:
        print(f"These peers did not run, so the figures above may flatter us: {', '.join(sorted(missing))}")


def across_caps(rows):
    """Compare our kernels natively and under a cap, if the results of both runs are given."""
    own = {}
    for row in rows:
        if row["role"] == "kernel" and row["median_ns"] and row["threads"] == 1:
            own.setdefault(row["id"], {})[row["machine"].partition("+")[2]] = row["median_ns"]
    ratios = {name: times["avx2"] / times[""] for name, times in own.items() if {"", "avx2"} <= times.keys()}
    report("native over --isa avx2, worst case", ratios.values(), 0.95, min)
    for name in (name for name, ratio in ratios.items() if ratio < 0.95):
        print(f"  {name}: {ratios[name]:.2f}")


def linear(rows):
    def peer(variant, where):
        return column(rows, "over_peer", "linear", variant, where)

    report(
        "linear: simd over scalar, classic",
        column(rows, "over_baseline", "linear", "simd", lambda t, k, n: k == 512),
        10,
    )
    report("linear: simd over the best peer, t <= 64", peer("simd", lambda t, k, n: t <= 64), 1.15)
    report("linear: simd over the best peer, t > 64", peer("simd", lambda t, k, n: t > 64), 1.02)
    report("linear: simd over the best peer, worst shape", peer("simd", lambda t, k, n: True), 0.95, min)
    report("linear: threads over threaded numpy, t > 64", peer("threads", lambda t, k, n: t > 64), 1)


def q4k(rows):
    def whole(where):
        return column(rows, "over_peer", "q4k_whole", "simd", where)

    if any(row["variant"] == "ggml" and row["median_ns"] for row in rows):
        report("q4k: simd over ggml, in cache", whole(lambda blocks, data: blocks in (256, 4096)), 1.7)
        report("q4k: simd over ggml, out of cache", whole(lambda blocks, data: blocks > 100_000), 1.5)
        report("q4k: fused product over ggml's", column(rows, "over_peer", "q4k_matvec", "fused"), 1.2)


def matmul(rows):
    for name in ("matmul_bf16", "matmul_int8"):
        peers = column(rows, "over_peer", name, "no_amx", lambda m, n, k: m >= 64)
        report(f"{name}: no_amx over the best peer, worst size from 64", peers, 1.3 if "int8" in name else 1, min)
        shares = column(rows, "ceiling_share", name, "no_amx", lambda m, n, k: m >= 256)
        report(f"{name}: share of the ceiling, worst size from 256", shares, 0.8, min)


def packw(rows):
    """The best of seven variants is partly luck. So it is chosen on half of the rounds, and judged on the others."""
    cases = {}
    for row in rows:
        if row["benchmark"] == "packw" and row.get("samples_ns"):
            cases.setdefault((row["machine"], *row["params"].values()), {})[row["variant"]] = row
    ratios = []
    for case in cases.values():
        copy = case.pop("memcpy")
        best = min(case.values(), key=lambda row: statistics.median(row["samples_ns"][::2]))
        copying, packing = (statistics.median(row["samples_ns"][1::2]) for row in (copy, best))
        ratios.append((copy["footprint_bytes"], copying / packing))
    report("packw: best variant over memcpy", [ratio for _, ratio in ratios], 0.9)
    report("packw: best variant over memcpy, above 16 MB", [ratio for size, ratio in ratios if size > 16e6], 1.3)


def ceilings(rows):
    report(
        "linear: simd's share of the f32 ceiling, t > 64",
        column(rows, "ceiling_share", "linear", "simd", lambda t, k, n: t > 64),
        0.9,
    )
    report("the largest share of any ceiling", [row["ceiling_share"] for row in rows], 1.05, max, at_most=True)


def decisions(rows):
    for variant, target in (("jitted", 50), ("python", 5000)):
        times = [
            r["median_ns"] / r["items"]
            for r in rows
            if (r["benchmark"], r["variant"]) == ("dispatch_decision", variant)
        ]
        report(f"a dispatch decision, {variant}, ns, slowest policy", times, target, max, at_most=True)


def harness(rows):
    report("an empty jitted variant, ns", column(rows, "median_ns", "empty", "jitted"), 1, max, at_most=True)
    medians = zip(*(column(rows, "median_ns", "twice", name) for name in ("first", "second")), strict=True)
    report(
        "one variant twice: share of medians within 2%",
        [abs(a / b - 1) <= 0.02 for a, b in medians],
        0.95,
        statistics.fmean,
    )
    ratios = column(rows, "over_baseline", "twice", "second")
    report(
        "one variant twice: share of paired ratios within 2%",
        [abs(r - 1) <= 0.02 for r in ratios],
        0.95,
        statistics.fmean,
    )
    cases = {}
    for row in rows:
        if row["measuring_s"]:
            cases.setdefault((row["machine"], row["id"].rpartition("/")[0]), []).append(row["measuring_s"])
    report(
        "seconds of measuring a variant, median case",
        map(statistics.fmean, cases.values()),
        0.3,
        statistics.median,
        True,
    )


if __name__ == "__main__":
    results = json.load(sys.stdin)
    for machine in dict.fromkeys(row["machine"] for row in results):
        print(machine)
        for check in (inference, linear, q4k, matmul, packw, ceilings, decisions, harness):
            check([row for row in results if row["machine"] == machine])
    across_caps(results)
