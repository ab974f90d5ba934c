"""Choosing the reader for another tool's output.

Each file in ``readers`` is one format, with ``NAME``, ``recognises(source)`` and ``read(source)``.
"""

import importlib
import pkgutil
import re
from collections.abc import Iterator
from types import ModuleType

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import readers
from kernelfleet.orchestrator.formats.readers import spreadsheet
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Incoming, Item, Standalone
from kernelfleet.workers.programs.reading.problems import Notice

#: Output that cannot be imported. Each entry has a pattern that recognises it, its description, and the option that
#: makes the tool write a format that can be.
_OTHER_MODES = [
    (r"^(CREATE TABLE IF NOT EXISTS|INSERT INTO) (llama_bench|test) \(", "llama-bench's SQL", "-o json"),
    (r"^Benchmark +Time(\(\w+\))? +CPU", "Google Benchmark's console output", "--benchmark_format=json"),
    (r"^\S*Name \(time in \w+\) ", "pytest-benchmark's console output", "--benchmark-json=FILE"),
    (r"^ +Time \((mean|abs) ", "hyperfine's console output", "--export-json FILE"),
    (r"^\| Command \| Mean \[|^command,mean,stddev,", "hyperfine's summary table", "--export-json FILE"),
    (r"^# Benchmark Results$|^Benchmark,Device,Device Name,", "nvbench's table", "--json FILE"),
    (r"^\[ *\d+\.\d\d%\] ·", "asv's console output", "--set-commit-hash, and import the files in its results folder"),
    (r'^"backend_name","op_name",', "test-backend-ops's CSV, which has no times", "perf --output sql"),
    (r"(?i)^\W{0,3}build_commit\W+build_number\W", "llama-bench's CSV as another program saved it", "-o json"),
    (
        r"(?i)^\W{0,3}name\W+iterations\W+real_time\W",
        "Google Benchmark's CSV as another program saved it",
        "--benchmark_format=json",
    ),
    (
        r"(?i)^\W{0,3}name\W+min\W+max\W+mean\W",
        "pytest-benchmark's CSV as another program saved it",
        "--benchmark-json=FILE",
    ),
]


def read(source: Source) -> tuple[str, Iterator[Item]]:
    """Return the name of the text's format, and its items."""
    if not source.text or source.text.isspace():
        raise InputError("it is empty")
    reader = _reader_of(source)
    return reader.NAME, _refusing_no_results(reader.read(source), getattr(reader, "MAY_BE_EMPTY", False))


def _reader_of(source: Source) -> ModuleType:
    names = [found.name for found in pkgutil.iter_modules(readers.__path__)]
    modules = [importlib.import_module(f"{readers.__name__}.{name}") for name in names]
    # Our CSV goes first, because its cells may quote any other format.
    for module in [spreadsheet, *modules]:
        if module.recognises(source):
            return module
    for pattern, what, flag in _OTHER_MODES:
        if re.search(pattern, source.text, re.MULTILINE):
            raise InputError(f"it is {what}, which cannot be imported; run the tool with {flag}")
    if not re.search(r'^[ \t]*(\{\s*"|\[\s*[{\[\]\d"])', source.text[:65_536], re.MULTILINE):
        return spreadsheet  # It will say what the header lacks.
    known = ", ".join(module.NAME for module in modules)
    raise InputError(f"it is in none of the formats that can be imported: {known} or kernelfleet's own")


def _refusing_no_results(items: Iterator[Item], may_be_empty: bool) -> Iterator[Item]:
    """Pass the items on, unless there is no usable result among them."""
    held = []
    for item in items:
        held.append(item)
        has_time = isinstance(item, Incoming) and any(result.skip_kind != "unusable_time" for result in item.results)
        if has_time or isinstance(item, Standalone):
            break
    else:
        if not (may_be_empty and all(isinstance(item, Notice) for item in held)):
            causes = [item.text for item in held if isinstance(item, Notice)]
            raise InputError("; ".join(["it holds no usable results", *causes[:3]]))
    yield from held
    yield from items
