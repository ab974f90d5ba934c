"""Dispatch for a user's own benchmark, on made-up times whose crossovers are known."""

import json
import os
import random
import re
import subprocess
from dataclasses import replace

import pytest
from support.commands import kernelfleet, rows, shared
from support.fixtures import machine, store, timed
from support.histories import day, load

from kernelfleet.kernels.dispatch import load_policy, load_table
from kernelfleet.orchestrator.model.transfer import Incoming
from kernelfleet.orchestrator.services import variant_tables
from kernelfleet.orchestrator.services.database import connect
from kernelfleet.workers.detection import cpuinfo

SIZES = [2**power for power in range(4, 17, 2)]
ODD = 'a"b\\ */ ??/'
#: Each variant's needs, overhead and time for an element. `wide` overtakes `plain` at n = 1,000.
VARIANTS = {"plain": ("", 10, 1.0), "wide": ("avx2", 760, 0.25), ODD: ("", 5000, 2.0)}


def result(name, variant, params, ns, **facts):
    return replace(
        timed(variant, [ns] * 6, name, code_hash="c", compiler="gcc 12", **facts), benchmark="rms", params=params
    )


def measured(name, variants=VARIANTS, kinds=("f32",)):
    return [
        result(
            name,
            variant,
            {"n": n, "kind": kind},
            fixed + n * each * (9 if (kind, variant) == (ODD, "wide") else 1),
            needs=needs,
        )
        for n in SIZES
        for kind in kinds
        for variant, (needs, fixed, each) in variants.items()
    ]


def run(index, results, hosts=None, kind="measure"):
    hosts = hosts or {"m": machine("m")}
    head = {"uid": f"run{index}", "started_at": day(index), "kind": kind}
    return Incoming(head, hosts, [replace(one, measured_at=day(index)) for one in results])


def table_of(location, *runs):
    with connect(load(location, runs)) as database:
        return variant_tables.fit_table(database, "rms")[0]


def picks(table, *sizes):
    return [table.pick({"n": n}).name for n in sizes]


@pytest.fixture
def db(tmp_path):
    return tmp_path / "h.db"


def test_the_threshold_lies_at_the_crossover_between_two_measured_sizes(location):
    assert picks(table_of(location, run(0, measured("m"))), 1, 900, 1100, 10**9) == ["plain", "plain", "wide", "wide"]


def test_a_policy_is_scored_on_cases_that_it_was_not_fitted_to(db):
    """One size alone favours a third variant. A fit that had seen it would have no regret there."""
    results = [replace(r, median_ns=1.0) if (r.variant, r.params["n"]) == (ODD, 4096) else r for r in measured("m")]
    scores = {
        row["policy"]: row
        for row in rows("dispatch", "report", "--benchmark", "rms", "--db", load(db, [run(0, results)]))
    }
    assert scores["fitted"]["worst_regret"] > 1000
    assert any(ODD in rule for rule in scores["fitted"]["rules"])


def test_the_fitted_table_beats_the_best_single_variant(db):
    single, fitted = rows("dispatch", "report", "--benchmark", "rms", "--db", load(db, [run(0, measured("m"))]))
    assert single["efficiency"] < 0.7
    assert fitted["efficiency"] > 0.95
    assert len(rows("dispatch", "report", "--benchmark", "rms", "--cases", "--db", db)) == len(SIZES)


def test_noise_between_equal_variants_makes_no_split(db):
    rng = random.Random(0)
    results = [result("m", variant, {"n": n}, n * rng.uniform(1, 1.008)) for n in SIZES for variant in "ab"]
    assert isinstance(table_of(db, run(0, results)).classes[0].tree, int)


@pytest.mark.parametrize(("status", "expected"), [("wrong", ["plain", "plain"]), ("crashed", ["wide", "plain"])])
def test_a_wrong_variant_is_never_picked_and_a_crashing_one_not_where_it_crashes(db, status, expected):
    failure = replace(result("m", "wide", {"n": SIZES[-1], "kind": "f32"}, 1), status=status, median_ns=None)
    assert picks(table_of(db, run(0, measured("m")), run(1, [failure])), *SIZES[-2:]) == expected


def tuned(slowness=1):
    """A configuration of `wide` that is twice as fast, measured while the host was slow."""
    defaults = [replace(one, median_ns=one.median_ns * slowness) for one in measured("m")]
    wide = [one for one in defaults if one.variant == "wide"]
    return defaults + [
        replace(one, variant="wide[U=4]", config={"U": 4}, code_hash="u", median_ns=one.median_ns / 2) for one in wide
    ]


