"""llama-bench's CSV. It has the fields of the JSON, but no samples, so a time is the tool's mean."""

import re
from collections.abc import Iterator

from kernelfleet.orchestrator.formats import csv_output
from kernelfleet.orchestrator.formats.csv_output import CsvTable
from kernelfleet.orchestrator.formats.readers import llama_bench
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Item
from kernelfleet.workers.programs.reading import names
from kernelfleet.workers.programs.reading.json_output import Output
from kernelfleet.workers.programs.reading.problems import DATA_ERRORS, left_out

NAME = "llama-bench CSV"
_HEADER = re.compile(r'^"?build_commit"?,.*\bavg_ns\b', re.MULTILINE)
#: Columns whose text may look like a number.
_TEXT = ("build_commit", "cpu_info", "gpu_info", "model_filename", "model_type", "tensor_split", "test_time")


def recognises(source: Source) -> bool:
    return _HEADER.search(source.text) is not None


def read(source: Source) -> Iterator[Item]:
    tables = csv_output.tables(source.text, _HEADER, row_start=r'"?\w+"?,"?\d+"?,')
    return llama_bench.items_of(source, (_output(source, table) for table in tables), NAME)


def _output(source: Source, table: CsvTable) -> Output[llama_bench.LlamaTest]:
    output = Output[llama_bench.LlamaTest](notices=table.notices, complete=not table.notices)
    for line, cells in table.rows:
        row = {name: cell if name in _TEXT else _value(cell) for name, cell in cells.items()}
        try:
            output.records.append(llama_bench.read_test(source, row))
        except DATA_ERRORS as error:
            output.notices.append(left_out(f"line {line}", error))
    return output


def _value(cell: str) -> int | float | str:
    """Return a cell's number, which a spreadsheet may have written as 2,048 or 8.0, or else its text."""
    whole = re.fullmatch(r"(-?\d{1,3}(?:,\d{3})+|-?\d+)(?:\.0+)?", cell)
    return names.number_or_text(whole[1].replace(",", "") if whole else cell)
