"""For every importer: shuffling records, adding log lines or adding another benchmark changes no other series."""

import random

import pytest
from support.tool_output import WRITERS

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
