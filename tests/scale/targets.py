"""Reads a run as JSON on standard input, and prints each speed target that it has the results for."""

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
    for check in (linear, harness):
        check(results)