def test_a_tuned_configuration_is_a_choice_until_its_variants_code_changes(location):
    table = table_of(location, run(0, measured("m")), run(1, tuned(slowness=3), kind="tuned"))
    assert (table.pick({"n": 10**4}).variant, table.pick({"n": 10**4}).config) == ("wide", {"U": 4})
    assert picks(table_of(location, run(2, [replace(one, code_hash="new") for one in measured("m")])), 10**4) == [
        "wide"
    ]


def test_tuning_alone_is_enough_for_a_table(db):
    assert picks(table_of(db, run(0, tuned(), kind="tuned")), 16, 10**4) == ["plain", "wide[U=4]"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("report --benchmark rmz", "did you mean 'rms'"),
        ("report", "--benchmark NAME takes one of your own"),
        ("report --benchmark op", "has times for 1 of op's cases"),
        ("choose --benchmark rms", "give a value for n"),
        ("choose --benchmark rms m=3", "unknown parameter of rms 'm'"),
        ("choose --benchmark rms n=big", "n must be a number"),
        ("choose --benchmark rms n=nan", "n must be a number"),
        ("choose --benchmark rms 1 2", "one value too many"),
        ("export --all-classes", "goes with --benchmark"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_named(db, arguments, cause):
    done = kernelfleet("dispatch", *arguments.split(), "--db", load(db, [run(0, [*measured("m"), timed()])]))
    assert done.returncode == 2
    assert cause in done.stderr


def compile_and_run(folder, body, compiler=("cc", "-std=c99"), **variables):
    (folder / "main.c").write_text(
        f'#include "table.h"\n#include <stdio.h>\nint main(void) {{\n{body}\nreturn 0;\n}}\n'
    )
    subprocess.run([*compiler, "-Wall", "-Wextra", "-pedantic", "-Werror", "-O2", "main.c"], cwd=folder, check=True)
    return subprocess.check_output([folder / "a.out"], text=True, env=os.environ | variables).splitlines()


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), ("c++", "-x", "c++")], ids=["C", "C++"])
@pytest.mark.slow
def test_the_header_picks_what_choose_picks(db, tmp_path, compiler):
    load(db, [run(0, measured("m", kinds=("f32", ODD)))])
    for name in ("table.h", "table.json"):
        assert (
            kernelfleet("dispatch", "export", "--benchmark", "rms", "-o", tmp_path / name, "--db", db).returncode == 0
        )
    table, rng = load_table(tmp_path / "table.json"), random.Random(0)
    asked = [
        (n, kind)
        for n in (*SIZES, *range(990, 1030), *(rng.randrange(10**5) for _ in range(200)))
        for kind in ("f32", ODD, "new")
    ]
    literals = {"f32": '"f32"', "new": '"new"', ODD: r'"a\"b\\ */ ?\?/"'}
    in_c = compile_and_run(
        tmp_path, "\n".join(f"puts(kf_rms_name(kf_rms_pick({n}, {literals[kind]})));" for n, kind in asked), compiler
    )
    assert in_c == [table.pick({"n": n, "kind": kind}).name for n, kind in asked]
    assert len(set(in_c)) > 1
    for source in (("--benchmark", "rms", "--db", db), ("--table", tmp_path / "table.json")):
        assert [
            rows("dispatch", "choose", *source, "n=4096", f"kind={kind}")[0]["variant"] for kind in ("f32", ODD)
        ] == ["wide", "plain"]
        mistyped = kernelfleet("dispatch", "choose", *source, "n=4096", "kind=f23").stdout
        assert "kind=f23 was never measured, only" in mistyped and "outside the sizes" not in mistyped


@pytest.fixture
def fleet(db, tmp_path):
    """A class with AVX2, the same CPU capped to SSE2, and an Arm class."""
    zen = {"cpu_signature": "AuthenticAMD-25-1"}
    hosts = {
        "zen": machine("zen", features=["avx2", "sse2", "sse3"], **zen),
        "zen+sse2": machine("zen+sse2", features=["sse2"], isa="sse2", **zen),
        "arm": machine("arm", cpu="Neoverse-V1", features=["dotprod", "neon"]),
    }
    portable = {name: facts for name, facts in VARIANTS.items() if name != "wide"}
    load(db, [run(0, measured("zen") + measured("zen+sse2", portable) + measured("arm", portable), hosts)])
    for name in ("table.h", "table.json"):
        assert (
            kernelfleet(
                "dispatch", "export", "--benchmark", "rms", "--all-classes", "-o", tmp_path / name, "--db", db
            ).returncode
            == 0
        )
    return {name: host.hardware.class_key for name, host in hosts.items()}


X86 = "processor\t: 0\nvendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: {}\nflags\t\t: fpu sse2 pni {}\n"
HOSTS = [
    (X86.format(1, "avx2"), "zen", "wide"),
    (X86.format(1, "avx2x"), "zen+sse2", "plain"),
    (X86.format(17, "avx2"), None, "plain"),
    ("processor\t: 0\nFeatures\t: fp asimd asimddp\nCPU implementer\t: 0x41\nCPU part\t: 0xd40\n", "arm", "plain"),
    ("", None, "plain"),
]


