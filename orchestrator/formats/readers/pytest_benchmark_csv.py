"""The CSV of ``pytest-benchmark compare --csv``. It records no machine, date, commit or Python version."""

import re
from collections import Counter
from collections.abc import Iterator

from kernelfleet.kernels.errors import InputError
from kernelfleet.orchestrator.formats import csv_output
from kernelfleet.orchestrator.formats.csv_output import number_or_none
from kernelfleet.orchestrator.formats.readers import pytest_benchmark
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item
from kernelfleet.workers.programs.pytest_benchmark import TimedTest, read_test
from kernelfleet.workers.programs.reading.json_output import Output
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, left_out

NAME = "pytest-benchmark CSV"
_COLUMN = r"(param:[^,\n]*|min|max|mean|stddev|median|iqr|outliers|ops|rounds|iterations)"
_HEADER = re.compile(rf"^name(,{_COLUMN})+$", re.MULTILINE)


def recognises(source: Source) -> bool:
    return _HEADER.search(source.text) is not None


def read(source: Source) -> Iterator[Item]:
    for table in csv_output.tables(source.text, _HEADER, row_start=r"\S+::"):
        output = Output[TimedTest](notices=table.notices, complete=not table.notices)
        for line, row in table.rows:
            try:
                output.records.append(_read_test(row))
            except DATA_ERRORS as error:
                output.notices.append(left_out(f"line {line}", error))
        repeated = [name for name, count in Counter(test.full_name for test in output.records).items() if count > 1]
        if repeated:
            raise InputError(
                f"it has {repeated[0][:200]} more than once, so it compares several runs and does not say which row is "
                "of which; import their JSON files, from --benchmark-json or --benchmark-autosave"
            )
        yield from pytest_benchmark.items_of(source, output, NAME)


def _read_test(row: dict[str, str]) -> TimedTest:
    function, bracket, test_id = row["name"].partition("[")
    values = [cell for column, cell in row.items() if column.startswith("param:") and cell]
    suffix = f"[{'-'.join(values)}]" if values and not bracket else bracket + test_id
    stats = {column: number_or_none(cell) for column, cell in row.items()}
    stats.setdefault("median", stats.get("mean"))
    name = function.rpartition("::")[2] + suffix
    return read_test({"name": name, "fullname": function + suffix, "stats": stats})
