"""Any program that prints the Bencher Metric Format."""

from collections.abc import Iterator

from kernelfleet.workers.model.records import Result
from kernelfleet.workers.programs.reading import bencher
from kernelfleet.workers.programs.reading.problems import Notice
from kernelfleet.workers.programs.tool import Tool


class Bencher(Tool):
    output_format = bencher.NAME
    does_the_work = False

    def read(self, text: str) -> Iterator[Result | Notice]:
        return bencher.read(text)