def test_one_table_for_all_classes_finds_the_hosts_class_or_else_a_safe_default(fleet, tmp_path):
    table, lines = load_table(tmp_path / "table.json"), []
    for index, (text, name, pick) in enumerate(HOSTS):
        (path := tmp_path / f"cpuinfo{index}").write_text(text)
        assert table.detect_class(path) == fleet.get(name)
        assert table.pick({"n": 10**5}, fleet.get(name)).name == pick
        found = f'kf_rms_class_from("{path}")'
        key = f'{found} < 0 ? "None" : kf_rms_classes[{found}].key'
        lines.append(f'printf("%s %s\\n", {key}, kf_rms_name(kf_rms_pick({found}, 1e5)));')
    assert compile_and_run(tmp_path, "\n".join(lines)) == [f"{fleet.get(name)} {pick}" for _, name, pick in HOSTS]
    named = compile_and_run(
        tmp_path, "puts(kf_rms_name(kf_rms_pick(kf_rms_detect_class(), 1e5)));", KERNELFLEET_CLASS=fleet["zen"]
    )
    assert named == ["wide"]


def test_every_real_x86_and_known_arm_cpu_recognises_its_own_class(db):
    from kernelfleet.kernels.dispatch.variant_table import VariantTable
    from kernelfleet.orchestrator.formats.variant_header import class_rule

    recognised = 0
    for path in sorted(shared("data/cpuinfo").iterdir()):
        cpu = cpuinfo.parse(path.read_text())
        rule = class_rule(
            machine("m", cpu=cpu.model, cpu_signature=cpu.signature, features=sorted(cpu.features)).hardware, 0
        )
        if rule.cpuinfo:
            assert VariantTable("rms", [], [], [rule], True).detect_class(path) == rule.key, path.name
            recognised += 1
    assert recognised > 10


def test_with_no_portable_variant_an_unknown_host_gets_no_choice(db, tmp_path):
    load(db, [run(0, measured("m", {"wide": VARIANTS["wide"]}))])
    done = kernelfleet("dispatch", "choose", "--benchmark", "rms", "--all-classes", "n=5", "--db", db)
    assert done.returncode == 3
    assert "an unknown host gets no choice" in done.stderr


@pytest.mark.parametrize(
    "damage", [{"default": 9}, {"classes": []}, {"axes": [{"name": "other", "values": [1]}]}, {"choices": 3}]
)
@pytest.mark.slow
def test_a_damaged_table_is_refused(fleet, tmp_path, damage):
    path = tmp_path / "table.json"
    with pytest.raises(ValueError, match="`load_table` reads it"):
        load_policy(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(ValueError, match="damaged dispatch table"):
        load_table(path)


def test_a_c_header_picks_only_what_c_can_call_unless_variants_are_named(tmp_path):
    ways = {"c": (300, "native", "gcc 12"), "numpy": (100, "python", None), "jitted": (200, "native", "numba")}
    ways["jitted_long_ago"] = (250, "native", None)
    results = [
        timed(name, [ns * n] * 6, n=n, clock=clock, compiler=compiler, code_hash="c")
        for name, (ns, clock, compiler) in ways.items()
        for n in (1, 2, 4)
    ]
    store(str(tmp_path / "x.db"), results)
    store(str(tmp_path / "python.db"), [result for result in results if result.variant != "c"])

    def export(*options, db="x.db"):
        return kernelfleet("dispatch", "export", "--benchmark", "op", *options, "--db", tmp_path / db)

    assert re.findall(r"return KF_OP_CHOICE_(\w+)", export("--format", "c").stdout) == ["C"]
    assert "leaves out what C cannot call: jitted" in export("--format", "c").stderr
    named = export("--format", "c", "--variant", "c", "--variant", "jitted")
    assert re.findall(r"return KF_OP_CHOICE_(\w+)", named.stdout) == ["JITTED"]
    assert "leaves out" not in named.stderr + export().stderr
    assert '"numpy"' in export().stdout
    assert "unknown variant" in export("--variant", "cc").stderr
    assert "C can call none" in export("--format", "c", db="python.db").stderr


def test_a_named_variant_need_not_have_run_on_every_class(tmp_path):
    hosts = {"m": machine("m"), "arm": machine("arm", cpu="Other")}
    db = load(tmp_path / "x.db", [run(0, measured("m") + measured("arm", {"plain": VARIANTS["plain"]}), hosts)])
    with connect(db) as database:
        table, _ = variant_tables.fit_table_for_all_classes(database, "rms", variant_tables.Eligible(("wide", "plain")))
    assert len(table.classes) == 2
