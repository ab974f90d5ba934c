"""For every importer: shuffling records, adding log lines or adding another benchmark changes no other series."""

import random

import pytest
from support import tool_output as made

from kernelfleet.orchestrator.formats import recognition
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Incoming

SEEDS = range(25)
LOG_LINES = [
    "ggml_cuda_init: found 1 device",
    "[INFO] loaded {model} in 3 s",
    "3 files, 12 tensors",
    "  Device 0: Acme GPU, compute capability 9.0, VMM: yes",
    'warning: "x" is deprecated]',
    "token \udcc3 is half a character",
    "",
]


def google(records):
    """Benchmarks come in pairs of namesakes, and an added one moves every family_index."""
    ranks = {number: rank for rank, number in enumerate(sorted(number for number, _ in records))}
    return made.google([made.google_entry(f"BM_{number // 2}", ns, ranks[number]) for number, ns in records])


def llama_tests(records):
    return [made.llama_test(ns, n_gen=number // 2 + 1, model_size=number % 2 + 1) for number, ns in records]


def pytest_name(number):
    return f"module{number % 3}.py::test_{number // 3}"


def llama_csv(records):
    tests = [{name: value for name, value in test.items() if name != "samples_ns"} for test in llama_tests(records)]
    lines = [",".join(f'"{int(v) if isinstance(v, bool) else v}"' for v in test.values()) for test in tests]
    return "\n".join([",".join(tests[0]), *lines, ""])


def table(header, row):
    return lambda records: header + "\n" + "".join(row(number, ns) + "\n" for number, ns in records)


#: Each takes pairs of a benchmark's number and its time.
WRITERS = {
    "google": google,
    "google csv": table("name,iterations,real_time,cpu_time,time_unit", lambda n, ns: f'"BM_{n}",9,{ns},{ns},ns'),
    "llama": lambda records: made.llama(llama_tests(records)),
    "llama lines": lambda records: made.llama_lines(llama_tests(records)),
    "llama csv": llama_csv,
    "pytest": lambda records: made.pytest_benchmark([made.pytest_test(pytest_name(n), ns) for n, ns in records]),
    "pytest csv": table("name,min,max,mean,median,rounds", lambda n, ns: f"{pytest_name(n)},0,1,1,{ns / 1e9},5"),
    "nvbench": lambda records: made.nvbench([(f"b{n}", [made.nvbench_state(ns)]) for n, ns in records]),
    "asv": lambda records: made.asv([(f"suite.time_{n}", ns) for n, ns in records]),
    "hyperfine": lambda records: made.hyperfine([made.hyperfine_command(f"sort {n}", ns) for n, ns in records]),
    "backend ops": lambda records: made.backend_ops([made.backend_ops_line(f"OP{n + 9}", ns) for n, ns in records]),
    "backend ops sql": lambda records: "".join(made.backend_ops_statement(f"OP{n + 9}", ns) for n, ns in records),
    "csv": table("time,machine,benchmark,value,unit", lambda n, ns: f"2019-01-01,m,b{n},{ns},ns"),
}
pytestmark = pytest.mark.parametrize("tool", WRITERS)


def series_of(text):
    items = recognition.read(Source(text))[1]
    return {result.key: result.median_ns for item in items if isinstance(item, Incoming) for result in item.results}


def examples(tool):
    """Yield a random generator, some records and their series, for each seed."""
    for seed in SEEDS:
        rng = random.Random(seed)
        records = [(number, rng.randrange(1, 10**6) * 1000) for number in range(rng.randint(1, 8))]
        series = series_of(WRITERS[tool](records))
        assert sorted(series.values()) == sorted(ns for _, ns in records)
        yield rng, records, series


def test_shuffling_records_changes_nothing(tool):
    for rng, records, series in examples(tool):
        rng.shuffle(records)
        assert series_of(WRITERS[tool](records)) == series


def test_log_lines_change_nothing(tool):
    # A spreadsheet with bytes that are not UTF-8 was saved in another encoding, and is refused.
    logs = [line for line in LOG_LINES if line.isascii() or tool != "csv"]
    for rng, records, series in examples(tool):
        lines = WRITERS[tool](records).splitlines()
        for _ in range(rng.randint(1, 12)):
            lines.insert(rng.randint(0, len(lines)), rng.choice(logs))
        assert series_of("\n".join(lines) + "\n") == series


def test_another_benchmark_changes_no_other_series(tool):
    for rng, records, series in examples(tool):
        # For pytest it is a namesake from another module.
        other = len(records) if tool.startswith("pytest") else -4
        records.insert(rng.randint(0, len(records)), (other, 1000))
        after = series_of(WRITERS[tool](records))
        assert len(after) == len(series) + 1
        assert after.items() > series.items()
