"""The Bencher Metric Format, as a run on a machine. The file records no machine or date."""

from collections.abc import Iterator
from dataclasses import replace

from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Incoming, Item
from kernelfleet.workers.model.records import Result, digest
from kernelfleet.workers.programs.reading import bencher

NAME = bencher.NAME


def recognises(source: Source) -> bool:
    return not (source.has_keys("benchmarks") or source.has_keys("results")) and bencher.recognises(source.text)


def read(source: Source) -> Iterator[Item]:
    machine, started_at = foreign.machine_of(source, None, foreign.hardware_of(source)), source.timestamp(None)
    results = []
    for item in bencher.read(source.text):
        if isinstance(item, Result):
            results.append(replace(item, machine=machine.name, measured_at=started_at))
        else:
            yield item
    # Exact measures repeat from one commit to the next, so the values alone do not tell two runs apart.
    occasion = [source.options.commit, source.options.time] if source.options.commit else started_at
    values = sorted(digest([result.key, result.median_ns, result.measures]) for result in results)
    yield from foreign.unusable_times(results)
    yield Incoming(
        foreign.run_of(source, digest([NAME, occasion, values]), started_at), {machine.name: machine}, results
    )
